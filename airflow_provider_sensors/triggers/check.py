"""The trigger of every deferred sensor."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator
from typing import Any

from airflow.triggers.base import BaseTrigger, TriggerEvent

from airflow_provider_sensors.triggers.runner import CheckRunner
from airflow_provider_sensors.waiting import outcome
from airflow_provider_sensors.waiting.wait import Wait

#: Seconds past the deadline after which a look that has not returned is abandoned.
GRACE = 30


class CheckTrigger(BaseTrigger):
    """
    Goes on with a wait that a worker began, and fires once, when it ends.

    :param check: The check, packed.
    :param wait: The wait so far, dumped.
    :param pause: Seconds before the first look.
    """

    def __init__(self, check: dict[str, Any], wait: str, pause: float) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.check = check
        self.wait = wait
        self.pause = pause

    def serialize(self) -> tuple[str, dict[str, Any]]:
        return f"{__name__}.CheckTrigger", {"check": self.check, "wait": self.wait, "pause": self.pause}

    def __repr__(self) -> str:
        return f"<CheckTrigger {self.check['class']}>"

    async def run(self) -> AsyncIterator[TriggerEvent]:
        with CheckRunner(self.check, self.log) as runner:
            wait = await runner.call(Wait.loads, self.wait)
            try:
                value = await self._wait(runner, wait)
                event = await runner.call(outcome.succeeded, wait, value)
            except Exception as error:
                wait.memo = {}  # An abandoned look may still be writing to it.
                event = outcome.failed(wait, error)
        yield TriggerEvent(event)

    async def _wait(self, runner: CheckRunner, wait: Wait) -> Any:
        pause = min(self.pause, max(wait.remaining, 0))
        while True:
            await runner.pause(pause)
            try:
                found = await asyncio.wait_for(runner.look(wait), max(wait.remaining, 0) + GRACE)
            except TimeoutError:
                wait.faults, wait.reason = 1, "the source did not answer"
                raise wait.expired() from None
            if found.done:
                return found.value
            pause = wait.pause_after(found)
