"""Generates the WGSL function for a kernel's fused pointwise ops: loads, arithmetic, stores.

A "group" is the set of ops that one kernel computes. If they are all pointwise, the generated
function is the whole kernel. Otherwise the group has one main op, its "anchor", such as a reduction
or a matrix product, and the function is the prologue before the anchor or the epilogue after it. A
"chain" is the sequence of views that maps the kernel's flat index to an element of a tensor.

Most generated functions handle four elements at once. A line that contains `@` is emitted four
times, with x, y, z and w in place of the `@`. Each step is done for all four elements before the
next step starts, so that their latencies overlap.
"""

from collections.abc import Sequence
from typing import NamedTuple

from gpuact._core.dtypes import FORMATS, is_float
from gpuact._core.view import Shape, View
from gpuact._graph.group import Body, Chain, Group, evaluations, extended, inlined_inputs
from gpuact._kernels.shader import Shader
from gpuact._ops.movement import Scatter, Take
from gpuact._ops.node import Copy, Index, Kind, Node, Scalar, Value
from gpuact._ops.pointwise import BitCast, Call


class _Function(NamedTuple):
    signature: str
    lines: tuple[str, ...]
    components: Sequence[str]

    @property
    def text(self) -> str:
        body = "".join(
            f"    {line.replace('@', component)}\n"
            for line in self.lines
            for component in (self.components if "@" in line else ("",))
        )
        return f"fn {self.signature} {{\n{body}}}"


