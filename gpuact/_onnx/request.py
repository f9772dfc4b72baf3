"""One call of a session: its feeds, where its outputs go, and the key of its plan."""

from collections.abc import Hashable, Sequence

from gpuact._core.dtypes import Array
from gpuact._core.view import View
from gpuact._engine.program import Layout, layout_from, start_of
from gpuact._onnx.feeds import Feed, OnDevice
from gpuact._runtime.storage import Storage


class Request:
    """With no `targets` the outputs go to the host.

    Otherwise they stay on the device: each is written to its target, or is new where that is None.
    """

    def __init__(
        self,
        wanted: tuple[str, ...],
        feeds: Sequence[Feed],
        targets: Sequence[OnDevice | None] | None = None,
    ) -> None:
        self.wanted, self.feeds, self.targets = wanted, feeds, targets
        # Where each storage is taken to begin, so that a slice may move and keep its plan.
        self.starts: dict[Storage, int] = {}
        for x in (*feeds, *(targets or ())):
            if type(x) is OnDevice:
                start = start_of(*x)
                self.starts[x.storage] = min(start, self.starts.get(x.storage, start))
        self._places = {storage: place for place, storage in enumerate(self.starts)}
        fed = [self.placed(x) if type(x) is OnDevice else (x.shape, x.dtype) for x in feeds]
        places = None if targets is None else tuple(x and self.placed(x) for x in targets)
        self.key: Hashable = (wanted, tuple(fed), places)

    def placed(self, x: OnDevice) -> tuple[int, Layout, View]:
        """The position of its storage among `starts`, and how a plan sees the two."""
        start = self.starts[x.storage]
        return self._places[x.storage], layout_from(x.storage, start), x.view.shifted(-start)

    def array(self, position: int) -> Array:
        feed = self.feeds[position]
        return feed.numpy() if isinstance(feed, OnDevice) else feed

    def with_arrays_at(self, positions: Sequence[int]) -> "Request":
        if not any(isinstance(self.feeds[position], OnDevice) for position in positions):
            return self
        feeds = [self.array(n) if n in positions else x for n, x in enumerate(self.feeds)]
        return Request(self.wanted, feeds, self.targets)
