"""Matrix products."""

import math
import re
from collections import Counter
from functools import reduce

from gpuact._core.dtypes import FLOAT16, FLOAT32, INT64, is_float
from gpuact._core.errors import ShapeError, UnsupportedError
from gpuact._onnx.errors import require
from gpuact._onnx.knowledge import Knowledge
from gpuact._onnx.operators.site import Site, operator, spread
from gpuact._ops.indexing import broadcast_shapes
from gpuact._ops.matmul import product, transposed
from gpuact._ops.node import Copy, Node, Scalar, Value, reshape
from gpuact._ops.normalize import Softmax
from gpuact._ops.pointwise import Call, add, cast, multiply
from gpuact._ops.reduce import accumulate


def _unscaled(x: Value) -> tuple[Value, list[Value]]:
    """Attention scales its operands. After the product, that takes no dispatch and no rounding."""
    if isinstance(x.node.op, Call) and x.node.op.name == "multiply":
        for source, scale in (x.node.inputs, x.node.inputs[::-1]):
            view = x.view.through(source.view)
            if isinstance(scale.node.op, Scalar) and view and view.shape == x.shape:
                number = scale.node.value
                # A moderate scale, so that the sums stay as far from overflow as they were.
                if 2**-8 <= abs(Knowledge().read(number)) <= 2**8:
                    return Value(source.node, view), [number]
    return x, []


def _unrounded(x: Value, masks: int = 1) -> Value:
    """A softmax's result, masked or not, before float16 took the digits of its small weights."""
    node = x.node
    if isinstance(node.op, Copy) and node.dtype == FLOAT16:
        is_softmax = isinstance(node.inputs[0].node.op, Softmax)
        inputs = node.inputs if is_softmax else None
    elif isinstance(node.op, Call) and node.op.name == "where" and masks:
        widened = tuple(_unrounded(value, masks - 1) for value in node.inputs)
        inputs = widened if widened != node.inputs else None
    else:
        inputs = None
    return Value(Node(node.op, inputs, node.shape, FLOAT32), x.view) if inputs else x


def _wide_product(a: Value, b: Value) -> Value:
    """NumPy's `matmul`, as float32 or int64."""
    left = reshape(a, (1, a.size)) if a.ndim == 1 else a
    right = reshape(b, (b.size, 1)) if b.ndim == 1 else b
    if not (a.ndim and b.ndim and left.shape[-1] == right.shape[-2]):
        raise ShapeError(f"shapes {a.shape} and {b.shape} do not multiply.")
    if is_float(a.dtype):
        (left, left_scales), (right, right_scales) = _unscaled(left), _unscaled(right)
        y = reduce(multiply, left_scales + right_scales, product(_unrounded(left), right))
    else:
        columns = reshape(right, (*right.shape[:-2], 1, *right.shape[-2:]))
        terms = multiply(reshape(cast(left, INT64), (*left.shape, 1)), columns)
        y = accumulate("sum", terms, (terms.ndim - 2,))
    return reshape(y, y.shape[:-2] + a.shape[-2:-1] + (b.shape[-1:] if b.ndim > 1 else ()))


@operator("MatMul")
def matmul(site: Site, a: Value, b: Value) -> Value:
    return cast(_wide_product(a, b), a.dtype)


def _scaled(x: Value, factor: float) -> Value:
    if factor == 1:
        return x
    if not is_float(x.dtype) and not factor.is_integer():
        raise UnsupportedError("integers take only a whole alpha and beta.")
    return multiply(x, factor if is_float(x.dtype) else int(factor))


@operator("Gemm")
def gemm(site: Site, a: Value, b: Value, c: Value | None = None) -> Value:
    require(
        b.ndim == 2 and (a.ndim == 2 or (a.ndim and site.opset >= 29)),
        f"shapes {a.shape} and {b.shape} are not both matrices.",
    )
    left = transposed(a) if site.get("transA") and a.ndim > 1 else a
    right = transposed(b) if site.get("transB") else b
    y = _scaled(_wide_product(left, right), site.get("alpha"))
    if c and site.get("beta"):
        y = add(y, _scaled(cast(spread(c, y), y.dtype), site.get("beta")))
    return cast(y, a.dtype)


class _Term:
    """An operand of Einsum, with a different letter for each axis."""

    def __init__(self, x: Value, letters: str) -> None:
        self.letters = "".join(dict.fromkeys(letters))
        self.sizes: dict[str, int] = {}
        sizes, strides = self.sizes, Counter[str]()
        for letter, size, stride in zip(letters, x.shape, x.view.strides, strict=True):
            require(sizes.setdefault(letter, size) == size, f"{letter} has two sizes.")
            strides[letter] += stride
        view = x.view._replace(shape=tuple(sizes.values()), strides=tuple(strides.values()))
        self.value = Value(x.node, view)

    def summed_but_for(self, kept: str) -> "_Term":
        axes = [axis for axis, letter in enumerate(self.letters) if letter not in kept]
        letters = "".join(letter for letter in self.letters if letter in kept)
        return _Term(accumulate("sum", self.value, axes), letters) if axes else self

    def arranged(self, letters: str) -> Value:
        return self.value.permute([self.letters.index(letter) for letter in letters])


def _contract(a: _Term, b: _Term, kept: str) -> _Term:
    a, b = a.summed_but_for(kept + b.letters), b.summed_but_for(kept + a.letters)
    shared = [letter for letter in a.letters if letter in b.letters]
    sizes = a.sizes | b.sizes
    sizes |= {x: broadcast_shapes("einsum", (a.sizes[x],), (b.sizes[x],))[0] for x in shared}
    batch, depth = ("".join(x for x in shared if (x in kept) == stays) for stays in (True, False))
    rows, columns = ("".join(x for x in term.letters if x not in shared) for term in (a, b))

    def matrices(term: _Term, down: str, across: str) -> Value:
        letters = batch + down + across
        whole = term.arranged(letters).expand(tuple(sizes[x] for x in letters))
        parts = (*batch, down, across)
        return reshape(whole, tuple(math.prod(sizes[x] for x in part) for part in parts))

    y = _wide_product(matrices(a, rows, depth), matrices(b, depth, columns))
    letters = batch + rows + columns
    return _Term(reshape(y, tuple(sizes[x] for x in letters)), letters)


@operator("Einsum")
def einsum(site: Site, *inputs: Value) -> Value:
    equation, word = site.get("equation").replace(" ", ""), r"[a-zA-Z]*(?:\.\.\.[a-zA-Z]*)?"
    require(re.fullmatch(f"{word}(,{word})*(->{word})?", equation), f"{equation!r} is no equation.")
    left, arrow, result = equation.partition("->")
    words = list(zip(left.split(","), inputs, strict=True))
    hidden = [x.ndim - len(letters) + 3 if "..." in letters else 0 for letters, x in words]
    # Characters that no equation holds stand for the axes under the dots.
    dots = "".join(chr(256 + axis) for axis in range(max(hidden)))
    if not arrow:
        result = "..." + "".join(sorted(x for x in left if x.isalpha() and left.count(x) == 1))
    result = result.replace("...", dots)
    require(len(set(result)) == len(result), f"{equation!r} repeats a letter in its result.")
    term, *rest = (
        _Term(x, letters.replace("...", dots[len(dots) - count :]))
        for (letters, x), count in zip(words, hidden)
    )
    while rest:
        other, *rest = rest
        term = _contract(term, other, result + "".join(later.letters for later in rest))
    return cast(term.summed_but_for(result).arranged(result), inputs[0].dtype)
