"""
Finds, for ``LogTail``, the files that may hold a log's unread lines after any rotations since the last poll.

A file is "live" if the hook's path names it, and a "mark" records how far a file has been read (see ``log_files.py``).
A file that has a mark is recognised by its content, even if it was renamed, copied, compressed or moved to a folder
nearby. A file that was created and rotated between two polls has no mark, so it is recognised by its path, which must
differ only in numbers from the log's path or from a known file's. A file whose path merely resembles those paths is
reported and not read, because it may belong to another log.
"""

from __future__ import annotations

import contextlib
import fnmatch
import glob
import itertools
import os
import re
from collections.abc import Iterable, Iterator

from airflow_provider_sensors.common.errors import ConfigurationError
from airflow_provider_sensors.sources.statuses.log_files import DAMAGE, LogFile, LogPosition, Mark, rotating

#: A search beyond the log's own folders ends after this many names, and this many levels of folders.
_MAX_NAMES, _MAX_DEPTH = 20_000, 3
#: Some programs keep only the seconds of a file's time, so a copy may seem older by this many nanoseconds.
_COARSE = 2 * 10**9
_NUMBER = r"[._-](?:\d[\d._T:-]*|old)"
_DATE = r"(?<!\d)20\d\d(?:[-_./T]?\d\d){1,5}"
_PACKED = r"\.(?:gz|bz2|xz|zst|zstd|zip|lz4|lz|lzo|lzma|7z|Z)\Z"


