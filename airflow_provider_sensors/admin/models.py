"""
Defines the pydantic models that the API takes and returns, the command line prints and the page shows.

The docstrings of the models and of their fields are published in openapi.json. A field with ``exclude=True`` is left
out of the JSON, and only the page's templates use it. ``Options.approve`` decides for every action whether it is
carried out or stays a dry run.
"""

from __future__ import annotations

import time
from typing import Annotated, Any, Literal

import xxhash
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, PlainSerializer, WithJsonSchema

from airflow_provider_sensors.admin.errors import Outdated
from airflow_provider_sensors.admin.words import timestamp, with_local_times
from airflow_provider_sensors.cursor.alert_state import Cause, Kind
from airflow_provider_sensors.cursor.keys import STATES

KeyState = Literal[STATES]  # type: ignore[valid-type]
#: The health of a sensor. The page sorts the sensors in this order, the most urgent first.
Health = Literal["broken", "attention", "waiting", "healthy", "new", "paused", "removed"]
#: The outcomes that users see. A delivery is shown with the first of these that any of its items has.
WORST_FIRST = ("failed", "unfinished", "blocked", "running", "dismissed", "handed_over", "skipped", "succeeded")
ResetTo = Literal["baseline", "reprocess"]
#: Seconds since 1970, which JSON gives as ISO 8601 in UTC.
Time = Annotated[
    float, PlainSerializer(timestamp, when_used="json"), WithJsonSchema({"type": "string", "format": "date-time"})
]
#: Text for users, in which times are rewritten in Airflow's default time zone.
Message = Annotated[str, AfterValidator(with_local_times)]
Text = Annotated[str, Field(max_length=4096)]


class Model(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True, json_schema_serialization_defaults_required=True)


class Input(Model, extra="forbid"):
    """A misspelt field is refused, so that it cannot make an action touch more than was meant."""


class Filter(Input):
    search: Text = ""
    """The keys that hold this text, in any letter case."""
    error: Text = ""
    """The keys whose last attempt failed with exactly this error."""


class Selection(Filter):
    """The named keys, and the keys that meet all of `search`, `error`, `states` and `pattern`."""

    keys: list[str] = Field(default=[], max_length=10_000)
    """Keys, or names of entries. If any of them cannot be acted on, nothing is done."""
    states: list[KeyState] = []
    pattern: Text | None = None
    """A shell-style pattern for the whole key."""
    quarantined: bool = False
    """Also select all keys that are quarantined."""


class Result(Model):
    """What came of an action."""

    asked: str
    keys: int = 0
    """How many keys it touches, or would touch in a dry run."""
    consequence: Message = ""
    """What will be processed again or skipped. It is empty if there is nothing to do."""
    confirmation: str = ""
    """Pass this with the action after a dry run, so that it does exactly what the dry run showed."""
    changed: bool = False
    """False for a dry run, and if it had been asked already."""
    effect: str = "Nothing was changed."
    """When it takes effect."""
    note: Message | None = None
    """Which keys were left out or have to wait, and why."""


class Options(Input):
    dry_run: bool = False
    """Only check the request, and say what it would do."""
    confirmation: Text | None = None
    """The `confirmation` of a dry run. The action is refused if it would now do anything else."""

    def approve(self, plan: Result, subject: object) -> bool:
        """
        Say whether to carry out ``plan``, and note that in it.

        :param subject: What it acts on, if its words do not show all of that.
        """
        # A plan without a consequence has nothing to do, as for a command that has just been carried out.
        if not plan.consequence:
            return False
        plan.confirmation = digest([plan.asked, plan.consequence, subject])
        if self.confirmation not in (None, plan.confirmation):
            raise Outdated("Nothing was changed, because the keys have changed since you were asked.")
        plan.changed = not self.dry_run
        return plan.changed


def digest(value: object) -> str:
    return xxhash.xxh3_64_hexdigest(value if isinstance(value, bytes) else ascii(value).encode())


