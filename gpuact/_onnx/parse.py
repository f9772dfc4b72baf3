"""Parses ONNX's protobuf into steps, gpuact's own records of the model's nodes.

Parsing goes on past an unsupported operator or type, so that one error can list them all.
"""

import graphlib
import itertools
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from onnx import (
    AttributeProto,
    FunctionProto,
    GraphProto,
    NodeProto,
    SparseTensorProto,
    TensorProto,
)

from gpuact._core.errors import GpuactError, LimitError, UnsupportedError
from gpuact._core.sources import Source
from gpuact._graph.steps.graph import Graph, Step
from gpuact._onnx import schemas
from gpuact._onnx.early_opsets import respell_attributes
from gpuact._onnx.errors import ModelError, require
from gpuact._onnx.operators import BY_FUNCTION_BODY, OPERATORS, check_supported
from gpuact._onnx.ports import Body, port_of
from gpuact._onnx.refusals import Refusals, shortened
from gpuact._onnx.sparse import dense
from gpuact._onnx.tensors import four_bit_codes, is_four_bit, to_array, to_constant
from gpuact._ops.constant import constant
from gpuact._ops.node import Value

# Both limits apply as if every call of a function that the model defines were inlined.
MAX_NODES = 200_000
MAX_NESTING = 32
_GATHER_CODES = "com.microsoft.GatherBlockQuantized"


class Context(NamedTuple):
    """What the nodes of a graph or a function inherit."""

    opsets: Mapping[str, int]
    # Inside a function: the attributes of the calling node, to which inner nodes may refer.
    arguments: Mapping[str, AttributeProto]
    depth: int = 0
    # Inside a local function: the names of the nodes that call it, each followed by a slash.
    callers: str = ""


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def opsets_of(imports: Iterable[Any]) -> dict[str, int]:
    return {_domain(entry.domain): entry.version for entry in imports}


