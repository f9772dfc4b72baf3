"""The geometry of a sliding window, which convolution and pooling share."""

from typing import NamedTuple

from gpuact._core.errors import LimitError, ShapeError
from gpuact._core.launch import ceil_div
from gpuact._core.limits import MAX_ELEMENTS
from gpuact._ops.node import Value


class Window(NamedTuple):
    """How a filter or a pooling window slides along one axis.

    `taps` is the number of elements that the window reads. `before` and `after` are the padding at
    each end of the axis. Negative padding crops.
    """

    taps: int
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0
    # PyTorch's `ceil_mode`: whether to keep a last window that extends past the padded end.
    ceil: bool = False

    @property
    def span(self) -> int:
        """The window's extent from its first tap to its last, including the gaps of dilation."""
        return (self.taps - 1) * self.dilation + 1

    def positions(self, label: str, length: int) -> int:
        """Returns the number of outputs for an axis of `length`, and raises if there are none."""
        padded = length + self.before + self.after
        if padded + self.stride > MAX_ELEMENTS:
            raise LimitError(
                f"{label}: an axis of {padded:,} with its padding, plus the stride of "
                f"{self.stride:,}, is past the limit of 32-bit indexing. Use less padding or a "
                "smaller stride."
            )
        room = padded - self.span
        count = (ceil_div(room, self.stride) if self.ceil else room // self.stride) + 1
        if self.ceil and (count - 1) * self.stride >= length + self.before:
            count -= 1
        if count < 1 or self.taps < 1:
            raise ShapeError(
                f"{label}: a window that spans {self.span} does not fit an axis of {length}, "
                f"{padded} with its padding. Use a smaller kernel or more padding."
            )
        return count

    def margins(self, length: int, positions: int) -> tuple[int, int]:
        """Returns the padding at each end that `positions` windows need on an axis of `length`."""
        return self.before, max((positions - 1) * self.stride + self.span - self.before - length, 0)

    def part(self, first: int, taps: int) -> "Window":
        """Returns a window of only `taps` taps, from tap `first` on, with the same outputs."""
        skipped_after = self.taps - first - taps
        return self._replace(
            taps=taps,
            before=self.before - first * self.dilation,
            after=self.after - skipped_after * self.dilation,
        )


def require_images(label: str, x: Value) -> None:
    if x.ndim not in (3, 4):
        raise ShapeError(f"{label}: x has shape {x.shape}. It must be (N, C, H, W) or (C, H, W).")
