"""
Builds the list that a sensor returns, from the items that ``picking.py`` offers in turn.

A batch stays within the sensor's limits on items, chunks and bytes, except that its first item always fits. An item
that failed in a group also has a ``group_limit``, which ``failures.py`` sets to find the bad item by halving. That
limit applies to the whole batch if a batch-level task failed, and otherwise to the item's chunk.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any

import msgspec

from airflow_provider_sensors.cursor.model import Item
from airflow_provider_sensors.cursor.rules import Rules
from airflow_provider_sensors.cursor.scan import EntryChange

#: A hook's ``describe``, which returns the fields that the source adds to an item.
Describe = Callable[[Sequence[EntryChange], dict[str, Any]], dict[str, Any]]


def as_json(item: Item, describe: Describe) -> dict[str, Any]:
    """
    Return an item as downstream tasks get it. The four standard fields come first, and no source can replace them.
    """
    own = {"partition_key": item.key, "change": item.change, "attempt": item.failures + 1, "run_key": item.run_key}
    return {**own, **describe(item.entries, msgspec.json.decode(item.data) if item.data else {}), **own}


def in_chunks(values: list[dict[str, Any]], sizes: list[int] | None) -> list[Any]:
    """Split ``values`` into chunks of the given sizes. If ``sizes`` is None, the sensor returns single items."""
    rest = iter(values)
    return values if sizes is None else [list(islice(rest, size)) for size in sizes]


class Batch:
    def __init__(self, rules: Rules, describe: Describe) -> None:
        self.items: list[Item] = []
        #: Each item as downstream tasks get it.
        self.values: list[dict[str, Any]] = []
        #: The size of each chunk.
        self.sizes: list[int] = []
        #: Whether an item has been refused. The caller then offers no more.
        self.full = False
        self._rules, self._describe, self._bytes = rules, describe, 0

    def add(self, item: Item) -> bool:
        """Add ``item`` if there is room. The first item always fits, so that a large item cannot block the queue."""
        value = as_json(item, self._describe)
        self._bytes += len(msgspec.json.encode(value)) + 1
        joins_chunk = bool(self.items) and self._fits_last_chunk(item)
        if self.items and not self._has_room(item, joins_chunk):
            self.full = True
            return False
        if joins_chunk:
            self.sizes[-1] += 1
        else:
            self.sizes.append(1)
        self.items.append(item)
        self.values.append(value)
        return True

    def _has_room(self, item: Item, joins_chunk: bool) -> bool:
        """Say whether ``item`` fits into the batch. All the items of a batch must have the same ``_batch_limit``."""
        rules, limit = self._rules, _batch_limit(self.items[0])
        if _batch_limit(item) != limit or len(self.items) >= (limit or rules.capacity):
            return False
        return self._bytes <= rules.max_bytes and (joins_chunk or len(self.sizes) < rules.max_items)

    def _fits_last_chunk(self, item: Item) -> bool:
        """
        Say whether ``item`` may join the last chunk. All the items of a chunk must have the same ``_chunk_limit``.

        The items of a chunk fail together, so items that have failed before are kept apart from the other items. A
        per-item step needs no such separation, because it records an outcome for each item.
        """
        last, limit = self.items[-1], _chunk_limit(item)
        if _chunk_limit(last) != limit or (last.has_failed != item.has_failed and not self._rules.per_item):
            return False
        return self.sizes[-1] < min(self._rules.chunk_size or 1, limit or len(self.items) + 1)


def _batch_limit(item: Item) -> int:
    """Return the most items that a batch with ``item`` may have after a split, or 0 for no such limit."""
    return item.group_limit if item.batch_level else 0


def _chunk_limit(item: Item) -> int:
    """Return the most items that a chunk with ``item`` may have after a split, or 0 for no such limit."""
    return 0 if item.batch_level else item.group_limit
