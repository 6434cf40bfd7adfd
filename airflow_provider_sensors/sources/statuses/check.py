"""
Makes one poll of ``StatusSensor``, on a worker or in the triggerer.

The poll is done when all keys, or any key with ``require="any"``, have a target status, and it fails the task when any
key has a ``failure_status``. The hook gives either a "table" of the present statuses, or a "journal" of the statuses
since a position, as a log does. There is no cursor, so the wait's memo holds all that later polls need: a journal's
position and each key's latest status, and the keys that have come through a ``from_status``.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from itertools import filterfalse
from typing import TYPE_CHECKING, Any

from airflow_provider_sensors.common.errors import ConfigurationError, FailureStatus
from airflow_provider_sensors.common.plain import one_line
from airflow_provider_sensors.common.redaction import safe_line
from airflow_provider_sensors.common.values import as_json, shown
from airflow_provider_sensors.runtime.waiting.check import Check, PollResult, WatchedFolder
from airflow_provider_sensors.runtime.waiting.wait import Wait
from airflow_provider_sensors.sources.statuses.condition import Condition
from airflow_provider_sensors.sources.statuses.table import require_few

if TYPE_CHECKING:
    from airflow_provider_sensors.sources.statuses.hook import StatusHook

_EXAMPLES = 3


@dataclass(kw_only=True, eq=False, repr=False)
class StatusCheck(Check):
    """
    Compares a hook's statuses with a condition.

    :param listed: The condition's encoded statuses, as in ``Condition.listed``.
    :param max_items: Fail rather than return more items than this. None means no limit.
    :param on_worker: False in the triggerer, where a poll that is done without a value hands the wait to a worker.
    :param keep: Stores the memo for the task's retries. It is None in the triggerer, and if the task has no retries.
    """

    worker_only = ("on_worker", "keep")

    hook: StatusHook
    listed: dict[str, list[str]]
    require: str
    max_items: int | None
    on_worker: bool = False
    keep: Callable[[dict[str, Any]], None] | None = None

    def __post_init__(self) -> None:
        self.condition = Condition(self.listed)
        #: The memo that was last given to ``keep``.
        self._kept: dict[str, Any] | None = None

    def poll(self, wait: Wait) -> PollResult:
        course = _Course(self.condition, wait.memo)
        if (journal := self.hook.journal(wait.memo.get("position"))) is None:
            statuses, single = self.hook.read()
            note, memo = "", {}
            for key, status in statuses.items() if self.condition.needs_origin else ():
                course.take(key, status)
        else:
            statuses = dict(wait.memo.get("statuses", {}))
            for key, status in journal:
                course.take(key, status)
                statuses[key] = status
                require_few(len(statuses))
            single, note, memo = journal.single, journal.note, {"position": journal.position, "statuses": statuses}
        found = self._judge(statuses, single, course)
        # The memo is kept for a retry only if the retry could not work it out again. A retry cannot read a table's
        # past, so it needs the keys that have been in a from_status. It can read a journal again, so it needs only the
        # position after a first poll that found no status, which is where new_lines_only begins.
        unrepeatable = self.condition.needs_origin if journal is None else not (statuses or "position" in wait.memo)
        wait.memo = {} if found.done else memo | course.memo()
        if self.keep and unrepeatable and wait.memo not in ({}, self._kept):
            self.keep(wait.memo)
            self._kept = dict(wait.memo)
        # A triggerer that restarts goes back to the memo that a worker stored, and a table cannot show its past again.
        # So the triggerer hands the wait to a worker whenever the keys that are on course have changed.
        hand_over = course.moved and journal is None and not self.on_worker
        return PollResult("; ".join(filter(None, [found.reason, note])), found.done or hand_over, found.value)

    def folder(self) -> WatchedFolder | None:
        return self.hook.folder()

    def close(self) -> None:
        self.hook.close()

    def _judge(self, statuses: dict[str, str], single: bool, course: _Course) -> PollResult:
        """
        Return the matches if the condition is met, or else the reason to go on waiting.

        :raises FailureStatus: If any key has a ``failure_status``.
        :raises ConfigurationError: If a status nearly equals a ``failure_status``, or if statuses that cannot be judged
            keep the condition from being met.
        """
        if not statuses:
            return PollResult(f"the source has no status yet; waiting for {self.condition}")
        counts = Counter(statuses.values())
        verdicts = {status: self.condition.judge(status) for status in counts}

        def keys_that_are(what: str) -> list[str]:
            wanted = {status for status, verdict in verdicts.items() if getattr(verdict, what)}
            return [key for key, status in statuses.items() if status in wanted] if wanted else []

        seen = f"the status is {shown(next(iter(counts)))}" if single else _tally(counts)
        if failed := keys_that_are("failure"):
            what = f"The status is {shown(statuses[failed[0]])}" if single else _examples(failed, statuses)
            raise FailureStatus(safe_line(f"{what}, which is a failure_status."))
        in_target, nearly_failed = keys_that_are("target"), keys_that_are("near_failure")
        ready = [key for key in in_target if key in course.keys or not self.condition.needs_origin]
        if ready and not nearly_failed and (self.require == "any" or len(ready) == len(statuses)):
            return PollResult(seen, True, self._items(ready, statuses, single))
        notes = [seen, f"waiting for {self.condition}" + ("" if single else f" in {self.require} of them")]
        if bad := nearly_failed or keys_that_are("problem"):
            problem = ("" if single else f"key {one_line(bad[0], 80)!r}: ") + str(verdicts[statuses[bad[0]]].problem)
            if nearly_failed or self.require == "all" or len(bad) == len(statuses):
                raise ConfigurationError(safe_line(f"Cannot wait for {self.condition}: {problem}."))
            notes.append(problem)
        if len(ready) < len(in_target):
            which = "it" if single else f"{len(in_target) - len(ready):,}"
            notes.append(f"{which} did not come straight from a from_status during this wait")
            notes.append(course.detour and f"add {shown(course.detour)} to from_status if it may come between")
        if self.require == "all" and not single:
            notes.append(_examples(list(filterfalse(set(ready).__contains__, statuses)), statuses))
        return PollResult("; ".join(filter(None, notes)))

    def _items(self, keys: list[str], statuses: dict[str, str], single: bool) -> list[dict[str, Any]]:
        if self.max_items is not None and len(keys) > self.max_items:
            raise ConfigurationError(
                f"{len(keys):,} keys match, and [core] max_map_length lets a task be mapped over {self.max_items:,}. "
                f"Select fewer keys, raise that limit, or use StatusChangeSensor, which delivers in batches."
            )
        return [{"partition_key": None if single else key, "status": as_json(statuses[key])} for key in sorted(keys)]


class _Course:
    """
    Tracks, for ``from_status``, the keys that are "on course". Only those keys can meet the condition.

    A key comes on course when it has a ``from_status``. It stays on course until it has a status that is neither a
    ``from_status`` nor a target. A status that cannot be judged changes nothing.
    """

    def __init__(self, condition: Condition, memo: dict[str, Any]) -> None:
        self._judge = condition.judge
        self.keys: set[str] = set(memo.get("on_course", ()))
        #: The last status that took a key off course, or "". The log suggests adding that status to ``from_status``.
        self.detour: str = memo.get("detour", "")
        #: Whether this poll has changed which keys are on course.
        self.moved = False

    def take(self, key: str, status: str) -> None:
        verdict = self._judge(status)
        if key not in self.keys:
            if verdict.origin:
                self.keys.add(key)
                self.moved = True
        elif not (verdict.origin or verdict.target or verdict.problem):
            self.keys.remove(key)
            self.detour, self.moved = status, True

    def memo(self) -> dict[str, Any]:
        return {"on_course": sorted(self.keys), "detour": self.detour}


def _tally(counts: Counter[str]) -> str:
    parts = [f"{count:,} {shown(status)}" for status, count in counts.most_common(_EXAMPLES + 1)]
    total = counts.total()
    return f"{total:,} {'key' if total == 1 else 'keys'}: {', '.join(parts)}{', …' if len(counts) > len(parts) else ''}"


def _examples(keys: list[str], statuses: dict[str, str]) -> str:
    named = ", ".join(f"{one_line(key, 80)!r} is {shown(statuses[key])}" for key in keys[:_EXAMPLES])
    return named + (f" (and {len(keys) - _EXAMPLES:,} more)" if len(keys) > _EXAMPLES else "")
