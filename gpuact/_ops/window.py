"""The geometry that convolution and pooling share."""

from typing import NamedTuple

from gpuact._core.errors import LimitError, ShapeError
from gpuact._core.launch import ceil_div
from gpuact._core.limits import MAX_ELEMENTS
from gpuact._ops.node import Value


class Window(NamedTuple):
    """How a window slides along one axis. Padding may be negative, which crops."""

    taps: int
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0
    # Whether a last window that hangs over the padded end still counts.
    ceil: bool = False

    @property
    def span(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    def positions(self, label: str, length: int) -> int:
        """How many outputs an axis of `length` gives."""
        padded = length + self.before + self.after
        if padded + self.stride > MAX_ELEMENTS:
            raise LimitError(f"{label}: a padded axis of {padded:,} is past 32-bit indexing.")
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
        """The padding that so many positions along an axis of `length` read."""
        return self.before, max((positions - 1) * self.stride + self.span - self.before - length, 0)

    def part(self, first: int, taps: int) -> "Window":
        """The window of just some taps, which stops at the same positions."""
        skipped_after = self.taps - first - taps
        return self._replace(
            taps=taps,
            before=self.before - first * self.dilation,
            after=self.after - skipped_after * self.dilation,
        )


def require_images(label: str, x: Value) -> None:
    if x.ndim not in (3, 4):
        raise ShapeError(f"{label}: x has shape {x.shape}. It must be (N, C, H, W) or (C, H, W).")
