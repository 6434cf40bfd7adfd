"""
Defines ``SqlStatusHook``, which reads one status, or a status for each key, from the rows of a SQL query.

``SqlHook`` supplies the database client and the statement. The sensors call ``read()``, which bypasses ``get_status()``
unless a subclass has overridden that method.
"""

from __future__ import annotations

from collections.abc import Mapping
from datetime import timedelta
from operator import itemgetter
from typing import TYPE_CHECKING, Any

from airflow_provider_sensors.common.errors import ConfigurationError
from airflow_provider_sensors.common.plain import seconds
from airflow_provider_sensors.common.redaction import safe_line
from airflow_provider_sensors.runtime.sql_hook import SqlHook
from airflow_provider_sensors.sources.statuses.hook import StatusHook
from airflow_provider_sensors.sources.statuses.table import NOT_YET, PENDING, StatusTable, by_key, require_few

if TYPE_CHECKING:
    from airflow_provider_sensors.common.sql.client import Parameters, Session

#: The column of keys and the column of statuses. The keys are None if the query gave a single status.
_Columns = tuple[list[Any] | None, list[Any]]


class SqlStatusHook(SqlHook, StatusHook):
    """
    Takes statuses from a query: one column is a status, and two are a key and its status.

    Each poll connects, runs the query, commits nothing and disconnects.

    .. code-block:: python

        SqlStatusHook(conn_id="shop", sql="SELECT id, state FROM orders WHERE region = %s", parameters=["north"])

    :param conn_id: A connection whose hook is a common-sql ``DbApiHook``.
    :param sql: One statement, or the name of a ``.sql`` template in the DAG's folder or ``template_searchpath``.
        No row means that there is no status yet.
    :param parameters: Values to bind, in the driver's style of placeholder. Outside text belongs here, and never in
        a template in ``sql``.
    :param hook_params: Arguments for the connection's own hook, such as ``{"database": "sales"}``.
    :param wait_for_table: Treat a table that does not exist as no status yet, and not as a mistake.
    :param timeout: End a poll after this long, and try again at the next. It also stops the query, where the driver
        can.
    """

    template_fields = ("conn_id", "sql", "parameters", "hook_params")
    tuning = ("timeout", "wait_for_table")

    def __init__(
        self,
        *,
        conn_id: str,
        sql: str,
        parameters: Parameters = None,
        hook_params: Mapping[str, Any] | None = None,
        wait_for_table: bool = False,
        timeout: float | timedelta = 300,
    ) -> None:
        if isinstance(sql, list | tuple) or not sql:
            raise ValueError("sql must be one statement, as text or as the name of a .sql file.")
        self.conn_id = conn_id
        self.sql = sql
        self.parameters = parameters
        self.hook_params = hook_params
        self.wait_for_table = wait_for_table
        self.timeout = seconds(timeout, "timeout")

    def get_status(self) -> Any:
        if (columns := self._columns()) is None:
            return NOT_YET
        keys, statuses = columns
        return statuses[0] if keys is None else by_key(keys, statuses)

    def read(self) -> StatusTable:
        if type(self).get_status is not SqlStatusHook.get_status:
            return super().read()
        if (columns := self._columns()) is None:
            return PENDING
        keys, statuses = columns  # The keys are encoded before they are compared, because a driver's may be unhashable.
        return StatusTable.of_one(statuses[0]) if keys is None else StatusTable.of(keys, statuses)

    def _columns(self) -> _Columns | None:
        """Return None while waiting for a table."""
        from airflow_provider_sensors.common.sql.errors import MissingTable

        try:
            return self.client().read(self._fetch)
        except MissingTable as error:
            if not self.wait_for_table:
                raise ConfigurationError(f"{error} (with wait_for_table=True, the sensor waits for it)") from error
            self.log.info("Waiting for a table: %s", safe_line(str(error)))
            return None

    def _fetch(self, session: Session) -> _Columns:
        columns, batches = session.query(self.statement, self.parameters)
        if (width := len(columns)) > 2:
            raise ConfigurationError(
                f"The query gives {width} columns. Select one, the status, or two, a key and its status."
            )
        keys: list[Any] = []
        statuses: list[Any] = []
        for rows in batches:
            keys += map(itemgetter(0), rows)
            statuses += map(itemgetter(width - 1), rows)
            if width == 1 and len(keys) > 1:
                raise ConfigurationError(
                    "The query gives several rows of one column. Select a key before the status, or only one row."
                )
            require_few(len(keys))
        return None if width == 1 and keys else keys, statuses
