"""
Decides whether an item is finished although a branch or a short-circuit has skipped one of its tasks.

``task_outcomes.py`` asks this module about each skip, and a decider is a task that branches or short-circuits. A mapped
decider decides for its own item, so the mapped tasks that it skips count as finished for that item. A batch-level
decider finishes the items if it chooses between ways to process them, or leaves out an extra such as a report. If it
keeps the items from being processed at all, as "only on weekdays" does, they are delivered again.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from airflow_provider_sensors.cursor.model import DONE, SKIPPED, DownstreamTask
from airflow_provider_sensors.delivery.item_outcome import WHOLE_BATCH, Outcome
from airflow_provider_sensors.delivery.runs import DECISION
from airflow_provider_sensors.delivery.tracing import RunTrace


class Branches:
    def __init__(self, run: RunTrace) -> None:
        self._run, self._decision = run, cache(self._read_decision)
        self._had_items = cache(self._has_run_on_items)
        self._deciders = [step for step in run.steps.values() if step.decides]
        #: The takers, which are the tasks that get the items as an argument and are not deciders.
        self._takers = {step.task_id for step in run.steps.values() if step.takes_items and not step.decides}
        #: The id of each task, with the ids of all the tasks before it.
        self._lineage: dict[str, set[str]] = {}
        for step in run.steps.values():
            self._lineage[step.task_id] = {step.task_id}.union(*(self._lineage.get(each, ()) for each in step.upstream))

    def explain(self, step: DownstreamTask, instance: int, index: int) -> Outcome | None:
        """
        Return an element's outcome if a decider skipped this instance of ``step`` and so finished it, or else None.
        """
        # What a mapped task decides for its item does not reach a batch-level task.
        for decider in (each for each in self._deciders if step.mapped or not each.mapped):
            for deciding in self._run.awaited(decider, step, instance, index):
                decision = self._decision(decider.task_id, deciding)
                # A short-circuit's decision lists all the tasks that it skips. A branch's decision lists the direct
                # downstream tasks that it follows.
                followed = decision.get("followed") if decider.task_id in step.upstream else None
                if step.task_id not in decision.get("skipped", ()) and (followed is None or step.task_id in followed):
                    continue
                if decider.mapped:
                    return Outcome(DONE if followed else SKIPPED)
                # Both tasks are in a task group that is mapped over a list which was made from the items.
                if decider.takes_items and step.in_step_with(decider):
                    return Outcome(DONE, group=None if followed else WHOLE_BATCH)
                if self._is_a_choice(decider, step, followed):
                    return Outcome(DONE)
        return None

    def _is_a_choice(self, decider: DownstreamTask, left_out: DownstreamTask, followed: Sequence[str] | None) -> bool:
        """
        Say whether the items count as processed although a batch-level decider has skipped ``left_out``.

        :param followed: The tasks that a branch chose, or None for a short-circuit.
        """
        if self._takers_from([left_out.task_id]):  # A taker was skipped, so a taker on the chosen path must have run.
            return any(map(self._had_items, self._takers_from(followed or ())))
        if self._takers & self._lineage[decider.task_id]:  # The items had been processed before the decision.
            # A short-circuit that does not take the items may be waiting for something else, so it finishes nothing.
            return decider.takes_items or followed is not None
        # No taker comes before the decider or after ``left_out``. A branch has still made a choice if it took the
        # items, or if it followed a task that the delivery lists.
        return any(decider.takes_items or each in self._run.steps for each in followed or ())

    def _has_run_on_items(self, taker: str) -> bool:
        """Say whether a taker has run on the items. A join that takes only the results of skipped tasks has not."""
        upstream = self._run.steps[taker].upstream
        return bool(self._run.states[taker] & {"success", "failed"}) and (
            self._run.delivery.task_id in upstream
            or any(self._had_items(each) for each in upstream if each in self._takers)
            or self._takers.isdisjoint(upstream)  # It takes the result of a decider.
        )

    def _takers_from(self, task_ids: Sequence[str]) -> list[str]:
        """Name the tasks that process the items, among ``task_ids`` and after them."""
        return [each for each in self._takers if self._lineage[each].intersection(task_ids)]

    def _read_decision(self, task_id: str, instance: int) -> Mapping[str, Any]:
        if self._run.tasks[task_id][instance] != "success":
            return {}
        runs, task = self._run.runs, self._run.task(task_id)
        decision = runs.xcom(task, DECISION, instance)
        if decision and not (isinstance(decision, dict) and decision.keys() & {"followed", "skipped"}):
            decision = runs.value(task, DECISION, instance)  # Airflow 3.3 stores the decision through the XCom backend.
        return decision if isinstance(decision, dict) else {}
