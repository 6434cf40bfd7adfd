"""
Parses one YAML 1.2 document into JSON values for ``parsing.py``, and refuses repeated keys and excessive aliases.

Left alone, ``fast_yaml`` would turn the code ``01234`` into 1234 and the key ``1.10`` into 1.1, and drop a tag such as
``!include``. So such words get a random prefix, called a mark, before the text is parsed. A marked code or key stays a
string, and a marked tag makes the parser fail. Afterwards, the marks are taken out of every string.
"""

from __future__ import annotations

import re
import uuid
from typing import Any

import fast_yaml
from fast_yaml import lint

from airflow_provider_sensors.sources.files.request.errors import BadRequest

_MARK = f"m{uuid.uuid4().hex[:12]}"
#: Before a real tag, this mark is an undeclared tag handle, which the parser refuses. Within a string or a comment, the
#: mark is only text.
_TAG_MARK = f"!{_MARK}!"
#: The parser wants a space in ``key:<tab>value``, though YAML does not. This mark supplies the space. Its random run
#: of spaces and tabs lets it be found and removed if it lands within a string.
_SPACE_MARK = " " + f"{uuid.uuid4().int:b}"[-48:].replace("0", " ").replace("1", "\t")
#: These two patterns match where an unquoted word can start and end.
_START = r"""(?:(?<![^\s\[{,])|(?<=["']:))"""
_END = r"(?![^\s,\]}])"
#: The standard tags, such as ``!!str``, that are allowed.
_KINDS = "(?:str|timestamp|null|bool|int|float|map|seq)"
# YAML 1.2's numbers, but for those with a leading zero.
_NUMBER = r"0o[0-7]+|0x[0-9a-fA-F]+|[-+]?(?:0|[1-9][0-9]*+)(?:\.[0-9]*+)?(?:[eE][-+]?[0-9]+)?"
#: A word that the parser may read as a number, a boolean or null.
_CONSTANT = r"[-+]?\.?[0-9][\w.+-]*+|(?i:null|true|false)|~"
#: A word that starts like a number but does not match ``_NUMBER``, such as ``01234``.
_CODE = rf"(?!(?:{_NUMBER}){_END})[-+]?[0-9][\w.+-]*+{_END}"
#: A constant that is the key of a mapping, as in ``1.10: x`` or ``? 1.10``.
_KEY = rf"(?:{_CONSTANT})[ \t]*+:{_END}|(?<=\? )(?:{_CONSTANT}){_END}"
_STAYS_TEXT = re.compile(rf"{_START}(?={_CODE}|{_KEY})")
_UNKNOWN_TAG = re.compile(rf"{_START}(?<!%TAG )(?=!)(?!(?:!|!!{_KINDS}|!<tag:yaml\.org,2002:{_KINDS}>){_END})")
#: The parser limits aliases in bytes, and counts up to this many for a value. So the parser gets ``max_size`` times
#: this number as a rough limit, and ``_Unmarked`` applies the exact limit.
_BYTES_PER_VALUE = 128
# Only the linter sees a repeated key. These style rules are turned off, because their findings would waste memory.
_STYLE = (
    "braces brackets colons commas comments comments-indentation empty-lines empty-values float-values hyphens "
    "indentation key-ordering line-length octal-values quoted-strings trailing-whitespace truthy"
)
_LINTER = lint.Linter(lint.LintConfig(disabled_rules=_STYLE.split(), max_alias_bytes=1 << 30, max_scan_ahead=1 << 30))


def load(text: str, max_size: int) -> Any:
    """
    Return the one document in ``text``.

    :param max_size: The most characters that aliases may add.
    :raises ValueError: If the text is not YAML.
    """
    text = re.sub(r":(?=\t+[\w-])", f":{_SPACE_MARK}", text)
    marked = _UNKNOWN_TAG.sub(_TAG_MARK, _STAYS_TEXT.sub(_MARK, text))
    try:
        documents = _documents(marked, max_size)
    except ValueError as error:
        _documents(text, max_size)  # If the text itself is broken, this raises an error with the right column.
        # The text parses without its marks, so the error came from a marked tag.
        line = re.search(r" at line \d+", str(error))
        raise BadRequest(f"the tag{line[0] if line else ''} has no meaning in JSON") from None
    if len(documents) > 1:
        raise BadRequest(f"it holds {len(documents)} YAML documents; put each in a file of its own, or in one list")
    # The word "disable" is marked, because a comment in the file could otherwise turn the linter's rule off.
    for finding in _LINTER.lint(marked.replace("disable", f"{_MARK}disable")):
        if finding.code == "duplicate-key":
            raise BadRequest(f"a key appears twice, again at line {finding.span.start.line}: {_bare(finding.message)}")
    return _Unmarked(len(text), max_size).value(documents[0]) if documents else None


def _documents(text: str, max_size: int) -> list[Any]:
    try:
        found = fast_yaml.safe_load_all(text, max_alias_bytes=max_size * _BYTES_PER_VALUE, max_scan_ahead=1 << 30)
        return [document for document in found if document is not None]
    except ValueError as error:
        raise ValueError(re.sub(r"^(?:YAML \w+ error: )+", "", str(error))) from None


def _bare(text: str) -> str:
    return text.replace(_TAG_MARK, "").replace(_MARK, "").replace(_SPACE_MARK, "")


class _Unmarked:
    """Copies a value without its marks. It refuses a value that aliases have made too much larger than its text."""

    def __init__(self, written: int, max_size: int) -> None:
        self._left, self._max_size = written + max_size, max_size

    def value(self, value: Any) -> Any:
        if isinstance(value, str):
            value = _bare(value)
            self._left -= len(value)
        self._left -= 1
        if self._left < 0:
            raise BadRequest(f"its aliases make it larger than {self._max_size:,} bytes")
        if isinstance(value, list):
            return [self.value(inner) for inner in value]
        return self._mapping(value) if isinstance(value, dict) else value

    def _mapping(self, marked: dict[Any, Any]) -> dict[Any, Any]:
        mapping = {}
        for key, inner in marked.items():
            if (key := self.value(key)) in mapping:
                raise BadRequest(f"the key {key!r} appears twice")
            mapping[key] = self.value(inner)
        return mapping
