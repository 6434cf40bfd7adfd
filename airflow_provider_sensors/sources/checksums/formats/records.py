"""
Parses a checksum manifest that is JSON or JSON Lines, for ``reading.py``.

Without arguments, two shapes are recognised: an object of name to checksum, and one or more records whose keys can
serve as a table's headings. Any other JSON needs the JMESPath expressions ``records``, ``name_field`` and
``checksum_field``. JSON that is damaged or has no entry is a transient error, because it may be an upload in progress
or an API's error reply.
"""

from __future__ import annotations

import json
import re
from typing import Any, TypedDict

import jmespath
import msgspec
from jmespath.exceptions import JMESPathError, JMESPathTypeError

from airflow_provider_sensors.common.errors import ConfigurationError, PassingFault
from airflow_provider_sensors.common.http.error_reports import error_in
from airflow_provider_sensors.common.http.paths import column, is_plain
from airflow_provider_sensors.common.plain import one_line
from airflow_provider_sensors.sources.checksums.entries import (
    DIGEST,
    Columns,
    among_digests,
    from_cells,
    is_checksum,
    value_of,
)
from airflow_provider_sensors.sources.checksums.formats import limits
from airflow_provider_sensors.sources.checksums.formats.columns import (
    NAME_HEADINGS,
    SAMPLE_ROWS,
    Fields,
    Layout,
    bare,
    is_checksum_heading,
)

#: The name of each record, and its checksum. Both are JSON values of any type.
Cells = tuple[list[Any], list[Any]]
#: Matches an escape for half of a surrogate pair, which JSON allows but Unicode does not. Group 1 matches an escaped
#: backslash or a whole pair, which must stay as it is.
_HALF_A_PAIR = r"(?i)(\\\\|\\ud[89ab]..\\ud[c-f]..)|\\ud[89a-f].."


def read_json(text: str, records: str | None, fields: Fields) -> Columns:
    if "\\u" in text:
        text = re.sub(_HALF_A_PAIR, lambda match: match[1] or "\ufffd", text)
    has_arguments = records or fields.name or fields.checksum
    try:
        names, cells = (
            _by_expressions(text, records, fields.name, fields.checksum) if has_arguments else _recognised(text, fields)
        )
    except RecursionError:
        raise PassingFault("JSON that is nested too deeply") from None
    except JMESPathError as error:
        raise ConfigurationError(f"JSON, but an expression is not valid JMESPath: {one_line(str(error))}") from None
    limits.require_at_most(limits.MAX_LINES, len(names), "records")
    found = from_cells(names, cells)
    if not (found[0] and any(name is not None and cell for name, cell in zip(names, cells, strict=True))):
        raise PassingFault(f"JSON with no entry{_keys(text)}. Check records, name_field and checksum_field")
    return found


def _load(text: str, make_object: Any = None) -> Any:
    """Load JSON, or JSON Lines as a list."""
    limits.require_few(text, ",[{", limits.MAX_VALUES, "JSON values")
    try:
        return json.loads(text, object_pairs_hook=make_object, parse_constant=str)
    except ValueError as error:
        if str(error).startswith("Extra data") and len(lines := re.findall(r"\S.*", text)) > 1:
            return _load(f"[{','.join(lines)}]", make_object)
        raise PassingFault(f"JSON that is cut off or damaged ({error})") from None


def _keys(text: str) -> str:
    document = _load(text)
    return f" (its keys: {one_line(', '.join(document), 120) or 'none'})" if isinstance(document, dict) else ""


def _recognised(text: str, fields: Fields) -> Cells:
    """Read JSON for which no argument says where the entries are."""
    # Each object becomes a tuple of pairs, since a dict would hide a name that is listed twice.
    document = _load(text, tuple)
    if isinstance(document, tuple):
        others = {key: value for key, value in document[: limits.MAX_COLUMNS] if not is_checksum(str(value))}
        if field := error_in(others, []):  # The ids in an error reply can look like checksums.
            raise PassingFault(f"JSON that reports an error in its field {one_line(field, 80)!r}{_keys(text)}")
        top = dict(document[:SAMPLE_ROWS])
        checksum_keys = [key for key, value in top.items() if is_checksum(str(value))]
        # The keys of a single record are such as "name" and "sha256". Other keys are the names of files.
        has_name = any(re.fullmatch("|".join(NAME_HEADINGS), bare(key)) for key in others)
        # A word such as "pending" counts as empty only after a file's name, since it may also be the status of a reply.
        filled = [key for key, value in top.items() if value and (value_of(str(value)) or not re.search("[./]", key))]
        if any(map(is_checksum_heading, top)) and (has_name or all(map(is_checksum_heading, checksum_keys))):
            document = [document]
        elif len(checksum_keys) * 2 > len(filled):  # Most values that are not empty are checksums.
            return [name for name, _ in document], [among_digests(value) for _, value in document]
    if isinstance(document, list) and set(map(type, document)) == {tuple} and (cells := _as_table(document, fields)):
        return cells
    # JSON with several digests is a manifest that needs arguments. Any other JSON may be an error reply.
    kind = ConfigurationError if len(re.findall(rf"{DIGEST}\w*", text[: 1 << 20])) > 1 else PassingFault
    raise kind(
        f"JSON that is not an object of name to checksum{_keys(text)}. "
        "For other JSON, set records, name_field and checksum_field"
    )


