"""
Runs the subcommands of ``airflow sensors``, whose arguments ``definition.py`` declares.

Every subcommand enters through ``run``, and acts as a user who has all permissions. Only the result goes to stdout, and
questions and errors go to stderr. ``reset``, ``import`` and ``delete`` ask before they act, unless they are given
``--yes``, ``--dry-run`` or ``--confirmation``.
"""

from __future__ import annotations

import contextlib
import functools
import os
import sys
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from airflow_provider_sensors.admin.cli.output import emit
from airflow_provider_sensors.admin.cli.reports import glance, show
from airflow_provider_sensors.admin.db.actions import Admin, Caller
from airflow_provider_sensors.admin.db.preview import facts_of
from airflow_provider_sensors.admin.errors import EXPLAINED, Outdated, Refused
from airflow_provider_sensors.admin.history import history_of
from airflow_provider_sensors.admin.models import Filter, Options, Result, Selection
from airflow_provider_sensors.admin.overview import overviews
from airflow_provider_sensors.admin.preview import from_file
from airflow_provider_sensors.admin.sensor import Sensor
from airflow_provider_sensors.common.plain import one_line
from airflow_provider_sensors.compat.cli import as_airflow_command, find_connections_in_database, user_name
from airflow_provider_sensors.cursor.copying import MAX_EXPORT_BYTES


@as_airflow_command
def run(args: Namespace) -> None:
    """Run a command as one request, and print its result once that has been committed."""
    try:
        # What a DAG file or a hook prints must not end up in the JSON.
        with Admin.request(Caller(user_name())) as admin, contextlib.redirect_stdout(sys.stderr):
            if "task_id" in args:
                result = _on_sensor(args, admin, admin.sensor(args.dag_id, args.task_id))
            else:
                result = _on_all(args, admin)
    except EXPLAINED as error:
        raise SystemExit(one_line(str(error), 2000)) from None
    emit(to_jsonable_python(result), args.output)


def _on_all(args: Namespace, admin: Admin) -> Any:
    """Run a subcommand that names no single sensor: ``orphans``, ``delete`` or ``list``."""
    match args.subcommand:
        case "orphans":
            return admin.owners().orphans()
        case "delete":
            return _confirmed(args, functools.partial(admin.delete, args.cursor))
    if not args.dag_id and (orphans := admin.owners().unowned()):
        print(f"Cursors that no sensor owns: {len(orphans):,}. `airflow sensors orphans` lists them.")
    return glance(overviews(admin.sensors_of(args.dag_id) if args.dag_id else admin.sensors()), args.output)


def _on_sensor(args: Namespace, admin: Admin, sensor: Sensor) -> Any:
    """Run a subcommand on one sensor. The subcommands that have no case are ``retry`` and ``dismiss``."""
    match args.subcommand:
        case "show" if args.key is not None:
            return sensor.read(lambda view: history_of(sensor, view, args.key))
        case "show":
            return show(sensor, args.states, Filter.model_construct(**vars(args)), min(args.limit, sys.maxsize))
        case "preview":
            find_connections_in_database()
            found = from_file(facts_of(sensor, admin.session, args.run), sensor.store, sensor.runs)
            return found.model_dump(include={"reason", "items", "rejected"})
        case "export":
            return {"file": args.file, "bytes": _write_backup(args.file, admin.export(sensor))}
        case "import":
            backup = read_backup(Path(args.file))
            return _confirmed(args, functools.partial(admin.restore, sensor, backup, MAX_EXPORT_BYTES))
        case "reset":
            return _confirmed(args, functools.partial(admin.reset, sensor, args.to))
        case "adopt":
            return admin.adopt(sensor, args.cursor, _options(args))
    return admin.act(sensor, args.subcommand, Selection.model_construct(**vars(args)), _options(args))


def _options(args: Namespace) -> Options:
    return Options(dry_run=args.dry_run, confirmation=args.confirmation)


def _confirmed(args: Namespace, action: Callable[[Options], Result]) -> Result:
    """Show what an action will do and ask for a yes. Ask again if the action's effect has changed meanwhile."""
    if args.yes or args.dry_run or args.confirmation:
        return action(_options(args))
    while (plan := action(Options(dry_run=True))).consequence:
        print(one_line(f"This will {plan.asked}. {plan.consequence} Proceed? (y/n)", 4000))
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            raise Refused("Nothing was changed. To go on without this question, pass --yes.")
        try:
            return action(Options(confirmation=plan.confirmation))
        except Outdated as error:
            print(error)
    return plan


def _write_backup(file: str, document: bytes) -> int:
    """Write a new file, and return its size. Only the file's owner can read it, as it holds the items' content."""
    try:
        with open(file, "xb", opener=functools.partial(os.open, mode=0o600)) as opened:
            return opened.write(document)
    except OSError as error:
        raise Refused(f"Cannot write {file}: {error.strerror}.") from error


def read_backup(file: Path) -> bytes:
    try:
        if file.stat().st_size > MAX_EXPORT_BYTES:
            raise Refused(f"{file} is larger than {MAX_EXPORT_BYTES:,} bytes, which is the most that is imported.")
        return file.read_bytes()
    except OSError as error:
        raise Refused(f"Cannot read {file}: {error.strerror}.") from error
