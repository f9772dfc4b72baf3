"""A model made ready for one input signature, and the cache of those."""

from collections.abc import Hashable, Sequence

import numpy as np

from gpuact._core.cache import BoundedCache
from gpuact._core.dtypes import Array
from gpuact._core.lock import Lock
from gpuact._engine.program import Program
from gpuact._engine.weights import Weights
from gpuact._graph.absorb import absorb_operands
from gpuact._graph.order import nodes_behind
from gpuact._graph.widen import widen_intermediates
from gpuact._onnx.build import build_graph
from gpuact._onnx.errors import require
from gpuact._onnx.feeds import check_feed, output_positions
from gpuact._onnx.knowledge import Knowledge
from gpuact._onnx.model import Model
from gpuact._onnx.tensors import checked_shape
from gpuact._ops.constant import Constant
from gpuact._ops.node import contiguous, placeholder
from gpuact._runtime.device import Device, default_device
from gpuact._runtime.round_trip import round_trip

MAX_PLANS = 64


class Executable:
    def __init__(
        self, model: Model, wanted: Sequence[str], arrays: Sequence[Array], weights: Weights
    ) -> None:
        positions = output_positions(model.outputs, wanted)
        for port, array in zip(model.inputs, arrays):
            check_feed(port, array)
        values = [placeholder(checked_shape(x.shape), x.dtype.newbyteorder("=")) for x in arrays]
        position_of = {value.node: position for position, value in enumerate(values)}
        knowledge = Knowledge(dict(zip(position_of, arrays)))
        results = build_graph(model.graph, dict(zip(model.graph.inputs, values)), knowledge)
        for port, result in zip(model.outputs, results):
            require(
                port.dtype is None or port.dtype == result.dtype,
                f"output {port.name!r} is declared {port.dtype}, but is {result.dtype}.",
            )
        outputs = [contiguous(results[position]) for position in positions]
        outputs += [flag for flag, _ in knowledge.flags]
        outputs = absorb_operands(widen_intermediates(outputs))
        leaves = [node for node in nodes_behind(outputs) if not node.inputs]
        fed = [node for node in leaves if node in position_of]
        constants = {node: node.op for node in leaves if isinstance(node.op, Constant)}

        self.deciding = {position_of[node] for node in knowledge.deciding}
        self.program = Program(weights.device, [*fed, *constants], outputs, for_host=True)
        self._device = weights.device
        self._uploads = [(position_of[node], node.dtype) for node in fed]
        self._constants = [weights.storage_of(op) for op in constants.values()]
        self._fed_indices = [(position_of[x.node], x.view, c) for x, c in knowledge.fed_indices]
        self._flagged = [check for _, check in knowledge.flags]

    def run(self, arrays: Sequence[Array]) -> list[Array]:
        for position, view, check in self._fed_indices:
            check.verify(view.of(np.ascontiguousarray(arrays[position])))
        device = self._device
        feeds = [(arrays[position], dtype) for position, dtype in self._uploads]
        results = round_trip(
            device, feeds, lambda fed: self.program.run(device, fed + self._constants)
        )
        if self._flagged:
            count = len(results) - len(self._flagged)
            for check, failed in zip(self._flagged, results[count:]):
                if failed:
                    raise check.failure()
            del results[count:]
        return results


class Executables:
    """Keyed by the feeds' shapes and types, and by the values of those that decide a shape."""

    def __init__(self, model: Model, device: Device | None) -> None:
        self.model = model
        self._device = device
        self._weights: Weights | None = None
        self._cache: BoundedCache[Executable] = BoundedCache(MAX_PLANS)
        # Only grows, so that no key made before it grew equals one made after.
        self._deciding: tuple[int, ...] = ()
        self._building = Lock()

    def get(self, wanted: tuple[str, ...], arrays: Sequence[Array]) -> Executable:
        built = self._cache.get(self._key(wanted, arrays))
        return built or self._building.hold_once(self._build, wanted, arrays)

    def _key(self, wanted: tuple[str, ...], arrays: Sequence[Array]) -> Hashable:
        values = [arrays[position].tobytes() for position in self._deciding]
        return wanted, *[(array.shape, array.dtype) for array in arrays], *values

    def _build(self, wanted: tuple[str, ...], arrays: Sequence[Array]) -> Executable:
        if built := self._cache.get(self._key(wanted, arrays)):
            return built
        self._weights = self._weights or Weights(self._device or default_device())
        fresh = Executable(self.model, wanted, arrays, self._weights)
        self._deciding += tuple(fresh.deciding.difference(self._deciding))
        return self._cache.get_or_make(self._key(wanted, arrays), lambda: fresh)
