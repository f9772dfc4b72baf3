"""Writes a group's pointwise work as WGSL statements: loads, then steps, then stores.

A kernel may take several elements at once. It replaces each `@` in the text with a name for one.
"""

import struct
from typing import NamedTuple

from gpuact._core.dtypes import FLOAT16, INT32, UINT8, DType, is_float
from gpuact._core.view import Shape, View
from gpuact._graph.group import Body, Chain, Group, evaluations, extended, inlined_inputs
from gpuact._kernels.shader import Shader
from gpuact._ops.movement import Take
from gpuact._ops.node import Index, Kind, Node, Scalar
from gpuact._ops.pointwise import Call

_NARROWERS = {FLOAT16: "round_to_float16", INT32: "wrap_to_int32", UINT8: "wrap_to_uint8"}


class Load(NamedTuple):
    """`reader(place)` gives one element or, for a `quad`, four."""

    name: str
    reader: str
    place: str
    quad: bool


class Write(NamedTuple):
    buffer: str
    value: str
    place: str
    quad: bool
    # In a pointwise kernel, the index at which this output ends.
    end: str


class Code(NamedTuple):
    loads: tuple[Load, ...]
    steps: tuple[str, ...]
    stores: tuple[Write, ...]
    # In a prologue, the value that goes into the reduction.
    result: str


def register_type(dtype: DType) -> str:
    return "f32" if is_float(dtype) else "Int"


def constant(shader: Shader, scalar: Scalar) -> str:
    if len(scalar.bits) == 4:
        return shader.param(scalar.bits)
    low, high = struct.unpack("<2I", scalar.bits)
    return f"Int({shader.param(low)}, {shader.param(high)})"


def _aligned_offset(chain: Chain) -> int | None:
    """Where the chain starts, if it runs straight on from the start of a quad."""
    if not chain:
        return 0
    straight = len(chain) == 1 and chain[0].is_contiguous and chain[0].offset % 4 == 0
    return chain[0].offset if straight else None


def _keeps_quads(view: View) -> bool:
    """Whether four indices from a multiple of four reach one aligned quad."""
    shape, strides, offset = view.coalesced()
    return strides[-1:] == (1,) and all(n % 4 == 0 for n in (shape[-1], offset, *strides[:-1]))


