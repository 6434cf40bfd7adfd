"""A sensor's settings, as the ledger needs them."""

from __future__ import annotations

from dataclasses import dataclass

#: Redelivery delays stop doubling at a day, unless the first is longer.
_LONGEST_DELAY = 86_400


@dataclass(frozen=True, kw_only=True)
class Rules:
    changes: frozenset[str]
    max_items: int
    max_bytes: int
    chunk_size: int | None
    max_attempts: int
    redelivery_delay: float
    forget_after: float
    #: How long a run waits before a look of its own can confirm the loss of most entries.
    confirm_after: float
    #: How long after a run's end the keys that it did not finish are held, for its tasks to stop.
    stop_time: float
    #: Set where keys become Airflow partitions. A longer or blank key is quarantined, so that it blocks nothing.
    max_key_length: int | None = None

    def delay_after(self, failures: int) -> float:
        doubled: float = self.redelivery_delay * 2 ** min(max(failures - 1, 0), 40)
        return min(doubled, max(self.redelivery_delay, _LONGEST_DELAY))

    def group_limit(self, size: int, failures: int) -> int:
        """
        Return how many items may share their fate with one that has failed so often, in a group of ``size`` at first.

        A group is tried again whole once. Then it shrinks, so that an item's last attempt is its own and it is not
        quarantined for a neighbour's fault.
        """
        attempts_left = self.max_attempts - failures
        if not failures:
            return size
        return 1 if attempts_left <= 1 else round(size ** ((attempts_left - 1) / (self.max_attempts - 2)))