class Parser:
    def __init__(self, path: Path | None = None, functions: Iterable[FunctionProto] = ()) -> None:
        self._path = path
        self._functions = {(_domain(f.domain), f.name, f.overload): f for f in functions}
        self._refusals = Refusals()
        self._nodes = 0
        self._positions = itertools.count()
        self.has_float64 = False
        # A function's body is parsed once for each call, and all the calls share its constants.
        # The key is the `id` of a protobuf message or, for external data, its place in a file. Each
        # entry also holds the message, so that no other object can take over its `id`.
        self._constants: dict[Hashable, tuple[Any, Value]] = {}

    @contextmanager
    def reading(self, kind: str, name: str) -> Iterator[None]:
        """Wraps the parsing of one node, input, output or initializer.

        An `UnsupportedError` is recorded for `refuse_if_unsupported`, and parsing carries on. Any
        other `GpuactError` is raised again with `kind` and `name` in front.
        """
        try:
            yield
        except UnsupportedError as error:
            self._refusals.add(kind, name, str(error))
        except GpuactError as error:
            raise type(error)(f"{kind} {name!r}: {error}") from None

    def refuse_if_unsupported(self) -> None:
        if self._refusals:
            raise UnsupportedError(str(self._refusals))

    def graph(self, proto: GraphProto, context: Context, inputs: Sequence[str] = ()) -> Graph:
        """Parses a graph. An initializer whose name is in `inputs` is fed, so it is skipped."""
        constants: dict[str, Value] = {}
        used = _names_read(proto)
        four_bit = _four_bit_tables(proto)
        for tensor in proto.initializer:
            if tensor.name in used and tensor.name not in inputs:
                with self.reading("initializer", tensor.name):
                    is_table = tensor.name in four_bit
                    constants[tensor.name] = (
                        four_bit_codes(tensor, self._path) if is_table else self._constant(tensor)
                    )
        for sparse in proto.sparse_initializer:
            with self.reading("initializer", sparse.values.name):
                constants[sparse.values.name] = self._constant(sparse)
        graph = self._body(proto.node, inputs, [x.name for x in proto.output], constants, context)
        _describe_four_bit_tables(graph, four_bit)
        return graph

    def function(
        self, proto: FunctionProto, given: Mapping[str, AttributeProto], context: Context
    ) -> Graph:
        arguments = {default.name: default for default in proto.attribute_proto} | dict(given)
        opsets = {**context.opsets, **opsets_of(proto.opset_import)}
        inner = Context(opsets, arguments, context.depth + 1, context.callers)
        body = self._body(proto.node, proto.input, proto.output, {}, inner)
        if body.captured and not self._refusals:
            raise ModelError(f"its body reads {body.captured[0]!r}, which nothing defines.")
        return body

    def _body(
        self,
        nodes: Sequence[NodeProto],
        inputs: Sequence[str],
        outputs: Sequence[str],
        constants: dict[str, Value],
        context: Context,
    ) -> Graph:
        self._nodes += len(nodes) + 1
        if self._nodes > MAX_NODES or context.depth > MAX_NESTING:
            raise LimitError(
                f"a model may have at most {MAX_NODES:,} nodes, nested {MAX_NESTING} deep. "
                "Does a function call itself?"
            )
        defined, steps = {*inputs, *constants}, []
        for node in nodes:
            for name in filter(None, node.output):
                require(name not in defined, f"the model defines {name!r} twice.")
                defined.add(name)
            name = node.name or next(iter(node.output), "")
            domain = _domain(node.domain)
            with self.reading(f"{domain}.{node.op_type}" if domain else node.op_type, name):
                # Protobuf gives bytes for a name that is not UTF-8. An f-string takes either.
                source = Source(
                    next(self._positions), f"{node.op_type}", f"{context.callers}{name}"
                )
                step = self._step(node, name, context)
                step.sources = (source,)
                if step.op == "Constant":
                    constants[step.outputs[0]] = step.attributes["value"]
                else:
                    steps.append(step)
        read = dict.fromkeys([*(name for step in steps for name in step.reads), *outputs])
        captured = tuple(name for name in read if name not in defined)
        order = in_running_order([(step.name, step.reads, step.outputs) for step in steps])
        return Graph(tuple(inputs), tuple(outputs), [steps[n] for n in order], constants, captured)

    def _step(self, node: NodeProto, name: str, context: Context) -> Step:
        op, domain = node.op_type, _domain(node.domain)
        given = {
            attribute.name: context.arguments[reference] if reference else attribute
            for attribute in node.attribute
            if not (reference := attribute.ref_attr_name) or reference in context.arguments
        }
        inputs, outputs = tuple(node.input), tuple(node.output)
        if function := self._functions.get((domain, op, node.overload)):
            inside = context._replace(callers=f"{context.callers}{name}/")
            body = self.function(function, given, inside)
            require(
                len(inputs) <= len(body.inputs) and len(outputs) <= len(body.outputs),
                "it has more inputs or outputs than the function that it calls.",
            )
            return Step("Function", name, inputs, outputs, bodies=(body,))
        op = f"{domain}.{op}" if domain else op
        if not (op in OPERATORS or op in BY_FUNCTION_BODY or op in ("Constant", "If")):
            raise UnsupportedError("the operator is not supported")
        opset = context.opsets.get("", 1 if schemas.is_declared(op) else None)
        if opset is None:
            raise ModelError("the model imports no opset. Is the file cut short?")
        known = schemas.signature(op, opset)
        schemas.check_node(node, given, known)
        step = Step(op, name, inputs, outputs, dict(known.defaults), opset)
        inner = context._replace(depth=context.depth + 1)
        if op == "If":
            step.bodies = tuple(self.graph(given[f"{x}_branch"].g, inner) for x in ("then", "else"))
            counts = {len(body.outputs) for body in step.bodies}
            require(counts == {len(outputs)}, "its branches must give as many outputs as it has.")
            return step
        if op == "Constant":
            require(len(given) == 1, "it must have exactly one value.")
            ((form, attribute),) = given.items()
            if form.startswith("value_string"):
                raise UnsupportedError("type string is not supported")
            tensors: dict[str, Any] = {
                "value": attribute.t,
                "sparse_value": attribute.sparse_tensor,
            }
            step.attributes = {"value": self._constant(tensors.get(form, attribute))}
            return step
        for key, attribute in given.items():
            value = schemas.plain(attribute)
            if isinstance(value, GraphProto):
                step.bodies = (self.graph(value, inner, [x.name for x in value.input]),)
                value = Body([*map(port_of, value.input)], [*map(port_of, value.output)])
            elif isinstance(value, TensorProto):
                self.has_float64 |= value.data_type == TensorProto.DOUBLE
                value = to_array(value, self._path)
            step.attributes[key] = value
        respell_attributes(step)
        self.has_float64 |= TensorProto.DOUBLE in map(step.attributes.get, ("to", "dtype"))
        if op in BY_FUNCTION_BODY:
            step.proto = _with_attributes(node, given).SerializeToString()
        check_supported(step)
        return step

    def _constant(self, message: TensorProto | SparseTensorProto | AttributeProto) -> Value:
        key: Hashable = id(message)
        if isinstance(message, TensorProto) and message.data_location == TensorProto.EXTERNAL:
            # Tied weights point to the same bytes of a file, so they get the same key.
            key = (message.data_type, *message.dims, *map(str, message.external_data))
        if key not in self._constants:
            if isinstance(message, TensorProto):
                self.has_float64 |= message.data_type == TensorProto.DOUBLE
                value = to_constant(message, self._path)
            elif isinstance(message, SparseTensorProto):
                self.has_float64 |= message.values.data_type == TensorProto.DOUBLE
                value = constant(dense(message, self._path))
            else:
                is_float = message.type in (AttributeProto.FLOAT, AttributeProto.FLOATS)
                dtype = np.float32 if is_float else np.int64
                value = constant(np.array(schemas.plain(message), dtype))
            self._constants[key] = (message, value)
        return self._constants[key][1]


