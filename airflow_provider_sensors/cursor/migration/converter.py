"""
Converts a cursor of format 1 or 2 to a current cursor in memory, and leaves the old cursor unchanged.

The two formats store queues, items and deliveries alike, and ``old_sources.py`` converts the sources, in which they
differ. The old records are plain dicts and lists, in which a field may be absent if it has its default or if format 1
did not have it. The root is the record that refers to all others, and its ``health`` has the counts of successes and
failures. The inbox lists the users' commands that were waiting for the sensor's next poll.
"""

from __future__ import annotations

import math
from typing import Any

import msgspec
import xxhash

from airflow_provider_sensors.common.errors import DamagedCursor
from airflow_provider_sensors.cursor import batches, copying, model, queue
from airflow_provider_sensors.cursor.alert_state import AlertState, key_digest
from airflow_provider_sensors.cursor.cursor import Cursor
from airflow_provider_sensors.cursor.database import require_format, short
from airflow_provider_sensors.cursor.migration import old_sources
from airflow_provider_sensors.cursor.migration.blobs import Blobs
from airflow_provider_sensors.cursor.model import CursorState, Delivery, Item, OldCommand
from airflow_provider_sensors.cursor.rules import Rules
from airflow_provider_sensors.cursor.snapshot import Snapshot
from airflow_provider_sensors.cursor.sqlite import SqliteDatabase

#: An old item is a list of these fields, in this order.
_ITEM_FIELDS = """key entries source stamp since existed remains data failures due delivery why batch_level group
    successes recent_failures postponed timed_out clean_up begun code_changes changed_back"""
_OUTCOME_NAMES = """running running_again succeeded skipped handed_over dismissed
    failed timed_out blocked unfinished no_run"""
#: An outcome was stored as a letter.
_OUTCOMES = dict(zip("?rdsh-ftbun", _OUTCOME_NAMES.split(), strict=True))
#: The queues, in the order in which their items get ids.
_QUEUES = {
    "retrying": model.WAITING,
    "quarantined": model.QUARANTINED,
    "following": model.FOLLOWING,
    "waiting": model.WAITING,
    "clean_ups": model.CLEAN_UP,
}
#: What reading records of the wrong shape raises.
_MALFORMED = (msgspec.MsgspecError, ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError)


def convert(blobs: Blobs, cursor_id: str, dag_id: str = "", task_id: str = "") -> Cursor:
    """
    Return the converted cursor, which cannot be committed. The caller closes it.

    If there is no old cursor, the result is empty and its ``exists`` is False.
    """
    cursor = Cursor(SqliteDatabase(copying.ReadOnly()), cursor_id)
    try:
        if (inbox := blobs.get("inbox") or []) or blobs.get("head"):
            cursor.begin_writing()
            _Converter(blobs, cursor).convert(inbox)
            # The old cursor counts as version 1 and the open transaction as version 2, so that ``exists`` is True.
            cursor.state.dag_id, cursor.state.task_id, cursor.state.version = dag_id, task_id, 2
            cursor.write_objects()
    except BaseException as error:
        cursor.close()
        if isinstance(error, _MALFORMED):
            raise DamagedCursor.because(error) from error
        raise
    return cursor


