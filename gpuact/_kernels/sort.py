"""The kernels of one pass of a sort."""

from dataclasses import dataclass

from gpuact._core.dtypes import FLOAT32, INT64, UINT64, register_dtype
from gpuact._core.launch import Capabilities, Launch, ceil_div
from gpuact._graph.group import Group
from gpuact._kernels.body import define_reader
from gpuact._kernels.shader import Shader
from gpuact._kernels.variant import STEP_COST, Variant, default_first, variants_for
from gpuact._ops.node import Node
from gpuact._ops.sort import FAN_IN, MergeKeys, MergeRuns

_IS_BELOW = {FLOAT32: "sorts_below", INT64: "is_less_int", UINT64: "is_below_unsigned"}


@dataclass(frozen=True)
class Searches(Variant):
    """Merges runs of indices. Each invocation finds one element's position by binary search."""

    invocations: int

    def lower(self, shader: Shader, group: Group) -> list[Launch]:
        anchor = group.anchor
        assert anchor and isinstance(anchor.op, MergeRuns)
        op, x, params = anchor.op, anchor.inputs[0], shader.params
        rows, length = x.shape
        runs, held = ceil_div(length, op.run), min(op.run, op.k)
        shader.element_type(x.dtype)
        start, down, across = map(params.word, (x.view.offset, *x.view.strides))
        shader.function(
            "element(row: u32, index: u32) -> Element",
            f"{shader.bind(x.node)}_read({start} + row * {down} + index * {across})",
        )
        index = "run"
        if order := op.order(anchor):
            offset = "(row * params.runs + run) * params.held + place"
            index = f"{shader.bind(order.node)}_read({offset}).x"
        shader.function("index_at(row: u32, run: u32, place: u32) -> u32", index)
        compare = _IS_BELOW[register_dtype(x.dtype)]
        shader.function("is_below(a: Element, b: Element) -> bool", f"{compare}(a, b)")
        shader.constants(INVOCATIONS=self.invocations, FAN_IN=FAN_IN, LARGEST=op.largest)
        params.words(rows=rows, length=length, run=op.run, runs=runs, held=held)
        params.words(merged_runs=anchor.shape[1], kept=anchor.shape[2])
        workgroups = ceil_div(rows * runs * held, self.invocations)
        cost = self.invocations * FAN_IN * held.bit_length() * 2 * STEP_COST
        result = shader.bind(anchor, write=True)
        return shader.launches("merge_runs.wgsl", workgroups, cost, result=result)


_DEFAULTS = {"gpu": Searches(256), "software": Searches(64)}


@variants_for(MergeRuns)
def variants(anchor: Node, capabilities: Capabilities) -> list[Variant]:
    return default_first(_DEFAULTS[capabilities.family], _DEFAULTS.values())


@dataclass(frozen=True)
class MergePaths(Variant):
    """Merges pairs of runs of keys. Each invocation writes a contiguous share of the output."""

    invocations: int
    # The most keys that one invocation writes.
    share: int

    def lower(self, shader: Shader, group: Group) -> list[Launch]:
        anchor = group.anchor
        assert anchor and isinstance(anchor.op, MergeKeys)
        (rows, length), run = anchor.shape, anchor.op.run
        # merge_keys.wgsl explains spans and shares.
        span = min(max(self.share // (2 * run), 1) * 2 * run, length)
        spans, shares = ceil_div(length, span), ceil_div(span, self.share)
        share = ceil_div(span, shares)
        define_reader(shader, "key_at", anchor.inputs[0])
        shader.constants(INVOCATIONS=self.invocations)
        shader.params.words(rows=rows, length=length, run=run)
        shader.params.words(span=span, spans=spans, share=share, shares=shares)
        workgroups = ceil_div(rows * spans * shares, self.invocations)
        cost = self.invocations * (share + run.bit_length()) * 2 * STEP_COST
        result = shader.bind(anchor, write=True)
        return shader.launches("merge_keys.wgsl", workgroups, cost, result=result)


# Long shares suit a CPU's prefetcher. Short shares give a GPU the many invocations that it needs.
_MERGE_PATHS = {"gpu": MergePaths(256, 8), "software": MergePaths(16, 1000)}


@variants_for(MergeKeys)
def key_variants(anchor: Node, capabilities: Capabilities) -> list[Variant]:
    return default_first(_MERGE_PATHS[capabilities.family], _MERGE_PATHS.values())
