"""Picks a GPU's tile for a product, by estimating the work of its busiest compute unit.

A larger tile does more arithmetic for each load, but it leaves units idle where tiles are few, and
it wastes more at a ragged edge. The figures here come from `make kernel-stats` and from typical
hardware, not from timing a GPU. `gpuact tune` does that.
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
# A unit does 64 multiply-adds at a time. It hides no latency with fewer invocations than this.
_LEAST_INVOCATIONS = 256
# In one invocation's instructions: to read a vec4 of workgroup memory, to stage one, to stage one
# that is gathered from windows, and to finish a block.
_READ, _STAGE, _GATHER, _FINISH = 6, 12, 48, 128
# What one unit could have done in the 8 microseconds that one more dispatch costs the host.
_DISPATCH = 1_000_000
# Parts are for filling a GPU. Beyond this many workgroups, they only take memory.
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
    for whole in _LARGE:
        splits = [replace(whole, parts=parts) for parts in (2, 4, 8, 16, 32)]
        offered += sorted((x for x in splits if _can_split(job, x)), key=cost)[:1]
    suitable = [x for x in offered if job.is_discrete or not _spills_if_integrated(job, x)]
    return tuple(default_first(min(suitable, key=cost), offered))


def _spills_if_integrated(job: _Job, tiled: Tiled) -> bool:
    """As on an Apple M1: with 64 sums, or with 32 and the many windows that a small team stages."""
    return tiled.blocks == 4 or (tiled.blocks == 2 and tiled.side == 8 and job.gathers)


def _can_split(job: _Job, tiled: Tiled) -> bool:
    is_deep = job.depth >= tiled.parts * _LEAST_PART_DEPTH
    return is_deep and job.workgroups(tiled) <= _MOST_WORKGROUPS_IN_PARTS


def _cost(job: _Job, tiled: Tiled) -> int:
    units, (down, across) = 64 if job.is_discrete else 16, tiled.block_grid
    staging = 16 // tiled.side * (down * _STAGE + across * (_GATHER if job.gathers else _STAGE))
    stage = 256 * down * across + 16 * (down + across) * _READ + staging
    finishes = down * across + (tiled.teams > 1)
    each = ceil_div(job.depth, 16 * tiled.teams * tiled.parts) * stage + finishes * _FINISH
    invocations = ceil_div(job.workgroups(tiled), units) * tiled.teams * tiled.side**2
    adding_up = _DISPATCH + math.prod(job.grid) * tiled.parts * _STAGE // units
    return max(invocations, _LEAST_INVOCATIONS) * each + (adding_up if tiled.parts > 1 else 0)
