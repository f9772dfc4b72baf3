"""The implementation of `ga.define_activation`.

It checks a user's WGSL expression, wraps it in a function, and rewrites the compiler's errors so
that they point into the user's own text.
"""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

from gpuact._core.errors import DTypeError, ParameterError, ShaderError
from gpuact._core.linker import link
from gpuact._kernels.export import check_identifier
from gpuact._ops.function import Signature, in_float32
from gpuact._ops.pointwise import Activate
from gpuact._runtime.device import default_device

MAX_EXPRESSION_LENGTH = 16384
# The WGSL compiler recurses on nested brackets and on chains of operators. Too many of either crash
# the process.
_MAX_OPERATORS = 400
_MAX_DEPTH = 32
# Matches an operator, a subscript or a member access such as `.x`, but not a decimal point.
_OPERATOR = re.compile(r"[-+*/%&|^<>=!~[]|(?<!\d)\.(?!\d)|\.(?=[xyzwrgba])")
# Every line break that WGSL recognises, other than a plain \n. Each of them ends a `//` comment.
_LINE_BREAK = re.compile("\r\n|[\v\f\r\x85\u2028\u2029]")
_SURROGATE = re.compile("[\ud800-\udfff]")
# Users may not redefine these names, which were built in at the first release. Built-in names added
# since then are not reserved, because an existing program or pickle may already use one for its own
# activation.
_RESERVED_NAMES = frozenset(
    """abs celu clip elu erf exp geglu gelu glu hardshrink hardsigmoid hardswish hardtanh leaky_relu
    log log_softmax logsigmoid mish prelu relu relu1 relu6 scaled_tanh selu sigmoid sign silu
    softmax softplus softshrink softsign sqrt swiglu swish tanh tanhshrink threshold""".split()  # noqa: SIM905
)


@dataclass(frozen=True)
class Definition:
    """A user's activation: WGSL expressions for its value and slope, and its default parameters."""

    name: str
    value: str
    slope: str | None
    defaults: tuple[tuple[str, float], ...]

    @property
    def signature(self) -> Signature:
        return Signature(self.name, dict(self.defaults))

    @property
    def stem(self) -> str:
        """The prefix of this activation's WGSL function names.

        It is a hash of the code, so two definitions with the same name can be fused into one kernel
        without a clash.
        """
        text = repr((self.value, self.slope, [key for key, _ in self.defaults]))
        return f"custom_{hashlib.sha256(text.encode()).hexdigest()[:12]}"

    def as_arguments(self) -> tuple[str, str | None, dict[str, float]]:
        return self.value, self.slope, dict(self.defaults)

    def function(self, suffix: str, expression: str) -> str:
        """Wraps `expression` in a WGSL function.

        The expression starts on a new line, so the columns in a compiler error match the user's
        text.
        """
        params = "".join(f", {key}: f32" for key, _ in self.defaults)
        code = _without_comments(expression)
        return f"fn {self.stem}_{suffix}(x: f32{params}) -> f32 {{ return (\n{code}\n);\n}}"

    def op(self, params: Mapping[str, float]) -> Activate:
        parts = {"value": self.value, "slope": self.slope}
        source = "\n\n".join(self.function(key, text) for key, text in parts.items() if text)
        arguments = in_float32(params[key] for key, _ in self.defaults)
        has_slope = self.slope is not None
        return Activate(self.name, f"{self.stem}_value", arguments, source, has_slope=has_slope)


definitions: dict[str, Definition] = {}


def define(name: str, value: str, slope: str | None, defaults: Mapping[str, float]) -> Definition:
    """Returns a `Definition`, after making every check that needs no WGSL compiler."""
    if not isinstance(name, str) or not name.isidentifier():
        raise ParameterError(f"define_activation: the name {name!r} must be an identifier.")
    if name in _RESERVED_NAMES:
        raise ParameterError(f"define_activation: {name!r} is built in. Pick another name.")
    for key in defaults:
        check_identifier(f"{name}: the parameter", key)
    for argument, text in (("wgsl", value), ("grad", "0" if slope is None else slope)):
        _check_expression(f"{name}: {argument}", text)
    resolved = Signature(name, defaults).resolve()
    return Definition(name, value, slope, resolved)


