"""Timing in turns, and the rows of the table."""

import gc
import statistics
import time
from collections.abc import Callable
from typing import Any, NamedTuple


class Row(NamedTuple):
    """One result. Less is better on both sides."""

    work: str
    ours: float
    peer: float | None = None
    #: How many times better than the peer ours must be. 1 means never slower.
    target: float | None = None
    unit: str = "ms"
    #: The most that ours may be, for a target that is not a ratio.
    limit: float | None = None

    @property
    def ratio(self) -> float | None:
        return None if self.peer is None else self.peer / max(self.ours, 1e-9)

    @property
    def met(self) -> bool:
        return (self.target is None or self.ratio >= self.target) and (self.limit is None or self.ours <= self.limit)

    def cells(self) -> list[str]:
        def amount(value: float | None) -> str:
            return "" if value is None else f"{value:,.{1 if value < 100 else 0}f} {self.unit}"

        target = f"{self.target:g}x" if self.target else self.limit and f"under {amount(self.limit)}"
        ratio = "" if self.ratio is None else f"{self.ratio:,.1f}x"
        met = ("yes" if self.met else "NO") if target else ""
        return [self.work, amount(self.ours), amount(self.peer), ratio, target or "", met]


def interleaved(
    *sides: Callable[[], Any],
    rounds: int = 7,
    before: Callable[[], object] = lambda: None,
    check: Callable[..., object] = lambda *results: None,
    clock: Callable[[], float] = time.process_time,
) -> list[float]:
    """
    Return each side's median in milliseconds. The sides take turns, so that a busy machine slows them alike.

    :param before: Called, untimed, before each round: to change the source, say.
    :param check: Called, untimed, after each round with the result of each side. Assert there that they are right.
    :param clock: This process's CPU time by default. Use ``time.perf_counter`` where another process does the work.
    """
    times: list[list[float]] = [[] for _ in sides]
    for turn in range(rounds):
        before()
        results = {}
        for index in sorted(range(len(sides)), reverse=bool(turn % 2)):
            gc.freeze()  # Neither side pays for collecting among the other's objects.
            started = clock()
            results[index] = sides[index]()
            times[index].append((clock() - started) * 1000)
            gc.unfreeze()
        check(*(results[index] for index in range(len(sides))))
    return [statistics.median(each) for each in times]
