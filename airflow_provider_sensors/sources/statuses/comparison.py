"""
Checks and encodes comparisons, such as ``{">=": 200, "<": 300}``, which a sensor may list in place of a status.

A comparison maps operators to operands, and a status must meet all of them. This module evaluates the operators that
put numbers or ISO 8601 times in order. ``condition.py``, its only caller, evaluates ``!=`` and ``matches``.
"""

from __future__ import annotations

import contextlib
import json
import operator
import re
from collections.abc import Mapping
from datetime import datetime
from decimal import Decimal
from typing import Any

from airflow_provider_sensors.common.serializable import is_template
from airflow_provider_sensors.common.values import decode, encode, shown

#: An encoded comparison starts with this prefix, which no encoded status has. A JSON object of operator to encoded
#: operand follows.
PREFIX = "=?"
ORDERS = {">": operator.gt, ">=": operator.ge, "<": operator.lt, "<=": operator.le}
_OPERATORS = (*ORDERS, "!=", "matches")


class Incomparable(Exception):
    """A status cannot be compared with an operand, as when only one is a number. The message says why."""


def check(comparison: Mapping[Any, Any]) -> None:
    """Raise ``ValueError`` for a comparison that cannot be made. A template is checked once it is filled in."""
    if not comparison or any(name not in _OPERATORS for name in comparison):
        raise ValueError(f"a comparison takes the keys {', '.join(map(repr, _OPERATORS))}")
    for name, operand in comparison.items():
        if is_template(str(operand)):  # An XComArg, which is another task's result, also prints as a template.
            continue
        if name in ORDERS and _ordered(operand) is None:
            raise ValueError(f"{name!r} takes a number or an ISO 8601 time, not {shown(encode(operand))}")
        if name == "matches":
            try:
                re.compile(operand)
            except (re.error, TypeError) as error:
                raise ValueError(f"'matches' takes a regular expression: {error}") from None


def encoded(comparison: Mapping[str, Any]) -> str:
    return PREFIX + json.dumps({name: encode(operand) for name, operand in comparison.items()}, sort_keys=True)


def parts(comparison: str) -> dict[str, str]:
    """Return the encoded operands of an encoded comparison, by operator."""
    return dict(json.loads(comparison.removeprefix(PREFIX)))


def in_order(status: str, name: str, operand: str) -> bool:
    """
    Compare an encoded status with an encoded operand, by the operator ``name``, which is a key of ``ORDERS``.

    :raises Incomparable: Unless both are numbers or both are times. A status without a digit just gives False.
    """
    value = decode(status)
    one: Any = _ordered(value)
    other: Any = _ordered(decode(operand))
    if one is None and not any(map(str.isdigit, str(value))):  # Null or "running" may yet become a number.
        return False
    if type(one) is not type(other):
        why = "both must be numbers, or ISO 8601 times"
    elif isinstance(one, datetime) and (one.tzinfo is None) != (other.tzinfo is None):
        why = "only one has a time zone"
    else:
        return bool(ORDERS[name](one, other))
    raise Incomparable(f"the status {shown(status)} cannot be compared with {shown(operand)}: {why}")


def _ordered(value: Any) -> Decimal | datetime | None:
    """Return ``value`` as a number or a time, or else None. Text is parsed, as logs and templates give only text."""
    text = str(value).strip()
    with contextlib.suppress(ArithmeticError):
        return number if (number := Decimal(text)).is_finite() else None
    with contextlib.suppress(ValueError):
        return datetime.fromisoformat(text)
    return None
