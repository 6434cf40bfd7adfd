"""Status hooks: an idle log, an HTTP poke against the stock sensor's, and a table against its own query."""

import contextlib
import json
import os
import random
import tempfile
import time
import uuid
from pathlib import Path
from unittest import mock

import msgspec

from airflow_provider_sensors import HttpStatusHook, LogStatusHook, SqlStatusHook, StatusChangeSensor, StatusSensor
from airflow_provider_sensors.testing import SensorHarness
from tests.benchmarks.measure import Row, interleaved
from tests.support.http import Server
from tests.support.postgres import Postgres

NOISE = b"2027-01-02 03:04:05,678 INFO [worker-7] handled request 8f14e45fceea167a in 12 ms for tenant north\n"


def run(quick):
    with tempfile.TemporaryDirectory() as folder:
        yield from _log(Path(folder), 100_000_000 if quick else 1_000_000_000)
        yield from _http()
        yield from _tables(Path(folder), [100_000] if quick else [100_000, 1_000_000])


def _connection(conn_id, **fields):
    return mock.patch.dict(os.environ, {f"AIRFLOW_CONN_{conn_id.upper()}": json.dumps(fields)})


def _times(count, poke):
    return lambda: [poke() for _ in range(count)]


def _log(folder, size):
    logs = folder / "large.log", folder / "small.log"
    for path, blocks in zip(logs, ([NOISE * 10_000] * (size // len(NOISE) // 10_000), [NOISE * 10]), strict=True):
        with path.open("wb") as file:
            file.writelines([*blocks, b"job 1: running\n"])
    for kind in (StatusSensor, StatusChangeSensor):
        hooks = [LogStatusHook(path=path, pattern=r"job (?P<key>\d+): (?P<status>\w+)") for path in logs]
        harnesses = [SensorHarness(kind(task_id="s", hook=hook, target_status="done")) for hook in hooks]
        started = time.process_time()
        assert [harness.poke() for harness in harnesses] == [[], []]
        first = time.process_time() - started

        def idle(*results):
            assert not any(map(any, results))

        large, small = interleaved(*(_times(20, harness.poke) for harness in harnesses), check=idle)
        yield Row(f"{kind.__name__}, first look at a log of {size // 10**6:,} MB", first * 1000)
        yield Row(f"{kind.__name__}, idle log of {size // 10**6:,} MB; peer: 1 KB", large / 20, small / 20, 0.8)
        for path, harness in zip(logs, harnesses, strict=True):
            with path.open("ab") as file:
                file.write(b"job 1: done\n")
            assert [item["status"] for item in harness.poke()] == ["done"]
            with path.open("ab") as file:
                file.write(b"job 1: running\n")


def _http():
    from airflow.providers.http.sensors.http import HttpSensor

    with (
        Server(tls=True) as server,
        _connection("api", conn_type="http", host=server.url),
        mock.patch.dict(os.environ, REQUESTS_CA_BUNDLE=server.ca_file),
    ):
        hooks = [HttpStatusHook(conn_id="api", endpoint="job", status="job.state") for _ in range(2)]
        ours, cold = (StatusSensor(task_id="ours", hook=hook, target_status="done") for hook in hooks)
        stock = HttpSensor(
            task_id="stock",
            http_conn_id="api",
            endpoint="job",
            response_check=lambda response: response.json()["job"]["state"] == "done",
        )

        def flip():
            server.routes["/job"] = {"job": {"state": random.choice(["running", "done"])}}

        def right(*results):
            assert {done for side in results for done in side} == {server.routes["/job"]["job"]["state"] == "done"}

        with contextlib.closing(ours.make_check({})) as check:
            wait = ours.new_wait()
            pokes = (
                lambda: wait.attempt(check.look, ours.log).done,
                lambda: bool(cold.poke({})),
                lambda: stock.poke({}),
            )
            sides = [_times(20, poke) for poke in pokes]
            kept, fresh, peer = interleaved(*sides, before=flip, check=right, clock=time.perf_counter)
    yield Row("HTTP poke over TLS; peer: HttpSensor", kept / 20, peer / 20, 2)
    yield Row("HTTP poke over TLS, on a new connection; peer: HttpSensor", fresh / 20, peer / 20)


def _tables(folder, sizes):
    import duckdb

    def on_duckdb(statement):
        with duckdb.connect(folder / "jobs.duckdb") as database:
            database.execute(statement)

    with Postgres() as postgres:
        login = {"login": postgres.user, "password": postgres.password, "port": postgres.port}
        server, query = {"conn_type": "postgres", "host": postgres.host, **login}, "SELECT id, state FROM jobs"
        databases = [
            ("DuckDB", on_duckdb, {"conn_type": "duckdb", "host": str(folder / "jobs.duckdb")}, query),
            ("PostgreSQL", postgres.sql, server, query),  # It returns a row elsewhere once that has been updated.
            ("PostgreSQL with ORDER BY", postgres.sql, server, f"{query} ORDER BY id"),
        ]
        for size in sizes:
            for name, execute, fields, sql in databases:
                for keys, key in (("whole-number", "n"), ("hashed text", "md5(n::text)")):
                    execute("DROP TABLE IF EXISTS jobs")
                    rows = f"generate_series(1, {size}) AS numbers (n)"
                    execute(f"CREATE TABLE jobs AS SELECT n, {key} AS id, 'open' AS state FROM {rows}")
                    execute("CREATE UNIQUE INDEX by_id ON jobs (id); ANALYZE jobs")
                    with _connection(conn_id := f"jobs_{uuid.uuid4().hex}", **fields):
                        work = f"{name}, {size:,} {keys} keys"
                        yield from _table(work, conn_id, sql, execute, size, rows_move=name == "PostgreSQL")


def _table(work, conn_id, sql, execute, size, rows_move):
    hook = SqlStatusHook(conn_id=conn_id, sql=sql)
    harness = SensorHarness(StatusChangeSensor(task_id="s", hook=hook, target_status="done", max_items=size))
    assert harness.poke() == []
    database, turns = hook.get_connection(conn_id).get_hook(), iter(range(100))

    def query():
        with contextlib.closing(database.get_conn()) as connection:
            return connection.cursor().execute(sql).fetchall()

    def change():
        execute(f"UPDATE jobs SET state = 'done' WHERE n % 100 = {next(turns)}")

    known = dict(query())
    stored = msgspec.msgpack.encode(known)

    def least():
        """What any sensor must do, with nothing written or delivered. Rows that move have to be matched by key."""
        last = msgspec.msgpack.decode(stored) if rows_move else known
        return [row for row in query() if last[row[0]] != row[1]]

    def delivered(items, rows, changed):
        nonlocal stored
        known.update(changed)
        stored = msgspec.msgpack.encode(known)
        assert len(items) == size // 100 and len(rows) == size
        assert {item["partition_key"] for item in items} == {str(key) for key, _ in changed}
        harness.finish()

    def idle(items, rows, changed):
        assert items == changed == [] and len(rows) == size

    rounds = 7 if size <= 100_000 else 3
    for what, options in (("1% changed", {"before": change, "check": delivered}), ("unchanged", {"check": idle})):
        ours, peer, floor = interleaved(harness.poke, query, least, rounds=rounds, clock=time.perf_counter, **options)
        yield Row(f"{work}, {what}; peer: the query alone", ours, peer, 0.5 if size == 100_000 else None)
        if "before" in options:
            against = "with a stored copy" if rows_move else "in memory"
            yield Row(f"{work}, {what}: a bare comparison {against}; peer: the query alone", floor, peer)
