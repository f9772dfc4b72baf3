"""Einstein summation, as a series of matrix products."""

import itertools
import math
import re
from collections import Counter
from collections.abc import Sequence

from gpuact._core.dtypes import promote
from gpuact._core.errors import ParameterError, ShapeError
from gpuact._ops.indexing import broadcast_shapes
from gpuact._ops.matmul import of_one_kind, product
from gpuact._ops.node import Value, reshape
from gpuact._ops.pointwise import cast
from gpuact._ops.reduce import accumulate

_OPERAND = r"[a-zA-Z]*(?:\.\.\.[a-zA-Z]*)?"
# The search for the next pair to multiply looks at no more than this many terms, so that it stays
# fast for any equation.
_SEARCHED_TERMS = 16


class _Term:
    """An operand, with a distinct letter for each axis. A repeated letter selects a diagonal."""

    def __init__(self, x: Value, letters: str) -> None:
        self.letters = "".join(dict.fromkeys(letters))
        self.sizes: dict[str, int] = {}
        sizes, strides = self.sizes, Counter[str]()
        for letter, size, stride in zip(letters, x.shape, x.view.strides, strict=True):
            if sizes.setdefault(letter, size) != size:
                raise ShapeError(
                    f"einsum: {letter} has two sizes in shape {x.shape}. "
                    "Axes with the same letter must have the same size."
                )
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
    """Multiplies two terms as one batched matmul, and sums over each letter not in `kept`."""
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

    y = product(matrices(a, rows, depth), matrices(b, depth, columns))
    letters = batch + rows + columns
    return _Term(reshape(y, tuple(sizes[x] for x in letters)), letters)


def _cheapest_pair(terms: Sequence[_Term], result: str) -> tuple[int, int]:
    """Returns the indices of the two terms whose product has the fewest elements.

    Multiplying the terms from left to right could create a huge intermediate result.
    """
    uses = Counter(result + "".join(term.letters for term in terms))

    def size(pair: tuple[int, int]) -> int:
        a, b = (terms[index] for index in pair)
        own = Counter(a.letters + b.letters)
        return math.prod(max(a.sizes.get(x, 1), b.sizes.get(x, 1)) for x in own if uses[x] > own[x])

    return min(itertools.combinations(range(min(len(terms), _SEARCHED_TERMS)), 2), key=size)


def _check_operands(words: Sequence[str], operands: Sequence[Value]) -> None:
    if len(words) != len(operands):
        raise ParameterError(
            f"einsum: the equation is for {len(words)} operands, and there are {len(operands)}."
        )
    for word, x in zip(words, operands):
        named = len(word.replace("...", ""))
        if named > x.ndim or (named < x.ndim and "..." not in word):
            raise ShapeError(
                f"einsum: {word!r} does not fit shape {x.shape}. Give each axis one letter."
            )


def _parse(equation: str, operands: Sequence[Value]) -> tuple[list[_Term], str]:
    """Returns the terms and the result's letters. Each axis under `...` gets a letter too."""
    equation = equation.replace(" ", "")
    if not re.fullmatch(f"{_OPERAND}(,{_OPERAND})*(->{_OPERAND})?", equation):
        raise ParameterError(
            f"einsum: {equation!r} is not a valid equation. Write one like 'ij,jk->ik'."
        )
    left, arrow, result = equation.partition("->")
    _check_operands(left.split(","), operands)
    words = list(zip(left.split(","), operands))
    hidden = [x.ndim - len(letters) + 3 if "..." in letters else 0 for letters, x in words]
    # Name the axes under `...` with characters that cannot occur in an equation.
    dots = "".join(chr(256 + axis) for axis in range(max(hidden)))
    if not arrow:
        result = "..." + "".join(sorted(x for x in left if x.isalpha() and left.count(x) == 1))
    if stray := set(result) - set(left) - {"."}:
        raise ParameterError(
            f"einsum: the result of {equation!r} has the letter {min(stray)!r}, but no operand "
            "does. Use only the operands' letters after '->'."
        )
    result = result.replace("...", dots)
    if len(set(result)) < len(result):
        raise ParameterError(f"einsum: {equation!r} repeats a letter in its result.")
    terms = [
        _Term(x, letters.replace("...", dots[len(dots) - count :]))
        for (letters, x), count in zip(words, hidden)
    ]
    return terms, result


def einsum(equation: str, *operands: Value) -> Value:
    """Evaluates `equation` as `np.einsum` does, multiplying two operands at a time."""
    terms, result = _parse(equation, operands and of_one_kind("einsum", *operands))
    while len(terms) > 1:
        first, second = _cheapest_pair(terms, result)
        b, a = terms.pop(second), terms.pop(first)
        terms.insert(first, _contract(a, b, result + "".join(term.letters for term in terms)))
    summed = terms[0].summed_but_for(result).arranged(result)
    return cast(summed, promote(*(x.dtype for x in operands)))
