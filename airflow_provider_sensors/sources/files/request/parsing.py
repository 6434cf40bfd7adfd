"""
Parses a JSON, YAML or TOML file into a request for ``FileRequestSensor``. The file's suffix decides the format.

A request is a mapping or a list of plain JSON values that XCom can carry. A file that is too large, is nested too deep
or repeats a key is refused. Content that does not parse raises ``UnfinishedFile``, because the file may still be
uploading, and most other faults raise its base class ``BadRequest``.
"""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Callable
from typing import Any

import msgspec

from airflow_provider_sensors.common.plain import MAX_DEPTH, xcom_problem
from airflow_provider_sensors.sources.files.request.errors import BadRequest, UnfinishedFile

MAX_FILE_BYTES = 1 << 20
#: Raise this number when the parsers accept more files than before, so that rejected files are read again.
REVISION = 2
_TOO_DEEP = f"it is nested more than {MAX_DEPTH} levels deep"
# These patterns find a dotted key with too many parts, on which tomli would take quadratic time and memory.
_TOML_KEY_PART = r"""[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+\."""
_ENDLESS_TOML_KEY = rf"(?m)(?:^|[\[{{,])(?:{_TOML_KEY_PART}){{{MAX_DEPTH}}}"


def _mapping(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        raise BadRequest(f"the key {Counter(key for key, _ in pairs).most_common(1)[0][0]!r} appears twice")
    return found


_decode_json = json.JSONDecoder(object_pairs_hook=_mapping).decode


def _json(text: str) -> Any:
    try:
        return _decode_json(text)
    except BadRequest:
        json.loads(text)  # If the file is also unfinished, this raises the more useful error.
        raise


def _yaml(text: str) -> Any:
    from airflow_provider_sensors.sources.files.request.plain_yaml import load  # Few sensors read YAML.

    return load(text, MAX_FILE_BYTES)


def _toml(text: str) -> Any:
    import tomli  # It reads TOML 1.1, which tomllib does only from Python 3.15.

    text = re.sub(r"\r\n?", "\n", text)
    if re.search(_ENDLESS_TOML_KEY, text):
        raise RecursionError
    return msgspec.to_builtins(tomli.loads(text)) or None  # Dates become ISO 8601 text.


_PARSERS: dict[str, Callable[[str], Any]] = {"json": _json, "yaml": _yaml, "yml": _yaml, "toml": _toml}


def _suffix(name: str) -> str:
    return name.rpartition(".")[2].lower()


def has_parser(name: str) -> bool:
    return _suffix(name) in _PARSERS


def shows_its_end(name: str) -> bool:
    """Say whether such a file parses only once it is whole. The first half of a YAML or TOML file parses too."""
    return _suffix(name) == "json"


def unparsable(name: str, size: int) -> str | None:
    """Say why a file with this name and size cannot be a request, or return None if it is worth reading."""
    if not has_parser(name):
        return "only .json, .yaml, .yml and .toml files are parsed; narrow the pattern, or set parse=False"
    if size > MAX_FILE_BYTES:
        return f"it is larger than {MAX_FILE_BYTES:,} bytes; parse=False delivers files of any size"
    return None


def parse_request(name: str, content: bytes) -> Any:
    """
    Return the mapping or list that the file holds, fit for XCom.

    :raises BadRequest: With the cause.
    """
    if problem := unparsable(name, len(content)):
        raise UnfinishedFile(problem)
    suffix = _suffix(name)
    try:
        text = content.decode(json.detect_encoding(content))
        value = _PARSERS[suffix](text) if text.strip() else None
    except UnicodeDecodeError as error:
        raise UnfinishedFile(f"it is not UTF-8 text (at byte {error.start:,}); save it as UTF-8") from None
    except ValueError as error:
        raise UnfinishedFile(f"it is not valid {'YAML' if suffix == 'yml' else suffix.upper()}: {error}") from None
    except RecursionError:
        raise UnfinishedFile(_TOO_DEEP) from None
    if not isinstance(value, dict | list):
        raise UnfinishedFile("it is empty" if value is None else "it holds a single value, not named fields or a list")
    return fit_for_xcom(value)


def fit_for_xcom(request: Any) -> Any:
    if problem := xcom_problem(request):
        raise BadRequest(problem)
    return request
