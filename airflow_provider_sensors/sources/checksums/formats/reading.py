"""
Parses a checksum manifest for ``../scan.py``, by choosing the parser for JSON, a table or lines.

The manifest's "form" is its layout, which the user can name in ``format``. A text that is no manifest, such as an error
page, raises ``PassingFault``, so that the next poll tries again. A text that holds digests, but that the sensor's
arguments do not say how to read, raises ``ConfigurationError``. A manifest with no entries is an error too, so an empty
file never removes all entries. ``top`` is the text's first mebibyte, in whole lines, from which a form of lines is
recognised.
"""

from __future__ import annotations

import contextlib
import re
from typing import TYPE_CHECKING, NamedTuple

from airflow_provider_sensors.common.errors import ConfigurationError, PassingFault
from airflow_provider_sensors.sources.checksums.entries import ALGORITHM, DIGEST, HEX, Columns, Entries
from airflow_provider_sensors.sources.checksums.formats import detect, limits
from airflow_provider_sensors.sources.checksums.formats.columns import Fields
from airflow_provider_sensors.sources.checksums.formats.decoding import decode
from airflow_provider_sensors.sources.checksums.formats.lines import quoted, read_by_pattern, read_lines, refusal
from airflow_provider_sensors.sources.checksums.formats.records import read_json
from airflow_provider_sensors.sources.checksums.formats.tables import read_table

if TYPE_CHECKING:
    from airflow_provider_sensors.sources.checksums.hook import ChecksumHook

_JSON = re.compile(r'\s*+(?:\{\s*+["}]|\[\s*+[\[{"\]])')
_MARKUP = re.compile(r"\s*+<[!?A-Za-z]")
#: The start of a web page, of a PGP block or of a binary file.
_OTHER_FILE = rf"(?s){_MARKUP.pattern}|\s*+-----BEGIN|.{{0,15}}\0"
#: The end of a manifest's name after the name of the one file that it describes, as in "a.tgz.sha256".
_CHECKSUM_SUFFIX = rf"(?i)(?<=.)\.(?:{ALGORITHM}|sha|hash|digest|checksum)(?:sums?)?(?:\.txt)?$"
#: A field of an error page, such as "RequestId: 1f0c...".
_ID_FIELD = r"(?i:[a-z _-]*(?:id|request|trace|reference))\W+[\w+/=.-]+\s*$"
#: Matches a line that holds a digest or has a CRC as a cell, unless the line is an ``_ID_FIELD``.
_LIKE_AN_ENTRY = rf"(?!{_ID_FIELD}).*?(?:{DIGEST}|[,;|\t]{HEX}{{8}}\b|\b{HEX}{{8}}[,;|])"


class Manifest(NamedTuple):
    #: A value of ``format``, or "line_pattern".
    form: str
    entries: Entries
    #: The last two lines, if the last line has no line end and so may be cut off. Otherwise, and for JSON, it is empty.
    open_end: list[str]
    #: The heading of the names in a table or in recognised JSON records.
    name_heading: str


def read(body: bytes, hook: ChecksumHook, known_form: str, known_names: list[str], known_heading: str = "") -> Manifest:
    """
    Read a manifest by the arguments of ``hook``. The message of either error completes "The manifest is ...".

    :param known_form: The form that the manifest had last time, or "". Unless the text is JSON, this form is tried
        first, and is kept if it finds one of ``known_names``.
    :param known_names: A few names that the manifest had last time.
    :param known_heading: The heading that had the names last time, or "". It too is kept if it finds one of
        ``known_names``.
    :raises PassingFault: If the text is not a manifest, or is cut off.
    :raises ConfigurationError: If the arguments do not say how to read it.
    """
    text = decode(body, hook.encoding, hook.max_manifest_bytes)
    if not hook.line_pattern and hook.format in (None, "json") and _JSON.match(text):
        as_before = _read_json(text, hook, known_heading)
        return _read_json(text, hook) if known_heading and not as_before.entries.lists_any(known_names) else as_before
    if hook.records or hook.format == "json":
        raise PassingFault(f"{_described(text)}, where JSON is expected")
    if not hook.line_pattern and _MARKUP.match(text):
        raise PassingFault(_described(text))
    limits.require_few(text, "\n", limits.MAX_LINES, "lines")
    manifest = _try_text(text, hook, known_form, known_heading) if known_form not in ("", "json") else None
    if manifest and manifest.entries.lists_any(known_names):
        return manifest
    try:
        return _read_text(text, hook, hook.format)
    except ConfigurationError as error:
        # If the text can be read without its unfinished last line, it may still be uploading.
        if not text.endswith("\n") and _try_text(text[: text.rfind("\n") + 1], hook, hook.format):
            raise PassingFault(f"cut off in the middle of a line, or else {error}") from None
        raise


