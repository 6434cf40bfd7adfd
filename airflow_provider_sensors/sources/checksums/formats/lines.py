"""
Parses a checksum manifest line by line, in a form of ``forms.FORMS`` or by the user's ``line_pattern``.

A damaged entry must not be lost unnoticed, so a "stray" line among entries raises ``ConfigurationError``. In a form, a
line is stray if it is no entry and ``Form.others`` does not allow it, or if its name seems to hold another digest. Most
forms allow comments and prose, which are skipped, with a warning if they hold 32 hex digits in a row. A line with a
word such as "pending" in the place of its checksum is an entry that has no checksum yet.

With ``line_pattern``, a line is stray if it holds a digest and does not match. A line that ``line_pattern`` matches
with no ``name`` is skipped without a warning, since the user asked for that.
"""

from __future__ import annotations

import functools
import logging
import re
from itertools import product
from typing import Any

from airflow_provider_sensors.common.errors import ConfigurationError
from airflow_provider_sensors.common.plain import one_line
from airflow_provider_sensors.sources.checksums.entries import (
    DIGEST,
    HEX,
    USUAL,
    Columns,
    Value,
    are_plain,
    from_cells,
    strongest,
    value_of,
)
from airflow_provider_sensors.sources.checksums.formats import limits
from airflow_provider_sensors.sources.checksums.formats.forms import FORMS, MD5SUM, TAG, Form

log = logging.getLogger(__name__)

PASS_A_PATTERN = (
    "pass line_pattern, a regular expression with the groups (?P<name>...) and (?P<checksum>...). "
    "To pass over lines that are not entries, start it with an alternative that has no groups, such as ^Commit:|"
)
#: Matches a digest inside a name. The line then has an unexpected column, or a lost line end has joined two entries.
_DIGEST_IN_NAME = (
    rf"{HEX}{{32}}[ \t\r\0]++\S|[ \t\0](?:\w{{2,9}}[:=])?(?:{HEX}{{32,}}+(?![./]|[_-]\D)|[\w+/]{{22,86}}==?(?!\S))"
)
#: md5sum writes any name as it is, so in its lines only a whole second entry is refused.
_ENTRY_IN_NAME = {MD5SUM: rf"{HEX}{{32}} [ *]\S", TAG: rf"\) ?= ?{HEX}{{32}}.*\("}
_HEX_TO_ZERO = bytes.maketrans(b"123456789abcdefABCDEF", b"0" * 21)
_HEX_IN_GROUPS = re.compile(rf"{HEX}{{2,8}}+(?:[\s:]++{HEX}{{2,8}}+)++")
_ESCAPES = {"n": "\n", "r": "\r", "\\": "\\"}


def read_lines(text: str, form_name: str) -> Columns:
    """
    Return the entries of ``text``, or empty columns if the text is not in this form at all.

    Raises ``ConfigurationError`` if the form accounts for some entries, but not for another line.
    """
    form = FORMS[form_name]
    names: list[str] = []
    values: list[Value] = []
    pending: list[str] = []
    for part in [form.prepare(text)] if form.spans_lines else limits.parts(text):
        (more_names, more_values), rest, stray = match_lines(part, form)
        if stray and (names or more_names):
            raise refusal(stray, form_name)
        if stray:  # The text is not in this form at all. It may be an error page.
            return [], []
        pass_over(rest)
        names += more_names
        values += more_values
        pending += filter(None, (_pending_name(line, form) for line in re.findall(".+", rest)))
    # The pending entries come first, because ``cutoff.py`` looks for the last line's checksum at the end.
    return pending + names, [""] * len(pending) + values


def match_lines(text: str, form: Form) -> tuple[Columns, str, str]:
    """Return the entries of ``text``, its other lines, and a line that ``form`` does not account for, or else ""."""
    names: list[str] = []
    values: list[Value] = []
    rest, stray = text, ""
    for entry in form.entries:
        # One split reads all lines, several times as fast as a match for each line. The split gives the text before the
        # first entry, then that entry's groups, then the text before the next entry, and so on.
        pattern = re.compile(rf"(?am)^[ \t]*+{entry}$")
        pieces, step = pattern.split(rest), pattern.groups + 1
        column = {group: pieces[index::step] for group, index in pattern.groupindex.items()}
        found, escaped, rest = column["name"], column.get("escaped", []), "".join(pieces[::step])
        stray = stray or _line_with_second_digest(text, "\n".join(found), entry)
        names += map(_unescaped, found, escaped) if any(escaped) else found
        values += _values(column["sum"], column.get("label") or [""] * len(found))
        if not rest.strip():
            break
    else:
        unknown = re.finditer(rf"(?am)^(?![ \t]*+$|(?:{form.others})$).+", rest)
        stray = next((line[0] for line in unknown if not _pending_name(line[0], form)), stray)
    return (list(map(form.decode, names)) if form.decode else names, values), rest, stray