class _Writer:
    """The base class of the function generators.

    The constructor binds the function's buffers. Call `write` only after all the kernel's buffers
    are bound, because a later binding can rule out vec4 access. Each subclass defines the
    function's signature, and how to get from its arguments to the elements' offsets.
    """

    _components: Sequence[str] = "xyzw"

    def __init__(self, shader: Shader, group: Group, body: Body) -> None:
        self._shader, self._params, self._group, self._body = shader, shader.params, group, body
        self._names: dict[tuple[Node, Chain], str] = {}
        self._arguments: dict[Node, list[str]] = {}
        self._loads: list[str] = []
        self._steps: list[str] = []
        self._buffers: dict[Node, str] = {}
        inside = set(group.members)
        if _shows_nan_payloads(group):
            shader.keep_nan_payloads()
        for node, chains in body.chains.items():
            if node not in inside and node.op.kind is not Kind.GENERATED:
                for chain in chains:
                    self._bind(node, body.placed(chain), write=False)
            elif node in inside and isinstance(node.op, Take):
                self._buffers[node.inputs[0].node] = shader.bind(node.inputs[0].node)
        for node in body.stores:
            if isinstance(node.op, Scatter):
                maximum = node.op.keeps_maximum
                self._buffers[node] = shader.bind(node, write=True, keep_maximum=maximum)
            else:
                self._bind(node, body.destination(node), write=True)

    def _bind(self, node: Node, chain: Chain, write: bool) -> None:
        self._buffers[node] = self._shader.bind(node, write=write)

    def _offset(self, chain: Chain) -> str:
        """WGSL for the offset of each element in its buffer."""
        return self._params.offset(chain, "i@")

    def _vec4_offset(self, chain: Chain) -> str:
        """WGSL for the offset of the first element, when the four form one aligned vec4."""
        return self._offset(chain).replace("@", "x")

    def _live_count(self, node: Node) -> str:
        """WGSL for how many of the elements to store, or "" if all of them are stored."""
        return ""

    def _store_vec4(self, node: Node, offset: str, values: str) -> str:
        return f"{self._buffers[node]}_write4({offset}, {values}, 4u);"

    def _define(
        self, signature: str, opening: Sequence[str] = (), returns_input: bool = False
    ) -> None:
        """Generate the function: the `opening` lines, then the loads, the ops and the stores.

        With `returns_input`, the function also returns the anchor's input, as a prologue must.
        """
        body, anchor = self._body, self._group.anchor
        unrounded = {}
        for node in self._group.members:
            for chain in body.chains.get(node, ()):
                name = (
                    self._computed if node is anchor else self._let(self._expression(node, chain))
                )
                unrounded[node, chain] = name
                self._names[node, chain] = self._as_if_stored(node, name)
        # The store does its own rounding, so give it the unrounded value.
        closing = [
            self._store(node, chain, unrounded[node, chain]) for node, chain in body.stores.items()
        ]
        if anchor and returns_input:
            source, view = anchor.inputs[0]
            value = self._value(source, extended((), view))
            closing.append(f"return {self._together(anchor, value)};")
        lines = (*opening, *self._loads, *self._steps, *closing)
        self._shader.functions.append(_Function(signature, lines, self._components))

    @property
    def _computed(self) -> str:
        """WGSL for the anchor's result, which the epilogue gets as its last argument."""
        return "computed.@" if len(self._components) > 1 else "computed"

    def _as_if_stored(self, node: Node, name: str) -> str:
        """Round a value as a store and a load would, so that fusion changes no result."""
        form = self._shader.format_of(node.dtype, is_stored=True)
        if form.bits < (32 if is_float(node.dtype) else 64):
            return self._let(f"{form.load}({form.store}({name}))")
        return self._let(self._opaque(name)) if is_float(node.dtype) else name

    def _opaque(self, name: str) -> str:
        """WGSL for the same float, hidden from the optimiser (see `opaque` in float_ops.wgsl)."""
        return f"opaque({name}, {self._params.word(0, 'zero')})"

    def _let(self, expression: str) -> str:
        name = f"v{len(self._steps)}@"
        self._steps.append(f"let {name} = {expression};")
        return name

    def _load(self, expression: str, each: bool = True) -> str:
        """Emit a load, and return its name. Pass `each=False` if it loads all four elements."""
        name = f"in{len(self._loads)}{'@' if each else ''}"
        self._loads.append(f"let {name} = {expression};")
        return name if each else f"{name}.@"

    def _read(self, buffer: str, offset: str) -> str:
        """Emit a read from `buffer`: one per element, or a single one if they share the offset."""
        name = f"in{len(self._loads)}{'@' if '@' in offset else ''}"
        self._loads.append(f"let {name} = {buffer}_read({offset});")
        return name

    def _expression(self, node: Node, chain: Chain) -> str:
        op = node.op
        operands = [self._value(x, extended(chain, view)) for x, view in inlined_inputs(node)]
        if isinstance(op, Take):
            return self._take(node, chain, operands[0])
        if not isinstance(op, Call):
            return operands[0]
        if len(operands) == 2 and operands[0] == operands[1] and is_float(node.inputs[0].dtype):
            # Hide that the operands are equal. Otherwise the compiler folds x − x to 0 and x / x to
            # 1, even for NaN and infinity.
            operands[1] = self._opaque(operands[1])
        if op.source:
            self._shader.definitions[op.source] = None
        if node not in self._arguments:
            self._arguments[node] = [self._params.number(value) for value in op.arguments]
        return f"{op.function}({', '.join(operands + self._arguments[node])})"

    def _indexed(self, start: str, index: str, length: int, stride: int) -> tuple[str, str]:
        """WGSL for the offset of a gathered or scattered element, and for its bounds check."""
        size = self._params.word(length)
        position = self._let(f"take_position({index}, {size})")
        return f"{start} + {position} * {self._params.word(stride)}", f"({position} < {size})"

    def _take(self, node: Node, chain: Chain, index: str) -> str:
        """WGSL for a gathered element. An index out of range gives NaN, or 0 for an integer."""
        source, rows = node.inputs[0]
        starts = self._body.placed(extended(chain, rows.select(len(rows.shape) - 1, 0)))
        offset, in_range = self._indexed(
            self._offset(starts), index, rows.shape[-1], rows.strides[-1]
        )
        missing = "not_a_number()" if is_float(node.dtype) else "Int()"
        return f"select({missing}, {self._buffers[source]}_read({offset}), {in_range})"

    def _value(self, node: Node, chain: Chain) -> str:
        """WGSL for the node's element through `chain`. An input is loaded on its first use."""
        if isinstance(node.op, Scalar):
            # Each use gets its own uniform. If equal scalars shared one, the shader's text would
            # depend on their values, and a new value could force a compile.
            return self._params.scalar(node.op)
        if (node, chain) not in self._names:
            placed = self._body.placed(chain)
            if isinstance(node.op, Index):
                name = self._load(f"int_from_word({self._offset(placed)})")
            elif self._shader.uses_vec4(node):
                name = self._load(
                    f"{self._buffers[node]}_read4({self._vec4_offset(placed)})", False
                )
            else:
                name = self._read(self._buffers[node], self._offset(placed))
            self._names[node, chain] = name
        return self._names[node, chain]

    def _together(self, node: Node, value: str) -> str:
        """WGSL that collects the per-element `value` into one vector."""
        values = ", ".join(value.replace("@", component) for component in self._components)
        return f"{FORMATS[node.dtype].register4}({values})" if len(self._components) > 1 else values

    def _store(self, node: Node, chain: Chain, value: str) -> str:
        op, destination = node.op, self._body.destination(node)
        if self._shader.uses_vec4(node):
            four = self._together(node, value)
            return self._store_vec4(node, self._vec4_offset(destination), four)
        offset, count = self._offset(destination), self._live_count(node)
        conditions = [f"(XYZW.@ < {count})"] if count else []
        if isinstance(op, Scatter):
            indices, view = node.inputs[2]
            index = self._value(indices, extended(chain, view))
            offset, in_range = self._indexed(offset, index, op.length, op.stride)
            conditions.append(in_range)
        write = f"{self._buffers[node]}_write({offset}, {value});"
        return f"if {' & '.join(conditions)} {{ {write} }}" if conditions else write


