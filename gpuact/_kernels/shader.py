"""Collects the generated parts of one kernel's shader, and splits its work into launches."""

from collections.abc import Hashable
from typing import NamedTuple, Protocol

from gpuact._core.dtypes import FLOAT16, FORMATS, DType, Format
from gpuact._core.errors import LimitError
from gpuact._core.launch import Binding, Capabilities, Launch
from gpuact._core.limits import LAYOUT_ROWS, MAX_SUBMIT_COST, MAX_WORKGROUPS, OFFSET_ALIGNMENT
from gpuact._graph.group import Chain
from gpuact._graph.memory import Memory
from gpuact._kernels.buffers import Buffer, Declaration
from gpuact._kernels.params import Params
from gpuact._kernels.templates import render
from gpuact._ops.node import Node


class Generated(Protocol):
    """A generated WGSL declaration.

    It is part of the shader cache's key, and its `text` is built only on a cache miss.
    """

    @property
    def text(self) -> str: ...

    def __hash__(self) -> int: ...


class _Text(NamedTuple):
    text: str


class Shader:
    """A shader under construction: its constants, uniforms, buffers and generated functions.

    A kernel variant adds to these, and then calls `launches` to render its template. Nodes that
    `memory` assigns to the same buffer share one binding.
    """

    def __init__(self, label: str, memory: Memory, capabilities: Capabilities) -> None:
        self.params = Params(label)
        self.functions: list[Generated] = []
        # The WGSL source of user-defined activations, as an ordered set.
        self.definitions: dict[str, None] = {}
        self._constants: dict[str, int] = {"LAYOUT_ROWS": LAYOUT_ROWS}
        self._label = label
        self._memory = memory
        self._capabilities = capabilities
        self._buffers: dict[int, Buffer] = {}
        self._uses_f16 = False

    def another(self, *workspaces: Node) -> "Shader":
        """Return an empty shader, for a group of ops that takes more than one kernel.

        It can bind `workspaces`, the temporary buffers that pass data between the group's kernels.
        """
        return Shader(self._label, self._memory.with_workspace(*workspaces), self._capabilities)

    def constants(self, **values: int) -> None:
        """Declare u32 or bool constants at the top of the shader. Jinja can read them too."""
        self._constants.update(values)

    def function(self, signature: str, result: str) -> None:
        """Generate a WGSL function that returns the expression `result`."""
        self.functions.append(_Text(f"fn {signature} {{\n    return {result};\n}}"))

    def procedure(self, signature: str, statement: str) -> None:
        self.functions.append(_Text(f"fn {signature} {{\n    {statement};\n}}"))

    def keep_nan_payloads(self) -> None:
        """Convert float16 with integer arithmetic, because hardware quiets a signalling NaN."""
        self._capabilities = self._capabilities._replace(
            native_half_loads=False, native_half_stores=False
        )

    def format_of(self, dtype: DType, is_stored: bool) -> Format:
        """How to load and store `dtype`. It uses the driver's float16 conversions if exact.

        Pass `is_stored=True` if the shader will call the store function, which may need f16.
        """
        form = FORMATS[dtype]
        if dtype == FLOAT16 and self._capabilities.native_half_loads:
            form = form._replace(load="native_half_to_float")
        if dtype == FLOAT16 and self._capabilities.native_half_stores and is_stored:
            form = form._replace(store="store_half")
            if not self._uses_f16:
                self._uses_f16 = True
                zero = self.params.word(0, "zero")
                self.function("store_half(x: f32) -> u32", f"native_float_to_half(x, {zero})")
        return form

    def element_type(self, dtype: DType) -> None:
        """Declare `Element`, the WGSL type for a value of `dtype`, and `Element4` for four."""
        form = FORMATS[dtype]
        aliases = f"alias Element = {form.register};\nalias Element4 = {form.register4};"
        self.functions.append(_Text(aliases))

    def bind(
        self,
        node: Node,
        *,
        vec4: bool = False,
        write: bool = False,
        keep_maximum: bool = False,
        chain: Chain | None = None,
    ) -> str:
        """Bind the node's buffer, and return the prefix of its accessors, such as `buffer0`.

        buffers.wgsl declares the accessors. They work on vec4s only if every call for this buffer
        passes `vec4=True`. With `keep_maximum`, a write is an atomic maximum. A pointwise kernel
        passes the `chain` of views that it accesses the buffer through, so that each launch can
        bind just its own part of a large buffer.
        """
        slot = self._memory.slots[node]
        if slot not in self._buffers:
            may_use_vec4 = 8 <= FORMATS[node.dtype].bits <= 32 and self._memory.is_padded(slot)
            self._buffers[slot] = Buffer(f"buffer{len(self._buffers)}", node, may_use_vec4)
        buffer = self._buffers[slot]
        buffer.vec4 &= vec4
        buffer.written |= write
        buffer.keeps_maximum |= keep_maximum
        buffer.chains = None if chain is None or buffer.chains is None else [*buffer.chains, chain]
        return buffer.name

    def uses_vec4(self, node: Node) -> bool:
        """Whether the node's accessors work on vec4s. Valid only after the last `bind`."""
        return self._buffers[self._memory.slots[node]].vec4

    def launches(
        self, kernel: str, workgroups: int, cost: int, span: int = 0, /, **structure: Hashable
    ) -> list[Launch]:
        """Render the template `kernel`, and return the launches that run `workgroups` of it.

        `cost` estimates the arithmetic of one workgroup. `span` is the number of indices that one
        workgroup covers in a pointwise kernel, and 0 in any other. `structure` holds template
        variables that are not u32 or bool constants.
        """
        params, launches = self.params, []
        first_workspace = self._memory.first_workspace
        workspaces = tuple((n, b.nbytes) for n, b in self._buffers.items() if n >= first_workspace)
        step = self._workgroups_in_a_launch(cost, span)
        for first in range(0, workgroups, step):
            count = min(step, workgroups - first)
            params.words(first_workgroup=first)
            buffers, bindings = self._bind_range(first * span, (first + count) * span - 1)
            source = render(
                kernel,
                tuple(self._constants.items()),
                tuple(self.definitions),
                uses_f16=self._uses_f16,
                fields=params.fields,
                ranks=tuple(sorted(params.ranks)),
                buffers=buffers,
                functions=tuple(self.functions),
                **structure,
            )
            starts = [(params.position_of(f"{b.name}_start"), n) for n, b in self._buffers.items()]
            work = (bindings, params.packed(), count, count * cost)
            per_run = tuple(params.variables), tuple(starts)
            launches.append(Launch(self._label, source, *work, *per_run, workspaces))
        return launches

    def _workgroups_in_a_launch(self, cost: int, span: int) -> int:
        """The most workgroups that one launch may have.

        A launch must stay within WebGPU's limit and finish before a GPU's watchdog fires. A
        pointwise launch must also fit its part of each buffer in one binding.
        """
        count, limit = (
            min(MAX_WORKGROUPS, MAX_SUBMIT_COST // cost),
            self._capabilities.binding_bytes,
        )
        for buffer in self._buffers.values():
            if span and buffer.nbytes > limit:
                count = min(count, buffer.elements_in(limit - OFFSET_ALIGNMENT) // span)
        return max(count, 1)

    def _bind_range(
        self, first: int, last: int
    ) -> tuple[tuple[Declaration, ...], tuple[Binding, ...]]:
        """Declare and bind the part of each buffer that the indices `first` to `last` access.

        A part that exceeds the device's binding limit gets several bindings.
        """
        limit = self._capabilities.binding_bytes
        declarations: list[Declaration] = []
        bindings: list[Binding] = []
        for slot, buffer in self._buffers.items():
            start, end = buffer.bytes_reached(first, last, limit)
            # The accessors add this negative number to each offset, to make it relative to the
            # start of the binding.
            self.params.word(-buffer.elements_in(start), f"{buffer.name}_start")
            form = self.format_of(buffer.node.dtype, buffer.written)
            declarations.append(buffer.declared(form, len(bindings) + 1, end - start, limit))
            bindings += [Binding(slot, offset) for offset in range(start, end, limit)]
        if len(bindings) > self._capabilities.bindings:
            raise LimitError(
                f"{self._label}: the tensors are too large for one kernel. They need "
                f"{len(bindings)} buffer bindings of up to {limit:,} bytes, and the device allows "
                f"{self._capabilities.bindings}. Split them into smaller pieces."
            )
        return tuple(declarations), tuple(bindings)
