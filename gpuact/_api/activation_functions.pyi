# Written by tools/activation_stub.py from the catalogue. Run `make docs` instead of editing it.
from typing import Literal

from gpuact._api.clip import clip
from gpuact._api.tensor import Tensor, TensorLike

__all__ = [
    "abs",
    "atan",
    "celu",
    "clip",
    "elu",
    "erf",
    "exp",
    "gelu",
    "hardshrink",
    "hardsigmoid",
    "hardswish",
    "hardtanh",
    "leaky_relu",
    "log",
    "logsigmoid",
    "mish",
    "relu",
    "relu1",
    "relu6",
    "scaled_tanh",
    "selu",
    "sigmoid",
    "sign",
    "silu",
    "softplus",
    "softshrink",
    "softsign",
    "sqrt",
    "swish",
    "tanh",
    "tanhshrink",
    "threshold",
]

def relu(x: TensorLike, *, out: Tensor | None = None) -> Tensor:
    """Returns max(x, 0)."""

def relu1(x: TensorLike, *, out: Tensor | None = None) -> Tensor:
    """Returns clamp(x, -1, 1)."""

def relu6(x: TensorLike, *, out: Tensor | None = None) -> Tensor:
    """Returns clamp(x, 0, 6)."""

def leaky_relu(x: TensorLike, negative_slope: float = 0.01, *, out: Tensor | None = None) -> Tensor:
    """Returns x if x > 0, else negative_slope * x."""

def elu(x: TensorLike, alpha: float = 1.0, *, out: Tensor | None = None) -> Tensor:
    """Returns x if x > 0, else alpha * (exp(x) - 1)."""

def sigmoid(x: TensorLike, *, out: Tensor | None = None) -> Tensor:
    """Returns 1 / (1 + exp(-x))."""

def hardsigmoid(x: TensorLike, alpha: float = 0.16666666666666666, beta: float = 0.5, *, out: Tensor | None = None) -> Tensor:
    """Returns clamp(alpha * x + beta, 0, 1)."""

def hardswish(x: TensorLike, *, out: Tensor | None = None) -> Tensor:
    """Returns x * clamp((x + 3) / 6, 0, 1)."""

def softplus(x: TensorLike, beta: float = 1.0, threshold: float = 20.0, *, out: Tensor | None = None) -> Tensor:
    """Returns x if beta * x > threshold, else log(1 + exp(beta * x)) / beta."""

def mish(x: TensorLike, *, out: Tensor | None = None) -> Tensor:
    """Returns x * tanh(log(1 + exp(x)))."""

def tanh(x: TensorLike, *, out: Tensor | None = None) -> Tensor:
    """Returns tanh(x)."""

def scaled_tanh(x: TensorLike, a: float = 1.0, b: float = 1.0, *, out: Tensor | None = None) -> Tensor:
    """Returns a * tanh(b * x)."""

def gelu(x: TensorLike, approximate: Literal["none", "tanh"] = "none", *, out: Tensor | None = None) -> Tensor:
    """Returns x * Phi(x), with Phi the normal distribution function or its 'tanh' approximation."""

def silu(x: TensorLike, *, out: Tensor | None = None) -> Tensor:
    """Returns x * sigmoid(x)."""

def swish(x: TensorLike, alpha: float = 1.0, *, out: Tensor | None = None) -> Tensor:
    """Returns x * sigmoid(alpha * x)."""

def selu(x: TensorLike, *, out: Tensor | None = None) -> Tensor:
    """Returns 1.0507 * elu(x, alpha=1.6733)."""

def celu(x: TensorLike, alpha: float = 1.0, *, out: Tensor | None = None) -> Tensor:
    """Returns x if x > 0, else alpha * (exp(x / alpha) - 1)."""

def hardtanh(x: TensorLike, min_val: float = -1.0, max_val: float = 1.0, *, out: Tensor | None = None) -> Tensor:
    """Returns clamp(x, min_val, max_val)."""

def softsign(x: TensorLike, *, out: Tensor | None = None) -> Tensor:
    """Returns x / (1 + abs(x))."""

def logsigmoid(x: TensorLike, *, out: Tensor | None = None) -> Tensor:
    """Returns log(sigmoid(x))."""

def tanhshrink(x: TensorLike, *, out: Tensor | None = None) -> Tensor:
    """Returns x - tanh(x)."""

def hardshrink(x: TensorLike, lambd: float = 0.5, *, out: Tensor | None = None) -> Tensor:
    """Returns x if abs(x) > lambd, else 0."""

def softshrink(x: TensorLike, lambd: float = 0.5, *, out: Tensor | None = None) -> Tensor:
    """Returns x - clamp(x, -lambd, lambd)."""

def threshold(x: TensorLike, threshold: float, value: float, *, out: Tensor | None = None) -> Tensor:
    """Returns x if x > threshold, else value."""

def abs(x: TensorLike, *, out: Tensor | None = None) -> Tensor:
    """Returns abs(x)."""

def exp(x: TensorLike, *, out: Tensor | None = None) -> Tensor:
    """Returns exp(x)."""

def log(x: TensorLike, *, out: Tensor | None = None) -> Tensor:
    """Returns log(x)."""

def sqrt(x: TensorLike, *, out: Tensor | None = None) -> Tensor:
    """Returns sqrt(x)."""

def erf(x: TensorLike, *, out: Tensor | None = None) -> Tensor:
    """Returns erf(x)."""

def sign(x: TensorLike, *, out: Tensor | None = None) -> Tensor:
    """Returns -1, 0 or 1, as x is below, at or above 0."""

def atan(x: TensorLike, *, out: Tensor | None = None) -> Tensor:
    """Returns atan(x)."""
