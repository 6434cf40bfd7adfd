"""
Answers a change sensor's questions about its run: whether the run is past, and whether the source is dated.

A *past* run is a backfill, or a scheduled run that is catching up or was cleared and that started after the next run
was due. A source is *dated* if its templates use the run's date or another task's result. A past run takes new items
only from a dated source, a rule that ``poll/steps.py`` applies. ``dag_run`` is None where the context has no run.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from airflow.sdk import XComArg

from airflow_provider_sensors.common.redaction import leaves
from airflow_provider_sensors.compat import schedules
from airflow_provider_sensors.runtime.source_hook import SourceHook
from airflow_provider_sensors.runtime.waiting.continuous import is_continuous

#: The names by which a template or a function gets the date of its run.
RUN_DATE = r"ds|ts|(ds|ts)_nodash\w*|logical_date|data_interval_(start|end)|run_after|partition_(date|key)"
#: Finds a template that uses the run's date, but not a param or a Variable of the same name. Another task's result
#: counts too, because it belongs to one run. An ``XComArg`` matches, as its text is an ``xcom_pull`` template.
_DATED_TEMPLATE = re.compile(rf"\{{[{{%][^}}]*\b(?<!params\.)(?<!value\.)({RUN_DATE}|xcom_pull)\b")


def next_run_at(task: Any, dag_run: Any) -> float | None:
    """
    Return when the run after ``dag_run`` is due, or None if the DAG's schedule has no further run.

    Under ``@continuous`` and under assets the next run can come at any time, so the result is 0.
    """
    if is_continuous(task) or getattr(task.dag.timetable, "asset_condition", None) is not None:
        return 0
    return None if dag_run is None else schedules.next_run_at(task.dag, dag_run)


def is_backfill(dag_run: Any) -> bool:
    return dag_run is not None and dag_run.run_type == "backfill"


def is_past(task: Any, dag_run: Any) -> bool:
    """Say whether the run is for a past interval. A late run that is neither catching up nor cleared is not."""
    if is_backfill(dag_run):
        return True
    if dag_run is None or dag_run.run_type != "scheduled" or is_continuous(task):
        return False
    due = schedules.next_run_at(task.dag, dag_run) if task.dag.catchup or dag_run.clear_number else None
    return due is not None and dag_run.start_date is not None and due <= dag_run.start_date.timestamp()


def is_dag_test(dag_run: Any) -> bool:
    return dag_run is not None and dag_run.triggering_user_name == "dag_test"


def uses_run_date(hook: SourceHook, template_file: str) -> bool:
    """
    Say whether the run's date decides which entries ``hook`` reads.

    ``hook`` must not have had its templates filled in. ``template_file`` is the text of its ``.sql`` file, or "".
    """
    return any(map(_DATED_TEMPLATE.search, [template_file, *_templates(hook)]))


def _templates(hook: SourceHook) -> Iterator[str]:
    for name, argument in hook.constructor_arguments().items():
        for _, value in leaves(argument) if name not in hook.tuning else ():
            if isinstance(value, SourceHook):
                yield from _templates(value)
            elif isinstance(value, str | XComArg):
                yield str(value)
