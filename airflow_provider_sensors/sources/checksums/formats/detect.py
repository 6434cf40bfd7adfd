"""
Recognises which of the line layouts in ``forms.FORMS`` a checksum manifest has, when the user gives no ``format``.

``reading.py`` tries ``md5sum_form``, then a table, then ``form_by_sign``, and then ``other_form``. Each function gets
``top``, the text's first mebibyte, and returns a key of ``FORMS`` or None. Where two readings are possible, as when a
size may be a column or a part of the name, the module does not guess. It raises a ``ConfigurationError`` that asks for
``format`` or ``line_pattern``.
"""

from __future__ import annotations

import re

from airflow_provider_sensors.common.errors import ConfigurationError
from airflow_provider_sensors.sources.checksums.entries import ALGORITHM, DIGEST, HEX, Columns
from airflow_provider_sensors.sources.checksums.formats.forms import COMMENT, FORMS, MD5SUM, SUM, TAG, Form
from airflow_provider_sensors.sources.checksums.formats.lines import PASS_A_PATTERN, match_lines, quoted, refusal
from airflow_provider_sensors.sources.checksums.formats.tables import MARKDOWN

#: A line that is neither blank nor a comment.
CONTENT = re.compile(r"(?m)^[ \t]*+[^#;\s].*")
_EXTENSION = r"\.[A-Za-z]\w*+"
_DATE = r"(?:19|20)\d\d(?:0[1-9]|1[0-2])[0-3]\d(?:\d\d)?"

# The patterns below are searched for in names. Each suggests that the name has swallowed another column.
_SIZE_OR_DATE = r"\d[\d.,:/TZ+-]*+[kKMGT]?i?B?"
#: The first or last word is a number, or the last word is a digest or a URL.
_OUTER_COLUMN = rf"^\s*+{_SIZE_OR_DATE}(?:\s|$)|\s(?:{_SIZE_OR_DATE}|{SUM}|\w+://\S+)$"
_LABEL = rf"(?<![^\s(\[])(?:[a-z]+[_-])?(?:{ALGORITHM}|hash|checksum|digest)(?:[_-]?(?:sum|digest|hash))?(?![^\s):\]])"
#: The name holds a wide gap, a URL or the name of an algorithm, or it is a digest or Markdown.
_NOT_PLAIN = rf"\t.|\s\s\S|\s\w+://|(?i:{_LABEL})|^(?:{SUM}|{MARKDOWN})$"
#: More words follow a file's extension or a URL.
_WORDS_AFTER_FILE = rf"(?:{_EXTENSION}|://\S++)\s++\S"
#: A size, a date, a CRC or a bullet comes before other words. A number such as the 01 in "01 Intro.mp3" is not a size.
_NUMBER_BEFORE_WORDS = rf"(?<!\S)(?!0\d+\s)(?:{_SIZE_OR_DATE}|{HEX}{{8}})\s++\S|^[^\w\s]\s|^\s"

#: A line with a tab or an equals sign beside its checksum. All the rest of such a line is the name.
_SET_APART = rf"(?m)^.*?(?:{HEX}{{8}}\t|(?:\S[ ]*+\t| = )(?:{ALGORITHM}:)?[\w+/]{{8}})"


def md5sum_form(top: str, file_name: str) -> str | None:
    """Return the form of a text that holds only comments and the lines of ``md5sum``, with or without ``--tag``."""
    for form_name, entry in (("gnu", MD5SUM), ("bsd", TAG)):
        columns, _, stray = match_lines(top, Form([entry], COMMENT))
        if columns[0] and not stray and not _hides_a_column(form_name, columns[0], top):
            return _dialect(form_name, columns, top, file_name)
    return None


def form_by_sign(top: str) -> str | None:
    """Return the first form whose ``sign``, a pattern that is typical of that form, is found in the text."""
    return next((name for name, form in FORMS.items() if form.sign and re.search(f"(?am){form.sign}", top)), None)


