"""Helpers for routines: the ops, such as FFT and LSTM, whose kernels fuse with no other op."""

from gpuact._core.dtypes import FORMATS
from gpuact._kernels.shader import Shader
from gpuact._ops.node import Scalar, Value

# The most loop iterations that one invocation of a routine may run. Some drivers silently exit an
# invocation's loops once they have run 65,535 iterations in total.
LOOP_BUDGET = 50000


def offset_of(shader: Shader, x: Value, axes: str) -> str:
    """WGSL for the offset of an element of `x`. `axes` names its indices, as in "row column"."""
    word = shader.params.word
    terms = [f"{axis} * {word(step)}" for axis, step in zip(axes.split(), x.view.strides)]
    return " + ".join([word(x.view.offset), *terms])


def signature_of(name: str, axes: str, result: str) -> str:
    return f"{name}({', '.join(f'{axis}: u32' for axis in axes.split())}) -> {result}"


def define_reader(shader: Shader, name: str, axes: str, x: Value) -> None:
    """Generate the WGSL function `name`, which reads `x` and takes one index per name in `axes`."""
    if isinstance(x.node.op, Scalar):
        element = shader.params.scalar(x.node.op)
    else:
        element = f"{shader.bind(x.node)}_read({offset_of(shader, x, axes)})"
    shader.function(signature_of(name, axes, FORMATS[x.dtype].register), element)
