"""
Defines ``SqlHook``, the base of the hooks of ``SqlChangeSensor`` and of ``SqlStatusHook``.

The base loads a query from a ``.sql`` template, and makes the database client on first use. A subclass sets the four
attributes that the class declares. Only a task can load a ``.sql`` file, so ``client()`` refuses a hook whose ``sql``
is still a file's name.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Self

from airflow_provider_sensors.common.errors import ConfigurationError
from airflow_provider_sensors.runtime.source_hook import SourceHook

if TYPE_CHECKING:
    from airflow_provider_sensors.common.sql.client import SqlClient

#: Group 1 matches a final semicolon, which only comments may follow. The other alternatives match quoted text and
#: comments, so that a semicolon inside them is passed over.
_END = re.compile(r"""'[^']*'|"[^"]*"|--[^\n]*|/\*.*?\*/|(;(?:[\s;]|(?:--|#)[^\n]*|/\*.*?\*/)*+\Z)""", re.DOTALL)


class SqlHook(SourceHook):
    """A hook whose ``sql`` is one statement, or the name of a ``.sql`` template."""

    conn_id: str
    sql: str
    hook_params: Mapping[str, Any] | None
    timeout: float
    _client: SqlClient | None = None

    @property
    def source(self) -> str:
        return f"{self.conn_id} ({super().source})"

    def rendered(self, render: Callable[[Any], Any]) -> Self:
        """Fill in the templates. The name of a ``.sql`` file is replaced by the file's rendered text."""

        def included(value: Any) -> Any:
            return f"{{% include {json.dumps(value)} %}}" if value == self.sql and _is_file(value) else value

        return super().rendered(lambda value: render(included(value)))

    @property
    def statement(self) -> str:
        """The query without a final semicolon or a file's byte order mark, so that it can stand as a subquery."""
        return _END.sub(lambda found: "" if found[1] else found[0], self.sql.removeprefix("\ufeff"))

    def close(self) -> None:
        self._client = None  # The client connects for each read, so it has no connection to close.

    def client(self) -> SqlClient:
        from airflow_provider_sensors.common.sql.client import SqlClient

        if _is_file(self.sql):
            raise ConfigurationError(f"{self.sql} is a template, which only a task can fill in. Give the query itself.")
        self._client = self._client or SqlClient(self.conn_id, self.get_connection, self.timeout, self.hook_params)
        return self._client


def _is_file(sql: object) -> bool:
    return isinstance(sql, str) and re.fullmatch(r"[^\s{]+\.sql", sql) is not None
