"""
Polls a checksum manifest for ``ChecksumHook``: fetches it, parses it, and records its changes in the snapshot.

A worker calls ``Scanner.scan``. The triggerer calls ``Scanner.changed``, which stores nothing in the cursor. Both stop
at the first sign that nothing has changed: the source says so, or the bytes are the same, or the entries are the same.
``scan`` ignores those signs after an argument was edited, and when a doubtful last line (see ``cutoff.py``) has waited
long enough.
"""

from __future__ import annotations

import contextlib
import math
import re
import time
from collections.abc import Iterator
from itertools import islice
from typing import TYPE_CHECKING

import msgspec
import xxhash
from msgspec.structs import replace

from airflow_provider_sensors.common.errors import ConfigurationError, PassingFault
from airflow_provider_sensors.cursor.scan import Scan
from airflow_provider_sensors.cursor.snapshot import Snapshot
from airflow_provider_sensors.sources.checksums import cutoff, diff
from airflow_provider_sensors.sources.checksums.fetch import Fetched, FileFetcher, Validator, WebFetcher
from airflow_provider_sensors.sources.checksums.formats.forms import FORMS
from airflow_provider_sensors.sources.checksums.formats.lines import quoted
from airflow_provider_sensors.sources.checksums.formats.reading import Manifest, read
from airflow_provider_sensors.sources.checksums.pages import require_whole
from airflow_provider_sensors.sources.checksums.renames import carry_over

if TYPE_CHECKING:
    from airflow_provider_sensors.sources.checksums.hook import ChecksumHook

#: A text that is shorter than this may be a notice, such as an error page, that was sent in place of the manifest.
_NOTICE_BYTES = 1024
#: How many names a ``Version`` keeps. A later poll looks for these names to see whether it has read the same list.
_NAMES_KEPT = 10


class Version(msgspec.Struct, omit_defaults=True):
    """
    What the cursor remembers of the manifest as a whole. It is stored as JSON, as the scan's version.

    ``validator``, ``body`` and ``content`` can each show that the manifest is unchanged. The cheapest comes first.
    """

    validator: Validator | None = None
    #: A digest of the bytes.
    body: str = ""
    #: A digest of the entries. It stays the same if only a comment changes, such as the time of writing.
    content: str = ""
    #: ``options`` is a digest of the arguments that the manifest was parsed with, and ``key`` of ``partition_key``.
    options: str = ""
    key: str = ""
    #: The manifest's form, such as "gnu", and its first few names. Both are empty in a cursor of an earlier release.
    form: str = ""
    names: list[str] = []
    #: The heading of the names, if the manifest is a table or recognised JSON records.
    name_heading: str = ""
    #: True if the publisher is known to put a line end after the last line.
    usually_ended: bool = False
    #: When a last line without a line end will be trusted, if it stays the same. None if no line waits for a time.
    due: float | None = None


