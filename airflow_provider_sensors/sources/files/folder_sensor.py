"""
The base class of ``FileRequestSensor`` and ``FileSetSensor``.

It checks the arguments that both have, and tells the cursor through ``rules`` which items need a clean-up. When a DAG
is parsed, it refuses ``delete_when_done`` unless a task's success can show that a file was processed. It also refuses a
sensor that would remove the files of another sensor in the same DAG. That last check skips templated paths and
patterns, and may miss an overlap of two patterns.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from airflow.sdk import XComArg

from airflow_provider_sensors.common.errors import ConfigurationError
from airflow_provider_sensors.common.plain import seconds
from airflow_provider_sensors.runtime.attributes import as_location
from airflow_provider_sensors.runtime.change_sensor import ChangeSensor
from airflow_provider_sensors.runtime.converted import Converted
from airflow_provider_sensors.runtime.source_hook import holds_template
from airflow_provider_sensors.runtime.waiting.continuous import is_continuous
from airflow_provider_sensors.sources.files.folder_hook import FolderHook, require_absolute

if TYPE_CHECKING:
    from airflow_provider_sensors.cursor.rules import Rules


class FolderSensor(ChangeSensor):
    source_hook: FolderHook
    path: Converted[str] = Converted(as_location)
    archive_to: Converted[str | None] = Converted(as_location)
    quarantine_to: Converted[str | None] = Converted(as_location)
    settle_time: Converted[float] = Converted(seconds)
    pattern: str | Sequence[str]
    exclude: str | Sequence[str]
    conn_id: str | None
    delete_when_done: bool

    def _validate_source(self) -> None:
        super()._validate_source()
        if self.path is None or isinstance(self.path, list | tuple | set | dict):
            raise TypeError(
                f"path must be one folder or URL; got {self.path!r}. To watch several folders, give their common "
                f'parent as path and name them in pattern, as in pattern=["a/*.json", "b/*.json"].'
            )
        if not isinstance(self.delete_when_done, bool):
            raise TypeError(f"delete_when_done must be True or False; got {self.delete_when_done!r}")
        if self.archive_to is not None and self.delete_when_done:
            raise ValueError(
                "archive_to moves a file that is done, and delete_when_done deletes it. Drop one of the two."
            )
        if (self.archive_to is not None or self.delete_when_done) and not self.changes >= {"added", "modified"}:
            raise ValueError(
                'With archive_to or delete_when_done, changes must have both "added" and "modified". Otherwise a file '
                "that is overwritten before it has left would stay for ever, and hide every later upload of its name."
            )
        for name in "archive_to", "quarantine_to":
            location = getattr(self, name)
            starts_with_template = isinstance(location, str) and location.startswith(("{{", "{%"))
            if not (location is None or starts_with_template or isinstance(location, XComArg)):
                require_absolute(name, location)  # Templates and XComArgs are checked once they are rendered.

    def prepare_template(self) -> None:
        """Refuse a DAG that would remove files unprocessed."""
        super().prepare_template()
        if (dag := self.get_dag()) is None:
            return
        if self.delete_when_done:
            self._require_proof()
        if self.source_hook.removes_files:
            for other in dag.tasks:
                if isinstance(other, FolderSensor) and other.task_id != self.task_id:
                    self._refuse_shared_files(other)

    def _require_proof(self) -> None:
        """Refuse ``delete_when_done`` if no downstream task or ``run_dag`` can show that a file was processed."""
        from airflow_provider_sensors.runtime.work import work_of  # Few DAGs need it when they are parsed.

        if self.partitions_to is not None:
            raise ConfigurationError(
                f"{self.task_id} cannot have both delete_when_done and partitions_to, because Airflow does not tell "
                f"whether every consumer has processed a partition. Use run_dag, or keep the files with archive_to."
            )
        if not (self.run_dag or any(step.processes and not step.outside for step in work_of(self, self.done_when))):
            raise ConfigurationError(
                f"{self.task_id} has delete_when_done, but no task downstream of it processes the files. Empty tasks, "
                f"branches and tasks that only trigger a DAG do not count. Add such a task, or name a DAG in run_dag."
            )

    def _refuse_shared_files(self, other: FolderSensor) -> None:
        if holds_template([(each.path, each.pattern, each.exclude, each.conn_id) for each in (self, other)]):
            return
        mine, theirs = (each.source_hook.rebuilt(without_template).inbox for each in (self, other))
        if shared := mine.shared_file(theirs):
            raise ConfigurationError(
                f"{self.task_id} would remove files that {other.task_id} reads, such as {shared}. Give the sensors "
                f"patterns that do not overlap, or let one sensor feed the tasks of both."
            )

    def rules(self) -> Rules:
        schedule = getattr(self.get_dag(), "schedule", None)
        return dataclasses.replace(
            super().rules(),
            clears_done=self.source_hook.removes_files,
            clears_quarantined=bool(self.quarantine_to),
            # By the next tick of a time schedule, a file that is settling now may have been overwritten again.
            waits_for_settling=schedule is not None and not (self.watch or is_continuous(self)),
        )


def without_template(_name: str, value: Any) -> Any:
    """Return None for an argument that holds a template, and any other unchanged. Pass this to a hook's ``rebuilt``."""
    return None if holds_template(value) else value
