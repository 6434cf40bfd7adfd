"""
Chooses the columns of a manifest's table that hold the name and the checksum, and reads them from each row.

``tables.py`` uses this for delimited text, and ``records.py`` for a list of JSON objects. The user's ``name_field`` and
``checksum_field`` decide first, then the heading that had the names last time, then the headings, and then the cells of
the first rows. If the choice is unclear, or a row's cells seem to have shifted, the module raises
``ConfigurationError`` and does not guess.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import islice, zip_longest
from statistics import mode

from airflow_provider_sensors.common.errors import ConfigurationError
from airflow_provider_sensors.common.plain import one_line
from airflow_provider_sensors.sources.checksums.entries import (
    ALGORITHM,
    CHECKSUM,
    DIGEST,
    DIGITS,
    WHOLE_DIGEST,
    among_digests,
    is_checksum,
    is_plain_hex,
    value_of,
)
from airflow_provider_sensors.sources.checksums.formats import limits
from airflow_provider_sensors.sources.checksums.formats.lines import refusal

Row = list[str]
#: The columns are chosen by this many rows from the top.
SAMPLE_ROWS = 200

# Headings are compared without case, spaces and punctuation.
_SUM_WORD = "(?:(?:check)?sum|hash|digest|etag)?"
_CHECKSUM_HEADING = rf"(?:file|content)?(?:{_SUM_WORD}{ALGORITHM}{_SUM_WORD}|checksum|hash|digest|etag)"
#: The headings of a column of names. An earlier pattern wins over a later pattern.
NAME_HEADINGS = ("(relative|full|file)?path|file(name)?", "name", "key|ur[il]|href")
#: A file's name with its extension. An e-mail address or a number does not match.
_FILE = r"^(?=.*[^\W\d])[^@;]*\w\.(?:[A-Za-z]\w{0,7}|7z)$"
_is_label = re.compile(ALGORITHM).fullmatch
_DIGEST_AS_WORD = rf"(?<![\w.-]){WHOLE_DIGEST}(?![\w.-])"


def bare(heading: str) -> str:
    """Return a heading as it is compared: in lower case, and without spaces and punctuation."""
    return re.sub(r"[\W_]", "", heading.casefold())


def is_checksum_heading(cell: str) -> bool:
    return len(cell) < 32 and bool(re.fullmatch(_CHECKSUM_HEADING, bare(cell)))


@dataclass
class Fields:
    """Says where a table or JSON has its names and checksums, for one reading of a manifest."""

    #: The user's ``name_field`` and ``checksum_field``.
    name: str | None
    checksum: str | None
    #: The heading that had the names last time, or "". ``Layout`` replaces it with the heading that it chooses.
    name_heading: str
    #: If a table has several columns of checksums, ``Layout`` stores here each row's cells in the weaker columns.
    weaker_cells: dict[str, list[str]] = field(default_factory=dict)


class Layout:
    """
    Which columns of one table hold the name and the checksums.

    ``name`` and ``sums`` are indexes of columns. If ``sums`` is empty, the rows are not a manifest and ``name`` is not
    set.

    :param header: The headings. It is empty for a table without a header row.
    :param sample: The first rows below the header.
    """

    def __init__(self, header: Row, sample: list[Row], fields: Fields) -> None:
        self._fields = fields
        self._header = header or [f"column {number + 1}" for number in range(mode(map(len, sample)))]
        limits.require_at_most(limits.MAX_COLUMNS, len(self._header), "columns")
        columns = islice(zip_longest(self._header, *sample, fillvalue=""), len(self._header))
        filled = [list(filter(value_of, cells)) for _, *cells in columns]
        #: The filled cells of each column of the sample. A column that only names the algorithm is left out.
        self._cells = {i: cells for i, cells in enumerate(filled) if not (cells and all(map(_is_label, cells)))}
        self._half = len(sample) / 2
        digests = self._holding(f"^{CHECKSUM}$")
        #: The columns of checksums, with the strongest first.
        self.sums = self._named(fields.checksum) if fields.checksum else self._recognised_sums(digests)
        if not header:  # Then only digests show that a text with a comma in it is a table.
            self.sums = [i for i in self.sums if i in digests]
        if self.sums:
            found = self._named(fields.name) if fields.name else self._recognised_names(digests, fields.name_heading)
            if len(found) != 1:
                raise self._unclear(
                    f"with no column {fields.name!r}" if fields.name else "whose column of names is not clear",
                    "Set name_field",
                )
            self.name = found[0]
            fields.name_heading = self._header[self.name]

    def _holding(self, pattern: str, more_than: float = 0) -> list[int]:
        """Return the columns in which ``pattern`` is found in more than the given number of cells."""
        search = re.compile(pattern).search
        return [i for i, cells in self._cells.items() if len(list(filter(search, cells))) > more_than]

    def _headed(self, pattern: str) -> list[int]:
        return [i for i in self._cells if re.fullmatch(pattern, bare(self._header[i]))]

    def _named(self, field: str) -> list[int]:
        return [self._header.index(field)] if field in self._header else self._headed(bare(field))[:1]

    def _unclear(self, what: str, advice: str) -> ConfigurationError:
        return ConfigurationError(f"a table {what} (its columns: {one_line(repr(self._header), 300)}). {advice}")

    def _recognised_sums(self, digests: list[int]) -> list[int]:
        """Return the columns whose headings mean a checksum, or else the only column that holds digests."""
        known = self._headed(_CHECKSUM_HEADING)
        # A row may list a second file: under a heading such as "md5_2", or with its name between two checksums.
        numbered = set(self._headed(rf".*\d{ALGORITHM}|{_CHECKSUM_HEADING}\d")) - set(known)
        files = self._holding(_FILE, self._half)
        between = [i for i in files[1:] if known and known[0] < i < max(digests, default=0)]
        if (numbered or between) if known else len(digests) > 1:
            raise self._unclear(
                "with several columns of checksums",
                "Set checksum_field. If they are of different files, set name_field too, in a sensor for each",
            )
        return sorted(known, key=self._weakness) or digests

    def _weakness(self, column: int) -> tuple[bool, int]:
        """
        Return a key that sorts the strongest column of checksums first, and an ETag last.

        The algorithm in the heading counts before the length of the cells, so that the order stays the same while an
        empty column fills.
        """
        heading = bare(self._header[column]).upper()
        longest = max(map(len, self._cells[column]), default=0)
        return "ETAG" in heading, -next((DIGITS[each] for each in DIGITS if each in heading), longest)

    def _recognised_names(self, digests: list[int], last_heading: str) -> list[int]:
        """
        Return the columns that may hold the names. The caller needs exactly one.

        ``last_heading`` decides first, so that a new column cannot rename the entries. Then a heading that means a name
        decides, then cells that look like files' names, and then cells with letters.
        """
        if last_heading and last_heading in self._header:
            return [self._header.index(last_heading)]
        others = [i for i in self._cells if i not in self.sums + digests + self._headed("(file)?size|bytes")]
        by_cells = (self._holding(_FILE, self._half), self._holding(r"[^\W\d_]"))
        guesses = [*map(self._headed, NAME_HEADINGS), *([i for i in found if i in others] for found in by_cells)]
        return next(filter(None, guesses), others)

    def read(self, rows: Iterable[Row]) -> tuple[list[str], list[object]]:
        """Return the name in each row, and the row's cell from the strongest column of checksums that is filled."""
        (best, *weaker), width = self.sums, len(self._header)
        # If at least half of a column's cells are digests, other text in it is not a checksum.
        holds_digests = best in self._holding(f"^{CHECKSUM}$", (len(self._cells.get(best, ())) - 1) / 2)
        # In these columns, a digest does not show that a row has shifted. They include any column of ids that look like
        # digests.
        expected = self.sums + self._holding(DIGEST, self._half)
        names: list[str] = []
        cells: list[object] = []
        for row in rows:
            if len(row) == width and is_plain_hex(row[best]):
                names.append(row[self.name])
                cells.append(row[best])
                if weaker:
                    self._fields.weaker_cells[row[self.name].removeprefix("./")] = [row[i] for i in weaker]
            elif (stripped := [cell.strip() for cell in row]) != self._header:  # A header may be repeated.
                padded = stripped + [""] * width
                cell = next(filter(value_of, (padded[i] for i in self.sums)), "")
                self._require_in_place(stripped, cell, expected)
                names.append(row[self.name] if self.name < len(row) else "")
                cells.append(among_digests(cell) if holds_digests and cell == padded[best] else cell)
        return names, cells

    def _require_in_place(self, row: Row, checksum: str, expected: list[int]) -> None:
        """Refuse a row whose cells have moved, and the header of a second table."""
        extra, digest = row[len(self._header) :], DIGEST
        # A name after the checksums may have been split at a delimiter that was not quoted.
        is_name_split = any(extra) and self.name > max(self.sums)
        suspects = extra if is_checksum(checksum) else row
        if suspects and len(row) == len(self._header):  # The row may have no checksum yet, and any name.
            suspects, digest = [cell for i, cell in enumerate(row) if i not in expected], _DIGEST_AS_WORD
        if is_name_split or is_checksum_heading(checksum) or re.search(digest, "\n".join(suspects)):
            raise refusal(",".join(row), "table")
