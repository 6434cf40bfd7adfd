"""
Runs the five steps of a change sensor's poll on a cursor that ``check.py`` has opened.

``Poll.run`` has the steps in order, and ends with a batch, a reason to go on waiting, a skip or an error. A delivery is
committed before its batch is returned or its runs are started, so a crash can repeat items but cannot lose them. A
transient error of the source is raised only after the commit, and only if there is no batch to return.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from airflow.sdk.exceptions import AirflowSkipException

from airflow_provider_sensors.alerts.policy import TRIGGER_SAYS
from airflow_provider_sensors.common.errors import PassingFault, SensorError
from airflow_provider_sensors.common.redaction import safe_line
from airflow_provider_sensors.cursor.cursor import Cursor
from airflow_provider_sensors.cursor.model import Delivery
from airflow_provider_sensors.delivery import delivering, reprocessing, retention
from airflow_provider_sensors.delivery.delivering import HandOver
from airflow_provider_sensors.delivery.due import next_due
from airflow_provider_sensors.delivery.item_runs import run_id_of
from airflow_provider_sensors.delivery.outcomes import Recorder
from airflow_provider_sensors.runtime.change_hook import SEEN
from airflow_provider_sensors.runtime.poll import report
from airflow_provider_sensors.runtime.poll.alerter import Alerter
from airflow_provider_sensors.runtime.poll.host import Host
from airflow_provider_sensors.runtime.poll.source import NAMED_IN_LOG, SourceReader
from airflow_provider_sensors.runtime.waiting.check import PollResult
from airflow_provider_sensors.runtime.waiting.wait import Wait

#: A sensor that would skip instead of waiting, as with ``watch=True``, still waits for work that is due within this
#: many seconds.
PATIENCE = 30
#: In a wait's memo: a trigger could not tell when this pause should end, so it only keeps the time and a worker polls
#: next.
ON_TIMER = "on_timer"
#: In a wait's memo: the time until which the sensor waits for files that may still be uploading.
_SETTLED_BY = "settled_by"
#: Seconds that are added to the time in ``_SETTLED_BY``, as some stores give times in whole seconds.
_SETTLING_MARGIN = 3
_PAST_INTERVAL = (
    "this run is for a past interval, so it leaves new changes to the latest run. It would take the entries of its own "
    "date if the source had a template such as {{ ds }}"
)


class Poll:
    """
    One try at a poll. After a ``CursorConflict``, ``ChangeCheck`` makes a new ``Poll``.

    :param commit: Commits the cursor. Its argument says whether to queue the alerts that are due.
    """

    def __init__(
        self,
        cursor: Cursor,
        host: Host,
        source: SourceReader,
        alerter: Alerter,
        wait: Wait,
        commit: Callable[[bool], None],
        log: Any,
    ) -> None:
        self._cursor, self._host, self._source, self._alerter = cursor, host, source, alerter
        self._wait, self._commit, self._log = wait, commit, log
        self._rules, self._hook = cursor.state.rules, source.hook
        #: The delivery that the poll has handed over.
        self.delivery: Delivery | None = None

    def run(self) -> PollResult:
        cursor, host, memo = self._cursor, self._host, self._wait.memo
        if cursor.state.clean_up_lease > host.now():
            return self._stay("waiting for the last task of a run to clear away its files", 1)

        # 1. Record the outcomes of earlier runs.
        stalled = self._record_outcomes()

        # 2. A run that already has a batch repeats it. Any other run for a past interval takes nothing new.
        if (earlier := delivering.earlier_delivery(cursor, host.run)) and (found := self._repeat(earlier, stalled)):
            return found
        if host.run.is_past and not host.run.is_dated:
            raise self._skip(_PAST_INTERVAL)

        # 3. Read the source, and let it clear away finished items. After a transient error, earlier changes can go out.
        self._note_code_version()
        note, error = self._source.read_and_clean_up(cursor, memo.get(SEEN))
        if pause := self._settling_pause():
            self._commit(False)  # No alert yet, as these files may be the change that is overdue.
            return PollResult(
                f"waiting for files to settle; {report.lacking(cursor.source)}", again_in=pause, must_stay=True
            )
        error = error or self._source.read_again(cursor)

        # 4. Put the items that are due into a batch, and commit.
        batch = delivering.deliver(cursor, host.run, host.runs, self._hook.describe, host.now())
        self._alerter.note_read(cursor, error, memo.get(TRIGGER_SAYS))
        note = "; ".join(filter(None, [note, reprocessing.progress(cursor)]))
        self._commit(True)
        memo.pop(TRIGGER_SAYS, None)
        reason = report.line(cursor, batch.items if batch else [], note, host.now())

        # 5. Hand the batch over, or else go on waiting.
        if batch:
            return self._hand_over(batch, reason)
        # One instance of the sensor runs at a time, so a cleared run cannot start again while this one waits.
        if other := f"run {stalled[0].run_id}" if stalled else host.gives_way_to():
            raise AirflowSkipException(safe_line(f"{reason}; giving way to {other}"))
        if error:
            raise error
        return self._idle(reason)

    def _record_outcomes(self) -> list[Delivery]:
        """Record the outcomes of other runs. Return the deliveries whose runs were cleared and wait to start again."""
        cursor, host = self._cursor, self._host
        delivering.upgrade_open(cursor, host.run)
        recorder = Recorder(cursor, host.runs, host.now()).record_all(host.run.was_given)
        for item in recorder.newly_quarantined[:NAMED_IN_LOG]:
            self._log.warning("%s", safe_line(f"Quarantined {item.key!r} after attempt {item.failures}: {item.reason}"))
        retention.sweep(cursor, host.runs, host.now())
        return recorder.stalled

    def _repeat(self, earlier: Delivery, stalled: list[Delivery]) -> PollResult | None:
        """
        Repeat the batch that this run had, or wait while another run may have some of its keys.

        Return None if the batch's content was not kept and the source has none of it. The poll then goes on as usual.
        """
        cursor, host, hook = self._cursor, self._host, self._hook
        if holder := delivering.other_holder(cursor, earlier, stalled):
            self._commit(True)
            return PollResult(f"waiting to repeat this run's batch, as run {holder.run_id} has some of its keys")
        if pause := delivering.others_grace_period(cursor, earlier, host.now()):
            self._commit(True)
            why = "waiting to repeat this run's batch, as another run's task may still have some of its keys"
            return self._stay(why, pause)
        if batch := delivering.replay(cursor, earlier, host.run, host.runs, hook.describe, hook.recall, host.now()):
            self._commit(True)
            return self._hand_over(batch, f"repeating this run's batch of {earlier.count:,}")
        return None

    def _note_code_version(self) -> None:
        """Note a new ``code_version``. A run on an older version of the DAG skips instead of setting it back."""
        stored = self._cursor.state.code_version
        if stored not in (None, self._rules.code_version) and self._host.is_outdated():
            raise self._skip(f"This run has older code than code_version {stored!r}.")
        if news := reprocessing.note_version(self._cursor, self._rules, self._host.now()):
            self._log.info("%s", safe_line(news))

    def _settling_pause(self) -> float:
        """
        Return the seconds for which to hold the batch for files that may still be uploading, or 0 to go on.

        The batch is held only if no poll would follow soon: for a file sensor on a schedule that is neither continuous
        nor watched, or with ``timeout=0``. The first pause sets a limit for the whole wait, so that a stream of new
        uploads cannot hold the batch for ever.
        """
        wait, settles_in, now = self._wait, self._source.settles_in, self._host.now()
        if settles_in is None or not (self._rules.waits_for_settling or wait.timeout == 0 or _SETTLED_BY in wait.memo):
            return 0
        until: float = wait.memo.setdefault(_SETTLED_BY, now + settles_in + _SETTLING_MARGIN)
        return max(settles_in, 0.1) if now + settles_in < until else 0

    def _hand_over(self, batch: HandOver, reason: str) -> PollResult:
        """
        Return the batch as the poll's result. With ``run_dag``, first start each item's run.

        If even one run does not start, the task fails. The items whose runs did not start are delivered again.
        """
        delivery, refusals = batch.delivery, []
        for item, conf in zip(batch.items, batch.result, strict=True) if delivery.run_dag else ():
            try:
                self._host.start_run(delivery.run_dag, run_id_of(delivery, item), conf)
            except PassingFault as refusal:
                refusals.append(f"{item.key!r}: {refusal}")
        if refusals:
            some = f"{len(refusals):,} of {len(batch.items):,} runs of {delivery.run_dag}"
            raise SensorError(safe_line(f"{some} did not start, so their items are delivered again. {refusals[0]}"))
        self.delivery = delivery
        return PollResult(reason, True, batch.result)

    def _idle(self, reason: str) -> PollResult:
        """End a poll that has no batch: skip if the sensor is not to wait, or else say when to poll again."""
        cursor, host = self._cursor, self._host
        # The items that are due may all be of other dates, which a run for a past interval cannot take.
        now, due = host.now(), None if host.run.is_past else next_due(cursor)
        # A run for a past interval waits only while the source for its date has no entries.
        is_caught_up = host.run.is_past and cursor.counts().tracked
        if (is_caught_up or not host.waits) and (due is None or due > now + PATIENCE):
            raise AirflowSkipException(safe_line(reason))
        if host.run.is_past:
            self._wait.memo[ON_TIMER] = True
        clean_up_due = cursor.summary.clean_up_due
        is_cleaning_up = host.moves_files and clean_up_due is not None and clean_up_due <= now
        return PollResult(reason, must_stay=is_cleaning_up).by(now if is_cleaning_up else due, now)

    def _stay(self, reason: str, pause: float) -> PollResult:
        """Poll again after ``pause``, even if that is past the sensor's time-out."""
        self._wait.memo[ON_TIMER] = True
        return PollResult(reason, again_in=pause, must_stay=True)

    def _skip(self, reason: str) -> AirflowSkipException:
        self._commit(False)
        return AirflowSkipException(safe_line(reason))
