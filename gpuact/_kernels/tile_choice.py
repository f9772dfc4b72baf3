"""Picks the tile size of a product on a GPU, by estimating the work of the busiest compute unit.

A larger tile does more arithmetic per load. But it gives fewer workgroups, which may leave compute
units idle, and it wastes more work past the edges of the matrix.

The constants here come from `make kernel-stats` and from the specifications of typical hardware,
not from timing a GPU. `gpuact tune` times the variants on the real device.
"""

import math
from dataclasses import replace
from functools import lru_cache, partial
from typing import NamedTuple

from gpuact._core.launch import Capabilities, ceil_div
from gpuact._kernels.operands import Product
from gpuact._kernels.product import Tiled
from gpuact._kernels.variant import Variant, default_first

_SMALL = (Tiled(8), Tiled(8, teams=4), Tiled(8, blocks=2), Tiled(8, blocks=4))
_LARGE = (Tiled(16), Tiled(16, blocks=2), Tiled(16, blocks=4))
# We model a compute unit as doing 64 multiply-adds at a time. It needs at least this many
# invocations to hide latency, so fewer take just as long.
_LEAST_INVOCATIONS = 256
# Costs, in instructions of one invocation:
# - _READ: read a vec4 from workgroup memory.
# - _STAGE: copy a vec4 from a buffer to workgroup memory.
# - _GATHER: the same copy, for a vec4 that is gathered from a convolution's windows.
# - _FINISH: run the epilogue on a 4 × 4 block.
_READ, _STAGE, _GATHER, _FINISH = 6, 12, 48, 128
# The cost of an extra dispatch: the work that a compute unit could do in the 8 microseconds that
# the host spends on it.
_DISPATCH = 1_000_000
# Split-K only serves to fill the GPU. Beyond this many workgroups it just uses more memory.
_MOST_WORKGROUPS_IN_PARTS = 256
_LEAST_PART_DEPTH = 64


class _Job(NamedTuple):
    grid: tuple[int, int, int]
    depth: int
    gathers: bool
    is_discrete: bool

    def workgroups(self, tiled: Tiled) -> int:
        (matrices, rows, columns), (down, across) = self.grid, tiled.tile
        return matrices * ceil_div(rows, down) * ceil_div(columns, across) * tiled.parts


def tiled_variants(product: Product, capabilities: Capabilities) -> list[Variant]:
    gathers = product.b.windows is not None
    return list(_offered(_Job(product.grid, product.depth, gathers, capabilities.is_discrete)))


@lru_cache(maxsize=1024)
def _offered(job: _Job) -> tuple[Variant, ...]:
    cost, offered = partial(_cost, job), [*_SMALL, *_LARGE]
    # For each large tile, also offer its cheapest split of K across workgroups.
    for whole in _LARGE:
        splits = [replace(whole, parts=parts) for parts in (2, 4, 8, 16, 32)]
        offered += sorted((x for x in splits if _can_split(job, x)), key=cost)[:1]
    suitable = [x for x in offered if job.is_discrete or not _spills_if_integrated(job, x)]
    return tuple(default_first(min(suitable, key=cost), offered))


def _spills_if_integrated(job: _Job, tiled: Tiled) -> bool:
    """Whether the variant would run out of registers on an integrated GPU such as Apple's M1.

    It would with 64 sums per invocation. It also would with 32 sums if the team is small and
    gathers windows, because each invocation then tracks many windows.
    """
    return tiled.blocks == 4 or (tiled.blocks == 2 and tiled.side == 8 and job.gathers)


def _can_split(job: _Job, tiled: Tiled) -> bool:
    is_deep = job.depth >= tiled.parts * _LEAST_PART_DEPTH
    return is_deep and job.workgroups(tiled) <= _MOST_WORKGROUPS_IN_PARTS


def _cost(job: _Job, tiled: Tiled) -> int:
    """Estimate the work of the busiest compute unit, in instructions.

    `stage` is what one invocation does for 16 steps of the depth, and `each` is its whole work. We
    assume 64 compute units on a discrete GPU, and 16 on any other.
    """
    units, (down, across) = 64 if job.is_discrete else 16, tiled.block_grid
    staging = 16 // tiled.side * (down * _STAGE + across * (_GATHER if job.gathers else _STAGE))
    stage = 256 * down * across + 16 * (down + across) * _READ + staging
    finishes = down * across + (tiled.teams > 1)
    each = ceil_div(job.depth, 16 * tiled.teams * tiled.parts) * stage + finishes * _FINISH
    invocations = ceil_div(job.workgroups(tiled), units) * tiled.teams * tiled.side**2
    adding_up = _DISPATCH + math.prod(job.grid) * tiled.parts * _STAGE // units
    return max(invocations, _LEAST_INVOCATIONS) * each + (adding_up if tiled.parts > 1 else 0)
