"""
Defines the objects in which a cursor's rows are read and written, and the names of their states and outcomes.

Each subclass of ``Row`` is a row of a table, and ``schema.sql`` explains its fields. The other classes are stored as
JSON within a column. All field names are part of the stored format, and so is the order of the fields of
``DownstreamTask``. The rules that move an item from state to state are in ``delivery/``.
"""

from __future__ import annotations

import secrets
from typing import Any, ClassVar

import msgspec
import xxhash

from airflow_provider_sensors.cursor.alert_state import AlertState, Failing
from airflow_provider_sensors.cursor.rules import Rules
from airflow_provider_sensors.cursor.scan import EntryChange

# The states of an item.
WAITING, FOLLOWING, IN_FLIGHT, QUARANTINED, CLEAN_UP = "waiting", "following", "in_flight", "quarantined", "clean_up"
# The states of a delivery.
OPEN, REPLAY, CLOSED = "open", "replay", "closed"
# The outcomes of an item in a delivery.
RUNNING, RUNNING_AGAIN = "running", "running_again"
DONE, SKIPPED, HANDED_OVER, DISMISSED = "succeeded", "skipped", "handed_over", "dismissed"
FAILED, TIMED_OUT, BLOCKED, UNFINISHED, NO_RUN = "failed", "timed_out", "blocked", "unfinished", "no_run"
#: After these outcomes of its run, an item is not delivered again. ``DISMISSED`` is no outcome of a run.
FINISHED = (DONE, SKIPPED, HANDED_OVER)
# Why an unchanged entry is to be delivered again: a user has retried it, or ``code_version`` has changed.
ASKED, NEW_CODE = "asked", "new_code"
#: The ``due`` of an item that delivers an unchanged entry to a new ``code_version``. The item is due at once, but goes
#: after the new changes, whose ``due`` is 0.
DUE_LAST = 1
#: The fingerprint of an entry that could not be read for a new ``code_version``. The next scan that sees the entry
#: then finds a change.
MISSED = "missed by a new code_version"
# The kinds of clean-up. The source archives or deletes a finished item's files, moves a quarantined item's files to
# ``quarantine_to``, or moves them back from there.
ARCHIVE, QUARANTINE, RETURN = "archive", "quarantine", "return"


class Row(msgspec.Struct, gc=False):
    """A row of ``table``, with a field for each column but ``cursor_id``, ``long_key`` and ``search``."""

    table: ClassVar[str]
    json_columns: ClassVar[tuple[str, ...]] = ()


class Source(Row):
    table = "sources"
    json_columns = ("longest_lacking",)

    id: int
    label: str
    kind: str
    name: str | None = None
    written: str | None = None
    fingerprint_is: str = ""
    edited_from: int | None = None
    migrated: bool = False
    version: str | None = None
    total: int = 0
    rejected_count: int = 0
    lacking_count: int = 0
    longest_lacking: tuple[float, str, str] | None = None
    open_digest: str = ""
    vanished_since: float | None = None
    confirm_at: float | None = None
    held_by: str = ""
    rescan_at: float | None = None
    left_at: float = 0


