"""Collects a kernel's buffers and parameters, and cuts its work into launches."""

import struct
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from gpuact._core.dtypes import FLOAT16, FLOAT32, INT64, stored_bytes
from gpuact._core.errors import LimitError
from gpuact._core.launch import Binding, Capabilities, Launch, ceil_div, round_up
from gpuact._core.limits import LAYOUT_ROWS, MAX_SUBMIT_COST, MAX_WORKGROUPS, OFFSET_ALIGNMENT
from gpuact._core.view import View
from gpuact._graph.group import Chain
from gpuact._kernels.templates import render
from gpuact._ops.movement import Store
from gpuact._ops.node import Input, Node, float_bits

_FORMATS = {FLOAT32: "float", FLOAT16: "half", INT64: "long"}
_WORD_UNITS = {"float": "f32", "half": "u32", "word": "u32", "long": "vec2<u32>"}


class BufferShape(NamedTuple):
    """All that `bindings.wgsl` knows of a buffer. A unit is one element of its WGSL array."""

    name: str
    binding: int
    format: str
    quad: bool
    writable: bool
    unit: str
    per_unit: int
    windows: int
    window_units: int


@dataclass
class _Buffer:
    name: str
    node: Node
    quad: bool
    writable: bool = False
    # How a pointwise kernel reaches it. None if any element may be reached from any index.
    chains: list[Chain] | None = field(default_factory=list)


