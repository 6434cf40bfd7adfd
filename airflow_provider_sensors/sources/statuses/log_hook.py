"""
Defines ``LogStatusHook``, which takes statuses from the lines of a local log that match a regular expression.

The sensors call ``journal()``, which gives every matching line after a position, and they store that position between
polls. If a subclass overrides ``get_status()``, there is no journal: the sensors see only what that method returns. The
position then stays in the hook's memory, so each new process reads the log from its start. ``log_tail.py`` reads the
lines and follows rotations.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from typing import Any

from airflow_provider_sensors.common.serializable import is_template
from airflow_provider_sensors.common.values import SINGLE, decode, encode_entry
from airflow_provider_sensors.sources.statuses.hook import Journal, StatusHook


class LogStatusHook(StatusHook):
    """
    Takes the status from the latest complete line of a log that matches, for each key. Only new bytes are read.

    .. code-block:: python

        LogStatusHook(path="/var/log/export.log", pattern="export (?P<status>FINISHED|ABORTED)")

    :param path: The log, on a file system that the workers and the triggerer see. It need not exist yet.
        With ``*`` or ``?``, all the files that match are one log.
    :param pattern: A regular expression that is searched for in each line, with a group ``status`` and optionally one
        called ``key``.
    :param new_lines_only: Ignore what the log holds at the first poll.
    :param encoding: The log's encoding, unless its first bytes show UTF-16. A byte that does not fit reads as
        ``\\xff``.
    :param rotated: A wildcard for the rotated files, such as ``/archive/app-*.gz``. Give it if a poll says that it
        cannot find them.
    """

    template_fields = ("path", "pattern", "rotated")
    tuning = ("new_lines_only", "encoding", "rotated")

    def __init__(
        self,
        *,
        path: str | os.PathLike[str],
        pattern: str | re.Pattern[str],
        new_lines_only: bool = False,
        encoding: str = "utf-8-sig",
        rotated: str | os.PathLike[str] | None = None,
    ) -> None:
        if "://" in str(path):
            raise ValueError("path must be a local file, not a URL. For a status on the web, use HttpStatusHook.")
        if not "\r\n".encode(encoding).replace(b"\0", b"").endswith(b"\r\n"):
            raise ValueError(f"A log in {encoding} cannot be read line by line. Have it written in UTF-8.")
        if isinstance(pattern, re.Pattern) or (isinstance(pattern, str) and not is_template(pattern)):
            _compiled(pattern)
        if new_lines_only and not self.has_journal():
            raise ValueError(
                f"new_lines_only cannot work for {type(self).__name__}: with a get_status() of its own, each process "
                f"would skip the log anew. Select lines with pattern instead."
            )
        self.path = path
        self.pattern = pattern
        self.new_lines_only = new_lines_only
        self.encoding = encoding
        self.rotated = rotated
        # Only ``get_status`` uses this position and these latest statuses. A journal gets its position from the sensor.
        self._position: Any = None
        self._latest: dict[str, str] = {}

    def constructor_arguments(self) -> dict[str, Any]:
        return {k: _as_text(v) if isinstance(v, re.Pattern) else v for k, v in super().constructor_arguments().items()}

    @property
    def source(self) -> str:
        return f"{self.path} ({super().source})"

    def get_status(self) -> Any:
        lines = _LogJournal(self, self._position)
        self._latest.update(lines)
        self._position = lines.position
        latest = {key: decode(status) for key, status in self._latest.items()}
        return latest[SINGLE] if lines.single and latest else latest

    def journal(self, position: Any) -> Journal | None:
        return _LogJournal(self, position) if self.has_journal() else None

    def close(self) -> None:
        self._position, self._latest = None, {}

    def has_journal(self) -> bool:
        """
        A subclass that has its own ``get_status`` has no journal, because that method then decides the status.

        :meta private:
        """
        return type(self).get_status is LogStatusHook.get_status


class _LogJournal:
    """The ``Journal`` of a log, which yields a key and an encoded status for each matching line after a position."""

    def __init__(self, hook: LogStatusHook, position: Any) -> None:
        from airflow_provider_sensors.sources.statuses.log_tail import LogTail

        self._pattern = _compiled(hook.pattern)
        rotated = os.fspath(hook.rotated) if hook.rotated else None
        self._tail = LogTail(os.fspath(hook.path), position, hook.new_lines_only, hook.encoding, rotated)
        self.single = "key" not in self._pattern.groupindex
        self.position, self._first = position, position is None
        self.note = ""

    def __iter__(self) -> Iterator[tuple[str, str]]:
        has_lines = has_matches = False
        for block in self._tail.blocks():
            has_lines = True
            lines = block.replace("\r", "\n").split("\n")
            for match in filter(None, map(self._pattern.search, filter(None, map(str.rstrip, lines)))):
                has_matches = True
                if (status := match["status"]) is not None:
                    yield encode_entry(SINGLE if self.single else match["key"], status)
        self.position = self._tail.position
        # Only the first poll gives this note, because in later polls it is normal that no new line matches.
        unmatched = ["pattern matches no line so far"] if self._first and has_lines and not has_matches else []
        self.note = "; ".join([*self._tail.notes, *unmatched])


def _compiled(pattern: str | re.Pattern[str]) -> re.Pattern[str]:
    try:
        compiled = re.compile(pattern)
    except re.error as error:
        raise ValueError(f"pattern is not a regular expression: {error}") from None
    if "status" not in compiled.groupindex:
        raise ValueError("pattern needs a group called status, as in r'job finished: (?P<status>\\w+)'.")
    return compiled


def _as_text(pattern: re.Pattern[str]) -> str:
    """Return a compiled pattern as text, which can be sent to the triggerer."""
    letters = {"a": re.ASCII, "i": re.IGNORECASE, "m": re.MULTILINE, "s": re.DOTALL, "x": re.VERBOSE}
    flags = "".join(letter for letter, flag in letters.items() if pattern.flags & flag)
    return f"(?{flags}){pattern.pattern}" if flags else pattern.pattern
