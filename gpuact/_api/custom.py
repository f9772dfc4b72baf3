"""Users' own activations: from a WGSL expression to an op, and from its errors to their text."""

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
# The compiler recurses on brackets and on runs of operators, until the process crashes.
_MAX_OPERATORS = 400
_MAX_DEPTH = 32
_OPERATOR = re.compile(r"[-+*/%&|^<>=!~[]|(?<!\d)\.(?!\d)|\.(?=[xyzwrgba])")
# All that WGSL takes for the end of a line, and so of a comment.
_LINE_BREAK = re.compile("\r\n|[\v\f\r\x85\u2028\u2029]")
_SURROGATE = re.compile("[\ud800-\udfff]")
# The built-in names of the first release. Later ones stay free to define, because a program or a
# pickle may already use such a name for an activation of its own.
_RESERVED_NAMES = frozenset(
    """abs celu clip elu erf exp geglu gelu glu hardshrink hardsigmoid hardswish hardtanh leaky_relu
    log log_softmax logsigmoid mish prelu relu relu1 relu6 scaled_tanh selu sigmoid sign silu
    softmax softplus softshrink softsign sqrt swiglu swish tanh tanhshrink threshold""".split()  # noqa: SIM905
)


@dataclass(frozen=True)
class Definition:
    name: str
    value: str
    slope: str | None
    defaults: tuple[tuple[str, float], ...]

    @property
    def signature(self) -> Signature:
        return Signature(self.name, dict(self.defaults))

    @property
    def stem(self) -> str:
        """Named for its text, so that two definitions of one name can share a kernel."""
        text = repr((self.value, self.slope, [key for key, _ in self.defaults]))
        return f"custom_{hashlib.sha256(text.encode()).hexdigest()[:12]}"

    def as_arguments(self) -> tuple[str, str | None, dict[str, float]]:
        return self.value, self.slope, dict(self.defaults)

    def function(self, suffix: str, expression: str) -> str:
        """The expression has lines of its own, so that the compiler's columns are the user's."""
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
    """Check all that can be checked without a compiler."""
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
    """With spaces for comments, and \\n for every line break. A comment that never ends is kept.

    The guards and the compiler both get this text, so they cannot disagree on what is code.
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
        raise ShaderError(f"{label} is not valid Unicode: it has a lone surrogate. Remove that.")
    code = _without_comments(text[:MAX_EXPRESSION_LENGTH])
    depth = max(accumulate((mark in "([") - (mark in ")]") for mark in code), default=0)
    operators = len(_OPERATOR.findall(code))
    if len(text) > MAX_EXPRESSION_LENGTH or operators > _MAX_OPERATORS or depth > _MAX_DEPTH:
        raise ShaderError(
            f"{label} may have {MAX_EXPRESSION_LENGTH:,} characters, {_MAX_OPERATORS} operators "
            f"and brackets {_MAX_DEPTH} deep. Split it into several activations; ga.compile "
            "fuses them again."
        )
    stray = re.search(r"[;{}@\0]|/\*|\A\s*\Z", code)
    if stray:
        line, before = code.count("\n", 0, stray.start()), code[: stray.start()].rpartition("\n")[2]
        problem = "this must be one expression in x, such as x * max(x, 0.0), with no statements"
        raise ShaderError(_pointing_at(label, text, line, len(before), problem))


def validate(definition: Definition) -> None:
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
    """The compiler's report, with its place moved from our wrapper to the user's text."""
    said = re.findall(r"(?:error: |^\s*= )(.+)", report, re.MULTILINE)
    problem = "; ".join(dict.fromkeys(part.strip() for part in said if part.strip())) or report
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
