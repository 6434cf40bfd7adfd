"""
Matches paths against the ``pattern``, ``exclude`` and ``marker`` of a file sensor, in the same way in every store.

Braces are expanded first, so ``*.{csv,json}`` has two "choices", and each choice is split at its slashes into segments.
A path is matched one folder at a time, so that a listing can skip each folder in which nothing could match. Letter case
is ignored. Hidden and temporary names match only a segment that itself looks hidden or temporary.
"""

from __future__ import annotations

import fnmatch
import functools
import glob
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence

from airflow_provider_sensors.common.errors import ConfigurationError
from airflow_provider_sensors.sources.files.listing import digest

# Editors, browsers, upload tools, file managers, Spark, Hadoop and Delta leave these names beside the real files.
_HIDDEN = (
    r"\.|~\$|(?:__MACOSX|lost\+found)\Z|_(?:started|committed)_(?:vacuum)?\d+\Z"
    r"|_(?:SUCCESS|temporary|(?:common_|spark_)?metadata|delta_log|change_data|symlink_format_manifest)\Z"
)
_TEMPORARY = (
    r".*(?:~|\.(?:te?mp|part|partial|filepart|crdownload|download|swp|_COPYING_))\Z"
    r"|\#.*\#\Z|(?:Thumbs\.db|desktop\.ini)\Z|.*_\$folder\$\Z"
)
#: The most choices that one pattern may have. Each ``{a,b}`` doubles their number.
MAX_CHOICES = 1024
_FLAGS = re.IGNORECASE | re.DOTALL
_CHOICE = re.compile(r"\{([^{}]*,[^{}]*)\}")

#: One choice of a pattern, split at its slashes.
Segments = tuple[str, ...]
Matcher = Callable[[str], object]


class Pattern:
    """What is still to be matched inside one folder: the remaining segments of each choice."""

    def __init__(self, choices: Iterable[Segments], excluded: Pattern | None = None) -> None:
        # "**" may also stand for no folder at all.
        self.choices = sorted({*choices, *(rest[1:] for rest in choices if rest[0] == "**")})
        self._excluded = excluded
        takes = _matcher(*(rest[0] for rest in self.choices if len(rest) == 1))
        #: Says whether a file that is directly in this folder matches.
        self.takes: Matcher = (lambda name: takes(name) and not excluded.takes(name)) if excluded else takes
        #: The choices that go into a subfolder, each with a test for the subfolder's name. Empty if none does.
        self.descents = [(_matcher(rest[0]), rest) for rest in self.choices if len(rest) > 1]
        #: Whether no choice has a wildcard in the name of the next subfolder.
        self.names_its_folders = not any(glob.has_magic(rest[0]) for _, rest in self.descents)

    @classmethod
    def parse(
        cls,
        patterns: str | Sequence[str],
        exclude: str | Sequence[str] = (),
        marker: str | None = None,
        archives: Sequence[str] = (),
    ) -> Pattern:
        """
        :param exclude: Patterns of files and folders to leave out. A pattern without a "/" holds at any depth.
        :param marker: A pattern for names that also match, in every folder in which ``patterns`` could match a file.
        :param archives: The relative paths of folders to leave out. No character in them has a special meaning.
        """
        if not (choices := _choices(texts_of(patterns, "pattern"))):
            raise ConfigurationError("pattern must be text such as '*.json', or a list of such; got none.")
        if marker:
            choices += [(*folders, *name) for *folders, _ in choices for name in _choices([marker])]
        excluded_paths = [text.rstrip("/") for text in texts_of(exclude, "exclude")]
        left_out = _choices(text if "/" in text else f"**/{text}" for text in excluded_paths)
        folders_left_out = [each for each in left_out if each[-2:] != _EVERYTHING]
        folders_left_out += [tuple(glob.escape(_composed(path)).split("/")[:-1]) for path in archives]
        left_out += [each + _EVERYTHING for each in folders_left_out]
        return cls(choices, cls(left_out) if left_out else None)

    @property
    def digest(self) -> int:
        return digest(self.choices, self._excluded.choices) if self._excluded else digest(self.choices)

    @functools.cached_property
    def only_folders(self) -> list[str]:
        """
        The subfolders to enter without listing this folder, or an empty list if this folder has to be listed.

        Every choice must go into a subfolder whose name has no wildcard and no letter, such as a date. Letter case is
        ignored, so only a listing can find a name that has letters.
        """
        names = [rest[0] for _, rest in self.descents if rest[0].lower() == rest[0].upper()]
        return sorted(set(names)) if self.names_its_folders and len(names) == len(self.choices) else []

    def examples(self) -> list[str]:
        """Return a path for each choice, with a letter in the place of each ``*`` and ``?``."""
        return [re.sub(r"[*?]", "x", "/".join(rest).replace("**/", "")) for rest in self.choices]

    def inside(self, folder: str, linked: bool = False) -> Pattern | None:
        """
        Return the pattern for a subfolder, or None if nothing in the subfolder can match.

        :param linked: The subfolder is a symbolic link. As in a shell, ``**`` does not follow it, since it may loop.
        """
        remaining = frozenset(
            rest if rest[0] == "**" else rest[1:]
            for matches, rest in self.descents
            if matches(folder) and not (linked and rest[0] == "**")
        )
        excluded = self._excluded and self._excluded.inside(folder)
        if not remaining or (excluded and _EVERYTHING in excluded.choices):
            return None
        return _cached_pattern(remaining, excluded)

    def matches(self, name: str) -> bool:
        """Say whether the file at the relative path ``name`` matches."""
        folder, slash, file = name.rpartition("/")
        pattern = _below(self, folder) if slash else self
        return bool(file and pattern and pattern.takes(file))  # In a bucket, a key that ends in "/" is a folder.


