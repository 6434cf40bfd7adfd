"""
Stores a run's chunks for ``@task.per_item``, with each per-item step's outcomes and return values.

All of these are XComs of the sensor's task. Airflow wipes a step's own XComs at each try, so a retry could not tell
from them which items are done. Items and return values go through the XCom backend (``set_value``). A *record*, which
has one step's outcome for each item of one chunk, always goes to the database (``set_note``).
"""

from __future__ import annotations

import secrets
from itertools import chain
from typing import Any

from airflow_provider_sensors.common.errors import SensorError
from airflow_provider_sensors.cursor.model import Delivery
from airflow_provider_sensors.delivery.chunk_record import ChunkRecord, read_record, record_key
from airflow_provider_sensors.delivery.runs import NOT_MAPPED, RESULT, Task
from airflow_provider_sensors.runtime import airflow_api

#: The XCom key for the delivery's id and the number of its chunks.
_CONTENTS = "chunks"


def publish(delivery: Delivery, batch: list[Any]) -> None:
    """Store each chunk by itself, so that a step need not read the whole batch. The sensor calls this on delivery."""
    sensor = Task.of(delivery)
    for index, chunk in enumerate(batch):
        airflow_api.set_value(sensor, f"chunk:{index}", chunk if isinstance(chunk, list) else [chunk])
    airflow_api.set_note(sensor, _CONTENTS, [delivery.id, len(batch)])


class Chunks:
    """Reads one run's chunks, and keeps each step's record of a chunk, which has the outcome of each item."""

    def __init__(self, sensor: Task) -> None:
        self._sensor, self._runs = sensor, airflow_api.AirflowRuns()
        contents: list[int] = self._runs.xcom(sensor, _CONTENTS, NOT_MAPPED) or [0, 0]
        self._delivery_id, self.count = contents

    def items(self, index: int) -> list[dict[str, Any]]:
        if index >= self.count:
            raise SensorError(
                f"{self._sensor.task_id} left no chunk {index} in this run. Clear it with its downstream."
            )
        return list(self._runs.value(self._sensor, f"chunk:{index}", NOT_MAPPED))

    def record(self, task_id: str, index: int) -> ChunkRecord:
        return read_record(self._runs, self._sensor, self._delivery_id, task_id, index)

    def values(self, task_id: str, index: int, record: ChunkRecord) -> dict[int, Any]:
        """Return what a step returned for the items of a chunk, by position and in order. None is left out."""
        key = record_key(self._delivery_id, task_id, index)
        parts = (self._runs.value(self._sensor, f"{key}:{part}", NOT_MAPPED) for part in record.parts)
        return dict(sorted(dict(chain.from_iterable(parts)).items()))

    def results(self, task_id: str, index: int) -> list[Any]:
        """Return a step's values for a chunk. If the sensor alone was cleared, only the step's own XCom has them."""
        if (record := self.record(task_id, index)).outcomes:
            return list(self.values(task_id, index, record).values())
        return list(self._runs.value(self._sensor._replace(task_id=task_id), RESULT, index) or ())

    def save(self, task_id: str, index: int, record: ChunkRecord, values: dict[int, Any]) -> None:
        """
        Store a record, and the new return values by position.

        The values are stored first, so that a crash cannot leave an item recorded as done without its value.
        """
        key = record_key(self._delivery_id, task_id, index)
        if values:
            # The name is random, because an abandoned try may still write its own values.
            part = secrets.token_hex(6)
            airflow_api.set_value(self._sensor, f"{key}:{part}", list(map(list, values.items())))
            record.parts.append(part)
        airflow_api.set_note(self._sensor, key, record.dumps())
