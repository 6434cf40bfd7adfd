"""
Judges a status against the ``target_status``, ``failure_status`` and ``from_status`` of either status sensor.

Those arguments together are the "condition", and the statuses and comparisons in them are "listed". ``Condition`` works
on encoded statuses (see ``common/values.py``). A status must equal a listed status exactly, except that numbers compare
by value and a decimal also equals its text. A status that matches nothing but nearly equals a listed status, as "Done"
does "done", is reported as a problem, because the sensor would otherwise wait for ever.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import re
from collections.abc import Collection, Iterable, Mapping
from datetime import datetime
from decimal import Decimal
from typing import Any, NamedTuple

from airflow_provider_sensors.common.values import Unreadable, as_json, decode, encode, shown
from airflow_provider_sensors.runtime.mapping import is_xcom_arg
from airflow_provider_sensors.sources.statuses import comparison

#: What ``_loose`` takes these words to mean.
_WORDS: dict[str, object] = {"true": 1, "false": 0, "null": None, "none": None}


class Verdict(NamedTuple):
    """What a condition makes of one status."""

    #: The status is a ``target_status``, or there is no target.
    target: bool
    #: The status is a ``failure_status``.
    failure: bool
    #: The status is a ``from_status``.
    origin: bool
    #: Why the status cannot be judged, or None. Such a status is unreadable, nearly equals a listed status, or cannot
    #: be compared with an operand.
    problem: str | None
    #: The status is nearly equal to a ``failure_status``.
    near_failure: bool


def as_list(statuses: Any) -> list[Any]:
    """Return an argument that takes one status or several as a list. To list null, write ``[None]``."""
    if statuses is None:
        return []
    several = isinstance(statuses, Collection) and not isinstance(statuses, str | bytes | Mapping)
    if not several:
        return [statuses]
    return sorted(statuses, key=repr) if isinstance(statuses, set | frozenset) else list(statuses)


def plain_argument(given: Any, name: str) -> Any:
    """
    Check the argument ``name``, and return its statuses as a list of plain values that can be stored.

    None and another task's result are returned unchanged. Raises ``ValueError`` for a value that cannot be a status.
    """
    if given is None or is_xcom_arg(given):
        return given
    try:
        values = [_plain(each) for each in as_list(given)]
    except ValueError as error:
        raise ValueError(f"{name}: {error}.") from None
    if not values and name == "target_status":
        raise ValueError("target_status lists no status. Give one or more.")
    return values


def _plain(given: Any, may_compare: bool = True) -> Any:
    if isinstance(given, Mapping) and may_compare:
        comparison.check(plain := {name: _plain(operand, may_compare=False) for name, operand in given.items()})
        return plain
    if isinstance(value := given if is_xcom_arg(given) else decode(encode(given)), Unreadable):
        raise ValueError(value.why)
    return value


def _encoded(listed: list[Any]) -> list[str]:
    """Encode listed statuses, and leave out those that are yet to come from other tasks."""
    known = (e for e in listed if not any(map(is_xcom_arg, e.values() if isinstance(e, dict) else [e])))
    return [comparison.encoded(each) if isinstance(each, dict) else encode(each) for each in known]


class Condition:
    """Judges encoded statuses against those that a sensor lists."""

    def __init__(self, listed: Mapping[str, list[str]]) -> None:
        #: The encoded statuses, by the name of the sensor's argument.
        self.listed = {name: statuses for name, statuses in listed.items() if statuses}
        #: The listed statuses again, divided into plain statuses and the parts of comparisons.
        self._equal = {
            name: [each for each in statuses if not each.startswith(comparison.PREFIX)]
            for name, statuses in self.listed.items()
        }
        self._compared = {
            name: [comparison.parts(each) for each in statuses if each.startswith(comparison.PREFIX)]
            for name, statuses in self.listed.items()
        }
        #: Whether a key counts only if it comes from a ``from_status``.
        self.needs_origin = "from_status" in self.listed
        self.judge = functools.lru_cache(maxsize=4096)(self._judge)

    @classmethod
    def of(cls, **arguments: Any) -> Condition:
        """Build the condition from a sensor's arguments, leaving out statuses that are yet to come from other tasks."""
        plain = {name: as_list(plain_argument(given, name)) for name, given in arguments.items()}
        return cls({name: _encoded(listed) for name, listed in plain.items()})

    def require_distinct(self) -> None:
        """Raise ``ValueError`` if a status is listed under two names."""
        for (one, statuses), (other, others) in itertools.combinations(self._equal.items(), 2):
            for status, listed in itertools.product(statuses, others):
                if _same(status, listed):
                    raise ValueError(f"{shown(status)} is both a {one} and a {other}. List it once.")
        # A from_status must not match a comparison in target_status either. A failure_status may, and the failure then
        # wins.
        for status in self._equal.get("from_status", ()):
            if "target_status" in self.listed and self.judge(status).target:
                raise ValueError(f"{shown(status)} is both a target_status and a from_status. List it once.")

    def entered(self, before: str | None, after: str) -> bool:
        """
        Say whether a key that went from ``before`` to ``after`` has entered the target. None stands for a new key.

        A move from one target status to another counts too. With ``from_status``, ``before`` must match that argument.
        """
        if before == after or not self.judge(after).target:
            return False
        return not self.needs_origin or (before is not None and self.judge(before).origin)

    def may_be_filtered_on_target(self, statuses: Iterable[str]) -> bool:
        """
        Say whether there is a target, and each of ``statuses`` is in it or cannot be judged.

        The source may then be filtering on the target, as a query with ``WHERE state = 'paid'`` does.
        """
        return "target_status" in self.listed and all(each.target or each.problem for each in map(self.judge, statuses))

    def missed(self, statuses: Collection[str]) -> str:
        """
        Return a note for the log that names a few of ``statuses`` if none is a target, or else return "".

        The note helps the user to see that the target is misspelt or of the wrong type.
        """
        if not statuses or any(self.judge(status).target for status in statuses):
            return ""
        return f"waiting for {self}, and saw {', '.join(map(shown, sorted(statuses)[:5]))}"

    def __str__(self) -> str:
        target, origin = (" or ".join(map(_shown, self.listed.get(n, ()))) for n in ("target_status", "from_status"))
        return f"{target} coming from {origin}" if origin else target

    def _judge(self, status: str) -> Verdict:
        names = {name for name, listed in self._equal.items() if any(_same(status, each) for each in listed)}
        failure_statuses = () if names else self._equal.get("failure_status", ())
        problem = None if names else self._problem(status)
        for name, comparisons in () if problem else self._compared.items():
            try:
                if any(all(_holds(status, *part) for part in parts.items()) for parts in comparisons):
                    names.add(name)
            except comparison.Incomparable as error:
                problem = str(error)
        return Verdict(
            target="target_status" in names or "target_status" not in self.listed,
            failure="failure_status" in names,
            origin="from_status" in names,
            problem=None if names else problem,
            near_failure=any(_slight_difference(decode(status), decode(each)) for each in failure_statuses),
        )

    def _problem(self, status: str) -> str | None:
        value = decode(status)
        if isinstance(value, Unreadable):
            return value.why
        for name, listed in self._equal.items():
            for each in listed:
                if how := _slight_difference(value, decode(each)):
                    return (
                        f"the status {shown(status)} can never match the {name} {shown(each)}: they differ in {how}. "
                        f"List it as the source gives it"
                    )
        return None


