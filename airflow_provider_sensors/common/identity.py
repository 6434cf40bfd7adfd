"""
Computes the digest of a hook's arguments by which a cursor tells one source from another.

The digest covers the "meaning" of the arguments, which is their normal form: for example, the order of a mapping and
the white space between SQL tokens do not count. It leaves out the hook's ``tuning`` and ``worker_only`` arguments,
arguments that have their default, and values that can only be credentials, so that those credentials can be rotated. A
value whose name only looks like a secret's, such as ``token``, counts in a second digest (see ``digest_of``), unless it
is a header.

Cursors store these digests, so an edit of this module or of its helpers in ``redaction.py`` must not change any result:
the sensor would take its source for another.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import json
import re
import threading
from collections.abc import Callable, Iterable, Mapping
from operator import itemgetter
from typing import Any

from airflow_provider_sensors.common.redaction import (
    is_credential_name,
    is_pair,
    is_secret_name,
    split_query,
    stable_text,
    without_password,
)
from airflow_provider_sensors.common.serializable import parameters_of

#: The query fields that go with the signature in the pre-signed URLs of S3, CloudFront, Google Cloud Storage and Azure.
SIGNING = re.compile(
    r"(?i)x-(amz|goog)-.*|expires|policy|key-pair-id|awsaccesskeyid|googleaccessid|s[eiprstv]|s(ip|pr|rt)|sk\w{1,3}"
)
#: The body of a form, such as ``a=1&b=2``.
_FORM = re.compile(r"[\w.-]+=[^&\s]*(&[\w.-]+=[^&\s]*)*")
_SQL_REST = r"""|"[^"]*"|`[^`]*`|\$(?P<tag>\w*)\$.*?\$(?P=tag)\$|--[^\r\n]*|\w+|\S"""
#: Whether a backslash escapes a quote depends on the database, so a statement is read both ways.
_SQL_TOKENS = [r"(?s)'[^']*'" + _SQL_REST, r"(?s)'(?:[^'\\]|\\.)*'" + _SQL_REST]
#: Matches the ``+second`` of a result of ``digest_of``, within the label of a source.
_SECOND_DIGEST = re.compile(r"(?<=\b[0-9a-f]{12})\+[0-9a-f]{12}\b")
_hashing = threading.Lock()

#: Says, given the name of a value, whether to leave that value out.
LeftOut = Callable[[str], bool]


def digest_of(value: Any) -> str:
    """
    Return the digest of a hook's arguments, or of any other value, such as a URL with its query.

    The result is one digest, or ``first+second`` if some value only looks like a secret. The first digest leaves out
    such values, and the second includes them. Neither includes a credential.
    """
    without_secrets, whole = (
        _slow_digest(json.dumps(_meaning(value, left_out))) for left_out in (is_secret_name, is_credential_name)
    )
    return whole if whole == without_secrets else f"{without_secrets}+{whole}"


def meaning_of(hook: Any) -> str:
    """
    Return the normal form of a hook's arguments as text, for the record of which sensor owns a cursor.

    The caller hashes this text with a fast hash, from which a secret could be guessed. So the text leaves out all
    fields of mappings and queries, and each argument whose name looks like a secret's.
    """
    return json.dumps(_meaning(hook, lambda name: True))


def differ_only_in_secrets(source: str, other: str) -> bool:
    """
    Say whether the labels of two sources differ only in the second digest of ``digest_of``.

    They may then name one source whose secret was renewed. The caller has to compare their entries to find out.
    """
    return source != other and _SECOND_DIGEST.sub("", source) == _SECOND_DIGEST.sub("", other)


def query_digest(query: str) -> str | None:
    """Return the digest of a URL's query, or None if the query is empty or holds only credentials."""
    return digest_of(f"web://?{query}") if _query(query, is_credential_name) else None


