"""
Decides what a file sensor with ``notifications`` lists: only the objects that S3 events name, or everything.

An event only says which object to check, so an event that is doubled or late does no harm. A lost event delays its file
until the next whole listing, which is due about once an hour, or at once if the queue cannot be read. Messages are
deleted only after their scan has been committed, except in a FIFO queue (see ``SqsQueue.receive``). The triggerer only
counts the messages, and never receives them.
"""

from __future__ import annotations

import contextlib
import time
from typing import TYPE_CHECKING

from airflow_provider_sensors.common.errors import ConfigurationError, PassingFault
from airflow_provider_sensors.common.storage.s3 import MAX_KEY_BYTES, bucket_and_key
from airflow_provider_sensors.cursor.scan import Scan
from airflow_provider_sensors.cursor.snapshot import Snapshot
from airflow_provider_sensors.sources.files.events.sqs import Message, SqsQueue
from airflow_provider_sensors.sources.files.listing import Listing, digest
from airflow_provider_sensors.sources.files.version import Version

if TYPE_CHECKING:
    from airflow_provider_sensors.sources.files.inbox import Inbox

#: Whole listings are ``LIST_EVERY`` seconds apart, or ``_PAUSE_PER_SECOND`` times the last one's duration if longer.
LIST_EVERY, _PAUSE_PER_SECOND = 3600, 100
#: A trigger wakes the worker this many seconds after a listing is due, as their clocks may differ.
_CLOCK_MARGIN = 60


class Notifications:
    def __init__(self, inbox: Inbox, address: str) -> None:
        if inbox.storage.kind != "s3":
            raise ConfigurationError(f"notifications needs a path in S3, and {inbox.storage.url} is not. Drop it.")
        self._inbox, self._queue = inbox, SqsQueue(address, inbox.storage)
        #: What ``Version.queue`` is while events can stand in for listings.
        self.digest = digest(address, inbox.storage.url, inbox.pattern.digest)
        #: The receipts of the messages to delete at the next commit, and the ``Version.messages`` of the last scan.
        self._receipts: list[str] = []
        self._messages = 0

    def changed(self, version: str | None) -> bool | None:
        """Tell the triggerer whether messages wait or a whole listing is due. None: the caller has to list."""
        if version is None:
            return True
        if (last := Version.parse(version)).queue == self.digest:
            with contextlib.suppress(PassingFault):
                return time.time() >= last.list_at + _CLOCK_MARGIN or self._queue.count() > 0
        return None

    def scan(self, snapshot: Snapshot) -> Scan | None:
        """Receive messages, list what they call for, and scan that listing. Return None if there was nothing to do."""
        inbox, last = self._inbox, Version.parse(snapshot.version)
        if last.messages != self._messages:  # The last scan was not stored, so its messages must be received again.
            self._receipts = []
        try:
            messages, has_more = self._queue.receive()
        except PassingFault as error:
            messages, has_more, list_at = [], False, 0.0
            listing: Listing | None = inbox.list_all(snapshot)
            remark = f"listed everything, as the queue cannot be read: {error}"
        else:
            listing, list_at, remark = self._list(snapshot, last, messages)
        scan = (listing and inbox.compare(snapshot, listing)) or Scan(str(last))
        receipts = [message.receipt for message in messages]
        self._receipts += filter(None, receipts)
        self._messages, inbox.follows_events = digest(receipts) if receipts else last.messages, bool(list_at)
        version = Version.parse(scan.version)
        version.queue, version.list_at, version.messages = self.digest if list_at else 0, list_at, self._messages
        scan.version, scan.note = str(version), "; ".join(filter(None, [scan.note, remark]))
        scan.again_in = 0 if has_more else scan.again_in
        return None if scan == Scan(str(last)) and not listing else scan

    def committed(self, version: str | None) -> None:
        """Delete the messages that scans have handled, if the stored ``version`` shows that the last was committed."""
        if self._receipts and Version.parse(version).messages == self._messages:
            receipts, self._receipts = self._receipts, []
            try:
                self._queue.delete(receipts)
            except (PassingFault, ConfigurationError) as error:
                self._inbox.hook.log.warning("Messages will be received again, as they cannot be deleted: %s", error)

    def _list(self, snapshot: Snapshot, last: Version, messages: list[Message]) -> tuple[Listing | None, float, str]:
        """
        List what the messages call for, which may be nothing or everything.

        Return the listing or None, the time of the next whole listing, and a remark for the poll's line in the log. A
        time of 0 means that events cannot be used with this store.
        """
        inbox, named = self._inbox, list(map(self._names_in, messages))
        names, others = set[str]().union(*named), named.count(set())
        remark = f"{others:,} of {len(named):,} messages named none of its files" if others else ""
        is_due = last.queue != self.digest or snapshot.clock() >= last.list_at or not inbox.has_arguments_of(last)
        if not (is_due or snapshot.in_doubt or any(message.follows_a_loss for message in messages)):
            if not (names or inbox.has_pending(last, snapshot)):
                return None, last.list_at, remark
            with contextlib.suppress(PassingFault):  # A key for which the store gives no answer must not block others.
                if listing := inbox.list_changed(snapshot, names):
                    return listing, last.list_at, remark
        listing = inbox.list_all(snapshot)
        # A request for one object gives whole seconds, so such a file would look changed each time it was checked.
        if any(file.modified % 10**9 for file in listing.files.values()):
            return listing, 0, "listed everything, as this store lists finer times than it gives for one object"
        return listing, snapshot.clock() + max(LIST_EVERY, _PAUSE_PER_SECOND * inbox.listing_seconds), remark

    def _names_in(self, message: Message) -> set[str]:
        """Return the paths, below the watched folder, of the message's objects that match the sensor's pattern."""
        own_bucket, folder = bucket_and_key(f"{self._inbox.storage.path}/")
        # Events name the bucket behind an access point, which the path does not tell.
        is_access_point = own_bucket.startswith("arn:") or own_bucket.endswith("-s3alias")
        keys = (key for bucket, key in message.objects if is_access_point or bucket == own_bucket)
        names = (key[len(folder) :] for key in keys if key.startswith(folder) and len(key.encode()) <= MAX_KEY_BYTES)
        return set(filter(self._inbox.pattern.matches, names))
