"""
Tells ``client.py`` whether a database driver's error is transient or a mistake in the settings or the query.

After a ``PassingFault`` the sensor polls again, and a ``ConfigurationError`` fails its task at once. The driver's own
error code decides first, then the SQLSTATE, and then the HTTP status. If none of these decides, for the error or for an
error that it wraps, the DB-API class decides. An error that is still unknown is raised as it is.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from http import HTTPStatus
from typing import Any

from airflow_provider_sensors.common.errors import ConfigurationError, PassingFault, SensorError


class MissingTable(ConfigurationError):
    """The query names a table that does not exist. With ``wait_for_table``, ``SqlStatusHook`` waits for the table."""


Kind = type[PassingFault] | type[ConfigurationError] | None

#: The keys are whole SQLSTATEs, or their first two characters. A whole SQLSTATE takes precedence.
_SQLSTATES: dict[str, Kind] = {
    **dict.fromkeys(("42P01", "42S02"), MissingTable),
    **dict.fromkeys(("08", "40", "53", "55", "57", "58", "HYT00", "HYT01"), PassingFault),
    **dict.fromkeys(("0A", "25006", "28", "3D", "3F", "42", "54", "55000", "IM"), ConfigurationError),
}
#: These error codes are about load, locks, the network or a shutdown. A server's other codes are about the request.
_MYSQL_TRANSIENT = {1021, 1037, 1038, 1040, 1041, 1043, 1047, 1053, 1105, 1114, 1135, *range(1152, 1162), 1184, 1203}
_MYSQL_TRANSIENT |= {1205, 1213, 1226, 1297, 1317, 1412, 1615, 1927, 1969, 3024, 3032, 3572, 4031}
_MSSQL_TRANSIENT = {596, 601, 701, 802, 921, 922, 927, 942, 952, 976, 978, 983, 1204, 1205, 1222, 3960, 4221, 6005}
_MSSQL_TRANSIENT |= {8645, 8651, 10053, 10054, 10060, 10928, 10929, 17142, 17809, 18401}
_SNOWFLAKE_SESSION_ENDED = {390111, 390112, 390114}
_HTTP_NAMES = {re.sub(" |Error", "", status.phrase): status for status in HTTPStatus if status >= 400}
#: Only the message shows these mistakes, because libpq gives no code when it cannot connect, and DuckDB never does.
_WRONG_SETTINGS = re.compile(
    r"authentication failed|no password supplied|no pg_hba\.conf entry|not permitted to log in|access denied"
    r'|login failed|permission denied|(?:database|role) "[^"]*" does not exist|not a valid duckdb',
    re.IGNORECASE,
)


def kind_of(error: BaseException) -> Kind:
    """
    Return the class of error to raise in place of a driver's error.

    None means that the error is to be raised as it is, because it is unknown or is already this package's own.
    """
    if isinstance(error, PassingFault | SensorError):
        return None
    causes = list(_causes(error))
    for cause in causes:
        of_driver = _DRIVERS.get(package_of(cause))
        if kind := (of_driver and of_driver(cause)) or _by_sqlstate(cause) or _by_http_status(cause):
            return kind
    return next(filter(None, map(_by_class, causes)), None)


def package_of(value: object) -> str:
    """Return the name of the driver that a connection or an error belongs to."""
    return type(value).__module__.partition(".")[0].lstrip("_")


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    """Yield the error, and the first few errors that it wraps."""
    for _ in range(4):
        if error is not None:
            yield error
            error = error.__cause__ or next((part for part in error.args if isinstance(part, Exception)), None)


def _classes(error: BaseException) -> set[str]:
    return {kind.__name__ for kind in type(error).__mro__}


def _first_argument(error: BaseException) -> Any:
    first = error.args[0] if error.args else None
    return first[0] if isinstance(first, tuple) and first else first


def _mysql(error: BaseException) -> Kind:
    if not isinstance(code := _first_argument(error), int) or code < 1000:
        return None
    if code == 1146:
        return MissingTable
    of_server = code < 2000 or 3000 <= code < 5000  # The other codes come from the client or from a proxy.
    return ConfigurationError if of_server and code not in _MYSQL_TRANSIENT else PassingFault


def _mssql(error: BaseException) -> Kind:
    if not isinstance(code := _first_argument(error), int) or not code:
        return None
    if code == 208:
        return MissingTable
    return ConfigurationError if code < 20000 and code not in _MSSQL_TRANSIENT else PassingFault


def _sqlite(error: BaseException) -> Kind:
    if getattr(error, "sqlite_errorname", None) in ("SQLITE_ERROR", "SQLITE_NOTADB", "SQLITE_READONLY"):
        return MissingTable if str(error).startswith("no such table") else ConfigurationError
    return None


def _duckdb(error: BaseException) -> Kind:
    return MissingTable if str(error).startswith("Catalog Error: Table with name") else None


def _trino(error: BaseException) -> Kind:
    if getattr(error, "error_name", None) in ("TABLE_NOT_FOUND", "SCHEMA_NOT_FOUND"):
        return MissingTable
    if error_type := getattr(error, "error_type", None):
        return ConfigurationError if error_type == "USER_ERROR" else PassingFault
    if status := re.match(r"error (\d{3})\b", str(error)):  # The client keeps the HTTP status nowhere else.
        return _of_http_status(int(status[1]))
    return ConfigurationError if "TrinoAuthError" in _classes(error) else None


def _snowflake(error: BaseException) -> Kind:
    expired = _classes(error) & {"ReauthenticationRequest", "TokenExpiredError"}
    if expired or getattr(error, "errno", None) in _SNOWFLAKE_SESSION_ENDED:
        return PassingFault
    # A refused login has the SQLSTATE of an outage, and trying it again would lock the account.
    refused = type(error).__name__ == "DatabaseError" and getattr(error, "sqlstate", None) in ("08001", "08004")
    return ConfigurationError if refused else None


def _google(error: BaseException) -> Kind:
    reasons = {detail.get("reason") for detail in getattr(error, "errors", None) or () if isinstance(detail, dict)}
    if reasons & {"rateLimitExceeded", "quotaExceeded", "jobRateLimitExceeded", "jobBackendError"}:
        return PassingFault  # BigQuery gives these under 400 and 403.
    return MissingTable if "notFound" in reasons else None


#: Maps a driver's package to the function that reads that driver's error codes. It returns None to leave the choice to
#: the general rules.
_DRIVERS: dict[str, Callable[[BaseException], Kind]] = {
    **dict.fromkeys(("MySQLdb", "pymysql", "mysql"), _mysql),
    **dict.fromkeys(("trino", "prestodb"), _trino),
    "pymssql": _mssql,
    "sqlite3": _sqlite,
    "duckdb": _duckdb,
    "snowflake": _snowflake,
    "google": _google,
}


def _by_sqlstate(error: BaseException) -> Kind:
    """Go by the SQLSTATE. ODBC gives it as the error's first argument."""
    state = getattr(error, "sqlstate", None) or getattr(error, "pgcode", None) or _first_argument(error)
    if not isinstance(state, str) or not re.fullmatch(r"[0-9A-Z]{5}", state):
        return None
    return _SQLSTATES.get(state) or _SQLSTATES.get(state[:2])


def _by_http_status(error: BaseException) -> Kind:
    """Go by the name of the error's class. Drivers that speak HTTP name their classes after its statuses."""
    # Python's NotImplementedError would otherwise pass for the HTTP status 501.
    for name in _classes(error) - {"NotImplementedError"}:
        if status := _HTTP_NAMES.get(name.removesuffix("Error")):
            return _of_http_status(status)
    return None


def _of_http_status(status: int) -> Kind:
    return PassingFault if status >= 500 or status in (404, 408, 410, 429) else ConfigurationError


def _by_class(error: BaseException) -> Kind:
    """Go by the names that DB-API gives its classes."""
    classes = _classes(error)
    if classes & {"OperationalError", "InterfaceError"}:
        return ConfigurationError if _WRONG_SETTINGS.search(str(error)) else PassingFault
    return ConfigurationError if classes & {"ProgrammingError", "NotSupportedError"} else None
