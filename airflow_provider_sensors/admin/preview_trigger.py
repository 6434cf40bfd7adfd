"""
Makes the previews that the API and the page ask for, in the triggerer, which works even for a paused DAG.

``db/preview.py`` stores a question, which is a pending ``Preview`` with its ``Facts``, and queues ``answer`` as a
callback. ``answer`` replaces the question with the finished preview, and deletes that preview after ``KEPT_SECONDS``.
The poll runs in a child process that has this module as its main program. So the DAG file leaves nothing behind in the
triggerer, and a poll that hangs can be killed.
"""

from __future__ import annotations

import asyncio
import contextlib
import faulthandler
import sys
import time
from collections.abc import Callable
from typing import Any

import msgspec

from airflow_provider_sensors.admin.errors import EXPLAINED
from airflow_provider_sensors.admin.preview import Facts, from_file
from airflow_provider_sensors.common.errors import PassingFault
from airflow_provider_sensors.common.redaction import error_line
from airflow_provider_sensors.compat import relay
from airflow_provider_sensors.cursor.homes import digest
from airflow_provider_sensors.cursor.sensor_store import SensorId, SensorStore
from airflow_provider_sensors.cursor.variables import PREFIX
from airflow_provider_sensors.runtime.airflow_stores import sensor_store

#: The time limit for a preview, which includes its wait for the triggerer's earlier previews.
MOST_SECONDS = 300
#: An answer holds the content of items, so it is deleted this many seconds after the question.
KEPT_SECONDS = 900
_RETRY_SECONDS = 30
#: The limits for an answer's items, and again for its rejected entries.
_MOST_ROWS, _MOST_BYTES = 1_000, 500_000
_one_at_a_time = asyncio.Semaphore()


class StoredPreview:
    """The question of a sensor's last preview, and then its answer. It is kept in the home of the sensor's cursor."""

    def __init__(self, store: SensorStore) -> None:
        self._home, dag_id, task_id = store.cursors.home, store.sensor.dag_id, store.sensor.task_id
        self._name = f"{PREFIX}preview-{digest(dag_id)}-{digest(task_id)}"
        self._description = f"{dag_id}.{task_id}: the last preview of this sensor. It is safe to delete."

    def read(self) -> Any:
        with contextlib.closing(self._home):
            return self._home.previews.get(self._name)

    def write(self, value: dict[str, Any]) -> None:
        with contextlib.closing(self._home):
            self._home.previews.set(self._name, value, self._description)

    def delete_unless_replaced(self, asked_at: float) -> None:
        with contextlib.closing(self._home):
            if (stored := self.read()) and stored["asked_at"] == asked_at:
                self._home.previews.delete(self._name)


async def answer(sensor: str, asked_at: float) -> None:
    """
    Answer one question, and later delete the answer. A triggerer that restarts calls this again.

    :param sensor: A ``SensorId`` as JSON.
    :param asked_at: The time of the question. It tells the question from a later one, which has a callback of its own.
    """
    stored = await asyncio.to_thread(_preview_of, sensor)
    preview = await _patiently(stored.read)
    if preview is None or preview["asked_at"] != asked_at:
        return
    if preview.pop("facts", None):  # Only a question has the facts.
        await _patiently(stored.write, preview | await _in_own_process(sensor))
    await asyncio.sleep(asked_at + KEPT_SECONDS - time.time())
    await _patiently(stored.delete_unless_replaced, asked_at)


async def _patiently(use_home: Callable[..., Any], *args: Any) -> Any:
    """Wait out any transient error of the cursor's home, because Airflow does not run a failed callback again."""
    while True:
        with contextlib.suppress(PassingFault):
            return await asyncio.to_thread(use_home, *args)
        await asyncio.sleep(_RETRY_SECONDS)


def _preview_of(sensor: str) -> StoredPreview:
    return StoredPreview(sensor_store(msgspec.json.decode(sensor, type=SensorId)))


async def _in_own_process(sensor: str) -> Any:
    try:
        async with asyncio.timeout(MOST_SECONDS), _one_at_a_time:
            return await relay.run(__name__, sensor)
    except TimeoutError:
        return {"state": "failed", "reason": f"The preview, and those before it, took more than {MOST_SECONDS} s."}
    except (EOFError, OSError):
        return {"state": "failed", "reason": "The preview's process ended early. The triggerer's log may say why."}


def _poll(sensor: str) -> dict[str, Any]:
    """Make the preview, in the child process. Return the fields of a ``Preview``, with its lists cut to the limits."""
    try:
        facts = msgspec.convert(_preview_of(sensor).read()["facts"], Facts)
        found = from_file(facts, sensor_store(facts.sensor)).model_dump(exclude={"asked_at"})
    except EXPLAINED as refusal:
        return {"state": "failed", "reason": str(refusal)}
    except Exception as error:  # Its traceback would reach the triggerer's log with no secret masked.
        return {"state": "failed", "reason": error_line(error)}
    return found | {name: _within_limits(found[name]) for name in ("items", "rejected")}


def _within_limits(rows: list[Any]) -> list[Any]:
    """Return the first rows. A row that does not fit is left out, so that one large row does not hide the others."""
    kept, room = [], _MOST_BYTES
    for row in rows[:_MOST_ROWS]:
        if (size := len(msgspec.json.encode(row)) + 1) <= room:
            kept.append(row)
            room -= size
    return kept


if __name__ == "__main__":
    faulthandler.dump_traceback_later(MOST_SECONDS, exit=True)  # A triggerer that is killed cannot end this process.
    relay.serve(lambda: _poll(sys.argv[1]))
