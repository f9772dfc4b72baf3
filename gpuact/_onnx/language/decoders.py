"""Two ways to run a decoder on new tokens. Both keep the KV cache on the device.

Both classes have the same two methods. `read(ids, start)` adds tokens to the cache from position
`start` on. `logits(token, start)` adds one token, and returns the scores for the next token.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpuact._core.cache import BoundedCache
from gpuact._core.dtypes import BOOL, INT32, INT64
from gpuact._core.view import View
from gpuact._engine.program import Handle, Program
from gpuact._engine.weights import Weights
from gpuact._graph.absorb import absorb_operands
from gpuact._graph.order import nodes_behind
from gpuact._graph.provenance import keep_absorbed_sources
from gpuact._graph.widen import widen_intermediates
from gpuact._onnx.build import build_graph
from gpuact._onnx.executable import MAX_PLANS, Executables
from gpuact._onnx.feeds import Feed, OnDevice
from gpuact._onnx.knowledge import IndexCheck, Knowledge
from gpuact._onnx.language.concatenated import LeftPadded, with_fixed_cache
from gpuact._onnx.language.interface import Interface, host_feeds, token_feeds
from gpuact._onnx.model import Model
from gpuact._onnx.operators.attention import GROUP_QUERY
from gpuact._onnx.pauses import Paused
from gpuact._onnx.request import Request
from gpuact._ops.constant import is_constant
from gpuact._ops.movement import Scatter, assemble
from gpuact._ops.node import Input, Kind, Value, arange, as_node, full, placeholder, reshape
from gpuact._ops.pointwise import add, apply, cast, subtract
from gpuact._runtime.storage import Storage, allocate, upload

# The numbers of tokens that one run can process. A prompt is cut into chunks of these sizes, and
# its last chunk may be padded.
BUCKETS = (128, 16, 1)
FIRST_CAPACITY = 256


class Scores(NamedTuple):
    logits: Handle
    # The results of bounds checks on the device, one for each of `checks`. Not 0 means failure.
    flags: Sequence[Handle] = ()
    checks: Sequence[IndexCheck] = ()


class NoFixedCache(Exception):
    """The model cannot be rewritten to use a cache of fixed capacity."""


class _Pass(NamedTuple):
    """One forward pass for a fixed number of tokens.

    The program's inputs are the array [start, *ids], then the caches, then `constants`.
    """

    program: Program
    constants: list[Storage]
    checks: list[IndexCheck]


class FixedCacheDecoder:
    """Runs a decoder on a cache with spare capacity.

    The number of tokens in the cache is an input of the program, and not part of any shape.
    One plan therefore serves every position, until the cache fills and its capacity is doubled.
    """

    def __init__(
        self, model: Model, interface: Interface, weights: Weights, max_length: int
    ) -> None:
        self._model, self._interface, self._weights = model, interface, weights
        self._max_length = max_length
        self._updates_in_place = any(step.op == GROUP_QUERY for step in model.graph.steps)
        can_pad = interface.has("attention_mask") and interface.has("position_ids")
        can_pad &= not interface.thresholds
        if not (self._updates_in_place or can_pad) or max_length < 2:
            raise NoFixedCache
        self._passes: BoundedCache[_Pass] = BoundedCache(MAX_PLANS)
        capacity = min(FIRST_CAPACITY, max_length)
        self._pass(1, capacity, self._mask_length(1, capacity))
        caches = [allocate(x.shape(capacity), x.dtype, weights.device) for x in interface.caches]
        # One attribute holds both, so that Ctrl-C cannot update the capacity but not the buffers.
        self._cache = capacity, caches

    def read(self, ids: Sequence[int], start: int) -> None:
        """Adds `ids` to the cache, and reserves room for the token that `logits` adds next."""
        total = start + len(ids) + 1
        self._reserve(total)
        room = self._mask_length(total, self._cache[0])
        while ids:
            bucket = _bucket(len(ids), start, room)
            # Pad the last chunk by repeating its last id. Later tokens overwrite those entries.
            self._run([*ids[:bucket], *[ids[-1]] * (bucket - len(ids))], start, room)
            ids, start = ids[bucket:], start + bucket

    def logits(self, token: int, start: int) -> Scores:
        self._reserve(start + 1)
        room = self._mask_length(start + 1, self._cache[0])
        (logits, *flags), checks = self._run([token], start, room)
        return Scores(logits, flags, checks)

    def _mask_length(self, total: int, capacity: int) -> int:
        """Returns the length of the attention mask for a text of `total` tokens.

        This is the capacity, unless a mask that long would cross one of the model's length
        thresholds, and so select the branch that is meant for longer texts.
        """
        return min([capacity, *(x for x in self._interface.thresholds if x >= total)])

    def _run(self, ids: list[int], start: int, room: int) -> tuple[list[Handle], list[IndexCheck]]:
        device, (capacity, caches) = self._weights.device, self._cache
        program, constants, checks = self._pass(len(ids), capacity, room)
        numbers = upload(np.array([start, *ids]), INT32, device)
        return program.run(device, [numbers, *caches, *constants]), checks

    def _reserve(self, length: int) -> None:
        """Doubles the capacity, up to `max_length`, until the caches can hold `length` tokens."""
        device, (old, caches) = self._weights.device, self._cache
        capacity = old
        while capacity < min(length, self._max_length):
            capacity = min(2 * capacity, self._max_length)
        if capacity == old:
            return
        inputs = [placeholder(x.shape(old), x.dtype) for x in self._interface.caches]
        outputs = []
        for cache, x in zip(self._interface.caches, inputs):
            place = View.row_major(cache.shape(capacity)).narrow(x.ndim - 2, 0, old)
            outputs.append(assemble(cache.shape(capacity), x.dtype, [(place, x)]))
        grown = Program(device, [x.node for x in inputs], outputs).run(device, caches)
        self._cache = capacity, [storage for storage, _ in grown]

    def _pass(self, *sizes: int) -> _Pass:
        return self._passes.get_or_make(sizes, lambda: self._plan(*sizes))

    def _plan(self, count: int, capacity: int, mask_length: int) -> _Pass:
        """Plans a pass over `count` tokens.

        A pass of more than one token only fills the cache. It computes no logits or bounds checks.
        """
        numbers = placeholder((1 + count,), INT32)
        caches = [placeholder(x.shape(capacity), x.dtype) for x in self._interface.caches]
        logits, updates, flags = self._graph(numbers, caches, mask_length)
        outputs = [_last_row(logits), *(flag for flag, _ in flags)] if count == 1 else []
        finals = absorb_operands(widen_intermediates([*outputs, *updates]))
        keep_absorbed_sources([*outputs, *updates], finals)
        inputs = [numbers.node, *(x.node for x in caches)]
        leaves = [node for node in nodes_behind(finals) if node.op.kind is Kind.BUFFER]
        constants = [node for node in leaves if is_constant(node)]
        if any(type(node.op) is Input and node not in inputs for node in leaves):
            raise NoFixedCache
        program = Program(
            self._weights.device,
            [*inputs, *constants],
            finals[: len(outputs)],
            [x.node for x in finals[len(outputs) :]],
        )
        storages = [self._weights.storage_of(node) for node in constants]
        return _Pass(program, storages, [check for _, check in flags])

    def _graph(
        self, numbers: Value, caches: list[Value], mask_length: int
    ) -> tuple[Value, list[Value], list[tuple[Value, IndexCheck]]]:
        """Returns the logits, the updated caches, and the bounds checks that run on the device."""
        interface, count, capacity = self._interface, numbers.size - 1, caches[0].shape[-2]
        start, ids = cast(numbers.select(0, 0), INT64), numbers.narrow(0, 1, count)
        padding = subtract(capacity - count, start)
        if self._updates_in_place:
            pasts, mask = caches, apply("less", arange(mask_length), add(start, count))
        else:
            pasts = [placeholder(x.shape(capacity - count), x.dtype) for x in interface.caches]
            mask = apply("less_equal", padding, arange(capacity))
        feeds = token_feeds(interface.inputs, ids, start, mask)
        feeds |= {cache.past: past for cache, past in zip(interface.caches, pasts)}
        if "use_cache_branch" in feeds:
            feeds["use_cache_branch"] = full(feeds["use_cache_branch"].shape, True, BOOL)
        fed = dict.fromkeys(x.node for x in (numbers, *pasts))
        knowledge = Knowledge(fed, {x.node for x in caches})
        try:
            built = build_graph(self._model.graph, feeds, knowledge)
        except Paused:
            raise NoFixedCache from None
        results = dict(zip(self._model.graph.outputs, built))
        values = [results[interface.logits], *(results[x.present] for x in interface.caches)]
        if not self._updates_in_place:
            stand_ins = {past.node: cache for past, cache in zip(pasts, caches)}
            values = with_fixed_cache(values, stand_ins, start, padding)
        logits, *presents = values
        updates = [x.node.inputs[0] if isinstance(x.node.op, LeftPadded) else x for x in presents]
        for (node, _), cache in zip(updates, caches):
            if not (isinstance(node.op, Scatter) and node.inputs[0].node is cache.node):
                raise NoFixedCache
        return logits, updates, knowledge.flags


def _bucket(count: int, start: int, room: int) -> int:
    """Returns the chunk size for the next run, when `count` tokens of the prompt remain.

    This is the largest bucket that fits between position `start` and `room`, and is worth its
    padding: the tokens fill more than half of it, or need over four runs of the next smaller size.
    """
    fitting = [size for size in BUCKETS if start + size <= room and size < room]
    for size, smaller in itertools.pairwise(fitting):
        if count > min(size // 2, 4 * smaller):
            return size
    return 1


def _last_row(logits: Value) -> Value:
    rows = reshape(logits, (logits.size // logits.shape[-1], logits.shape[-1]))
    return as_node(rows.select(0, rows.shape[0] - 1)).value


class GrowingCacheDecoder:
    """Runs a decoder on a cache of exactly the text's length.

    This works for any export, but it builds a new plan for every token.
    """

    def __init__(self, model: Model, interface: Interface, weights: Weights) -> None:
        self._model, self._interface = model, interface
        self._executables = Executables(model, weights.device, weights)
        self._caches: list[Handle] = []

    def read(self, ids: Sequence[int], start: int) -> None:
        # A model with length thresholds picks its branch by the length of the whole prompt, so its
        # prompt must not be cut into chunks.
        step = len(ids) if self._interface.thresholds else BUCKETS[0]
        for first in range(0, len(ids), step):
            self._run(list(ids[first : first + step]), start + first, ())

    def logits(self, token: int, start: int) -> Scores:
        return Scores(self._run([token], start, (self._interface.logits,))[0])

    def _run(self, ids: list[int], start: int, more: tuple[str, ...]) -> list[Handle]:
        caches = self._interface.caches
        feeds: dict[str, Feed] = {**host_feeds(self._interface.inputs, ids, start)}
        feeds |= {cache.past: np.zeros(cache.shape(0), cache.dtype) for cache in caches}
        for cache, (storage, view) in zip(caches, self._caches if start else ()):
            feeds[cache.past] = OnDevice(storage, view.narrow(len(view.shape) - 2, 0, start))
        wanted = (*(cache.present for cache in caches), *more)
        ordered = [feeds[port.name] for port in self._model.inputs]
        results = self._executables.run_on_device(Request(wanted, ordered, [None] * len(wanted)))
        self._caches = results[: len(caches)]
        return results[len(caches) :]
