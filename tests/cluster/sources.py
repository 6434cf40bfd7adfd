"""The changes that flow: request files in four folders, and a checksum manifest on a web server."""

import json
import random
import shutil
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from tests.cluster.journal import Journal
from tests.support.http import Answer, Request, Server

#: The DAGs that do the work. The last has no sensor: it gets a run for each item.
DAGS = ("poke", "chain", "reduce", "watcher", "run_dag")
MANIFEST_DAG, ITEM_DAG = "chain", "run_dag"
#: These keep their cursors in a PostgreSQL of their own, and the others in Variables.
IN_POSTGRES = ("reduce", "watcher")
#: Its files are archived by the last task of each run, while the next run's sensor polls.
ARCHIVING_DAG = "poke"
#: Steps that fail on purpose, the first time that they get this key.
FAILURES = {(dag, "process"): "00001.json" for dag in DAGS}
FAILURES |= {("chain", "prepare"): "00011.json", ("reduce", "publish"): "00011.json"}


def sensor_dag(dag: str) -> str:
    return f"{dag}_sensor" if dag == ITEM_DAG else dag


class Sources:
    """Each key's content is its version number, which rises by one with each change."""

    def __init__(self, folder: Path, server: Server, seed: int) -> None:
        self.folder = folder
        self.journal = Journal(folder)
        self.random = random.Random(seed)
        self.versions: dict[str, dict[str, int]] = {dag: {} for dag in DAGS}
        self.written = 0
        #: Called while a sensor waits for the manifest.
        self.on_read: Callable[[], object] = lambda: None
        self.manifest_url = f"{server.url}/MD5SUMS"
        server.routes["/MD5SUMS"] = self._manifest
        self._lock = threading.Lock()
        self._outage: Answer | None = None
        self._folders = {dag: folder / dag for dag in DAGS if dag != MANIFEST_DAG}
        for path in self._folders.values():
            path.mkdir()

    def burst(self, dag: str) -> None:
        """Add keys, and change some of the latest ones, which may still be in flight."""
        size = 2 if dag == ITEM_DAG else 14  # Two tasks, either way.
        with self._lock:
            known = list(self.versions[dag])
            changed = self.random.sample(known[-40:], min(len(known), max(size // 4, 1)))
            self._write(dag, changed + [f"{len(known) + n:05}.json" for n in range(size - len(changed))])

    def change(self, dag: str, keys: Sequence[str]) -> None:
        with self._lock:
            self._write(dag, keys)

    def _write(self, dag: str, keys: Sequence[str]) -> None:
        changes = {key: self.versions[dag].get(key, 0) + 1 for key in keys}
        self.journal.add("written", dag=dag, versions=changes)
        self.versions[dag] |= changes
        self.written += len(changes)
        if dag in self._folders:
            for key, version in changes.items():
                (self._folders[dag] / key).write_text(json.dumps({"version": version}))

    def _manifest(self, _: Request) -> Answer:
        self.on_read()
        with self._lock:
            lines = (f"{version:032x}  {key}\n" for key, version in self.versions[MANIFEST_DAG].items())
            return self._outage or Answer("".join(lines))

    @contextmanager
    def down(self, *, looks_empty: bool) -> Iterator[None]:
        """
        Take the sources away, or leave them empty as an unmounted folder is. Changes go on, out of sight.

        The inbox that is archived stays. A file that leaves it and returns is a new drop, and is delivered again.
        """
        away = [dag for dag in self._folders if dag != ARCHIVING_DAG]
        with self._lock:
            self._outage = Answer("") if looks_empty else Answer("Try later", status=503)
            for dag in away:
                self._folders[dag] = (self.folder / dag).rename(self.folder / f"{dag}.away")
                if looks_empty:
                    (self.folder / dag).mkdir()
        yield
        with self._lock:
            self._outage = None
            for dag in away:
                shutil.rmtree(self.folder / dag, ignore_errors=True)
                self._folders[dag] = self._folders[dag].rename(self.folder / dag)
