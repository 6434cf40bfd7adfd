"""
Delays a sensor that keeps failing in a ``@continuous`` DAG, where each run starts as soon as the last has ended.

A failed task stores its count of failures in a row as an XCom, and the next run's task doubles its delay for each. A
run in which the sensor does not fail stores no count, which ends the delays. The module also has the constants for
giving way (``runtime/giving_way.py``), which apply to any DAG with several change sensors too.
"""

from __future__ import annotations

from typing import Any

#: A sensor that may have to give way, as to a cleared run, checks for that at least once in this many seconds.
QUEUE_POLL = 20
#: In a wait's memo: the time of the next poll. It is set only if the task may start or wake before that time.
NEXT_POLL = "next_look"
#: In a wait's memo: a ``GivingWay``, if the sensor may ever keep another run from starting.
GIVING_WAY = "giving_way"
_FAILURES = "sensor_failures_in_a_row"
_SHORTEST_BACKOFF, _LONGEST_BACKOFF = 30, 900


def is_continuous(task: Any) -> bool:
    return getattr(task.get_dag(), "schedule", None) == "@continuous"


def backoff(ti: Any, poke_interval: float) -> float:
    """Return the seconds to wait after failures in the previous runs. A cleared or retried task does not wait."""
    if ti.try_number > 1 or not (failures := _failures_before(ti)):
        return 0
    doubled: float = max(poke_interval, _SHORTEST_BACKOFF) * 2 ** min(failures - 1, 20)
    return min(doubled, max(poke_interval, _LONGEST_BACKOFF))


def note_failure(ti: Any) -> None:
    ti.xcom_push(_FAILURES, _failures_before(ti) + 1)


def _failures_before(ti: Any) -> int:
    previous = ti.get_previous_dagrun()
    return int((previous and ti.xcom_pull(task_ids=ti.task_id, key=_FAILURES, run_id=previous.run_id)) or 0)