def _read_json(text: str, hook: ChecksumHook, heading: str = "") -> Manifest:
    fields = Fields(hook.name_field, hook.checksum_field, heading)
    entries = Entries(*read_json(text, hook.records, fields), fields.weaker_cells)
    return Manifest("json", entries, [], fields.name_heading)


def _try_text(text: str, hook: ChecksumHook, form: str | None, heading: str = "") -> Manifest | None:
    with contextlib.suppress(ConfigurationError, PassingFault):
        return _read_text(text, hook, form, heading)
    return None


def _read_text(text: str, hook: ChecksumHook, form: str | None, heading: str = "") -> Manifest:
    top = next(limits.parts(text)) if len(text) > limits.MAX_LINE_LENGTH else text
    fields = Fields(hook.name_field, hook.checksum_field, heading)
    form, (names, values) = _form_and_columns(text, top, hook, form, fields)
    if not any(values):
        raise _no_entries(top, hook)
    if form == "bare":
        names = [re.sub(_CHECKSUM_SUFFIX, "", hook.file_name) or "-"] * len(names)
    open_end = [] if text.endswith("\n") else ["", *text.rsplit("\n", 2)][-2:]
    return Manifest(form, Entries(names, values, fields.weaker_cells), open_end, fields.name_heading)


def _form_and_columns(text: str, top: str, hook: ChecksumHook, form: str | None, fields: Fields) -> tuple[str, Columns]:
    """Use the given form. Without one, try the output of md5sum, then a table, then all other forms."""
    if hook.line_pattern:
        return "line_pattern", read_by_pattern(text, hook.line_pattern)
    if form != "table" and not (fields.name or fields.checksum):
        form = form or detect.md5sum_form(top, hook.file_name)
        if not form and (columns := read_table(text, fields, is_expected=False)):
            return "table", columns
        if form := form or detect.form_by_sign(top) or detect.other_form(top, hook.file_name):
            return form, read_lines(text, form)
    return "table", read_table(text, fields, is_expected=True) or ([], [])


def _no_entries(top: str, hook: ChecksumHook) -> Exception:
    """
    Return the error for a text in which no entry was found.

    A text with digests is a manifest that needs an argument, which is a ``ConfigurationError``. Any other text is a
    transient error. One digest among other lines is not enough, because an error page may hold a request's id.
    """
    content = detect.CONTENT.findall(top)[:2000]
    suspects = list(filter(re.compile(_LIKE_AN_ENTRY).match, content))
    if re.match(_OTHER_FILE, top) or (len(suspects) < 2 and len(suspects) * 2 <= len(content)):
        return PassingFault(_described(top))
    for argument in ("checksum_field", "name_field", "line_pattern", "format"):
        if getattr(hook, argument):
            return ConfigurationError(f"a list in which {argument} finds no entry, such as {quoted(suspects[0])}")
    return refusal(suspects[0])


def _described(text: str) -> str:
    """Say what ``text`` is, given that it is not a manifest."""
    if not (start := text.lstrip()[:4096]):
        return "an empty file"
    if _MARKUP.match(start):
        title = re.search(r"(?i)<(?:title|code|h1)>([^<]{1,80})", start)
        return "an HTML or XML page" + (f" ({quoted(title[1])})" if title else "")
    if start.startswith("-----BEGIN PGP SIGNATURE"):
        return "a detached PGP signature, not the file that it signs"
    if "\0" in start:
        return "a binary file"
    return f"text with no entries, starting {quoted(start.splitlines()[0][:60])}"
