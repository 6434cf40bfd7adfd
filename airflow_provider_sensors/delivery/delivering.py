"""
Opens a delivery for the run in which a sensor polls, or gives that run its earlier batch again.

``runtime/poll/steps.py`` calls this module, and commits the cursor before the sensor returns the batch. A run whose
sensor is retried or cleared gets the batch that it had before, as long as the cursor still has that delivery and the
content of its items is kept or can be read again. The poll waits to repeat a batch while another run may be working on
any of its keys.
"""

from __future__ import annotations

from collections import Counter
from typing import Any, NamedTuple

import msgspec

from airflow_provider_sensors.cursor import batches, order, queue
from airflow_provider_sensors.cursor.cursor import Cursor
from airflow_provider_sensors.cursor.database import short
from airflow_provider_sensors.cursor.model import OPEN, RUNNING, CursorState, Delivery, DownstreamTask, Item
from airflow_provider_sensors.cursor.rules import Rules, recheck_after
from airflow_provider_sensors.cursor.snapshot import Snapshot
from airflow_provider_sensors.delivery import failures, grace_periods, history, reprocessing
from airflow_provider_sensors.delivery.batch import Describe, as_json, in_chunks
from airflow_provider_sensors.delivery.picking import Picker
from airflow_provider_sensors.delivery.reprocessing import Recall
from airflow_provider_sensors.delivery.runs import SKIPPED_ITSELF, Runs, Task

#: With ``partitions_to``, the scheduler gets at least this many seconds to start a run for a partition.
_PARTITION_GRACE = 60


class Run(NamedTuple):
    """The run in which a sensor polls."""

    dag_id: str
    task_id: str
    run_id: str
    work: list[DownstreamTask]
    #: Whether the sensor has been cleared or retried in this run.
    again: bool = False
    #: Whether the run is for a past interval, and whether the run's date decides which entries the sensor reads.
    is_past: bool = False
    is_dated: bool = False
    #: Whether the run ignores ``batch_window``, because a watcher has already waited or the run is for a past interval.
    takes_at_once: bool = False

    def was_given(self, delivery: Delivery) -> bool:
        """Say whether ``delivery`` went to this run. Task ids are not compared, as the sensor may have been renamed."""
        return (delivery.dag_id, delivery.run_id) == (self.dag_id, self.run_id)


class HandOver(NamedTuple):
    delivery: Delivery
    items: list[Item]
    #: What the sensor returns.
    result: list[Any]


def is_coupled(work: list[DownstreamTask]) -> bool:
    """
    Say whether one item's failure can keep the other items of its batch from being finished.

    That is so if a batch-level task takes the items, if the DAG has ``fail_fast`` and several downstream tasks, or if a
    task waits for all the instances of a mapped task.
    """
    mapped = {step.task_id: step for step in work if step.mapped}
    return any(
        (step.takes_items and not step.mapped)
        or (step.fails_fast and len(work) > 1)
        or any(not step.in_step_with(mapped[each]) for each in step.upstream if each in mapped)
        for step in work
    )