#: The choice that matches every file in and below a folder.
_EVERYTHING = ("**", "*")
_cached_pattern = functools.lru_cache(Pattern)


@functools.lru_cache
def _below(pattern: Pattern | None, path: str) -> Pattern | None:
    for folder in path.split("/"):
        pattern = pattern and pattern.inside(folder)
    return pattern


def texts_of(given: str | Sequence[str], argument: str) -> list[str]:
    texts = given if isinstance(given, list | tuple) else [given]
    if not all(isinstance(text, str) for text in texts):
        raise ConfigurationError(f"{argument} must be text such as '*.json', or a list of such; got {given!r}.")
    return list(map(str, texts))


def _choices(texts: Iterable[str]) -> list[Segments]:
    return [_segments(choice) for text in texts for choice in _without_braces(text)]


def _without_braces(text: str) -> list[str]:
    done, waiting = [], [text]
    while waiting:
        if found := _CHOICE.search(choice := waiting.pop()):
            waiting += [choice[: found.start()] + option + choice[found.end() :] for option in found[1].split(",")]
        else:
            done.append(choice)
        if len(done + waiting) > MAX_CHOICES:
            raise ConfigurationError(f"The pattern {text!r} has more than {MAX_CHOICES:,} choices. Use '*' or '[ab]'.")
    return done


def _segments(text: str) -> Segments:
    if re.search(r"[^/]\*\*|\*\*[^/]", text):
        raise ConfigurationError(f"In the pattern {text!r}, '**' must stand alone between slashes, as in '**/*.json'.")
    parts = re.sub(r"(/\*\*)+", "/**", "/" + _composed(text).removeprefix("./")).split("/")[1:]
    if {"", ".", ".."} & set(parts) or "\\" in text:
        raise ConfigurationError(f"The pattern {text!r} must name files below path, with '/' between folders.")
    return (*parts, "*") if parts[-1] == "**" else tuple(parts)


def _matcher(*segments: str) -> Matcher:
    match = re.compile("|".join(map(_expression, segments)) or "(?!)", _FLAGS).match
    return match if "".join(segments).isascii() else lambda name: match(_composed(name))


def _expression(segment: str) -> str:
    """
    Translate a segment into a regular expression.

    The expression refuses hidden names unless the segment itself looks hidden, as ".ready" does. Likewise, it refuses
    temporary names unless the segment looks temporary, as "*.part" does.
    """
    # No name with one of these suffixes is temporary, and that test would add a third to the time of a listing.
    has_data_suffix = segment.endswith((".json", ".yaml", ".yml", ".toml", ".csv", ".parquet"))
    unwanted = [_HIDDEN] if has_data_suffix else [_HIDDEN, _TEMPORARY]
    refusals = [f"(?!{kind})" for kind in unwanted if not re.match(kind, segment, _FLAGS)]
    return "".join(refusals) + fnmatch.translate(segment)


def _composed(text: str) -> str:
    """Join each accent to its letter. macOS stores the two apart."""
    return unicodedata.normalize("NFC", text)
