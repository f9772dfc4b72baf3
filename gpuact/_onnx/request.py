"""One call of a session: its input values, where its outputs go, and its plan's cache key."""

from collections.abc import Callable, Hashable, Sequence
from typing import cast

from gpuact._core.dtypes import Array
from gpuact._core.view import View
from gpuact._engine.program import Layout, layout_from, start_of
from gpuact._onnx.feeds import Feed, OnDevice, Tensors
from gpuact._runtime.storage import Storage


class Request:
    """The arguments of one run, and the `key` under which the plan for them is cached.

    `wanted` names the outputs to compute; empty means all. `feeds` has a value for each input.

    If `targets` is None, the outputs are copied to the host. Otherwise they stay on the device:
    each is written into its target, or into a new buffer where its target is None.

    `stop` is called before each iteration of a loop, and ends the run by returning True.
    """

    def __init__(
        self,
        wanted: tuple[str, ...],
        feeds: Sequence[Feed],
        targets: Sequence[OnDevice | None] | None = None,
        stop: Callable[[], bool] | None = None,
    ) -> None:
        self.wanted, self.feeds, self.targets, self.stop = wanted, feeds, targets, stop
        # A base offset for each buffer on the device, usually the first element that this run uses.
        # Plans count offsets from there, so a slice can move within its buffer and keep its plan.
        self.starts: dict[Storage, int] = {}
        for x in (*feeds, *(targets or ())):
            if type(x) is OnDevice:
                start = start_of(*x)
                self.starts[x.storage] = min(start, self.starts.get(x.storage, start))
        self._places = {storage: place for place, storage in enumerate(self.starts)}
        fed = [self._key_of(x) for x in feeds]
        places = None if targets is None else tuple(x and self.placed(x) for x in targets)
        self.key: Hashable = (wanted, tuple(fed), places)

    def placed(self, x: OnDevice) -> tuple[int, Layout, View]:
        """Returns how a plan sees `x`: its buffer's index in `starts`, its layout and its view."""
        start = self.starts[x.storage]
        return self._places[x.storage], layout_from(x.storage, start), x.view.shifted(-start)

    def array(self, position: int) -> Array:
        """Returns the feed at `position`, which the caller knows to be a NumPy array."""
        return cast(Array, self.feeds[position])

    def with_feeds(self, feeds: Sequence[Feed]) -> "Request":
        return Request(self.wanted, feeds, self.targets, self.stop)

    def _key_of(self, x: Feed) -> Hashable:
        if x is None or isinstance(x, Tensors):
            return x and (Tensors, x.dtype)
        return self.placed(x) if isinstance(x, OnDevice) else (x.shape, x.dtype)
