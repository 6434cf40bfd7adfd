"""
Decides from which watermark a poll of ``SqlChangeSensor`` reads, so that a row that commits late is not missed.

The "mark" is the watermark that the sensor has reached, and the "floor" is the lowest watermark that a poll reads. For
times, the mark is the highest watermark that is not in the future, and the floor is at least ``lag`` before it. For
numbers, the floor is the mark, and the second-highest number becomes the mark only ``lag`` after it was seen. A row
that commits later than ``lag`` may be missed until all rows are compared.
"""

from __future__ import annotations

from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import cache
from typing import Any
from zoneinfo import ZoneInfo, available_timezones

import msgspec
import xxhash

from airflow_provider_sensors.common.errors import ConfigurationError
from airflow_provider_sensors.sources.rows.query import Query
from airflow_provider_sensors.sources.rows.values import key_of, name_of

#: A watermark's value as text, and the letter for its type, as ``name_of`` gives them.
Mark = tuple[str, str]


class Position(msgspec.Struct, omit_defaults=True):
    """How far the sensor has got. The cursor stores it as JSON, as the scan's version."""

    #: A digest of the hook's source and of the watermark's name. If either changes, the hook starts a new position.
    query: str = ""
    #: When the last reconciliation of all rows took place, by the sensor's clock. 0 means never.
    reconciled: float = 0
    #: Polls read from this number on, or from ``lag`` before this time. With None, they read every row.
    mark: Mark | None = None
    #: A number that becomes the mark once ``lag`` has passed, and when it was seen, by the database's clock.
    next: tuple[Mark, float] | None = None
    #: A digest of the rows from the floor on. While it stays the same, a poll need not compare them with the snapshot.
    rows: int = 0
    #: The columns of the key. The list is empty if an earlier release stored the position.
    key: list[str] = []


class Window:
    """The part of a query's rows that a poll reads, at one moment of the database's clock."""

    def __init__(self, query: Query, lag: float) -> None:
        self._query, self._lag = query, lag
        # The clock is read before any row. So a row that this poll misses, because it is not committed yet, got its
        # watermark at most ``lag`` before this time.
        self._now, self._now_without_zone = query.now()

    def floor(self, position: Position) -> Any:
        """Return the lowest watermark to read, or None to read all rows."""
        mark = _value(position.mark)
        if not isinstance(mark, date):
            return mark
        start = mark if isinstance(mark, datetime) else datetime.combine(mark, time())
        if (start.date() - date.min).days <= self._lag / 86_400 + 2:  # The subtractions below would overflow.
            return None
        if not start.tzinfo:
            # When summer time ends, later rows get earlier times. The column's zone is unknown, so allow for any.
            start -= max(zone.utcoffset(start) - zone.utcoffset(start.replace(fold=1)) for zone in _zones())
        floor = start - timedelta(seconds=self._lag)
        return floor if isinstance(mark, datetime) else floor.date()

    def digest(self, position: Position) -> int:
        """Return a digest of the rows from the floor on, whatever their order."""
        rows = self._query.since(self.floor(position))
        return sum(xxhash.xxh3_64_intdigest(row) for _, _, row in rows) % 2**64

    def clock_went_back(self, position: Position) -> bool:
        """Say whether the mark is in the future by the database's clock. New rows could then fall below the floor."""
        mark = _value(position.mark)
        return isinstance(mark, date) and mark > self._present(mark)

    def has_waited(self, position: Position) -> bool:
        """Say whether there is a next mark, and every transaction with a lower number has had ``lag`` to commit."""
        return position.next is not None and self._now.timestamp() - position.next[1] >= self._lag

    def advanced(self, old: Position, floor: Any) -> Position:
        """Return the position that holds once the rows from ``floor`` on have been read. Call it before that read."""
        new, top = msgspec.structs.replace(old), self._query.highest(floor)
        if isinstance(top, date):
            # A row dated in the future is read, but does not move the mark.
            if top > (present := self._present(top)):
                top = self._query.highest(floor, "<=", present)
            if floor is None or (top is not None and _is_later(top, _value(old.mark))):
                new.mark, new.next = None if top is None else name_of([top]), None
        elif top is None:
            if floor is None:  # The query has no watermark at all.
                new.mark = new.next = None
        elif isinstance(top, int | float | Decimal) and not isinstance(top, bool):
            self._advance_number(new, top, floor)
        else:
            raise ConfigurationError(
                f"The watermark {self._query.watermark!r} must be a time or a number, and is {type(top).__name__}. "
                f"Convert it in the query, for instance with CAST."
            )
        return new

    def _advance_number(self, position: Position, top: Any, floor: Any) -> None:
        """
        Update the mark and the next mark of ``position``, given that ``top`` is the highest number from ``floor`` on.
        """
        # A stray number that is far too high would hide all later rows, and no clock can show that it is too high. So
        # only the second-highest number can become the mark.
        second, mark = self._query.highest(floor, "<", top), _value(position.mark)
        if position.next and self.has_waited(position):
            mark, position.next = _value(position.next[0]), None
        # The numbers may have started again, or the column may have held times. A read of all rows then drops the mark.
        has_restarted = second is None or isinstance(mark, date) or (mark is not None and second < mark)
        if floor is None and has_restarted:
            mark = position.next = None
        position.mark = None if mark is None else name_of([mark])
        if second is not None and position.next is None and (mark is None or second > mark):
            position.next = name_of([second]), self._now.timestamp()

    def _present(self, like: date) -> date:
        """Return the database's time as a value that can be compared with ``like``."""
        if not isinstance(like, datetime):
            return self._now_without_zone.date()
        return self._now if like.tzinfo else self._now_without_zone


@cache
def _zones() -> list[Any]:
    return list(map(ZoneInfo, available_timezones()))


def _value(mark: Mark | None) -> Any:
    """Return the watermark that a mark stands for. A mark is encoded like a row's key that has one column."""
    return None if mark is None else key_of(*mark)[0]


def _is_later(top: date, mark: date) -> bool:
    try:
        return top > mark
    except TypeError:  # The column's type has been changed.
        return True
