"""Drives a running Airflow through its REST API and command line, as a user would."""

from __future__ import annotations

import json
import os
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import quote

import msgspec
import requests

from airflow_provider_sensors.cursor.copying import open_export
from tests.support.servers import ROOT, until

DAG_FOLDERS = (ROOT / "tests/live/dags", ROOT / "example_dags")


class Airflow:
    """The client of the deployment in ``home``. Any process can make one."""

    def __init__(self, home: Path) -> None:
        self.home = home
        described = json.loads((home / "deployment.json").read_text())
        #: Where the UI and the API are, with no slash at the end.
        self.url: str = described["url"]
        #: The passwords of ``admin`` and ``viewer``.
        self.passwords: dict[str, str] = described["passwords"]
        #: The environment variables that point a process at this deployment.
        self.env: dict[str, str] = described["env"]
        self.python: str = described["python"]

    def token(self, user: str = "admin") -> str:
        login = {"username": user, "password": self.passwords[user]}
        response = requests.post(f"{self.url}/auth/token", json=login, timeout=60)
        response.raise_for_status()
        return response.json()["access_token"]

    @cached_property
    def _headers(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {self.token()}", "Accept": "application/json"}

    def api(self, method: str, path: str, body: Any = None, **query: Any) -> Any:
        """Call ``/api/v2/<path>`` as the admin. An error status raises ``requests.HTTPError``."""
        url = f"{self.url}/api/v2/{path}"
        response = requests.request(method, url, json=body, params=query, headers=self._headers, timeout=60)
        if not response.ok:
            raise requests.HTTPError(f"{method} {path}: {response.status_code} {response.text}", response=response)
        return response.json() if response.content else None

    def listed(self, path: str, field: str, **query: Any) -> list[dict[str, Any]]:
        """Return every page of a collection."""
        rows: list[dict[str, Any]] = []
        while True:
            page = self.api("GET", path, limit=1000, offset=len(rows), **query)
            rows += page[field]
            if not page[field] or len(rows) >= page["total_entries"]:
                return rows

    def cli(self, *words: Any, check: bool = True, input: str = "") -> subprocess.CompletedProcess[str]:
        """Run ``airflow <words>``. Each call takes a few seconds."""
        command = [self.python, "-m", "airflow", *map(str, words)]
        done = subprocess.run(command, env=self.environ(), cwd=self.home, input=input, capture_output=True, text=True)
        if check and done.returncode:
            raise RuntimeError(f"airflow {words} ended with {done.returncode}:\n{done.stdout}\n{done.stderr}")
        return done

    def environ(self) -> dict[str, str]:
        """Return this process's environment, with this deployment's settings in place of any other Airflow's."""
        return {k: v for k, v in os.environ.items() if not k.startswith(("AIRFLOW", "PYTEST_"))} | self.env

    def load(self, *files: str | Path) -> list[str]:
        """Put DAG files, by path or by name in ``DAG_FOLDERS``, in the DAG folder. Return their DAGs, still paused."""
        paths = [next(folder / file for folder in DAG_FOLDERS if (folder / file).exists()) for file in files]
        for path in paths:
            link = self.home / "dags" / path.name
            try:
                link.symlink_to(path)
            except FileExistsError:
                assert link.resolve() == path.resolve(), f"Two DAG files are named {path.name}."
        return self.parsed(*(path.name for path in paths))

    def parsed(self, *names: str) -> list[str]:
        """Wait for the DAGs of these files in the DAG folder, and raise an import error that one of them has."""

        def dags() -> list[str] | None:
            for error in self.listed("importErrors", "import_errors"):
                if Path(error["filename"]).name in names:
                    raise ImportError(error["stack_trace"])
            found = [dag for dag in self.listed("dags", "dags") if dag["relative_fileloc"] in names]
            return [dag["dag_id"] for dag in found] if {d["relative_fileloc"] for d in found} == set(names) else None

        return until(dags, f"the DAGs of {names}")

    def add_connection(self, conn_id: str, conn_type: str, *, extra: Mapping[str, Any] | None = None, **fields: Any):
        """Create or replace a connection. ``fields`` are host, port, login, password and schema."""
        entity = {"connection_id": conn_id, "conn_type": conn_type, "extra": extra and json.dumps(extra), **fields}
        self._create("connections", entity)

    def set_variable(self, key: str, value: Any) -> None:
        self._create("variables", {"key": key, "value": str(value)})

    def sensors(self, method: str, path: str, body: Any = None, **query: Any) -> requests.Response:
        """Call ``/sensors/api/v1/<path>`` as the admin."""
        url = f"{self.url}/sensors/api/v1/{path}"
        return requests.request(method, url, json=body, params=query, headers=self._headers, timeout=60)

    def cursor(self, dag_id: str, task_id: str) -> dict[str, Any]:
        """Return a change sensor's row of the table ``cursors``, from either home. It is empty if there is none."""
        response = self.sensors("GET", f"sensors/{dag_id}/{task_id}/export")
        if response.status_code == 409:
            return {}
        response.raise_for_status()
        with open_export(response.content) as cursor:
            return msgspec.structs.asdict(cursor.state)

    def _create(self, path: str, entity: Mapping[str, Any]) -> None:
        action = {"action": "create", "entities": [entity], "action_on_existence": "overwrite"}
        errors = self.api("PATCH", path, {"actions": [action]})["create"]["errors"]
        assert not errors, errors

    def pause(self, dag_id: str) -> None:
        self._set_paused(dag_id, True)

    def unpause(self, dag_id: str) -> None:
        self._set_paused(dag_id, False)

    def _set_paused(self, dag_id: str, paused: bool) -> None:
        self.api("PATCH", f"dags/{dag_id}", {"is_paused": paused})
        if self.api("GET", f"dags/{dag_id}/details")["asset_expression"]:
            self.parse_again(dag_id)  # Airflow starts and stops a DAG's watchers only when it parses the DAG.

    def parse_again(self, dag_id: str) -> None:
        try:
            self.api("PUT", f"parseDagFile/{self.api('GET', f'dags/{dag_id}')['file_token']}")
        except requests.HTTPError as error:
            if error.response.status_code != 409:  # It has been asked for already.
                raise

    def trigger(self, dag_id: str, **conf: Any) -> Run:
        """Unpause a DAG and start a run. ``conf`` fills its ``params``; paths become text."""
        self.unpause(dag_id)
        body = {"logical_date": None, "conf": json.loads(json.dumps(conf, default=os.fspath))}
        return Run(self, dag_id, self.api("POST", f"dags/{dag_id}/dagRuns", body)["dag_run_id"])

    def runs(self, dag_id: str, **query: Any) -> list[Run]:
        """Return a DAG's runs, oldest first; ``state="success"`` and the API's other filters narrow them."""
        rows = self.listed(f"dags/{dag_id}/dagRuns", "dag_runs", order_by="id", **query)
        return [Run(self, dag_id, row["dag_run_id"]) for row in rows]

    def wait_for_run(self, dag_id: str, index: int = 0, timeout: float = 180) -> Run:
        """Wait until the scheduler has made a DAG's run with this index."""
        return until(lambda: self.runs(dag_id)[index:], f"run {index} of {dag_id}", timeout)[0]


@dataclass(frozen=True)
class Run:
    """One DAG run."""

    airflow: Airflow
    dag_id: str
    run_id: str

    @property
    def path(self) -> str:
        return f"dags/{self.dag_id}/dagRuns/{quote(self.run_id, safe='')}"

    @property
    def state(self) -> str:
        return self.airflow.api("GET", self.path)["state"]

    def wait(self, expected: str = "success", timeout: float = 240) -> Run:
        """Wait for the run to end. If it does not, or not as ``expected``, fail with its tasks' logs."""
        try:
            until(lambda: self.state in ("success", "failed"), f"{self.dag_id} to end", timeout, every=1)
        finally:
            if (state := self.state) != expected:
                print(self.report(), file=sys.stderr)
        assert state == expected, f"{self.dag_id} ended as {state}: {self.states()}"
        return self

    def wait_for_task(self, task_id: str, *states: str, timeout: float = 180) -> None:
        """Wait until a task, named as in ``states()``, is in one of ``states``, such as "deferred"."""

        def reached() -> bool:
            state = self.states().get(task_id)
            assert state in states or state not in ("success", "failed", "skipped"), self.report()
            return state in states

        until(reached, f"{self.dag_id}.{task_id} to be {' or '.join(states)}", timeout)

    def tasks(self, task_id: str | None = None) -> list[dict[str, Any]]:
        """Return the task instances as the API gives them, with ``rendered_map_index``, ``try_number`` and dates."""
        rows = self.airflow.listed(f"{self.path}/taskInstances", "task_instances")
        chosen = [row for row in rows if task_id in (None, row["task_id"])]
        return sorted(chosen, key=lambda row: (row["task_id"], row["map_index"]))

    def states(self) -> dict[str, str | None]:
        """Return, for instance, ``{"sensor": "success", "process[0]": "failed"}``."""
        return {
            row["task_id"] + (f"[{row['map_index']}]" if row["map_index"] >= 0 else ""): row["state"]
            for row in self.tasks()
        }

    def xcom(self, task_id: str, map_index: int = -1, key: str = "return_value") -> Any:
        path = f"{self.path}/taskInstances/{task_id}/xcomEntries/{key}"
        return self.airflow.api("GET", path, map_index=map_index, deserialize=True, stringify=False)["value"]

    def xcoms(self, task_id: str) -> list[Any]:
        """Return what the successful instances of a mapped task returned, in order."""
        return [self.xcom(task_id, row["map_index"]) for row in self.tasks(task_id) if row["state"] == "success"]

    def log(self, task_id: str, map_index: int = -1) -> str:
        """Return a task's log, of all its tries and its trigger, as one message a line."""
        return "\n".join(map(_message, self._records(task_id, map_index, "*.log")))

    def trigger_times(self, task_id: str) -> list[float]:
        """Return when a task's triggers logged something, as they do at each look."""
        records = self._records(task_id, -1, "*.trigger.*")
        return [datetime.fromisoformat(record["timestamp"]).timestamp() for record in records]

    def _records(self, task_id: str, map_index: int, pattern: str) -> list[dict[str, Any]]:
        folder = f"logs/dag_id={self.dag_id}/run_id={self.run_id}/task_id={task_id}"
        folder += f"/map_index={map_index}" if map_index >= 0 else ""
        files = [file for home in ("", "worker-*/") for file in self.airflow.home.glob(f"{home}{folder}/{pattern}")]
        lines = [line for file in files for line in file.read_bytes().split(b"\n")[:-1]]
        return sorted(map(json.loads, lines), key=lambda record: record.get("timestamp", ""))

    def report(self) -> str:
        """Describe the tasks that did not succeed, with the ends of their logs, and any that the scheduler failed."""
        logs = [
            f"--- {self.dag_id}.{row['task_id']}[{row['map_index']}]: {row['state']}\n"
            + self.log(row["task_id"], row["map_index"])[-3000:]
            for row in self.tasks()
            if row["state"] != "success"
        ]
        query = {"dag_id": self.dag_id, "run_id": self.run_id, "event": "state mismatch"}
        return "\n".join(logs + [row["extra"] for row in self.airflow.listed("eventLogs", "event_logs", **query)])

    def clear(self, *task_ids: str, downstream: bool = True) -> None:
        """Clear tasks, or all of them, as the UI's button does."""
        body = {"dag_run_id": self.run_id, "task_ids": task_ids or None, "include_downstream": downstream}
        body |= {"dry_run": False, "only_failed": False}
        self.airflow.api("POST", f"dags/{self.dag_id}/clearTaskInstances", body)

    def mark(self, state: str, task_id: str | None = None, map_index: int = -1) -> None:
        """Mark the run, or one of its tasks, as "success" or "failed"."""
        if task_id is None:
            self.airflow.api("PATCH", self.path, {"state": state})
        else:
            self.airflow.api("PATCH", f"{self.path}/taskInstances/{task_id}/{map_index}", {"new_state": state})

    def delete(self) -> None:
        self.airflow.api("DELETE", self.path)


def _message(record: Mapping[str, Any]) -> str:
    errors = (f"\n{error['exc_type']}: {error['exc_value']}" for error in record.get("error_detail") or ())
    reason = f" {record['reason']}" if "reason" in record else ""  # Airflow logs why a task skips in this field.
    return str(record.get("event", "")) + reason + "".join(errors)
