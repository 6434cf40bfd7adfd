"""
Chooses the cursor of a change sensor that has none under its DAG id and task id, or that has been edited.

A cursor follows its sensor's named asset, unless the former sensor may still need it. A cursor also follows a rename
within one DAG that leaves the hook's arguments alone, if only one cursor and one sensor have those arguments. If any
other cursor may have been the sensor's, the sensor *asks*: it fails with a message that lists the commands from which a
user can choose. Otherwise an edited sensor keeps its cursor, and a new sensor gets an empty cursor.
"""

from __future__ import annotations

import logging
import shlex
from collections.abc import Iterable
from typing import Literal, Protocol

from airflow.sdk.exceptions import AirflowSkipException
from msgspec.structs import replace

from airflow_provider_sensors.common.errors import CursorError
from airflow_provider_sensors.cursor.homes import Owner, Tag
from airflow_provider_sensors.cursor.sensor_store import SensorStore

#: The most sensors of other DAGs that are looked up, and the most cursors that a message names.
_MOST_LOOKED_UP, _MOST_NAMED = 200, 3
#: Where a sensor of another DAG is defined now, seen from the file of the sensor that asks. "nowhere": its DAG or its
#: file is gone. "left this file": its DAG was last seen in this file, which no longer defines the sensor. "this file":
#: this file still defines it. "elsewhere": it was in another file or bundle, and may still exist.
Place = Literal["nowhere", "left this file", "this file", "elsewhere"]

log = logging.getLogger(__name__)


class Dags(Protocol):
    """What a claim needs to know of DAGs and runs. ``TaskDags`` answers in a task, and ``Facts`` in a preview."""

    def place_of(self, dag_id: str, task_id: str) -> Place: ...

    def has_run(self, dag_id: str, task_id: str) -> bool:
        """Say whether Airflow has a run in which the task has ended without failing."""

    def has_delivered(self, dag_id: str, task_id: str) -> bool:
        """Say whether the task has returned what looks like a batch. Its id may once have been another operator's."""

    def is_outdated(self) -> bool:
        """Say whether this run is on an earlier version of its DAG's bundle."""


def command(store: SensorStore, name: str, *words: str) -> str:
    """Spell a command for the sensor of ``store``, as a message quotes it."""
    return f"`airflow sensors {name} {shlex.join([store.sensor.dag_id, store.sensor.task_id, *words])}`"


def question(store: SensorStore, doubt: str, *choices: str) -> CursorError:
    """Return the error with which a sensor stops until a user has chosen."""
    return CursorError(
        f"The sensor has stopped, so that nothing is lost or repeated. {doubt}. {' '.join(choices)} To start afresh, "
        f"run {command(store, 'reset', '--to', 'reprocess')}, or the same with `--to baseline`."
    )


