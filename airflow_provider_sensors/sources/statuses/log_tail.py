"""
Reads, for ``LogStatusHook``, the lines that a log has gained since a position, through rotation and truncation.

The position has a "mark" for each file, which says how far the file has been read, and ``log_search.py`` finds where
those files are now. A last line without a line end is held back until the writer ends it or has left its file. The
position moves only after a complete pass, so the next pass repeats a pass that a rotation has interrupted. Lines that
can no longer be read, as after a truncation without a copy, give a warning and no error.
"""

from __future__ import annotations

import codecs
import contextlib
import json
import logging
import re
import string
import time
from collections.abc import Generator, Iterator
from typing import IO, Any

from airflow_provider_sensors.common.errors import ConfigurationError, PassingFault
from airflow_provider_sensors.common.plain import one_line
from airflow_provider_sensors.sources.statuses.log_files import DAMAGE, LogFile, LogPosition, Mark, rotating
from airflow_provider_sensors.sources.statuses.log_search import Search, oldest_first

#: Only this many bytes of a line are read.
MAX_LINE = 1 << 20
#: How many live files keep a mark, and how many rotated files do. A live file is one that the hook's path names.
MAX_LIVE, MAX_ROTATED = 200, 32
_CHUNK = 1 << 18
#: A rotated file that has not changed for this many nanoseconds is taken to be finished.
_STILL = 10 * 10**9
#: Nanoseconds by which the times of files may be behind the clock.
_TICK = 2 * 10**7

log = logging.getLogger(__name__)