class BodyWriter:
    """Binds its buffers when made; call `code` once all of the kernel's buffers are bound.

    `grid` is (matrices, rows, columns), for a kernel that knows those coordinates of an element.
    It takes four elements at once, from the start of each `line` of them in a row.
    """

    def __init__(
        self, shader: Shader, group: Group, body: Body, grid: Shape = (), line: int = 1
    ) -> None:
        self._shader, self._group, self._body = shader, group, body
        self._grid = grid
        self._by_quads = group.anchor is None
        # A software adapter gains nothing from vectors here, and would compile for more lengths.
        self._takes_vectors = line % 4 == 0 and shader.capabilities.cooperative
        self._inside = set(group.members)
        self._names: dict[tuple[Node, Chain], str] = {}
        self._uniforms: dict[Node, list[str]] = {}
        self._loads: list[Load] = []
        self._steps: list[str] = []
        self._buffers: dict[Node, str] = {}
        for node, chains in body.chains.items():
            if node not in self._inside and node.op.kind is not Kind.GENERATED:
                for chain in chains:
                    self._bind(node, body.placed(chain), write=False)
            elif node in self._inside and isinstance(node.op, Take):
                self._buffers[node.inputs[0].node] = shader.bind(node.inputs[0].node)
        for node in body.stores:
            self._bind(node, body.destination(node), write=True)

    def _bind(self, node: Node, chain: Chain, write: bool) -> None:
        if self._by_quads:
            quad, known = _aligned_offset(chain) is not None, chain
        else:
            quad, known = self._takes_vectors and all(map(_keeps_quads, chain)), None
        self._buffers[node] = self._shader.bind(node, quad=quad, write=write, chain=known)

    def code(self) -> Code:
        body, anchor = self._body, self._group.anchor
        unrounded = {}
        for node in self._group.members:
            for chain in body.chains.get(node, ()):
                name = "computed@" if node is anchor else self._let(self._expression(node, chain))
                unrounded[node, chain] = name
                self._names[node, chain] = self._settled(node, name)
        # Writing a float16 rounds it, so the rounded value is only for later steps.
        stores = tuple(
            self._write(node, (unrounded if is_float(node.dtype) else self._names)[node, chain])
            for node, chain in body.stores.items()
        )
        result = ""
        if anchor and body is self._group.prologue:
            result = self._value(anchor.inputs[0].node, extended((), anchor.inputs[0].view))
        return Code(tuple(self._loads), tuple(self._steps), stores, result)

    def _settled(self, node: Node, name: str) -> str:
        """The value as later steps must see it: just as if it had been stored and read back."""
        if node.dtype in _NARROWERS:
            return self._let(f"{_NARROWERS[node.dtype]}({name})")
        return self._let(self._opaque(name)) if is_float(node.dtype) else name

    def _opaque(self, name: str) -> str:
        return f"opaque({name}, {self._shader.param(0, 'zero')})"

    def _let(self, expression: str) -> str:
        name = f"v{len(self._steps)}@"
        self._steps.append(f"let {name} = {expression};")
        return name

    def _expression(self, node: Node, chain: Chain) -> str:
        op = node.op
        operands = [self._value(x, extended(chain, view)) for x, view in inlined_inputs(node)]
        if isinstance(op, Take):
            return self._take(node, chain, operands[0])
        if not isinstance(op, Call):
            return operands[0]
        if len(operands) == 2 and operands[0] == operands[1] and is_float(node.inputs[0].dtype):
            # Or else x − x would be 0, and x / x would be 1, whatever x is.
            operands[1] = self._opaque(operands[1])
        if op.source:
            self._shader.definitions[op.source] = None
        if node not in self._uniforms:
            self._uniforms[node] = [self._shader.param(float(value)) for value in op.arguments]
        return f"{op.function}({', '.join(operands + self._uniforms[node])})"

    def _take(self, node: Node, chain: Chain, index: str) -> str:
        source, rows = node.inputs[0]
        starts = self._body.placed(extended(chain, rows.select(len(rows.shape) - 1, 0)))
        start = self._load("u32", self._place(starts), quad=False)
        size, stride = self._shader.param(rows.shape[-1]), self._shader.param(rows.strides[-1])
        position = self._let(f"take_position({index}, {size})")
        found = f"{self._buffers[source]}_read({start} + {position} * {stride})"
        missing = "not_a_number()" if is_float(node.dtype) else "Int()"
        return f"select({missing}, {found}, {position} < {size})"

    def _value(self, node: Node, chain: Chain) -> str:
        if isinstance(node.op, Scalar):
            # A uniform for each use: if equal scalars shared one, values would shape the code.
            return constant(self._shader, node.op)
        if (node, chain) not in self._names:
            placed = self._body.placed(chain)
            if isinstance(node.op, Index):
                name = self._load("int_from_word", self._place(placed), quad=False)
            else:
                quad = self._shader.is_quad(node)
                reader = self._buffers[node] + ("_read4" if quad else "_read")
                name = self._load(reader, self._place(placed, quad), quad)
            self._names[node, chain] = name
        return self._names[node, chain]

    def _load(self, reader: str, place: str, quad: bool) -> str:
        self._loads.append(Load(f"in{len(self._loads)}@", reader, place, quad))
        return self._loads[-1].name

    def _write(self, node: Node, value: str) -> Write:
        quad = self._shader.is_quad(node)
        place = self._place(self._body.destination(node), quad)
        count = self._shader.param(evaluations(node)) if self._by_quads else ""
        return Write(self._buffers[node], value, place, quad, count)

    def _place(self, chain: Chain, quad: bool = False) -> str:
        if self._by_quads and quad:
            return f"{self._shader.param(_aligned_offset(chain) or 0)} + i"
        if self._by_quads:
            return self._shader.places(chain)
        on_grid = View.row_major(self._grid).through(chain[0]) if self._grid and chain else None
        if not on_grid or on_grid.shape != self._grid:
            return self._shader.place(chain, "i@")
        # No division, and the compiler sees that a bias is one load for a whole row.
        moving = zip(("matrix", "row", "column@"), on_grid.strides)
        terms = [f"{name} * {self._shader.param(stride)}" for name, stride in moving if stride]
        index = " + ".join([self._shader.param(on_grid.offset), *terms])
        return self._shader.place(chain[1:], index)