def deliver(cursor: Cursor, run: Run, runs: Runs, describe: Describe, now: float) -> HandOver | None:
    """
    Open a delivery of the items that are due. Return None if no item can be delivered now.

    The cursor may change even then: a trial may start, and items may be delayed or quarantined.
    """
    state, rules = cursor.state, cursor.state.rules
    failures.start_trial(cursor, now)
    if rules.ordered:
        order.quarantine_late(cursor, now)
        if cursor.source and cursor.source.rescan_at is not None and cursor.source.rescan_at <= now:
            return None  # The source has not been read to its end, so an earlier key may be missing.
    due, is_in_window = cursor.summary.due, cursor.summary.new_due > now
    if due is None or (due > now and not (is_in_window and run.takes_at_once)):
        state.obstacle, state.resume_at = "", 0
        return None
    if _is_obstructed(state, runs.obstacle(rules.run_dag) if rules.run_dag else "", now):
        return None
    picker = Picker(
        cursor, rules, describe, now, only_present=run.is_past, takes_new=run.takes_at_once or not is_in_window
    )
    batch = picker.pick_in_order() if rules.ordered else picker.pick(is_coupled(run.work))
    if not batch.items:
        return None
    chunks = batch.sizes if rules.chunk_size else None
    delivery = Delivery(
        dag_id=run.dag_id,
        task_id=run.task_id,
        run_id=run.run_id,
        at=now,
        work=run.work,
        chunks=chunks,
        retry_at=now + _least_delay(batch.items, rules),
        check_at=now + recheck_after(0) if rules.partitions_to else None,
        # A task can have run before the delivery only on a later try, or if its trigger rule lets it start early.
        leftover=_have_run(run, runs, run.work) if run.again or not all(s.needs_all for s in run.work) else [],
        run_dag=rules.run_dag,
        partitions_to=rules.partitions_to,
        clears_done=rules.clears_done,
    )
    if state.code_changes:  # An item that goes to new code has a new stamp, and new attempts.
        cursor.update(batch.items)
    cursor.change(
        """UPDATE items SET state = 'in_flight', delivery = :delivery, delivered_at = :now, held_back = FALSE
        WHERE cursor_id = :cursor AND id IN :ids AND state = 'waiting'""",
        delivery=delivery.id,
        now=now,
        ids=[item.id for item in batch.items],
    )
    batches.add(cursor, delivery, batch.items, [RUNNING] * len(batch.items), rules.keeps_content)
    cursor.open_deliveries.append(delivery)
    reprocessing.note_delivered(cursor, batch.items)
    return HandOver(delivery, batch.items, in_chunks(batch.values, chunks))


def upgrade_open(cursor: Cursor, run: Run) -> None:
    """
    Give the open deliveries of earlier releases the DAG's present downstream tasks, as they stored too few details.

    A delivery is left as it is if the DAG now has a downstream task that the delivery does not list.
    """
    today = {step.task_id for step in run.work if not step.outside}
    for delivery in cursor.open_deliveries:
        if today and not delivery.followed and today <= {step.task_id for step in delivery.work}:
            delivery.work, delivery.followed = run.work, True


def _is_obstructed(state: CursorState, obstacle: str, now: float) -> bool:
    """Say whether the DAG of ``run_dag`` cannot run. Store why, and when to ask Airflow again."""
    if obstacle and not state.obstacle:
        state.obstacle_since, state.resume_at = now, 0
    state.obstacle = obstacle
    if not obstacle:
        state.resume_at = 0
    elif state.resume_at <= now:
        state.resume_at = now + recheck_after(now - state.obstacle_since)
    return bool(obstacle)


def _least_delay(items: list[Item], rules: Rules) -> float:
    """Return the fewest seconds after which any of ``items`` could be due again or quarantined, for ``retry_at``."""
    if rules.partitions_to:
        return max(rules.pause_after(min(item.postponed for item in items) + 1), _PARTITION_GRACE)
    attempts = {item.failures + 1 for item in items}
    return min(0 if n >= rules.max_attempts else rules.pause_after(n) for n in attempts)


def _have_run(run: Run, runs: Runs, steps: list[DownstreamTask]) -> list[str]:
    """Name the tasks among ``steps`` that have already run in this run, as when the sensor was cleared without them."""
    task_ids = [step.task_id for step in steps if not step.outside]
    return [
        task_id
        for task_id, instances in (runs.task_states(run.dag_id, run.run_id, task_ids) if task_ids else {}).items()
        if {"running", "success", "failed"} & set(instances.values())
        or ("skipped" in instances.values() and runs.xcoms(Task(run.dag_id, run.run_id, task_id), SKIPPED_ITSELF))
    ]


def earlier_delivery(cursor: Cursor, run: Run) -> Delivery | None:
    """Return the delivery that ``run`` already has, if any. Only a later try searches the closed deliveries."""
    if (found := next(filter(run.was_given, cursor.open_deliveries), None)) or not run.again:
        return found
    of_run = "state = 'closed' AND dag_id = :dag_id AND run_id = :run_id ORDER BY at DESC LIMIT 1"
    return next(iter(cursor.select(Delivery, of_run, dag_id=run.dag_id, run_id=run.run_id)), None)


