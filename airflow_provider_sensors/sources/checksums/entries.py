"""
Normalises the checksums that the parsers in ``formats/`` find, and gives each name of a manifest one result.

A name has a checksum to compare, or has none yet (as with "pending"), or is rejected with a reason (as with a damaged
digest). If a name has checksums of several algorithms, the longest counts. Two different checksums of the same
algorithm reject the name. The module also has the patterns for digests that the parsers share.
"""

from __future__ import annotations

import re
from collections import Counter
from types import NoneType
from typing import Any, NamedTuple

#: The algorithm that a hex checksum without a label is taken to be, by its number of digits.
USUAL = {
    8: "CRC32", 16: "XXH64", 32: "MD5", 40: "SHA1", 48: "TIGER", 56: "SHA224", 64: "SHA256", 96: "SHA384", 128: "SHA512"
}  # fmt: skip
DIGITS = {algorithm: digits for digits, algorithm in USUAL.items()}
#: The most characters in a name or a checksum.
MAX_TEXT = 4096

ALGORITHM = r"(?i:md[245]|sha[_-]?\d{1,3}(?:[_/-]?\d{3})?|blake[\w-]{1,6}|crc32c?|xxh\d{1,3}|r(?:ipe)?md-?160|sm3)"
HEX = "[0-9a-fA-F]"
_B64 = "[A-Za-z0-9+/_-]"
#: Base64 of 16, 20, 28, 32 or 64 bytes. The padding tells such a digest from an ordinary word.
_PADDED = rf"{_B64}{{22}}(?:==|{_B64}{{5}}=|{_B64}{{16}}==|{_B64}{{21}}=|{_B64}{{64}}==)"
#: A digest in Base64. After a label it needs no padding, as in a wheel's RECORD.
BASE64 = (
    rf"(?:(?:(?:{ALGORITHM}|h1)[:=-])?{_PADDED}|{ALGORITHM}[:=-]{_B64}{{43}}(?:{_B64}{{43}})?|sha384[:=-]{_B64}{{64}})"
)
#: One undamaged digest. It may end in "-12", as the ETag of an object that was uploaded in 12 parts does.
WHOLE_DIGEST = rf"(?:(?:{ALGORITHM}[:=_-])?(?:{HEX}{{8}}){{4,16}}(?:-\d+)?|{BASE64})"
#: Finds anything that looks like a digest, even a damaged digest. It shows that a line may have been meant as an entry.
DIGEST = (
    rf"(?:{HEX}{{20}}|(?<![^\W_])(?=[^\W_]{{0,23}}\d)[A-Za-z0-9]{{24}}|{_B64}{{22}}==?(?![\w=])"
    rf"|{ALGORITHM}[:=]{_B64}{{22}}|(?:\b{HEX}{{2,4}}[ :]{{1,2}}){{9}}|\b(?:{HEX}{{8}} ){{3}})"
)

#: A cell or JSON value that can only be a checksum: a whole digest, or a list of them.
CHECKSUM = rf"(?:[;,| ]*+{WHOLE_DIGEST}(?=[;,|]|$))++[;,|]*+"
is_checksum = re.compile(CHECKSUM).fullmatch
#: Matches the most common checksums, which need no further check.
is_plain_hex = re.compile(f"{HEX}{{32}}(?:{HEX}{{32}}|{HEX}{{8}})?").fullmatch
_LABELLED_HEX = re.compile(rf"(?:({ALGORITHM})[:=_-])?({HEX}+)")
_NO_CHECKSUM_YET = re.compile(r"(?i)[-:]*+(?:\?|n/a|na|nan|none|null|pending|tbd|todo|unknown)?[-:]*+")


class UnusualValue(NamedTuple):
    """
    A checksum that has weaker ones or whose length does not tell its algorithm, or why a line has no usable checksum.
    """

    checksum: str = ""
    algorithm: str = ""
    problem: str = ""
    #: The entry's other checksums, such as an MD5 beside a SHA-256.
    weaker: tuple[str, ...] = ()


