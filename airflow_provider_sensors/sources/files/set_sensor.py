"""
``FileSetSensor``, which delivers one item for each complete set of files in a folder.

This module only declares and checks the arguments. ``sets/`` groups the files, and decides when a set is complete.
"""

from __future__ import annotations

from collections.abc import Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Unpack

from airflow_provider_sensors.runtime.attributes import Location
from airflow_provider_sensors.sources.files.folder_sensor import FolderSensor, without_template
from airflow_provider_sensors.sources.files.set_hook import FileSetHook

if TYPE_CHECKING:
    from airflow_provider_sensors.common.partitions import PartitionKey
    from airflow_provider_sensors.runtime.arguments import ChangeArguments


class FileSetSensor(FolderSensor):
    """
    Waits for sets of files that belong together, and returns a ``FileSetItem`` for each set that is whole.

    An item's ``files`` has the ``name``, ``path``, ``size`` and ``modified`` time of every member but the marker. If
    a member arrives or changes after the delivery, the whole set is delivered again. No file is opened.

    .. code-block:: python

        days = FileSetSensor(task_id="days", path="s3://lake/orders", marker="_SUCCESS")
        load.expand(item=days.output)

    ``path``, ``pattern``, ``exclude``, ``conn_id``, ``archive_to``, ``delete_when_done``, ``quarantine_to`` and
    ``notifications`` are as for ``FileRequestSensor``.

    :param partition_key: A function from a file's path below ``path`` to the key of its set, or a regular expression
        whose one group is the key. It places the marker too. None, or no match, leaves the file out. By default, each
        folder is a set.
    :param marker: The name of a file that a set must have, or a pattern for that name. It is no member. (templated)
    :param required: Patterns for each of which a set must have a member. A pattern without a ``/`` is for a member's
        name. A pattern such as ``"orders/*"`` is for its path below ``path``, and needs ``partition_key``. (templated)
    :param settle_time: For how long a set must stay unchanged, with its marker, before it is delivered.
    """

    template_fields: Sequence[str] = (*FileSetHook.template_fields, *FolderSensor.template_fields)
    hook_class = FileSetHook
    source_hook: FileSetHook

    def __init__(
        self,
        *,
        path: Location,
        pattern: str | Sequence[str] = "**/*",
        exclude: str | Sequence[str] = (),
        conn_id: str | None = None,
        partition_key: PartitionKey | None = None,
        marker: str | None = None,
        required: str | Sequence[str] = (),
        settle_time: float | timedelta = 10,
        archive_to: Location | None = None,
        delete_when_done: bool = False,
        quarantine_to: Location | None = None,
        notifications: str | None = None,
        **kwargs: Unpack[ChangeArguments],
    ) -> None:
        self.path = path
        self.pattern = pattern
        self.exclude = exclude
        self.conn_id = conn_id
        self.partition_key = partition_key
        self.marker = marker
        self.required = required
        self.settle_time = settle_time
        self.archive_to = archive_to
        self.delete_when_done = delete_when_done
        self.quarantine_to = quarantine_to
        self.notifications = notifications
        super().__init__(hook=self.make_hook(), **kwargs)

    def _validate_source(self) -> None:
        super()._validate_source()
        self.source_hook.rebuilt(without_template).check_names()  # The hook checks templates once they are rendered.
