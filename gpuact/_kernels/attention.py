"""The attention kernels, and the kernel that merges their partial results.

A "row" is one query of one head. attention.wgsl explains how the work is divided.
"""

import math
from dataclasses import dataclass

from gpuact._core.dtypes import BOOL
from gpuact._core.launch import Capabilities, Launch, ceil_div
from gpuact._core.view import View
from gpuact._graph.group import Group
from gpuact._kernels.body import MatrixWriter
from gpuact._kernels.shader import Shader
from gpuact._kernels.variant import STEP_COST, Variant, default_first, variants_for
from gpuact._ops.attention import FEW_QUERIES, Attention, MergeAttention, Operands
from gpuact._ops.node import Node, Value


@dataclass(frozen=True)
class DirectAttention(Variant):
    """One invocation per row, with no barrier. `rows` is the number of rows in a workgroup."""

    rows: int

    def lower(self, shader: Shader, group: Group) -> list[Launch]:
        return _launches(shader, group, "attention_direct.wgsl", self.rows)


@dataclass(frozen=True)
class TiledAttention(Variant):
    """Attention for GPUs, in which a team of `team` invocations works on each four rows.

    The team shares its scores through workgroup memory. A workgroup has `rows` rows in all.
    """

    rows: int
    team: int

    def lower(self, shader: Shader, group: Group) -> list[Launch]:
        value = _attention(group)[1].value
        shader.constants(TEAM=self.team, OWNED=ceil_div(value.shape[3], 4 * self.team))
        return _launches(shader, group, "attention_tiled.wgsl", self.rows)


@dataclass(frozen=True)
class Merge(Variant):
    """Combines the partial results of an attention whose keys were split into parts."""

    invocations: int

    def lower(self, shader: Shader, group: Group) -> list[Launch]:
        anchor = group.anchor
        assert anchor
        (partial,) = anchor.inputs
        items, heads, queries, shared, columns = anchor.shape
        matrices, rows, parts = items * heads, queries * shared, partial.shape[2]
        name = shader.bind(partial.node, vec4=True)
        shader.element_type(anchor.dtype)
        MatrixWriter(shader, group, (matrices, rows, columns), vec4=True).write()
        shader.function("partial4(offset: u32) -> vec4<f32>", f"{name}_read4(offset)")
        shader.constants(INVOCATIONS=self.invocations)
        shader.params.words(matrices=matrices, rows=rows, columns=columns, parts=parts)
        workgroups = ceil_div(anchor.size, 4 * self.invocations)
        cost = self.invocations * STEP_COST * (4 * parts + len(group.members))
        return shader.launches("attention_merge.wgsl", workgroups, cost)


def _attention(group: Group) -> tuple[Attention, Operands]:
    anchor = group.anchor
    assert anchor and isinstance(anchor.op, Attention)
    return anchor.op, anchor.op.operands(anchor)


def _launches(shader: Shader, group: Group, kernel: str, tile_rows: int) -> list[Launch]:
    op, operands = _attention(group)
    assert group.anchor
    items, heads, queries, shared, head_size = operands.query.shape
    keys, value_size = operands.value.shape[2:]
    part, rows, columns = op.part or keys, queries * shared, group.anchor.shape[-1]
    parts, row_tiles = ceil_div(keys, part), ceil_div(rows, tile_rows)
    loaders = _Loaders(shader, operands)
    shader.element_type(group.anchor.dtype)
    MatrixWriter(shader, group, (items * heads * parts, rows, columns), vec4=True).write()
    loaders.write()
    shader.constants(TILE_ROWS=tile_rows, HEAD_SIZE=head_size, VALUE_SIZE=value_size)
    shader.constants(PARTIAL=bool(op.part), SOFT_CAP=bool(op.soft_cap), SINKS=op.has_sinks)
    shader.params.words(rows=rows, columns=columns, row_tiles=row_tiles, parts=parts, part=part)
    shader.params.words(heads=heads, group=shared)
    shader.params.number(op.scale, "scale")
    shader.params.number(op.soft_cap, "soft_cap")
    cost = tile_rows * part * (2 * (head_size + value_size) + 2 * STEP_COST)
    return shader.launches(kernel, items * heads * parts * row_tiles, cost)


