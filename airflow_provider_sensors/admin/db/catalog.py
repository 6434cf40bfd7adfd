"""
Finds the change sensors and the homes of their cursors in Airflow's database, without importing any DAG file.

A change sensor is a task of a DAG's latest serialized version that has its own ``cursor_asset`` among its inlets. Each
``Sensor`` also gets what Airflow knows of it, such as its task's state and whether its DAG is paused. This module
checks no permissions: ``actions.py`` does that.
"""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

from airflow.configuration import conf
from airflow.jobs.job import most_recent_job
from airflow.models.asset import (
    AssetModel,
    AssetWatcherModel,
    DagScheduleAssetNameReference,
    DagScheduleAssetReference,
    TaskInletAssetReference,
)
from airflow.models.dag import DagModel
from airflow.models.dagrun import DagRun
from airflow.models.serialized_dag import SerializedDagModel
from airflow.models.taskinstance import TaskInstance
from airflow.models.variable import Variable
from sqlalchemy import func, select

from airflow_provider_sensors.admin.db.runs import DatabaseRuns
from airflow_provider_sensors.admin.db.stores import DatabaseAssetStore, DatabaseVariables, get_connection
from airflow_provider_sensors.admin.errors import EXPLAINED
from airflow_provider_sensors.admin.sensor import Sensor
from airflow_provider_sensors.cursor.directory import Directory
from airflow_provider_sensors.cursor.homes import Owner
from airflow_provider_sensors.cursor.migration.homes import Format2Home
from airflow_provider_sensors.cursor.sensor_store import SensorId, SensorStore, homes_of
from airflow_provider_sensors.cursor.variables import VariablesHome

if TYPE_CHECKING:
    from sqlalchemy.orm import Session

#: The states of a task that is going to poll, with the state that polls soonest last.
LIVE = ("up_for_retry", "up_for_reschedule", "deferred", "scheduled", "queued", "running")


def sensors(session: Session, dag_ids: Collection[str] | None = None) -> list[Sensor]:
    """Return the change sensors of these DAGs, or of all DAGs."""
    inlet = TaskInletAssetReference
    query = select(inlet.dag_id, inlet.task_id, AssetModel.name, AssetModel.id).join(AssetModel)
    query = query.order_by(AssetModel.active.has())  # Of assets with one name, tasks use the active one.
    assets = {tuple(row[:3]): row[3] for row in session.execute(query) if dag_ids is None or row[0] in dag_ids}
    wanted = list({dag_id for dag_id, _, _ in assets})
    dags = {dag.dag_id: dag for dag in session.scalars(select(DagModel).where(DagModel.dag_id.in_(wanted)))}
    removed = set(session.scalars(select(DagModel.dag_id).where(DagModel.is_stale, ~DagModel.has_import_errors)))
    watchers = {(each.asset_id, each.name): each.trigger_id for each in session.scalars(select(AssetWatcherModel))}
    instances = _instances(session, wanted, {task_id for _, task_id, _ in assets})
    down = [part for part in ("Scheduler", "Triggerer") if not is_running(part, session)]
    found = []
    for dag_id, task in _serialized_tasks(session, wanted):
        own = SensorId(dag_id, task["task_id"], task.get("cursor_asset", ""), task.get("cursor_conn_id"))
        if (asset_id := assets.get((dag_id, own.task_id, own.asset))) is None:
            continue
        asset, variables = DatabaseAssetStore(asset_id, own.asset, session), DatabaseVariables(session, dag_id)
        sensor = Sensor(
            dag_id=dag_id,
            task_id=own.task_id,
            store=SensorStore(own, variables, asset, partial(get_connection, dag_id=dag_id)),
            runs=DatabaseRuns(session),
            max_attempts=task.get("max_attempts"),
            paused=dags[dag_id].is_paused,
            removed_dags=removed,
            watcher=watchers.get((asset_id, own.task_id)),
        )
        if instance := instances.get((dag_id, own.task_id)):
            sensor.task_state, sensor.run_id = instance.state, instance.run_id
            sensor.ended_at = instance.end_date.timestamp() if instance.end_date else 0
        sensor.obstacle = _obstacle(dags[dag_id], down, sensor.watcher is not None or sensor.task_state == "deferred")
        found.append(sensor)
    return sorted(found, key=lambda sensor: (sensor.dag_id, sensor.task_id))