class FlatWriter(_Writer):
    """Generates `compute4(i)`, which does a pointwise kernel's work for elements i to i + 3."""

    def write(self) -> None:
        self._define("compute4(i: u32)")

    @property
    def work(self) -> int:
        """How many statements the function has for each element."""
        return len(self._loads) + len(self._steps)

    def _bind(self, node: Node, chain: Chain, write: bool) -> None:
        vec4 = _aligned_start(chain) is not None or (_is_broadcast(chain) and _keeps_vec4s(*chain))
        self._buffers[node] = self._shader.bind(node, vec4=vec4, write=write, chain=chain)

    def _offset(self, chain: Chain) -> str:
        if chain and chain[-1].coalesced().strides == (0,):
            # Every index reads the same element, such as a per-tensor scale. A constant offset lets
            # the compiler do the work on that element only once.
            return self._params.word(chain[-1].offset)
        if _is_broadcast(chain) and _repeats_in_fours(*chain):
            return self._params.offset(chain, "i")
        return self._load(self._params.offsets(chain), each=False)

    def _vec4_offset(self, chain: Chain) -> str:
        start = _aligned_start(chain)
        if start is None:
            return self._params.offset(chain, "i")
        return f"{self._params.word(start)} + i"

    def _live_count(self, node: Node) -> str:
        end = self._params.word(evaluations(node))
        # With several outputs, a short one may end before `i`, so clamp the count at zero.
        return f"{end} - i" if len(self._body.stores) == 1 else f"max({end}, i) - i"

    def _store_vec4(self, node: Node, offset: str, values: str) -> str:
        count = self._live_count(node)
        write = f"{self._buffers[node]}_write4({offset}, {values}, {count});"
        return write if len(self._body.stores) == 1 else f"if {count} > 0u {{ {write} }}"


class RowWriter(_Writer):
    """Generates a reduction's `prologue` or `epilogue`, for `width` elements from index i.

    `width` is 1 or 4. With 4, the kernel must pass an i that is a multiple of four, and the four
    elements must be in the same row.
    """

    def __init__(self, shader: Shader, group: Group, body: Body, width: int = 1) -> None:
        self._is_vec4 = width == 4
        self._components = "xyzw" if self._is_vec4 else ("",)
        super().__init__(shader, group, body)

    def write(self) -> None:
        run = "Element4" if self._is_vec4 else "Element"
        opening = ("let i@ = i + XYZW.@;",) if self._is_vec4 else ()
        if self._body is self._group.prologue:
            self._define(f"prologue(i: u32) -> {run}", opening, returns_input=True)
        else:
            self._define(f"epilogue(i: u32, computed: {run})", opening)

    def _bind(self, node: Node, chain: Chain, write: bool) -> None:
        vec4 = self._is_vec4 and all(map(_keeps_vec4s, chain))
        self._buffers[node] = self._shader.bind(node, vec4=vec4, write=write)

    def _offset(self, chain: Chain) -> str:
        if chain and _repeats_in_fours(chain[0]):
            return self._params.offset(chain, "i")
        return super()._offset(chain)