def other_form(top: str, file_name: str) -> str | None:
    """
    Return the form that accounts for every line, or None if the text is not a list in any form.

    The first fitting form that is not loose wins. A loose form wins only if it alone fits. Raises
    ``ConfigurationError`` if the choice is unclear, or if a form fits only some of the lines.
    """
    content = CONTENT.findall(top) or [top]
    fitting: dict[str, Columns] = {}
    # The forms that fit every line, but whose names seem to hold another column.
    doubted: list[str] = []
    # For each form that fits only some lines: how many lines it fits, the first line that it does not, and its name.
    near_misses = []
    for form_name, form in FORMS.items():
        if form.sign or form.is_dialect:
            continue
        columns, _, stray = match_lines(top, form)
        if not (names := columns[0]) or (form.is_loose and _is_prose(names, len(content))):
            continue
        if stray:
            near_misses.append((len(names), stray, form_name))
        elif _hides_a_column(form_name, names, top):
            doubted.append(form_name)
        elif form.is_loose:
            fitting[form_name] = columns
        else:
            return _dialect(form_name, columns, top, file_name)
    if len(fitting) == 1 and all(FORMS[each].is_loose for each in doubted):
        return _unless_a_notice(*fitting.popitem(), content[0])
    if possible := [*doubted, *fitting]:
        line = next(filter(re.compile(DIGEST).search, content), content[0])
        choices = " or ".join(f'format="{each}"' for each in possible)
        raise ConfigurationError(
            f"a list that can be read in two ways: in {quoted(line)}, what seems a size, a date, a label, a mark or "
            f"padding may be part of the name. If it is, pass {choices}. If not, {PASS_A_PATTERN}"
        )
    if near_misses:
        raise refusal(*max(near_misses)[1:])
    return None


def _is_prose(names: list[str], lines: int) -> bool:
    """
    Say whether a loose form has matched too few of the text's ``lines`` for the text to be a manifest.

    If any name has a dot or a slash, as a path does, half of the lines are enough. Otherwise all lines must match,
    because names such as "RequestId" may be the fields of an error page.
    """
    return len(names) < (lines / 2 if re.search("[./]", "".join(names)) else lines)


def _unless_a_notice(form_name: str, columns: Columns, line: str) -> str | None:
    """
    Return ``form_name``, unless this loose form may have matched a message that is no manifest.

    Return None if every checksum looks like a date. Raise ``ConfigurationError`` for a single entry such as "build
    12345678", which reads like a sentence and does not clearly name a file.
    """
    (name, *others), values = columns
    if all(re.fullmatch(_DATE, str(value)) for value in values):
        return None
    is_sentence = " " in name or f"{name}:" in line or str(values[0]).isdecimal()
    if is_sentence and not others and not re.search(rf"{_EXTENSION}|\.7z|/", name):
        raise ConfigurationError(
            f'a notice or a single entry, {quoted(line)}. If it is an entry, pass format="{form_name}"'
        )
    return form_name


def _dialect(form_name: str, columns: Columns, top: str, file_name: str) -> str:
    """Tell GNU's form from its dialects. Any other form is returned as it is."""
    if form_name != "gnu":
        return form_name
    names, values = columns
    if len(re.findall(r"(?m)^\S++ [U^?]", top)) == len(names) > 1:
        raise ConfigurationError(
            f"a list that can be read in two ways: the first letter of {quoted(names[0])} may be a mode of shasum. "
            'If it is, pass format="shasum". If not, pass format="gnu"'
        )
    indented = [name[0] == " " for name in names]
    # If the checksums differ in length, only the shorter ones may be padded.
    is_padded = all(indented) or (any(indented) and len(set(map(len, values))) > 1)
    if is_padded or (len(names) > 1 and all(name[-1] in " \t" for name in names)):
        return "checksum-first"
    return "bagit" if re.fullmatch(r"(?:tag)?manifest-\w+\.txt", file_name) else "gnu"


def _hides_a_column(form_name: str, names: list[str], top: str) -> bool:
    """Say whether every name seems to hold another column, such as a size."""

    def is_on_every_line(pattern: str) -> bool:
        return len(re.findall(pattern, top)) >= len(names)

    if form_name == "bsd":
        return False
    if all(name[0] == " " for name in names):
        names = [name.strip() for name in names]
    elif form_name == "gnu" and is_on_every_line(r"(?m)^[ \t]*+\S++ [ *]"):
        # md5sum writes any name as it is, so its lines are doubted only if they have a column that is lined up.
        is_lined_up = len(names) > 1 and re.search(r"(?m)^ |  |\t", "\n".join(names))
        return all(re.search(_OUTER_COLUMN, name) for name in names) and bool(is_lined_up)
    signs = [_NOT_PLAIN]
    if not is_on_every_line(_SET_APART):
        signs += [_WORDS_AFTER_FILE, r"\s$" if form_name in ("sfv", "cksum") else _NUMBER_BEFORE_WORDS]
        # If one name ends in words after its extension, then a second word in any other name is a column too.
        if any(re.search(_WORDS_AFTER_FILE, name) and not re.search(rf"{_EXTENSION}$", name) for name in names):
            signs.append(r"\s\S")
    return all(map(re.compile("|".join(signs)).search, names))
