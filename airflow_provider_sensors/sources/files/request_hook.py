"""
The hook of ``FileRequestSensor``, which adds ``parse``, ``redeliver_on`` and ``schema`` to ``FolderHook``.

``RequestInbox`` does the listing, reading and scanning. The triggerer's copy of the hook has no ``schema``, so only a
worker validates requests.
"""

from __future__ import annotations

import glob
import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from airflow_provider_sensors.sources.files.folder_hook import FolderHook

if TYPE_CHECKING:
    from pydantic import BaseModel

    from airflow_provider_sensors.sources.files.inbox import Inbox


@dataclass(kw_only=True, eq=False, repr=False)
class FileRequestHook(FolderHook):
    """Has one entry for each file. ``FileRequestSensor`` describes the arguments."""

    snapshot_kind = "files"
    worker_only = ("schema",)

    parse: bool | None
    redeliver_on: Literal["content", "write"]
    schema: type[BaseModel] | None = None

    def new_inbox(self) -> Inbox:
        from airflow_provider_sensors.sources.files.request.inbox import RequestInbox

        return RequestInbox(self)

    def marker_pattern(self) -> str | None:
        """Return the pattern for the names of all markers: ``*.done`` for ``{name}.done``. None means no marker."""
        if self.marker is None:
            return None
        pattern, fields = re.subn(r"\{name\}|\{stem\}", "*", glob.escape(self.marker))
        if fields != 1 or pattern == "*" or re.search("[/{}]", pattern):
            raise ValueError(
                f'marker must be a name beside the file, with {{name}} or {{stem}} in it, such as "{{name}}.done"; got '
                f"{self.marker!r}. For one marker that releases a whole folder, use FileSetSensor."
            )
        return pattern
