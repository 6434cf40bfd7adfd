"""What was written, delivered and processed, as one JSON line per event in a file that all processes append to."""

import json
import os
import time
from pathlib import Path
from typing import Any


class Journal:
    def __init__(self, folder: Path) -> None:
        self.file = folder / "journal.jsonl"

    def add(self, event: str, **fields: Any) -> None:
        line = json.dumps({"event": event, "time": time.time(), **fields}) + "\n"
        descriptor = os.open(self.file, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o644)
        try:
            os.write(descriptor, line.encode())  # one write, so that neither a kill nor another writer splits it
        finally:
            os.close(descriptor)

    def read(self, event: str | None = None, since: float = 0, **fields: Any) -> list[dict[str, Any]]:
        """Return the events of a kind, from a time on, that have the given fields."""
        lines = self.file.read_bytes().split(b"\n")[:-1]
        records = json.loads(b"[" + b",".join(lines) + b"]")
        return [
            record
            for record in records
            if event in (None, record["event"]) and record["time"] >= since and fields.items() <= record.items()
        ]
