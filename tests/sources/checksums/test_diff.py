"""Random edits of a manifest, against a plain dictionary of everything."""

import json
import random

import pytest

from airflow_provider_sensors.common.partitions import Partitioner
from airflow_provider_sensors.delivery.intake import Intake
from airflow_provider_sensors.sources.checksums import diff
from tests.sources.checksums.test_reading import listing
from tests.support.scans import Stored

WRITERS = [
    lambda rows: "".join(f"{sum_}  ./{name}\n" if name else "# note\n\n" for name, sum_ in rows),
    lambda rows: "".join(f"MD5 ({name}) = {sum_.upper()}\n" for name, sum_ in rows if name),
    lambda rows: "name,md5\n" + "".join(f"{name},{sum_}\n" for name, sum_ in rows if name),
    lambda rows: "{" + ",".join(f"{json.dumps(name)}: {json.dumps(sum_)}" for name, sum_ in rows if name) + "}",
]


def key_of(name):
    number = int(name.split()[1])
    return None if number % 7 == 0 else str(number // 3 + 0 // (number % 11))


def has_key(name):
    return int(name.split()[1]) % 7 and int(name.split()[1]) % 11


def edit(rng, rows):
    for _ in range(rng.choice([0, 1, 1, 2, 5, 30])):
        at, to, fresh = rng.randrange(len(rows)), rng.randrange(len(rows)), f"{rng.randrange(4):032x}"
        action = rng.randrange(7)
        if action == 0:
            rows[at] = (rows[at][0], fresh)
        elif action == 1 and len(rows) > 30:
            del rows[at : at + rng.choice([1, 1, 12])]
        elif action in (2, 3):
            rows.insert(to, (rng.choice([f"t {rng.randrange(400)}"] * 5 + [""]), fresh))
        elif action == 4:
            rows.insert(to, rows[at])
        elif action == 5:
            rows.insert(to, rows.pop(at))
    if rng.random() < 0.05:
        rng.shuffle(rows)


@pytest.mark.parametrize("seed", range(24))
def test_it_agrees_with_a_dictionary(seed):
    rng, keyed = random.Random(seed), seed % 2
    rows, write = [(f"t {n}", f"{n:032x}") for n in range(200)], WRITERS[seed // 2 % 4]
    known, stored = {}, Stored()
    for _ in range(50):
        edit(rng, rows)
        write = rng.choice(WRITERS) if rng.random() < 0.05 else write
        said = {}
        for name, sum_ in rows:
            if name and (not keyed or has_key(name)):
                said.setdefault(name, set()).add(sum_)
        now = {name: min(sums) if len(sums) == 1 else known.get(name) for name, sums in said.items()}
        now = {name: sum_ for name, sum_ in now.items() if sum_}

        entries = listing(write(rows))
        snapshot, intake = stored.snapshot(), Intake(1, 0)
        names, _ = diff.compare(snapshot, entries, rekey=rng.random() < 0.05)
        diff.update(snapshot, entries, names, Partitioner(key_of) if keyed else None)
        for change in snapshot.changes:
            intake.add(change)
        intake.remove(snapshot, snapshot.lost.items())
        intake.mark_partitions(snapshot)
        snapshot.flush()

        expected = {(n, known.get(n), now.get(n)) for n in {*known, *now} if known.get(n) != now.get(n)}
        assert {(e.name, e.before, e.after) for item in intake.items.values() for e in item.entries} == expected
        saved = stored.snapshot()
        assert (saved.tracked(), saved.total) == (now, len(now))
        assert set(stored.rejected) & set(said) == {name for name in said if len(said[name]) > 1}
        for key, item in intake.items.items() if keyed else ():
            assert (item.existed, item.remains) == (key in map(key_of, known), key in map(key_of, now))
        known = now