#: What one line says about a name: its checksum, "" if it has no checksum yet, or an ``UnusualValue``.
Value = str | UnusualValue
#: What a parser returns: two lists of equal length, with the name and the value of each line. A name may be repeated.
Columns = tuple[list[str], list[Value]]


def value_of(text: str, label: str = "", is_digest: bool = False) -> Value:
    """
    Return a checksum as it is compared: hex in lower case and without its label, and anything else as written.

    :param label: The algorithm, if the line names it apart from the checksum.
    :param is_digest: If false, short text may be a version or a number, so its length is not checked.
    """
    if not label and is_plain_hex(text):
        return text.lower()
    text, algorithm = text.strip(), label
    if match := _LABELLED_HEX.fullmatch(text):
        text, algorithm = match[2].lower(), match[1] or label
    elif _NO_CHECKSUM_YET.fullmatch(text):
        return ""
    elif problem := _text_problem(text):
        return UnusualValue(problem=f"its checksum {problem}")
    algorithm = algorithm.upper().replace("SHA2-", "SHA").replace("-", "")
    if (is_digest or len(text) > 30) and _is_damaged(text, algorithm):
        return UnusualValue(problem=f"{text[:200]} is not a whole checksum")
    return UnusualValue(text, algorithm) if algorithm and algorithm != USUAL.get(len(text)) else text


def are_plain(checksums: list[Any]) -> bool:
    """Say whether all are lower-case hex of the usual lengths. Such checksums need not pass through ``value_of``."""
    other_characters = "".join(checksums).encode().translate(None, b"0123456789abcdef")
    return not other_characters and set(map(len, checksums)) <= USUAL.keys()


def _is_damaged(text: str, algorithm: str) -> bool:
    """Say whether a digest has the wrong length for its algorithm, or is hex but for a character or two."""
    other_characters = len(re.sub(f"{HEX}+", "", text))
    if not other_characters:
        return len(text) != DIGITS.get(algorithm, len(text)) if algorithm else len(text) not in USUAL
    if algorithm in DIGITS:  # Base64 needs two characters for every three hex digits.
        return len(text.rstrip("=")) != (DIGITS[algorithm] * 2 + 2) // 3
    return other_characters <= 2 and text.isalnum()


def _text_problem(text: str) -> str | None:
    if "\ufffd" in text:
        return "holds bytes that are not valid in the manifest's encoding; set encoding, for example to 'cp1252'"
    if "\0" in text:
        return "holds a NUL character"
    return f"is longer than {MAX_TEXT:,} characters" if len(text) > MAX_TEXT else None


def from_cells(names: list[Any], cells: list[Any]) -> Columns:
    """Return the entries of a table, of JSON or of a user's pattern, whose names and checksums may have any type."""
    if set(map(type, names + cells)) == {str} and all(names) and are_plain(cells):
        return names, cells
    found: Columns = [], []
    for name, cell in zip(names, cells, strict=True):
        if type(cell) in (str, int, NoneType):
            value = value_of(str(cell))  # The text "None" means that there is no checksum yet.
        else:
            value = UnusualValue(problem="what stands in the place of its checksum is not one")
        if name == "" or type(name) not in (str, int):
            if not re.search(DIGEST, str(cell)):
                continue
            name, value = cell, UnusualValue(problem="this checksum has no name")
        found[0].append(str(name))
        found[1].append(value)
    return found


def among_digests(cell: object) -> object:
    """
    Return a cell from a column of digests as it is, or False if it is other text, such as a total, a date or an error.

    ``from_cells`` rejects an entry whose cell is False.
    """
    text = str(cell).strip()
    return cell if (len(text) >= 32 and " " not in text) or is_checksum(text) or not value_of(text) else False


def checksum_in(value: Value) -> str:
    return value if isinstance(value, str) else value.checksum