class LogTail:
    """
    One pass over the new lines of a log.

    :param position: Where the last pass ended, or None for the first.
    :param from_end: Let the first pass start at the log's end.
    :param rotated: A wildcard for the rotated files.
    """

    def __init__(
        self, path: str, position: Any, from_end: bool = False, encoding: str = "utf-8", rotated: str | None = None
    ) -> None:
        #: JSON from which the next pass goes on, once this one has ended.
        self.position = position
        #: Remarks for the poll's log line, which may explain why an expected line has not come. The pass fills them in.
        self.notes: list[str] = []
        self._path, self._from_end, self._encoding, self._rotated = path, from_end, encoding, rotated
        self._first = not position
        self._start = LogPosition.of(position, path) if position else LogPosition([], time.time_ns() - _TICK)

    def blocks(self) -> Iterator[str]:
        """Yield blocks of text that hold whole lines, oldest first, and then move ``position`` past them."""
        try:
            search = Search(self._path, self._rotated, self._start)
            marks = yield from self._read_all(search)
            search.require_unchanged()
        except PermissionError as error:
            if self._first:
                raise ConfigurationError(f"The log cannot be read: {error}") from error
            raise PassingFault(str(error)) from error  # A rotation creates the file before it sets the owner.
        except DAMAGE as error:
            raise PassingFault(f"{self._path}: {error}") from error
        self._report(search, marks)
        self.position = self._end(search, marks).stored()

    def _read_all(self, search: Search) -> Generator[str, None, list[Mark]]:
        """Yield the new lines of every file, and return the files' new marks."""
        marks = []
        if self._first:
            # Files that were rotated before the first poll are marked as read. Their old lines then stay unread even if
            # the files are compressed later, and lines that a late writer adds to the newest file are still seen.
            recent = [file for file in search.others if file.modified >= self._start.since]
            for file in recent[-MAX_ROTATED:] or search.others[-1:]:
                with contextlib.suppress(*DAMAGE):
                    marks.append(file.mark(live=False))
        files = self._in_order(search)
        if self._first and self._from_end:
            return marks + [file.mark(live=True) for file in files]
        # Once the writer has begun a new file, the last line of each earlier file needs no line end.
        begun = [at for at, file in enumerate(files) if file.size and not search.found.get(file, Mark()).offset]
        newest_begun = max(begun, default=0)
        live = set(search.live)
        for at, file in enumerate(files):
            mark = search.found.get(file, Mark(live=False))
            # While the path names no file, the moved file counts as live, because it may yet be moved back.
            mark = mark._replace(live=file in live or (not live and mark.live), path=file.path)
            is_finished = file not in live and time.time_ns() - file.modified > _STILL
            try:
                marks.append((yield from self._read(file, mark, ended=is_finished or at < newest_begun)))
            except DAMAGE as error:
                if not is_finished or (isinstance(error, OSError) and error.errno):
                    raise
                self._warn(f"{file.path} cannot be read to its end, so lines are lost: {error}")
                marks.append(Mark(0, 0, file.inode, file.modified, file.size, live=False, path=file.path))
        return marks

    def _in_order(self, search: Search) -> list[LogFile]:
        """Return the files that may hold unread lines, oldest first."""
        found, live = search.found, set(search.live)
        rotated = [file for file in found if file not in live]
        age = {mark: at for at, mark in enumerate(self._start.marks)}
        # The files that were read before come first, in their old order.
        known = sorted((file for file in rotated if found[file].offset), key=lambda file: age[found[file]])
        new = [file for file in search.others if not self._first and file.modified >= self._start.since]
        # A copy of the live file is skipped while the live file still has the same lines, or they would be read twice.
        new = [file for file in new if not any(_is_copy(file, each) for each in search.live[-1:] if each in found)]
        current = [file for file in search.live if file in found or file.modified > self._start.forgotten]
        new += [file for file in rotated if not found[file].offset]
        return known + oldest_first(new + current[:-1]) + current[-1:]

    def _read(self, file: LogFile, mark: Mark, ended: bool) -> Generator[str, None, Mark]:
        """Yield a file's new lines, and return its new mark. With ``ended``, the last line needs no line end."""
        if file.is_as(mark) and (mark.given or not (mark.unended and ended)):
            return mark
        with file.open() as (content, unpacked):
            lines = _Lines(_encoding_of(content.read(4), self._encoding), file.path)
        listed_checksum = 0 if unpacked else file.checksum(file.size)
        with file.open() as (content, _):
            # The file is read up to its listed size, so that a fast writer cannot keep a poll from ending.
            offset = yield from lines.read(content, mark, None if unpacked else file.size)
        given = mark.given and offset == mark.offset
        if lines.rest and not given and (ended or unpacked):
            given = True
            yield lines.text(lines.rest)
        after = file.mark(mark.live, offset)._replace(unended=len(lines.rest), given=given)
        # If the file was truncated meanwhile, then the rest is in its copy, which only the old mark can find.
        if not unpacked and (offset < file.size or after.checksum != listed_checksum or not file.holds(mark)):
            raise rotating(file.path)
        if lines.has_nul:
            self._warn(f"{file.path} holds NUL characters; if it is UTF-16, give encoding='utf-16-le' or 'utf-16-be'")
        return after

    def _report(self, search: Search, marks: list[Mark]) -> None:
        """Add the notes and warnings about a missing log, lost lines, doubtful files and a line without an end."""
        # It is normal for an older file to be deleted, but not for it to be written anew.
        anew = {file.path for file in search.live if file not in search.found}
        lost = [mark for mark in search.lost if mark.offset and (mark.path in anew or mark == self._start.marks[-1])]
        advice = "give their names as rotated="
        if not search.live:
            self.notes.append(f"{self._path} does not exist")
        elif lost:
            self._warn(
                f"{lost[-1].path} was truncated or replaced, and no copy was found: any lines not yet read are lost. "
                f"If it has rotated files, {advice}"
            )
        if search.doubtful:
            self._warn(f"{search.doubtful[0].path} was not read. If such files are rotated from this log, {advice}")
        if any(mark.unended and not mark.given for mark in marks):
            self.notes.append("the last line has no line end yet")

    def _warn(self, message: str) -> None:
        log.warning("%s", one_line(message, 1000))
        self.notes.append(message)

    def _end(self, search: Search, marks: list[Mark]) -> LogPosition:
        """
        Return the position after this pass.

        Only the newest marks are kept. The times ``since`` and ``forgotten`` move past the files whose marks are
        dropped, so that those files are not read again unless they change.
        """
        live = [mark for mark in marks if mark.live]
        live += [mark for mark in search.lost if mark.live and not search.live]
        rotated = [mark for mark in marks if not mark.live]
        unmarked = [*rotated[:-MAX_ROTATED], *(search.others[:-MAX_ROTATED] if self._first else ())]
        newest = live[-1].modified if live and search.live else self._start.since
        since = max([newest, *(each.modified + 1 for each in unmarked)])
        forgotten = max([self._start.forgotten, *(mark.modified for mark in live[:-MAX_LIVE])])
        kept = rotated[-MAX_ROTATED:] + live[-MAX_LIVE:]
        return LogPosition(kept, since if self._first else max(since, self._start.since), forgotten)


