"""
Parses a checksum manifest that is a table: CSV, TSV, Markdown, or the output of hashdeep or R.

This module finds the delimiter and the header row, and ``columns.py`` chooses the columns. The first delimiter that
gives a column of checksums wins. ``reading.py`` also tries texts that may be no table at all, and goes on to other
forms if it gets None.
"""

from __future__ import annotations

import contextlib
import csv
import io
import re
from collections.abc import Iterator
from itertools import chain, islice

from airflow_provider_sensors.common.errors import PassingFault
from airflow_provider_sensors.sources.checksums.entries import DIGEST, Columns, from_cells, is_checksum, value_of
from airflow_provider_sensors.sources.checksums.formats import limits
from airflow_provider_sensors.sources.checksums.formats.columns import (
    SAMPLE_ROWS,
    Fields,
    Layout,
    Row,
    bare,
    is_checksum_heading,
)
from airflow_provider_sensors.sources.checksums.formats.lines import pass_over, refusal

#: Matches code, bold text or a link, as Markdown writes them. One of the three groups has the text.
MARKDOWN = r"`([^`\n]++)`|\*\*`?([^*`\n]++)`?\*\*|\[`?([^][`\n]++)`?\]\([^()\s]*+\)"
#: The header that R's write.table gives: quoted cells with spaces between them.
_R_HEADER = r'"[^"\n]*+"(?: "[^"\n]*+")++\n'
#: A number, a file's name or a digest.
_NOT_A_HEADING = re.compile(rf"^[\d.,]+$|\w\.[a-z\d]{{1,4}}$|{DIGEST}")


def read_table(text: str, fields: Fields, is_expected: bool) -> Columns | None:
    """
    Return the entries of ``text``, or None if it is not a table of checksums.

    :param is_expected: False while other forms may still be tried. Lines of only a name, a tab and a checksum then give
        None unless they have a header, so that a form in ``forms.py`` reads them.
    """
    for delimiter in " " if re.match(_R_HEADER, text) else "\t,;|":
        top: list[Row] = []
        with contextlib.suppress(csv.Error):  # If this is the right delimiter, the error comes again below.
            top.extend([cell.strip() for cell in row] for row in islice(_rows(text, delimiter), SAMPLE_ROWS))
        header = _header(top, fields.checksum)
        start = top.index(header) + 1 if header else 0
        filled = [row for row in top[start:] if any(row) and not row[0].startswith("#")]
        sample = [row for row in filled if len(row) > 1]
        is_list = (
            delimiter == "\t" and not (header or is_expected) and sum(map(_has_third_cell, sample)) * 2 <= len(sample)
        )
        if is_list or not sample or len(sample) * 2 < len(filled):
            continue
        if not (layout := Layout(header, sample, fields)).sums:
            continue
        for line in map(delimiter.join, top[:start]):
            if re.search(DIGEST, line) and not line.startswith("#"):
                raise refusal(line, "table")
            pass_over(line)
        limits.require_few(text, delimiter, limits.MAX_CELLS, "cells")
        try:
            names, cells = layout.read(filter(_is_data, islice(_rows(text, delimiter), start, None)))
        except csv.Error as error:
            raise PassingFault(f"a table that is cut off or damaged ({error})") from None
        return from_cells([name.strip() for name in names], cells)
    return None


def _rows(text: str, delimiter: str) -> Iterator[Row]:
    parts = limits.parts(text)
    if delimiter == "|":
        parts = (re.sub(rf"(?m)(?<![^|\n]) *+(?:{MARKDOWN}) *+(?=\||$)", r"\1\2\3", part) for part in parts)
    lines = chain.from_iterable(io.StringIO(part, newline="") for part in parts)
    if hashdeep := re.match("%%%% HASHDEEP.*\n(.*)", text):
        # hashdeep quotes nothing. The name comes last, and may hold commas.
        commas = hashdeep[1].count(",")
        return (line.removeprefix("%%%% ").rstrip("\n").split(delimiter, commas) for line in lines)
    # Without strict, a quote that is never closed would swallow the rows after it.
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)


def _has_third_cell(row: Row) -> bool:
    """Say whether a row has more than two cells. The URL after the checksum in a Pooch registry does not count."""
    return any(row[2:]) and "://" not in row[2]


def _is_data(row: Row) -> bool:
    """A row that starts with # is a comment, unless one of its cells is a checksum."""
    if row and row[0].startswith("#") and not any(map(is_checksum, row)):
        pass_over(" ".join(row))
        return False
    return True


def _header(top: list[Row], checksum_field: str | None) -> Row:
    """
    Return the header row among the first rows, or [] if there is none. A title may stand above the header.

    With ``checksum_field``, the header is the first row that has that heading. Otherwise it is the row with a heading
    such as "sha256" that is nearest above the first checksum, or failing that any row with such a heading.
    """
    rows = [row for row in top if sum(map(bool, row)) > 1]
    if checksum_field:
        return next((row for row in rows if bare(checksum_field) in map(bare, row)), [])
    first = next((row for row in rows if any(map(is_checksum, row))), [])
    above = rows[: rows.index(first)][::-1] if first else []
    for row in above + rows:
        if any(map(is_checksum_heading, row)) and not re.search(DIGEST, " ".join(row)):
            return row
    # The headings may be in unknown words. Such a header has a word in every cell, whereas an entry without a checksum
    # has an empty cell or a file's name.
    worded = (row for row in above if all(map(value_of, row)) and not any(map(_NOT_A_HEADING.search, row)))
    return next((row for row in worded if len(row) == len(first)), [])
