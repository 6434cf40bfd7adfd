"""
Decides which of a file sensor's clean-ups to do, has ``jobs.py`` move their files, and records the results.

A poll or a run's last task calls ``clean_up``, which works in turns: each turn plans the due clean-ups and moves files
for a few seconds. A file leaves only if the store still has the version that its item had. Before a move, the files are
listed again and compared with their entry in the snapshot, if there is one. Rejected files and returns from quarantine
skip that check. Once one file of a job has moved, the others follow in any case.

A clean-up is committed as begun before any of its files moves, so that no scan reports those files as removed.
"""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator
from enum import Enum, auto

from airflow_provider_sensors.common.redaction import safe_line
from airflow_provider_sensors.cursor import batches, queue
from airflow_provider_sensors.cursor.cursor import Cursor
from airflow_provider_sensors.cursor.model import ARCHIVE, QUARANTINE, QUARANTINED, RETURN, WAITING, Item
from airflow_provider_sensors.cursor.rules import Rules, recheck_after
from airflow_provider_sensors.cursor.snapshot import Snapshot
from airflow_provider_sensors.sources.files.cleanup import returns
from airflow_provider_sensors.sources.files.cleanup.jobs import Job, Mover, store_errors
from airflow_provider_sensors.sources.files.inbox import Inbox
from airflow_provider_sensors.sources.files.version import Version

#: A turn moves files for ``TURN_SECONDS``, or longer if listing is slow. No turn starts after ``TOTAL_SECONDS``.
TURN_SECONDS, TOTAL_SECONDS = 5, 30
#: The ``due`` of a clean-up whose plan is WAIT. It causes no poll by itself, but every turn plans it again.
_DORMANT = math.inf
#: The ``due`` of a clean-up whose files are being moved. If it is interrupted or runs out of time, it goes first in the
#: next turn, so that no set stays half moved for long.
_UNDER_WAY = 0


class Plan(Enum):
    MOVE = auto()
    #: Tasks may still need the files, or a scan has yet to find out whether they have changed.
    WAIT = auto()
    #: The listing differs from the snapshot, or the store has failed.
    TRY_LATER = auto()
    #: The files are to stay, and the clean-up is deleted.
    DROP = auto()


def clean_up(inbox: Inbox, cursor: Cursor, rules: Rules, clock: Callable[[], float]) -> Iterator[None]:
    """
    Take turns until a turn gets nothing done, an item is due for delivery, or the time is up.

    Yield after each turn that may have changed the folder, so that the caller can scan the folder again.
    """
    end = time.monotonic() + TOTAL_SECONDS
    while _Turn(inbox, cursor, rules, clock()).take():
        yield
        if ((due := cursor.summary.due) is not None and due <= clock()) or time.monotonic() > end:
            break
    # The last failure is shown only while some clean-up is waiting to be tried again.
    if cursor.state.clean_up_problem and not _select(cursor, "due > :now AND due < :dormant LIMIT 1", clock()):
        cursor.state.clean_up_problem = ""


def _select(cursor: Cursor, condition: str, now: float) -> list[Item]:
    return cursor.select(Item, f"state = 'clean_up' AND {condition}", now=now, dormant=_DORMANT)


