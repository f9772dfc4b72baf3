"""The tuner's measurements: checks each variant of a kernel, and times it against the default."""

import statistics
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from gpuact._core.errors import LimitError, ShaderError
from gpuact._core.interrupts import raise_if_interrupted
from gpuact._core.launch import Launch
from gpuact._engine.agreement import disagreement
from gpuact._engine.replay import Call, Replay, Trial
from gpuact._engine.winners import key_of
from gpuact._graph.group import Group
from gpuact._kernels.families import variants
from gpuact._kernels.variant import Variant
from gpuact._runtime.device import Device
from gpuact._runtime.stopwatch import Stopwatch

# One factor for each round of timing. After the round, a variant is dropped if its best time is
# more than that factor above the best of all.
_HEATS = (4.0, 2.0, 1.5, 1.25, 1.25)
# Coming first is partly luck, so the fastest variant is then timed against the default again, for
# this many rounds. It wins only if it saves `_LEAST_SAVING` of the time in all rounds but one.
FINAL_ROUNDS = 9
_LEAST_SAVING = 0.03
# A short kernel is repeated within one measurement, up to this many dispatches.
_MAX_DISPATCHES = 1000

# Takes one measurement, in seconds.
Timer = Callable[[], float]


@dataclass
class Entrant:
    """One variant of a kernel, and its measured times."""

    variant: Variant
    # Why the variant is ruled out: it did not compile, or its results differ from the default's.
    fault: str | None = None
    timer: Timer | None = None
    times: list[float] = field(default_factory=list)

    @property
    def seconds(self) -> float:
        return statistics.median(self.times)


class Outcome(NamedTuple):
    key: str
    group: Group
    # The default is first.
    entrants: list[Entrant]
    winner: Entrant | None


class Schedule:
    """Lists the groups (the fused ops of one kernel each) to tune in the recorded `calls`.

    A group is skipped if it has fewer than `least_variants`, or if an earlier group has its key
    (see `key_of`).
    """

    def __init__(self, device: Device, calls: Iterable[Call], least_variants: int = 2) -> None:
        self._device = device
        self._groups: list[tuple[Call, dict[int, str]]] = []
        keys: set[str] = set()
        for call in calls:
            chosen = {}
            for index, group in enumerate(call.program.plan.groups):
                offered = variants(group, call.program.plan.capabilities)
                key = key_of(group, offered[0])
                if len(offered) >= least_variants and key not in keys:
                    keys.add(key)
                    chosen[index] = key
            if chosen:
                self._groups.append((call, chosen))

    def __len__(self) -> int:
        return sum(len(chosen) for _, chosen in self._groups)

    def outcomes(self, stopwatch: Stopwatch, has_final: bool = True) -> Iterator[Outcome]:
        for call, chosen in self._groups:
            replay = Replay(self._device, call)
            for index, key in chosen.items():
                entrants = _checked(replay.trial(index), stopwatch)
                winner = race(entrants, has_final)
                for entrant in entrants:
                    # Drop the timer, as it keeps the trial's buffers alive.
                    entrant.timer = None
                yield Outcome(key, call.program.plan.groups[index], entrants, winner)


def _checked(trial: Trial, stopwatch: Stopwatch) -> list[Entrant]:
    """Runs each variant once, and gives a timer to those whose results match the default's.

    If the default does not compile, there is nothing to check against, so the list has no others.
    """
    replay, group = trial.replay, trial.group
    entrants = [Entrant(x) for x in variants(group, replay.plan.capabilities)]
    before, expected = trial.results(()), None
    for entrant in entrants:
        raise_if_interrupted()
        try:
            launches = replay.lowered(group, entrant.variant)
            found = trial.results(replay.prepared(launches))
        except (ShaderError, LimitError) as error:
            entrant.fault = str(error)
            if expected is None:
                return [entrant]
            continue
        expected = expected or found
        entrant.fault = disagreement(group, before, expected, found)
        if entrant.fault is None:
            entrant.timer = RepeatingTimer(trial, launches, stopwatch)
    return entrants


class RepeatingTimer:
    """Measures the seconds of one run. A short kernel is repeated until it can be timed well."""

    def __init__(self, trial: Trial, launches: list[Launch], stopwatch: Stopwatch) -> None:
        self._trial, self._launches, self._stopwatch = trial, launches, stopwatch
        self._repeats = 1

    def __call__(self) -> float:
        trial, least = self._trial, self._stopwatch.least_seconds
        most = max(_MAX_DISPATCHES // len(self._launches), 1)
        while True:
            trial.reset()
            stretches = trial.replay.prepared(self._launches * self._repeats)
            taken = self._stopwatch.seconds(partial(trial.run, stretches))
            if taken >= least or self._repeats == most:
                return taken / self._repeats
            # Grow the count by at most 16 times, as a very short measurement may be far off.
            self._repeats = min(round(self._repeats * min(2 * least / taken, 16)), most)


def race(entrants: Sequence[Entrant], has_final: bool = True) -> Entrant | None:
    """Times the entrants in turns. Returns the fastest if it clearly beats the default, or None.

    Without `has_final`, it only records their times, and always returns None.
    """
    default, *rivals = entrants
    if default.timer is None:
        return None
    rivals = [x for x in rivals if x.timer]
    for number, slack in enumerate(_HEATS):
        for entrant in _in_turn([default, *rivals], number):
            assert entrant.timer
            raise_if_interrupted()
            entrant.times.append(entrant.timer())
        best = min(min(x.times) for x in (default, *rivals))
        rivals = [x for x in rivals if min(x.times) <= slack * best]
    fastest = min([default, *rivals], key=lambda x: x.seconds)
    if not has_final or fastest.seconds > (1 - _LEAST_SAVING) * default.seconds:
        return None
    assert fastest.timer
    ours, theirs = in_turns(fastest.timer, default.timer)
    fastest.times, default.times = ours, theirs
    return fastest if is_clearly_less(ours, theirs) else None


def in_turns(first: Timer, second: Timer) -> tuple[list[float], list[float]]:
    """Runs both timers `FINAL_ROUNDS` times, in turns, so changes in load affect both alike."""
    times: tuple[list[float], list[float]] = ([], [])
    for number in range(FINAL_ROUNDS):
        for side in (1, 0) if number % 2 else (0, 1):
            raise_if_interrupted()
            times[side].append((first, second)[side]())
    return times


def is_clearly_less(ours: Sequence[float], theirs: Sequence[float]) -> bool:
    """Whether `ours` saves at least `_LEAST_SAVING` of the time in all rounds but one.

    This is a sign test. Two equally fast variants pass it by chance less than once in fifty.
    """
    return sum(a > (1 - _LEAST_SAVING) * b for a, b in zip(ours, theirs)) <= 1


def _in_turn(entrants: list[Entrant], number: int) -> list[Entrant]:
    return entrants[::-1] if number % 2 else entrants
