"""Made-up manifests in several forms, and the Dagster sensor that one would write by hand for each."""

import csv
import hashlib
import io
import json
import random
import re
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import requests

Pairs = Iterable[tuple[str, str]]
_TAG = re.compile(r"SHA256 \((.+)\) = (\w+)")


class Form(NamedTuple):
    write: Callable[[Pairs], str]
    #: What the peer does with the text.
    parse: Callable[[str], dict[str, str]]
    algorithm: str = "sha256"
    arguments: tuple[tuple[str, str], ...] = ()


def _parse_md5sum(text: str) -> dict[str, str]:
    found = {}
    for line in text.splitlines():
        checksum, name = line.split(maxsplit=1)
        found[name] = checksum
    return found


def _feature(name: str, checksum: str) -> str:
    x, y = int(name[-9:-4]) * 10, 400_000
    ring = f"[[{x}.0,{y}.0],[{x + 10}.0,{y}.0],[{x + 10}.0,{y + 10}.0],[{x}.0,{y + 10}.0],[{x}.0,{y}.0]]"
    properties = f'"properties":{{"file":"{name}","sha256":"{checksum}"}}'
    return f'{{"type":"Feature",{properties},"geometry":{{"type":"Polygon","coordinates":[{ring}]}}}}'


FORMS = {
    "md5sum": Form(lambda pairs: "".join(f"{c}  {n}\n" for n, c in pairs), _parse_md5sum, "md5"),
    "BSD tag": Form(
        lambda pairs: "".join(f"SHA256 ({n}) = {c}\n" for n, c in pairs),
        lambda text: {match[1]: match[2] for match in map(_TAG.match, text.splitlines()) if match},
    ),
    "CSV": Form(
        lambda pairs: "file,bytes,sha256\n" + "".join(f"{n},{int(c[:7], 16)},{c}\n" for n, c in pairs),
        lambda text: {row["file"]: row["sha256"] for row in csv.DictReader(io.StringIO(text))},
    ),
    "JSON object": Form(lambda pairs: json.dumps(dict(pairs), indent=1), json.loads, "md5"),
    "GeoJSON": Form(
        lambda pairs: '{"type":"FeatureCollection","features":[' + ",\n".join(_feature(*p) for p in pairs) + "]}",
        lambda text: {f["properties"]["file"]: f["properties"]["sha256"] for f in json.loads(text)["features"]},
        arguments=(("records", "features"), ("name_field", "properties.file"), ("checksum_field", "properties.sha256")),
    ),
}


def own_key(name: str) -> str:
    return name[-11:-4].lower()


def block_key(name: str) -> str:
    """A hundred entries share each."""
    return name[-11:-6]


class Release:
    """The entries of one manifest, and ways to change them. Each returns the names to deliver."""

    def __init__(self, count: int, form: str = "md5sum", folder: str = "") -> None:
        self.form, self._folder, self._random, self._next = FORMS[form], folder, random.Random(count), count
        self.entries = {self._name(n): self._checksum() for n in range(count)}

    def _name(self, number: int) -> str:
        return f"{self._folder}C_{number:07}.LAZ"

    def _checksum(self) -> str:
        return hashlib.new(self.form.algorithm, self._random.randbytes(8)).hexdigest()

    def body(self) -> bytes:
        return self.form.write(self.entries.items()).encode()

    def modify(self, share: float = 0.01) -> list[str]:
        names = self._random.sample(list(self.entries), int(len(self.entries) * share))
        self.entries.update((name, self._checksum()) for name in names)
        return names

    def shuffle(self) -> list[str]:
        pairs = list(self.entries.items())
        self._random.shuffle(pairs)
        self.entries = dict(pairs)
        return self.modify()

    def churn(self) -> list[str]:
        """Remove, modify and add a third of a percent each."""
        count = len(self.entries) // 300
        for name in self._random.sample(list(self.entries), count):
            del self.entries[name]
        names, pairs = self.modify(1 / 300), list(self.entries.items())
        for self._next in range(self._next + 1, self._next + 1 + count):  # noqa: B020
            names.append(self._name(self._next))
            pairs.insert(self._random.randrange(len(pairs)), (names[-1], self._checksum()))
        self.entries = dict(pairs)
        return names


def dagster_sensor(url: str, form: Form, key: Callable[[str], str] | None, baseline: bool = True) -> Any:
    """The usual sensor: download, parse, and compare with a JSON cursor of checksums."""
    from tests.benchmarks.peer import Peer, run_request

    def evaluate(context):
        response = requests.get(url, timeout=60)
        response.raise_for_status()
        current = form.parse(response.content.decode())
        known = json.loads(context.cursor) if context.cursor else current if baseline else {}
        changed = {key(name) if key else name: sum_ for name, sum_ in current.items() if known.get(name) != sum_}
        context.update_cursor(json.dumps(current))
        return [run_request(f"{partition}:{checksum}", partition=partition) for partition, checksum in changed.items()]

    return Peer(evaluate)