class Claim:
    """
    Compares one sensor with the tags of all stored cursors. ``Ownership`` saves the record that a claim returns.

    :param me: The sensor, with the id that a new cursor would get.
    :param siblings: The other change sensors of its DAG.
    """

    def __init__(self, store: SensorStore, me: Owner, siblings: Iterable[Owner], dags: Dags) -> None:
        self._store, self._cursors, self._dags, self._me, self._tag = store, store.cursors, dags, me, me.tag
        self._others = [tag for tag in store.cursors.tags() if tag[:2] != self._tag[:2]]
        in_dag = [tag for tag in self._others if tag.dag == self._tag.dag and not tag.is_released]
        #: The digest of each sibling's arguments, by the digest of its task id.
        self._arguments_of = arguments_of = {each.tag.task: each.arguments for each in siblings}
        # After a crash, a cursor can have an old tag beside its new one.
        owned = {tag.cursor for tag in in_dag if tag.task in arguments_of}
        #: The cursors whose sensors have left this DAG.
        self._orphans = list({tag.cursor: tag for tag in in_dag if tag.cursor not in owned}.values())
        #: The cursors of this DAG that have this sensor's arguments, and whose task is gone or now has other arguments.
        self._matches = [tag for tag in in_dag if tag.arguments == me.arguments != arguments_of.get(tag.task)]
        #: The arguments of the siblings that have no cursor.
        self._unserved = {arguments_of[task] for task in arguments_of.keys() - {tag.task for tag in in_dag}}

    def first(self) -> Owner:
        """Return the owner's record for a sensor that has no cursor."""
        if self._orphans:
            self._require_latest_version()
        if named := self._by_asset():
            return self._take(named)
        # Release 0.1 kept the cursor on the sensor's asset. ``Ownership`` converts that cursor.
        if self._store.on_asset.exists:
            return self._me
        if len(self._matches) == 1 and self._matches[0] in self._orphans and self._me.arguments not in self._unserved:
            return self._take(self._matches[0])
        if likely := self._matches + self._by_likeness(self._orphans) or self._in_other_dags():
            raise self._ask("It has no cursor, but may be a renamed or copied sensor", likely)
        log.info("The sensor starts with a new cursor.")
        return self._me

    def after_edit(self, own: Owner) -> Owner:
        """Return the owner's record for a sensor whose stored record, ``own``, has other arguments, asset or source."""
        if own.asset != self._me.asset and (named := self._by_asset()):
            owner = self._take(named)
            self._cursors.save(replace(own, released=True))
            return owner
        # The task id may have passed from one sensor to another: either another cursor has this sensor's new arguments,
        # or a sibling without a cursor has its old arguments.
        if own.arguments not in ("", self._me.arguments) and (self._matches or own.arguments in self._unserved):
            keep = f"To keep the cursor that it has, run {command(self._store, 'adopt', own.cursor)}."
            raise self._ask("It seems to have taken the name of another sensor", self._matches, keep)
        return replace(self._me, cursor=own.cursor, in_use=own.in_use)

    def _by_asset(self) -> Tag | None:
        """
        Return the cursor that another sensor last used with this sensor's asset, if this sensor may take it.

        Raise if that other sensor is in another DAG and may still exist.
        """
        for tag in (tag for tag in self._others if tag.asset == self._tag.asset):
            if tag.dag == self._tag.dag:
                # A sibling that has only given up the asset keeps its cursor.
                return tag if tag.task not in self._arguments_of or tag in self._matches else None
            if tag.is_released or self._place_of(tag) in ("nowhere", "left this file"):
                return tag
            raise self._ask(f"Its asset {self._me.asset!r} belongs to a sensor that may still exist", [tag])
        return None

    def _in_other_dags(self) -> list[Tag]:
        """Return the cursors of the sensors in other DAGs that this one may have replaced, or be a copy of."""
        mine, likely = self._tag, []
        of_others = [tag for tag in self._others if tag.dag != mine.dag and not tag.is_released]
        for tag in self._by_likeness(of_others)[:_MOST_LOOKED_UP]:
            is_likely = {
                "left this file": True,
                "nowhere": any(self._likeness(tag)),
                "elsewhere": (tag.source, tag.arguments) == (mine.source, mine.arguments),
                "this file": False,  # DAGs in one file, as a loop makes them, are meant to run side by side.
            }
            if is_likely[self._place_of(tag)]:
                likely.append(tag)
        return likely

    def _likeness(self, tag: Tag) -> tuple[bool, bool, bool]:
        return tag.source == self._tag.source, tag.arguments == self._tag.arguments, tag.task == self._tag.task

    def _by_likeness(self, tags: list[Tag]) -> list[Tag]:
        return sorted(tags, key=self._likeness, reverse=True)

    def _place_of(self, tag: Tag) -> Place:
        owner = self._cursors.owner(tag)
        return self._dags.place_of(owner.dag_id, owner.task_id)

    def _take(self, tag: Tag) -> Owner:
        self._require_latest_version()
        former = self._cursors.owner(tag)
        log.warning("Going on with the cursor of %s in %s.", former.task_id, former.dag_id)
        return replace(self._me, cursor=tag.cursor)

    def _require_latest_version(self) -> None:
        """Skip a run on an earlier version of the DAG, because that version cannot tell which sensors exist now."""
        if self._dags.is_outdated():
            raise AirflowSkipException("This run is on an earlier version of the DAG. A later run finds the cursor.")

    def _ask(self, doubt: str, likely: list[Tag], *other_choices: str) -> CursorError:
        owners = list(map(self._cursors.owner, dict.fromkeys(likely)))[:_MOST_NAMED]
        choices = [
            f"To go on from {owner.task_id} in {owner.dag_id}, run {command(self._store, 'adopt', owner.cursor)}."
            for owner in owners
        ]
        return question(self._store, doubt, *choices, *other_choices)
