"""
Defines ``Check``, the object that makes one poll for a sensor, and ``PollResult``, which a poll returns.

Each kind of sensor supplies its own check, and ``Wait`` runs any check in the same way in all three modes. A check is
built anew after each reschedule or deferral, so whatever it must remember goes in the wait's memo.
"""

from __future__ import annotations

import os
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from airflow_provider_sensors.common.redaction import values_to_hide
from airflow_provider_sensors.common.serializable import Serializable

if TYPE_CHECKING:
    from airflow_provider_sensors.runtime.waiting.wait import Wait


class PollResult(NamedTuple):
    """What one poll found."""

    #: One line for the log.
    reason: str
    done: bool = False
    #: The task's result, when done. Plain JSON, since it may have to cross from the triggerer.
    value: Any = None
    #: Seconds after which to poll again. This can only shorten the usual pause, and None leaves that pause as it is.
    again_in: float | None = None
    #: Whether the wait must make its next poll even if that falls after the deadline.
    must_stay: bool = False

    def by(self, due: float | None, now: float) -> PollResult:
        """Return this result with its next poll at the time ``due`` at the latest. None changes nothing."""
        if due is None or (self.again_in is not None and self.again_in <= due - now):
            return self
        return self._replace(again_in=max(due - now, 0))


class FolderTree(NamedTuple):
    """A local folder that is watched together with all its subfolders. A plain path is watched without them."""

    path: str


#: A local folder in which any activity is a reason to poll at once.
WatchedFolder = str | os.PathLike[str] | FolderTree


class Check(Serializable):
    """A condition to poll. The triggerer builds its own copy from the constructor's arguments."""

    @cached_property
    def hidden_values(self) -> list[str]:
        """What no line or error of a poll may show."""
        return values_to_hide(self)

    def poll(self, wait: Wait) -> PollResult:
        """
        Poll once. This may block, but all I/O needs a time-out.

        What must outlast a reschedule or a deferral goes in ``wait.memo``.

        :raises PassingFault: To be asked again later.
        """
        raise NotImplementedError

    def folder(self) -> WatchedFolder | None:
        """Name a local folder whose activity should cut a pause short."""
        return None

    def interrupt(self) -> None:
        """Stop a poll that is under way, if that is possible. Called from another thread or a signal handler."""

    def close(self) -> None:
        """Release what the polls held. Called on the thread that made them."""


class Timer(Check):
    """A check that is done at once. With it, a trigger only keeps the time until a worker's next poll."""

    def poll(self, wait: Wait) -> PollResult:
        return PollResult("time to poll again", done=True)
