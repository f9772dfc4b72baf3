"""A kernel's uniform block: its sizes, strides and scalars, and the layouts of its views."""

import struct

from gpuact._core.dtypes import FLOAT32
from gpuact._core.errors import LimitError
from gpuact._core.launch import round_up
from gpuact._core.limits import LAYOUT_ROWS
from gpuact._core.numbers import Variable, number_bits
from gpuact._core.view import View
from gpuact._graph.group import Chain
from gpuact._ops.node import Scalar


class Params:
    """Builds the uniform block. Most methods add a value, and return WGSL that reads it."""

    def __init__(self, label: str) -> None:
        self.variables: list[tuple[int, Variable]] = []
        # The ranks of the views that `offset` has been asked for.
        self.ranks: set[int] = set()
        self._label = label
        # For each field: its position in the block, its WGSL type, and its four bytes.
        self._fields: dict[str, tuple[int, str, bytes]] = {}
        self._layouts: list[int] = []

    @property
    def fields(self) -> tuple[tuple[str, str], ...]:
        return tuple([(name, kind) for name, (_, kind, _) in self._fields.items()])

    def position_of(self, name: str) -> int:
        return self._fields[name][0]

    def packed(self) -> bytes:
        fields = b"".join([bits for _, _, bits in self._fields.values()])
        layouts = struct.pack(f"<{len(self._layouts)}I", *self._layouts)
        return fields.ljust(round_up(len(fields), 16), b"\0") + layouts

    def _field(self, name: str, kind: str, bits: bytes) -> str:
        fields = self._fields
        name = name or f"p{len(fields)}"
        fields[name] = (fields[name][0] if name in fields else 4 * len(fields), kind, bits)
        return f"params.{name}"

    def word(self, value: int, name: str = "") -> str:
        """Add a u32. A negative value wraps around, so adding it in WGSL subtracts."""
        return self._field(name, "u32", (value % 2**32).to_bytes(4, "little"))

    def words(self, **values: int) -> None:
        for name, value in values.items():
            self.word(value, name)

    def number(self, value: float | Variable, name: str = "") -> str:
        """Add an f32. A `Variable` is a placeholder that is filled in at each run."""
        if isinstance(value, Variable):
            self.variables.append((4 * len(self._fields), value))
            value = 0.0
        return self._field(name, "f32", number_bits(self._label, value, FLOAT32))

    def scalar(self, scalar: Scalar) -> str:
        """Add a scalar operand, as an f32 or as an `Int` (a 64-bit integer in two words)."""
        bits = scalar.bits
        if isinstance(bits, Variable):
            self.variables.append((4 * len(self._fields), bits))
            bits = bits.bits(0)
        if len(bits) == 4:
            return self._field("", "f32", bits)
        return f"Int({self._field('', 'u32', bits[:4])}, {self._field('', 'u32', bits[4:])})"

    def stride(self, value: int) -> str:
        """Add a stride. A stride of 1 becomes a literal, so the compiler can merge loads."""
        return "1u" if value == 1 else self.word(value)

    def axis(self, size: int, stride: int = 0) -> int:
        """Add a row for an axis to `params.layouts`, and return the row's index.

        The row is (size, stride, multiplier, shift). With the last two, the WGSL function
        `over_axis` divides by `size` without a division instruction.
        """
        shift = (size - 1).bit_length()
        return self._layout_row(size, stride, (((1 << shift) - size) << 32) // size + 1, shift)

    def offset(self, chain: Chain, index: str) -> str:
        """WGSL that maps the flat `index` through the views of `chain` to an offset.

        The code is unrolled, so the shader depends on the rank of each view.
        """
        expression = index
        for view in map(View.coalesced, chain):
            rank = max(len(view.shape), 1)
            self.ranks.add(rank)
            expression = f"offset_of{rank}({expression}, {self._layout(view)}u)"
        return expression

    def offsets(self, chain: Chain) -> str:
        """WGSL for the offsets of indices `i` to `i + 3`. The code is the same for any rank."""
        expression = "i + XYZW"
        for view in chain or (View((), ()),):
            expression = f"offsets_of({expression}, {self.word(self._layout(view))})"
        return expression

    def _layout(self, view: View) -> int:
        """Add the view's rows to `params.layouts` (see shader.wgsl), and return the first index."""
        outermost = view.strides[0] if view.shape else 1
        first = self._layout_row(view.offset, max(len(view.shape) - 1, 0), outermost, 0)
        for size, stride in zip(view.shape[:0:-1], view.strides[:0:-1]):
            self.axis(size, stride)
        return first

    def _layout_row(self, *words: int) -> int:
        if len(self._layouts) == 4 * LAYOUT_ROWS:
            raise LimitError(
                f"{self._label}: the strided tensors of this kernel have more than {LAYOUT_ROWS} "
                "axes in total. Call .contiguous() on some of them first."
            )
        self._layouts.extend(word % 2**32 for word in words)
        return len(self._layouts) // 4 - 1