def _as_table(records: list[Any], fields: Fields) -> Cells | None:
    """Read a list of objects as the table whose headings are their keys. Return None if it has no checksums."""
    header = list(dict.fromkeys(key for record in records for key, _ in record))
    if not any(map(is_checksum_heading, header)):
        return None
    limits.require_at_most(limits.MAX_CELLS, len(header) * len(records), "cells")
    rows = [["" if cell is None else str(cell) for cell in map(dict(each).get, header)] for each in records]
    layout = Layout(header, rows[:SAMPLE_ROWS], fields)
    if not layout.sums:
        return None
    # Refuse an entry that holds further entries, as a folder holds its files. A nested object is a tuple of pairs, so
    # its cell is text such as "(('key', ...".
    name_key, sum_key = f"('{header[layout.name]}', ", f"('{header[layout.sums[0]]}', "
    if any(name_key in cell and sum_key in cell for row in rows for cell in row):
        raise ConfigurationError("JSON with entries inside other entries. Set records, name_field and checksum_field")
    return layout.read(rows)


def _by_expressions(text: str, records: str | None, name_field: str | None, checksum_field: str | None) -> Cells:
    document = _load_fields(text, records or "", [name_field or "", checksum_field or ""]) or _load(text)
    (found,) = _column(records, [document])
    if isinstance(found, dict):
        if not name_field:
            return list(found), _column(checksum_field, list(found.values()))
        # A GeoJSON collection has its records in "features". In any other object, the values are the records. If none
        # of them has a checksum, the object is itself a record, as in JSON Lines with one line.
        values = list(found.values())
        found = found.get("features", values if any(_column(checksum_field, values)) else [found])
    if not isinstance(found, list):
        return [], []
    if found and not (name_field and checksum_field):
        raise ConfigurationError("JSON records. Set both name_field and checksum_field")
    return _column(name_field, found), _column(checksum_field, found)


def _column(expression: str | None, records: list[Any]) -> list[Any]:
    """Return what ``expression`` gives for each record. A record of the wrong shape gives None, and no error."""
    if is_plain(expression := expression or "@"):
        return column(expression, records)
    search, found = jmespath.compile(expression).search, []
    for record in records:
        try:
            found.append(search(record))
        except JMESPathTypeError:  # A function met a record that lacks its field.
            found.append(None)
    return found


def _load_fields(text: str, records: str, fields: list[str]) -> Any:
    """
    Load only the values that the expressions lead to, which spares the memory for such things as GeoJSON's geometry.

    Return None if an expression is not a plain path or the JSON has another shape. The caller then loads it all.
    """
    outer, _, inner = re.sub(r"\[\*?\]\.?", " ", records).partition(" ")
    paths = [f"{inner}.{field}" if inner else field for field in fields]
    if not all(map(is_plain, [outer or "top", *paths])):
        return None
    limits.require_few(text, "{", limits.MAX_LINES, "JSON objects")
    record = _type_with([path.split(".") for path in paths], str | int | None)
    try:
        return msgspec.json.decode(text, type=_type_with([re.findall(r"\w+", outer)], list[record]))  # type: ignore[valid-type]
    except msgspec.DecodeError:
        return None


def _type_with(paths: list[list[str]], leaf: Any) -> Any:
    """Return a type for msgspec that has only the fields on ``paths``, and ``leaf`` at the end of each."""
    if [] in paths:
        return leaf
    fields = {key: _type_with([path[1:] for path in paths if path[0] == key], leaf) for key, *_ in paths}
    return TypedDict("Fields", fields, total=False) | None  # type: ignore[operator]
