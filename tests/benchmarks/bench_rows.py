"""
A poll of a PostgreSQL table, beside a whole run of dlt with ``incremental``.

A case is a number of rows. Their key is a whole number, or a UUID if the case is written as in ``100000/uuid``.
"""

import itertools
import random
import tempfile
from datetime import UTC, datetime
from functools import partial

import dlt
from dlt.sources.sql_database import sql_table

from tests.benchmarks.live.polls import Result
from tests.benchmarks.measure import IN_HOMES, beside, deployed, duration, going_on, header, interleaved, line
from tests.benchmarks.polling import Poll, Sensors, idle
from tests.support.postgres import Postgres

CHANGED = 1_000
TABLE = """
    CREATE UNLOGGED TABLE {table} AS
    SELECT {key} AS id, number, (number % 100000 / 100.0)::numeric(10, 2) AS amount,
        timestamptz '2025-01-01Z' + number * interval '1 s' AS updated_at
    FROM generate_series(1, {count}) number;
    ALTER TABLE {table} ADD PRIMARY KEY (id);
    CREATE INDEX ON {table} (number);
    CREATE INDEX ON {table} (updated_at);
    ANALYZE {table}
"""
UPDATE = """
    UPDATE {table} SET amount = amount + 1, updated_at = %s::timestamptz + number * interval '1 microsecond'
    WHERE number = ANY(%s) RETURNING id::text
"""
#: For each kind of key, its name and the SQL that makes it.
KEYS = {"": ("integer", "number"), "uuid": ("UUID", "md5(number::text)::uuid")}


def dlt_run(uri: str, table: str, folder: str) -> set[str]:
    """Load the changed rows into the same PostgreSQL, and return their keys. dlt stores its state only in that step."""
    found = set()
    # As in our baseline, the old rows are left out.
    cursor = dlt.sources.incremental("updated_at", initial_value=datetime(2026, 1, 1, tzinfo=UTC))
    rows = sql_table(uri.replace("postgresql:", "postgresql+psycopg2:"), table, incremental=cursor, primary_key="id")
    rows.add_map(lambda row: found.add(str(row["id"])) or row)
    dlt.pipeline(table, pipelines_dir=folder, destination=dlt.destinations.postgres(uri)).run(rows)
    return found


def race(polls: list[Poll], postgres: Postgres, table: str, count: int) -> list[str]:
    """Return the cells for polls with changes."""
    chance, days, changed, peaks = random.Random(1), itertools.count(1), [], []

    def update() -> None:
        values = [f"2026-02-{next(days):02}Z", chance.sample(range(1, count), CHANGED)]
        changed[:] = sorted(key for (key,) in postgres.sql(UPDATE.format(table=table), values))

    def check(of_dlt: set[str], *results: Result) -> None:
        assert all(each.keys == changed for each in results)
        # dlt's rows are counted before it drops the one at its last watermark.
        assert of_dlt.issuperset(changed) and len(of_dlt) <= CHANGED + 1
        peaks.append([each.megabytes for each in results])

    with tempfile.TemporaryDirectory() as folder:
        timed = partial(interleaved, partial(dlt_run, postgres.uri, table, folder), *polls, before=update, check=check)
        timed(rounds=1)  # Both sides import their code, and dlt creates its tables.
        peer, *ours = beside(*timed(rounds=5 if count < 1_000_000 else 3))
    return [peer, *(f"{cell}, {max(peak):.0f} MB" for cell, peak in zip(ours, zip(*peaks, strict=True), strict=True))]


def measure(sensors: Sensors, postgres: Postgres, table: str, case: str) -> None:
    size, _, kind = case.partition("/")
    count, (key_name, key) = int(size), KEYS[kind]
    label = f"{count:,} rows, {key_name} key"
    postgres.sql(TABLE.format(table=table, count=count, key=key))
    line(f"{label}, baseline", "", *map(duration, sensors.baseline(table)))
    with sensors.tasks(table) as polls:
        line(f"{label}, {CHANGED:,} changed", *race(polls, postgres, table, count))
        line(f"{label}, unchanged", "", *map(duration, idle(polls)))


def run(*cases: str) -> None:
    header("Poll", "dlt", *IN_HOMES)
    tables = {f"orders_{case.replace('/', '_')}": case for case in cases}
    shared = {"conn_id": "database", "key": "id", "watermark": "updated_at"}
    # A task that reads millions of rows is not stuck.
    with deployed(settings={"scheduler.task_instance_heartbeat_timeout": 1800}) as deployment:
        arguments = {table: {"sql": f"SELECT * FROM {table}", **shared} for table in tables}
        sensors = Sensors(deployment, "rows", "SqlChangeSensor", arguments)
        for table, case in tables.items():
            with going_on(f"{case} rows"):
                measure(sensors, deployment.postgres, table, case)