def directory(session: Session, conn_ids: Collection[str | None]) -> Directory:
    """
    Return the cursors in Variables, in the databases of ``conn_ids`` and in the default database for cursors.

    A database that cannot be read is left out, and no error is raised.
    """
    variables, homes = DatabaseVariables(session), []
    for conn_id in sorted(filter(None, {*conn_ids, conf.get("change_sensors", "cursor_conn_id", fallback="")})):
        with contextlib.suppress(*EXPLAINED):
            with contextlib.closing(home := homes_of(conn_id, variables, get_connection)[0]):
                home.tags()
            homes.append(home)
    return Directory([*homes, *homes_of(None, variables, get_connection)])


def dags_started_by(assets: Collection[str], session: Session) -> set[str]:
    by_id, by_name = DagScheduleAssetReference, DagScheduleAssetNameReference
    queries = (
        select(by_id.dag_id).join(AssetModel).where(AssetModel.name.in_(assets)),
        select(by_name.dag_id).where(by_name.name.in_(assets)),
    )
    return {dag_id for query in queries for dag_id in session.scalars(query)} if assets else set()


def team_of_cursor(owner: Owner, session: Session) -> str | None:
    """Return the team of a cursor in Variables, or None. The Variables keep their team when the DAG is deleted."""
    names = [home(DatabaseVariables(session)).name_of(owner.tag) for home in (VariablesHome, Format2Home)]
    return session.scalar(select(Variable.team_name).where(Variable.key.in_(names)))


def _serialized_tasks(session: Session, dag_ids: list[str]) -> Iterator[tuple[str, dict[str, Any]]]:
    for row in SerializedDagModel.get_latest_serialized_dags(dag_ids=dag_ids, session=session):
        yield from ((row.dag_id, task["__var"]) for task in (row.data["dag"]["tasks"] if row.data else ()))


def _instances(session: Session, dag_ids: list[str], task_ids: set[str]) -> dict[tuple[str, str], Any]:
    """Return for each task the instance that is going to poll soonest, or else its instance in the DAG's latest run."""
    ti = TaskInstance
    query = select(ti.dag_id, ti.task_id, ti.run_id, ti.state, ti.end_date)
    query = query.where(ti.dag_id.in_(dag_ids), ti.task_id.in_(task_ids))
    newest = select(func.max(DagRun.id)).where(DagRun.dag_id.in_(dag_ids)).group_by(DagRun.dag_id)
    latest = session.execute(query.join(ti.dag_run).where(DagRun.id.in_(list(session.scalars(newest)))))
    live = sorted(session.execute(query.where(ti.state.in_(LIVE))), key=lambda row: LIVE.index(row.state))
    return {(row.dag_id, row.task_id): row for row in (*latest, *live)}


def is_running(part: str, session: Session) -> bool:
    """Say whether a part of Airflow, "Scheduler" or "Triggerer", has a recent heartbeat."""
    job = most_recent_job(f"{part}Job", session=session)
    return bool(job and job.is_alive())


def _obstacle(dag: DagModel, down: list[str], in_triggerer: bool) -> str:
    """Say what keeps a sensor from polling, or return "". ``down`` names the parts of Airflow that are not running."""
    if dag.has_import_errors:
        return "its DAG file cannot be imported"
    needed = [part for part in down if part == "Scheduler" or in_triggerer]
    return f"no {needed[0].lower()} is running" if needed and not dag.is_paused else ""
