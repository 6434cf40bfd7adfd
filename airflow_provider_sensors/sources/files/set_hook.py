"""
The hook of ``FileSetSensor``, which adds ``required`` and ``partition_key`` to the arguments of ``FolderHook``.

``SetInbox`` does the listing and scanning. The triggerer's copy of the hook has no ``partition_key``, so the triggerer
only sees that files have changed, and a worker groups them into sets.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from airflow_provider_sensors.common.errors import ConfigurationError
from airflow_provider_sensors.common.partitions import Partitioner, PartitionKey
from airflow_provider_sensors.sources.files.folder_hook import FolderHook

if TYPE_CHECKING:
    from airflow_provider_sensors.sources.files.inbox import Inbox


@dataclass(kw_only=True, eq=False, repr=False)
class FileSetHook(FolderHook):
    """Has one entry for each set. ``FileSetSensor`` describes the arguments."""

    snapshot_kind = "file sets"
    template_fields = (*FolderHook.template_fields, "marker", "required")
    worker_only = ("partition_key",)

    required: str | Sequence[str]
    partition_key: PartitionKey | None = None

    def __post_init__(self) -> None:
        self.partitioner = None if self.partition_key is None else Partitioner(self.partition_key)

    def new_inbox(self) -> Inbox:
        from airflow_provider_sensors.sources.files.sets.inbox import SetInbox

        return SetInbox(self, self.marker)

    def check_names(self) -> None:
        """Refuse a ``marker`` or ``required`` that no set could meet. Templates must have been filled in."""
        if self.marker and any(part in self.marker for part in ("{name}", "{stem}", "/")):
            raise ConfigurationError(
                f'A set has one marker, such as "_SUCCESS" or "*.done", which is named without its folder; got '
                f"{self.marker!r}. For a marker beside each file, use FileRequestSensor."
            )
        if "/" in str(self.required) and not self.partitioner:
            raise ConfigurationError(
                f"required names folders in {self.required!r}, but without partition_key each folder is a set of its "
                r'own. Say which files belong together, as with partition_key=r"(\d{4}-\d\d-\d\d)".'
            )
