"""
Defines ``StatusChangeSensor``, which delivers the keys that have entered a status since its earlier polls.

The class only holds and checks the arguments. Its ``hook`` is the user's ``StatusHook``, and the ``StatusChangeHook``
that does the scans wraps that hook.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Unpack

from airflow_provider_sensors.runtime.change_sensor import ChangeSensor
from airflow_provider_sensors.runtime.converted import Converted
from airflow_provider_sensors.sources.statuses.change_hook import StatusChangeHook
from airflow_provider_sensors.sources.statuses.condition import plain_argument
from airflow_provider_sensors.sources.statuses.hook import StatusHook, require_status_hook

if TYPE_CHECKING:
    from airflow_provider_sensors.runtime.arguments import ChangeArguments


class StatusChangeSensor(ChangeSensor):
    """
    Delivers each key, as a ``StatusItem``, once for each time that it enters a status.

    .. code-block:: python

        hook = SqlStatusHook(conn_id="shop", sql="SELECT id, state FROM orders")
        paid = StatusChangeSensor(task_id="paid", hook=hook, target_status="paid")
        ship.expand(order=paid.output)

    :param hook: Where to read the statuses. A single status has the key ``"status"``.
    :param target_status: The status to deliver, a comparison such as ``{">": 5}``, or a list of them. By default any
        change is delivered.
    :param from_status: Deliver a key only if it was last seen in this status, or in one of this list. A new key
        was not seen in any.
    :param each_line: Deliver every line of a log that has a ``target_status``, even if it repeats the status. Its
        ``partition_key`` is the key and a running number, as in ``"export#12"``, and it also holds ``key``.
    """

    template_fields: Sequence[str] = ("target_status", "from_status", *ChangeSensor.template_fields)
    hook_class = StatusChangeHook
    hook = Converted(lambda hook, _: require_status_hook(hook))  # type: ignore[assignment]
    target_status = Converted(plain_argument)
    from_status = Converted(plain_argument)

    def __init__(
        self,
        *,
        hook: StatusHook,
        target_status: Any = None,
        from_status: Any = None,
        each_line: bool = False,
        **kwargs: Unpack[ChangeArguments],
    ) -> None:
        self.hook = hook
        self.target_status = target_status
        self.from_status = from_status
        self.each_line = each_line
        super().__init__(hook=self.make_hook(), **kwargs)

    def _validate_source(self) -> None:
        super()._validate_source()
        if self.each_line and not self.hook.has_journal():
            raise ValueError(
                "each_line needs a hook that reads lines, such as a LogStatusHook with no get_status() of its own."
            )