class _Loaders:
    """Generates the operand accessors that attention.wgsl lists in its header.

    The constructor binds the buffers. Call `write` only after all the kernel's buffers are bound.
    """

    # WGSL for the four leading indices of the query tensor: the batch item, the key head, the
    # query's position, and the query head within the group that shares the key head.
    _ITEM, _HEAD = "matrix / params.heads", "matrix % params.heads"
    _QUERY, _MEMBER = "row / params.group", "row % params.group"

    def __init__(self, shader: Shader, operands: Operands) -> None:
        self._shader, self._operands = shader, operands
        self._buffers = {
            x.node: shader.bind(x.node, vec4=position < 3 and _has_vec4s(x.view))
            for position, x in enumerate(operands)
            if x
        }

    def write(self) -> None:
        query, key, value, spans, mask, sinks = self._operands
        define, word = self._shader.function, self._shader.params.word
        of_row = (self._ITEM, self._HEAD, self._QUERY, self._MEMBER)
        define("query_start(matrix: u32, row: u32) -> u32", self._offset(query, *of_row))
        define("query4(start: u32, d: u32) -> vec4<f32>", self._four(query, "0u", along_line=True))
        for name, x in (("key", key), ("value", value)):
            define(f"{name}_start(matrix: u32) -> u32", self._offset(x, self._ITEM, self._HEAD))
            # The kernels' inner loops vary `d` when they read keys, and `key` when they read
            # values.
            four = self._four(x, f"key * {word(x.view.strides[2])}", along_line=name == "key")
            define(f"{name}4(start: u32, key: u32, d: u32) -> vec4<f32>", four)
        define(
            "spans_start(matrix: u32, row: u32) -> u32",
            self._offset(spans, self._ITEM, self._QUERY),
        )
        first, end = (
            self._read(spans, f"start + {word(n * spans.view.strides[2])}") for n in (0, 1)
        )
        define("span_of(start: u32) -> vec2<u32>", f"vec2({first}.x, {end}.x)")
        define(
            "mask_start(matrix: u32, row: u32) -> u32",
            self._offset(mask, *of_row) if mask else "0u",
        )
        define("with_mask(score: f32, start: u32, key: u32) -> f32", self._masked(mask))
        score = self._read(sinks, self._offset(sinks, self._HEAD, self._MEMBER)) if sinks else "0.0"
        define("sink(matrix: u32, row: u32) -> f32", score)

    def _masked(self, mask: Value | None) -> str:
        if mask is None:
            return "score"
        element = self._read(
            mask, f"start + key * {self._shader.params.word(mask.view.strides[4])}"
        )
        if mask.dtype == BOOL:
            return f"select(-infinity(), score, {element}.x != 0u)"
        return f"score + {element}"

    def _offset(self, x: Value, *indices: str) -> str:
        word = self._shader.params.word
        terms = (f"{index} * {word(stride)}" for index, stride in zip(indices, x.view.strides))
        return " + ".join([word(x.view.offset), *terms])

    def _read(self, x: Value, offset: str) -> str:
        return f"{self._buffers[x.node]}_read({offset})"

    def _four(self, x: Value, skipped: str, along_line: bool) -> str:
        """WGSL that reads elements d to d + 3 of the vector at offset `start + skipped`.

        `along_line` says that the kernel's inner loop varies `d`, not `skipped`. The term that
        varies is passed separately, so that the compiler can hoist the rest out of the loop.
        """
        line = f"start + {skipped}"
        if self._shader.uses_vec4(x.node):
            base, step = (line, "d") if along_line else ("start + d", skipped)
            return f"{self._buffers[x.node]}_read4_from({base}, {step})"
        stride = self._shader.params.stride(x.view.strides[-1])
        return (
            f"vec4({', '.join(self._read(x, f'{line} + (d + {n}u) * {stride}') for n in range(4))})"
        )


def _has_vec4s(view: View) -> bool:
    jumps = [stride for size, stride in zip(view.shape[:-1], view.strides) if size > 1]
    return view.strides[-1] == 1 and math.gcd(view.offset, *jumps) % 4 == 0


_DIRECT = DirectAttention(8)
# A workgroup of a single team, for the few queries of a language model's decoding step.
_FEW = TiledAttention(4, 32)
# Each invocation accumulates value_size / team columns of four rows. More than eight columns would
# exhaust the registers on Apple's GPUs, so large heads get a larger team.
_MANY, _MANY_LARGE = TiledAttention(32, 8), TiledAttention(16, 32)


@variants_for(Attention)
def variants(anchor: Node, capabilities: Capabilities) -> list[Variant]:
    _, _, queries, shared, _ = anchor.inputs[0].shape
    default: Variant = _MANY if anchor.inputs[2].shape[3] <= 64 else _MANY_LARGE
    if capabilities.family == "software":
        default = _DIRECT
    elif queries * shared <= FEW_QUERIES:
        default = _FEW
    return default_first(default, (_DIRECT, _FEW, _MANY, _MANY_LARGE))


@variants_for(MergeAttention)
def merge_variants(anchor: Node, capabilities: Capabilities) -> list[Variant]:
    return [Merge(64)]
