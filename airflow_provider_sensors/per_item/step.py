"""
Records the outcome of each item while one instance of a per-item step works through its chunk.

A per-item step is a task made by ``@task.per_item``. The outcomes and return values go to XComs of the sensor's task,
at checkpoints and at the end of each try. A retry or a clear of the step leaves out the items that are recorded as
finished. If the process is killed, the items that ended after the last checkpoint run again.
"""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Iterable
from typing import Any

from airflow.sdk.exceptions import AirflowFailException

from airflow_provider_sensors.common.errors import SensorError
from airflow_provider_sensors.common.redaction import safe_line
from airflow_provider_sensors.cursor.model import BLOCKED, DONE, FAILED, FINISHED, SKIPPED
from airflow_provider_sensors.delivery.chunk_record import DROPPED
from airflow_provider_sensors.per_item.calls import Call
from airflow_provider_sensors.runtime.chunks import Chunks

#: When a call ends, a checkpoint stores the new outcomes if there are this many, or if the last checkpoint is this many
#: seconds old.
CHECKPOINT_ITEMS, CHECKPOINT_SECONDS = 500, 5
#: The outcome of an item for which the previous step has no value, by the item's outcome in that step. ``DROPPED``
#: means that an earlier step returned None, which finishes the item. Any outcome that is not listed gives ``BLOCKED``.
_WITHOUT_A_VALUE = {DONE: DROPPED, DROPPED: DROPPED, SKIPPED: SKIPPED}


class Step:
    """
    One instance of a per-item task, which has the chunk with the map index ``index``.

    :param previous_step: The id of the per-item step whose values it takes, or None if it takes the sensor's items.
    """

    def __init__(self, chunks: Chunks, task_id: str, index: int, previous_step: str | None, log: Any) -> None:
        self._chunks, self._task_id, self._index, self._log = chunks, task_id, index, log
        items = chunks.items(index)
        self._keys = [item["partition_key"] for item in items]
        self._record = record = chunks.record(task_id, index)
        self._values = chunks.values(task_id, index, record)
        self._unsaved: list[Call] = []
        self._saved_at = time.monotonic()
        inputs = dict(enumerate(items)) if previous_step is None else self._inputs_from(previous_step)
        #: The position and the argument of each item that is not finished.
        self.to_do = [(n, given) for n, given in inputs.items() if record.outcomes.get(n) not in FINISHED]

    def _inputs_from(self, previous_step: str) -> dict[int, Any]:
        """
        Return the previous step's values by position, and record an outcome for each item that has no value there.

        Such an item does not run in this step. An item that an earlier try found blocked runs once it has a value.
        """
        before = self._chunks.record(previous_step, self._index)
        values, outcomes = self._chunks.values(previous_step, self._index, before), self._record.outcomes
        for position in range(len(self._keys)):
            if position not in values:
                outcomes[position] = _WITHOUT_A_VALUE.get(before.outcomes.get(position, FAILED), BLOCKED)
            elif outcomes.get(position) == BLOCKED:
                del outcomes[position]
        return values

    def run(self, calls: Iterable[Call]) -> list[Any]:
        """
        Record each call, and return the chunk's values in order, without None.

        :raises AirflowFailException: If every failed item raised that exception, so that Airflow does not retry.
        :raises SensorError: If any other item has failed, or if the task was stopped before every item had an outcome.
        """
        self._log.info("%s of this chunk's %s items are to do", len(self.to_do), len(self._keys))
        try:
            for call in calls:
                self._take(call)
        finally:
            self._save()
        if errors := self._record.errors:
            position, (error, _) = next(iter(errors.items()))
            failure = AirflowFailException if self._record.fatal == errors.keys() else SensorError
            first = safe_line(repr(self._keys[position]))
            raise failure(f"{len(errors):,} of {len(self._keys):,} items failed. The first is {first}: {error}")
        if len(self._record.outcomes) < len(self._keys):
            raise SensorError("The task was stopped from outside.")
        return [self._values[position] for position in sorted(self._values)]

    def _take(self, call: Call) -> None:
        self._unsaved.append(call)
        if call.outcome == FAILED:
            self._log.error("Item %s failed:\n%s", safe_line(repr(self._keys[call.position])), call.traceback)
        if len(self._unsaved) >= CHECKPOINT_ITEMS or time.monotonic() - self._saved_at >= CHECKPOINT_SECONDS:
            self._save()

    def _save(self) -> None:
        record, values = self._record, {call.position: call.value for call in self._unsaved if call.value is not None}
        for call in self._unsaved:
            record.note(call.position, call.outcome, call.error, call.traceback, call.fatal)
        self._chunks.save(self._task_id, self._index, record, values)
        self._values |= values
        self._unsaved, self._saved_at = [], time.monotonic()
        counts = Counter(record.outcomes.values())
        left = len(self._keys) - counts[DONE] - counts[DROPPED] - counts[SKIPPED] - counts[FAILED]
        self._log.info(
            "%s",
            f"{counts[DONE]:,} succeeded, {counts[SKIPPED]:,} skipped, {counts[FAILED]:,} failed, {left:,} not run",
        )
