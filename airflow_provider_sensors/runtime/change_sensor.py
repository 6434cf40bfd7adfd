"""
Defines ``ChangeSensor``, which users give a hook of their own, and which every built-in change sensor subclasses.

The class checks its arguments when the DAG is parsed, and adds to ``CheckSensor``'s wait what a sensor with a cursor
needs. The poll itself is in ``poll/``, and a task makes it only on a worker. A deferred sensor gives the triggerer a
cheaper check that only wakes the task, and the worker then polls again.
"""

from __future__ import annotations

import contextlib
import time
import zlib
from collections.abc import Collection, Sequence
from datetime import UTC, timedelta
from typing import TYPE_CHECKING, Any, Literal, NoReturn, Unpack, cast
from urllib.parse import quote

import msgspec
from airflow.sdk import Asset, conf

from airflow_provider_sensors.alerts import policy
from airflow_provider_sensors.common.errors import SourceUnavailable
from airflow_provider_sensors.common.plain import require_count, seconds
from airflow_provider_sensors.runtime import schedule
from airflow_provider_sensors.runtime.attributes import HookSensor
from airflow_provider_sensors.runtime.change_hook import SEEN, ChangeHook
from airflow_provider_sensors.runtime.converted import Converted
from airflow_provider_sensors.runtime.waiting import continuous
from airflow_provider_sensors.runtime.waiting.check import Timer

if TYPE_CHECKING:
    from airflow.sdk import DAG, Context, XComArg

    from airflow_provider_sensors.alerts.alert import Notifier
    from airflow_provider_sensors.common.items import Change
    from airflow_provider_sensors.cursor.rules import Rules
    from airflow_provider_sensors.runtime.arguments import SensorArguments, Tasks
    from airflow_provider_sensors.runtime.poll.check import ChangeCheck
    from airflow_provider_sensors.runtime.poll.host import Host
    from airflow_provider_sensors.runtime.waiting.check import Check
    from airflow_provider_sensors.runtime.waiting.wait import Wait

_KINDS = ("added", "modified", "removed")
#: Keys in a wait's memo, which keep a busy local folder from starting workers without pause. They hold how many trigger
#: events in quick succession gave no batch, the seconds for which the next trigger ignores the folder, and the time at
#: which that pause ends.
_FIRED_IN_VAIN, _COOL_DOWN, _LISTENING_FROM = "rings", "hold", "listening_from"
_NOT_MAPPABLE = (
    "A change sensor cannot be mapped, as its cursor belongs to the task. Make one sensor for each source, in a "
    "Python loop, or let one sensor cover them all, for instance with pattern='**/*.json'."
)


def keys_of(value: dict[str, Any] | list[dict[str, Any]]) -> str | list[str]:
    """Return the key of an item, or the keys of a chunk."""
    return [item["partition_key"] for item in value] if isinstance(value, list) else str(value["partition_key"])


