"""Works out the role and the size of each of a decoder's inputs and outputs."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpuact._core.dtypes import INT64, Array, DType, is_float
from gpuact._core.view import Shape
from gpuact._engine.weights import Weights
from gpuact._graph.evaluate import evaluate
from gpuact._onnx.build import build_graph
from gpuact._onnx.errors import ModelError, short_list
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
    "Export a language model with its KV cache: use Optimum's task text-generation-with-past, or "
    "onnxruntime-genai's model builder. docs/onnx.md covers other kinds of model."
)


class Cache(NamedTuple):
    """One layer's cached keys or values: the input named `past` and the output named `present`."""

    past: str
    present: str
    dtype: DType
    # The shape when the cache holds one token. The token axis is the second to last.
    one_token: Shape

    def shape(self, length: int) -> Shape:
        return (*self.one_token[:-2], length, self.one_token[-1])


class Interface(NamedTuple):
    """What gpuact needs to know about a decoder in order to feed it and read its results."""

    # All inputs except the caches.
    inputs: list[Port]
    caches: list[Cache]
    logits: str
    vocabulary: int
    # The number of rows in the model's position tables, or None if it has no such table.
    max_length: int | None
    # The text lengths at which the model switches branch. See `length_thresholds`.
    thresholds: list[int]

    def has(self, name: str) -> bool:
        return any(port.name == name for port in self.inputs)


def token_feeds(ports: list[Port], ids: Value, start: Value, mask: Value) -> dict[str, Value]:
    """Returns a symbolic value for each input except the caches.

    `ids` are the new tokens, which follow `start` cached tokens. `mask` is the attention mask.
    """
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
                "gpuact cannot generate text with this model, because it does not know what to "
                f"pass as the input {name!r}. {_ADVICE}"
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
    """Builds the graph for one token, to find the sizes that the model does not declare.

    If those sizes depend on the data, as in some mixture-of-experts models, the token is really
    run. Only then is `weights()` called, to upload the weights.
    """
    pasts = [port for port in model.inputs if port.name.startswith("past")]
    inputs = [port for port in model.inputs if port not in pasts]
    outputs = [port.name for port in model.outputs]
    presents = [_present_for(port, outputs) for port in pasts]
    if "input_ids" not in model.graph.inputs or not pasts:
        names = [port.name for port in model.inputs]
        raise ModelError(
            "the model is not a text decoder: it needs the inputs input_ids and past_key_values, "
            f"but its inputs are {short_list(names)}. {_ADVICE}"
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
        raise ModelError(f"the model is not a text decoder: it has no logits output. {_ADVICE}")
    caches = [
        Cache(port.name, name, results[name].dtype, results[name].shape)
        for port, name in zip(pasts, presents)
    ]

    def rows_for(name: str) -> list[int]:
        """Returns the length of each table that the input `name` indexes directly."""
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
    raise ModelError(
        f"the model is not a text decoder: its cache input {past.name!r} has no matching "
        f"'present' output. {_ADVICE}"
    )


def _empty_past(port: Port) -> Array:
    declared = port.shape or []
    sizes = [size if isinstance(size, int) else 1 for size in declared]
    if len(sizes) < 2 or isinstance(declared[-2], int):
        raise ModelError(
            f"the cache input {port.name!r} has shape {port.shape}, but its second-to-last axis, "
            f"which counts the tokens, must have a dynamic size. {_ADVICE}"
        )
    return np.zeros((*sizes[:-2], 0, sizes[-1]), port.dtype)


def _rotary_rows(model: Model) -> list[int]:
    """Returns the length of each constant cos_cache, which is GroupQueryAttention's input 7."""
    graph = model.graph
    names = [name for step in graph.steps if step.op == GROUP_QUERY for name in step.inputs[7:8]]
    return [graph.constants[name].shape[0] for name in names if name in graph.constants]
