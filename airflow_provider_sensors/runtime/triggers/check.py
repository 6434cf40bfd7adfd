"""
Defines the trigger that goes on with the wait of any deferred sensor of this package.

The trigger polls a check until the check is done, fails or runs out of time, and then sends one event from
``waiting/outcome.py``. It can also *hand back* the wait, so that a worker makes the next poll. It does so if the check
is stored in another format, if the sensor may have to give way, or if an error may come from ``[core] multi_team``.
"""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import AsyncIterator, Coroutine
from typing import Any

from airflow.sdk import conf
from airflow.sdk.exceptions import AirflowNotFoundException, AirflowRuntimeError
from airflow.triggers.base import BaseTrigger, TriggerEvent

from airflow_provider_sensors.common.errors import ConfigurationError, PassingFault
from airflow_provider_sensors.runtime.giving_way import GivingWay
from airflow_provider_sensors.runtime.triggers.runner import CheckRunner
from airflow_provider_sensors.runtime.waiting import outcome
from airflow_provider_sensors.runtime.waiting.stored import FORMAT, format_of
from airflow_provider_sensors.runtime.waiting.wait import Wait

#: Seconds past the deadline after which a poll that has not returned is abandoned.
GRACE = 30
#: Seconds before a check of another format is handed back. The worker may run that other release and defer again, so
#: this pause keeps the two from looping at full speed.
HAND_BACK_AFTER = 5


class CheckTrigger(BaseTrigger):
    """
    Goes on with a wait that a worker began, and fires once, when it ends.

    :param check: The check, from ``store_check``.
    :param wait: The wait so far, dumped.
    :param pause: Seconds before the first poll.
    """

    def __init__(self, check: dict[str, Any], wait: str, pause: float) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.check = check
        self.wait = wait
        self.pause = pause

    def serialize(self) -> tuple[str, dict[str, Any]]:
        arguments = {"check": self.check, "wait": self.wait, "pause": self.pause}
        return "airflow_provider_sensors.triggers.check.CheckTrigger", arguments

    def __repr__(self) -> str:
        return f"<CheckTrigger {self.check.get('class')}>"

    async def run(self) -> AsyncIterator[TriggerEvent]:
        if format_of(self.check) != FORMAT:
            await asyncio.sleep(HAND_BACK_AFTER)
            yield TriggerEvent(outcome.handed_back("another release deferred this task"))
            return
        with CheckRunner(self.check, self.log) as runner:
            wait = await runner.call(Wait.loads, self.wait)
            try:
                event = await _unless_in_the_way(self._wait(runner, wait), GivingWay.from_memo(wait.memo))
            except Exception as error:
                wait.memo = {}  # An abandoned poll may still be writing to it.
                event = outcome.failed(wait, error)
                if _may_need_team(error):
                    reason = "with [core] multi_team, the triggerer cannot read a team's connections and Variables"
                    event = outcome.handed_back(reason, for_good=True)
        yield TriggerEvent(event)

    async def _wait(self, runner: CheckRunner, wait: Wait) -> dict[str, Any]:
        pause = min(self.pause, max(wait.remaining, 0))
        while True:
            await runner.pause(pause)
            try:
                found = await asyncio.wait_for(runner.poll(wait), max(wait.remaining, 0) + GRACE)
            except TimeoutError:
                # A hung poll counts as a transient error, so that the task fails and soft_fail does not skip it.
                wait.faults, wait.reason = 1, "the source did not answer"
                raise wait.expired() from None
            if found.done:
                return await runner.call(outcome.succeeded, wait, found.value)
            pause = wait.pause_after(found)


async def _unless_in_the_way(waiting: Coroutine[Any, Any, dict[str, Any]], way: GivingWay | None) -> dict[str, Any]:
    """Return the event that ``waiting`` gives, or hand the wait back early if the sensor may have to give way."""
    task = asyncio.create_task(waiting)
    try:
        while way and not (await asyncio.wait([task], timeout=way.interval))[0]:
            with contextlib.suppress(PassingFault):
                if other := await asyncio.to_thread(way.to_whom):
                    return outcome.handed_back(f"the sensor may have to give way to {other}")
        return await task
    finally:
        task.cancel()


def _may_need_team(error: Exception) -> bool:
    """
    Say whether ``error`` may only mean that the triggerer cannot read a team's connections and Variables.

    The wait is then handed to workers. If a worker meets the same error, the task fails there.
    """
    about_settings = isinstance(error, ConfigurationError | AirflowNotFoundException | AirflowRuntimeError)
    return about_settings and conf.getboolean("core", "multi_team", fallback=False)
