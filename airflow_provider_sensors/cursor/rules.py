"""
Defines ``Rules``, the settings by which a change sensor's items are batched, retried and cleaned up.

``runtime/sensor_rules.py`` makes the rules from the sensor's arguments, and each poll stores them in the cursor. So the
page and the commands can apply the same rules without the DAG file. A new field needs a default, because stored cursors
do not have it. All durations are in seconds.
"""

from __future__ import annotations

import sys
from dataclasses import dataclass

#: The fewest bytes that one item counts for towards ``max_bytes``.
LEAST_ITEM_BYTES = 100
#: The delay after a failure stops doubling at a day, unless ``redelivery_delay`` itself is longer.
_LONGEST_DELAY = 86_400
#: The longest pause for an item that was left unfinished without failing. It is under an hour, so that an hourly
#: schedule delivers the item again in its next run.
_LONGEST_PAUSE = 3_000


@dataclass(frozen=True, kw_only=True)
class Rules:
    changes: tuple[str, ...] = ("added", "modified", "removed")
    #: The most elements in the sensor's result. With ``chunk_size``, each element is a chunk of items.
    max_items: int = 1
    max_bytes: int = 1
    chunk_size: int | None = None
    #: Whether a per-item step takes the items.
    per_item: bool = False
    #: The most items in a batch, if the sensor has chosen ``chunk_size`` itself for its per-item steps. The user's
    #: ``max_items`` then counts items, and not chunks. None means that there is no such limit.
    item_limit: int | None = None
    ordered: bool = False
    #: For how long the oldest new item waits for a batch to fill.
    batch_window: float = 0
    max_attempts: int = 5
    redelivery_delay: float = 60
    forget_after: float = sys.float_info.max
    #: When most entries vanish at once, the run that saw it waits this long before it may confirm the removals.
    confirm_after: float = 0
    #: The length of a grace period: for this long after a run's end, no other run gets the keys that it left
    #: unfinished.
    stop_time: float = 0
    #: This is set only with ``partitions_to``. A longer or blank key is quarantined, so that it blocks nothing.
    max_key_length: int | None = None
    #: The DAG that gets a run for each item, or the name of the asset that gets a partition for each.
    run_dag: str = ""
    partitions_to: str = ""
    #: Whether items that are done, and those that are quarantined or rejected, get a clean-up.
    clears_done: bool = False
    clears_quarantined: bool = False
    #: Whether a delivery stores the data of its items. If not, a cleared run reads the data from the source again.
    keeps_content: bool = True
    #: Whether a poll waits for the entries that are settling before it delivers, because the next run is far off.
    waits_for_settling: bool = False
    #: The sensor's ``source_id``, and its hook's ``source`` before the templates were filled in, if it has any.
    source_id: str | None = None
    written_source: str | None = None
    code_version: str | None = None

    @property
    def capacity(self) -> int:
        """The most items that a batch has room for."""
        return min(self.item_limit or self.max_items * (self.chunk_size or 1), self.max_bytes // LEAST_ITEM_BYTES + 1)

    def delay_after(self, failures: int) -> float:
        """Return the seconds from a failed delivery to the next, for an item that has failed ``failures`` times."""
        doubled: float = self.redelivery_delay * 2 ** min(max(failures - 1, 0), 40)
        return min(doubled, max(self.redelivery_delay, _LONGEST_DELAY))

    def pause_after(self, tries: int) -> float:
        """Return the back-off for an item that was postponed ``tries`` times. It never exceeds ``_LONGEST_PAUSE``."""
        return min(self.delay_after(tries), _LONGEST_PAUSE)


def recheck_after(waited: float) -> float:
    """Return the seconds until the next check of something that has been awaited for ``waited`` seconds."""
    return min(max(waited / 2, 15), 600)
