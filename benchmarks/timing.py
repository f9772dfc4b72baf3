"""Timing helpers. To limit the effect of noise, contenders take turns and medians are compared."""

import statistics
import time
from collections.abc import Callable, Mapping
from typing import NamedTuple


class Target(NamedTuple):
    """A measured figure, and the bound that it should keep to.

    `value` is usually a ratio, and `detail` gives the measurements behind it. `bound` is an upper
    limit if `at_most` is true, and otherwise a lower limit. `cost` is gpuact's own measurement, in
    seconds or bytes, which `--against` compares between two commits.
    """

    name: str
    value: float
    bound: float
    at_most: bool
    detail: str
    cost: float
    unit: str = "×"

    @property
    def met(self) -> bool:
        return self.value <= self.bound if self.at_most else self.value >= self.bound


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def one_turn(work: Callable[[], object]) -> float:
    """Repeats `work` for at least 0.1 s, and returns its median time.

    The median leaves out the slow first run of a process that has just woken up.
    """
    times = [seconds(work)]
    while sum(times) < 0.1:
        times.append(seconds(work))
    return statistics.median(times)


def take_turns(timers: Mapping[str, Callable[[], float]], rounds: int) -> dict[str, float]:
    """The median of what each timer returns, with the order rotated from round to round."""
    names = list(timers)
    samples: dict[str, list[float]] = {name: [] for name in names}
    for turn in range(rounds):
        for name in names[turn % len(names) :] + names[: turn % len(names)]:
            samples[name].append(timers[name]())
    return {name: statistics.median(times) for name, times in samples.items()}


def compare(first: Callable[[], object], second: Callable[[], object], rounds: int) -> list[float]:
    """The median seconds of two pieces of work, after a warm-up."""
    first(), second()
    timers = {"first": lambda: seconds(first), "second": lambda: seconds(second)}
    return list(take_turns(timers, rounds).values())


def in_ms(*times: float) -> str:
    return " against ".join(f"{time * 1e3:,.{2 if time < 0.1 else 0}f} ms" for time in times)
