"""Prints the top classes of a classifier's output."""

from collections.abc import Iterator, Sequence

import numpy as np

import gpuact as ga
from gpuact._core.dtypes import Array, is_float

# How far the sum of a row of probabilities may be from 1. This allows for 16-bit floats' rounding.
_SUM_TOLERANCE = 0.01


def rows_of_scores(output: Array, batch: int | None) -> Array | None:
    """`output` as a (batch, classes) matrix, or None if it is not a row of scores for each input.

    Axes of size 1 are ignored, as in SqueezeNet's (1, 1000, 1, 1). 8-bit integers count as
    quantized scores, but wider integers are assumed to be indices. `batch` is None if unknown.
    """
    is_quantized = output.dtype.kind in "iu" and output.dtype.itemsize == 1
    if not (is_float(output.dtype) or output.dtype.kind == "f" or is_quantized):
        return None
    sizes = [size for size in output.shape if size != 1]
    if len(sizes) == 1 and batch in (1, None):
        is_row = output.ndim == 1 or output.shape[0] == 1
    else:
        is_row = len(sizes) == 2 and sizes[0] == output.shape[0] and batch in (sizes[0], None)
    return output.reshape(-1, sizes[-1]) if is_row and output.size else None


def top_classes(row: Array, subject: str, count: int, labels: Sequence[str]) -> Iterator[str]:
    """The lines of a table of the `count` highest scores. `labels` may be empty."""
    with np.errstate(over="ignore"):
        scores = row.astype(np.float32)
    if np.isnan(scores).any():
        yield f"No top classes for {subject}, as its scores hold NaN."
        return
    kind, chances = _as_probabilities(scores, is_quantized=row.dtype.kind in "iu")
    yield f"Top classes for {subject} ({kind}):"
    columns = "" if chances is None else f"{'probability':>13}"
    yield f"{'class':>7}{'score':>12}{columns}{'  label' if labels else ''}"
    for index in np.argsort(-scores, kind="stable")[:count]:
        chance = "" if chances is None else f"{chances[index]:13.1%}"
        yield f"{index:7}{scores[index]:12.5g}{chance}{f'  {labels[index]}' if labels else ''}"


def _as_probabilities(scores: Array, is_quantized: bool) -> tuple[str, Array | None]:
    """What kind of scores these are, and their probabilities if those can be known."""
    if is_quantized:
        return "quantized scores", None
    if scores.min() < 0 or scores.max() > 1:
        return "the probabilities are the softmax of the scores", ga.softmax(scores).numpy()
    if abs(scores.sum() - 1) <= _SUM_TOLERANCE:
        return "the scores are probabilities", scores
    # A softmax would misrepresent the independent sigmoids of a multi-label model.
    return "scores from 0 to 1 that do not add up to 1", None