class Search:
    """
    The files of a log at one poll.

    :param rotated: A wildcard for the rotated files, which replaces the rules about their paths.
    """

    def __init__(self, path: str, rotated: str | None, position: LogPosition) -> None:
        self._path, self._rotated, self._position = os.path.abspath(path), rotated, position
        self._is_wildcard = ("*" in path or "?" in path) and not os.path.lexists(path)
        #: The files that the path names now, oldest first.
        self.live = self._live_files()
        self._live = {file.path: file for file in self.live}
        #: The files that were recognised, each with its mark.
        self.found: dict[LogFile, Mark] = {}
        #: The marks for which no file has been found.
        self.lost = list(position.marks)
        #: The rotated files that have no mark, oldest first.
        self.others: list[LogFile] = []
        #: The new files that only resemble rotated files. ``LogTail`` warns of them and does not read them.
        self.doubtful: list[LogFile] = []
        #: The candidate files of each listed folder, for ``require_unchanged``. It is empty if no search was needed.
        self._listed: dict[str, list[LogFile]] = {}
        if not self._is_in_place():
            self.found, self.lost = {}, list(position.marks)
            self._search()

    def require_unchanged(self) -> None:
        """Raise a transient error if a rotation has changed the files' names or inodes since the search."""
        if not self._listed:
            return
        live = self._live_files()
        # ``file[:2]`` is a file's path and inode.
        before = {file[:2] for file in itertools.chain(self.live, *self._listed.values())}
        now = {file[:2] for file in itertools.chain(live, *map(self._files_in, self._listed))}
        # A new match of a wildcard can wait for the next poll.
        if before - now or now - before - {file[:2] for file in live if self._is_wildcard}:
            raise rotating(self._path)

    def _live_files(self) -> list[LogFile]:
        if self._is_wildcard:
            return oldest_first(_matching(self._path))
        if os.path.exists(self._path) and not os.path.isfile(self._path):
            raise ConfigurationError(f"{self._path} is not a file.")
        return _files([os.path.realpath(self._path)])

    def _is_in_place(self) -> bool:
        """Say whether every file is where it was and none is new, so that no folder needs to be listed."""
        for mark in self._position.marks:
            file = self._live.get(mark.path) if mark.live else LogFile.at(mark.path)
            # An empty file that has grown may have been copied and truncated meanwhile.
            if file and file.inode == mark.inode and (mark.offset or file.is_as(mark)):
                self._try(mark, [file])
        has_new = any(file not in self.found and file.modified > self._position.forgotten for file in self.live)
        return bool(self.live) and not self.lost and not has_new

    def _search(self) -> None:
        """List the log's folders, and nearby folders if needed, to find the marked files and the rotated files."""
        marks = self._position.marks
        live_paths = [self._path, os.path.realpath(self._path), *(mark.path for mark in marks if mark.live)]
        self._names = _Names(self._path, [] if self._is_wildcard else live_paths)
        self._inodes = {mark.inode for mark in marks}
        self._named = {file.path for file in _matching(self._rotated)} if self._rotated else set()
        paths = [*live_paths, *self._live, *self._named, *(mark.path for mark in marks)]
        folders = set(map(os.path.realpath, set(map(os.path.dirname, paths))))
        self._listed = {folder: self._files_in(folder) for folder in folders}
        files = list(itertools.chain(self.live, *self._listed.values()))
        self._claim(files)
        # The nearby folders are searched if a live file is missing. They are also searched if a live file was empty,
        # because such a file has no content that would show whether it was rotated.
        if not self._rotated and any(mark.live and (mark in self.lost or not mark.offset) for mark in marks):
            files += (farther := list(self._around(folders)))
            self._claim(farther)
        self._find_others(files)

    def _claim(self, files: list[LogFile]) -> None:
        """Find among ``files`` a file for each lost mark: the same inode if possible, or else the oldest copy."""
        files = [self._live.get(file.path, file) for file in files]
        by_inode = {file.inode: file for file in files}
        for mark in [mark for mark in self.lost if mark.offset and mark.inode in by_inode]:
            self._try(mark, [by_inode[mark.inode]])
        files = [file for file in files if self._is_related(file.path)]
        # The mark of an empty file comes last, because it fits any file that has reused the inode.
        for mark in sorted(self.lost, key=lambda mark: (not mark.offset, not mark.live)):
            # Rotated files are tried before live files, and files that seem older than the mark after the others.
            copies = [
                (file.path in self._live, file.modified < mark.modified, file.modified, file)
                for file in files
                if (mark.offset or file.inode == mark.inode)
                and (file.path in self._live or file.modified >= mark.modified - _COARSE)
            ]
            self._try(mark, (file for *_, file in sorted(copies)))

    def _try(self, mark: Mark, files: Iterable[LogFile]) -> None:
        """Give ``mark`` to the first of ``files`` that holds what was read."""
        for file in files:
            is_live = file.path in self._live
            if file in self.found or (is_live and not mark.live):
                continue
            # An unchanged inode, time and size spare the checksum, except for the newest file. That file may have been
            # written anew within one tick of the file system's clock.
            is_untouched = file.is_as(mark) and mark is not self._position.marks[-1]
            with contextlib.suppress(*() if is_live else DAMAGE):
                if is_untouched or file.holds(mark):
                    self.found[file] = mark
                    self.lost.remove(mark)
                    return

    def _is_related(self, path: str) -> bool:
        return bool(self._names.stem.search(os.path.basename(path))) or path in self._named

    def _files_in(self, folder: str) -> list[LogFile]:
        return self._candidates(_entries(folder))

    def _candidates(self, entries: list[os.DirEntry[str]]) -> list[LogFile]:
        return _files(entry.path for entry in entries if entry.inode() in self._inodes or self._is_related(entry.path))

    def _around(self, own: set[str]) -> Iterator[LogFile]:
        """Yield the candidates in the folders below the log's own folders and beside them, nearest first."""
        waiting = [(folder, 0) for folder in sorted(own) + sorted(map(os.path.dirname, own))]
        seen, left = {os.sep}, _MAX_NAMES
        for folder, depth in waiting:
            if folder in seen or left <= 0:
                continue
            seen.add(folder)
            entries = _entries(folder, left)
            left -= len(entries) + 10  # Opening a folder costs about as much as ten names.
            files = [] if folder in own else self._candidates(entries)
            if any(file.name in self._names.exact for file in files):
                # This is the folder of another log of the same name, unless our file was moved there.
                yield from (file for file in files if file.inode in self._inodes)
                continue
            yield from files
            if depth < _MAX_DEPTH:
                waiting += sorted((entry.path, depth + 1) for entry in entries if entry.is_dir(follow_symlinks=False))

    def _find_others(self, files: list[LogFile]) -> None:
        """Pick out the rotated files that have no mark, and the files that only resemble them."""
        names, marks = self._names, self._position.marks
        moved = [file for file in self.found if file.path not in self._live]
        self._listed |= {file.folder: self._files_in(file.folder) for file in moved if file.folder not in self._listed}
        # The new path of the file that was live shows how this log's rotated files are named.
        wildcards = {names.resembling(file.path) for file in moved if self.found[file].live}
        resembling = {file for wildcard in wildcards for file in _matching(wildcard)}
        suffixed = _matching(f"{self._path}?*") if wildcards and self._is_wildcard else []
        taken = {*self._live, *(file.path for file in self.found)}
        by_path = {file.path: file for file in itertools.chain(resembling, suffixed, files, *self._listed.values())}
        unmarked = [file for path, file in by_path.items() if path not in taken]
        shapes = set(map(names.shape, [file.path for file in moved] + [mark.path for mark in marks if not mark.live]))
        below = tuple(os.path.join(each, "") for each in (*self._listed, *(file.folder for file in suffixed)))

        def is_rotated(file: LogFile) -> bool:
            if self._rotated:
                return file.path in self._named
            return names.shape(file.path) in shapes or bool(
                names.rotated.match(file.name) and file.path.startswith(below)
            )

        self.others = oldest_first(filter(is_rotated, unmarked))
        # If the log was empty or absent, no content shows where it has gone. Any new numbered file is then doubtful.
        offsets = [mark.offset for mark in marks if mark.live]
        was_empty = not all(offsets) or (self.live and not offsets)
        for file in () if self._rotated else unmarked:
            is_like = file in resembling or (was_empty and names.numbered.match(file.name))
            if is_like and file.modified >= self._position.since and not is_rotated(file):
                self.doubtful.append(file)


