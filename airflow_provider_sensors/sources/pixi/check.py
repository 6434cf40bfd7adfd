"""
Calls a user's function in a Pixi environment, in the same way on a worker and in the triggerer.

``PixiSensor`` uses ``PixiCheck.poll``, and the hook of ``PixiChangeSensor`` uses ``list_entries``. Each call, or
"poke", has two steps with a deadline each: prepare the environment, and run the function. The function runs under a
"runner", a Python process in the environment (``scripts/runner.py``). Later pokes use the same runner, unless it has
ended, a poke was cut short, or the environment variables or the change sensor's position have changed.
"""

from __future__ import annotations

import signal
from typing import Any

from airflow.sdk.exceptions import AirflowSensorTimeout, AirflowSkipException

from airflow_provider_sensors.common.errors import PassingFault, SensorError
from airflow_provider_sensors.common.plain import one_line
from airflow_provider_sensors.compat.sdk import redact
from airflow_provider_sensors.runtime.waiting.check import Check, PollResult
from airflow_provider_sensors.runtime.waiting.stored import from_text
from airflow_provider_sensors.runtime.waiting.wait import Wait
from airflow_provider_sensors.sources.pixi.credentials import PixiHook
from airflow_provider_sensors.sources.pixi.environment import Environment
from airflow_provider_sensors.sources.pixi.errors import PixiCallableError
from airflow_provider_sensors.sources.pixi.job import Job
from airflow_provider_sensors.sources.pixi.process import Deadline, log
from airflow_provider_sensors.sources.pixi.runner_client import RunnerClient
from airflow_provider_sensors.sources.pixi.scripts.runner import decode
from airflow_provider_sensors.sources.pixi.variables import variables_for

# The least seconds that each step gets, however little time is left. A wait's last poke starts at its deadline.
LEAST_TO_PREPARE = 15.0
LEAST_TO_POKE = 3.0
#: An error's message and its traceback are each cut to this many characters.
_LONGEST_ERROR = 16000


class PixiCheck(Check):
    """
    Calls a function in a Pixi environment.

    :param job: The fields of a ``Job``, packed by ``to_text``.
    :param on_worker: Return results as objects. The triggerer passes them on as text, so it never unpickles.
    """

    worker_only = ("on_worker",)

    def __init__(self, *, job: str, on_worker: bool = False) -> None:
        self.job = Job(**from_text(job))
        #: The keys of the context that the function takes. Until its first call shows which they are, all keys count.
        self.context_keys = list(self.job.context)
        self._on_worker = on_worker
        self._name = self.job.function["name"]
        self._deadline = Deadline()
        self._environment = Environment(self.job, self._deadline)
        self._runner: RunnerClient | None = None

    def poll(self, wait: Wait) -> PollResult:
        message = f"The timeout of {wait.timeout:g} s has passed. {self._name} was stopped in mid-poke."
        report = self._call(wait, AirflowSensorTimeout(message))
        value = decode(report["value"], self.job.pickled) if self._on_worker else report["value"]
        return PollResult(f"{self._name} says: {'done' if report['done'] else 'not yet'}", report["done"], value)

    def list_entries(self, position: Any) -> Any:
        """
        Call a change sensor's function with ``position``, and return the JSON that ``stand_in.answer`` made of it.
        """
        if self.job.context.setdefault("position", position) != position:
            self.job.context["position"] = position
            self._stop_runner()  # A runner keeps the job that it started with.
        overdue = PassingFault(f"{self._name} took longer than fault_timeout, and was stopped")
        return self._call(Wait(timeout=self.job.poll_timeout or 0), overdue)["value"]

    def interrupt(self) -> None:
        self._deadline.interrupted = True
        if runner := self._runner:
            runner.stop()

    def close(self) -> None:
        self._stop_runner()
        self._environment.close()

    def _call(self, wait: Wait, overdue: Exception) -> Any:
        """Call the function once, and return the runner's report. Raise ``overdue`` if it runs past the deadline."""
        try:
            runner = self._prepare(wait)
            self._deadline.allow(max(wait.remaining, LEAST_TO_POKE), overdue)
            code, report = runner.poke(self._deadline)
        except BaseException:  # Airflow's error for execution_timeout is not a subclass of Exception.
            self._stop_runner()
            raise
        self.context_keys = report.get("context_keys", self.context_keys)
        if "value" in report:
            return report
        if self._deadline.interrupted:
            raise SensorError(f"{self._name} was stopped from outside.")
        error = self._failure(code, report, runner)
        if code in self.job.skip_on_exit_code:
            raise AirflowSkipException(f"Skipping, as {code} is in skip_on_exit_code. {error}")
        raise error

    def _prepare(self, wait: Wait) -> RunnerClient:
        """Return a live runner whose environment variables are up to date."""
        overdue = PassingFault("pixi had not prepared the environment by the deadline")
        self._deadline.allow(max(wait.remaining, LEAST_TO_PREPARE), overdue)
        self._deadline.tick()
        credentials = [PixiHook(conn_id).get_credentials() for conn_id in self.job.pixi_conn_ids]
        activated = self._environment.activate(variables_for(self.job), credentials)
        if self._runner and (self._runner.variables != activated or self._runner.has_ended()):
            self._stop_runner()
        self._runner = self._runner or RunnerClient(self.job, activated, self._environment.folder)
        return self._runner

    def _failure(self, code: int, report: dict[str, Any], runner: RunnerClient) -> SensorError:
        if "error" in report:
            kind, message, traceback = map(printable, report["error"])
            log.error("%s", traceback)
            return PixiCallableError(self._name, kind, message[:_LONGEST_ERROR], traceback[-_LONGEST_ERROR:])
        how = f"was killed by signal {-code} ({signal.strsignal(-code)})" if code < 0 else f"exited with code {code}"
        return SensorError("\n".join([f"{self._name} {how} and gave no result.", *list(runner.last_lines)[-10:]]))

    def _stop_runner(self) -> None:
        runner, self._runner = self._runner, None
        if runner:
            runner.close()


def printable(text: str) -> str:
    """Return lines of text without known secrets, and with control characters escaped."""
    return "\n".join(one_line(line, _LONGEST_ERROR) for line in str(redact(text)).split("\n"))