class Scanner:
    def __init__(self, hook: ChecksumHook, fetcher: WebFetcher | FileFetcher) -> None:
        self._hook, self.fetcher = hook, fetcher
        #: The arguments that say which part of a line is the name.
        self._naming = hook.format, hook.line_pattern, hook.records, hook.name_field
        self._options = _digest((self._naming, hook.checksum_field, hook.encoding, hook.next_page, hook.file_name))
        #: Maps the stored version that ``changed`` was last asked about to the newest version with the same entries.
        #: The triggerer cannot store that newer version, and without it would parse the same manifest at every poll.
        self._newest: dict[str, Version] = {}

    def changed(self, stored: str) -> bool:
        known = self._newest.get(stored) or msgspec.json.decode(stored, type=Version)
        if known.options != self._options:
            return True
        version, news = self._fetch(known, time.time())
        self._newest = {} if news else {stored: version}
        return bool(news)

    def scan(self, snapshot: Snapshot) -> Scan | None:
        saved, now = msgspec.json.decode(snapshot.version or "{}", type=Version), snapshot.clock()
        partitioner = self._hook.partitioner
        key = _digest(partitioner.outline()) if partitioner else ""
        is_edited = (saved.options, saved.key) != (self._options, key)
        is_due = now >= (saved.due or math.inf)
        # Without a validator and digests, ``_fetch`` returns the manifest even if it has not changed.
        known = replace(saved, validator=None, body="", content="", key=key) if is_edited or is_due else saved
        version, news = self._fetch(known, now)
        if news:
            self._record(
                snapshot, *news, saved, version, is_edited, has_waited=is_due and version.content == saved.content
            )
        elif version == saved and not saved.due:
            return None
        note = "partition_key gives no entry a key" if partitioner and not snapshot.total else ""
        return Scan(msgspec.json.encode(version).decode(), version.due and version.due - now, note)

    def _record(
        self,
        snapshot: Snapshot,
        fetched: Fetched,
        manifest: Manifest,
        saved: Version,
        version: Version,
        is_edited: bool,
        has_waited: bool,
    ) -> None:
        """
        Put the manifest's changes into ``snapshot``, and what was learned about its last line into ``version``.

        :param is_edited: The arguments differ from those of ``saved``, or this is the first scan.
        :param has_waited: A doubtful last line has stayed the same until ``saved.due``, so it is trusted now.
        """
        entries = manifest.entries
        if is_read_anew := saved.options != self._options and snapshot.total:
            # A version without names comes from an earlier release. Such an upgrade counts as an edit too if an
            # argument that chooses the name is set, because the user may have added it at the same time.
            carry_over(snapshot, entries, version.body == saved.body, any((saved.names, *self._naming)))
        names, gone = diff.compare(snapshot, entries, rekey=is_edited)
        with self._explained():
            wait = 0 if has_waited else cutoff.seconds_to_wait(manifest, fetched, snapshot, gone, saved.usually_ended)
        version.due = snapshot.clock() + wait if 0 < wait < math.inf else None
        if not is_read_anew:  # An edit of ``checksum_field`` may put anything in the place of the digests.
            diff.reject_words(snapshot, entries, names)
        if wait:  # The manifest may be cut off. Record its other lines, but not its last line, and remove no entry.
            if name := cutoff.last_entry(manifest):
                entries.withhold(name, "it is on the last line, which has no line end and may be cut off")
            diff.update(snapshot, entries, [name for name in names if name not in gone], self._hook.partitioner)
            return
        # The flag is cleared only after a last line without a line end has waited out its time. One harmless missing
        # line end must not clear it, because the next read may be cut off in a worse place.
        version.usually_ended = not manifest.open_end or (saved.usually_ended and not has_waited)
        diff.update(snapshot, entries, names, self._hook.partitioner)
        with self._explained(is_transient=not is_edited):
            _require_an_entry(snapshot)

    def _fetch(self, known: Version, now: float) -> tuple[Version, tuple[Fetched, Manifest] | None]:
        """Return the present version and, if its entries may differ from those of ``known``, the manifest."""
        if (fetched := self.fetcher.fetch(known.validator, now)) is None:
            return known, None
        version = replace(known, validator=fetched.validator, body=fetched.digest, options=self._options)
        if version.body == known.body:
            return version, None
        manifest = self._read(fetched, known if known.options == self._options else Version())
        if fetched.reply:
            require_whole(fetched.reply, manifest, self._hook.records, self._hook.source)
        entries = manifest.entries
        version.content = _digest((entries.checksums, entries.unusual, manifest.open_end and fetched.framed))
        version.form, version.names = manifest.form, list(islice(entries.checksums, _NAMES_KEPT))
        version.name_heading = manifest.name_heading
        return version, None if version.content == known.content else (fetched, manifest)

    def _read(self, fetched: Fetched, known: Version) -> Manifest:
        """
        Parse the manifest.

        Once a manifest's names are known, a short text may be a notice that was sent in its place. So an error in a
        short text is transient, unless the text has one of the names in ``known`` and is known to have arrived whole.
        """
        start = fetched.body[:_NOTICE_BYTES].decode(errors="replace")
        # A name counts only if a line end or a closing brace follows it, since the text may be cut off after the name.
        has_known_name = any(re.search(rf"(?<!\w){re.escape(name)}(?!\w).*[\n}}]", start) for name in known.names)
        is_short = known.names and len(fetched.body) < _NOTICE_BYTES
        with self._explained(is_transient=bool(is_short) and not (has_known_name and fetched.framed)):
            manifest = read(fetched.body, self._hook, known.form, known.names, known.name_heading)
            # A notice such as "Ticket: 1f0c..." can pass for a manifest in a loose form, which ordinary text can match.
            is_loose = manifest.form != known.form and manifest.form in FORMS and FORMS[manifest.form].is_loose
            if is_short and is_loose and not manifest.entries.lists_any(known.names):
                raise PassingFault(f"a short text with none of its entries, starting {quoted(start[:60])}")
        return manifest

    @contextlib.contextmanager
    def _explained(self, is_transient: bool = False) -> Iterator[None]:
        """Put the manifest's location before an error's message, and make the error transient if asked to."""
        try:
            yield
        except (PassingFault, ConfigurationError) as error:
            kind = PassingFault if is_transient else type(error)
            raise kind(f"{self._hook.source} is {error}") from None


def _require_an_entry(snapshot: Snapshot) -> None:
    """Raise an error if every entry is rejected. Otherwise the sensor would seem idle for ever."""
    rejected = snapshot.open
    if rejected and snapshot.total == sum(record.fingerprint is not None for record in rejected.values()):
        name, record = next(iter(rejected.items()))
        raise ConfigurationError(
            f"a list in which every entry is rejected, such as {quoted(name)}: {record.problem}. "
            "If its form was mistaken, pass format or line_pattern"
        )


def _digest(value: object) -> str:
    return xxhash.xxh3_128_hexdigest(msgspec.msgpack.encode(value))
