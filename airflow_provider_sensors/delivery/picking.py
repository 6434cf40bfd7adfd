"""
Chooses which waiting items go into the next batch, for ``delivering.py``.

Failed items and other items take turns when they cannot share a batch, so that failures do not starve new items. With
``ordered=True`` there are no turns, and the batch ends at the first item that cannot be delivered. An item is left out
if another run has its key, if its entry is being written again, if its key is in a grace period, or if its key is no
valid Airflow partition key where one is needed. The picker stores the new state or due time of such an item.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator
from itertools import takewhile

from airflow_provider_sensors.cursor import batches, order
from airflow_provider_sensors.cursor.cursor import Cursor
from airflow_provider_sensors.cursor.database import short
from airflow_provider_sensors.cursor.model import DUE_LAST, FOLLOWING, QUARANTINED, Item
from airflow_provider_sensors.cursor.rules import Rules
from airflow_provider_sensors.cursor.snapshot import Snapshot
from airflow_provider_sensors.delivery import grace_periods
from airflow_provider_sensors.delivery.batch import Batch, Describe

_ITEMS_AT_ONCE = 2_000
# Each condition selects and sorts one kind of due item. ``_NEW`` is for fresh changes, and ``_FOR_NEW_CODE`` for
# unchanged entries after a new ``code_version``. ``_AGAIN`` is for items that were delivered before, delayed or
# retried. There, an item whose run timed out goes last, because it may hang again.
_NEW = "due = 0 ORDER BY due, id"
_FOR_NEW_CODE = f"due = {DUE_LAST} ORDER BY due, id"
_AGAIN = f"due > {DUE_LAST} AND due <= :now AND {{}} ORDER BY timed_out, due, id"
_HAS_FAILED = "(failures > 0 OR timed_out)"
#: The items of the present source whose key still has a steady entry.
_PRESENT = """source = :source AND key IN (
    SELECT COALESCE(key, name) FROM entries WHERE cursor_id = :cursor AND source = :source AND state = 'steady'
)"""


class Picker:
    """
    Fills ``batch`` with waiting items. Each picker makes one batch.

    :param only_present: Take only the items whose entries the source shows now. A run for a past interval sets this, so
        that it gets no items of other dates.
    :param takes_new: False while the new items wait for ``batch_window``.
    """

    def __init__(
        self, cursor: Cursor, rules: Rules, describe: Describe, now: float, only_present: bool, takes_new: bool
    ) -> None:
        self._cursor, self._now, self._takes_new = cursor, now, takes_new
        self._eligible = f"state = 'waiting' AND {_PRESENT}" if only_present else "state = 'waiting'"
        self._values = {"now": now, "source": cursor.source.id if cursor.source else 0}
        self._taken, self._grace_ends = batches.all_keys_taken(cursor), grace_periods.current(cursor, now)
        self._incomplete = Snapshot.of(cursor).incomplete_keys
        # With ``run_dag``, ``max_items`` limits the open runs, and each item in flight has one run.
        if rules.run_dag:
            rules = dataclasses.replace(rules, max_items=rules.max_items - cursor.counts().in_flight)
        self._rules, self.batch = rules, Batch(rules, describe)

    def pick(self, coupled: bool) -> Batch:
        """
        Pick the next batch of a sensor that is not ordered.

        Items that another item's failure held back, and that have not failed themselves, get a batch of their own
        first. After that, failed items and other items share a batch if they can, and otherwise take turns.

        :param coupled: One failure holds back the whole batch, so failed items do not share a batch with other items.
        """
        state, batch = self._cursor.state, self.batch
        if self._rules.max_items <= 0:
            state.resume_at = math.inf  # No item is due until one of the open runs of ``run_dag`` has ended.
            return batch
        self._take(_AGAIN.format(f"held_back AND NOT {_HAS_FAILED}"))
        if batch.items:
            return batch
        first, second = (self._failed, self._others) if state.failed_next else (self._others, self._failed)
        first(coupled)
        if batch.items and (coupled or batch.full):
            state.failed_next = not state.failed_next
        else:
            second(coupled)
            # Failed items go first next time, unless they have just had a coupled batch to themselves.
            state.failed_next = not (coupled and second == self._failed) if batch.items else state.failed_next
        return batch

    def pick_in_order(self) -> Batch:
        """Take the unfinished items in order. Stop at an item that cannot go, or at a rejected or settling entry."""
        entry = order.first_open_entry(self._cursor)
        in_order = self._cursor.query(
            f"""SELECT id, rank, {self._eligible} AND due <= :now FROM items
            WHERE cursor_id = :cursor AND {order.UNFINISHED} ORDER BY rank, id LIMIT :most""",
            most=self._rules.capacity,
            **self._values,
        )
        ready = takewhile(lambda row: row[2] and not (entry and entry.rank <= row[1]), in_order)
        for item in self._items([row[0] for row in ready]):
            if item.has_failed and self.batch.items and not self.batch.items[0].has_failed:
                break  # If this item failed again, it could hold back the earlier items of the batch.
            if is_set_aside := self._offer(item):
                self._cursor.update([item])
            if is_set_aside or self.batch.full:
                break
        return self.batch

    def _failed(self, coupled: bool) -> None:
        self._take(_AGAIN.format(f"held_back AND {_HAS_FAILED}"))
        if not (coupled and self.batch.items):
            self._take(_AGAIN.format(f"NOT held_back AND {_HAS_FAILED}"))

    def _others(self, coupled: bool) -> None:
        self._take(_AGAIN.format(f"NOT held_back AND NOT {_HAS_FAILED}"))
        if self._takes_new:
            self._take(_NEW)
        self._take(_FOR_NEW_CODE)

    def _take(self, condition: str) -> None:
        """Add the waiting items that meet ``condition``, while there is room."""
        if self.batch.full:
            return
        # The limit allows for the items that ``_offer`` will leave out, and for one more that shows the batch is full.
        most = self._rules.capacity + len(self._taken) + len(self._incomplete) + len(self._grace_ends) + 1
        sql = f"SELECT id FROM items WHERE cursor_id = :cursor AND {self._eligible} AND {condition} LIMIT :most"
        offered = takewhile(
            lambda _: not self.batch.full, self._items(self._cursor.column(sql, most=most, **self._values))
        )
        self._cursor.update([item for item in offered if self._offer(item)])

    def _items(self, ids: list[int]) -> Iterator[Item]:
        """Read the items a few at a time, as the batch may be full long before the last."""
        for start in range(0, len(ids), _ITEMS_AT_ONCE):
            some = ids[start : start + _ITEMS_AT_ONCE]
            items = {item.id: item for item in self._cursor.select(Item, "id IN :ids", ids=some)}
            yield from (items[each] for each in some)

    def _offer(self, item: Item) -> bool:
        """
        Add ``item`` to the batch if it can go and there is room. Return True if it was edited to stay out instead.
        """
        longest = self._rules.max_key_length
        # A key is taken if a replay has it, or if an item of another source has it.
        if item.key in self._taken or (item.source, item.key) in self._incomplete:
            item.state = FOLLOWING
        elif ends_at := self._grace_ends.get(short(item.key)):
            item.due = ends_at
        elif longest and (len(item.key) > longest or not item.key.strip()):
            item.state, item.quarantined_at, item.is_final = QUARANTINED, self._now, True
            item.why = f"a partition key must have 1 to {longest} characters"
        else:
            if self.batch.add(item.for_code_version(self._cursor.state.code_changes)):
                self._taken.add(item.key)
            return False
        return True
