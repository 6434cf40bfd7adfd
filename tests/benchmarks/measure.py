"""What the benchmarks share: a deployment, timing in turns, and the lines of a Markdown table."""

import contextlib
import gc
import statistics
import time
import traceback
from collections.abc import Callable, Iterator
from typing import Any

from tests.support.deployment import Deployment

#: Where a cursor can be, and the ``cursor_conn_id`` that puts it there.
HOMES = {"Variables": None, "PostgreSQL": "database"}
IN_HOMES = [f"In {home}" for home in HOMES]
#: The measurements that have failed so far.
failures: list[str] = []


class OutOfTime(BaseException):
    """A part has used up its time. It is no ``Exception``, so that it ends the whole part and not one line."""


@contextlib.contextmanager
def deployed(**options: Any) -> Iterator[Deployment]:
    """Start an Airflow whose connection "database" leads to its own PostgreSQL."""
    with Deployment(**options) as deployment:
        server = deployment.postgres
        login = {"login": server.user, "password": server.password}
        deployment.client.add_connection("database", "postgres", host=server.host, port=server.port, **login)
        yield deployment


@contextlib.contextmanager
def going_on(work: str, after: tuple[type[BaseException], ...] = (Exception,)) -> Iterator[None]:
    """Report a failure, such as a wrong result, and go on with the next measurement."""
    try:
        yield
    except after as error:
        traceback.print_exc()
        failures.append(work)
        line(work, f"FAILED with {type(error).__name__}")


def header(*titles: str) -> None:
    line(*titles)
    print("|---" * len(titles) + "|", flush=True)


def line(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def duration(seconds: float, peer: float | None = None) -> str:
    """Spell a time, and how many times faster it is than the peer's."""
    text = f"{_rounded(seconds * 1000)} ms" if seconds < 1 else f"{_rounded(seconds)} s"
    return text if peer is None else f"{text} ({_rounded(peer / seconds)}\N{MULTIPLICATION SIGN})"


def beside(peer: float, *ours: float) -> list[str]:
    """Return the cells for the peer's time and for each of ours."""
    return [duration(peer), *(duration(each, peer) for each in ours)]


def _rounded(number: float) -> str:
    return f"{number:,.0f}" if number >= 10 else f"{number:.1f}" if number >= 1 else f"{number:.2f}"


def interleaved(
    *sides: Callable[[], Any],
    rounds: int,
    before: Callable[[], object] = lambda: None,
    check: Callable[..., object],
) -> list[float]:
    """
    Return each side's median wall time in seconds. The sides take turns, so that a busy machine slows them alike.

    :param before: Called, untimed, before each round: to change the source, say.
    :param check: Called, untimed, after each round with the result of each side. Assert there that they are right.
    """
    times: list[list[float]] = [[] for _ in sides]
    for turn in range(rounds):
        before()
        results = {}
        for index in sorted(range(len(sides)), reverse=bool(turn % 2)):
            gc.freeze()  # Neither side pays for collecting among the other's objects.
            started = time.perf_counter()
            results[index] = sides[index]()
            times[index].append(time.perf_counter() - started)
            gc.unfreeze()
        check(*(results[index] for index in range(len(sides))))
    return [statistics.median(each) for each in times]
