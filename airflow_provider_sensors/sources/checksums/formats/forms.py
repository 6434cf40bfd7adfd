"""
Defines the forms of a checksum manifest that is neither a table nor JSON.

A form is a layout of lines, such as md5sum's. Users name it in the argument ``format``, or ``detect.py`` recognises it,
and ``lines.py`` applies its patterns. A new form needs a row in ``FORMS``, its name in ``hook.Format``, and a row in
``WRITERS`` in ``test_forms.py``.

An entry's pattern matches whole lines, and has the groups ``name`` and ``sum`` (one or more digests, each perhaps with
a label). It may also have ``label`` (the algorithm) and ``escaped`` (the backslash by which md5sum marks a name with
escapes).
"""

from __future__ import annotations

import re
import shlex
from collections.abc import Callable
from typing import NamedTuple

from airflow_provider_sensors.sources.checksums.entries import ALGORITHM, BASE64, DIGEST, HEX
from airflow_provider_sensors.sources.checksums.formats import mtree

#: One digest, with or without a label.
SUM = rf"(?:{ALGORITHM}[:=_-]{HEX}{{8,256}}+(?![\w+/=-])|{HEX}{{20,256}}+(?![\w+/=-])|{BASE64})"
#: Several digests before a name.
_SUMS = rf"(?P<sum>{SUM}(?:[ \t]++{SUM}(?=[ \t]++\S)){{0,8}}+)"
#: Hex in groups, as gpg writes it for people to read.
_GROUPS = rf"{HEX}{{2,8}}+(?: ++{HEX}{{2,8}}+)*+"
#: The space between a checksum and a name, which may end in the star of binary mode.
_GAP = r"(?! \| )(?:[ \t]\*|[ \t]++)"
_END = r"[ \t]*+"
_NAME_LAST = rf"(?P<name>.*\S){_END}"
#: "Request id: 1f0c..." is prose, so a name that is followed by a colon must have no spaces.
_NAME_FIRST = r"(?P<name>\S+(?=:[ \t])|\S(?:.*?[^\s:=,;|])??)(?::|[ \t]++=)?[ \t]++"

#: A line as md5sum writes it. After "hex  " or "hex *", every character is the name's, unless a second digest follows.
MD5SUM = rf"(?P<escaped>\\)?(?P<sum>{HEX}{{32,128}}+) [ *](?!{HEX}{{32,}}+ [ *])(?P<name>.+)"
#: A line as md5sum --tag or OpenSSL writes it.
TAG = (
    rf"(?P<escaped>\\)?(?!(?i:size)\b)(?P<label>[\w/-]++) *+\((?P<name>.+)\) ?= ?"
    rf"(?P<sum>{HEX}{{8,256}}+|[\w+/-]{{20,}}+=?=?|(?:{HEX}{{2}}:)++{HEX}{{2}}){_END}"
)
_LIKE_MD5SUM = rf"(?P<escaped>\\)?{_SUMS}(?: [ *](?= ?\S)|{_GAP})(?P<name>.*\S.*)"
_START_OF_TAG = rf"{ALGORITHM} ?\(.+\) ?="
_LABELLED = rf"(?:{ALGORITHM}(?::|[ ]=)?[ \t]++)?{SUM}"
#: A name, its digests and perhaps a URL.
_POOCH = (
    rf"(?![#;]|{_START_OF_TAG}){_NAME_FIRST}(?P<sum>{_LABELLED}(?:[ \t]++{_LABELLED}){{0,8}})"
    rf"(?:[ \t]++\w+://\S+)?{_END}"
)
#: A line with two CRCs does not show which of them is the checksum.
_ONLY_ONE_CRC = rf"(?!.*?[ \t](?!\d{{8}}\b)(?:{HEX}{{8}}){{1,2}}[ \t]++\S)"
_SECTION_AND_PRIORITY = r"\S+ (?:required|important|standard|optional|extra|-) "

COMMENT = r"[ \t]*+[#;].*"
#: Matches a comment, or a line of other text. Such a line holds no digest, and does not start like an entry whose
#: digest has lost most of its digits.
_PROSE = rf"{COMMENT}|(?!{HEX}++ [ *]\S|(?=\d*+[a-fA-F]){HEX}{{8,}}+[ \t]++\S|{_START_OF_TAG}|.*?{DIGEST}).*"
#: The ports of the BSDs, and Red Hat's images, give each file's size on a line of its own.
_SIZE_OR_PROSE = rf"(?i:size) \(.+\) = \d++(?: bytes)?|\S+: \d++ bytes|{_PROSE}"


class Form(NamedTuple):
    #: The patterns for an entry. The first that matches a line reads it.
    entries: list[str]
    #: The pattern for the lines that may stand among the entries. Any other line that is not blank is an error.
    others: str = _PROSE
    #: If this pattern is set, the form is recognised by it alone. Only md5sum's lines, a table and the sign of an
    #: earlier form take precedence.
    sign: str = ""
    #: The form differs from an earlier form only in how names are spelled, so recognition does not try its patterns.
    #: ``detect._dialect`` may choose "bagit" or "checksum-first". The user must name any other dialect.
    is_dialect: bool = False
    #: Ordinary text, such as an error page, can look like this form. Unless the form has a ``sign``, it is recognised
    #: only if no other form fits. ``../scan.py`` also distrusts a short manifest that has changed to such a form.
    is_loose: bool = False
    #: An entry may take several lines, so the text is read at once and not in ``limits.parts``.
    spans_lines: bool = False
    #: Turns a name as it is written into the file's name.
    decode: Callable[[str], str] | None = None
    #: Rewrites the text before it is matched, if a pattern alone cannot read it. It is used only with ``spans_lines``.
    prepare: Callable[[str], str] = str


