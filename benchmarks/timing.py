"""Timing that a noisy machine cannot tilt: contenders take turns, and medians are compared."""

import statistics
import time
from collections.abc import Callable, Mapping
from typing import NamedTuple


class Target(NamedTuple):
    """A measured figure, and the bound that it should keep to.

    `cost` is gpuact's own part in it, in seconds or bytes, for comparing two commits.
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
    """Repeats short work for 0.1 s, so that waking a process is no part of its time."""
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
