"""
Recognises the label that release 0.1 gave a source, so that a converted cursor keeps that source's entries.

A *label* is the text of a hook's ``source``, which often includes a digest of its arguments. The functions here must
compute that digest exactly as release 0.1 did, so they must not follow changes in ``common/identity.py``.
``delivery/sources.py`` asks only about sources that still have their label from release 0.1.
"""

from __future__ import annotations

import json
import re
from typing import Any
from urllib.parse import parse_qsl

import xxhash

from airflow_provider_sensors.common.identity import SIGNING
from airflow_provider_sensors.common.redaction import without_password
from airflow_provider_sensors.compat.sdk import redact
from airflow_provider_sensors.runtime.source_hook import SourceHook

_FIELD = re.compile(r'(?:^|(?<=[?&]))([\w.-]+)=[^&\s]+|"([\w.-]+)"\s*:\s*"[^"]+"')


def is_old_label(hook: SourceHook, label: str) -> bool:
    """Say whether release 0.1 gave ``label`` to ``hook``, whose present label differs from it."""
    arguments = {k: v for k, v in hook.constructor_arguments().items() if k not in (*hook.tuning, *hook.worker_only)}
    # A status change sensor wraps the user's hook, which is what the label describes.
    if isinstance(inner := arguments.get("hook"), SourceHook) and is_old_label(inner, label):
        return inner.source == hook.source
    # A manifest's label was its URL, with a digest of the query's fields that are not secret.
    if isinstance(url := arguments.get("manifest"), str) and "?" in url:
        fields = parse_qsl(url.partition("#")[0].partition("?")[2], keep_blank_values=True)
        signed = any(name.lower().endswith(("sig", "signature")) for name, _ in fields)
        kept = sorted(f for f in fields if not _is_secret(f[0]) and not (signed and SIGNING.fullmatch(f[0])))
        if label == hook.source.partition(" (query ")[0] + (f" (query {_digest(ascii(kept))})" if kept else ""):
            return True
    return f"{type(hook).__name__} " in label and _digest(json.dumps(_stable(arguments), sort_keys=True)) in label


def _digest(text: str) -> str:
    return xxhash.xxh3_64_hexdigest(text.encode())[:12]


def _is_secret(name: str) -> bool:
    name = name.replace("-", "_")
    of_http = re.search(r"(?i)(?:^|_)(?:cookie|sig|signature|auth|subscription_key)$", name)
    return not name.endswith("conn_id") and (redact("?", name) != "?" or bool(of_http))


def _holds_secret(name: str) -> bool:
    last_word = re.split(r"[-_]", name)[-1].lower()
    return _is_secret(name) and (last_word in ("key", "string", "url", "header") or _is_secret(last_word))


def _without_value(field: re.Match[str]) -> str:
    if not _is_secret(field[1] or field[2]):
        return field[0]
    return f"{field[1]}=***" if field[1] else f'"{field[2]}": "***"'


def _stable(value: Any) -> Any:
    if isinstance(value, SourceHook):
        return {"class": type(value).__name__, **_stable(value.constructor_arguments())}
    if isinstance(value, dict):
        return {str(key): "***" if _holds_secret(str(key)) else _stable(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        items = [_stable(inner) for inner in value]
        return items if isinstance(value, list | tuple) else sorted(items, key=repr)
    if value is None or isinstance(value, int | float):
        return value
    if isinstance(value, str):
        return without_password(_FIELD.sub(_without_value, value))
    return getattr(value, "__qualname__", None) or re.sub(r" at 0x[0-9a-f]+", "", str(value))
