"""Builds a model's graph of ops for one set of input shapes, by running its steps symbolically.

A step is a parsed ONNX node. A step that needs a value from a real run raises `Paused`, and
`resume` continues the build once that value is known (see pauses.py).
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from onnx import FunctionProto, NodeProto, helper

from gpuact._core.dtypes import stored_bytes
from gpuact._core.errors import GpuactError, UnsupportedError
from gpuact._graph.provenance import attribute
from gpuact._graph.steps.graph import Graph, Step
from gpuact._onnx import schemas
from gpuact._onnx.errors import ModelError, require, short_list
from gpuact._onnx.knowledge import Knowledge
from gpuact._onnx.operators import OPERATORS
from gpuact._onnx.operators.site import SECOND_HALF, TAKE_ANY_VALUE, Later, Site
from gpuact._onnx.parse import Context, Parser
from gpuact._onnx.pauses import Frame, Paused
from gpuact._onnx.tensors import CODES, checked_shape
from gpuact._onnx.values import ABSENT, SHAPE_SIZED, AnyValue, SequenceValue, describe
from gpuact._ops.constant import LARGE_BYTES, is_constant
from gpuact._ops.node import Node, Value


def build_graph(graph: Graph, given: Mapping[str, AnyValue], knowledge: Knowledge) -> list[Any]:
    return resume([Frame(graph.steps, graph.outputs, {**given, **graph.constants})], knowledge)


def resume(frames: Sequence[Frame], knowledge: Knowledge) -> list[AnyValue]:
    """Builds the remaining steps of each frame, and returns the outermost frame's outputs.

    `frames` go from the innermost graph to the outermost. The first step of an outer frame is the
    If or the function call that holds the frame before it, so it takes that frame's outputs.
    """
    outputs: list[AnyValue] = []
    for depth, (steps, names, scope) in enumerate(frames):
        if depth:
            scope, steps = scope | _named(steps[0], outputs), steps[1:]
        try:
            outputs = _build_steps(steps, names, scope, knowledge)
        except Paused as pause:
            pause.frames += frames[depth + 1 :]
            raise
    return outputs


def _build_steps(
    steps: Sequence[Step], outputs: Sequence[str], scope: dict[str, AnyValue], knowledge: Knowledge
) -> list[AnyValue]:
    for position, step in enumerate(steps):
        try:
            scope.update(build_step(step, scope, knowledge))
        except Paused as pause:
            # Keep the values that the remaining steps read. If this step paused inside a branch or
            # a function, that inner frame already holds the step's inputs.
            later = steps[position + bool(pause.frames) :]
            needed = (*outputs, *(name for each in later for name in each.reads))
            live = {name: scope[name] for name in needed if name in scope}
            pause.frames.append(Frame(steps[position:], outputs, live))
            raise
    missing = [name for name in outputs if name and name not in scope]
    require(
        not missing, f"no node computes the outputs {short_list(missing)}. Export the model again."
    )
    return [scope.get(name, ABSENT) for name in outputs]


def build_step(
    step: Step, scope: Mapping[str, AnyValue], knowledge: Knowledge
) -> dict[str, AnyValue]:
    # A name that is not in scope is an optional input that a function's caller left out.
    inputs = [scope.get(name) for name in step.inputs]
    tensors = [x for x in inputs if isinstance(x, Value)]
    knowledge.start_step()
    earlier_flags = len(knowledge.flags)
    try:
        results = _named(step, _results(Site(step, knowledge, scope), inputs))
        for result in results.values():
            checked_shape(result.shape if isinstance(result, Value) else ())
    except Paused as pause:
        live = [x for frame in pause.frames for x in frame.scope.values()]
        _attribute(step, [*pause.operands, *live], knowledge.flags[earlier_flags:])
        raise
    except GpuactError as error:
        raise at_step(step, error) from None
    except (ValueError, TypeError, LookupError, ArithmeticError) as error:
        shapes = ", ".join(str(x.shape) for x in tensors)
        raise ModelError(f"{step} does not fit its inputs of shape {shapes}: {error}") from error
    _attribute(step, results.values(), knowledge.flags[earlier_flags:])
    constants = [x.node for x in tensors if is_constant(x.node)]
    return {
        name: knowledge.folded(x, _most_folded(constants, x)) if isinstance(x, Value) else x
        for name, x in results.items()
    }


def _attribute(step: Step, made: Iterable[AnyValue], flags: Sequence[tuple[Value, Any]]) -> None:
    """Records `step` as the source of the ops behind its results and its bounds checks.

    This is how `explain` and profiles can name the ONNX nodes in each kernel.
    """
    tensors = [flag for flag, _ in flags]
    for x in made:
        if isinstance(x, SequenceValue):
            tensors += x.tensors
        elif isinstance(x, Value):
            tensors.append(x)
    attribute((x.node for x in tensors), step.sources)


def at_step(step: Step, error: GpuactError) -> GpuactError:
    """Returns `error` with the node's name at the start of its message."""
    return error if str(error).startswith(str(step)) else type(error)(f"{step}: {error}")