class Item(Row, omit_defaults=True):
    table = "items"
    json_columns = ("entries",)

    key: str
    entries: list[EntryChange]
    source: int
    stamp: int
    since: float
    existed: bool
    remains: bool
    data: bytes = b""
    id: int = 0
    state: str = WAITING
    changed_back: bool = False
    due: float = 0
    delivery: int = 0
    delivered_at: float = 0
    code_changes: int = 0
    why: str = ""
    error: str = ""
    failures: int = 0
    confirmed: int = 0
    successes: int = 0
    failing_since: float | None = None
    quarantined_at: float | None = None
    is_final: bool = False
    group_limit: int = 0
    batch_level: bool = False
    held_back: bool = False
    postponed: int = 0
    timed_out: bool = False
    clean_up: str = ""
    begun: bool = False
    succeeded: bool = False
    rank: str | None = None

    @property
    def change(self) -> str:
        return "removed" if not self.remains else "modified" if self.existed else "added"

    @property
    def shown_change(self) -> str:
        """The change that users see. A retry or a delivery to new code is "unchanged", though tasks get "modified"."""
        same = self.change == "modified" and all(entry.before == entry.after for entry in self.entries)
        return "unchanged" if same else self.change

    @property
    def reason(self) -> str:
        """Why its last delivery did not finish it, with the exception."""
        return with_error(self.why, self.error)

    @property
    def has_failed(self) -> bool:
        return bool(self.failures or self.timed_out)

    @property
    def run_key(self) -> str:
        """The idempotency key that tasks get. All deliveries of a change to one ``code_version`` have the same key."""
        return xxhash.xxh3_128_hexdigest(self.key.encode(), self.stamp)

    def with_new_attempts(self) -> Item:
        """Return the item as if it had never failed. It still shows why its last delivery did not finish it."""
        failures = {"failures": 0, "confirmed": 0, "failing_since": None, "is_final": False}
        return msgspec.structs.replace(self, group_limit=0, postponed=0, timed_out=False, **failures)

    def for_code_version(self, code_changes: int) -> Item:
        """
        Return the item as it is to be delivered, given the cursor's present count of ``code_changes``.

        If the item's own count differs, the result is a copy with new attempts and a new ``run_key``.
        """
        if code_changes == self.code_changes:
            return self
        return msgspec.structs.replace(self.with_new_attempts(), stamp=new_stamp(), code_changes=code_changes)


def with_error(why: str, error: str) -> str:
    return f"{why} with {error}" if error else why


def new_stamp() -> int:
    return secrets.randbits(63)


class DownstreamTask(msgspec.Struct, array_like=True, frozen=True):
    """A task that bears on the outcomes of a sensor's items. ``runtime/work.py`` fills in the fields from the DAG."""

    task_id: str
    #: Whether each of its instances works on items of its own. Otherwise it is a batch-level task.
    mapped: bool
    #: Whether the task must end well for an item to be finished. Any other task is listed because a required task
    #: depends on it, and its failure only explains why the required task did not run.
    required: bool = True
    upstream: tuple[str, ...] = ()
    #: What a mapped task is expanded over, as ``delivery/tracing.py`` describes it.
    over: Any = ("batch",)
    #: The id of the mapped task group that it is in, or "".
    group: str = ""
    #: Whether its trigger rule is ``all_success``, so that the skip of one upstream task skips it.
    needs_all: bool = True
    #: Whether its arguments come from the items.
    takes_items: bool = False
    #: Whether it is a branch or a short-circuit.
    decides: bool = False
    #: The task is not downstream of the sensor. It is listed because a branch decides through it which tasks run.
    outside: bool = False
    #: Its DAG has ``fail_fast``: one failure fails the other tasks that are running, and skips the rest.
    fails_fast: bool = False
    #: Its instances record an outcome for each item of their chunks.
    per_item: bool = False
    #: Whether its success shows that items were processed. This is False for a branch, an empty task, and a task that
    #: starts another DAG without waiting for it.
    processes: bool = True
    #: It is in a ``task_group.loop()``, whose XComs Airflow does not show to other runs.
    in_loop: bool = False

    def in_step_with(self, other: DownstreamTask) -> bool:
        """Say whether each of its instances waits only for the instance of ``other`` that has the same index."""
        return bool(self.group) and self.group == other.group


class Delivery(Row):
    table = "deliveries"
    json_columns = ("work", "chunks", "leftover", "recorded")

    dag_id: str
    task_id: str
    run_id: str
    at: float
    work: list[DownstreamTask]
    id: int = msgspec.field(default_factory=lambda: secrets.randbits(52) + 1)
    state: str = OPEN
    count: int = 0
    open_count: int = 0
    chunks: list[int] | None = None
    retry_at: float = 0
    check_at: float | None = None
    closed_at: float = 0
    replayed_at: float = 0
    leftover: list[str] = []
    recorded: list[str] = []
    run_dag: str = ""
    partitions_to: str = ""
    clears_done: bool = False
    followed: bool = True
    size: int = 0
    has_content: bool = False

    @property
    def has_item_runs(self) -> bool:
        """Whether each item is processed in a DAG run of its own, through ``run_dag`` or ``partitions_to``."""
        return bool(self.run_dag or self.partitions_to)

    @property
    def chunk_sizes(self) -> list[int]:
        """How many items each element of the sensor's result has."""
        return self.chunks or [1] * self.count

    def locate(self, position: int) -> tuple[int, int]:
        """Return the map index of the item at ``position`` in the batch, and its position in its chunk."""
        return [(index, n) for index, size in enumerate(self.chunk_sizes) for n in range(size)][position]