class _Converter:
    def __init__(self, blobs: Blobs, cursor: Cursor) -> None:
        self._blobs, self._cursor, self._head = blobs, cursor, blobs.get("head") or {}
        if self._head and self._head["format"] not in (1, 2):
            require_format(f"{self._head['format']}")
        self._root = blobs.read(self._head.get("root"), {})
        self._health = self._root.get("health", {})
        self._delivered_at: dict[int, float] = {}
        #: The key and stamp of each item for which a task is known to have succeeded.
        self._succeeded: set[tuple[str, int]] = set()

    def convert(self, inbox: list[Any]) -> None:
        """Convert the cursor. A reset or an import that was waiting in ``inbox`` is carried out on the way."""
        blobs, cursor, root = self._blobs, self._cursor, self._root
        commands: list[OldCommand] = []
        # ``restart`` is the last reset or import. It cancels the retries and dismissals that came before it.
        restart: dict[str, Any] = {}
        for old in (each for each in inbox if each["id"] > root.get("applied", 0)):
            if old["action"] in ("retry", "dismiss"):
                commands.append(self._command(old))
            else:
                commands, restart = [], old
        if restart.get("action") == "import":
            _Converter(Blobs.of_export(blobs.content(restart["backup"])), cursor).convert_content(commands)
            for old in root.get("open", ()):  # The runs that began after the backup keep their keys until they end.
                if not cursor.select(Delivery, "id = :id", id=old["id"]):
                    self._convert_delivery(old | {"replay": True})
        else:
            self.convert_content(commands, reset_to=restart.get("action"))
        state, alerts = cursor.state, root.get("alerts", {})
        state.has_command = bool(restart or state.old_commands)
        # ``is_all`` meant that no poll had succeeded, so that the alerts' records were all that the cursor held.
        state.is_new = not restart and (not self._head or alerts.get("is_all", False))
        self._convert_alerts(alerts)
        grace_ends = blobs.read(root.get("held"), {}).items()
        cursor.insert_rows("grace_periods", ("key", "ends_at"), [(short(key), float(at)) for key, at in grace_ends])

    def convert_content(self, commands: list[OldCommand], reset_to: str | None = None) -> None:
        """
        Convert what an import replaces, which is all but the alerts and the grace periods.

        Most fields have kept their names, and decoding ignores the old fields that no longer exist.

        :param commands: The retries and dismissals that are pending.
        :param reset_to: The action of a pending reset, such as "baseline", or None. A reset drops the sources.
        """
        blobs, cursor, root, health = self._blobs, self._cursor, self._root, self._health
        changed: dict[str, Any] = {
            "version": 1,
            "source": None,
            # The real value is set further down. While it is True, a snapshot marks every entry as a baseline's.
            "baseline": False,
            "resume_at": health["resume_at"] if health.get("obstacle") else 0,
            "unfinished": [msgspec.structs.asdict(model.Unfinished(*each)) for each in health.get("unfinished", ())],
            "alerts": {},
        }
        cursor.state = state = msgspec.convert(root | health | changed, CursorState)
        state.old_commands = commands
        # "parked" has the sensor's earlier sources, and "recalls" the retries that still needed a read of the source.
        parked = blobs.read(root.get("parked"))
        if not reset_to:
            commands[:0] = map(self._command, root.get("recalls", ()))
            dismissed = {key for each in commands if each.action == "dismiss" for key in each.queued + each.keys}
            for old in parked:
                old_sources.convert(blobs, cursor, old, self._head["format"], dismissed)
            if old := root.get("source"):
                cursor.source = old_sources.convert(blobs, cursor, old, self._head["format"], dismissed)
        state.baseline = reset_to == "baseline" if reset_to else bool(root.get("baseline"))

        pages = [*(page[0] for page in root.get("older_history", ())), root.get("history")]
        deliveries = [each | {"state": model.CLOSED} for page in pages for each in blobs.read(page)]
        deliveries += [each | {"replay": each["replay"] or reset_to} for each in root.get("open", ())]
        # The sensor's next poll stores its real rules. These serve the page and the commands until then.
        has_rows = any(old and old["kind"] == "rows" for old in [*parked, root.get("source")])
        known = {"keeps_content": not has_rows, "code_version": state.code_version}
        state.rules = msgspec.convert((deliveries or [{}])[-1] | health | known, Rules)
        for old in deliveries:
            self._convert_delivery(old)
        self._convert_queues(is_reset=bool(reset_to))

    def _command(self, old: dict[str, Any]) -> OldCommand:
        keys, queued = self._blobs.read(old.get("many"), (old.get("keys", []), old.get("queued", [])))
        return msgspec.convert(old | {"keys": keys + old.get("names", []), "queued": queued}, OldCommand)

    def _convert_delivery(self, old: dict[str, Any]) -> None:
        cursor, items = self._cursor, self._items(old["items"])
        delivery = msgspec.convert(old | {"closed_at": old["settled_at"]}, Delivery)
        # Release 0.2 stored one outcome for a whole chunk, unless a per-item step told the chunk's items apart.
        sharing, delivery.chunks = delivery.chunks, delivery.chunks or old.get("item_chunks")
        if sum(map(abs, delivery.chunks or [delivery.count])) != len(items):
            raise ValueError("a delivery has miscounted its items")
        letter_of_item = [n for n, size in enumerate(sharing or [1] * len(items)) for _ in range(size)]
        outcomes = [_OUTCOMES[old["outcomes"][n] if old["outcomes"] else "?"] for n in letter_of_item]
        # The old ``work`` does not say which tasks process items, and a file is deleted only after such a task's
        # success. With ``followed`` False, the next poll takes ``work`` from today's DAG (``upgrade_open``).
        delivery.followed = old.get("followed", False) and not delivery.clears_done
        self._delivered_at[delivery.id] = delivery.at
        if delivery.state == model.OPEN:
            cursor.open_deliveries.append(delivery)
            ended = self._blobs.get(f"ended/{old.get('record', 0)}")
            if ended and ended["delivery"] == delivery.id and ended["outcomes"]:
                delivery.recorded = [_OUTCOMES[ended["outcomes"][n]] for n in letter_of_item]
            delivery.state = model.REPLAY if old["replay"] else model.OPEN
        in_flight = []
        for item, outcome in zip(items, outcomes, strict=True):
            if outcome == model.DONE and _proves_success(delivery):
                self._succeeded.add((item.key, item.stamp))
            if outcome == model.RUNNING and delivery.state == model.OPEN:
                in_flight.append(item)
        taken = {"state": model.IN_FLIGHT, "delivery": delivery.id, "delivered_at": delivery.at, "held_back": False}
        queue.add(cursor, rows := [msgspec.structs.replace(item, **taken) for item in in_flight])
        for item, row in zip(in_flight, rows, strict=True):
            item.id = row.id
        batches.add(cursor, delivery, items, outcomes, cursor.state.rules.keeps_content and bool(delivery.run_id))
        if delivery.state == model.REPLAY:
            delivery.open_count = delivery.count
            cursor.update([delivery])

    def _convert_queues(self, is_reset: bool) -> None:
        """Convert the old queues to rows of ``items``. After a reset, keep only the clean-ups that have begun."""
        cursor, state = self._cursor, self._cursor.state
        for name, item_state in _QUEUES.items():
            for page in self._root.get(name, ()):
                for item in (items := self._items(page[0])):
                    item.state, item.succeeded = item_state, (item.key, item.stamp) in self._succeeded
                    if item_state == model.QUARANTINED or item.clean_up == model.QUARANTINE:
                        item.quarantined_at, item.is_final, item.failing_since = item.delivered_at, True, None
                queue.add(cursor, [item for item in items if not is_reset or (item.begun and name == "clean_ups")])
        if self._root.get("releasing"):  # A new code_version had yet to get some of the quarantined items.
            of_old_code = cursor.select(Item, "state = 'quarantined' AND code_changes <> :n", n=state.code_changes)
            state.old_commands.insert(0, OldCommand("retry", [], [item.key for item in of_old_code]))

    def _items(self, ref: Any) -> list[Item]:
        items, health, names = [], self._health, _ITEM_FIELDS.split()
        for row in self._blobs.read(ref):
            items.append(item := msgspec.convert(old := dict(zip(names, row, strict=False)), Item))
            since_last_success = bool(item.failures) and item.successes == health.get("successes")
            item.confirmed = item.failures - (old.get("recent_failures", 0) if since_last_success else 0)
            item.failing_since = health["down_since"] if since_last_success and health["outage"] else None
            item.group_limit = math.ceil(old["group"] / 2) if old.get("group", 0) > 1 else 0
            # A ``due`` of 1 or 2 marked an item that another item's failure had held back.
            item.held_back = item.due in (1, 2)
            item.delivered_at = self._delivered_at.get(item.delivery, item.since if item.delivery else 0)
        return items

    def _convert_alerts(self, old: dict[str, Any]) -> None:
        """
        Convert the state of the alerts, so that no key is announced a second time.

        Both formats keep digests of the announced keys, but the old digest of a quarantined key was seeded with the id
        of its last delivery. So each key's old digest is worked out, and its new digest is stored if the old one is
        found.
        """
        cursor, told = self._cursor, {}
        for cause, incident in old.get("told", {}).items():
            told[cause] = incident | {"version": "", "since": old.get("seen", {}).get(cause, 0)}
            announced = set(self._blobs.read(incident.get("keys")))
            if cause == "quarantined":
                keys = [(i.key, i.delivery, i.delivered_at) for i in cursor.select(Item, "state = 'quarantined'")]
            else:
                keys = [(name, 0, 0) for name in Snapshot.of(cursor).open]
            digests = {
                (cause, key_digest(key, quarantined_at))
                for key, seed, quarantined_at in keys
                if xxhash.xxh3_64_intdigest(key.encode(), seed) in announced
            }
            cursor.insert_rows("alerts", ("cause", "digest"), sorted(digests))
        cursor.state.alerts = msgspec.convert(old | {"told": told}, AlertState)


def _proves_success(delivery: Delivery) -> bool:
    """
    Say whether "succeeded" in an old delivery shows that a task processed the item, so that its file may be deleted.

    Release 0.2 also said "succeeded" for an item that a branch or a skipped batch-level task had kept from its tasks.
    """
    each_had_it = bool(delivery.work) and all(step.mapped and not step.decides for step in delivery.work)
    return delivery.clears_done and not delivery.partitions_to and bool(delivery.run_dag or each_had_it)
