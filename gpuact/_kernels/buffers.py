"""A kernel's storage buffers: how each is declared, and which of its bytes a launch binds."""

from dataclasses import dataclass, field
from typing import NamedTuple

from gpuact._core.dtypes import FORMATS, Format, stored_bytes
from gpuact._core.launch import ceil_div
from gpuact._core.limits import OFFSET_ALIGNMENT
from gpuact._graph.group import Chain
from gpuact._ops.node import Node

_UNITS = {32: "u32", 64: "vec2<u32>", 128: "vec4<u32>"}


class Range(NamedTuple):
    """One binding of a buffer. A buffer larger than the device's binding limit needs several."""

    name: str
    binding: int
    # The buffer is a WGSL array, whose items are called "units". `first` is the index of the
    # range's first unit. `item` is WGSL for the unit whose index is in the variable `unit`.
    first: int
    item: str
    # The `if` that limits a write to this range; empty if the buffer has only one range. It is
    # needed because an out-of-bounds write may land anywhere in the binding.
    guard: str


class Declaration(NamedTuple):
    """What buffers.wgsl needs to declare a buffer and generate its accessors.

    A "unit" is one item of the buffer's WGSL array. It holds `per_unit` elements.
    """

    name: str
    format: Format
    vec4: bool
    written: bool
    keeps_maximum: bool
    first_binding: int
    range_count: int
    range_bytes: int

    @property
    def per_unit(self) -> int:
        return 4 if self.vec4 else max(32 // self.format.bits, 1)

    @property
    def unit(self) -> str:
        return _UNITS[self.per_unit * self.format.bits]

    @property
    def is_atomic(self) -> bool:
        """Whether the array must be atomic, because two invocations may write to one word."""
        return self.keeps_maximum or (self.written and not self.vec4 and self.per_unit > 1)

    @property
    def declared_unit(self) -> str:
        return "atomic<u32>" if self.is_atomic else self.unit

    @property
    def access(self) -> str:
        return "read_write" if self.written else "read"

    @property
    def ranges(self) -> list[Range]:
        units = self.range_bytes * 8 // (self.per_unit * self.format.bits)
        if self.range_count == 1:
            return [Range(self.name, self.first_binding, 0, f"{self.name}[unit]", "")]
        return [
            Range(
                f"{self.name}_{n}",
                self.first_binding + n,
                n * units,
                f"{self.name}_{n}[unit - {n * units}u]",
                f"if unit / {units}u == {n}u ",
            )
            for n in range(self.range_count)
        ]

    def load(self, part: Range) -> str:
        return f"atomicLoad(&{part.item})" if self.is_atomic else part.item


@dataclass
class Buffer:
    """One of a kernel's buffers, with the combined requirements of all the code that uses it."""

    name: str
    node: Node
    vec4: bool
    written: bool = False
    keeps_maximum: bool = False
    # The chains of views through which a pointwise kernel accesses the buffer. They tell which part
    # of it a launch needs. None means that any index may access any element.
    chains: list[Chain] | None = field(default_factory=list)

    @property
    def nbytes(self) -> int:
        return stored_bytes(self.node.dtype, self.node.size)

    def elements_in(self, size: int) -> int:
        """How many elements fit in `size` bytes."""
        return size * 8 // FORMATS[self.node.dtype].bits

    def bytes_reached(self, first: int, last: int, limit: int) -> tuple[int, int]:
        """The byte range to bind for a launch that covers the indices `first` to `last`.

        This is the whole buffer if it fits in one binding of `limit` bytes.
        """
        if self.nbytes <= limit or not self.chains:
            return 0, self.nbytes
        bounds = []
        for chain in self.chains:
            low, high = first, last
            for view in chain:
                low, high = view.reach(min(low, view.size - 1), high)
            bounds += [low, high]
        start = min(min(bounds) * FORMATS[self.node.dtype].bits // 8, self.nbytes - 1)
        end = min(stored_bytes(self.node.dtype, max(bounds) + 1), self.nbytes)
        return start // OFFSET_ALIGNMENT * OFFSET_ALIGNMENT, end

    def declared(self, form: Format, first_binding: int, size: int, limit: int) -> Declaration:
        count = ceil_div(size, limit)
        uses = (self.vec4, self.written, self.keeps_maximum)
        # With a single range, leave out the device's limit, so that the declaration is the same on
        # every device.
        ranges = (count, limit if count > 1 else 0)
        return Declaration(self.name, form, *uses, first_binding, *ranges)
