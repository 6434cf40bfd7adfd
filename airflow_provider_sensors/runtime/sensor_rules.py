"""
Turns a change sensor's arguments, its downstream tasks and Airflow's settings into the rules that its cursor stores.

The defaults that depend on the DAG are chosen here: the size of a batch, and the size of a chunk. Each poll on a worker
puts the rules into the cursor, where the page, the commands and the triggers read them. The file sensors fill in the
rules about clean-ups and settling, in their own ``rules()``.
"""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING

from airflow.sdk import conf

from airflow_provider_sensors.cursor.rules import Rules
from airflow_provider_sensors.runtime.work import per_item_use

if TYPE_CHECKING:
    from airflow_provider_sensors.runtime.change_sensor import ChangeSensor

#: The longest partition key that Airflow accepts.
_PARTITION_KEY_LENGTH = 250
#: With ``run_dag``, how many runs may be open if ``max_items`` does not say.
_OPEN_RUNS = 100
#: The size of a chunk where only per-item steps take the items, if ``chunk_size`` does not say.
_PER_ITEM_CHUNK = 2_500


@functools.cache
def _stop_time() -> float:
    """Return the seconds that a task can outlive its run: until its next heartbeat, and then until SIGKILL."""
    heartbeat = conf.getfloat("workers", "min_heartbeat_interval", fallback=5)
    return 2 * heartbeat + conf.getfloat("core", "killed_task_cleanup_time", fallback=60)


def _max_items(sensor: ChangeSensor, map_limit: int) -> int:
    """Return the most items, or chunks, for one run."""
    if not sensor.get_dag():
        return sensor.max_items or map_limit
    downstream = sensor.get_flat_relatives(upstream=False)
    has_mapped_task = any(task.is_mapped or task.get_closest_mapped_task_group() for task in downstream)
    is_mapped_over = next(sensor.iter_mapped_dependants(), None) is not None
    if sensor.ordered and (has_mapped_task or sensor.run_dag or sensor.partitions_to):
        return 1  # Several items would be processed in parallel, and so out of order.
    if sensor.max_items:
        # If a task is mapped over the sensor, Airflow fails the sensor for more than max_map_length elements.
        return min(sensor.max_items, map_limit) if is_mapped_over else sensor.max_items
    if sensor.run_dag:
        return _OPEN_RUNS
    # No batch can have more items than bytes, so max_bytes here means that the count has no limit of its own.
    return map_limit if has_mapped_task or sensor.partitions_to or not downstream else sensor.max_bytes


def rules_of(sensor: ChangeSensor, written_source: str | None) -> Rules:
    """Return the rules. ``written_source`` is the hook's ``source`` before rendering, or None if it has no template."""
    per_item, others = per_item_use(sensor)
    # The sensor chooses the chunk size itself if only per-item steps take its items. The user's max_items then counts
    # items and not chunks, so it also becomes item_limit.
    own_chunks = per_item and not (others or sensor.chunk_size or sensor.run_dag)
    limit = conf.getint("core", "max_map_length", fallback=1024)
    return Rules(
        changes=tuple(sorted(sensor.changes)),
        ordered=sensor.ordered,
        batch_window=sensor.batch_window,
        max_items=_max_items(sensor, limit),
        max_bytes=sensor.max_bytes,
        chunk_size=_PER_ITEM_CHUNK if own_chunks else sensor.chunk_size,
        per_item=per_item,
        item_limit=(sensor.max_items or (limit if sensor.partitions_to else None)) if own_chunks else None,
        max_attempts=sensor.max_attempts,
        redelivery_delay=sensor.redelivery_delay,
        forget_after=sensor.forget_after,
        confirm_after=sensor.poke_interval,
        # A redelivery_delay below the default also caps the grace period, which would otherwise outlast that delay.
        stop_time=_stop_time() if sensor.redelivery_delay >= 60 else min(_stop_time(), sensor.redelivery_delay),
        max_key_length=None if sensor.partitions_to is None else _PARTITION_KEY_LENGTH,
        source_id=None if sensor.source_id is None else str(sensor.source_id),
        code_version=None if sensor.code_version in (None, "") else str(sensor.code_version),
        written_source=written_source,
        keeps_content=sensor.source_hook.keeps_content,
        run_dag=sensor.run_dag or "",
        partitions_to="" if sensor.partitions_to is None else sensor.partitions_to.name,
    )
