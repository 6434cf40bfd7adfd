"""
Turns the bytes of a checksum manifest into text for ``reading.py``.

It unzips gzip, decodes the bytes, turns all line ends into line feeds, and removes a PGP clear signature without
verifying it. Bytes that are not valid in the encoding become U+FFFD, for which ``../entries.py`` later rejects the
entry. A gzip file or a signed message that is cut off is a transient error.
"""

from __future__ import annotations

import gzip
import io
import json
import re
import zlib

from airflow_provider_sensors.common.errors import ConfigurationError, PassingFault

_SIGNED = "-----BEGIN PGP SIGNED MESSAGE-----"
#: The lines that a clear signature puts above and below a text.
_ARMOUR = rf"(?m)^{_SIGNED}[ \t]*\n(?:\w+: .*\n)*|^-----BEGIN PGP SIGNATURE-----.*\n(?:[^-\n].*\n|\n)*+-----END .*\n?"


def decode(body: bytes, encoding: str | None, max_bytes: int) -> str:
    if body.startswith(b"\x1f\x8b"):
        body = _unzipped(body, max_bytes)
    # This function of ``json`` tells UTF-8, UTF-16 and UTF-32 apart by the first bytes, even in text that is not JSON.
    marked = json.detect_encoding(body)  # A byte-order mark wins over ``encoding``.
    text = body.decode(encoding if encoding and marked == "utf-8" else marked, "replace")
    text = text.replace("\n\ufeff", "\n")  # Files that were joined end to end keep their byte-order marks.
    if "\r" in text:  # In a text that has line feeds, a lone carriage return is part of a name.
        text = re.sub(r"\r\r*+\n", "\n", text) if "\n" in text else text.replace("\r", "\n")
    if not re.search(f"(?m)^{_SIGNED}", text[:4096]):
        return text
    if text.count("\n-----END PGP SIGNATURE-----") < text.count(_SIGNED):
        raise PassingFault("a signed message that is cut off")
    return re.sub(_ARMOUR, "", text).replace("\n- ", "\n")


def _unzipped(body: bytes, max_bytes: int) -> bytes:
    try:
        body = gzip.GzipFile(fileobj=io.BytesIO(body)).read(max_bytes + 1)
    except (OSError, EOFError, zlib.error):
        raise PassingFault("a gzip file that is cut off or damaged") from None
    if len(body) > max_bytes:
        raise ConfigurationError(f"larger than max_manifest_bytes ({max_bytes:,}) once it is unzipped")
    return body
