"""
Defines ``Outcome``, which says how one item ended in one delivery, and ranks outcomes.

An item that passes through several tasks has an outcome for each task. ``worst`` chooses the outcome that counts, for
the modules that work out a verdict. ``outcomes.py`` and ``failures.py`` then act on that outcome.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from airflow_provider_sensors.cursor.model import (
    BLOCKED,
    DONE,
    FAILED,
    HANDED_OVER,
    NO_RUN,
    RUNNING,
    SKIPPED,
    TIMED_OUT,
    UNFINISHED,
)

#: The ``group`` of an outcome that comes from a batch-level task.
WHOLE_BATCH = -1
_WORST_LAST = (DONE, SKIPPED, HANDED_OVER, NO_RUN, BLOCKED, UNFINISHED, TIMED_OUT, FAILED, RUNNING)


class Outcome(NamedTuple):
    #: A value of ``events.outcome`` in ``schema.sql``.
    kind: str
    #: The reason in words, for users.
    why: str = ""
    #: The items that share this outcome: the map index of their chunk, ``WHOLE_BATCH``, or None for one item alone.
    group: int | None = None
    #: The type and message of the exception, or "" if no task raised any; and whether it was ``AirflowFailException``.
    error: str = ""
    is_fatal: bool = False
    #: Every task that failed has raised an exception, so none of them can still be running.
    has_stopped: bool = False
    #: A task returned None for the item, so the item is done without having reached the later tasks.
    dropped: bool = False

    @property
    def is_batch_level(self) -> bool:
        return self.group == WHOLE_BATCH

    @property
    def is_failure(self) -> bool:
        return self.kind in (TIMED_OUT, FAILED)

    @property
    def is_success(self) -> bool:
        """
        Whether the item shows that every downstream task works. A skipped or dropped item has not passed them all.
        """
        return self.kind == DONE and not self.dropped


def worst(outcomes: Iterable[Outcome]) -> Outcome:
    """
    Return the outcome that counts for an item with several tasks. With no outcomes, the item is done.

    Of two outcomes of the same kind, the more specific wins, such as an outcome that has an error.
    """
    return max(outcomes, key=_badness, default=Outcome(DONE))


def _badness(outcome: Outcome) -> tuple[int, ...]:
    # Trouble in the item's mapped task outranks all else, because it may be why a batch-level task has failed.
    is_own = outcome.kind in (TIMED_OUT, FAILED, RUNNING) and not outcome.is_batch_level
    rank = _WORST_LAST.index(outcome.kind)
    return is_own, rank, outcome.is_fatal, outcome.dropped, outcome.group is None, bool(outcome.error)
