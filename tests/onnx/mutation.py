"""Mutates small models. Each must get ONNX Runtime's result or a GpuactError.

`python -m tests.onnx.mutation FIRST COUNT` tries those seeds, and prints a tally as JSON.
"""

import json
import multiprocessing
import random
import re
import resource
import sys
import traceback
import warnings
from collections import Counter
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from functools import cache

import numpy as np
import onnx
from onnx import numpy_helper

import gpuact as ga
from gpuact._onnx.operators import OPERATORS
from tests.onnx import control_cases, operator_cases
from tests.onnx.small_models import assert_agree, make_model, on_cpu

INTEGERS = (-(2**63), -(2**31), -5, -2, -1, 0, 0, 1, 1, 2, 2, 3, 4, 7, 2**31, 2**40, 2**63 - 1)
FLOATS = (-1.0, 0.0, 0.25, 0.5, 1.0, 1.5, 3.0)
MEMORY = 8 << 30
CASES = [*operator_cases.CASES, *control_cases.CASES]


class _Impatient(ga.onnx.RunOptions):
    """Ends a run after some iterations, as a mutated Loop may never end."""

    _asked = 0

    def __getattribute__(self, name):
        if name != "terminate":
            return super().__getattribute__(name)
        self._asked += 1
        return self._asked > 100


def _nodes(graph):
    """All the nodes of a graph, including those in its subgraphs."""
    bodies = (a.g for node in graph.node for a in node.attribute if a.HasField("g"))
    return [*graph.node, *(node for body in bodies for node in _nodes(body))]


def _edit_list(rng, numbers, choices):
    at, how = rng.randrange(len(numbers) + 1), rng.random()
    numbers[at : at + (how > 0.1)] = [] if how > 0.9 else [rng.choice(choices)]


def _attribute(rng, model, feeds):
    node = rng.choice(_nodes(model.graph))
    if not onnx.defs.has(node.op_type):
        return
    known = onnx.defs.get_schema(node.op_type).attributes
    if known and (not node.attribute or rng.random() < 0.4):
        name = rng.choice(sorted(known))
        if all(attribute.name != name for attribute in node.attribute):
            node.attribute.add(name=name, type=int(known[name].type))
            if node.attribute[-1].type == onnx.AttributeProto.INTS:
                node.attribute[-1].ints.extend([1] * (feeds["x"].ndim - 2))
    if node.attribute:
        attribute = rng.choice([node.attribute[-1], *node.attribute])
        match attribute.type:
            case attribute.INT:
                attribute.i = rng.choice(INTEGERS)
            case attribute.FLOAT:
                attribute.f = rng.choice(FLOATS)
            case attribute.INTS:
                _edit_list(rng, attribute.ints, INTEGERS)
            case attribute.STRING:
                attribute.s = rng.choice([b"SAME_UPPER", b"VALID", b"edge", b"cubic", b"\xff"])


def _constant(rng, model, feeds):
    if model.graph.initializer:
        tensor = rng.choice(model.graph.initializer)
        array = numpy_helper.to_array(tensor)
        if array.ndim > 1 or array.dtype not in (np.int64, np.float32):
            array = _resized(rng, array)
        else:
            numbers = array.reshape(-1).tolist()
            _edit_list(rng, numbers, FLOATS if array.dtype.kind == "f" else INTEGERS)
            array = np.array(numbers if array.ndim or not numbers else numbers[-1], array.dtype)
        tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))


def _resized(rng, array):
    shape = list(array.shape)
    _edit_list(rng, shape, (0, 1, 1, 2, 3, 5, 8))
    return np.resize(array, shape)


def _feed(rng, model, feeds):
    feeds["x"] = _resized(rng, feeds["x"])
    model.graph.input[0].type.tensor_type.ClearField("shape")


def _operator(rng, model, feeds):
    node = rng.choice(_nodes(model.graph))
    node.op_type = rng.choice(sorted(OPERATORS))
    del node.attribute[:]


def _wiring(rng, model, feeds):
    names = ["", "x", "y", *(tensor.name for tensor in model.graph.initializer)]
    node = rng.choice(_nodes(model.graph))
    _edit_list(rng, rng.choice([node.input, node.input, node.output]), names)


def _opset(rng, model, feeds):
    model.opset_import[0].version = rng.randrange(5, 26)


def mutant(seed):
    rng = random.Random(seed)
    nodes, x, options = rng.choice(CASES)
    feeds = {"x": x}
    model = make_model(nodes, feeds, **options)
    if rng.random() < 0.2:
        data = bytearray(model.SerializeToString())
        for _ in range(rng.randint(1, 3)):
            data[rng.randrange(min(len(data), 200)) * rng.choice((1, -1))] = rng.randrange(256)
        return bytes(data), feeds
    edits = (_attribute, _constant, _feed, _operator, _wiring, _opset)
    for edit in rng.choices(edits, (4, 3, 4, 2, 1, 1), k=rng.randint(1, 2)):
        edit(rng, model, feeds)
    return model.SerializeToString(), feeds


@cache
def _oracle():
    """A separate process for ONNX Runtime, because some mutated models crash it."""
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def outcome(data, feeds):
    try:
        with warnings.catch_warnings(action="error"):
            found = ga.onnx.InferenceSession(data).run(None, feeds, _Impatient())
    except ga.GpuactError:
        return "refused"
    if feeds["x"].size == 0 and all(np.size(y) == 0 for y in found if not isinstance(y, list)):
        # Some of these crash the oracle, and there is no value to compare.
        return "empty"
    if re.search(rb"Random|Bernoulli|Multinomial", data):
        return "random"
    try:
        expected = _oracle().submit(on_cpu, data, feeds).result()
    except BrokenProcessPool:
        _oracle.cache_clear()
        return "the oracle crashed"
    except Exception:
        return "the oracle refused"
    if b"Loop" in data:
        expected = [_with_our_rows(ours, theirs) for ours, theirs in zip(found, expected)]
    assert_agree(found, expected)
    return "right"


def _with_our_rows(ours, theirs):
    """Reshapes ONNX Runtime's empty scan output to ours, as it can only guess a row's shape."""
    has_no_rows = all(isinstance(x, np.ndarray) and x.shape[:1] == (0,) for x in (ours, theirs))
    return theirs.reshape(ours.shape) if has_no_rows else theirs


def main(first, count):
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY, MEMORY))
    tally = Counter()
    for seed in range(first, first + count):
        try:
            tally[outcome(*mutant(seed))] += 1
        except Exception:
            tally["faults"] += 1
            print(f"Seed {seed}:", traceback.format_exc(), file=sys.stderr)
    print(json.dumps(tally))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
