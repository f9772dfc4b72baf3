"""ONNX's operators, as compositions of our ops. Importing a module enters its own in the table."""

from gpuact._core.errors import UnsupportedError
from gpuact._graph.steps.graph import Step
from gpuact._onnx.operators import (  # noqa: F401
    activations,
    arithmetic,
    attention,
    gathers,
    generators,
    norms,
    products,
    quantized,
    reductions,
    resize,
    rotary,
    views,
    windows,
)
from gpuact._onnx.operators.site import OPERATORS, Site
from gpuact._onnx.schemas import signature
from gpuact._onnx.tensors import dtype_of

__all__ = ["BY_FUNCTION_BODY", "OPERATORS", "Site", "check_supported"]

# These run as the functions by which ONNX defines them: Attention only where it cannot be fused.
BY_FUNCTION_BODY = frozenset(
    {
        "Attention",
        "BlackmanWindow",
        "CenterCropPad",
        "GeGLU",
        "HammingWindow",
        "HannWindow",
        "NegativeLogLikelihoodLoss",
        "SoftmaxCrossEntropyLoss",
    }
)


# For ONNX Runtime's operators: the attributes that must keep their defaults, and the positions of
# the inputs and the outputs that must be left out.
_PLAIN_FORMS: dict[str, tuple[tuple[str, ...], tuple[int, ...], tuple[int, ...]]] = {
    "com.microsoft.GroupQueryAttention": (
        ("k_quant_type", "v_quant_type", "sliding_window_cache"),
        (12, 13, 16),
        (3,),
    ),
    "com.microsoft.MatMulNBits": (("weight_prepacked",), (), ()),
    "com.microsoft.MultiHeadAttention": ((), (8, 9), (3,)),
    "com.microsoft.RotaryEmbedding": (("is_packed_batching",), (), ()),
}


def check_supported(step: Step) -> None:
    """Refuses at load the forms of a known operator that we do not run."""
    for key in ("to", "dtype", "softmax_precision"):
        if key in step.attributes:
            dtype_of(step.attributes[key])
    if step.op == "MaxPool" and any(step.outputs[1:]):
        raise UnsupportedError("the Indices output is not supported")
    if step.op == "BatchNormalization" and step.opset < 14 and any(step.outputs[1:]):
        raise UnsupportedError("training before opset 14 is not supported")
    if step.op in _PLAIN_FORMS:
        _check_plain_form(step)


def _check_plain_form(step: Step) -> None:
    known = signature(step.op, step.opset)
    attributes, inputs, outputs = _PLAIN_FORMS[step.op]
    used = [name for name in attributes if step.attributes[name] != known.defaults[name]]
    used += [known.parameters[n].name for n in inputs if any(step.inputs[n : n + 1])]
    used += ["the output of scores" for n in outputs if any(step.outputs[n : n + 1])]
    if used:
        raise UnsupportedError(f"{used[0]} is not supported")
