"""
Defines the trigger that runs a change sensor's watcher, and whose events start runs of the sensor's DAG.

The trigger never ends by itself, and ``poll/watcher.py`` decides when there is work to send an event for. The trigger
also sends one event when polls begin to fail or to hang, so that a run shows the problem. A transient error counts only
once it has lasted for ``fault_timeout``, in at least three polls.
"""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator
from typing import Any

from airflow.triggers.base import BaseEventTrigger, TriggerEvent

from airflow_provider_sensors.alerts.policy import TRIGGER_SAYS
from airflow_provider_sensors.common.redaction import safe_line
from airflow_provider_sensors.runtime.change_hook import SEEN
from airflow_provider_sensors.runtime.waiting.check import PollResult
from airflow_provider_sensors.runtime.waiting.stored import FORMAT, format_of
from airflow_provider_sensors.runtime.waiting.wait import Wait

#: Seconds that a poll may take before it counts as hung, however short ``fault_timeout`` is.
SHORTEST_HANG = 30


class ChangeWatcherTrigger(BaseEventTrigger):
    """
    Sends an event whenever a change sensor has work. The event only wakes the DAG, and the sensor picks the items.

    A sensor with ``watch=True`` builds one and adds it to its asset.

    :param check: The watcher, from ``store_check``.
    :param poke_interval: Seconds between polls.
    :param fault_timeout: Seconds for which the source may be unreadable before a run is started to show it.
    """

    def __init__(self, check: dict[str, Any], poke_interval: float, fault_timeout: float) -> None:
        super().__init__()
        self.check = check
        self.poke_interval = poke_interval
        self.fault_timeout = fault_timeout

    def serialize(self) -> tuple[str, dict[str, Any]]:
        arguments = {"check": self.check, "poke_interval": self.poke_interval, "fault_timeout": self.fault_timeout}
        return "airflow_provider_sensors.triggers.watcher.ChangeWatcherTrigger", arguments

    def __repr__(self) -> str:
        return f"<ChangeWatcherTrigger {self.check.get('class')}>"

    async def run(self) -> AsyncIterator[TriggerEvent]:
        from airflow_provider_sensors.runtime.triggers.runner import CheckRunner

        if format_of(self.check) != FORMAT:
            self.log.warning("Another release made this watcher. It does nothing until its DAG is parsed again")
            await asyncio.Event().wait()  # If the trigger ended, Airflow would start it again at once.
        wait = Wait(poke_interval=self.poke_interval, fault_timeout=self.fault_timeout)
        patience = max(self.fault_timeout, SHORTEST_HANG)
        outage_reported = hung = False
        with CheckRunner(self.check, self.log) as runner:
            while True:
                polling = asyncio.create_task(runner.poll(wait))
                try:
                    await asyncio.wait([polling], timeout=patience)
                    hung_before, hung = hung, not polling.done()
                    if hung and not hung_before:  # The poll goes on, as it may only be slow.
                        self.log.error(reason := f"the source has not answered for {patience:.0f} s")
                        yield TriggerEvent({"reason": reason, TRIGGER_SAYS: reason})
                    found = await polling
                    # A poll without a transient error ends the outage, so that the next outage is reported too.
                    outage_reported &= bool(wait.faults)
                except Exception as error:  # If the trigger ended, Airflow would start it again at once, without end.
                    # Only the first error of an outage sends an event, as one run is enough to show the outage.
                    reason = safe_line(f"the watcher is broken: {type(error).__name__}: {error}")
                    found = PollResult(reason, done=not outage_reported, value=reason)
                    outage_reported = True
                    self.log.error("%s", reason)
                finally:
                    polling.cancel()
                if found.done:
                    said = {TRIGGER_SAYS: found.value, SEEN: wait.memo.pop(SEEN, None)}
                    yield TriggerEvent({"reason": safe_line(found.reason), **said})
                await runner.pause(wait.pause_after(found))
