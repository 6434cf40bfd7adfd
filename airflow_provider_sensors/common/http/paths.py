"""
Checks and evaluates the JMESPath expressions that users give for JSON responses, such as ``status="job.state"``.

In this module a "path" is such an expression. A "way" is the tuple of names and indexes that leads to a part of the
response that a path reads, such as ``("job", "state")``. Callers use ways to tell the data from the paging fields
around it, and to tell an absent field from a null.
"""

from __future__ import annotations

import functools
import re
from typing import Any

from airflow_provider_sensors.common.errors import PassingFault
from airflow_provider_sensors.common.serializable import is_template

#: The names and indexes that lead from the top of a response's body to one of its parts.
Way = tuple[str | int, ...]
#: Matches an expression that only names fields, such as "properties.file".
is_plain = re.compile(r"(?a)[A-Za-z_]\w*(?:\.[A-Za-z_]\w*)*").fullmatch
_CHAINS = ("subexpression", "pipe", "index_expression")
_PROJECTIONS = ("projection", "filter_projection", "value_projection", "flatten")


def check_path(name: str, path: object) -> None:
    """Raise ``ValueError`` if the argument ``name`` is text that is not a JMESPath expression."""
    # Plain fields need no parser, which would slow down the parsing of the DAG.
    if isinstance(path, str) and not is_template(path) and not is_plain(path):
        import jmespath

        try:
            jmespath.compile(path)
        except jmespath.exceptions.JMESPathError as error:
            raise ValueError(f"{name} is not a JMESPath expression: {error}") from None


def search(path: Any, document: Any) -> Any:
    """Return what the expression ``path`` finds in ``document``."""
    import jmespath

    try:
        return jmespath.search(path, document)
    except jmespath.exceptions.JMESPathTypeError:  # The message of this error would quote the response.
        raise PassingFault(f"the response does not have the shape that {path!r} expects") from None


def column(path: Any, records: list[Any]) -> list[Any]:
    """Return what ``path`` finds in each record. JMESPath would take ten times as long for a plain path."""
    if is_plain(path):
        for key in path.split("."):
            records = [record.get(key) if isinstance(record, dict) else None for record in records]
        return records
    return list(search(f"map(&({path}), @)", records))


@functools.lru_cache(maxsize=256)
def ways_of(path: str, indexes: bool = False) -> tuple[Way, ...]:
    """
    Return the ways to the parts of a response that ``path`` reads, without any way that lies within another.

    For example, ``length(job.steps[?ok])`` reads ``("job", "steps")``. The empty way stands for the whole response.

    :param indexes: If True, a way goes on through an index such as ``[0]``. If False, it ends at the list.
    """
    import jmespath

    ways = dict.fromkeys(_ways(jmespath.compile(path).parsed, indexes)[0])
    return tuple(way for way in ways if not any(other != way and other[: len(way)] == way for other in ways))


def _ways(node: Any, indexes: bool) -> tuple[list[Way], bool]:
    """Return the ways that a node of the syntax tree reads, and whether the node just selects the value at one way."""
    kind = node["type"]
    if kind == "field" or (kind == "index" and indexes):
        return [(node["value"],)], True
    if kind in ("current", "identity", "index", "slice"):
        return [()], kind in ("current", "identity")
    if kind in _CHAINS:
        start: Way = ()
        for child in node["children"]:
            ways, plain = _ways(child, indexes)
            if not plain:
                return [start + way for way in ways], False
            start += ways[0]
        return [start], True
    children = [] if kind == "expref" else node["children"][:1] if kind in _PROJECTIONS else node["children"]
    return [way for child in children for way in _ways(child, indexes)[0]], False


def value_at(way: Way, document: Any) -> Any:
    """Return the part of ``document`` at the end of ``way``, or None if there is none."""
    for step in way:
        try:
            document = None if isinstance(document, str) else document[step]
        except (LookupError, TypeError):
            return None
    return document


def reads_a_list(path: str, document: Any) -> bool:
    """
    Say whether ``path`` reads a collection in ``document``, which further pages could add to.

    A list always counts. An object counts if the path has a wildcard or a function, or gives an object. An object that
    is only tested, as in ``error && 1``, does not count.
    """
    kinds = {type(value_at(way, document)) for way in ways_of(path)}
    return list in kinds or (dict in kinds and ("*" in path or "(" in path or isinstance(search(path, document), dict)))


def gap(path: Any, document: Any) -> str | None:
    """
    Name a missing field if ``document`` has none of the parts that ``path`` reads. Otherwise return None.

    JMESPath gives null both for a missing field and for a null. The result is in words that follow "the response".
    """
    gaps = [_gap(way, document) for way in ways_of(path)]
    return gaps[0] if gaps and all(gaps) else None


def _gap(way: Way, document: Any) -> str | None:
    for step in way:
        if not isinstance(document, dict) or step not in document:
            return f"has null above the field {step!r}" if document is None else f"has no field {step!r}"
        document = document[step]
    return None


def written(way: Way) -> str:
    """Return ``way`` for a message."""
    return ".".join(map(str, way)) or "@"
