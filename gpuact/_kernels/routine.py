"""What the kernels of routines share: accessors by index, and a budget for their loops."""

from gpuact._core.dtypes import FORMATS
from gpuact._kernels.shader import Shader
from gpuact._ops.node import Scalar, Value

# What a routine plans for one invocation. Some drivers silently stop at 65,535.
LOOP_BUDGET = 50000


def offset_of(shader: Shader, x: Value, axes: str) -> str:
    """WGSL for the offset of an element, whose indices have the names in `axes`."""
    word = shader.params.word
    terms = [f"{axis} * {word(step)}" for axis, step in zip(axes.split(), x.view.strides)]
    return " + ".join([word(x.view.offset), *terms])


def signature_of(name: str, axes: str, result: str) -> str:
    return f"{name}({', '.join(f'{axis}: u32' for axis in axes.split())}) -> {result}"


def define_reader(shader: Shader, name: str, axes: str, x: Value) -> None:
    """Generates the function `name`, which takes an index for each of `axes`."""
    if isinstance(x.node.op, Scalar):
        element = shader.params.scalar(x.node.op)
    else:
        element = f"{shader.bind(x.node)}_read({offset_of(shader, x, axes)})"
    shader.function(signature_of(name, axes, FORMATS[x.dtype].register), element)