class Incident(Model):
    """Something that needs a person."""

    kind: Kind
    cause: Cause
    since: Time
    message: Message
    keys: list[str]
    """Up to 20 of the keys that it is about, each as one line for a message."""


class Summary(Model):
    dag_id: str
    task_id: str
    health: Health
    source: str = ""
    last_look: Time | None = None
    tracked: int = 0
    waiting: int = 0
    in_flight: int = 0
    quarantined: int = 0
    rejected: int = 0
    reason: Message
    """What is wrong, or else the counts in words."""
    incidents: list[Incident] = []


class Sensors(Model):
    sensors: list[Summary]
    total: int


class Pending(Model):
    """A retry that waits for the sensor's next poll."""

    command: str


class Batch(Model):
    """A delivery, its worst outcome, and how many of its items had each outcome."""

    at: Time
    dag_id: str = Field(exclude=True)
    run_id: str
    outcome: str
    succeeded: int = 0
    skipped: int = 0
    handed_over: int = 0
    dismissed: int = 0
    running: int = 0
    blocked: int = 0
    unfinished: int = 0
    failed: int = 0

    @property
    def tally(self) -> dict[str, int]:
        return {outcome: count for outcome in WORST_FIRST if (count := getattr(self, outcome))}


class Details(Summary):
    last_line: Message | None = None
    """The line that the last poll logged."""
    cursor_in: str | None = None
    """Where the cursor is kept now. After an edit of `cursor_conn_id`, it moves at the next poll."""
    oldest_waiting: Time | None = None
    pending: list[Pending] = []
    unmet: str | None = None
    """Which keys of the last retry could not be delivered again."""
    advice: str | None = None
    """Set if the cursor has outgrown Airflow's Variables."""
    deliveries: list[Batch] = []
    """The newest first."""


class Key(Model):
    key: str
    state: KeyState
    outcome: str | None
    """How a finished key ended."""
    why: str
    attempts: int
    error: str | None
    """The exception of its last attempt, for a caller who may read the task's log."""
    since: Time | None
    dag_id: str | None = Field(default=None, exclude=True)
    run_id: str | None = None
    entries: list[str]
    """The names of its entries, where they differ from the key."""


class Keys(Model):
    keys: list[Key]
    total: int


class Attempt(Model):
    """One delivery of a key."""

    at: Time
    dag_id: str = Field(exclude=True)
    run_id: str
    outcome: str
    change: str
    attempt: int
    error: str | None
    #: The ``TaskLink`` of each task instance that worked on it.
    tasks: list[Any] = Field(exclude=True)


class History(Key):
    sensor: str
    """The sensor's health, and the reason."""
    pending: list[Pending]
    also: list[Key]
    """A key can be in flight with a newer change waiting, or rejected with an older change quarantined."""
    deliveries: list[Attempt]
    """The last 20, the newest first."""
    traceback: str | None
    """The traceback of its last failure in a per-item step, until the key is done."""

    @property
    def states(self) -> list[Key]:
        return [self, *self.also]


class Orphan(Model):
    """A cursor that no sensor owns, and its last owner. It has no counts if it cannot be read."""

    cursor: str
    dag_id: str
    task_id: str
    source: str
    tracked: int | None = None
    waiting: int | None = None
    in_flight: int | None = None
    quarantined: int | None = None
    rejected: int | None = None


class Rejection(Model):
    key: str
    why: str


class Preview(Model):
    """What a sensor's next poll would deliver."""

    state: Literal["pending", "done", "failed"]
    asked_at: Time = Field(default_factory=time.time)
    reason: Message = ""
    """The line that the poll would log, or why it failed."""
    count: int = 0
    """How many items it would deliver. The API lists only the first of them."""
    items: list[dict[str, Any]] = []
    """The items, out of their chunks. They have no `run_key`, because the real poll draws its own."""
    rejected: list[Rejection] = []


class Error(Model):
    detail: str
