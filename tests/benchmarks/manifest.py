"""A manifest to poll."""

import random

from tests.support.http import Answer, Server


class Published:
    """An ``md5sum`` manifest with an ETag, at ``/COUNT``. Its lines are equally long, so they are changed in place."""

    def __init__(self, server: Server, count: int) -> None:
        self._server, self._random, self._path = server, random.Random(count), f"/{count}"
        self._names = [f"C_{number:07}.LAZ" for number in range(count)]
        lines = (f"{self._random.randbytes(16).hex()}  {each}\n" for each in self._names)
        self._body = bytearray("".join(lines).encode())
        self.change(0)

    def change(self, count: int) -> None:
        rows = sorted(self._random.sample(range(len(self._names)), count))
        for start in (row * len(self._body) // len(self._names) for row in rows):
            self._body[start : start + 32] = self._random.randbytes(16).hex().encode()
        self.changed, tag = [self._names[row] for row in rows], f'"{self._random.random()}"'
        self._server.routes[self._path] = Answer(bytes(self._body), headers={"ETag": tag})