class Shader:
    """`slots` says which buffer holds each node. Two nodes in one slot share a binding."""

    def __init__(self, label: str, slots: Mapping[Node, int], capabilities: Capabilities) -> None:
        self.capabilities = capabilities
        self.definitions: dict[str, None] = {}
        self._label = label
        self._slots = slots
        self._buffers: dict[int, _Buffer] = {}
        self._fields: dict[str, tuple[str, bytes]] = {}
        self._layouts: list[int] = []
        self._ranks: set[int] = set()

    def bind(
        self, node: Node, *, quad: bool = False, write: bool = False, chain: Chain | None = None
    ) -> str:
        """The prefix of the node's accessors. It is read by quads only if every user asks so."""
        fresh = _Buffer(f"buffer{len(self._buffers)}", node, node.dtype.kind == "f")
        buffer = self._buffers.setdefault(self._slots[node], fresh)
        buffer.quad &= quad and _has_whole_quads(node)
        buffer.writable |= write
        buffer.chains = None if chain is None or buffer.chains is None else [*buffer.chains, chain]
        return buffer.name

    def is_quad(self, node: Node) -> bool:
        """Ask only once every user of the node's buffer has bound it."""
        return self._buffers[self._slots[node]].quad

    def param(self, value: int | float | bytes, name: str = "") -> str:
        """An expression for a value that travels as a uniform. Bytes are those of a float."""
        name = name or f"p{len(self._fields)}"
        if isinstance(value, int):
            self._fields[name] = ("u32", struct.pack("<I", value % 2**32))
        else:
            self._fields[name] = ("f32", value if isinstance(value, bytes) else float_bits(value))
        return f"params.{name}"

    def params(self, **values: int | float) -> None:
        for name, value in values.items():
            self.param(value, name)

    def stride(self, value: int) -> str:
        """A stride of 1 is part of the shader, which lets the compiler merge neighbouring loads."""
        return "1u" if value == 1 else self.param(value)

    def axis(self, size: int, stride: int = 0) -> int:
        """The row of `params.layouts` with which `over_axis` divides by `size`."""
        shift = (size - 1).bit_length()
        return self._layout_row(size, stride, (((1 << shift) - size) << 32) // size + 1, shift)

    def place(self, chain: Chain, index: str) -> str:
        """An expression for where `index` lies. Its ranks are part of the shader."""
        expression = index
        for view in map(View.coalesced, chain):
            rank = max(len(view.shape), 1)
            self._ranks.add(rank)
            expression = f"place{rank}({expression}, {self._layout(view)}u)"
        return expression

    def places(self, chain: Chain) -> str:
        """An expression for where indices `i` to `i + 3` lie, the same for every rank."""
        expression = "i + QUAD"
        for view in chain or (View((), ()),):
            expression = f"places({expression}, {self.param(self._layout(view))})"
        return expression

    def _layout(self, view: View) -> int:
        outermost = view.strides[0] if view.shape else 1
        first = self._layout_row(view.offset, max(len(view.shape) - 1, 0), outermost, 0)
        for size, stride in zip(view.shape[:0:-1], view.strides[:0:-1]):
            self.axis(size, stride)
        return first

    def _layout_row(self, *words: int) -> int:
        if len(self._layouts) == 4 * LAYOUT_ROWS:
            raise LimitError(
                f"{self._label}: its views have more than {LAYOUT_ROWS} axes in all. "
                "Make some of the tensors contiguous first."
            )
        self._layouts.extend(word % 2**32 for word in words)
        return len(self._layouts) // 4 - 1

    def launches(
        self, template: str, workgroups: int, cost: int, span: int = 0, /, **structure: Hashable
    ) -> list[Launch]:
        """`cost` is the arithmetic of a workgroup; `span`, in a pointwise kernel, its indices."""
        step = max(min(MAX_WORKGROUPS, MAX_SUBMIT_COST // cost), 1)
        limit = self.capabilities.binding_bytes
        for buffer in self._buffers.values():
            if span and stored_bytes(buffer.node.dtype, buffer.node.size) > limit:
                each = stored_bytes(buffer.node.dtype, span)
                step = max(min(step, (limit - OFFSET_ALIGNMENT) // each), 1)
        launches = []
        for first in range(0, workgroups, step):
            count = min(step, workgroups - first)
            self.param(first, "first_group")
            buffers, bindings = self._bind_range(first * span, (first + count) * span - 1)
            source = render(
                template,
                tuple(self.definitions),
                fields=tuple((name, kind) for name, (kind, _) in self._fields.items()),
                layout_rows=LAYOUT_ROWS,
                ranks=tuple(sorted(self._ranks)),
                buffers=buffers,
                **structure,
            )
            launches.append(
                Launch(self._label, source, bindings, self._packed(), count, count * cost)
            )
        return launches

    def _packed(self) -> bytes:
        fields = b"".join(packed for _, packed in self._fields.values())
        layouts = struct.pack(f"<{len(self._layouts)}I", *self._layouts)
        return fields.ljust(round_up(len(fields), 16), b"\0") + layouts

    def _bind_range(
        self, first: int, last: int
    ) -> tuple[tuple[BufferShape, ...], tuple[Binding, ...]]:
        """Bind what the indices from `first` to `last` reach, in as many windows as it takes."""
        limit = self.capabilities.binding_bytes
        shapes: list[BufferShape] = []
        bindings: list[Binding] = []
        for slot, buffer in self._buffers.items():
            itemsize = stored_bytes(buffer.node.dtype, 1)
            start, end = 0, buffer.node.size * itemsize
            if end > limit and buffer.chains:
                low, high = _reach(buffer.chains, first, last)
                start = min(low * itemsize, end - 1) // OFFSET_ALIGNMENT * OFFSET_ALIGNMENT
                end = min(end, (high + 1) * itemsize)
            self.param(start // itemsize, f"{buffer.name}_first")
            windows = ceil_div(end - start, limit)
            shapes.append(_shape_of(buffer, len(bindings) + 1, windows, limit))
            bindings += [Binding(slot, start + window * limit) for window in range(windows)]
        if len(bindings) > self.capabilities.bindings:
            raise LimitError(
                f"{self._label}: its tensors take {len(bindings)} bindings of {limit:,} bytes, and "
                f"the device allows a kernel {self.capabilities.bindings}. Work on them in pieces."
            )
        return tuple(shapes), tuple(bindings)


def _has_whole_quads(node: Node) -> bool:
    """A user's own buffer may end inside a quad. A plan stores into an input just once."""
    owner = node.inputs[0].node if isinstance(node.op, Store) else node
    return not isinstance(owner.op, Input) or owner.op.padded


def _reach(chains: list[Chain], first: int, last: int) -> tuple[int, int]:
    bounds = []
    for chain in chains:
        low, high = first, last
        for view in chain:
            low, high = view.reach(min(low, view.size - 1), high)
        bounds += [low, high]
    return min(bounds), max(bounds)


def _shape_of(buffer: _Buffer, binding: int, windows: int, limit: int) -> BufferShape:
    form = _FORMATS.get(buffer.node.dtype, "word")
    if buffer.quad:
        unit, per_unit = "vec2<u32>" if form == "half" else "vec4<f32>", 4
    elif form == "half":
        unit, per_unit = "atomic<u32>" if buffer.writable else "u32", 2
    else:
        unit, per_unit = _WORD_UNITS[form], 1
    window_units = limit // stored_bytes(buffer.node.dtype, per_unit) if windows > 1 else 0
    return BufferShape(
        buffer.name,
        binding,
        form,
        buffer.quad,
        buffer.writable,
        unit,
        per_unit,
        windows,
        window_units,
    )
