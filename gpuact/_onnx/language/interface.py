"""Works out what a decoder's inputs and outputs are for, and how large they are."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpuact._core.dtypes import INT64, Array, DType, is_float
from gpuact._core.view import Shape
from gpuact._engine.weights import Weights
from gpuact._graph.evaluate import evaluate
from gpuact._onnx.build import build_graph
from gpuact._onnx.errors import ModelError
from gpuact._onnx.executable import Executables
from gpuact._onnx.knowledge import Knowledge
from gpuact._onnx.language.adapt import length_thresholds
from gpuact._onnx.model import Model
from gpuact._onnx.operators.attention import GROUP_QUERY
from gpuact._onnx.pauses import Paused
from gpuact._onnx.ports import Port
from gpuact._onnx.request import Request
from gpuact._ops.constant import constant
from gpuact._ops.node import Value, arange, full, placeholder, reshape
from gpuact._ops.pointwise import add, apply, cast, subtract

_ADVICE = (
    "Export it with its cache: optimum's task text-generation-with-past does, and so does "
    "onnxruntime-genai's builder. Use InferenceSession for other models."
)


class Cache(NamedTuple):
    """One tensor of keys or values."""

    past: str
    present: str
    dtype: DType
    # Its shape for one token. The last axis but one is that of the tokens.
    one_token: Shape

    def shape(self, length: int) -> Shape:
        return (*self.one_token[:-2], length, self.one_token[-1])


class Interface(NamedTuple):
    # The inputs but for the caches.
    inputs: list[Port]
    caches: list[Cache]
    logits: str
    vocabulary: int
    # How many positions its tables have rows for, if it looks any up.
    max_length: int | None
    # As `length_thresholds` gives them.
    thresholds: list[int]

    def has(self, name: str) -> bool:
        return any(port.name == name for port in self.inputs)


def token_feeds(ports: list[Port], ids: Value, start: Value, mask: Value) -> dict[str, Value]:
    """The feeds but for the caches. `ids` follow `start` tokens; `mask` marks the real keys."""
    total = add(start, ids.size)
    known = {
        "input_ids": ids,
        "attention_mask": mask,
        "position_ids": add(arange(ids.size), start),
        "seqlens_k": subtract(total, 1),
        "total_sequence_length": total,
        "use_cache_branch": apply("less", 0, start),
        "num_logits_to_keep": full((), 1, INT64),
        "logits_to_keep": full((), 1, INT64),
    }
    feeds = {}
    for name, dtype, declared, *_ in ports:
        if name not in known:
            raise ModelError(
                f"the model is no decoder that gpuact can drive: it takes {name!r}. {_ADVICE}"
            )
        assert dtype is not None
        x, rank = known[name], 2 if declared is None else len(declared)
        feeds[name] = reshape(cast(x, dtype), (*[1] * rank, x.size)[1:])
    return feeds


def host_feeds(ports: list[Port], ids: list[int], start: int) -> dict[str, Array]:
    mask = full((start + len(ids),), 1, INT64)
    feeds = token_feeds(ports, constant(np.array(ids, INT64)), full((), start, INT64), mask)
    return {name: np.array(evaluate(x)) for name, x in feeds.items()}


def find_interface(model: Model, weights: Callable[[], Weights]) -> Interface:
    """Builds the graph for a first token, which shows the sizes that the model leaves unsaid.

    If those depend on data, as in some mixtures of experts, it runs that token with `weights()`.
    """
    pasts = [port for port in model.inputs if port.name.startswith("past")]
    inputs = [port for port in model.inputs if port not in pasts]
    outputs = [port.name for port in model.outputs]
    presents = [_present_for(port, outputs) for port in pasts]
    if "input_ids" not in model.graph.inputs or not pasts:
        names = [port.name for port in model.inputs[:5]]
        raise ModelError(
            "the model is no decoder: one takes input_ids and past_key_values, and this one takes "
            f"{names}. {_ADVICE}"
        )
    arrays = host_feeds(inputs, [0], 0) | {port.name: _empty_past(port) for port in pasts}
    given = {name: placeholder(x.shape, x.dtype) for name, x in arrays.items()}
    knowledge = Knowledge({given[name].node: x for name, x in arrays.items()})
    try:
        built = build_graph(model.graph, given, knowledge)
    except Paused:
        request = Request((), [arrays[name] for name in model.graph.inputs])
        built = Executables(model, None, weights()).run(request)
    results = dict(zip(outputs, built))
    logits = "logits" if "logits" in results else outputs[0]
    if logits in presents or not (is_float(results[logits].dtype) and results[logits].size):
        raise ModelError(f"the model is no decoder: it gives no logits. {_ADVICE}")
    caches = [
        Cache(port.name, name, results[name].dtype, results[name].shape)
        for port, name in zip(pasts, presents)
    ]

    def rows_for(name: str) -> list[int]:
        node = given[name].node if name in given else None
        return [check.length for x, check in knowledge.fed_indices if x.node is node]

    vocabulary = min([results[logits].shape[-1], *rows_for("input_ids")])
    lengths = [*rows_for("position_ids"), *_rotary_rows(model)]
    longest, thresholds = min(lengths, default=None), length_thresholds(model.graph)
    return Interface(inputs, caches, logits, vocabulary, longest, thresholds)


def _present_for(past: Port, outputs: list[str]) -> str:
    for prefix in ("past_key_values", "past"):
        if (name := past.name.replace(prefix, "present", 1)) in outputs:
            return name
    raise ModelError(f"the model is no decoder: no output continues {past.name!r}. {_ADVICE}")


def _empty_past(port: Port) -> Array:
    declared = port.shape or []
    sizes = [size if isinstance(size, int) else 1 for size in declared]
    if len(sizes) < 2 or isinstance(declared[-2], int):
        raise ModelError(
            f"the input {port.name!r} has shape {port.shape}, but a cache must have a free size "
            f"for its tokens, in its last axis but one. {_ADVICE}"
        )
    return np.zeros((*sizes[:-2], 0, sizes[-1]), port.dtype)


def _rotary_rows(model: Model) -> list[int]:
    graph = model.graph
    names = [name for step in graph.steps if step.op == GROUP_QUERY for name in step.inputs[7:8]]
    return [graph.constants[name].shape[0] for name in names if name in graph.constants]
