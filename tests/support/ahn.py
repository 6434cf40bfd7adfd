"""
Made-up manifests in the shapes of the AHN height model's, served on loopback for ``example_dags/ahn_tiles.py``.

    with Publisher() as ahn:                 # give the DAGs AHN_URL=ahn.url
        ahn.rerelease_tiles(3)               # returns the partition keys that ahn4_tiles must now process
        ahn.rerelease_blocks(2)              # likewise for ahn6_blocks
"""

import hashlib
import json
from collections import Counter
from itertools import islice, product

from tests.support.http import Answer, Server

TILES = [f"{n:02}{a}{b}{c}" for n, a, b, c in islice(product(range(1, 71), "ABCDEFGH", "NZ", "12"), 1407)]
CORNERS = list(product(range(220_000, 240_000, 1000), range(580_000, 600_000, 1000)))


class Publisher(Server):
    def __init__(self, port: int = 0) -> None:
        super().__init__(port=port)
        self.releases: Counter[object] = Counter()
        self.host = "tiles.example.org"
        self.routes["/AHN4.md5"] = lambda request: _with_etag(self.md5sums())
        self.routes["/AHN6.geojson"] = lambda request: _with_etag(self.geojson())

    def rerelease_tiles(self, count: int = 3) -> list[str]:
        chosen = TILES[:: len(TILES) // count][:count]
        self.releases = self.releases + Counter(chosen)  # All at once: a request may be under way.
        return [tile.lower() for tile in chosen]

    def rerelease_blocks(self, count: int = 2) -> list[str]:
        """Give new checksums to two files in each of up to four blocks."""
        blocks = list(product((220_000, 230_000), (580_000, 590_000)))[:count]
        self.releases = self.releases + Counter((x + step, y + 2000) for x, y in blocks for step in (3000, 4000))
        return [f"{x}_{y}" for x, y in blocks]

    def md5sums(self) -> str:
        releases = self.releases
        return "".join(f"{_digest(tile, releases)[:32]}  C_{tile}.LAZ\n" for tile in TILES)

    def geojson(self) -> str:
        features, releases = [], self.releases
        for x, y in CORNERS:
            file = f"https://{self.host}/AHN6_2025_C_{x}_{y}.COPC.LAZ"
            ring = [[x, y], [x + 1000, y], [x + 1000, y + 1000], [x, y + 1000], [x, y]]
            properties = {"file": file, "sha256": _digest((x, y), releases)}
            features.append({"type": "Feature", "properties": properties, "geometry": _polygon(ring)})
        features[-1]["properties"]["sha256"] = ""  # Announced, but not yet released.
        features[-2]["properties"] = {}  # Open water.
        return json.dumps({"type": "FeatureCollection", "name": "Made-up AHN6 index", "features": features})


def _polygon(ring: list[list[int]]) -> dict[str, object]:
    return {"type": "Polygon", "coordinates": [ring]}


def _digest(tile: object, releases: Counter[object]) -> str:
    return hashlib.sha256(f"{tile} {releases[tile]}".encode()).hexdigest()


def _with_etag(text: str) -> Answer:
    return Answer(text, headers={"ETag": f'"{hashlib.sha256(text.encode()).hexdigest()[:16]}"'})
