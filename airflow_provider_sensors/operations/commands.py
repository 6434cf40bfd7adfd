"""Checks an operator's request against the cursor, and leaves it in the sensor's inbox."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Sequence
from typing import Literal

from airflow_provider_sensors.errors import CursorError
from airflow_provider_sensors.ledger import backup, inbox
from airflow_provider_sensors.ledger.model import Command
from airflow_provider_sensors.ledger.storage import FORMAT, HEAD
from airflow_provider_sensors.operations.errors import Refused
from airflow_provider_sensors.operations.keys import (
    Match,
    Standing,
    deliveries_of,
    has_own_snapshot,
    other_names,
    standings,
)
from airflow_provider_sensors.operations.overview import in_words
from airflow_provider_sensors.operations.reading import Reading
from airflow_provider_sensors.operations.sensor import Sensor
from airflow_provider_sensors.operations.story import unknown_key

Action = Literal["retry", "dismiss"]
#: The states of the keys on which each action has an effect.
ACTS_ON = {"retry": ("quarantined", "in_flight", "waiting", "done"), "dismiss": ("quarantined", "waiting")}
_BY_PATTERN = "A partition with no delivery on record can be retried with its key as the pattern."


def act(
    sensor: Sensor, action: Action, keys: Sequence[str] = (), pattern: str | None = None, quarantined: bool = False
) -> str:
    """Retry or dismiss keys, and return what was asked in words. Nothing is asked if any part would do nothing."""
    if not (keys or pattern or quarantined):
        raise Refused(f"Say what to {action}: keys, a pattern, or all that is quarantined.")

    def checked(reading: Reading) -> Command:
        if quarantined and not (keys or pattern or reading.counts().quarantined):
            raise Refused("Nothing is quarantined.")
        unlisted = sensor.partitioned or has_own_snapshot(reading)
        if pattern and not (unlisted and action == "retry"):
            _require_match(reading, action, pattern)
        return Command(action, _keys_for(reading, action, keys, unlisted), pattern, quarantined)

    return _post(sensor, sensor.read(checked))


def reset(sensor: Sensor, to: Literal["baseline", "reprocess"]) -> str:
    return _start_over(sensor, Command(to))


def export(sensor: Sensor) -> bytes:
    def whole(reading: Reading) -> bytes:
        if not reading.cursor.exists:
            raise Refused("The sensor has no cursor to export.")
        return backup.export(reading.cursor)

    return sensor.read(whole)


def checked_backup(document: bytes) -> bytes:
    """Read all of an exported cursor, so that a bad one is refused here and never reaches the sensor."""
    try:
        parsed = json.loads(document)
    except (ValueError, RecursionError) as error:
        raise Refused(f"This is not an exported cursor: {error}") from error
    try:
        return backup.export(backup.open_backup(json.dumps(parsed).encode()))
    except CursorError as error:
        raise Refused(f"The backup cannot be imported. {str(error).partition(' Use `airflow')[0]}") from error


def restore(sensor: Sensor, document: bytes) -> str:
    """:param document: What ``checked_backup`` gave."""
    return _start_over(sensor, Command("import"), document)


def _start_over(sensor: Sensor, command: Command, document: bytes | None = None) -> str:
    sensor.store.take_turn()
    if not _is_damaged(sensor):
        return _post(sensor, command, document)
    sensor.store.clear()  # The sensor could not take up a command on top of it.
    return f"delete the damaged cursor, and {_post(sensor, command, document)}"


def _is_damaged(sensor: Sensor) -> bool:
    head = sensor.store.get(HEAD)
    if not isinstance(head, dict) or head.get("format") != FORMAT:
        return False  # Absent, or another release's.
    with contextlib.suppress(CursorError):
        export(sensor)
        return False
    return True


def _post(sensor: Sensor, command: Command, document: bytes | None = None) -> str:
    sensor.store.take_turn()
    try:
        sensor.read(lambda _: inbox.post(sensor.store, command, document))
    except ValueError as error:
        raise Refused(str(error)) from error
    return in_words(command)


def _require_match(reading: Reading, action: Action, pattern: str) -> None:
    test = inbox.selector(Command(action, pattern=pattern))
    if not any(test(row.key) for row in standings(reading, ACTS_ON[action], Match(test))):
        raise Refused(f"No key that is {_either(action)} matches {pattern!r}.")


def _keys_for(reading: Reading, action: Action, asked: Sequence[str], unlisted: bool) -> list[str]:
    """
    Return the partition key for each key or name in ``asked``.

    :param unlisted: The snapshot does not tell the keys that are done, so they are sought in the history.
    """
    found: dict[str, list[Standing]] = {name: [] for name in asked}
    tracked = set()
    for row in standings(reading, match=Match.exactly(asked)) if asked else ():
        if unlisted and row.state == "done":
            tracked.add(row.key)
        else:
            _file_under(found, row)
    if unlisted and (missing := [name for name, rows in found.items() if not rows]):
        for item, *_ in deliveries_of(reading, Match.exactly(missing)):
            _file_under(found, Standing(item.key, "done", names=other_names(item)))
    if (name := next((name for name, rows in found.items() if not rows), None)) is not None:
        if name in tracked:
            raise Refused(f"{name!r} is tracked, but only a delivery would tell its partition. {_BY_PATTERN}")
        raise unknown_key(reading, name, _BY_PATTERN * unlisted)
    return list(dict.fromkeys(_key_to(action, name, rows) for name, rows in found.items()))


def _key_to(action: Action, name: str, rows: list[Standing]) -> str:
    if usable := next((row for row in rows if row.state in ACTS_ON[action]), None):
        return usable.key
    stands = " ".join(filter(None, [rows[0].state.replace("_", " "), rows[0].why and f"({rows[0].why})"]))
    raise Refused(f"{name!r} is {stands}. To {action} a key, it must be {_either(action)}.")


def _file_under(found: dict[str, list[Standing]], row: Standing) -> None:
    for name in found.keys() & {row.key, *row.names}:
        found[name].append(row)


def _either(action: Action) -> str:
    *others, last = (state.replace("_", " ") for state in ACTS_ON[action])
    return f"{', '.join(others)} or {last}"
