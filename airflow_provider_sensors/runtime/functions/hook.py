"""
Defines the base of the hooks whose source is a user's function, for ``@task.change_sensor`` and ``PixiChangeSensor``.

The function returns either a *listing* of all entries, in which a missing key has vanished, or ``Changes``, in which a
missing key is unchanged. ``Changes`` comes with a *position*, from which the next call goes on. The position is stored
in the scan's version, so it moves only when the items are committed. A subclass defines ``call``.
"""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec

from airflow_provider_sensors.common.errors import ConfigurationError
from airflow_provider_sensors.common.plain import xcom_problem
from airflow_provider_sensors.cursor.scan import Data, Record, Scan
from airflow_provider_sensors.runtime.change_hook import ChangeHook, Entry, checked_entries, digest, problem_of

if TYPE_CHECKING:
    from airflow_provider_sensors.cursor.snapshot import Snapshot

MAX_POSITION_BYTES = 8_192


class Changes(NamedTuple):
    """
    What has changed in a source since the ``position`` that its function was given.

    .. code-block:: python

        @task.change_sensor
        def orders(position):
            page = client().events(after=position)
            return Changes({event.id: event.state for event in page.events}, page.last_id)

    :param entries: A fingerprint or an ``Entry`` by key, or None for a key that has gone. Other keys stay as they are.
    :param position: A JSON value of up to 8,192 bytes, which the next call gets. It is stored together with the items.
    """

    entries: Mapping[str, str | Entry | None]
    position: Any


@dataclass(eq=False, repr=False)
class BaseFunctionHook(ChangeHook):
    """
    Reads a function that returns a whole listing, or ``Changes``. A subclass says where the function runs.

    The function's name and arguments identify the source.

    :param python_callable: The function, which only a worker has.
    :param shipped: Under ``"packed"``, what another process needs in order to call the function. It is a mapping
        because Airflow's pages show only a mapping's keys.
    :param context: The values from the task's context that the function may take.
    """

    template_fields = ("op_args", "op_kwargs")
    tuning = ("shipped", "context")
    worker_only = ("python_callable",)

    name: str
    op_args: Sequence[Any] = ()
    op_kwargs: Any = None
    python_callable: Any = None
    shipped: Any = None
    context: Any = None

    def __post_init__(self) -> None:
        #: The function's last result if that was a whole listing, and otherwise None.
        self._listing: Any = None
        #: Maps the stored version to the later version that the triggerer has reached without finding a change. The
        #: triggerer cannot store that version, and would otherwise ask from the old position at every poll.
        self._ahead: dict[str | None, str] = {}

    @property
    def source(self) -> str:
        return f"{self.name}() {self._arguments_digest}"

    def call(self, position: Any) -> Any:
        """
        Call the function with ``position``, and return its result. The position is None until one has been stored.
        """
        raise NotImplementedError

    def read(self) -> Any:
        """Return the listing that ``_changes_since`` has just kept. This does not call the function."""
        return self._listing

    def scan(self, snapshot: Snapshot) -> Scan | None:
        if (changes := self._changes_since(snapshot.version)) is None:
            return super().scan(snapshot)
        if changes.version == snapshot.version:
            return None
        snapshot.prefetch([*changes.present, *changes.gone])
        for key, entry in changes.present.items():
            if problem := problem_of(entry):
                snapshot.reject(key, problem)
            else:  # The source cannot be asked for one entry, so the cursor keeps the data for a retry.
                note = msgspec.json.encode(dict(entry.data)) if entry.data else None
                snapshot.put(key, Record(entry.fingerprint, note=note), entry.data)
        for key in changes.gone:
            snapshot.remove(key)
        return Scan(changes.version)

    def changed(self, version: str | None) -> bool:
        if (changes := self._changes_since(self._ahead.get(version, version))) is None:
            return super().changed(version)
        # The first position must be stored, as the function may start at whatever is the end of its source.
        if changes.present or changes.gone or version is None:
            return changes.version != version
        self._ahead = {version: changes.version}  # Only the position has moved, which is not worth a worker.
        return False

    def seen(self, snapshot: Snapshot) -> str | None:
        """Tell the worker how far the triggerer has read, so that it need not go through the empty answers again."""
        ahead = self._ahead.get(snapshot.version)
        return ahead and json.dumps([snapshot.version, ahead])

    def scan_seen(self, snapshot: Snapshot, seen: str) -> Scan | None:
        since, ahead = json.loads(seen)
        return Scan(ahead) if since == snapshot.version else self.scan(snapshot)

    def recall(self, records: Mapping[str, Record]) -> Mapping[str, Data]:
        if self._listing is not None:
            return super().recall(records)
        return {key: msgspec.json.decode(each.note or b"null") for key, each in records.items() if not each.problem}

    def _changes_since(self, version: str | None) -> _CheckedChanges | None:
        """Call the function. Return its changes, or keep its listing for ``read`` and return None."""
        # The version of a listing is a digest. The version of ``Changes`` is a JSON list that starts with the position.
        result = self.call(json.loads(version)[0] if version and version.startswith("[") else None)
        is_partial = isinstance(result, Changes)
        if not isinstance(entries := result.entries if is_partial else result, Mapping):
            raise ConfigurationError(
                f"{self.name} returned {type(entries).__name__}, not a mapping of key to fingerprint or Entry. "
                f"For an empty source, return {{}}."
            )
        self._listing = None if is_partial else result
        return _CheckedChanges(*result) if is_partial else None


class _CheckedChanges:
    """``Changes`` in the form in which they can be stored."""

    def __init__(self, entries: Mapping[str, Any], position: Any) -> None:
        problem = xcom_problem(position)
        if problem or len(json.dumps(position)) > MAX_POSITION_BYTES:
            raise ConfigurationError(
                f"The position cannot be stored: {problem or f'it is over {MAX_POSITION_BYTES:,} bytes'}. "
                "Give Changes a small JSON value, such as an id or a time as text."
            )
        self.present = checked_entries({key: value for key, value in entries.items() if value is not None})
        self.gone = sorted(str(key) for key, value in entries.items() if value is None)
        # The digests tell a repeated answer from new changes that come with the same position.
        self.version = json.dumps([position, digest(self.present), digest(json.dumps(self.gone))])
