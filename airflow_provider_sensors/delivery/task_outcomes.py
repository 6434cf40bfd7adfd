"""
Says how one downstream task has ended for one element, which is an item or a chunk, for ``evidence.py``.

A success or a failure can be read from the task's state. But Airflow shows every skip alike, whether it came from the
task's own ``AirflowSkipException``, a branch, a time-out of the run or a user who marked the run as failed. So a skip
finishes an item only if it is explained: by the task's own note, by a branch's decision, by having nothing to expand
over, or by an explained skip upstream. After any other skip, the item stays unfinished.
"""

from __future__ import annotations

from functools import cache

from airflow_provider_sensors.cursor.model import (
    BLOCKED,
    DONE,
    FAILED,
    FINISHED,
    SKIPPED,
    TIMED_OUT,
    UNFINISHED,
    DownstreamTask,
)
from airflow_provider_sensors.delivery.branches import Branches
from airflow_provider_sensors.delivery.item_outcome import WHOLE_BATCH, Outcome, worst
from airflow_provider_sensors.delivery.runs import NOT_MAPPED, RAISED, SKIPPED_ITSELF, STARTED
from airflow_provider_sensors.delivery.tracing import RunTrace, mapped_sources


class TaskOutcomes:
    def __init__(self, run: RunTrace) -> None:
        self._run, self._branches = run, Branches(run)
        self._of_task, self._skip_of = cache(self._judge_task), cache(self._explain_skip)

    def of(self, step: DownstreamTask, index: int) -> Outcome:
        """Return the outcome of the task ``step`` for the element at ``index`` in the sensor's result."""
        return self._of_task(step.task_id, self._run.representative(step, index))

    def _judge_task(self, task_id: str, index: int) -> Outcome:
        step = self._run.steps[task_id]
        if not self._run.states[task_id]:
            return Outcome(UNFINISHED, f"task {task_id} is gone, or ran before the delivery")
        if task_id in self._run.unmatched:
            return Outcome(UNFINISHED, f"the instances of task {task_id} no longer line up with the items")
        if instances := self._run.instances(step, index):
            return worst(self._of_instance(step, instance, index) for instance in instances)
        return self._dropped_before(step, index) or Outcome(UNFINISHED, f"task {task_id} had no instance for it")

    def _of_instance(self, step: DownstreamTask, instance: int, index: int) -> Outcome:
        run, task_id = self._run, step.task_id
        state, group = run.tasks[task_id][instance], index if run.is_expanded(step) else WHOLE_BATCH
        if state == "success":
            return Outcome(DONE)
        if state == "failed":
            error, is_fatal = run.notes(task_id, RAISED).get(instance, ("", False))
            if step.fails_fast and not is_fatal and sum("failed" in each for each in run.states.values()) > 1:
                # With ``fail_fast``, Airflow may have failed this instance because of another item.
                group = WHOLE_BATCH
            return Outcome(FAILED, f"task {task_id} failed", group, error, is_fatal)
        if skip := self._skip_of(task_id, instance, index):
            return skip._replace(why=f"task {task_id} was skipped for it")
        if state == "skipped" and instance in run.notes(task_id, STARTED):
            return Outcome(TIMED_OUT, f"task {task_id} was still running when its run was ended", group)
        if self._is_blocked(step, state, index):
            return Outcome(BLOCKED, f"task {task_id} was held back by another item")
        if state == "upstream_failed":
            return Outcome(UNFINISHED, f"task {task_id} did not run after a failure")
        return Outcome(UNFINISHED, f"task {task_id} was skipped, but not by a task that had the item")

    def _is_blocked(self, step: DownstreamTask, state: str | None, index: int) -> bool:
        """Say whether ``step`` did not run because it waits for the mapped tasks of other elements, too."""
        causes = {"failed", "upstream_failed"} if state == "upstream_failed" else {"skipped"}
        for earlier in self._run.upstream(step):
            waits_for_all = self._run.is_expanded(earlier) and not step.in_step_with(earlier)
            is_held_back = waits_for_all and causes & self._run.states[earlier.task_id]
            if is_held_back or self.of(earlier, index).kind == BLOCKED:
                return True
        return False

    def _dropped_before(self, step: DownstreamTask, index: int) -> Outcome | None:
        """If the mapped tasks that ``step`` is expanded over returned nothing for an element, return their outcome."""
        sources = [each for each in self._run.delivery.work if each.mapped and each.task_id in mapped_sources(step)]
        if not sources or index in self._run.offered_to(step.task_id):
            return None
        outcome = worst(self.of(source, index) for source in sources)
        return outcome._replace(dropped=outcome.kind == DONE)

    def _explain_skip(self, task_id: str, instance: int, index: int) -> Outcome | None:
        """
        Return the outcome for an element if the instance's skip is explained, and otherwise None.

        An instance that has succeeded or failed has no skip to explain, and also gives None.
        """
        step, state = self._run.steps[task_id], self._run.tasks[task_id][instance]
        if state in ("success", "failed"):
            return None
        if skip := self._branches.explain(step, instance, index) or self._inherited(step, instance, index):
            return self._batch_level_skip(step) if skip.is_batch_level else skip
        if state == "skipped" and instance in self._run.notes(task_id, SKIPPED_ITSELF):
            return Outcome(SKIPPED) if step.mapped else self._batch_level_skip(step)
        if instance != NOT_MAPPED or state == "upstream_failed":
            return None
        # Airflow skips a task that has nothing to expand over.
        if step.mapped:
            dropped = self._dropped_before(step, index)
            return dropped if dropped and dropped.kind in FINISHED else None
        return self._batch_level_skip(step) if self._run.got_empty_list(step) else None

    def _batch_level_skip(self, step: DownstreamTask) -> Outcome:
        """
        Return the outcome that an explained skip of a batch-level task gives the items.

        The items are skipped if ``step`` takes them, no task is mapped over them, and no instance of ``step`` has
        succeeded. Otherwise the items did not depend on ``step``, and they are done.
        """
        is_their_task = step.takes_items and not any(each.mapped for each in self._run.delivery.work)
        is_skipped = is_their_task and "success" not in self._run.states[step.task_id]
        return Outcome(SKIPPED if is_skipped else DONE, group=WHOLE_BATCH)

    def _inherited(self, step: DownstreamTask, instance: int, index: int) -> Outcome | None:
        """Return an explained skip of an upstream task that the trigger rule of ``step`` has passed on, or None."""
        passed_on = [self._passed_on(earlier, step, instance, index) for earlier in self._run.upstream(step)]
        skips = [each for each in passed_on if each]
        if not skips:
            return None
        skip = worst(skips)
        if step.needs_all or len(skips) == len(step.upstream):
            return skip
        # ``step`` has another trigger rule, and some of its upstream tasks could have let it run. So its skip is
        # explained only if the item itself was skipped or dropped, in every upstream task that the delivery lists.
        return skip if all(passed_on) and (skip.kind == SKIPPED or skip.dropped) else None

    def _passed_on(self, earlier: DownstreamTask, step: DownstreamTask, instance: int, index: int) -> Outcome | None:
        """Return an explained skip of ``earlier`` that also explains the skip of one instance of ``step``."""
        run = self._run
        if run.has_run(earlier.task_id):
            return None
        for awaited in run.awaited(earlier, step, instance, index):
            skip = self._skip_of(earlier.task_id, awaited, run.representative(earlier, index))
            if skip and not (skip.is_batch_level and self._holds_items_back(earlier, awaited, step)):
                return skip
        return None

    def _holds_items_back(self, earlier: DownstreamTask, instance: int, step: DownstreamTask) -> bool:
        """Say whether the skip of a batch-level task has kept ``step`` from items that still need processing."""
        if step.mapped or earlier.takes_items:
            return step.mapped
        # A task that never had the items cannot decide that they need no processing.
        return step.takes_items or instance in self._run.notes(earlier.task_id, SKIPPED_ITSELF)
