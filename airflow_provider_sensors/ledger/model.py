"""The stored records of format 1. A change to any field here needs a new format and a migration."""

from __future__ import annotations

from typing import Any, Literal

import msgspec
import xxhash

from airflow_provider_sensors.ledger.scan import EntryChange
from airflow_provider_sensors.ledger.storage import Ref

#: How a slot of a delivery ended: its work ran, failed, waited on other work that failed, or was cut off.
DONE, FAILED, BLOCKED, UNFINISHED = "d", "f", "b", "u"


class Item(msgspec.Struct, array_like=True, gc=False):
    """A change to one partition, from the look that finds it until it is done."""

    key: str
    entries: list[EntryChange]
    #: The id of its source.
    source: int
    #: Drawn at random by the look that found the change.
    stamp: int
    since: float
    #: Whether the partition had entries before the change, and has any after it.
    existed: bool
    remains: bool
    #: The hook's data, as JSON.
    data: bytes = b""
    failures: int = 0
    #: When it may be delivered. Zero for a change that has not been delivered, asked for or held.
    due: float = 0
    #: The id of the last delivery of this change, or of an earlier one that it absorbed.
    delivery: int = 0
    #: Why that did not finish it.
    why: str = ""
    #: It failed through part of a task that cannot be matched to single items, so the fault may be another's.
    suspect: bool = False

    @property
    def change(self) -> str:
        return "removed" if not self.remains else "modified" if self.existed else "added"

    @property
    def run_key(self) -> str:
        return xxhash.xxh3_128_hexdigest(self.key.encode(), self.stamp)


class Page(msgspec.Struct, array_like=True):
    """Some items of a pool, with what is needed to pass over them unread."""

    ref: Ref
    count: int
    due: float
    since: float


class Work(msgspec.Struct, array_like=True, frozen=True):
    """A task downstream of the sensor."""

    task_id: str
    #: Whether it is expanded over the sensor's result.
    mapped: bool
    #: False for a step on the way to the tasks that must end well. Its failure only explains why they did not.
    required: bool = True
    #: Other sensors that it waits for. If one of them is skipped, so is this task, with the work undone.
    gates: tuple[str, ...] = ()


class Delivery(msgspec.Struct):
    """The batch that one run was given."""

    id: int
    dag_id: str
    task_id: str
    run_id: str
    at: float
    work: list[Work]
    items: Ref
    count: int
    #: The size of each chunk. None if each item is a slot of its own.
    chunks: list[int] | None
    #: The earliest time at which any of it could be due again.
    retry_at: float
    #: One letter for each slot, once settled.
    outcomes: str = ""
    settled_at: float = 0
    #: Its items have been accounted for already. It holds their keys while it runs, and can only finish them.
    replay: bool = False

    @property
    def slots(self) -> int:
        return self.count if self.chunks is None else len(self.chunks)

    def slot_of_each_item(self) -> list[int]:
        return [slot for slot, size in enumerate(self.chunks or [1] * self.count) for _ in range(size)]


class Gone(msgspec.Struct, array_like=True, gc=False):
    """An entry that has vanished."""

    key: str
    fingerprint: str
    at: float
    #: Whether its partition has other entries.
    remains: bool
    #: Its removal is to be delivered, once confirmed.
    held: bool = False
    #: What the hook gave with the removal.
    data: dict[str, Any] | None = None


class Source(msgspec.Struct):
    """What has been seen at one place."""

    id: int
    label: str
    kind: str
    version: str | None = None
    total: int = 0
    blobs: dict[str, Ref] = {}
    #: A mapping of name to reason.
    rejected: Ref | None = None
    rejected_count: int = 0
    #: A mapping of name to ``Gone``, and the time of the oldest.
    vanished: Ref | None = None
    vanished_since: float = 0
    #: When held removals may be confirmed by the run that found them, and that run.
    confirm_at: float | None = None
    held_by: str = ""
    rescan_at: float | None = None
    left_at: float = 0


class Command(msgspec.Struct, omit_defaults=True):
    """An operator's request. ``retry`` and ``dismiss`` act on keys, a pattern, or all that is quarantined."""

    action: Literal["retry", "dismiss", "baseline", "reprocess", "import"]
    keys: list[str] = []
    pattern: str | None = None
    quarantined: bool = False
    #: For ``retry``, entries whose partitions are meant. Only the sensor has the hook that tells those.
    names: list[str] = []
    #: For ``import``.
    backup: Ref | None = None
    #: Set by the inbox; it rises with each command.
    id: int = 0


class State(msgspec.Struct):
    """The root of a cursor. A key of a source is in at most one of the four pools."""

    #: The next scan is recorded and not delivered.
    baseline: bool = False
    source: Source | None = None
    #: A list of the sources that the sensor pointed at before.
    parked: Ref | None = None
    waiting: list[Page] = []
    retrying: list[Page] = []
    #: Items whose key is in flight.
    following: list[Page] = []
    quarantined: list[Page] = []
    open: list[Delivery] = []
    #: A mapping of key to the time until which a task of a settled delivery may still be running for it.
    held: Ref | None = None
    #: A list of settled deliveries, oldest first.
    history: Ref | None = None
    #: The id of the last command taken up, and the retries that still need a read of the source.
    applied: int = 0
    recalls: list[Command] = []

    def next_due(self) -> float | None:
        """Return the time from which a look has work to do even if the source stays as it is."""
        times: list[float | None] = [page.due for page in self.waiting + self.retrying]
        if self.source:
            times += [self.source.rescan_at, self.source.confirm_at]
        return min((time for time in times if time is not None), default=None)