def _pending_name(line: str, form: Form) -> str:
    """Return the name on a line that would be an entry if a word such as "pending" were a checksum, or else ""."""
    words = [word for word in re.finditer(r"[^\s:=]+", line) if not value_of(word[0])]
    if not words or re.search(DIGEST, line):
        return ""
    # Such a word may be a part of the name too. The checksum stands before or after all of the name, and is as long as
    # an MD5 or a CRC.
    for word, digits in product((words[0], words[-1]), (32, 8)):
        filled = line[: word.start()] + "0" * digits + line[word.end() :]
        (names, _), _, _ = match_lines(filled, form._replace(others=".*"))
        if names:
            return names[0]
    return ""


def _line_with_second_digest(text: str, names: str, entry: str) -> str:
    """
    Return the first line whose name seems to have swallowed another digest, or "". ``names`` has a name on each line.
    """
    may_hold_digest = "=" in names or _holds_long_hex(names)
    if match := may_hold_digest and re.search(_ENTRY_IN_NAME.get(entry, _DIGEST_IN_NAME), names):
        return next(line for line in text.split("\n") if match[0] in line)
    return ""


def _unescaped(name: str, escaped: str) -> str:
    return re.sub(r"\\([nr\\])", lambda match: _ESCAPES[match[1]], name) if escaped else name


def _values(sums: list[Any], labels: list[str]) -> list[Value]:
    """Return the value of each line. If all are plain hex that fits its label, they need no work line by line."""
    labels_fit = all(label in ("", USUAL.get(size)) for size, label in set(zip(map(len, sums), labels, strict=True)))
    return sums if labels_fit and are_plain(sums) else list(map(_value, sums, labels))


def _value(sums: str, label: str | None) -> Value:
    """Return the value of the ``sum`` group of one line."""
    if sums.isdecimal() and len(sums) <= 10 and not label:  # cksum and sum write a number of any length.
        return sums
    if _HEX_IN_GROUPS.fullmatch(sums):
        sums = re.sub(r"\W", "", sums)
    if " " not in sums and "\t" not in sums:
        return value_of(sums, label or "", is_digest=True)
    labelled = re.findall(r"(?:([\w/-]{2,15}):?(?: =)?\s++)?(\S+)", sums)
    return strongest([value_of(each, its_label, is_digest=True) for its_label, each in labelled])


def read_by_pattern(text: str, line_pattern: str) -> Columns:
    """
    Return the entries that a user's pattern finds.

    A line that the pattern matches with no ``name`` is skipped. So is a line that starts with "#", unless the pattern
    has a "#". If the pattern spells out a line feed, it may span lines, and must match from the start of a line.
    """
    pattern, spans_lines = re.compile(line_pattern, re.MULTILINE), re.search(r"\\n|\n", line_pattern)
    matches, stray, matched_to = [], "", 0
    for each in re.finditer(".+", text):
        if each.start() < matched_to:
            continue
        if (line := each[0]).lstrip().startswith("#") and "#" not in line_pattern:
            pass_over(line)
        elif match := pattern.match(text, each.start()) if spans_lines else pattern.search(line):
            matched_to = match.end() if spans_lines else 0
            if match["name"] is not None:
                matches.append(match.group("name", "checksum"))
        elif not stray and re.search(DIGEST, line):
            stray = line
    if matches and stray:
        raise ConfigurationError(
            f"a list with a digest on a line that line_pattern does not match: {quoted(stray)}. "
            "To pass such lines over, start it with an alternative that has no groups, such as ^Commit:|"
        )
    return from_cells([name for name, _ in matches], [checksum for _, checksum in matches])


def refusal(line: str, form_name: str = "") -> ConfigurationError:
    """Return the error for a line that the given form, or every form, does not account for."""
    where = f'in format="{form_name}" except for' if form_name else "in no known form, at"
    return ConfigurationError(f"{where} the line {quoted(line)}. If that line is not damaged, {PASS_A_PATTERN}")


def quoted(line: str) -> str:
    return f"'{one_line(line.strip(), 300)}'"


def pass_over(lines: str) -> None:
    """Log a warning if any of these lines, which are comments or headers, holds a checksum."""
    if _holds_long_hex(lines):
        _warn_once(next(filter(_holds_long_hex, lines.split("\n"))))


@functools.lru_cache
def _warn_once(line: str) -> None:
    log.warning("The manifest has a checksum in a comment or a header, which is not an entry: %s", quoted(line))


def _holds_long_hex(text: str) -> bool:
    """Say whether there are 32 hex digits in a row. A regular expression takes ten times as long."""
    return b"0" * 32 in text.encode().translate(_HEX_TO_ZERO)
