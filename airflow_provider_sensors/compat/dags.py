"""
Loads a DAG file and makes a task's template context, as Airflow's task runner would.

A preview uses these functions to get a sensor without running its task. A running sensor also uses ``parse_file``, to
see the other DAGs of its own file (``runtime/ownership/dags.py``).
"""

from __future__ import annotations

import uuid
from pathlib import Path
from typing import Any


def open_bundle(name: str) -> Any:
    from airflow.dag_processing.bundles.manager import DagBundlesManager

    bundle = DagBundlesManager().get_bundle(name)
    bundle.initialize()
    return bundle


def template_context(task: Any, dag_run: dict[str, Any]) -> Any:
    """Return the context of a task's first try in a run, much as ``airflow tasks render`` makes it."""
    from airflow.sdk.api.datamodels._generated import TIRunContext
    from airflow.sdk.execution_time.task_runner import RuntimeTaskInstance

    given = TIRunContext.model_validate({"dag_run": dag_run, "max_tries": task.retries or 0})
    ids = {"id": uuid.uuid4(), "dag_id": task.dag_id, "task_id": task.task_id, "run_id": dag_run["run_id"]}
    ti = RuntimeTaskInstance.model_construct(**ids, try_number=1, task=task, _ti_context_from_server=given)
    return ti.get_template_context()


def parse_file(bundle: Any, relative_path: str) -> Any:
    """Import a DAG file of a bundle, and return its ``DagBag``."""
    from airflow.dag_processing.dagbag import BundleDagBag

    file = Path(bundle.path, relative_path)
    file = next((parent for parent in file.parents if parent.is_file()), file)  # A zip archive is loaded whole.
    return BundleDagBag(dag_folder=file, bundle_path=bundle.path, bundle_name=bundle.name)