def _named(step: Step, results: Sequence[AnyValue]) -> dict[str, AnyValue]:
    require(
        not any(step.outputs[len(results) :]),
        f"it lists {len(step.outputs)} outputs, but the operator gives only {len(results)}.",
    )
    return {name: x for name, x in zip(step.outputs, results) if name}


def _most_folded(constants: Sequence[Node], result: Value) -> int:
    """The most elements that a step's result may have and still be folded into a constant.

    Folding must not use more memory: it may neither expand a small constant into a large one, nor
    convert a large weight to a wider type.
    """
    count = sum(node.size for node in constants)
    room = max(sum(stored_bytes(node.dtype, node.size) for node in constants), LARGE_BYTES)
    return max(SHAPE_SIZED, min(count, room // result.dtype.itemsize))


def _results(site: Site, inputs: list[Any]) -> Sequence[AnyValue]:
    step, knowledge, scope = site
    if second_half := step.attributes.get(SECOND_HALF):
        results = second_half(site, *inputs)
    else:
        _check_inputs(step, inputs)
        if step.op == "If":
            return build_graph(step.bodies[0 if site.number(inputs[0]) else 1], scope, knowledge)
        results = OPERATORS[step.op](site, *inputs) if step.op in OPERATORS else None
    if results is None:
        body = step.bodies[0] if step.op == "Function" else _standard_body(step, inputs)
        return build_graph(body, {name: x for name, x in zip(body.inputs, inputs) if x}, knowledge)
    if isinstance(results, Later):
        # The operator continues once a size is known. Its second half becomes a step of its own,
        # so that resuming after the pause does not build the first half again. The "\0" keeps the
        # names of its inputs apart from the model's own names.
        given = {f"\0{position}": x for position, x in enumerate(results.operands)}
        attributes = step.attributes | {SECOND_HALF: results.function}
        later = replace(step, inputs=tuple(given), attributes=attributes)
        return build_graph(Graph(later.inputs, later.outputs, [later], {}), given, knowledge)
    return [results] if isinstance(results, AnyValue) else results


def _check_inputs(step: Step, inputs: list[Any]) -> None:
    if step.op in TAKE_ANY_VALUE or step.op == "Function":
        return
    for x in inputs:
        if x is not None and not isinstance(x, Value):
            raise ModelError(f"it takes tensors, not {describe(x)}.")
    if step.opset:
        schemas.check_types(inputs, schemas.signature(step.op, step.opset))
    else:
        require(all(inputs), "its input is missing.")


def _standard_body(step: Step, inputs: Sequence[Value | None]) -> Graph:
    """Parses the function by which ONNX defines the step's operator, for these input types."""
    # Typed as Any, because the onnx package's type stubs lack the methods for function bodies.
    schema: Any = schemas.signature(step.op, step.opset).schema
    node = NodeProto.FromString(step.proto)
    if schema.has_context_dependent_function:
        types = [
            helper.make_tensor_type_proto(CODES[x.dtype], x.shape).SerializeToString() if x else b""
            for x in inputs
        ]
        version = max(
            v for v in schema.context_dependent_function_opset_versions if v <= step.opset
        )
        data = schema.get_context_dependent_function_with_opset_version(version, step.proto, types)
    else:
        version = max(v for v in schema.function_opset_versions if v <= step.opset)
        data = schema.get_function_with_opset_version(version)
    function = FunctionProto.FromString(data)
    if not function.node:
        raise UnsupportedError("ONNX gives no definition for these attributes and types.")
    defaults = {name: a.default_value for name, a in schema.attributes.items()}
    given = {name: a for name, a in defaults.items() if a.type} | {
        a.name: a for a in node.attribute
    }
    # If the node leaves out an optional output, the function's body might not compute it either.
    # Repeat the first output in that position as a filler, which nothing reads.
    function.output[:] = [
        formal if name else function.output[0] for formal, name in zip(function.output, node.output)
    ]
    parser = Parser()
    body = parser.function(function, given, Context({"": version}, {}))
    parser.refuse_if_unsupported()
    _name_after(body, step)
    return body


def _name_after(body: Graph, step: Step) -> None:
    """Makes plans and profiles name `step` for every step of `body`, its ONNX definition.

    The steps of that definition are not in the user's model, so their own names would not help.
    """
    for inner in body.steps:
        inner.sources = step.sources
        for branch in inner.bodies:
            _name_after(branch, step)