class _Turn:
    def __init__(self, inbox: Inbox, cursor: Cursor, rules: Rules, now: float) -> None:
        self._inbox, self._cursor, self._rules, self._now = inbox, cursor, rules, now
        self._mover = Mover(inbox, is_templated=bool(cursor.source and cursor.source.written))
        self._snapshot = Snapshot.of(cursor, lambda: now)
        self._source = cursor.source and cursor.source.id
        #: The keys that runs are working on. A run that was cleared needs its files again.
        self._in_use = batches.all_keys_taken(cursor)
        if inbox.events:
            inbox.follows_events = Version.parse(self._snapshot.version).queue == inbox.events.digest

    def take(self) -> bool:
        """Plan the clean-ups and move their files. Return False if no job was ready, or all failed with none moved."""
        plans = {job: self._plan(job) for job in self._load_jobs()}
        self._check_against_listing(plans)
        ready: dict[str, Job] = {}  # Two versions of one file cannot be moved in one turn.
        for job, plan in plans.items():
            if job.item.key not in ready and self._prepare(job, plan):
                ready[job.item.key] = job
        if not (jobs := list(ready.values())):
            return False
        self._cursor.update([job.stored(begun=True, due=_UNDER_WAY) for job in jobs])
        self._cursor.commit()
        # A turn that is short beside the listing would make a long clean-up cost mostly listings.
        self._mover.move(jobs, time.monotonic() + max(TURN_SECONDS, 2 * self._inbox.listing_seconds))
        may_have_changed_folder = any(job.state != "failed" or job.upload.left for job in jobs)
        if any(job.kind != RETURN and job.state != "failed" for job in jobs):
            self._inbox.destinations.remember(self._snapshot, follows_links=bool(self._inbox.pattern.descents))
        queue.delete(self._cursor, [job.item for job in jobs if self._record_outcome(job)])
        self._snapshot.flush()
        return may_have_changed_folder

    def _load_jobs(self) -> list[Job]:
        cursor = self._cursor
        items = _select(cursor, "due <= :now ORDER BY due, id LIMIT 2000", self._now)
        items += _select(cursor, "due = :dormant", self._now)
        self._snapshot.prefetch(keys := [item.key for item in items])
        others = list(queue.in_flight(cursor, keys).values())
        for source in {item.source for item in items}:
            others += queue.queued(cursor, source, keys).values()
        other_of = {(item.source, item.key): item for item in others}
        return [
            Job(
                item,
                self._snapshot.get(item.key) if item.source == self._source else None,
                other_of.get((item.source, item.key)),
            )
            for item in items
        ]

    def _plan(self, job: Job) -> Plan:
        """Decide what to do with a job from the cursor alone, without asking the store."""
        if job.kind == RETURN:
            return Plan.MOVE
        record, other = job.record, job.other
        # An item's stamp identifies its change, and has nothing to do with a file's stamp.
        is_other_version = other is not None and other.stamp != job.item.stamp
        is_quarantined = other is not None and other.state == QUARANTINED
        if job.is_rejected:
            is_wanted = self._rules.clears_quarantined and job.is_for(record)
        elif is_other_version or (record and not job.is_for(record)):
            is_wanted = False
        elif job.kind == ARCHIVE:
            is_wanted = self._mover.may_move(job) and not (record and record.redeliver)
        else:
            is_wanted = self._rules.clears_quarantined and is_quarantined
        if not (is_wanted and job.upload.root):
            return Plan.DROP
        is_needed = (other and not is_quarantined) or job.item.key in self._in_use
        may_have_changed = record and (record.since is not None or record.problem) and not job.is_rejected
        return Plan.WAIT if is_needed or may_have_changed else Plan.MOVE

    def _check_against_listing(self, plans: dict[Job, Plan]) -> None:
        """
        List the files again, and put off or drop each planned move whose files have changed since the last scan.

        For example, a set that has gained a member must not leave without that member.
        """
        jobs = {
            job: job.record
            for job, plan in plans.items()
            if plan is Plan.MOVE and job.record and job.kind != RETURN and not job.is_rejected
        }
        try:
            unchanged = self._inbox.unchanged({job.item.key: record for job, record in jobs.items()}) if jobs else {}
        except store_errors() as error:
            unchanged = {}
            for job in jobs:
                job.fail(error)
        for job in jobs:
            if job.item.key not in unchanged:
                plans[job] = Plan.TRY_LATER
            elif not job.refresh(*unchanged[job.item.key]):
                plans[job] = Plan.DROP

    def _prepare(self, job: Job, plan: Plan) -> bool:
        """
        Return True if the job's files are to move now. Otherwise delete or postpone its clean-up, as planned.

        A begun job that has already taken a file from its place moves whatever the plan says.
        """
        try:
            if job.kind == RETURN and not job.item.begun:
                self._mover.take_as_they_are(job)
            elif plan is not Plan.MOVE and job.item.begun and self._mover.has_started(job):
                plan = Plan.MOVE
        except store_errors() as error:
            job.fail(error)
            plan = Plan.TRY_LATER
        if plan is Plan.DROP:
            queue.delete(self._cursor, [job.item])
        elif plan is Plan.TRY_LATER:
            self._put_off(job, begun=job.item.begun)
        elif plan is Plan.WAIT and job.item.due != _DORMANT:
            self._cursor.update([job.stored(due=_DORMANT, begun=False)])
        elif plan is Plan.MOVE and job.kind != RETURN:
            self._bring_up_to_date(job)
        return plan is Plan.MOVE

    def _bring_up_to_date(self, job: Job) -> None:
        """Adjust a job to what has happened since it was queued: a moved folder, a newer item, or a retry."""
        if job.record:
            job.upload.root = self._inbox.storage.url  # Under a source_id, the folder may have moved.
        if job.other is None or job.is_rejected:
            return
        if job.other.stamp != job.item.stamp:
            job.leave_to(job.other)
        elif job.kind == QUARANTINE and job.other.state != QUARANTINED:
            # The item was retried during its move to quarantine. The move is finished, and the files then return.
            job.upload.retried = True
            if job.other.state == WAITING:
                job.other.state, job.other.is_final = QUARANTINED, True
                self._cursor.update([job.other])

    def _record_outcome(self, job: Job) -> bool:
        """Store what has become of a job's files. Return whether the job is over."""
        if job.state == "waiting":
            self._cursor.update([job.stored(begun=True, due=_UNDER_WAY)])
        elif job.state == "failed":
            self._put_off(job, begun=True)
        elif job.state == "changed" and (job.kind == RETURN or (job.is_for(job.record) and not job.is_rejected)):
            # The store has another version, but perhaps only after a chmod. So the job is tried again later.
            self._put_off(job, begun=job.kind != RETURN and job.upload.retried)
        else:
            if job.state == "done" and job.kind != RETURN and job.item.source == self._source:
                self._forget(job)
            if job.state == "done" and job.kind == QUARANTINE and job.upload.original_names:
                returns.note_moved_away(self._cursor, job, self._now)
            if job.kind == RETURN:
                returns.end(self._cursor, job, self._now)
            return True
        return False

    def _put_off(self, job: Job, begun: bool) -> None:
        if job.problem:
            self._cursor.state.clean_up_problem = safe_line(f"{job.item.key!r}: {job.problem}")
        self._cursor.update([job.stored(begun=begun, due=self._now + recheck_after(self._now - job.item.since))])

    def _forget(self, job: Job) -> None:
        """
        Take the job's entry out of the snapshot, without reporting a removal.

        If files were moved, the entry is forgotten, and is new if it arrives again. If the files were not there, they
        may only be out of sight, so the entry is kept as vanished.
        """
        snapshot, key, source = self._snapshot, job.item.key, self._cursor.source
        if not (source and job.is_for(job.record or snapshot.get_vanished(key))):
            return
        if not (job.upload.original_names or job.upload.has_moved_a_file):
            snapshot.remove(key, deliver=False)
        elif job.record:
            snapshot.forget(key)
        else:
            snapshot.take_vanished(key)
        # Subtracting the stamps of the files that have left makes the stored checksum fit the folder again, so no
        # trigger wakes. If the stamps are not known, subtracting 1 spoils the checksum, so the next poll scans.
        version, left = Version.parse(source.version), job.upload.original_names.values() or job.upload.left
        version.checksum -= sum(file.stamp for file in job.listed if file.name in left) or 1
        source.version = str(version)