class Event(Row):
    table = "events"

    delivery: int
    position: int
    at: float
    source: int
    key: str
    change: str
    attempt: int
    since: float
    fingerprint: str | None
    outcome: str
    error: str = ""


class Unfinished(msgspec.Struct):
    """A delivery whose runs left items unfinished. ``delivery/history.py`` checks whether a user clears those runs."""

    delivery: int
    #: The DAG id and the run id of each such run.
    runs: list[tuple[str, str]]
    #: How many of their tasks had not succeeded. If Airflow counts another number, a user has cleared or marked a task.
    count: int


class OldCommand(msgspec.Struct):
    """A retry or a dismissal that was waiting for the next poll of release 0.1 or 0.2."""

    action: str
    keys: list[str]
    #: The command is also for these keys, which were queued when the user asked, but only if they still are.
    queued: list[str]
    pattern: str | None = None
    #: Whether the command is also for every quarantined item.
    quarantined: bool = False


class Blocker(msgspec.Struct):
    """With ``ordered=True``, a key that is unfinished and keeps later ones waiting."""

    key: str
    rank: str
    #: Why the key is unfinished, such as "is rejected".
    why: str
    #: False if it may yet finish by itself.
    needs_person: bool


class Summary(msgspec.Struct, omit_defaults=True):
    """
    The counts and due times that ``summary.py`` works out. A time is None if there is nothing to which it applies.
    """

    #: How many items are waiting or following.
    waiting: int = 0
    following: int = 0
    quarantined: int = 0
    #: When the oldest waiting item was found.
    oldest: float | None = None
    #: When the first waiting item is due. ``trial_due`` and ``clean_up_due`` say the same of trials and of clean-ups.
    due: float | None = None
    #: When the new items are due. This is 0, which means at once, unless ``batch_window`` makes them wait.
    new_due: float = 0
    blocker: Blocker | None = None
    trial_due: float | None = None
    clean_up_due: float | None = None
    clean_ups: int = 0
    #: The latest time at which an unfinished item was quarantined. The item may be having another attempt.
    last_quarantined_at: float | None = None
    failing: Failing | None = None
    #: The reasons for which any steady entry of the present source is to be delivered again.
    redeliver: list[str] = []
    #: Whether any closed delivery still has the content of its items.
    has_content: bool = False
    #: When the oldest closed delivery was made.
    history_since: float | None = None


class CursorState(Row):
    """The cursor's own row, with all that belongs to no single source, item or delivery."""

    table = "cursors"
    json_columns = ("command_times", "unfinished", "old_commands", "rules", "summary", "alerts")

    version: int = 0
    dag_id: str = ""
    task_id: str = ""
    source: int | None = None
    is_new: bool = True
    baseline: bool = False
    has_command: bool = False
    last_command: str = ""
    command_times: list[float] = []
    code_version: str | None = None
    code_changes: int = 0
    last_item: int = 0
    item_count: int = 0
    successes: int = 0
    smallest_split: int = 0
    trial_at: float = 0
    failed_next: bool = True
    last_rank: str = ""
    obstacle: str = ""
    obstacle_since: float = 0
    resume_at: float = 0
    clean_up_lease: float = 0
    clean_up_problem: str = ""
    unmet: str = ""
    sweep_at: float = 0
    #: The runs that ``delivery/history.py`` watches for a clear.
    unfinished: list[Unfinished] = []
    old_commands: list[OldCommand] = []
    rules: Rules = msgspec.field(default_factory=Rules)
    summary: Summary = msgspec.field(default_factory=Summary)
    alerts: AlertState = msgspec.field(default_factory=AlertState)
