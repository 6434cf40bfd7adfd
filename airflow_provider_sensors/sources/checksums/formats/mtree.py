"""
Rewrites a BSD mtree(5) listing so that the "mtree" form in ``forms.py`` can read it line by line.

In such a listing, a file's folder and its default type depend on the lines above it. ``flatten`` gives each file a line
that stands alone, and ``decode_name`` undoes the escapes in its name.
"""

from __future__ import annotations

import codecs
import re

from airflow_provider_sensors.sources.checksums.entries import ALGORITHM, DIGEST


def flatten(text: str) -> str:
    """
    Return a line for each file: its full path, a tab and its digests, if it has any.

    Comments and lines that are not understood are kept without a tab, so that ``lines.py`` can report them.
    """
    lines: list[str] = []
    folders: list[str] = []
    default_type = "file"
    for line in re.sub(r"(?<=[ \t])\\\n", "", text).split("\n"):
        name, *words = line.split() or ["#"]
        keywords = dict(word.partition("=")[::2] for word in words)
        kind = keywords.get("type", default_type)
        labelled = re.findall(rf"\s({ALGORITHM})(?:digest)?=(\S+)", line)
        sums = " ".join(map(" ".join, labelled)) or keywords.get("cksum", "")
        has_unknown_word = any("=" not in word and word not in ("ignore", "nochange", "optional") for word in words)
        has_unread_digest = not sums and "link" not in keywords and re.search(DIGEST, " ".join(words) or name)
        if name == "/set":
            default_type = kind
        elif name == "/unset":
            default_type = "file" if keywords.keys() & {"type", "all"} else default_type
        elif name == "..":
            del folders[-1:]
        elif name.startswith("#") or has_unknown_word or has_unread_digest:
            lines.append(" ".join(line.split()))
        elif kind == "dir" and "/" not in name:
            folders.append(name)
        elif sums or kind == "file":
            path = name if "/" in name else "/".join([*folders, name])
            lines.append(f"{path}\t{sums}")
    return "\n".join(lines)


def decode_name(name: str) -> str:
    """Undo vis(3), which spells a byte in octal, as C does, or as a control or meta character."""
    return re.sub(rb"\\(?:[0-3][0-7]{2}|(M)?(\^|(?<=M)-)(.)|.)", _byte, name.encode()).decode(errors="replace")


def _byte(match: re.Match[bytes]) -> bytes:
    is_meta, kind, character = match.groups()
    if kind:
        code = character[0] ^ 0x40 if kind == b"^" else character[0]
        return bytes([code | 0x80 if is_meta else code])
    if re.fullmatch(rb"\\(?:[0-7]+|[abfnrtv])", match[0]):
        return codecs.decode(match[0], "unicode_escape").encode("latin-1")
    return b" " if match[0] == rb"\s" else match[0][1:]
