"""A cache for each test, and variants whose speed and faults are known."""

from dataclasses import dataclass

import pytest

from gpuact._engine import race, winners
from gpuact._kernels import pointwise
from gpuact._kernels.variant import Variant
from tests.cli.conftest import gpuact  # noqa: F401


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("GPUACT_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(winners, "_choices", {})
    return tmp_path / "cache"


@dataclass(frozen=True)
class Made(Variant):
    """A pointwise variant with a made-up time, `seconds`. `fault` may be "refused" or "short"."""

    seconds: float
    fault: str = ""

    def lower(self, shader, group):
        launches = pointwise.Pointwise(64, 1).lower(shader, group)
        mark = f"// Made to take {self.seconds}\n" + "not WGSL" * (self.fault == "refused")
        # One workgroup too few leaves the last results unwritten.
        fewer = self.fault == "short"
        return [
            x._replace(source=x.source + mark, workgroups=x.workgroups - fewer) for x in launches
        ]


@pytest.fixture
def offer(monkeypatch):
    """`offer(Made(2), …)` sets the pointwise variants, and makes timers report `seconds`."""
    real = race.RepeatingTimer.__call__

    def said(timer):
        if timer._repeats == 1:
            # Really run the kernel, twice in a row, as the tuner does when it times one.
            timer._repeats = 2
            with monkeypatch.context() as patch:
                patch.setattr(race.Stopwatch, "least_seconds", 0)
                real(timer)
        _, found, seconds = timer._launches[0].source.rpartition("// Made to take ")
        return float(seconds) if found else 1.0

    monkeypatch.setattr(race.RepeatingTimer, "__call__", said)
    return lambda *made: monkeypatch.setattr(pointwise, "variants", lambda *_: list(made))
