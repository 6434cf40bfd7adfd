"""What ``StatusSensor`` looks at, on a worker and in the triggerer."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from airflow_provider_sensors.errors import ConfigurationError, FailureStatus
from airflow_provider_sensors.plain import one_line
from airflow_provider_sensors.statuses.condition import Condition
from airflow_provider_sensors.statuses.values import as_json, shown
from airflow_provider_sensors.waiting.check import Check, Look
from airflow_provider_sensors.waiting.wait import Wait, safe_line

if TYPE_CHECKING:
    from airflow_provider_sensors.hooks.status import StatusHook

#: The most that a wait may take along to another process. Encrypted, it still fits MySQL's 64 KB for a trigger.
MAX_CARRIED = 40_000
_EXAMPLES = 3


class StatusCheck(Check):
    """
    Holds a hook's statuses against a condition.

    :param listed: ``Condition.listed``.
    :param max_items: Fail rather than return more items than this.
    :param moves_on: The wait leaves this process after the look.
    """

    worker_only = ("moves_on",)

    def __init__(
        self,
        *,
        hook: StatusHook,
        listed: dict[str, list[str]],
        require: str,
        max_items: int | None,
        moves_on: bool = False,
    ) -> None:
        self.hook = hook
        self.condition = Condition(listed)
        self.require = require
        self.max_items = max_items
        self.moves_on = moves_on

    def look(self, wait: Wait) -> Look:
        # The keys that are in a from_status, or in the target straight after one.
        on_course = set(wait.memo.get("on_course", ()))
        if (journal := self.hook.journal(wait.memo.get("position"))) is None:
            table = self.hook.read()
            statuses, single = table.with_text_keys().mapping(), table.single
            self._steer(on_course, statuses.items() if self.condition.needs_origin else ())
            memo = {}
        else:
            statuses, single = dict(wait.memo.get("statuses", {})), journal.single
            self._steer(on_course, journal, record=statuses)
            memo = {"position": journal.position, "statuses": statuses}
        found = self._judge(statuses, single, on_course)
        wait.memo = {} if found.done else {**memo, "on_course": sorted(on_course)}
        if self.moves_on and len(wait.dumps()) > MAX_CARRIED:
            raise ConfigurationError(
                f"The {max(len(statuses), len(on_course)):,} keys that this wait must remember take more than "
                f"{MAX_CARRIED:,} bytes, too many to defer or reschedule. Select fewer keys, use mode='poke' without "
                f"deferrable, or use StatusChangeSensor."
            )
        return found

    def close(self) -> None:
        self.hook.close()

    def _steer(
        self, on_course: set[str], events: Iterable[tuple[str, str]], record: dict[str, str] | None = None
    ) -> None:
        for key, status in events:
            verdict = self.condition.judge(status)
            if verdict.origin:
                on_course.add(key)
            elif not verdict.target and not verdict.problem:
                on_course.discard(key)
            if record is not None:
                record[key] = status

    def _judge(self, statuses: dict[str, str], single: bool, on_course: set[str]) -> Look:
        if not statuses:
            return Look(f"the source has no status yet; waiting for {self.condition}")
        counts = Counter(statuses.values())
        verdicts = {status: self.condition.judge(status) for status in counts}
        if failed := _having(statuses, {s for s, verdict in verdicts.items() if verdict.failure}):
            what = f"The status is {shown(statuses[failed[0]])}" if single else _examples(failed, statuses)
            raise FailureStatus(safe_line(f"{what}, which is a failure_status."))
        in_target = _having(statuses, {s for s, verdict in verdicts.items() if verdict.target})
        ready = [key for key in in_target if key in on_course] if self.condition.needs_origin else in_target
        seen = f"the status is {shown(next(iter(counts)))}" if single else _tally(counts)
        if ready and (self.require == "any" or len(ready) == len(statuses)):
            return Look(seen, True, self._items(ready, statuses, single))
        notes = [seen, f"waiting for {self.condition}" + ("" if single else f" in {self.require} of them")]
        if bad := _having(statuses, {s for s, verdict in verdicts.items() if verdict.problem}):
            problem = ("" if single else f"key {one_line(bad[0], 80)!r}: ") + str(verdicts[statuses[bad[0]]].problem)
            if self.require == "all" or len(bad) == len(statuses):
                raise ConfigurationError(safe_line(f"Cannot wait for {self.condition}: {problem}."))
            notes.append(problem)
        if len(ready) < len(in_target):
            which = "it" if single else f"{len(in_target) - len(ready):,}"
            notes.append(f"{which} did not come straight from a from_status during this wait")
        notes.append(self.condition.doubt(itertools.islice(counts, 1000)))
        if self.require == "all" and not single:
            notes.append(_examples(list(itertools.filterfalse(set(ready).__contains__, statuses)), statuses))
        return Look("; ".join(filter(None, notes)))

    def _items(self, keys: list[str], statuses: dict[str, str], single: bool) -> list[dict[str, Any]]:
        if self.max_items is not None and len(keys) > self.max_items:
            raise ConfigurationError(
                f"{len(keys):,} keys match, and [core] max_map_length lets a task be mapped over {self.max_items:,}. "
                f"Select fewer keys, raise that limit, or use StatusChangeSensor, which delivers in batches."
            )
        return [{"partition_key": None if single else key, "status": as_json(statuses[key])} for key in sorted(keys)]


def _having(statuses: dict[str, str], wanted: set[str]) -> list[str]:
    return list(itertools.compress(statuses, map(wanted.__contains__, statuses.values()))) if wanted else []


def _tally(counts: Counter[str]) -> str:
    parts = [f"{count:,} {shown(status)}" for status, count in counts.most_common(_EXAMPLES + 1)]
    total = counts.total()
    return f"{total:,} {'key' if total == 1 else 'keys'}: {', '.join(parts)}{', …' * (len(counts) > len(parts))}"


def _examples(keys: list[str], statuses: dict[str, str]) -> str:
    named = ", ".join(f"{one_line(key, 80)!r} is {shown(statuses[key])}" for key in keys[:_EXAMPLES])
    return named + (f" (and {len(keys) - _EXAMPLES:,} more)" if len(keys) > _EXAMPLES else "")
