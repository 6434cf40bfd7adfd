"""
``FileRequestSensor``, which delivers one item for each new or changed file in a folder.

By default, the item of a JSON, YAML or TOML file carries the parsed content, which is called its request. Other files
are delivered unopened. This module only declares and checks the arguments, and ``request/`` does the scanning.
"""

from __future__ import annotations

from collections.abc import Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Literal, Unpack

from airflow_provider_sensors.runtime.attributes import Location
from airflow_provider_sensors.sources.files.folder_sensor import FolderSensor
from airflow_provider_sensors.sources.files.request_hook import FileRequestHook

if TYPE_CHECKING:
    from pydantic import BaseModel

    from airflow_provider_sensors.runtime.arguments import ChangeArguments


class FileRequestSensor(FolderSensor):
    """
    Waits for new or changed files in a folder, and returns a ``FileItem`` for each.

    An item's ``partition_key`` is the file's path below ``path``. It also holds the file's full ``path``, and what the
    file says as ``request``. A file that cannot be delivered is rejected alone, and read again once it changes.

    .. code-block:: python

        files = FileRequestSensor(task_id="files", path="s3://inbox/requests", conn_id="aws", deferrable=True)
        process.expand(item=files.output)

    :param path: One local folder, or a URL or ``ObjectStoragePath`` that Airflow's object storage reaches. (templated)
    :param pattern: A pattern for the files to take, or a list of patterns. ``*`` stays in one folder, ``**`` descends,
        and ``{a,b}`` is either. Letter case is ignored, and hidden and temporary files are passed over. (templated)
    :param exclude: Patterns for files or folders to leave out. A pattern without a ``/`` holds at any depth.
        (templated)
    :param conn_id: The store's connection. (templated)
    :param schema: A pydantic model that each request must fit. The item carries the validated request, as JSON.
    :param parse: By default, JSON, YAML and TOML files are parsed, and other files are delivered unopened, at any size,
        with None as their ``request``. False opens no file. True, which ``schema`` implies, rejects the other files.
    :param marker: The name of a file that must be beside each file before it is delivered, such as ``"{name}.done"``
        or ``"{stem}.ok"``.
    :param redeliver_on: With "content", a request is delivered again when it says something else. With "write", it is
        delivered after every write. ``archive_to`` and ``delete_when_done`` imply "write".
    :param settle_time: For how long a file must stay unchanged before it is delivered or rejected. A complete
        JSON file does not wait.
    :param archive_to: A folder to which a file and its marker are moved once the item is done or skipped, under the
        same relative path. It is an absolute path or a URL, and may be in another store. (templated)
    :param delete_when_done: Whether to delete a file and its marker once a task has succeeded for that very upload.
    :param quarantine_to: A folder to which a quarantined or rejected file is moved, with the reason beside it in
        ``NAME.reason.txt``. It is an absolute path or a URL. (templated)
    :param notifications: The URL, ARN or name of an SQS queue that gets the bucket's events, for this sensor alone. A
        poll then checks only the objects that the events name, and lists everything about once an hour. (templated)
    """

    template_fields: Sequence[str] = (*FileRequestHook.template_fields, *FolderSensor.template_fields)
    hook_class = FileRequestHook
    source_hook: FileRequestHook

    def __init__(
        self,
        *,
        path: Location,
        pattern: str | Sequence[str] = "*.json",
        exclude: str | Sequence[str] = (),
        conn_id: str | None = None,
        schema: type[BaseModel] | None = None,
        parse: bool | None = None,
        marker: str | None = None,
        redeliver_on: Literal["content", "write"] = "content",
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
        self.schema = schema
        self.parse = parse is not False if schema else parse
        self.marker = marker
        self.redeliver_on = redeliver_on
        self.settle_time = settle_time
        self.archive_to = archive_to
        self.delete_when_done = delete_when_done
        self.quarantine_to = quarantine_to
        self.notifications = notifications
        super().__init__(hook=self.make_hook(), **kwargs)

    def _validate_source(self) -> None:
        super()._validate_source()
        if self.schema is not None and not (isinstance(self.schema, type) and hasattr(self.schema, "model_dump")):
            raise TypeError(f"schema must be a subclass of pydantic.BaseModel; got {self.schema!r}")
        if self.schema and self.parse is False:
            raise ValueError("schema needs the file's content, which parse=False does not read. Drop one of the two.")
        if self.redeliver_on not in ("content", "write"):
            raise ValueError(f'redeliver_on must be "content" or "write"; got {self.redeliver_on!r}')
        self.source_hook.marker_pattern()  # This refuses a marker that cannot work.