def _with_attributes(node: NodeProto, attributes: Mapping[str, AttributeProto]) -> NodeProto:
    bound = NodeProto(op_type=node.op_type, input=node.input, output=node.output)
    for name, attribute in attributes.items():
        bound.attribute.append(attribute)
        bound.attribute[-1].name = name
    return bound


def _four_bit_tables(graph: GraphProto) -> dict[str, TensorProto]:
    """The 4-bit initializers that only GatherBlockQuantized reads. They load as raw bytes."""
    tables = {tensor.name: tensor for tensor in graph.initializer if is_four_bit(tensor)}
    read_by_others = _names_read(graph, _GATHER_CODES) if tables else ()
    return {name: tensor for name, tensor in tables.items() if name not in read_by_others}


def _describe_four_bit_tables(graph: Graph, tables: Mapping[str, TensorProto]) -> None:
    """Tells each gather what the bytes of its table hold: how many codes, and whether signed."""
    for step in graph.steps:
        if step.op == _GATHER_CODES and (table := tables.get(step.inputs[0])):
            zero = 8 if table.data_type == TensorProto.INT4 else 0
            step.attributes |= {"bits": 4, "length": [1, *table.dims][-1], "zero": zero}
        for body in step.bodies:
            _describe_four_bit_tables(body, {x: tables[x] for x in body.captured if x in tables})


def _names_read(graph: GraphProto, except_by: str = "") -> set[str]:
    """The names that the graph and its subgraphs read, other than by the operator `except_by`."""
    names = {output.name for output in graph.output}
    for node in graph.node:
        if not except_by or f"{node.domain}.{node.op_type}" != except_by:
            names.update(node.input)
        for attribute in node.attribute:
            if attribute.HasField("g"):
                names |= _names_read(attribute.g, except_by)
    return names


def in_running_order(nodes: Sequence[tuple[str, Iterable[str], Iterable[str]]]) -> Iterable[int]:
    """Returns the indices of `nodes`, each a (name, inputs, outputs), in topological order.

    Nodes that are already in such an order keep it.
    """
    maker = {x: index for index, (_, _, outputs) in enumerate(nodes) for x in outputs if x}
    needs = {n: [maker[x] for x in inputs if x in maker] for n, (_, inputs, _) in enumerate(nodes)}
    if all(earlier < index for index, makers in needs.items() for earlier in makers):
        return range(len(nodes))
    try:
        return list(graphlib.TopologicalSorter(needs).static_order())
    except graphlib.CycleError as error:
        names = [shortened(nodes[index][0]) for index in error.args[1]]
        cycle = " -> ".join(names if len(names) <= 6 else [*names[:4], "...", names[-1]])
        raise ModelError(f"the model has a cycle: {cycle}. Export it again.") from None
