"""Runs a chain of activations from one file to another, with a bounded amount in memory.

The chain is split into *stages*. A stage reads one file and writes the next, a *piece* of at most
`piece_size` values at a time. Most chains are a single stage. A step along an axis whose slabs
(see `AlongAxis`) are larger than a piece needs a stage of its own, which it shares only with
elementwise steps. Temporary files connect the stages.
"""

import tempfile
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack
from functools import reduce
from typing import NamedTuple

import numpy as np

import gpuact as ga
from gpuact._cli import long_softmax
from gpuact._cli.axes import AlongAxis, Step
from gpuact._cli.files import ArrayFile, Header
from gpuact._cli.steps import GATES
from gpuact._core.dtypes import Array, DType

# A tile that does not span the inner axis takes one file read for each of its rows. Tiles are made
# wide enough to have only about this many rows.
_MOST_READS_PER_TILE = 64


class Stage(NamedTuple):
    """`work(source, target)` yields once for each of its `pieces`, to report progress."""

    work: Callable[[ArrayFile, ArrayFile], Iterator[None]]
    pieces: int
    seeks_source: bool = False
    seeks_target: bool = False


def plan_stages(
    chain: Sequence[Step], source: ArrayFile, target: ArrayFile, piece_size: int
) -> list[Stage]:
    size, dtype = source.header.size, target.header.dtype
    if size == 0:
        return []
    stages = []
    for stage_size, steps in _split(chain, size, piece_size):
        is_long = _smallest_piece(stage_size, steps) > piece_size
        stages.append((_in_tiles if is_long else _in_order)(steps, stage_size, dtype, piece_size))
    # A pipe or an archive cannot seek. A stage with no steps copies it via a temporary file.
    if stages[0].seeks_source and not source.can_seek:
        stages.insert(0, _in_order([], size, dtype, piece_size))
    if stages[-1].seeks_target and not target.can_seek:
        stages.append(_in_order([], target.header.size, dtype, piece_size))
    return stages


def run_stages(
    stages: Sequence[Stage], source: ArrayFile, target: ArrayFile, folder: str | None
) -> Generator[None, None, None]:
    """Yields after each piece. At most two temporary files exist at once, in `folder`."""
    with ExitStack() as cleanup:
        previous = None
        for stage in stages[:-1]:
            file = cleanup.enter_context(tempfile.TemporaryFile(dir=folder))
            between = ArrayFile(file, Header((), False, target.header.dtype))
            yield from stage.work(source, between)
            if previous:
                previous.close()
            source, previous = between, file
        if stages:
            yield from stages[-1].work(source, target)


def _split(chain: Sequence[Step], size: int, piece_size: int) -> Iterator[tuple[int, list[Step]]]:
    """Cuts the chain into stages. Yields the number of values that each reads, and its steps."""
    steps: list[Step] = []
    for step in chain:
        if (
            isinstance(step, AlongAxis)
            and any(isinstance(earlier, AlongAxis) for earlier in steps)
            and _smallest_piece(size, [*steps, step]) > piece_size
        ):
            yield size, steps
            size, steps = step.outer * step.length * step.inner, []
        steps.append(step)
    yield size, steps


def _smallest_piece(size: int, steps: Sequence[Step]) -> int:
    """The fewest consecutive values of a stage's input that hold whole slabs for every step."""
    return size // min((x.outer for x in steps if isinstance(x, AlongAxis)), default=size)


def _through(steps: Sequence[Step], x: ga.Tensor) -> ga.Tensor:
    return reduce(lambda value, step: step(value), steps, x)


def _in_order(steps: Sequence[Step], size: int, dtype: DType, piece_size: int) -> Stage:
    """A stage whose pieces hold whole slabs, so that it reads and writes from start to end."""
    fused = ga.compile(lambda x: _through(steps, x))
    stride = piece_size - piece_size % _smallest_piece(size, steps)
    offsets = range(0, size, stride)

    def work(source: ArrayFile, target: ArrayFile) -> Iterator[None]:
        written = 0
        for offset in offsets:
            piece = ga.tensor(source.read(offset, min(stride, size - offset)), dtype)
            result = fused(piece).numpy()
            target.write(written, result)
            written += result.size
            yield

    return Stage(work, len(offsets))


class _LongStep(NamedTuple):
    """A step whose slabs are larger than a piece, and the elementwise steps around it."""

    before: Sequence[Step]
    along: AlongAxis
    after: Sequence[Step]
    dtype: DType


def _in_tiles(steps: Sequence[Step], size: int, dtype: DType, piece_size: int) -> Stage:
    ((position, along),) = ((n, x) for n, x in enumerate(steps) if isinstance(x, AlongAxis))
    step = _LongStep(steps[:position], along, steps[position + 1 :], dtype)
    if along.name in GATES:
        return _long_gate(step, size, piece_size)
    tiling = _Tiling(along, piece_size)
    if along.slopes is None and tiling.rows < along.length:
        return _long_softmax(step, tiling)
    return _independent_tiles(step, tiling)


