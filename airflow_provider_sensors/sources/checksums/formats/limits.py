"""
Limits the lines, columns, cells and JSON values of a checksum manifest, to bound the memory that parsing takes.

``max_manifest_bytes`` alone cannot do that, since two bytes of text can make a Python object. The parsers raise
``ConfigurationError`` beyond a limit, and users cannot change the limits.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

from airflow_provider_sensors.common.errors import ConfigurationError

#: The most lines in a text. It is also the most objects, and the most records, in JSON.
MAX_LINES = 10_000_000
MAX_LINE_LENGTH = 1 << 20
MAX_COLUMNS = 1_000
MAX_CELLS = 100_000_000
#: The most values in JSON that has to be loaded whole.
MAX_VALUES = 30_000_000


def require_at_most(most: int, count: int, what: str) -> None:
    if count > most:
        raise ConfigurationError(f"too large: it has more than {most:,} {what}")


def require_few(text: str, marks: str, most: int, what: str) -> None:
    """
    Refuse a text that holds more than ``most`` of the characters in ``marks``, as a cheap estimate of its shape.

    :param what: What those characters stand for, such as "lines" for line feeds. The message uses it.
    """
    if len(text) > most:
        require_at_most(most, sum(map(text.count, marks)), what)


def parts(text: str) -> Iterator[str]:
    """
    Yield ``text`` in parts of whole lines, each of at most ``MAX_LINE_LENGTH`` characters. Refuse a longer line.

    A last line without a line end is a part of its own.
    """
    for match in re.finditer(rf"(?s).{{0,{MAX_LINE_LENGTH - 1}}}\n|.+", text):
        require_at_most(MAX_LINE_LENGTH, len(match[0]), "characters in a line")
        yield match[0]
