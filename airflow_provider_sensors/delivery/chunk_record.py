"""
Defines and reads the record in which one instance of a per-item step keeps the outcome of each item of its chunk.

``per_item/step.py`` fills the record in, and reads it on a retry so that finished items do not run again.
``evidence.py`` reads it to judge each item. The record is an XCom of the sensor's task, because Airflow wipes a task's
own XComs at each try. So the record outlasts a retry or a clear of the step, and it is lost when the sensor is cleared
or the run is deleted.
"""

from __future__ import annotations

import base64
import zlib

import msgspec

from airflow_provider_sensors.cursor.model import BLOCKED, DONE, FAILED, SKIPPED, Delivery
from airflow_provider_sensors.delivery.runs import NOT_MAPPED, Runs, Task

#: An outcome that only a record has. An earlier step returned None for the item, so it is done without this step.
DROPPED = "dropped"
#: Release 0.2 stored each outcome as one letter. A run that it began may be judged by a later release.
_LETTERS = {"d": DONE, "s": SKIPPED, "f": FAILED, "b": BLOCKED, "x": DROPPED}


class ChunkRecord(msgspec.Struct):
    #: The outcome of each item so far, by its position in the chunk. The stored name must stay as release 0.2 wrote it.
    outcomes: dict[int, str] = msgspec.field(default_factory=dict, name="letters")
    #: The error in one line, and the traceback, of each item that has failed.
    errors: dict[int, tuple[str, str]] = {}
    #: Names the XComs that hold the return values. The names are random, as an abandoned try may still write.
    parts: list[str] = []
    #: The positions of the items that have raised ``AirflowFailException``.
    fatal: set[int] = set()

    def note(self, position: int, outcome: str, error: str, traceback: str, is_fatal: bool) -> None:
        self.outcomes[position] = outcome
        self.errors.pop(position, None)
        self.fatal.discard(position)
        if outcome == FAILED:
            self.errors[position] = error, traceback
        if is_fatal:
            self.fatal.add(position)

    def is_clean(self, size: int) -> bool:
        """Say whether each item of a chunk of ``size`` has an outcome, and none has failed."""
        return len(self.outcomes) == size and not self.errors

    def dumps(self) -> list[str]:
        return [base64.b64encode(zlib.compress(msgspec.msgpack.encode(self))).decode()]


def record_key(delivery_id: int, task_id: str, index: int) -> str:
    return f"outcomes:{task_id}:{index}:{delivery_id:x}"


def read_record(runs: Runs, sensor: Task, delivery_id: int, task_id: str, index: int) -> ChunkRecord:
    """Return the record of the step ``task_id`` for the chunk at ``index``. It is empty if none is stored."""
    if not (stored := runs.xcom(sensor, record_key(delivery_id, task_id, index), NOT_MAPPED)):
        return ChunkRecord()
    record = msgspec.msgpack.decode(zlib.decompress(base64.b64decode(stored[0])), type=ChunkRecord)
    record.outcomes = {position: _LETTERS.get(each, each) for position, each in record.outcomes.items()}
    return record


def traceback_of(delivery: Delivery, position: int, runs: Runs) -> str:
    """Return a per-item step's traceback for the item at ``position`` in the batch, or "" if Airflow has none."""
    index, in_chunk = delivery.locate(position)
    for step in delivery.work:
        errors = read_record(runs, Task.of(delivery), delivery.id, step.task_id, index).errors if step.per_item else {}
        if in_chunk in errors:
            return errors[in_chunk][1]
    return ""
