"""
Defines ``SqlChangeSensor``, which delivers the rows of a query that are new or have changed.

The sensor stores and checks its arguments. ``RowsHook`` has a field of the same name for each, and runs the query.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Unpack

from airflow_provider_sensors.common.plain import seconds
from airflow_provider_sensors.runtime.change_sensor import ChangeSensor
from airflow_provider_sensors.runtime.converted import Converted
from airflow_provider_sensors.sources.rows.hook import RowsHook

if TYPE_CHECKING:
    from airflow_provider_sensors.runtime.arguments import ChangeArguments


def _columns(key: Any, _: str) -> list[str]:
    return list(key) if isinstance(key, list | tuple) else [key]


class SqlChangeSensor(ChangeSensor):
    """
    Waits for rows of a query to be added or changed, and returns a ``RowItem`` for each.

    .. code-block:: python

        orders = SqlChangeSensor(
            task_id="orders", conn_id="shop", sql="SELECT * FROM orders", key="id", watermark="updated_at"
        )
        load.expand(item=orders.output)

    :param conn_id: A connection whose hook is a common-sql ``DbApiHook``. (templated)
    :param sql: A query that can stand as a subquery, or the name of a ``.sql`` template. Write no condition on the
        watermark, because the sensor adds it. (templated)
    :param key: The column, or the list of columns, that tells one row from another. Floating-point numbers and arrays
        are refused, so cast them to text.
    :param watermark: A column of times, dates or numbers that rises when a row is written. In SQLite, a time is text
        that its ``datetime()`` can read.
    :param parameters: Values to bind, in the driver's style of placeholder. (templated)
    :param lag: The longest time between a row getting its watermark and being committed. It is a duration even if the
        watermark is a number.
    :param reconcile_every: How often to compare all rows, which finds the changes that the watermark misses. With None,
        that is not done regularly.
    :param hook_params: Arguments for the connection's own hook, such as ``{"database": "sales"}``. (templated)
    :param query_timeout: End a read after this long, and try again at the next poll. It must be long enough to read
        all rows.
    """

    template_fields: Sequence[str] = (*RowsHook.template_fields, *ChangeSensor.template_fields)
    template_fields_renderers = {"sql": "sql"}  # noqa: RUF012
    hook_class = RowsHook
    key = Converted(_columns)
    lag = Converted(seconds)
    reconcile_every = Converted(lambda given, name: None if given is None else seconds(given, name))
    query_timeout = Converted(seconds)

    def __init__(
        self,
        *,
        conn_id: str,
        sql: str,
        key: str | Sequence[str],
        watermark: str,
        parameters: Sequence[Any] | Mapping[str, Any] | None = None,
        lag: float | timedelta = timedelta(minutes=5),
        reconcile_every: float | timedelta | None = timedelta(days=1),
        hook_params: Mapping[str, Any] | None = None,
        query_timeout: float | timedelta = timedelta(minutes=30),
        **kwargs: Unpack[ChangeArguments],
    ) -> None:
        self.conn_id = conn_id
        self.sql = sql
        self.key = key
        self.watermark = watermark
        self.parameters = parameters
        self.lag = lag
        self.reconcile_every = reconcile_every
        self.hook_params = hook_params
        self.query_timeout = query_timeout
        super().__init__(hook=self.make_hook(), **kwargs)

    def _validate_source(self) -> None:
        super()._validate_source()
        key, watermark = self.key, self.watermark
        if isinstance(self.sql, list | tuple) or not self.sql:
            raise ValueError("sql must be one statement, as text or as the name of a .sql file.")
        if not key or not all(isinstance(name, str) and name for name in (*key, watermark)):
            raise ValueError(f"key must name one or more columns, and watermark one; got {key!r} and {watermark!r}")
        if self.reconcile_every is None and "removed" in self.changes:
            raise ValueError('Only a comparison of all rows finds the "removed" ones, so give reconcile_every.')
