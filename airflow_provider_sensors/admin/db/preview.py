"""
Prepares a preview from Airflow's database, asks the triggerer to make it, and reads the triggerer's answer.

The API and the page use ``ask`` and ``last``, because the API server must not import DAG files. The command line uses
only ``facts_of``, and makes the preview in its own process.
"""

from __future__ import annotations

import time
from datetime import UTC, datetime
from typing import TYPE_CHECKING

import msgspec
from airflow.configuration import conf
from airflow.models.callback import TriggererCallback
from airflow.models.dag import DagModel
from airflow.models.dagrun import DagRun
from airflow.models.taskinstance import TaskInstance
from airflow.models.xcom import XComModel
from airflow.sdk import AsyncCallback
from sqlalchemy import select

from airflow_provider_sensors.admin import preview_trigger as in_triggerer
from airflow_provider_sensors.admin.db import catalog
from airflow_provider_sensors.admin.errors import Refused, Unknown
from airflow_provider_sensors.admin.models import Preview
from airflow_provider_sensors.admin.preview import Facts
from airflow_provider_sensors.admin.sensor import Sensor
from airflow_provider_sensors.compat.cli import dag_run_of
from airflow_provider_sensors.delivery.runs import RESULT

if TYPE_CHECKING:
    from sqlalchemy.orm import Session

_ENDED_WELL = ("success", "skipped")


def facts_of(sensor: Sensor, session: Session, run: str | None = None) -> Facts:
    """
    Gather what a preview needs from Airflow's database.

    :param run: A run's id or logical date, for the templates. By default it is the run in which the sensor waits, or
        else an unsaved run for the present time.
    """
    waiting = sensor.run_id if sensor.task_state in catalog.LIVE else None
    run = run or waiting or datetime.now(UTC).isoformat()
    if not run.isprintable() or (dag_run := dag_run_of(sensor.dag_id, run, session)) is None:
        known = session.scalars(select(DagRun.run_id).filter_by(dag_id=sensor.dag_id))
        raise Unknown(f"{run!r} is neither a run of this DAG nor a date.", run, known)
    ended = select(TaskInstance.task_id).filter_by(dag_id=sensor.dag_id).where(TaskInstance.state.in_(_ENDED_WELL))
    result = select(XComModel.run_id).filter_by(dag_id=sensor.dag_id, task_id=sensor.task_id, key=RESULT)
    own = session.get_one(DagModel, sensor.dag_id)
    in_file = select(DagModel.dag_id).filter_by(bundle_name=own.bundle_name, relative_fileloc=own.relative_fileloc)
    return Facts(
        sensor.store.sensor,
        own.bundle_name,
        own.relative_fileloc or "",
        dag_run,
        # Only the waiting run polls under its own id. Under any other run's id, the poll would repeat an old batch.
        run_id=waiting if waiting and waiting == dag_run["run_id"] else "preview",
        delivered_before=session.scalar(result.limit(1)) is not None,
        ran_before=list(session.scalars(ended.distinct())),
        sensors=[(each.dag_id, each.task_id) for each in catalog.sensors(session) if not each.removed],
        in_file=list(session.scalars(in_file)),
    )


def ask(sensor: Sensor, session: Session, run: str | None) -> Preview:
    """
    Store the question for the triggerer, queue the callback that answers it, and return a pending preview.

    The callback gets only the sensor's id and reads the rest from the stored question, as Airflow logs its arguments.
    """
    if conf.getboolean("core", "multi_team"):
        raise Refused("With [core] multi_team, the triggerer cannot preview. Use `airflow sensors preview`.")
    if not catalog.is_running("Triggerer", session):
        raise Refused("A preview comes from the triggerer, and none is running.")
    facts = facts_of(sensor, session, run)
    sensor.change(lambda view: None)  # A trigger cannot ask how tasks have ended, so the outcomes are recorded here.
    pending = Preview(state="pending")
    question = pending.model_dump() | {"facts": msgspec.to_builtins(facts)}
    in_triggerer.StoredPreview(sensor.store).write(question)
    arguments = {"sensor": msgspec.json.encode(facts.sensor).decode(), "asked_at": pending.asked_at}
    session.add(callback := TriggererCallback(AsyncCallback(in_triggerer.answer, arguments)))
    callback.queue(session=session)
    return pending


def last(sensor: Sensor) -> Preview | None:
    """Return the sensor's stored preview, or None. A preview that has been pending for too long shows as failed."""
    if (stored := in_triggerer.StoredPreview(sensor.store).read()) is None:
        return None
    found = Preview.model_validate(stored)
    if found.state == "pending" and time.time() - found.asked_at > 2 * in_triggerer.MOST_SECONDS:
        found.state, found.reason = "failed", "The triggerer did not answer. Can it reach the cursor? See its log."
    return found
