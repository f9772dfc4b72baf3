"""Runs the steps of a model on symbolic values, which gives the graph for one input signature."""

from collections.abc import Sequence
from typing import Any

from onnx import FunctionProto, NodeProto, helper

from gpuact._core.dtypes import stored_bytes
from gpuact._core.errors import GpuactError, UnsupportedError
from gpuact._graph.steps.graph import Graph, Step
from gpuact._onnx import schemas
from gpuact._onnx.errors import ModelError, require
from gpuact._onnx.knowledge import Knowledge
from gpuact._onnx.operators import OPERATORS, Site
from gpuact._onnx.parse import Context, Parser
from gpuact._onnx.tensors import CODES, checked_shape
from gpuact._ops.constant import LARGE_BYTES, is_constant
from gpuact._ops.node import Node, Value

# A result up to this size is folded whatever it came from: it may well be a shape.
_SHAPE_SIZED = 8


def build_graph(graph: Graph, given: dict[str, Value], knowledge: Knowledge) -> list[Value]:
    scope = given | graph.constants
    for step in graph.steps:
        scope.update(build_step(step, scope, knowledge))
    missing = [name for name in graph.outputs if name not in scope]
    require(not missing, f"nothing computes the output {missing}.")
    return [scope[name] for name in graph.outputs]


def build_step(step: Step, scope: dict[str, Value], knowledge: Knowledge) -> dict[str, Value]:
    # A name that is not in scope is an optional input that a function's caller left out.
    inputs = [scope.get(name) for name in step.inputs]
    try:
        results = _results(step, inputs, scope, knowledge)
        for result in results:
            checked_shape(result.shape)
    except GpuactError as error:
        raise type(error)(f"{step}: {error}") from None
    except (ValueError, TypeError, LookupError, ArithmeticError) as error:
        shapes = ", ".join(str(x.shape) for x in inputs if x)
        raise ModelError(f"{step} does not fit its inputs of shape {shapes}: {error}") from error
    constants = [x.node for x in inputs if x and is_constant(x.node)]
    named = zip(step.outputs, results)
    return {name: knowledge.folded(x, _most_folded(constants, x)) for name, x in named if name}


def _most_folded(constants: Sequence[Node], result: Value) -> int:
    """In elements. Folding may not make a constant longer than its sources, or a weight wider."""
    count = sum(node.size for node in constants)
    room = max(sum(stored_bytes(node.dtype, node.size) for node in constants), LARGE_BYTES)
    return max(_SHAPE_SIZED, min(count, room // result.dtype.itemsize))


def _results(
    step: Step, inputs: list[Value | None], scope: dict[str, Value], knowledge: Knowledge
) -> Sequence[Value]:
    if step.opset:
        schemas.check_types(inputs, schemas.signature(step.op, step.opset))
    elif not step.bodies:
        require(all(inputs), "its input is missing.")
    site = Site(step, knowledge)
    if step.op == "If":
        return build_graph(step.bodies[0 if site.number(inputs[0]) else 1], scope, knowledge)
    results = OPERATORS[step.op](site, *inputs) if step.op in OPERATORS else None
    if results is None:
        body = step.bodies[0] if step.bodies else _standard_body(step, inputs)
        return build_graph(body, {name: x for name, x in zip(body.inputs, inputs) if x}, knowledge)
    results = [results] if isinstance(results, Value) else results
    require(not any(step.outputs[len(results) :]), f"it gives only {len(results)} outputs.")
    return results


def _standard_body(step: Step, inputs: Sequence[Value | None]) -> Graph:
    """The function by which ONNX defines the operator. It may depend on the inputs' types."""
    # The stubs of onnx lack the methods for function bodies.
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
    # The body may not define an output that is left out.
    function.output[:] = [
        formal if name else function.output[0] for formal, name in zip(function.output, node.output)
    ]
    parser = Parser()
    body = parser.function(function, given, Context({"": version}, {}))
    parser.refuse_if_unsupported()
    return body