class _Lines:
    """
    Splits one file's bytes at line ends, and decodes them. A line end is two bytes wide in UTF-16, four in UTF-32.
    """

    def __init__(self, encoding: str, path: str) -> None:
        self._encoding, self._path = encoding, path
        self._ends = [end.encode(encoding).removeprefix(codecs.BOM_UTF8) for end in "\r\n"]
        self._width = len(self._ends[0])
        # ``_to_first`` matches up to the first line end, or else to the end of the data. ``_to_last`` matches up to and
        # including the last line end. Both step by whole code units, so that they take no part of a character for a
        # line end.
        character, end = b"." * self._width, b"|".join(self._ends)
        self._to_first = re.compile(b"(?s)(?:%b)*?(?:(?=%b)|(?!%b))" % (character, end, character))
        self._to_last = re.compile(b"(?s)(?:%b)*(?:%b)|" % (character, end))
        #: What follows the last line end.
        self.rest = b""
        self.has_nul = False

    def read(self, content: IO[bytes], mark: Mark, end: int | None) -> Generator[str, None, int]:
        """Yield the complete lines after the mark, and return the offset that was reached."""
        offset = self._whole(mark.offset - mark.unended)
        content.seek(max(offset - self._width, 0))
        before = content.read(self._width) if offset else b""
        # The rest of a line is skipped if its start was too long, or was there before ``new_lines_only`` began.
        is_within_line = bool(before.strip(b"\0")) and before not in self._ends
        is_byte_order_mark = offset <= self._width and not self.text(before)
        skipping = is_within_line and not is_byte_order_mark and not mark.unended
        # A line that was passed on without its end is passed on again only if it has grown beyond this length.
        given = mark.unended if mark.given else 0
        while chunk := content.read(_CHUNK if end is None else max(min(_CHUNK, end - offset), 0)):
            offset += len(chunk)
            # A writer that keeps its offset through a truncation leaves a run of NULs before its next line.
            data = self.rest + chunk
            data = data[self._whole(len(data) - len(data.lstrip(b"\0"))) :]
            first, last = (next(each.finditer(data)).end() for each in (self._to_first, self._to_last))
            if first > MAX_LINE and not skipping:
                log.warning("Reading only the first %s bytes of a line in %s", f"{MAX_LINE:,}", self._path)
                # The last word is left out, because a word that is cut short could read as another status.
                yield self.text(data[:MAX_LINE]).rstrip(string.ascii_letters + string.digits + "_-")
                skipping = True
            start = first if skipping or (last and first == given) else 0
            skipping, given = skipping and not last, 0 if last else given
            self.rest = data[max(start, last) :]
            if start < last:
                yield self.text(data[start:last])
        return offset

    def text(self, data: bytes) -> str:
        # Bytes that do not fit become escapes and not replacement characters, so that two keys never become one.
        text = data.decode(self._encoding, "backslashreplace").replace("\ufeff", "")
        self.has_nul = self.has_nul or text.count("\0", 0, 1000) > text.count("\n", 0, 1000)
        return text

    def _whole(self, count: int) -> int:
        """Round a number of bytes down to whole code units of the encoding."""
        return count - count % self._width


def _encoding_of(start: bytes, given: str) -> str:
    """Return a codec of one byte order: UTF-16 or UTF-32 if the file's first bytes show it, else the given one."""
    shown = "utf-8" if start.startswith(b"\0\0") and start != codecs.BOM_UTF32_BE else json.detect_encoding(start)
    name = codecs.lookup(given if shown.startswith("utf-8") else shown).name
    if name in ("utf-16", "utf-32"):
        return f"{name}-be" if start.startswith((codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)) else f"{name}-le"
    return name


def _is_copy(file: LogFile, live: LogFile) -> bool:
    """Say whether ``file`` is a copy of the ``live`` file, made by a rotation that has yet to truncate ``live``."""
    try:
        return live.holds(file.mark(live=False))
    except DAMAGE:
        return False
