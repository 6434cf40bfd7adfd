"""
Finds which task instances worked on each element of a sensor's result, by repeating Airflow's task mapping.

An element is an item, or a chunk if the sensor returns chunks. Here, and in the modules that use this one, ``step`` is
a downstream task, ``index`` is an element's position in the sensor's result, and ``instance`` is a task instance's map
index. The two numbers differ after a cross product, or after a task has returned None for an earlier element.
``evidence.py`` uses the trace to work out outcomes, and ``admin/tasks.py`` to link a key to its tasks.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from airflow_provider_sensors.cursor.model import Delivery, DownstreamTask
from airflow_provider_sensors.delivery.runs import NOT_MAPPED, RESULT, STARTED, Instances, Runs, Task, loop_key

# ``DownstreamTask.over`` says what a task is expanded over, as a list that begins with one of these words:
# - ``batch``: the sensor's result;
# - ``results``, task id: what the instances of a mapped task returned. An instance that returned None is left out;
# - ``result``, task id: the list that another task returned;
# - ``values``, number: so many values that are written in the DAG;
# - ``product``, ``zip``, ``zip_longest`` or ``concat``, and then the parts that are combined in that way.

#: For each value of a list, the indexes of the elements that the value was made from.
Origins = list[tuple[int, ...]]
_COMBINE: dict[str, Any] = {
    "product": itertools.product,
    "zip": zip,
    "zip_longest": lambda *parts: itertools.zip_longest(*parts, fillvalue=()),
    "concat": lambda *parts: zip(itertools.chain(*parts)),
}


def leaves(over: Sequence[Any]) -> list[Any]:
    """Return the lists that ``over`` combines."""
    return [leaf for part in over[1:] for leaf in leaves(part)] if over[0] in _COMBINE else [over]


def mapped_sources(step: DownstreamTask) -> list[str]:
    """Name the mapped tasks over whose results ``step`` is expanded."""
    return [leaf[1] for leaf in leaves(step.over) if leaf[0] == "results"]


class RunTrace:
    """The downstream tasks of one delivery's run. ``delivery.work`` must list each task after its upstream tasks."""

    def __init__(self, delivery: Delivery, runs: Runs, tasks: Mapping[str, Instances]) -> None:
        self.delivery, self.runs = delivery, runs
        self.steps = {step.task_id: step for step in delivery.work}
        #: The state of each instance, and the set of those states, by task id.
        self.tasks = defaultdict(dict, tasks)
        self.states = defaultdict(set, {task_id: set(each.values()) for task_id, each in tasks.items()})
        #: The tasks whose instances do not line up with what they were expanded over, as can happen after a clear. No
        #: instance of such a task is traced to any element.
        self.unmatched: set[str] = set()
        self._origins: dict[str, Origins] = {}
        self._instances: dict[str, dict[int, list[int]]] = {}
        # ``_read_notes`` and ``_find_offered`` say what these two cached functions return.
        self.notes, self.offered_to = cache(self._read_notes), cache(self._find_offered)
        self._results_of, self._varies = cache(self._find_results), cache(self._can_vary)
        for step in filter(self.is_expanded, delivery.work):
            self._follow(step)

    def task(self, task_id: str) -> Task:
        return Task.of(self.delivery)._replace(task_id=task_id)

    def upstream(self, step: DownstreamTask) -> list[DownstreamTask]:
        return [self.steps[each] for each in step.upstream if each in self.steps]

    def is_expanded(self, step: DownstreamTask) -> bool:
        """Say whether ``step`` has instances for single elements. Until then, its only instance is not mapped."""
        return step.mapped and bool(self.tasks[step.task_id]) and NOT_MAPPED not in self.tasks[step.task_id]

    def has_run(self, task_id: str) -> bool:
        """
        Say whether every instance of a task has succeeded or failed. That is also true of a task with no instances.
        """
        return self.states[task_id] <= {"success", "failed"}

    def instances(self, step: DownstreamTask, index: int) -> list[int]:
        """
        Return the instances of ``step`` that had an element. If ``step`` is not expanded, return all its instances.
        """
        return self._instances[step.task_id][index] if self.is_expanded(step) else list(self.tasks[step.task_id])

    def awaited(self, earlier: DownstreamTask, step: DownstreamTask, instance: int, index: int) -> list[int]:
        """Return the instances of ``earlier`` that one instance of ``step`` waits for, on behalf of an element."""
        if step.in_step_with(earlier) and instance in self.tasks[earlier.task_id]:
            return [instance]
        return self.instances(earlier, index)

    def representative(self, step: DownstreamTask, index: int) -> int:
        """Return ``index``, or 0 if ``step`` has ended alike for all elements, so that it is judged only once."""
        return index if self._varies(step.task_id) else 0

    def got_empty_list(self, step: DownstreamTask) -> bool:
        """Say whether ``step`` had nothing to expand over, because an upstream task succeeded with no results."""
        given = (leaf for leaf in leaves(step.over) if self.states[leaf[-1]] == {"success"})
        return any(not self._expand(leaf) for leaf in given) and not self._expand(step.over)

    def _read_notes(self, task_id: str, key: str) -> dict[int, Any]:
        """Return what the instances of a task have noted under an XCom key of ``runs.py``, by instance."""
        if not self.steps[task_id].in_loop:
            return {instance: note for instance, *note in self.runs.xcoms(self.task(task_id), key)}
        in_doubt = (instance for instance, state in self.tasks[task_id].items() if state != "success")
        latest = (
            self.runs.xcom(Task.of(self.delivery), loop_key(task_id, instance), NOT_MAPPED) for instance in in_doubt
        )
        return {instance: note for kind, instance, *note in filter(None, latest) if kind == key}

    def _find_offered(self, task_id: str) -> set[int]:
        """Return the indexes of the elements that have a value in any list that a task is expanded over."""
        lists = map(self._expand, leaves(self.steps[task_id].over))
        return {index for origins in lists for origin in origins for index in origin}

    def _can_vary(self, task_id: str) -> bool:
        """
        Say whether a task's outcome can differ between elements.

        A mapped task's outcome always can. A batch-level task's can only if a mapped task may have kept it from
        running.
        """
        step = self.steps[task_id]
        troubled = (each.task_id for each in self.upstream(step) if self.states[each.task_id] != {"success"})
        return step.mapped or (not self.has_run(task_id) and any(map(self._varies, troubled)))

    def _follow(self, step: DownstreamTask) -> None:
        by_index = self._instances[step.task_id] = defaultdict[int, list[int]](list)
        origins = self._expand(step.over)
        if not self._lines_up(step, origins):
            self.unmatched.add(step.task_id)
            return
        self._origins[step.task_id] = origins
        for instance, origin in enumerate(origins):
            for index in set(origin):
                by_index[index].append(instance)

    def _lines_up(self, step: DownstreamTask, origins: Origins) -> bool:
        """Say whether ``step`` has exactly one instance for each of ``origins``, and its inputs have not shifted."""
        sources = mapped_sources(step)
        if self.unmatched.intersection(sources) or self.tasks[step.task_id].keys() != set(range(len(origins))):
            return False
        # A cleared upstream task may have added a result between the others, which shifts the later results. So each
        # instance must have started with as many inputs as there are now.
        inputs = sum(len(self._results_of(source)) for source in sources)
        return not inputs or all(seen == [inputs] for seen in self.notes(step.task_id, STARTED).values())

    def _expand(self, over: Sequence[Any]) -> Origins:
        """Build the list that ``over`` describes, as Airflow does, with origins in the place of the values."""
        match over:
            case ["batch"]:
                return [(index,) for index in range(len(self.delivery.chunk_sizes))]
            case ["results", task_id]:
                return self._results_of(task_id)
            case ["result", task_id]:
                result = self.runs.value(self.task(task_id), RESULT, NOT_MAPPED)
                # A list that cannot be read counts as one value, so that it is not taken for an empty list.
                return [()] * (1 if result is None else len(result))
            case ["values", int(count)]:
                return [()] * count
        return [sum(parts, ()) for parts in _COMBINE[over[0]](*map(self._expand, over[1:]))]

    def _find_results(self, task_id: str) -> Origins:
        """Return the origins of a mapped task's results. An instance that returned None has no result."""
        task = self.task(task_id)
        count = self.runs.count_results(task)
        origins = self._origins.get(task_id, [()] * count) if count else []
        if len(origins) == count:
            return origins
        return [origin for instance, origin in enumerate(origins) if self.runs.xcom(task, RESULT, instance) is not None]