def strongest(values: list[Value]) -> UnusualValue:
    """
    Return the longest of the checksums that one name has, with the others, or the reason why none can be used.

    All are empty if the name has no checksum yet.
    """
    by_algorithm: dict[str, str] = {}
    distinct = {UnusualValue(value) if isinstance(value, str) else value for value in values if value}
    every: set[str] = set()
    for checksum, label, problem, weaker in sorted(distinct):
        every.update(weaker, [checksum])
        if problem:
            return UnusualValue(problem=problem)
        algorithm = label or (USUAL.get(len(checksum), "") if _LABELLED_HEX.fullmatch(checksum) else "")
        if (other := by_algorithm.setdefault(algorithm, checksum)) != checksum:
            return UnusualValue(problem=f"it is listed with two different checksums, {other} and {checksum}")
    best = max(by_algorithm, key=lambda each: (len(by_algorithm[each]), each in DIGITS, each), default="")
    checksum = by_algorithm.get(best, "")
    return UnusualValue(checksum, best, weaker=tuple(sorted(every - {"", checksum})))


class Entries:
    """
    The entries of a manifest, from the name and the value on each of its lines. There must be at least one line.

    ``name in entries`` says whether the manifest lists the name, even without a usable checksum.

    :param weaker_cells: For a table with several columns of checksums, each row's cells in the weaker columns.
    """

    def __init__(self, names: list[str], values: list[Value], weaker_cells: dict[str, list[str]]) -> None:
        self._weaker_cells = weaker_cells
        all_names = "\n".join(names)  # One search of all names is much faster than a test of each.
        if "./" in all_names or ".\\" in all_names:
            names = [name[2:] if name[:2] in ("./", ".\\") and name[2:] else name for name in names]
        if "\ufffd" in all_names or "\0" in all_names or max(map(len, names)) > MAX_TEXT:
            for index, name in enumerate(names):
                if problem := _text_problem(name):
                    values[index] = UnusualValue(problem=f"its name {problem}")
        self.lines = len(names)
        #: The name on the last line that has one, and the checksums on the last two such lines.
        self.last_name, self.last_checksums = names[-1], list(map(checksum_in, values[-2:]))
        #: The checksum of each name that has a usable one. The loop below replaces or deletes each unusual value.
        self.checksums: dict[str, str] = dict(zip(names, values, strict=True))  # type: ignore[arg-type]
        #: Why each rejected name is rejected.
        self.problems: dict[str, str] = {}
        #: The other checksums of each unusual name.
        self._weaker: dict[str, tuple[str, ...]] = {}
        #: All the values of each name that is listed several times, has no checksum yet or has an ``UnusualValue``.
        self.unusual: dict[str, list[Value]] = {}
        if len(self.checksums) < len(names) or not all(values) or UnusualValue in set(map(type, values)):
            counts = Counter(names)
            for name, value in zip(names, values, strict=True):
                if counts[name] > 1 or not value or isinstance(value, UnusualValue):
                    self.unusual.setdefault(name, []).append(value)
        for name, its_values in self.unusual.items():
            self.checksums[name], _, problem, self._weaker[name] = strongest(its_values)
            if not self.checksums[name]:
                self.withhold(name, problem)

    def __contains__(self, name: str) -> bool:
        return name in self.checksums or name in self.unusual

    def lists_any(self, names: list[str]) -> bool:
        return any(name in self for name in names)

    def weaker(self, name: str) -> tuple[str, ...]:
        """Return the checksums that ``name`` has beside its strongest, on its lines or in its other columns."""
        if name not in self._weaker_cells or name not in self.checksums:
            return self._weaker.get(name, ())
        # A cell of the same length is left out. An ETag may be a new MD5 that its own column will show only later.
        in_columns = (checksum_in(value_of(cell)) for cell in self._weaker_cells[name])
        return tuple(each for each in in_columns if len(each) not in (0, len(self.checksums[name])))

    def withhold(self, name: str, problem: str) -> None:
        """Leave ``name`` listed but without a checksum. With a ``problem``, reject it too."""
        self.checksums.pop(name, None)
        self.unusual.setdefault(name, [])
        if problem:
            self.problems[name] = problem