class MatrixWriter(_Writer):
    """Generates the `epilogue` of a kernel whose output is a stack of matrices.

    Each call handles up to four adjacent elements of a row. `grid` is the output's shape as
    (matrices, rows, columns). `vec4` allows vec4 loads and stores; the kernel must then always pass
    four valid elements, starting at a column that is a multiple of four.
    """

    def __init__(self, shader: Shader, group: Group, grid: Shape, vec4: bool) -> None:
        self._grid, self._vec4 = grid, vec4
        super().__init__(shader, group, group.epilogue)

    def write(self) -> None:
        opening = (
            "let column@ = column + XYZW.@;",
            "let i@ = (matrix * params.rows + row) * params.columns + column@;",
        )
        arguments = "matrix: u32, row: u32, column: u32, count: u32, computed: Element4"
        self._define(f"epilogue({arguments})", opening)

    def _bind(self, node: Node, chain: Chain, write: bool) -> None:
        vec4 = self._vec4 and all(map(_keeps_vec4s, chain))
        self._buffers[node] = self._shader.bind(node, vec4=vec4, write=write)

    def _offset(self, chain: Chain) -> str:
        on_grid = View.row_major(self._grid).through(chain[0]) if chain else None
        if not on_grid or on_grid.shape != self._grid:
            return super()._offset(chain)
        # Compute the offset from matrix, row and column instead of the flat index. That needs no
        # division, and the compiler can see when one bias value serves a whole row.
        moving = zip(("matrix", "row", "column@"), on_grid.strides)
        terms = [f"{name} * {self._params.word(stride)}" for name, stride in moving if stride]
        return self._params.offset(
            chain[1:], " + ".join([self._params.word(on_grid.offset), *terms])
        )

    def _live_count(self, node: Node) -> str:
        return "count"


def define_reader(shader: Shader, name: str, x: Value) -> None:
    """Generate the WGSL function `name(i)`, which reads `x` at the row-major index i."""
    offset = shader.params.offset(extended((), x.view), "i")
    signature = f"{name}(i: u32) -> {FORMATS[x.dtype].register}"
    shader.function(signature, f"{shader.bind(x.node)}_read({offset})")


def _shows_nan_payloads(group: Group) -> bool:
    """Whether the kernel must preserve the payload bits of a NaN.

    A bit cast makes those bits visible. So they matter in a kernel that has a bit cast, and in a
    kernel that only moves elements, because that kernel may run between two bit casts.
    """
    members = group.members
    is_move = not group.anchor and not any(isinstance(node.op, Call) for node in members)
    converts = any(
        isinstance(node.op, Copy) and node.dtype != node.inputs[0].dtype for node in members
    )
    return (is_move and not converts) or any(isinstance(node.op, BitCast) for node in members)


def _aligned_start(chain: Chain) -> int | None:
    """The chain's first offset, if it is contiguous and starts on a vec4. Otherwise None."""
    if not chain:
        return 0
    straight = len(chain) == 1 and chain[0].is_contiguous and chain[0].offset % 4 == 0
    return chain[0].offset if straight else None


def _keeps_vec4s(view: View) -> bool:
    """Whether the view maps each aligned run of four indices to one aligned vec4."""
    shape, strides, offset = view.coalesced()
    return strides[-1:] == (1,) and all(n % 4 == 0 for n in (shape[-1], offset, *strides[:-1]))


def _repeats_in_fours(view: View) -> bool:
    """Whether the view maps each aligned run of four indices to a single element.

    A per-channel scale that is broadcast over an image is an example.
    """
    shape, strides, _ = view.coalesced()
    return strides[-1:] == (0,) and shape[-1] % 4 == 0


def _is_broadcast(chain: Chain) -> bool:
    """Whether the chain is a single broadcast of at most three axes.

    These get specialised code. Each rank needs its own shader, so the rank is capped at three,
    which is enough for a bias along any one axis.
    """
    return len(chain) == 1 and chain[0].is_broadcast and len(chain[0].coalesced().shape) <= 3
