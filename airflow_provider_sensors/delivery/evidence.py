"""
Combines the outcomes of all the tasks in one run into an outcome for each item, for ``verdict.py`` and
``item_runs.py``.

An item is finished only if every required task has finished it. ``task_outcomes.py`` says how a task ended for an item
or for its whole chunk, and a per-item step's record of the item overrides that. A sensor that archives or deletes files
also needs proof, which is that a task really processed the item. Without that proof, an item that would have succeeded
counts as skipped.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import cache

from airflow_provider_sensors.cursor.model import BLOCKED, DONE, FAILED, FINISHED, SKIPPED, Delivery
from airflow_provider_sensors.delivery.chunk_record import DROPPED, ChunkRecord, read_record
from airflow_provider_sensors.delivery.item_outcome import Outcome, worst
from airflow_provider_sensors.delivery.runs import SKIPPED_ITSELF, Instances, Runs, Task
from airflow_provider_sensors.delivery.task_outcomes import TaskOutcomes
from airflow_provider_sensors.delivery.tracing import RunTrace

#: Outcomes by task id.
ByTask = dict[str, Outcome]


class Evidence:
    """The outcomes that one run shows for its delivery. ``tasks`` must leave out the tasks in ``delivery.leftover``."""

    def __init__(self, delivery: Delivery, runs: Runs, tasks: Mapping[str, Instances]) -> None:
        self._run = RunTrace(delivery, runs, tasks)
        self._task_outcomes, self._endings = TaskOutcomes(self._run), cache(self._find_endings)
        self._steps = [step for step in delivery.work if not step.outside]
        self._needs_proof = delivery.clears_done and not delivery.has_item_runs
        processing = [step for step in self._steps if step.processes]
        #: The tasks whose success proves that an item was processed. If any of them takes the items as an argument, the
        #: tasks that do not take the items prove nothing.
        self._proving = [step for step in processing if step.mapped or step.takes_items] or processing

    def outcomes(self) -> Iterator[Outcome]:
        """Yield the outcome of each item, in the order of the batch."""
        per_item = [step.task_id for step in self._steps if step.per_item and self._run.is_expanded(step)]
        for index, size in enumerate(self._run.delivery.chunk_sizes):
            of_chunk = {step.task_id: self._task_outcomes.of(step, index) for step in self._steps}
            records = {task_id: self._record(task_id, index) for task_id in per_item}
            if not records:
                yield from [self._of_item(index, of_chunk, {}, [])] * size
                continue
            # A per-item step can fail although none of its items has failed, as when its result is too large to store.
            late = [of_chunk[task_id] for task_id, record in records.items() if record.is_clean(size)]
            for position in range(size):
                yield self._of_item(index, of_chunk, _recorded(records, position, of_chunk), late)

    def _of_item(self, index: int, of_chunk: ByTask, recorded: ByTask, late: list[Outcome]) -> Outcome:
        """
        Combine the outcomes of an item's tasks.

        :param of_chunk: How each task has ended for the item's chunk, or for the item if there are no chunks.
        :param recorded: What per-item steps have recorded for this item. It overrides ``of_chunk``.
        :param late: The outcomes of the per-item steps in whose chunk no item failed. A failure among them counts only
            if the item is unfinished and has no other failure.
        """
        by_task = of_chunk | recorded
        outcome = worst(by_task[step.task_id] for step in self._steps if step.required)
        if outcome.kind == DONE and self._needs_proof and not self._was_processed(index, recorded):
            return Outcome(SKIPPED, "no task processed it")
        if outcome.kind in FINISHED:
            return outcome
        failures = [each for each in by_task.values() if each.is_failure] or [each for each in late if each.is_failure]
        has_stopped = bool(failures) and all(each.error for each in failures)
        return worst([*by_task.values(), *failures])._replace(has_stopped=has_stopped)

    def _record(self, task_id: str, index: int) -> ChunkRecord:
        delivery = self._run.delivery
        return read_record(self._run.runs, Task.of(delivery), delivery.id, task_id, index)

    def _was_processed(self, index: int, recorded: ByTask) -> bool:
        """Say whether a task has succeeded for an item, and none has skipped it. Only then may its files be deleted."""
        endings: set[str] = set()
        for step in self._proving:
            own = recorded.get(step.task_id)
            endings |= {own.kind} if own else self._endings(step.task_id, index if step.mapped else 0)
        return DONE in endings and SKIPPED not in endings and not self._run.unmatched

    def _find_endings(self, task_id: str, index: int) -> set[str]:
        """Return DONE if an instance succeeded for an element, and SKIPPED if an instance skipped itself, as a set."""
        run, endings = self._run, set()
        for instance in run.instances(run.steps[task_id], index):
            state = run.tasks[task_id][instance]
            if state == "success":
                endings.add(DONE)
            elif state == "skipped" and instance in run.notes(task_id, SKIPPED_ITSELF):
                endings.add(SKIPPED)
        return endings


def _recorded(records: Mapping[str, ChunkRecord], position: int, of_chunk: ByTask) -> ByTask:
    """Return what per-item steps say about the item at ``position`` in their chunk. A killed step may say nothing."""
    found = {}
    for task_id, record in records.items():
        kind = record.outcomes.get(position)
        if kind == FAILED and of_chunk[task_id].kind != DONE:  # A user may have marked the task as successful.
            error, _ = record.errors[position]
            found[task_id] = Outcome(FAILED, f"task {task_id} failed", error=error, is_fatal=position in record.fatal)
        elif kind in (DONE, DROPPED):
            found[task_id] = Outcome(DONE, dropped=kind == DROPPED)
        elif kind in (SKIPPED, BLOCKED):
            found[task_id] = Outcome(kind, f"task {task_id} returned nothing for it")
    return found