def _percent_decoded(name: str) -> str:
    """Decode the three characters that BagIt (RFC 8493) encodes."""
    return re.sub("(?i)%(0a|0d|25)", lambda match: chr(int(match[1], 16)), name) if "%" in name else name


def _shell_word(name: str) -> str:
    """Pooch splits a line as a shell does. A name that would not be one word there is kept as written."""
    try:
        (word,) = shlex.split(name)
    except ValueError:
        return name
    return word or name


def _unquoted(name: str) -> str:
    """Undo only obvious quoting. Any other backslash or quote is more likely a Windows path's, or an apostrophe."""
    return _shell_word(name) if name[0] in "\"'" or "\\ " in name else name


#: Recognition tries md5sum's own lines, then a table, then the forms with a ``sign``, and then the other forms.
#: The last two steps follow the order below.
FORMS = {
    "debian": Form(
        [rf"(?P<sum>{HEX}{{20,256}}+) ++\d++ ++(?:{_SECTION_AND_PRIORITY})?{_NAME_LAST}"],
        others=rf"[\w-]++:.*| (?!\w++ ++\d++ |\w{{16}}).*|(?! )(?:{_PROSE})",
        sign=r":[ ]*\n [0-9a-f]{32,128}+ ++\d++(?: |$)",
    ),
    "gentoo": Form(
        [rf"[A-Z]++ (?P<name>\S++) \d++ (?P<sum>\w++ {HEX}{{20,}}+(?: \w++ {HEX}{{20,}}+)*+){_END}"],
        sign=rf"^(?:DIST|AUX|EBUILD|MISC|DATA|MANIFEST) \S++ \d++ \w++ {HEX}{{20}}",
    ),
    "mtree": Form(
        [r"(?P<name>[^\s#]\S*+)\t(?P<sum>.*)"],
        others=COMMENT,
        sign=r"\A#mtree|^/set \w+=|^[^\s#]++ ++(?:\w++=\S++ ++)*(?:type=(?:file|dir)\b|size=\d|\w+digest=)",
        spans_lines=True,
        decode=mtree.decode_name,
        prepare=mtree.flatten,
    ),
    "certutil": Form(
        [rf"(?P<label>\w++) hash of (?:file )?(?P<name>.+):{_END}\n(?P<sum>{HEX}{{20,}}+|{_GROUPS}){_END}"],
        others=rf"(?!\w++ hash of )(?:{_PROSE})",
        sign=r"^\w++ hash of .+:[ ]*\n",
        spans_lines=True,
    ),
    "gpg": Form(
        [rf"^(?P<name>.+):\s++(?:(?P<label>\w++) = )?(?P<sum>{_GROUPS}(?: *+\n *+{_GROUPS}(?= *+$))*+){_END}"],
        others=COMMENT,
        sign=rf"^[^#\n].*:\s++(?:\w++ = )?(?:(?:{HEX}{{8}}\s++){{3}}|(?:{HEX}{{2,4}}\s++){{7}}){HEX}",
        spans_lines=True,
    ),
    # One digest with no name. The manifest is named after the file.
    "bare": Form([rf"(?P<name>)(?P<sum>{SUM}){_END}"], COMMENT, sign=rf"\A\s*+(?={SUM}\s*+\Z)\S{{24}}", is_loose=True),
    "bsd": Form([TAG], _SIZE_OR_PROSE),
    "gnu": Form([MD5SUM, _LIKE_MD5SUM, TAG], _SIZE_OR_PROSE),
    "bagit": Form([rf"{_SUMS}[ \t]++\*?(?P<name>.+)"], is_dialect=True, decode=_percent_decoded),
    "shasum": Form([rf"(?P<escaped>\\)?{_SUMS} [ *U^?](?P<name>.+)"], is_dialect=True),
    "checksum-first": Form([rf"{_SUMS}{_GAP}{_NAME_LAST}"], is_dialect=True),
    # PowerShell cuts a long path short with dots, or wraps it onto an indented line. Both are refused.
    "label-first": Form(
        [rf"(?P<label>{ALGORITHM}):?[ \t]++(?P<sum>{SUM}){_GAP}(?P<name>.*\S)(?<!\.\.\.)(?<!…){_END}"],
        others=rf"(?![ ]{{16}})(?:{_PROSE})",
    ),
    "size-first": Form([rf"\d{{1,19}}+[ \t]++{_SUMS}{_GAP}{_NAME_LAST}"]),
    # "#1.laz" may be a name, so a comment that holds a digest must start with "# ".
    "name-first": Form(
        [_POOCH],
        others=rf"[ \t]*+#++\s.*|(?!.*?{DIGEST}|\S+\.\S+[ \t]++{HEX}++$).*",
        is_loose=True,
        decode=_unquoted,
    ),
    "pooch": Form([_POOCH], COMMENT, is_dialect=True, decode=_shell_word),
    "sfv": Form([rf"(?!;|#++\s){_ONLY_ONE_CRC}{_NAME_FIRST}(?P<sum>{HEX}{{8}}){_END}"], COMMENT, is_loose=True),
    "crc": Form([rf"{_ONLY_ONE_CRC}(?P<sum>{HEX}{{16}}|{HEX}{{8}}){_GAP}{_NAME_LAST}"], COMMENT, is_loose=True),
    # A decimal checksum, a size and a name.
    "cksum": Form([r"(?P<sum>\d{1,10}+)[ \t]++\d++[ \t](?P<name>.*\S.*)"], COMMENT, is_loose=True),
}