def _without_comments(text: str) -> str:
    """Replaces comments with spaces, and every kind of line break with a newline.

    An unterminated comment is kept. Our checks and the compiler both read the result, so they
    cannot disagree about which parts are code.
    """
    text = "\n".join([*_lines(text), ""])
    code, closer, depth, start, position = list(text), "", 0, 0, 0
    while position < len(text):
        pair, step = text[position : position + 2], 1
        if not depth and pair in ("//", "/*"):
            closer, depth, start, step = "\n" if pair == "//" else "*/", 1, position, 2
        elif depth and (closer, pair) == ("*/", "/*"):
            # WGSL's block comments nest.
            depth, step = depth + 1, 2
        elif depth and pair.startswith(closer):
            depth, step = depth - 1, len(closer)
            if not depth:
                code[start : position + step] = re.sub(".", " ", text[start : position + step])
        position += step
    return "".join(code[:-1])


def _check_expression(label: str, text: Any) -> None:
    if not isinstance(text, str):
        raise DTypeError(f"{label} must be a string of WGSL, not {type(text).__name__}.")
    if _SURROGATE.search(text):
        raise ShaderError(
            f"{label} is not valid Unicode: it has a lone surrogate. Remove that character."
        )
    code = _without_comments(text[:MAX_EXPRESSION_LENGTH])
    depth = max(accumulate((mark in "([") - (mark in ")]") for mark in code), default=0)
    operators = len(_OPERATOR.findall(code))
    if len(text) > MAX_EXPRESSION_LENGTH or operators > _MAX_OPERATORS or depth > _MAX_DEPTH:
        raise ShaderError(
            f"{label} is too complex. It may have at most {MAX_EXPRESSION_LENGTH:,} characters, "
            f"{_MAX_OPERATORS} operators, and brackets nested {_MAX_DEPTH} deep. Split it into "
            "several activations; ga.compile fuses them again."
        )
    stray = re.search(r"[;{}@\0]|/\*|\A\s*\Z", code)
    if stray:
        line, before = code.count("\n", 0, stray.start()), code[: stray.start()].rpartition("\n")[2]
        problem = "this must be one expression in x, such as x * max(x, 0.0), with no statements"
        raise ShaderError(_pointing_at(label, text, line, len(before), problem))


def validate(definition: Definition) -> None:
    """Compiles each expression on the default device, so that errors are raised at definition."""
    for argument, text in (("wgsl", definition.value), ("grad", definition.slope)):
        if text is None:
            continue
        try:
            default_device()._stream.pipelines.validate(link(definition.function("value", text)))
        except ShaderError as error:
            raise ShaderError(
                _located(f"{definition.name}: {argument}", text, str(error))
            ) from None


def _located(label: str, text: str, report: str) -> str:
    """Rewrites the compiler's `report` to give a line and column in the user's `text`."""
    said = re.findall(r"(?:error: |^\s*= )(.+)", report, re.MULTILINE)
    problem = "; ".join(dict.fromkeys(part.strip() for part in said if part.strip())) or report
    # The compiler counts from 1, and its first line is the header of the wrapping function.
    places = [(int(line) - 2, int(col) - 1) for line, col in re.findall(r":(\d+):(\d+)", report)]
    lines = _lines(text)
    line, column = places[-1] if places else (-1, 0)
    if line < 0:
        line, column = 0, 0
    elif line >= len(lines):
        line, column = len(lines) - 1, len(lines[-1])
    return _pointing_at(label, text, line, column, re.sub(r"custom_\w+", "activation", problem))


def _lines(text: str) -> list[str]:
    return _LINE_BREAK.sub("\n", text).split("\n")


def _pointing_at(label: str, text: str, line: int, column: int, problem: str) -> str:
    shown = _lines(text)[line].replace("\t", " ")
    return f"{label}, line {line + 1}, column {column + 1}: {problem}\n  {shown}\n  {' ' * column}^"
