"""The cases whose kernels are counted.

Run as a program, this module compiles one case. It prints MARK before and after, so that the parent
process can pick out the compiler's output for that case.
"""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import gpuact as ga
from gpuact._check.samples import GPU_SCALE, samples

MARK = "@@ "


class Case(NamedTuple):
    function: Callable[..., Any]
    dtype: str
    # The first shape is the input's. The others are for weights, which the compiled function
    # captures.
    shapes: tuple[tuple[int, ...], ...]
    # If not 0, the first weight is quantised to this many bits.
    bits: int = 0


def _convolution(channels: int, side: int, groups: int = 1, taps: int = 3) -> Case:
    def layer(x: Any, weight: Any, bias: Any) -> Any:
        return ga.conv2d(x, weight, bias, padding=taps // 2, groups=groups, activation="relu")

    weight = (channels, channels // groups, taps, taps)
    return Case(layer, "f4", ((1, channels, side, side), weight, (channels,)))


def _attention(queries: int) -> Case:
    def attend(query: Any, key: Any, value: Any) -> Any:
        return ga.scaled_dot_product_attention(
            query, key, value, is_causal=queries > 1, enable_gqa=True
        )

    cache = (1, 8, 1024, 64)
    return Case(attend, "f4", ((1, 32, queries, 64), cache, cache))


def _layer_norm(x: Any, weight: Any, bias: Any) -> Any:
    return ga.layer_norm(x, x.shape[-1], weight, bias)


_SQUARE, _ROW = (4096, 4096), (1, 4096)
CASES = {
    "matmul_4096": Case(ga.matmul, "f4", (_SQUARE, _SQUARE)),
    "matmul_4096_f16": Case(ga.matmul, "f2", (_SQUARE, _SQUARE)),
    "matmul_1024": Case(ga.matmul, "f4", ((1024, 1024), (1024, 1024))),
    "linear_minilm": Case(ga.linear, "f4", ((128, 384), (1536, 384), (1536,))),
    "conv3x3_56": _convolution(64, 56),
    "conv3x3_7": _convolution(512, 7),
    "conv1x1_28": _convolution(256, 28, taps=1),
    "depthwise": _convolution(96, 56, groups=96),
    "matvec": Case(ga.linear, "f4", (_ROW, _SQUARE)),
    "matvec_f16": Case(ga.linear, "f2", (_ROW, _SQUARE)),
    "matvec_int4": Case(ga.linear, "f4", (_ROW, _SQUARE), bits=4),
    "matvec_int8": Case(ga.linear, "f4", (_ROW, _SQUARE), bits=8),
    "matmul_int4": Case(ga.linear, "f4", ((512, 4096), _SQUARE), bits=4),
    "matmul_int8": Case(ga.linear, "f4", ((512, 4096), _SQUARE), bits=8),
    "attention_decode": _attention(1),
    "attention_prompt": _attention(1024),
    "softmax_128": Case(ga.softmax, "f4", ((1536, 128),)),
    "softmax_49152": Case(ga.softmax, "f4", ((1, 49152),)),
    "layer_norm": Case(_layer_norm, "f4", ((512, 768), (768,), (768,))),
    "relu": Case(ga.relu, "f4", ((2**22,),)),
    "relu_f16": Case(ga.relu, "f2", ((2**22,),)),
    "bias_add": Case(lambda x, bias: x + bias, "f4", ((64, 128, 512), (512,))),
}


# These kernels are chosen only for a model's constant weights, which the tensor API cannot express.
# So their cases are taken from the samples of `gpuact report`.
_SAMPLES = {
    "model_conv3x3": "convolution, channels last",
    "model_winograd": "convolution, Winograd",
}
NAMES = [*CASES, *_SAMPLES]


def _compiler_of(case: Case) -> Callable[[], int]:
    """Makes the operands. Returns a function that compiles the case and counts its dispatches."""
    x, *tensors = (ga.tensor(np.zeros(shape, case.dtype)) for shape in case.shapes)
    weights: list[Any] = tensors
    if case.bits:
        weights[0] = ga.quantize(weights[0], bits=case.bits)
    return lambda: ga.compile(lambda x: case.function(x, *weights)).explain(x).dispatches


def _compile_sample(name: str) -> int:
    plan = samples(GPU_SCALE)[_SAMPLES[name]].call(ga.default_device()).program.plan
    return sum(map(len, plan.launches))


def compile_between_marks(name: str) -> None:
    """Prints MARK, compiles the case, then prints MARK and the number of dispatches."""
    # gpuact normally runs a kernel to test the driver's float16 conversions. Nothing can run on an
    # absent GPU, so assume that the test passed.
    device = ga.default_device()
    device._probed = device._stream.capabilities._replace(
        native_half_loads=True, native_half_stores="shader-f16" in device.wgpu.features
    )
    compile_it = _compiler_of(CASES[name]) if name in CASES else partial(_compile_sample, name)
    ga.synchronize()
    print(MARK, flush=True)
    print(f"{MARK}{compile_it()}", flush=True)


if __name__ == "__main__":
    compile_between_marks(sys.argv[1])
