"""
Holds a SQLite file in memory as numbered blocks, so that a poll loads and stores only the blocks that it uses.

``sqlite.py`` gives SQLite a ``BlockFile`` in the place of a file on disk. A plain ``BlockFile`` stores nothing
anywhere. ``StoredFile`` in ``variables.py`` overrides ``load`` and ``store`` to keep the blocks in Airflow's Variables.
The two block sizes are part of the stored format.
"""

from __future__ import annotations

from airflow_provider_sensors.common.errors import DamagedCursor

#: Each changed block takes three calls to Airflow: to read it, to write it, and to delete the old one. Larger blocks
#: would mean fewer calls, but would slow the polls that change few entries.
BLOCK_BYTES = 1 << 20
#: Every poll reads the first block, so it is smaller. It has room for the whole of a small cursor.
FIRST_BLOCK_BYTES = 128 << 10


class BlockFile:
    """
    A file whose blocks are loaded when they are first needed.

    ``read`` and ``write`` handle only a range within one block. That is enough, because SQLite reads and writes within
    one page at a time, and no page lies in two blocks.
    """

    def __init__(self, content: bytes = b"") -> None:
        self._content = content
        self.size = self._stored_size = len(content)
        self._blocks: dict[int, bytearray] = {}
        self._changed: set[int] = set()

    def load(self, number: int) -> bytes:
        """Return a block as it was last stored."""
        return self._content[_start_of(number) : _start_of(number + 1)]

    def store(self, changed: dict[int, bytearray], count: int) -> None:
        """Store the changed blocks, all or none, if a subclass has a place for them. The file has ``count`` blocks."""

    def read(self, amount: int, offset: int) -> bytes:
        number, start = _locate(offset)
        return bytes(self._block(number)[start : start + amount])

    def read_all(self) -> bytes:
        return b"".join(map(self._block, range(self._count)))

    def write(self, page: memoryview, offset: int) -> None:
        number, start = _locate(offset)
        block = self._block(number)
        block += bytes(max(start - len(block), 0))
        block[start : start + len(page)] = page
        self.size = max(self.size, offset + len(page))
        self._changed.add(number)

    def truncate(self, size: int) -> None:
        last, end = _locate(size)
        del self._block(last)[end:]
        self._blocks = {number: block for number, block in self._blocks.items() if number <= last}
        self.size, self._stored_size = size, min(size, self._stored_size)
        self._changed.add(last)

    def commit(self) -> None:
        self.store({number: self._blocks[number] for number in self._changed if number < self._count}, self._count)
        self._stored_size, self._changed = self.size, set()

    def close(self) -> None:
        """Free the blocks now. A closed cursor may stay in memory for long, as in a trigger that waits."""
        self._blocks.clear()

    @property
    def _count(self) -> int:
        return _locate(self.size - 1)[0] + 1

    def _block(self, number: int) -> bytearray:
        if number not in self._blocks:
            # This is how much of the block is stored. It is 0 for a block that the file has gained since its commit.
            size = max(min(self._stored_size, _start_of(number + 1)) - _start_of(number), 0)
            if len(block := self.load(number) if size else b"") != size:
                raise DamagedCursor.because(f"block {number} has {len(block):,} bytes, and not {size:,}")
            self._blocks[number] = bytearray(block)
        return self._blocks[number]


def _start_of(number: int) -> int:
    return FIRST_BLOCK_BYTES + (number - 1) * BLOCK_BYTES if number else 0


def _locate(offset: int) -> tuple[int, int]:
    """Return the number of the block that has the byte at ``offset``, and the byte's offset within that block."""
    number = (offset - FIRST_BLOCK_BYTES) // BLOCK_BYTES + 1
    return number, offset - _start_of(number)
