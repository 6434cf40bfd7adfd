"""All that is known about one key."""

from __future__ import annotations

from itertools import islice
from typing import NamedTuple

from airflow_provider_sensors.operations.errors import Unknown
from airflow_provider_sensors.operations.keys import Match, Standing, deliveries_of, known_keys, standings
from airflow_provider_sensors.operations.reading import Placed, Reading

_MOST_DELIVERIES = 20
_PARTITIONS_UNKNOWN = "A partition is known by its key only once it has been delivered: use an entry's name."


class Story(NamedTuple):
    #: Usually one. A key can be in flight with a newer change waiting, or rejected with an older one quarantined.
    standings: list[Standing]
    #: The newest first.
    deliveries: list[Placed]


def story(reading: Reading, key: str, partitioned: bool) -> Story:
    """Tell about a key, or about the name of an entry."""
    match = Match.exactly([key])
    past = list(islice(deliveries_of(reading, match), _MOST_DELIVERIES))
    rows = list(standings(reading, match=match))
    if not rows and not past:
        raise unknown_key(reading, key, _PARTITIONS_UNKNOWN * partitioned)
    rows = rows or [Standing(key, "done")]
    return Story([_explained(row, past) if row.state == "done" else row for row in rows], past)


def unknown_key(reading: Reading, key: str, hint: str = "") -> Unknown:
    if (source := reading.cursor.state.source) is None:
        return Unknown(f"The sensor knows no key {key!r}: it has not read its source yet.")
    return Unknown(f"The sensor knows no key {key!r} in {source.label}.", key, known_keys(reading), hint)


def _explained(row: Standing, past: list[Placed]) -> Standing:
    if not past:
        why = "no delivery is on record: it was in the baseline, called for none, was dismissed, or was done long ago"
        return row._replace(why=why)
    item, batch, outcome, _ = past[0]
    why = f"{item.change}; its work succeeded"
    if outcome != "done":
        why = f"dismissed or reset after its last delivery, which ended as {outcome}"
    return Standing(item.key, "done", why, item.since, batch.delivery, (row.key,) * (row.key != item.key))
