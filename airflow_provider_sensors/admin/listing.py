"""
Counts, lists and searches a cursor's keys, for the command line, the API, the page and the selection of a command.

The queries read the SQL view ``key_states``, which has a row for each state that a key is in. So a key that is in two
states, as when it is in flight and a newer change is waiting, is counted and listed twice. A filter by error is refused
unless the user may read the tasks' logs.
"""

from __future__ import annotations

import re
import secrets
from bisect import bisect_left
from collections.abc import Collection, Mapping
from itertools import chain, pairwise
from typing import Any, NamedTuple

from airflow_provider_sensors.admin.errors import Forbidden, Invalid
from airflow_provider_sensors.admin.keys import explain
from airflow_provider_sensors.admin.models import Filter, Keys
from airflow_provider_sensors.admin.view import CursorView
from airflow_provider_sensors.common.plain import xcom_problem
from airflow_provider_sensors.cursor.database import folded
from airflow_provider_sensors.cursor.keys import STATES, rows_of

BLOCK_KEYS = 1_000
#: The filter that every key passes.
ALL = Filter()
_HOLDS_TEXT = "COALESCE(search, lower(key)) LIKE :text ESCAPE '!'"
_HAS_SUCH_ENTRY = """key IN (
    SELECT key FROM present_entries
    WHERE cursor_id = :cursor AND key IS NOT NULL AND COALESCE(search, lower(name)) LIKE :text ESCAPE '!'
)"""
_FAILED_ITEMS = "FROM items WHERE cursor_id = :cursor AND why <> '' AND error <> '' AND state <> 'clean_up'"


class Block(NamedTuple):
    """One block of the page's grid: about ``BLOCK_KEYS`` consecutive keys, and how many of them are in each state."""

    keys: list[str]
    tally: dict[str, int]


def _query(view: CursorView, columns: str, state: str, wanted: Filter, ending: str = "", **values: Any) -> list[Any]:
    """Select one column for the keys in ``state`` that pass ``wanted``. One state at a time keeps the query fast."""
    if problem := xcom_problem([wanted.search, wanted.error]):
        raise Invalid(f"The keys cannot be searched for this: its {problem}.")
    sql = f"SELECT {columns} FROM key_states WHERE cursor_id = :cursor AND state = :state"
    if text := re.sub("[!%_]", r"!\g<0>", folded(wanted.search.strip())):
        sql += f" AND ({_HOLDS_TEXT} OR {_HAS_SUCH_ENTRY})" if view.has_partitions else f" AND {_HOLDS_TEXT}"
    if wanted.error:
        if not view.shows_errors:
            raise Forbidden("Selecting keys by their error takes the permission to read the tasks' logs.")
        sql += f" AND item IN (SELECT id {_FAILED_ITEMS} AND error = :error)"
    return view.cursor.column(f"{sql} {ending}", state=state, text=f"%{text}%", error=wanted.error, **values)


def counts_of(view: CursorView, states: Collection[str], wanted: Filter = ALL) -> dict[str, int]:
    """Count the keys in each state, the most urgent state first."""
    return {state: _query(view, "COUNT(*)", state, wanted)[0] for state in STATES if state in states}


def keys_in(view: CursorView, state: str, wanted: Filter = ALL) -> list[str]:
    """Return the keys in a state, sorted. They are fetched as one joined text, which is much faster than as rows."""
    separator = f"\1{secrets.token_hex(3)}\2"
    [joined] = _query(view, "string_agg(COALESCE(long_key, key), :separator)", state, wanted, separator=separator)
    return [] if joined is None else sorted(joined.split(separator))


def page_of(view: CursorView, counts: Mapping[str, int], wanted: Filter, offset: int, limit: int) -> Keys:
    """
    List the keys state by state. Waiting keys that a run has left unfinished come before the other waiting keys.

    :param counts: What ``counts_of`` gave for the states to list.
    """
    rows: list[Any] = []
    for state, count in counts.items():
        if (most := min(limit - len(rows), count - offset)) > 0:
            order = "why = '', key" if state == "waiting" else "key"
            keys = _query(
                view, "key", state, wanted, f"ORDER BY {order} LIMIT :most OFFSET :skip", most=most, skip=offset
            )
            rows += [row for some in rows_of(view.cursor, keys).values() for row in some if row.state == state][:most]
        offset = max(offset - count, 0)
    return Keys(keys=explain(view, rows), total=sum(counts.values()))


def commonest_errors(view: CursorView) -> list[tuple[str, int]]:
    """
    Return up to five errors that several waiting or quarantined keys share, each with its number of keys.

    The list is empty for a user who may not read the tasks' logs.
    """
    sql = f"""SELECT error, COUNT(*) {_FAILED_ITEMS} AND state <> 'in_flight'
        GROUP BY error HAVING COUNT(*) > 1 ORDER BY COUNT(*) DESC, error LIMIT 5"""
    return view.cursor.query(sql) if view.shows_errors else []


def grid_of(view: CursorView, wanted: Filter) -> list[Block]:
    """Divide the sorted keys that pass ``wanted`` into the blocks of the page's grid."""
    by_state = {state: keys_in(view, state, wanted) for state in STATES}
    ordered = sorted(chain(*by_state.values()))
    firsts = ordered[::BLOCK_KEYS]

    def in_blocks(keys: list[str]) -> list[list[str]]:
        starts = [bisect_left(keys, first) for first in firsts]
        return [keys[start:end] for start, end in pairwise([*starts, len(keys)])]

    parts = {state: in_blocks(keys) for state, keys in by_state.items()}
    return [
        Block(keys, {state: len(parts[state][number]) for state in STATES if parts[state][number]})
        for number, keys in enumerate(in_blocks(ordered))
    ]
