"""
Defines ``StatusSensor``, which waits until a ``StatusHook`` gives a target status.

This sensor has no cursor, so it remembers nothing from one run to the next. The module checks the arguments, builds the
``StatusCheck`` that makes each poll, and keeps the wait's memo for the task's retries.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, Unpack

from airflow.sdk import XComArg, conf

from airflow_provider_sensors.common.errors import ConfigurationError
from airflow_provider_sensors.common.redaction import leaves
from airflow_provider_sensors.compat.sdk import MappedOperator, OperatorPartial
from airflow_provider_sensors.runtime.check_sensor import CheckSensor
from airflow_provider_sensors.runtime.mapping import Instance, checked_when_mapped
from airflow_provider_sensors.runtime.waiting.deferrable import require_deferrable
from airflow_provider_sensors.runtime.waiting.stored import from_text, to_text
from airflow_provider_sensors.sources.statuses.check import StatusCheck
from airflow_provider_sensors.sources.statuses.condition import Condition
from airflow_provider_sensors.sources.statuses.hook import StatusHook, require_status_hook

if TYPE_CHECKING:
    from airflow.sdk import Context

    from airflow_provider_sensors.runtime.arguments import SensorArguments
    from airflow_provider_sensors.runtime.waiting.wait import Wait

#: The key in Airflow's task state store under which a try leaves its memo for the retries.
_MEMO_KEY = "status_memo"


class StatusSensor(CheckSensor):
    """
    Waits until a hook gives a target status, and returns the matches as a list of ``{"partition_key", "status"}``.

    It remembers nothing from one run to the next. ``StatusChangeSensor`` does.

    .. code-block:: python

        hook = HttpStatusHook(conn_id="api", endpoint="jobs/{{ params.job }}", status="state")
        StatusSensor(task_id="finished", hook=hook, target_status="done", failure_status="failed")

    :param hook: Where to read the status, or a mapping of key to status.
    :param target_status: The status to wait for, a comparison such as ``{">": "{{ dag_run.start_date }}"}``, or a
        list of them. ``[None]`` waits for null.
    :param failure_status: Fail with ``FailureStatus`` when any key has one of these, at once and without retries.
    :param from_status: A key counts only if this wait saw it in one of these just before it reached the target.
        A log's earlier lines count too. List every status that can come last.
    :param require: Whether ``"all"`` the keys of a mapping must be in the target, or ``"any"``. An empty mapping
        is never a success.
    """

    template_fields: Sequence[str] = ("hook", "target_status", "failure_status", "from_status")

    def __init__(
        self,
        *,
        hook: StatusHook,
        target_status: Any,
        failure_status: Any = None,
        from_status: Any = None,
        require: Literal["all", "any"] = "all",
        **kwargs: Unpack[SensorArguments],
    ) -> None:
        if require not in ("all", "any"):
            raise ValueError(f"require must be 'all' or 'any', not {require!r}.")
        _condition(target_status, failure_status, from_status)
        super().__init__(**kwargs)
        self.hook = require_status_hook(hook)
        self.target_status = target_status
        self.failure_status = failure_status
        self.from_status = from_status
        self.require = require
        self.adopt_hook(hook)

    @classmethod
    def partial(cls, **kwargs: Any) -> OperatorPartial:
        return checked_when_mapped(super().partial(**kwargs))

    @classmethod
    def check_mapped(cls, task: MappedOperator, instance: Instance) -> None:
        """Do for an instance of a mapped sensor what ``__init__`` would have done."""
        given = instance.given
        if "target_status" in given:
            _condition(given["target_status"], given.get("failure_status"), given.get("from_status"))
        if "hook" in given:
            arguments = require_status_hook(given["hook"]).constructor_arguments()
            XComArg.apply_upstream_relationship(task, [value for _, value in leaves(arguments)])
            if given.get("deferrable"):
                require_deferrable(given["hook"], not_secret=given.get("not_secret", ()))

    @property
    def partition_keys(self) -> XComArg:
        """The keys of the matches, for ``.expand()``."""
        return self.output.map(partition_key_of)

    def make_check(self, context: Context) -> StatusCheck:
        try:
            condition = _condition(self.target_status, self.failure_status, self.from_status)
        except ValueError as error:
            raise ConfigurationError(str(error)) from None
        # A task that is mapped over a mapped sensor gets each instance's list whole, so the limit does not apply.
        is_instance = getattr(context.get("ti"), "map_index", -1) not in (None, -1)
        mapped_over = self.get_dag() and not is_instance and any(self.iter_mapped_dependants())
        return StatusCheck(
            hook=self.hook,
            listed=condition.listed,
            require=self.require,
            max_items=conf.getint("core", "max_map_length", fallback=1024) if mapped_over else None,
            on_worker=True,
            keep=functools.partial(_keep, context) if self.retries and "task_state_store" in context else None,
        )

    def first_wait(self, context: Context) -> Wait:
        """Let a retry go on from what the earlier tries saw. A clear raises ``max_tries``, and starts afresh."""
        wait = super().first_wait(context)
        kept: Any = context["task_state_store"].get(_MEMO_KEY) if self.retries else None
        if kept and kept["max_tries"] == context["ti"].max_tries:
            wait.memo |= from_text(kept["memo"])
        return wait

    def after_trigger(self, context: Context, wait: Wait, value: Any) -> Any:
        # None means that the trigger has handed the wait back, so that a worker stores its memo (see ``StatusCheck``).
        return self.keep_waiting(context, wait) if value is None else value


def _keep(context: Context, memo: dict[str, Any]) -> None:
    context["task_state_store"].set(_MEMO_KEY, {"max_tries": context["ti"].max_tries, "memo": to_text(memo)})


def partition_key_of(item: dict[str, Any]) -> Any:
    return item["partition_key"]


def _condition(target_status: Any, failure_status: Any, from_status: Any) -> Condition:
    if target_status is None:
        raise ValueError("target_status lists no status. To wait for null, write [None].")
    condition = Condition.of(target_status=target_status, failure_status=failure_status, from_status=from_status)
    condition.require_distinct()
    return condition
