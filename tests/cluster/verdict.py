"""
Compares what was processed with what was written. It knows the journal and Airflow's task states, not the cursor.

Work is *done* when its task ran to its end and Airflow recorded a success. Two things excuse a repeat:

- the replay that clearing a sensor asks for, which must be the same batch in the same order, and after which
  the newer versions of its keys are delivered again;
- a run that was deleted, or whose tasks an edit took out while it went on, so that Airflow shows no successes.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

Event = dict[str, Any]
#: A mapped task: its DAG, run and map index.
Task = tuple[str, str, int]


@dataclass
class Handling:
    """One version of one key in one run, from the sensor's delivery to its task's last sign of life."""

    dag: str
    key: str
    version: int
    run_key: str
    run: str
    start: float
    end: float
    done: bool
    replay: bool
    deleted: bool

    def __str__(self) -> str:
        return f"{self.dag}/{self.key} v{self.version} in {self.run} ({self.start:.1f} to {self.end:.1f})"


class Verdict:
    """
    :param succeeded: The mapped tasks that Airflow now has as successes.
    :param removed: Those that it has as removed, whatever they had done.
    """

    def __init__(self, events: Sequence[Event], succeeded: Collection[Task], removed: Collection[Task] = ()) -> None:
        self.events: dict[str, list[Event]] = defaultdict(list)
        for event in events:
            self.events[event["event"]].append(event)
        self.succeeded, self.removed = succeeded, removed
        self.last_seen = {event["execution"]: event["time"] for event in events if "execution" in event}
        self.ended = {event["execution"] for event in self.events["ended"]}
        self.deliveries: dict[tuple[str, str], list[Event]] = defaultdict(list)
        for event in self.events["delivered"]:
            self.deliveries[event["dag"], event["run"]].append(event)
        tasks = [*self.events["started"], *self._never_started()]
        self.handlings = [handling for started in tasks for handling in self._handlings(started)]
        self.by_key: dict[tuple[str, str], list[Handling]] = defaultdict(list)
        for handling in sorted(self.handlings, key=lambda handling: handling.start):
            self.by_key[handling.dag, handling.key].append(handling)
        self.written = {(e["dag"], key): v for e in self.events["written"] for key, v in e["versions"].items()}

    def _about(self, kind: str, dag: str, run: str) -> Event | None:
        return next((event for event in self.events[kind] if (event["dag"], event["run"]) == (dag, run)), None)

    def _never_started(self) -> Iterator[Event]:
        """Stand in for the tasks of chunks that were delivered and never ran."""
        started = {(event["dag"], event["run"], event["index"]) for event in self.events["started"]}
        for event in self.events["delivered"]:
            for index, items in enumerate(event["chunks"]):
                if (event["dag"], event["run"], index) not in started:
                    yield {**event, "index": index, "items": items, "execution": None}

    def _handlings(self, started: Event) -> Iterator[Handling]:
        dag, run, execution = started["dag"], started["run"], started["execution"]
        cleared, deleted = self._about("cleared", dag, run), self._about("deleted", dag, run)
        replay = bool(cleared and started["time"] > cleared["time"])
        # Clearing and deleting erase task states, so those events hold the successes as they stood.
        erased = deleted or (None if replay else cleared)
        success = started["index"] in erased["succeeded"] if erased else (dag, run, started["index"]) in self.succeeded
        removed = (dag, run, started["index"]) in self.removed
        start = max(event["time"] for event in self.deliveries[dag, run] if event["time"] <= started["time"])
        for item in started["items"]:
            yield Handling(
                **item,
                dag=dag,
                run=run,
                start=start,
                end=self.last_seen.get(execution, start),
                done=(success or removed) and execution in self.ended,
                replay=replay,
                deleted=bool(deleted) or removed,
            )

    def unfinished(self, versions: dict[tuple[str, str], int]) -> list[str]:
        """Return those of ``versions`` that are not done, nor overtaken by a newer version that is."""
        return [
            f"{dag}/{key} v{version}"
            for (dag, key), version in versions.items()
            if not any(h.done and not h.replay and h.version >= version for h in self.by_key[dag, key])
        ]

    def _pairs(self) -> Iterator[tuple[Handling, Handling]]:
        """Yield each earlier and later handling of a key, replays aside."""
        for handlings in self.by_key.values():
            for first, second in combinations((h for h in handlings if not h.replay), 2):
                if first.run != second.run:
                    yield first, second

    def _is_repeat(self, first: Handling, second: Handling) -> bool:
        older = (h for h in self.by_key[first.dag, first.key] if h.version < first.version)
        replays = (self.deliveries[h.dag, h.run][-1]["time"] for h in older if self._about("cleared", h.dag, h.run))
        set_back = any(first.start < time < second.start for time in replays)
        return first.version == second.version and first.done and not first.deleted and not set_back

    def _changed_replays(self) -> Iterator[str]:
        for (dag, run), deliveries in self.deliveries.items():
            if any(event["chunks"] != deliveries[0]["chunks"] for event in deliveries):
                yield f"{dag} {run}"

    def _doubled_keys(self) -> Iterator[str]:
        for event in self.events["delivered"]:
            counts = Counter(item["key"] for chunk in event["chunks"] for item in chunk)
            yield from (f"{event['dag']}/{key} in {event['run']}" for key, count in counts.items() if count > 1)

    def _shared_run_keys(self) -> Iterator[str]:
        owners: dict[tuple[str, str], Handling] = {}
        for h in self.handlings:
            if (owner := owners.setdefault((h.dag, h.run_key), h)).key != h.key:
                yield f"{owner}, and {h}"

    def _missed_faults(self) -> list[str]:
        planned, hit = (Counter((e["name"], e["dag"]) for e in self.events[kind]) for kind in ("planned", "fault"))
        return [f"{name} ({dag})" if dag else name for name, dag in (planned - hit).elements()]

    def violations(self) -> dict[str, list[str]]:
        """Return, for each promise, the cases that break it."""
        pairs = [(a, b, f"{a}, then {b}") for a, b in self._pairs()]
        return {
            "lost changes": self.unfinished(self.written),
            "keys in two runs at once": [text for a, b, text in pairs if b.start < a.end],
            "keys twice in one batch": list(self._doubled_keys()),
            "repeats of done items": [text for a, b, text in pairs if self._is_repeat(a, b)],
            "older versions after newer ones": [text for a, b, text in pairs if b.version < a.version],
            "wrong run keys": [text for a, b, text in pairs if (a.version == b.version) != (a.run_key == b.run_key)],
            "run keys shared by two keys": list(self._shared_run_keys()),
            "replays that differ from their batch": list(self._changed_replays()),
            "planned faults that did not hit": self._missed_faults(),
        }
