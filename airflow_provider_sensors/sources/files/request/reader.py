"""
Reads listed files for ``FileRequestSensor``, and gives each a fingerprint and a request, or a problem.

A file that is not to be parsed is never opened. A parsed file's fingerprint is a digest of its values, so saving the
same request again is no change. With ``redeliver_on="write"``, ``archive_to`` or ``delete_when_done``, and for every
unparsed file, the fingerprint stands for the upload instead, so every write is a change. A file that cannot be read or
parsed gets a problem, and does not stop the others.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import msgspec
from xxhash import xxh3_64_hexdigest

from airflow_provider_sensors.common.plain import one_line
from airflow_provider_sensors.sources.files.folders.base import Content, Folder
from airflow_provider_sensors.sources.files.listing import File, Marks, why_unreadable
from airflow_provider_sensors.sources.files.request import parsing, schemas
from airflow_provider_sensors.sources.files.request.errors import BadRequest, UnfinishedFile
from airflow_provider_sensors.sources.files.request_hook import FileRequestHook

_FILES_AT_ONCE = 32


class Reading(msgspec.Struct):
    """What one file held. With neither a fingerprint nor a problem, the file changed while it was read."""

    fingerprint: str | None = None
    marks: Marks | None = None
    request: Any = None
    #: The digest of the parsed values, even where the fingerprint stands for the upload. None if nothing was parsed.
    content: str | None = None
    problem: str | None = None
    #: Whether the problem is an error of the store, which says nothing about the content.
    has_failed: bool = False
    #: Whether the content shows that the upload has ended. Only JSON can show that, and may still be a bad request.
    is_whole: bool = False
    #: The size of the file or of its request, whichever is larger. A scan limits the total that it reads.
    weight: int = 0


class Reader:
    def __init__(self, folder: Folder, hook: FileRequestHook) -> None:
        self._folder, self._hook = folder, hook

    def may_show_its_end(self, file: File) -> bool:
        """Say whether reading the file could prove it complete, so that it need not wait for ``settle_time``."""
        return self._hook.parse is not False and parsing.shows_its_end(file.name)

    def read(self, files: list[File]) -> Iterator[Reading]:
        """Yield a reading for each file. Only a few are fetched ahead, so the caller may stop at any time."""
        for start in range(0, len(files), _FILES_AT_ONCE):
            batch = files[start : start + _FILES_AT_ONCE]
            unopened = list(map(self._without_opening, batch))
            contents = iter(self._folder.read([file for file, known in zip(batch, unopened, strict=True) if not known]))
            for file, known in zip(batch, unopened, strict=True):
                yield known or self._parsed(file, next(contents))

    def _without_opening(self, file: File) -> Reading | None:
        """Return the reading of a file that need not be opened, or None if the file has to be read."""
        is_parsed = parsing.has_parser(file.name) if self._hook.parse is None else self._hook.parse
        if not is_parsed:
            return self._of_upload(file)
        return Reading(problem=problem) if (problem := parsing.unparsable(file.name, file.size)) else None

    def _of_upload(self, file: File) -> Reading:
        """Fingerprint the file by its listed version. A local file that has changed since gets an empty reading."""
        marks = self._folder.marks(file)
        has_changed = marks is None and self._folder.storage.is_local
        return Reading() if has_changed else Reading(file.upload_fingerprint, marks)

    def _parsed(self, file: File, content: Content) -> Reading:
        if content is None:
            return Reading()
        if isinstance(content, Exception):
            return Reading(problem=one_line(why_unreadable(content)), has_failed=True)
        hook, is_whole = self._hook, self.may_show_its_end(file)
        try:
            request = parsing.parse_request(file.name, content)
            # The digest is of the values and not of the bytes, so that other spacing or line ends are no change.
            as_json = msgspec.json.encode(request)
            request, size = schemas.validated(hook.schema, as_json) if hook.schema else (request, len(as_json))
        except BadRequest as error:
            is_whole = is_whole and not isinstance(error, UnfinishedFile)
            return Reading(problem=one_line(str(error)), is_whole=is_whole, weight=file.size)
        of_content = xxh3_64_hexdigest(as_json)
        # If finished files are archived or deleted, a second upload with the same content needs an item of its own.
        # Otherwise that upload would be removed although no task has processed it.
        reading = self._of_upload(file) if hook.redeliver_on == "write" or hook.removes_files else Reading(of_content)
        reading.request, reading.content = request, of_content
        reading.is_whole, reading.weight = is_whole, max(file.size, size)
        return reading