@functools.lru_cache(maxsize=4096)
def _slow_digest(text: str) -> str:
    """Hash with scrypt, as any value may be a credential. Each guess then costs 16 MB and tens of milliseconds."""
    with _hashing:  # Hundreds of triggers may start at once, and each hash would take its own 16 MB.
        return hashlib.scrypt(text.encode(), salt=b"airflow-provider-sensors", n=2**14, r=8, p=1, dklen=6).hex()


def _meaning(value: Any, left_out: LeftOut) -> Any:
    """Return the normal form of any value: JSON that is the same for each way of writing the value."""
    if hasattr(value, "constructor_arguments") and not isinstance(value, type):
        return [type(value).__name__, _arguments(value, left_out)]
    if isinstance(value, Mapping):
        return {"fields": _fields(value.items(), left_out)}
    if isinstance(value, list | tuple):
        return [_meaning(each, left_out) for each in value if not (is_pair(each) and left_out(each[0]))]
    if isinstance(value, set | frozenset):
        return sorted((_meaning(each, left_out) for each in value), key=repr)
    if value is None or isinstance(value, int | float):
        return value
    return _text(stable_text(value), left_out)


def _arguments(hook: Any, left_out: LeftOut) -> list[Any]:
    """Return the name and normal form of each argument that selects data and does not have its default."""
    classes = [cls for cls in reversed(type(hook).__mro__) if "__init__" in vars(cls) and cls is not object]
    defaults = {name: each.default for cls in classes for name, each in parameters_of(cls).items()}
    found = []
    for name, value in sorted(hook.constructor_arguments().items()):
        if name in hook.tuning or name in hook.worker_only or (is_secret_name(name) and left_out(name)):
            continue
        meaning = _argument(name, value, left_out)
        if name not in defaults or json.dumps(meaning) != json.dumps(_argument(name, defaults[name], left_out)):
            found.append([name, meaning])
    return found


def _argument(name: str, value: Any, left_out: LeftOut) -> Any:
    """Return the normal form of one argument. Some names, such as ``sql``, say how their value is to be read."""
    if name == "sql" and isinstance(value, str):
        statement = value.strip().removesuffix(";")
        return [[token[0].rstrip() for token in re.finditer(tokens, statement)] for tokens in _SQL_TOKENS]
    if name == "method" and isinstance(value, str):
        return value.upper()
    if name in ("params", "headers", "parameters") and isinstance(value, Mapping | list | tuple):
        pairs = list(value.items() if isinstance(value, Mapping) else value)
        if name == "headers" and all(map(is_pair, pairs)):  # A header with a secret's name never selects data.
            return _fields(((key.lower(), inner) for key, inner in pairs if not is_secret_name(key)), left_out) or None
        if all(map(is_pair, pairs)) and (name == "params" or isinstance(value, Mapping) or not pairs):
            return _fields(pairs, left_out) or None
    return _meaning(value, left_out)


def _fields(pairs: Iterable[Any], left_out: LeftOut) -> list[Any]:
    """Return named values, sorted by name. The values of a repeated name keep their order."""
    kept = ([str(name), _meaning(value, left_out)] for name, value in pairs if not left_out(str(name)))
    return sorted(kept, key=itemgetter(0))


def _query(query: str, left_out: LeftOut) -> list[Any]:
    """Return the fields of a query, sorted by name, without the fields that sign a pre-signed URL."""
    pairs = [field.partition("=")[::2] for field in query.split("&") if field]
    signed = any(name.lower().endswith(("sig", "signature")) for name, _ in pairs)
    kept = ((name, value) for name, value in pairs if not left_out(name) and not (signed and SIGNING.fullmatch(name)))
    return sorted(kept, key=itemgetter(0))


def _text(text: str, left_out: LeftOut) -> Any:
    """Return the normal form of text, which may be a JSON object, the body of a form, or an address with a query."""
    if re.match(r'\s*\{\s*"', text):
        with contextlib.suppress(ValueError):
            return _meaning(json.loads(text), left_out)
    address, query = ("", text) if _FORM.fullmatch(text) else split_query(text)
    fields = _query(query, left_out)
    return {"address": without_password(address), "query": fields} if fields else without_password(address)
