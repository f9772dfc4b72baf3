"""The recurrent layers RNN, GRU, LSTM and DynamicQuantizeLSTM, and also ReverseSequence."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

from gpuact._core.dtypes import FLOAT32, INT32
from gpuact._core.errors import UnsupportedError
from gpuact._core.view import Shape
from gpuact._onnx.errors import require
from gpuact._onnx.operators.integer_layers import check_codes
from gpuact._onnx.operators.site import Site, operator, runtime_operator
from gpuact._onnx.schemas import Floats, Strings
from gpuact._ops.codes import Quantized, quantize_dynamically
from gpuact._ops.exact import scaled_product
from gpuact._ops.matmul import product, transposed
from gpuact._ops.movement import concatenate, take_along
from gpuact._ops.node import Value, along, arange, contiguous, full, reshape
from gpuact._ops.pointwise import Call, activation_op, add, apply, cast, subtract, where
from gpuact._ops.recurrence import GATES, Cell, Operands, Recurrence, recur

_CELLS: dict[str, Cell] = {"RNN": "rnn", "GRU": "gru"}
_DEFAULT_ACTIVATIONS = {"rnn": "Tanh", "gru": "Sigmoid Tanh", "lstm": "Sigmoid Tanh Tanh"}
# For each activation: a function that builds its op, and the defaults for its alpha and beta. A
# default is None where ONNX and ONNX Runtime do not agree on one.
_ACTIVATIONS: dict[str, tuple[Callable[..., Call], tuple[float | None, ...]]] = {
    "relu": (lambda: activation_op("relu"), ()),
    "tanh": (lambda: activation_op("tanh"), ()),
    "sigmoid": (lambda: activation_op("sigmoid"), ()),
    "softsign": (lambda: activation_op("softsign"), ()),
    "softplus": (lambda: activation_op("softplus"), ()),
    "leakyrelu": (lambda a: activation_op("leaky_relu", negative_slope=a), (0.01,)),
    "elu": (lambda a: activation_op("elu", alpha=a), (1.0,)),
    "thresholdedrelu": (lambda a: activation_op("threshold", threshold=a, value=0.0), (None,)),
    "hardsigmoid": (lambda a, b: activation_op("hardsigmoid", alpha=a, beta=b), (0.2, 0.5)),
    "scaledtanh": (lambda a, b: activation_op("scaled_tanh", a=a, b=b), (None, None)),
    "affine": (lambda a, b: Call("affine", "affine", (a, b)), (None, None)),
}


class _Optional(NamedTuple):
    """The optional inputs, in the order in which they follow X, W and R."""

    bias: Value | None = None
    lengths: Value | None = None
    initial_hidden: Value | None = None
    initial_cell: Value | None = None
    peepholes: Value | None = None


def _activation(name: str, alphas: Iterator[float], betas: Iterator[float]) -> Call:
    require(
        name.lower() in _ACTIVATIONS,
        f"its activation {name!r} is not one of {', '.join(_ACTIVATIONS)}.",
    )
    build, defaults = _ACTIVATIONS[name.lower()]
    numbers = [next(given, default) for given, default in zip((alphas, betas), defaults)]
    if None in numbers:
        raise UnsupportedError(
            f"runtimes disagree on the default parameters of the activation {name}. Give its "
            "activation_alpha and activation_beta in the model."
        )
    return build(*numbers)


def _activations(site: Site, cell: Cell, directions: int) -> tuple[tuple[Call, ...], ...]:
    """Returns the activations for each direction.

    Each activation that has an alpha or a beta takes the next unused number from the attribute
    activation_alpha or activation_beta.
    """
    usual = _DEFAULT_ACTIVATIONS[cell].split()
    names = [x.decode(errors="replace") for x in site.get("activations", ())] or usual * directions
    if cell == "rnn" and len(names) == 2:
        # ONNX's default for RNN lists two activations, even for a single direction.
        names = names[:directions]
    count = len(usual) * directions
    require(len(names) == count, f"it takes {count} activations, not {len(names)}.")
    alphas, betas = (iter(site.get(f"activation_{x}", ())) for x in ("alpha", "beta"))
    calls = [_activation(name, alphas, betas) for name in names]
    return tuple(tuple(calls[n : n + len(usual)]) for n in range(0, count, len(usual)))


def _recurrence(site: Site) -> Recurrence:
    cell = _CELLS.get(site.op, "lstm")
    direction = site.choice("direction", "forward", "reverse", "bidirectional")
    clip = site.get("clip", math.inf)
    require(clip > 0, f"clip is {clip}, and must be positive.")
    for flag in ("input_forget", "layout"):
        require(site.get(flag, 0) in (0, 1), f"{flag!r} must be 0 or 1.")
    return Recurrence(
        cell,
        _activations(site, cell, 1 + (direction == "bidirectional")),
        direction == "reverse",
        clip,
        bool(site.get("input_forget")),
        bool(site.get("linear_before_reset")),
    )


def _shaped(name: str, x: Value | None, shape: Shape) -> Value:
    """Returns `x` after checking its shape, or zeros of that shape if the input is omitted."""
    if x is None:
        return full(shape, 0, FLOAT32)
    require(x.shape == shape, f"{name} has shape {x.shape}, and must have {shape}.")
    return x


def _layer(
    site: Site,
    x: Value,
    w: Value,
    r: Value,
    given: _Optional,
    project: Callable[[Value], Value],
    quantization: Value | None = None,
) -> list[Value]:
    """Builds a recurrent layer, and returns its output sequence followed by its final states.

    `project` takes X as (steps, batch, inputs) and multiplies it by W. Its result has the shape
    (steps, batch, directions, gates * hidden).
    """
    op = _recurrence(site)
    require(x.ndim == r.ndim == 3, f"X has shape {x.shape} and R {r.shape}; both must be 3-D.")
    order = (1, 0, 2) if site.get("layout") else (0, 1, 2)
    steps, batch, inputs = x.permute(order).shape
    directions, hidden = len(op.activations), site.get("hidden_size", r.shape[2])
    rows = GATES[op.cell] * hidden
    _shaped("W", w, (directions, rows, inputs))
    _shaped("R", r, (directions, rows, hidden))
    bias = _shaped("B", given.bias, (directions, 2 * rows))
    own_bias, recurrent_bias = (bias.narrow(1, start, rows) for start in (0, rows))
    projected = project(x.permute(order))
    if given.bias:
        # A GRU's kernel adds the recurrent bias itself, because the reset gate may scale it.
        projected = add(projected, own_bias)
        projected = projected if op.cell == "gru" else add(projected, recurrent_bias)
    lengths = full((batch,), steps, INT32)
    if given.lengths:
        lengths = _shaped("sequence_lens", given.lengths, (batch,))
        site.check_positions(lengths, steps + 1, "sequence_lens")
    state = tuple((directions, batch, hidden)[axis] for axis in order)
    peepholes = _shaped("P", given.peepholes, (directions, 3 * hidden))
    operands = Operands(
        projected,
        r,
        lengths,
        _shaped("initial_h", given.initial_hidden, state).permute(order),
        _shaped("initial_c", given.initial_cell, state).permute(order),
        recurrent_bias if op.cell == "gru" else peepholes,
        quantization or full((2, directions, rows), 0, FLOAT32),
    )
    y, *last = recur(op, operands)
    y = y.permute((2, 0, 1, 3)) if site.get("layout") else y
    return [cast(result, x.dtype) for result in (y, *(state.permute(order) for state in last))]


def _project(x: Value, w: Value) -> Value:
    """Multiplies `x` by `w` for all time steps and both directions, in one matrix product."""
    stacked = reshape(w, (w.shape[0] * w.shape[1], w.shape[2]))
    return reshape(product(x, transposed(stacked)), (*x.shape[:2], *w.shape[:2]))


@operator("RNN", "GRU", "LSTM")
def recurrent(site: Site, x: Value, w: Value, r: Value, *rest: Value | None) -> list[Value]:
    return _layer(site, x, w, r, _Optional(*rest), partial(_project, w=w))


def _for_each_row(name: str, given: Value, weights: Value) -> Value:
    """Expands a per-direction or per-row scale or zero point to the shape (directions, rows)."""
    directions, _, rows = weights.shape
    require(
        given.shape in ((directions,), (directions, rows)),
        f"{name} has shape {given.shape}, and must have {(directions,)} or {(directions, rows)}.",
    )
    return along(given, 0, 2).expand((directions, rows))


@runtime_operator(
    "com.microsoft.DynamicQuantizeLSTM",
    "X:T W:* R:* B:T? sequence_lens:I? initial_h:T? initial_c:T? P:T? "
    "W_scale:T W_zero_point:* R_scale:T R_zero_point:*",
    3,
    direction="forward",
    hidden_size=int,
    activations=Strings(),
    activation_alpha=Floats(),
    activation_beta=Floats(),
    clip=math.inf,
    input_forget=0,
)
def dynamic_quantize_lstm(site: Site, x: Value, w: Value, r: Value, *rest: Any) -> list[Value]:
    """Runs an LSTM whose weights W and R are 8-bit, and transposed relative to ONNX's LSTM.

    X is quantised to 8 bits once, and the hidden state at every time step.
    """
    *optional, w_scale, w_zero, r_scale, r_zero = rest
    require(w.ndim == r.ndim == 3, f"W has shape {w.shape} and R {r.shape}; both must be 3-D.")
    check_codes(w, w_zero)
    check_codes(r, r_zero)
    w_scale, w_zero = _for_each_row("W_scale", w_scale, w), _for_each_row("W_zero_point", w_zero, w)
    r_scale, r_zero = _for_each_row("R_scale", r_scale, r), _for_each_row("R_zero_point", r_zero, r)

    def project(x: Value) -> Value:
        steps, batch, inputs = x.shape
        rows = quantize_dynamically(reshape(x, (steps * batch, inputs)))
        columns = (reshape(part, (w.shape[0], 1, w.shape[2])) for part in (w_scale, w_zero))
        scaled = scaled_product(rows, Quantized(w, *columns)).permute((1, 0, 2))
        return reshape(scaled, (steps, batch, *w_scale.shape))

    pair = [cast(part, FLOAT32).expand((1, *part.shape)) for part in (r_scale, r_zero)]
    # Every time step reads all of R, so first copy it into a layout with contiguous rows.
    by_rows = transposed(w), contiguous(transposed(r))
    return _layer(site, x, *by_rows, _Optional(*optional), project, concatenate(pair, 0))


@operator("ReverseSequence")
def reverse_sequence(site: Site, x: Value, lengths: Value) -> Value:
    time, batch = site.get("time_axis"), site.get("batch_axis")
    require(
        {time, batch} == {0, 1},
        f"time_axis is {time} and batch_axis is {batch}, but one must be 0 and the other 1.",
    )
    require(
        x.ndim >= 2, f"its input has shape {x.shape}, but needs both a time axis and a batch axis."
    )
    _shaped("sequence_lens", lengths, (x.shape[batch],))
    site.check_positions(lengths, x.shape[time] + 1, "sequence_lens")
    steps, ends = along(arange(x.shape[time]), time, x.ndim), along(lengths, batch, x.ndim)
    sources = where(apply("less", steps, ends), subtract(subtract(ends, 1), steps), steps)
    return take_along(x, sources.expand(x.shape), time)