class _Names:
    """
    What the paths of a log's rotated files look like.

    :param log: The hook's path, which may be a wildcard.
    :param literal: Every path by which the log is known, such as a link's target. It is empty if ``log`` is a wildcard.
    """

    def __init__(self, log: str, literal: list[str]) -> None:
        self._log = log
        self.exact = set(map(os.path.basename, literal or [log]))
        wildcards = set(map(glob.escape, self.exact)) if literal else self.exact
        if os.path.islink(log):  # A link may be pointed at one dated file after another.
            wildcards = {re.sub(rf"{_DATE}(?!\d)|\d{{6,}}", _any_digits, name) for name in wildcards}
        parts = [tuple(map(_regex, os.path.splitext(name))) for name in sorted(wildcards, key=len, reverse=True)]
        whole = "|".join(stem + extension for stem, extension in parts)
        inside = "|".join(stem + _NUMBER + extension for stem, extension in parts)
        #: Finds the log's name without its extension.
        self.stem = re.compile("|".join(stem for stem, _ in parts))
        #: Matches ``app.log.1`` and ``app-2.log.gz``, but not ``app-2.log``, which may be another live log.
        self.rotated = re.compile(rf"(?:{whole}){_NUMBER}(?:\Z|{_PACKED})|(?:{inside}|{whole}){_PACKED}")
        #: Matches the same names as ``rotated``, and also a name such as ``app-2.log``.
        self.numbered = re.compile(rf"{self.rotated.pattern}|(?:{inside})\Z")
        # This finds the part of a name that no rotation has numbered. A stem with a wildcard would swallow the rest.
        self._own = re.compile("|".join([whole, *(stem for stem, _ in parts if ".*" not in stem)]))

    def shape(self, path: str) -> tuple[str, str]:
        """Return a path's folder and name without a rotation's numbers. Rotated files of one series share a shape."""
        folder, name = os.path.split(_unpacked(path))
        # If the log's own path has a date, then the folders of other dates have other logs.
        if not re.search(_DATE, self._log):
            folder = re.sub(_DATE, "0", folder)
        name, has_own = self._own.subn("/", name, count=1)
        return folder, re.sub(r"\d+", "0", name) if has_own else name

    def resembling(self, path: str) -> str:
        """Return a wildcard for the paths that differ from a rotated file's only in words that the log's path lacks."""
        own_words = set(re.findall(r"[^\W_]+", " ".join([self._log, *self.exact])))

        def any_such(word: re.Match[str]) -> str:
            return word[0] if word[0] in own_words else "[0-9]*" if word[0].isdecimal() else "?" * len(word[0])

        folder, name = os.path.split(glob.escape(_unpacked(path)))
        shared = glob.escape(os.path.commonpath([self._log, os.path.dirname(path)]))
        folder = shared + re.sub(r"\d+", "[0-9]*", folder.removeprefix(shared))
        return os.path.join(folder, re.sub(r"[^\W_]+", any_such, name) + "*")


def oldest_first(files: Iterable[LogFile]) -> list[LogFile]:
    """Sort files by their modification time, and files of the same time by the numbers in their names."""

    def age(file: LogFile) -> tuple[int, list[int], str]:
        numbers = re.findall(r"\d+", _unpacked(file.name))
        sign = 1 if len("".join(numbers)) >= 6 else -1  # A later date is newer, and a higher count is older.
        return file.modified, [sign * int(number) for number in numbers], file.path

    return sorted(files, key=age)


def _any_digits(match: re.Match[str]) -> str:
    return re.sub(r"\d", "[0-9]", match[0])


def _regex(wildcard: str) -> str:
    """Return a regular expression for a wildcard, without the anchor at its end."""
    return fnmatch.translate(wildcard)[:-2]


def _unpacked(path: str) -> str:
    """Return ``path`` without the extension of an archive, such as ``.gz``."""
    return re.sub(_PACKED, "", path)


def _entries(folder: str, limit: int | None = None) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as listing:
            return list(itertools.islice(listing, limit))
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return []


def _matching(wildcard: str) -> list[LogFile]:
    return _files(set(map(os.path.realpath, glob.iglob(wildcard, recursive=True))))


def _files(paths: Iterable[str]) -> list[LogFile]:
    """
    Return the regular files among ``paths``.

    An archive is left out if its uncompressed file is among them too, because the archive may still be being written.
    """
    files = {file.path: file for file in map(LogFile.at, paths) if file}
    return [file for path, file in files.items() if _unpacked(path) == path or _unpacked(path) not in files]