def other_holder(cursor: Cursor, earlier: Delivery, stalled: list[Delivery]) -> Delivery | None:
    """
    Return another open delivery that has some keys of ``earlier``, if there is any.

    :param stalled: The deliveries whose runs wait to start again. They do not count, as they may be waiting for the run
        that asks.
    """
    keys = {item.key for item in batches.items_of(cursor, earlier)}
    others = (each for each in cursor.open_deliveries if each is not earlier and each not in stalled)
    return next((each for each in others if keys.intersection(batches.keys_taken(cursor, each))), None)


def others_grace_period(cursor: Cursor, earlier: Delivery, now: float) -> float:
    """Return the seconds for which a task of another run may still be working on some keys of ``earlier``."""
    ends = grace_periods.current(cursor, now)
    until = max(ends.get(short(item.key), 0) for item in batches.items_of(cursor, earlier))
    # A grace period that ends this early is put down to ``earlier`` itself, and its own run need not wait for it.
    is_own = until <= earlier.closed_at + cursor.state.rules.stop_time
    return 0 if is_own else max(until - now, 0)


def replay(
    cursor: Cursor, delivery: Delivery, run: Run, runs: Runs, describe: Describe, recall: Recall, now: float
) -> HandOver | None:
    """
    Hand over an earlier batch again. A closed delivery is reopened as a replay, and an open delivery stays open.

    Return None if the cursor has not kept the content of any item, and the source no longer has that content either.
    """
    items = whole_batch = batches.items_of(cursor, delivery)
    if any(item.data == batches.NOT_KEPT for item in items):
        items = _read_again(cursor, delivery, items, recall)
    if not items:
        return None
    history.reopen(cursor, delivery)
    delivery.task_id, delivery.work, delivery.replayed_at = run.task_id, run.work, now
    # The states of the tasks in ``leftover`` will not count. A mapped task, or a task that needs the sensor's success,
    # can only have run on this very batch, so its state still counts. A per-item step is the exception, because its
    # records were cleared with the sensor's XComs.
    doubted = [s for s in run.work if s.task_id in delivery.leftover or s.per_item or not (s.mapped or s.needs_all)]
    # In a batch that has lost items, the others have new map indexes, so no earlier state is known to be theirs.
    delivery.leftover = _have_run(run, runs, doubted if len(items) == len(whole_batch) else run.work)
    values = [as_json(item, describe) for item in items]
    return HandOver(delivery, items, in_chunks(values, delivery.chunks))


def _read_again(cursor: Cursor, delivery: Delivery, items: list[Item], recall: Recall) -> list[Item]:
    """Return the items with their data. An item that the source no longer has is taken out of the delivery."""
    keys = [item.key for item in items if item.data == batches.NOT_KEPT]
    if delivery.state == OPEN:
        data = {key: item.data for key, item in queue.in_flight(cursor, keys).items()}
    elif (source := cursor.source) and all(item.source == source.id for item in items):
        found = recall(Snapshot(cursor, source).named(keys))
        data = {key: msgspec.json.encode(each) if each else b"" for key, each in found.items()}
    else:
        data = {}
    for item in items:
        item.data = data.get(item.key, item.data) if item.data == batches.NOT_KEPT else item.data
    kept = [position for position, item in enumerate(items) if item.data != batches.NOT_KEPT]
    if 0 < len(kept) < len(items):
        _narrow(cursor, delivery, items, kept)
    return [items[position] for position in kept]


def _narrow(cursor: Cursor, delivery: Delivery, items: list[Item], kept: list[int]) -> None:
    """Store a delivery anew with only the items at the positions ``kept``."""
    outcomes = batches.outcomes_of(cursor, delivery)
    if sizes := delivery.chunks:
        chunk_of = [chunk for chunk, size in enumerate(sizes) for _ in range(size)]
        sizes[:] = Counter(chunk_of[position] for position in kept).values()
    batches.delete(cursor, [delivery.id])
    batches.add(cursor, delivery, [items[n] for n in kept], [outcomes[n] for n in kept], keep_content=False)
