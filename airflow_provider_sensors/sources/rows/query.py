"""
Builds and runs the SQL of ``SqlChangeSensor``, for ``hook.py`` and ``position.py``.

The user's query is never parsed. It becomes a subquery, as in ``SELECT * FROM (query) watched WHERE updated_at >= ?``.
The sensor's values are always bound after the user's own parameters, in the driver's style of placeholder, and the
names of columns are quoted. A ``floor`` is the lowest watermark to read, and None means all rows.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from functools import cached_property
from operator import itemgetter
from typing import Any

from more_itertools import flatten, one, sliced

from airflow_provider_sensors.common.errors import ConfigurationError, PassingFault
from airflow_provider_sensors.common.sql.client import MYSQL, SAME_NAME, Parameters, Rows, Session
from airflow_provider_sensors.common.sql.text import READERS, TimeText
from airflow_provider_sensors.sources.rows.values import name_of, packed

#: A row as ``values.py`` encodes it: its key as text, a letter for the type of each column of the key, and its bytes.
Row = tuple[str, str, bytes]

#: These drivers' databases quote names with backticks.
_BACKTICKS = (*MYSQL, "databricks")


class Query:
    """
    The user's query in one session. The constructor runs it with no rows, to learn its columns.

    The attributes ``key`` and ``watermark`` have the database's spelling, whose letter case may differ from the user's.
    """

    def __init__(self, session: Session, sql: str, parameters: Parameters, key: Sequence[str], watermark: str) -> None:
        self._session, self._sql, self._parameters = session, sql, parameters
        self._driver, self._style = session.driver, _paramstyle(session)
        if type(session.connection).__name__ == "BigQueryConnection":
            raise ConfigurationError(
                "SqlChangeSensor cannot read BigQuery, because Airflow's hook for it can neither bind a time nor "
                "return one. Follow a key and its time of change with StatusChangeSensor and SqlStatusHook."
            )
        self.columns = self._select("*", "1 = 0").columns
        if len(set(self.columns)) < len(self.columns):
            raise ConfigurationError(SAME_NAME)
        self.key, self.watermark = [self._column(name) for name in key], self._column(watermark)

    def now(self) -> tuple[datetime, datetime]:
        """
        Return the database's time twice: in UTC with a zone, and without a zone.

        The second is for a column without a zone, which may hold UTC or the session's time. It is the earlier of the
        two.
        """
        clocks = "UTC_TIMESTAMP(6), NOW(6)" if self._driver in MYSQL else "CURRENT_TIMESTAMP"
        row = _only_row(self._session.query(f"SELECT {clocks}{' FROM dual' if self._driver == 'oracledb' else ''}"))
        times = [datetime.fromisoformat(each) if isinstance(each, str) else each for each in row]
        now = times[0].astimezone(UTC) if times[0].tzinfo else times[0].replace(tzinfo=UTC)
        return now, min(each.replace(tzinfo=None) for each in (now, *times))

    def highest(self, floor: Any, relation: str = "", limit: Any = None) -> Any:
        """
        Return the highest watermark from ``floor`` on, or None if there is none.

        :param relation: "<" or "<=", to consider only the watermarks that stand in this relation to ``limit``.
        """
        column, bounds = self._quoted(self.watermark), {">=": floor, relation: limit}
        (top,) = _only_row(self._within(f"MAX({column})", bounds))
        if self._driver == "sqlite3" and isinstance(top, str):  # SQLite stores times as text, in several forms.
            (time,) = _only_row(self._within(f"MAX(datetime({column}))", bounds))
            top = READERS["timestamp"](time) if time else top
        if isinstance(top, TimeText):
            # Python cannot hold this time. It counts as far in the future, so it never decides where a poll starts.
            return None if relation else datetime.max
        return top

    def since(self, floor: Any) -> Iterator[Row]:
        """Yield the rows from the watermark ``floor`` on. With None, yield all rows."""
        return self._rows(self._within("*", {">=": floor}))

    def with_keys(self, keys: Sequence[Sequence[Any]]) -> Iterator[Row]:
        """Yield the rows that have these keys, and any whose key the database treats as equal to one of them."""
        # Databricks allows 256 parameters. 900 is within SQL Server's limit on parameters, and SQLite's on the depth of
        # a condition.
        most = 256 - len(self._parameters or ()) if self._driver == "databricks" else 900
        names = list(map(self._quoted, self.key))
        for some in sliced(keys, most // len(names)):
            if len(names) == 1:
                # ``_select`` replaces each NUL character with a placeholder.
                condition = f"{names[0]} IN ({', '.join(chr(0) * len(some))})"
            else:
                condition = " OR ".join([" AND ".join(f"{name} = \0" for name in names)] * len(some))
            yield from self._rows(self._select("*", condition, list(flatten(some))))

    def _rows(self, found: Rows) -> Iterator[Row]:
        if found.columns != self.columns:
            raise PassingFault("the query's columns changed during the read")
        columns = list(enumerate(self.columns))
        # The extra column makes the result a tuple even for a key of one column.
        key_and_more = itemgetter(*map(self.columns.index, self.key), 0)
        checked_letters = None
        for row in flatten(found.batches):
            name, letters = name_of(key := key_and_more(row)[:-1])
            if letters != checked_letters:  # The types of the key are checked once, and not for each row.
                checked_letters = letters
                self._require_exact(key)
            # Nulls are left out, so that a new column changes only the rows in which it has a value.
            yield name, letters, packed({column: row[n] for n, column in columns if row[n] is not None})

    def _require_exact(self, key: Sequence[Any]) -> None:
        for column, value in zip(self.key, key, strict=False):
            if isinstance(value, float | list | tuple | set | dict):
                kind = "floating-point numbers" if isinstance(value, float) else "arrays or objects"
                raise ConfigurationError(
                    f"The key {column!r} has {kind}, by which a row cannot be found again. Convert it to text or a "
                    f"decimal in the query, for instance with CAST."
                )

    def _within(self, what: str, bounds: dict[str, Any]) -> Rows:
        """
        Select ``what`` from the rows whose watermark is within ``bounds``, such as ``{">=": 5}``. None is no bound.
        """
        given = {relation: bound for relation, bound in bounds.items() if bound is not None}
        as_text = self._driver == "sqlite3" and datetime in map(type, given.values())
        form = "datetime({}) {} datetime(\0)" if as_text else "{} {} \0"
        condition = " AND ".join(form.format(self._quoted(self.watermark), relation) for relation in given)
        return self._select(what, condition or "1 = 1", list(given.values()))

    def _select(self, what: str, condition: str, values: Sequence[Any] = ()) -> Rows:
        """Run the query under ``condition``, which has a NUL character in the place of each of ``values``."""
        sql, own, style = self._sql, self._parameters, self._style
        # Some drivers need each literal % doubled once any value is bound. If the user's query has parameters of its
        # own, the user has doubled its percent signs already.
        undoubled = what + condition + ("" if own else sql)
        if (own or values) and "%" in undoubled and self._halves_percent:
            what, condition = what.replace("%", "%%"), condition.replace("%", "%%")
            sql = sql if own else sql.replace("%", "%%")
        parameters: Parameters
        by_name = isinstance(own, Mapping) if own else style in ("pyformat", "named")
        if by_name:
            named = {f"sensor_{n}": value for n, value in enumerate(values)}
            mark = "%({})s" if "format" in style else "${}" if "duckdb" in self._driver else ":{}"
            marks, parameters = list(map(mark.format, named)), {**dict(own or {}), **named}
        else:
            mark = "%s" if "format" in style else ":{}" if style == "numeric" or self._driver == "oracledb" else "?"
            parameters = [*(own or ()), *values]
            marks = [mark.format(n + 1) for n in range(len(own or ()), len(parameters))]
        condition = re.sub("\0", lambda _: marks.pop(0), condition)
        return self._session.query(f"SELECT {what} FROM (\n{sql}\n) watched WHERE {condition}", parameters, stream=True)

    @cached_property
    def _halves_percent(self) -> bool:
        """Whether the driver reads %% as % once there are values to bind. Not every driver with %s does."""
        return "format" in self._style and _only_row(self._session.query("SELECT '%%' AS a, %s AS b", [0]))[0] == "%"

    def _column(self, name: str) -> str:
        """Return the column that ``name`` means. Letter case counts only if several columns differ in nothing else."""
        alike = [name] if name in self.columns else [each for each in self.columns if each.lower() == name.lower()]
        if len(alike) != 1:
            raise ConfigurationError(f"The query has no column {name!r}. It has {', '.join(self.columns)}.")
        return alike[0]

    def _quoted(self, name: str) -> str:
        form = "`{}`" if self._driver in _BACKTICKS else self._session.hook.escape_word_format
        return form.format(name.replace(form[-1], form[-1] * 2))


def _only_row(found: Rows) -> Sequence[Any]:
    return one(flatten(found.batches))


def _paramstyle(session: Session) -> str:
    """Return the driver's style of placeholder: the DB-API ``paramstyle`` of the connection's module or a parent."""
    module = type(session.connection).__module__
    while module:
        if style := getattr(sys.modules.get(module), "paramstyle", None):
            return str(style)
        module = module.rpartition(".")[0]
    return "qmark" if session.hook.placeholder == "?" else "format"