class ChangeSensor(HookSensor):
    """
    Waits for changes in a source, returns them as a list of items, and delivers an item again if its tasks fail.

    .. code-block:: python

        branches = ChangeSensor(task_id="branches", hook=BranchesHook("/srv/git/project.git"), deferrable=True)
        build.expand(item=branches.output)

    :param hook: The source. Its arguments are templated.
    :param source_id: Names the source, in place of the identity that its arguments give. (templated)
    :param code_version: When it changes, every tracked key is delivered once more. (templated)
    :param first_run: "process" delivers what exists; "baseline" records it and delivers only later changes.
    :param changes: Which of "added", "modified" and "removed" to deliver.
    :param ordered: Deliver keys in natural order, so ``2`` before ``10``, and none while an earlier one is unfinished.
    :param batch_window: Deliver new items once the oldest has waited this long, or once they fill a batch.
    :param max_items: The most items, or chunks, for one run. The others wait for the next. If a downstream task is
        mapped, the default is ``[core] max_map_length``.
    :param max_bytes: The most JSON for one run. A single larger item still goes out, alone.
    :param chunk_size: Give each mapped task a list of up to this many items. Default for ``@task.per_item``: 2,500.
    :param max_attempts: Quarantine an item whose tasks have failed this many times.
    :param redelivery_delay: The least time between an item's first two deliveries. It doubles with each failure.
    :param done_when: The tasks or task groups, or their ids, whose success finishes an item. Default: all downstream.
    :param forget_after: How long to remember vanished entries, former sources and past batches.
    :param asset: The sensor's asset, or its name. The cursor follows it over any rename. Default: one of its own.
    :param cursor_conn_id: A PostgreSQL connection in which to keep the cursor. Default: the setting
        ``[change_sensors] cursor_conn_id``, or else Airflow's Variables.
    :param watch: Add a watcher to ``asset``, for a DAG that is scheduled on it. The sensor then does not wait.
    :param run_dag: The id of a DAG that gets one run for each item, with the item as its ``conf``. ``max_items`` is
        then the most runs that are open at once, by default 100.
    :param partitions_to: An asset to which the delivered keys are emitted as partitions.
    :param on_alert: Functions or Airflow notifiers, which get the task's context with an ``Alert`` under "alert".
    :param expect_every: The sensor is overdue after this long without a change.
    :param expect_by: A cron time, in the DAG's time zone. The sensor is overdue if no change has come by then.
    :param stuck_after: The sensor is stuck when a set, or a file without its marker, has waited this long.
    """

    # ``cursor_asset``, ``cursor_conn_id`` and ``max_attempts`` are never templates. They are listed so the serialized
    # DAG has them, for the command line and the page.
    template_fields: Sequence[str] = (
        "hook",
        "source_id",
        "code_version",
        "cursor_asset",
        "cursor_conn_id",
        "max_attempts",
    )
    shallow_copy_attrs: Sequence[str] = ("on_alert",)
    ui_color = "#cfe8dc"
    cursor_asset: str | None = None
    changes = Converted(lambda kinds, _: frozenset[str]([kinds] if isinstance(kinds, str) else kinds))
    batch_window = Converted(seconds)
    redelivery_delay = Converted(seconds)
    forget_after = Converted(seconds)
    asset = Converted[Asset | None](lambda asset, _: Asset(name=asset) if isinstance(asset, str) else asset)
    on_alert = Converted(lambda given, _: policy.notifiers(given))
    expect_every = Converted(lambda given, name: None if given is None else policy.period(given, name))
    expect_by = Converted(lambda given, _: None if given is None else policy.cron(given))
    stuck_after = Converted(policy.period)

    def __init__(
        self,
        *,
        hook: ChangeHook,
        source_id: str | None = None,
        code_version: str | int | None = None,
        first_run: Literal["process", "baseline"] = "process",
        changes: Change | Collection[Change] = ("added", "modified"),
        ordered: bool = False,
        batch_window: float | timedelta = 0,
        max_items: int | None = None,
        max_bytes: int = 16 * 1024 * 1024,
        chunk_size: int | None = None,
        max_attempts: int = 5,
        redelivery_delay: float | timedelta = 60,
        done_when: Tasks | Collection[Tasks] | None = None,
        forget_after: float | timedelta = timedelta(days=30),
        asset: Asset | str | None = None,
        cursor_conn_id: str | None = None,
        watch: bool = False,
        run_dag: str | None = None,
        partitions_to: Asset | None = None,
        on_alert: Notifier | Sequence[Notifier] | None = None,
        expect_every: float | timedelta | None = None,
        expect_by: str | None = None,
        stuck_after: float | timedelta = timedelta(hours=6),
        **kwargs: Unpack[SensorArguments],
    ) -> None:
        # Two instances that polled at once would conflict on the cursor, and one of them would have to start again.
        kwargs["max_active_tis_per_dag"] = 1
        super().__init__(**kwargs)
        self.source_hook = hook
        self.source_id = source_id
        self.code_version = code_version
        self.first_run = first_run
        self.changes = changes
        self.ordered = ordered
        self.batch_window = batch_window
        self.max_items = max_items
        self.max_bytes = max_bytes
        self.chunk_size = chunk_size
        self.max_attempts = max_attempts
        self.redelivery_delay = redelivery_delay
        self.done_when = done_when
        self.forget_after = forget_after
        self.asset = asset
        self.cursor_conn_id = cursor_conn_id or conf.get("change_sensors", "cursor_conn_id", fallback="") or None
        self.watch = watch
        self.run_dag = run_dag
        self.partitions_to = partitions_to
        self.on_alert = on_alert
        self.expect_every = expect_every
        self.expect_by = expect_by
        self.stuck_after = stuck_after
        self._accept_arguments()

    def apply_arguments(self) -> None:
        self._validate()
        self._validate_wiring()
        super().apply_arguments()
        if self.partitions_to is not None and self.partitions_to not in self.outlets:
            self.outlets = [*self.outlets, self.partitions_to]
        if dag := self.get_dag():
            self._join(dag)

    def _validate_source(self) -> None:
        if not isinstance(self.source_hook, ChangeHook):
            raise TypeError(
                f"hook must be a ChangeHook, not {type(self.source_hook).__name__}. Give an instance of a subclass "
                f"that defines read(). For a StatusHook, use StatusChangeSensor."
            )
        if hasattr(self.source_hook, "tracked"):
            raise TypeError(
                f"{type(self.source_hook).__name__} defines tracked(), as hooks with a snapshot of their own did "
                f"before 0.2.0. Its scan() must now put entries into the snapshot that it is given: see the changelog."
            )
        if self.source_id is not None and not (isinstance(self.source_id, str) and self.source_id.strip()):
            raise ValueError(f"source_id must be text; got {self.source_id!r}")

    def _validate(self) -> None:
        self._validate_source()
        if not isinstance(self.code_version, str | int | None):
            raise TypeError(f"code_version must be text or a whole number; got {self.code_version!r}")
        if not isinstance(self.ordered, bool):
            raise TypeError(f"ordered must be True or False; got {self.ordered!r}")
        if self.ordered and self.code_version is not None:
            raise ValueError(
                "A new code_version would deliver old keys after later ones, which ordered=True forbids. Drop "
                "code_version, and reset the sensor when all keys are to be processed again in order."
            )
        self._refuse_dated_order()
        if self.first_run not in ("process", "baseline"):
            raise ValueError(f'first_run must be "process" or "baseline"; got {self.first_run!r}')
        if not self.changes or not self.changes <= set(_KINDS):
            raise ValueError(f"changes must be one or more of {', '.join(_KINDS)}; got {sorted(self.changes)}")
        for name in ("max_items", "max_bytes", "chunk_size", "max_attempts"):
            if getattr(self, name) is not None or name in ("max_bytes", "max_attempts"):
                require_count(getattr(self, name), name)

    def _validate_wiring(self) -> None:
        for name in ("asset", "partitions_to"):
            if (asset := getattr(self, name)) is not None and not hasattr(asset, "name"):
                raise ValueError(f'{name} must be an asset, such as Asset("orders"); got {asset!r}')
        if (conn_id := self.cursor_conn_id) is not None and not (isinstance(conn_id, str) and "{" not in conn_id):
            raise TypeError(f"cursor_conn_id must be the id of a connection, and no template; got {conn_id!r}")
        if self.run_dag is not None and not (isinstance(self.run_dag, str) and self.run_dag):
            raise TypeError(f"run_dag must be the id of a DAG; got {self.run_dag!r}")
        if self.run_dag and (self.chunk_size or self.partitions_to is not None):
            raise ValueError("run_dag starts one run for each item, so drop chunk_size and partitions_to.")
        if self.get_closest_mapped_task_group() is not None:
            raise TypeError(_NOT_MAPPABLE)

    @classmethod
    def partial(cls, **kwargs: Any) -> NoReturn:
        raise TypeError(_NOT_MAPPABLE)

    def _join(self, dag: DAG) -> None:
        """Make the sensor's asset an inlet, so that the task may use its state store, and add its watcher."""
        asset = self.asset or Asset(name=f"cursor/{quote(dag.dag_id)}/{quote(self.task_id)}", group="sensor_cursor")
        if twin := next((t for t in dag.tasks if t is not self and vars(t).get("cursor_asset") == asset.name), None):
            raise ValueError(f"{twin.task_id} already keeps its cursor in {asset.name!r}. Give each sensor its own.")
        if self.run_dag == dag.dag_id:
            raise ValueError(f"run_dag must name another DAG than the sensor's own, {dag.dag_id}.")
        self.cursor_asset = asset.name
        if asset not in self.inlets:
            self.inlets = [*self.inlets, asset]
        if self.watch:
            from airflow_provider_sensors.runtime.watching import add_watcher

            add_watcher(self, dag)

    @property
    def partition_keys(self) -> XComArg:
        """The delivered keys, for ``.expand()``. With ``chunk_size``, a list of keys for each task."""
        return self.output.map(keys_of)

    def prepare_template(self) -> None:
        """Refuse tasks whose outcomes cannot be told. Airflow calls this once the whole DAG file has been parsed."""
        from airflow_provider_sensors.runtime.unfollowable import refuse_unfollowable

        refuse_unfollowable(self, self.done_when)

    def make_check(self, context: Context) -> ChangeCheck:
        from airflow_provider_sensors.runtime.poll.task_host import TaskHost

        return self.check_on(TaskHost(self, context))

    def is_dated(self) -> bool:
        """
        Say whether the run's date decides which entries the sensor reads.

        :meta private:
        """
        return schedule.uses_run_date(self._written or self.source_hook, self._template_file)

    def _refuse_dated_order(self) -> None:
        if self.ordered and self.is_dated():
            raise ValueError(
                "ordered=True needs to see all keys in every run, so the source cannot depend on the run's date or on "
                'another task. For dated folders, watch their parent with a pattern such as "*/*.json".'
            )

    def check_on(self, host: Host, rules: Rules | None = None) -> ChangeCheck:
        """Return this sensor's check, for the store and runs of ``host``."""
        from airflow_provider_sensors.runtime.poll.check import ChangeCheck

        self._refuse_dated_order()  # The templates in a .sql file are known only now.
        host.waits = host.waits and not self.watch
        baseline, rules = self.first_run == "baseline", rules or self.rules()
        alerts = self.alert_policy(host.notifiers)
        return ChangeCheck(self.source_hook, host, rules, baseline=baseline, log=self.log, alerts=alerts)

    def alert_policy(self, notifiers: Sequence[Notifier]) -> policy.Policy:
        return policy.Policy(
            notifies=bool(notifiers),
            expect_every=self.expect_every,
            expect_by=self.expect_by,
            timezone=getattr(self.get_dag(), "timezone", UTC),
            fault_timeout=self.fault_timeout,
            stuck_after=self.stuck_after,
            uses_trigger=self.watch or (self.deferrable and self.timeout > 0),
        )

    def rules(self) -> Rules:
        from airflow_provider_sensors.runtime.sensor_rules import rules_of

        written = None
        if self._written is not None:  # The hook has templates, so its source is also stored with them unfilled.
            _, written = self.as_written()
        # The .sql file's text is part of the source as written. Otherwise an edit of the file would look like the same
        # template giving a new result.
        if written and self._template_file:
            written += f" {zlib.crc32(self._template_file.encode()):x}"
        return rules_of(self, written)

    def keep_waiting(self, context: Context, wait: Wait) -> Any:
        from airflow_provider_sensors.runtime.giving_way import GivingWay

        wait.memo[continuous.GIVING_WAY] = msgspec.to_builtins(GivingWay.of(self, context))
        try:
            batch = super().keep_waiting(context, wait)
        except SourceUnavailable as error:
            # No retry will follow the last try, so this is the last chance to alert.
            if context["ti"].try_number > context["ti"].max_tries:
                cast("ChangeCheck", self._check).give_up(error, wait)
            raise
        if (delivery := getattr(self._check, "delivery", None)) and self.rules().per_item:
            from airflow_provider_sensors.runtime.chunks import publish

            publish(delivery, batch)
        if self.partitions_to is not None:
            for item_or_chunk in batch:
                context["outlet_events"][self.partitions_to].add_partitions(keys_of(item_or_chunk))
        return batch

    def first_wait(self, context: Context) -> Wait:
        wait = super().first_wait(context)
        if self.watch:
            from airflow_provider_sensors.runtime.watching import watcher_says

            wait.memo |= {name: watcher_says(self, context, name) for name in (policy.TRIGGER_SAYS, SEEN)}
        return wait

    def trigger_failed(self, context: Context, wait: Wait, error: Exception) -> None:
        with contextlib.closing(self.make_check(context)) as check:
            check.trigger_failed(error, wait)

    def should_poll_now(self, check: Any) -> bool:
        return bool(check.should_poll_now())

    def check_for_triggerer(self, check: Check, wait: Wait, pause: float) -> tuple[Check, float]:
        from airflow_provider_sensors.runtime.poll.deferred import DeferredChangeCheck
        from airflow_provider_sensors.runtime.poll.steps import ON_TIMER

        # A trigger's cheap check may succeed where a worker's full read fails, which would reset the count of transient
        # errors. So the worker's count is saved for ``after_trigger``, and only workers poll until it is zero again.
        wait.memo["faults"] = [wait.faults, wait.faulty_since]
        if wait.memo.pop(ON_TIMER, False) or wait.faults:
            return Timer(), pause
        cheap = DeferredChangeCheck(
            hook=self.source_hook,
            asset=str(self.cursor_asset),
            dag_id=self.dag_id,
            task_id=self.task_id,
            conn_id=self.cursor_conn_id,
        )
        if not cheap.folder():
            return cheap, pause
        # The trigger watches the folder only from its first poll on, so that poll comes at once, or after the
        # cool-down.
        pause = min(pause, wait.memo.get(_COOL_DOWN, 0))
        wait.memo[_LISTENING_FROM] = time.time() + pause
        return cheap, pause

    def after_trigger(self, context: Context, wait: Wait, value: Any) -> Any:
        from airflow_provider_sensors.runtime.poll.deferred import cool_down

        memo = wait.memo
        wait.faults, wait.faulty_since = memo["faults"]
        # The trigger's value is no batch. It is "" if the trigger read the source without an error, which
        # ends an alert about failing polls. It is None if the trigger did not read the source.
        memo[policy.TRIGGER_SAYS] = value
        quiet_for = time.time() - memo.get(_LISTENING_FROM, 0)
        memo[_FIRED_IN_VAIN], memo[_COOL_DOWN] = cool_down(memo.get(_FIRED_IN_VAIN, 0), quiet_for)
        return self.keep_waiting(context, wait)