def _holds(status: str, name: str, operand: str) -> bool:
    """Say whether ``status`` meets one part of a comparison, which has the operator ``name``."""
    if name == "matches":
        return isinstance(text := as_json(status), str) and re.fullmatch(decode(operand), text) is not None
    if name != "!=":
        return comparison.in_order(status, name, operand)
    if not _same(status, operand) and (how := _slight_difference(decode(status), decode(operand))):
        raise comparison.Incomparable(f"the status {shown(status)} differs from {shown(operand)} only in {how}")
    return not _same(status, operand)


def _shown(listed: str) -> str:
    if not listed.startswith(comparison.PREFIX):
        return shown(listed)
    return "a status " + " and ".join(f"{name} {shown(operand)}" for name, operand in comparison.parts(listed).items())


def _same(one: str, other: str) -> bool:
    """Say whether two encoded statuses are equal. Numbers compare by value, and a decimal also equals its text."""
    if one == other or (isinstance(as_json(one), str) and as_json(one) == as_json(other)):
        return True
    values = decode(one), decode(other)
    return all(type(value) in (int, float, Decimal) for value in values) and len(set(map(_loose, values))) == 1


def _slight_difference(one: Any, other: Any) -> str | None:
    """Say in what two unequal statuses differ, if they differ so little that a mistake is likely."""
    if not (isinstance(one, str) and isinstance(other, str)):
        return "type" if _loose(one) == _loose(other) else None
    if one.strip() == other.strip():
        return "surrounding white space"
    if one.strip('"') == other.strip('"'):
        return "surrounding quotes"
    with contextlib.suppress(ValueError):
        if datetime.fromisoformat(one) == datetime.fromisoformat(other):
            return "how the time is written"
    return "letter case" if one.strip().casefold() == other.strip().casefold() else None


def _loose(value: Any) -> object:
    """Return what ``value`` means when its type is set aside."""
    text = str(value).strip().casefold()
    with contextlib.suppress(ArithmeticError):
        if (number := Decimal(text)).is_finite():
            return number
    return _WORDS.get(text, text)