def _long_gate(step: _LongStep, size: int, piece_size: int) -> Stage:
    """For the GLUs. A result needs a value from each half of a slab, so both are read."""
    before, along, after, dtype = step
    gate = getattr(ga, along.name)
    fused = ga.compile(lambda pair: _through(after, gate(_through(before, pair), axis=0)))
    half, stride = size // along.outer // 2, max(piece_size // 2, 1)
    offsets = range(0, half, stride)

    def work(source: ArrayFile, target: ArrayFile) -> Iterator[None]:
        for slab in range(along.outer):
            for offset in offsets:
                count = min(stride, half - offset)
                pair = [source.read((2 * slab + side) * half + offset, count) for side in (0, 1)]
                target.write(slab * half + offset, fused(ga.tensor(np.stack(pair), dtype)).numpy())
                yield

    return Stage(work, along.outer * len(offsets), seeks_source=True)


class _Tile(NamedTuple):
    """A rectangle of one slab, which is a (length, inner) matrix."""

    # Where each row of the tile starts in the file.
    offsets: range
    columns: int
    # The tile's indices along the step's axis.
    indices: slice

    def read(self, source: ArrayFile) -> Array:
        if self.offsets.step == self.columns:
            values = source.read(self.offsets.start, len(self.offsets) * self.columns)
            return values.reshape(-1, self.columns)
        return np.stack([source.read(offset, self.columns) for offset in self.offsets])

    def write(self, target: ArrayFile, values: Array) -> None:
        if self.offsets.step == self.columns:
            target.write(self.offsets.start, values)
            return
        for offset, row in zip(self.offsets, values):
            target.write(offset, np.ascontiguousarray(row))


class _Tiling:
    """Cuts each slab into *strips* of columns, and each strip into tiles that fit a piece."""

    def __init__(self, along: AlongAxis, piece_size: int) -> None:
        self._along = along
        widest = max(piece_size // min(along.length, _MOST_READS_PER_TILE), 1)
        self._columns = min(along.inner, widest)
        self.rows = piece_size // self._columns
        self.is_in_file_order = self._columns == along.inner
        self._tops = range(0, along.length, self.rows)
        self._lefts = range(0, along.inner, self._columns)
        self.count = along.outer * len(self._lefts) * len(self._tops)

    def strips(self) -> Iterator[tuple[int, int]]:
        """The slab and the first column of each strip."""
        return ((slab, left) for slab in range(self._along.outer) for left in self._lefts)

    def tiles(self, slab: int, left: int) -> Iterator[_Tile]:
        length, inner = self._along.length, self._along.inner
        start = slab * length * inner + left
        for top in self._tops:
            bottom = min(top + self.rows, length)
            offsets = range(start + top * inner, start + bottom * inner, inner)
            yield _Tile(offsets, min(self._columns, inner - left), slice(top, bottom))


def _independent_tiles(step: _LongStep, tiling: _Tiling) -> Stage:
    """For prelu, and for a softmax whose tiles span its whole axis. Each tile is read once."""
    before, along, after, dtype = step
    function = getattr(ga, along.name)

    @ga.compile
    def fused(x: ga.Tensor, *weight: Array) -> ga.Tensor:
        return _through(after, function(_through(before, x), *weight, axis=0))

    def work(source: ArrayFile, target: ArrayFile) -> Iterator[None]:
        for strip in tiling.strips():
            for tile in tiling.tiles(*strip):
                weight = () if along.slopes is None else (along.slopes[tile.indices],)
                tile.write(target, fused(ga.tensor(tile.read(source), dtype), *weight).numpy())
                yield

    seeks = not tiling.is_in_file_order
    return Stage(work, tiling.count, seeks, seeks)


def _long_softmax(step: _LongStep, tiling: _Tiling) -> Stage:
    """Reads each strip twice: for its maxima and sums, and then for its results."""
    before, along, after, dtype = step
    log = along.name == "log_softmax"
    totals_of = ga.compile(lambda x: long_softmax.totals_of(_through(before, x)))
    merge = ga.compile(long_softmax.merged)

    @ga.compile
    def finish(x: ga.Tensor, totals: long_softmax.Totals) -> ga.Tensor:
        return _through(after, long_softmax.normalized(_through(before, x), totals, log))

    def work(source: ArrayFile, target: ArrayFile) -> Iterator[None]:
        for strip in tiling.strips():
            merger = long_softmax.PairwiseMerger(merge)
            for tile in tiling.tiles(*strip):
                merger.add(totals_of(ga.tensor(tile.read(source), dtype)))
                # Nothing is read back in this pass, so wait, or uploads would pile up.
                ga.synchronize()
                yield
            totals = merger.result()
            for tile in tiling.tiles(*strip):
                tile.write(target, finish(ga.tensor(tile.read(source), dtype), totals).numpy())
                yield

    return Stage(work, 2 * tiling.count, True, not tiling.is_in_file_order)
