"""ONNX's operators, as compositions of our ops. Importing a module enters its own in the table."""

from gpuact._core.errors import UnsupportedError
from gpuact._graph.steps.graph import Step
from gpuact._onnx.operators import (  # noqa: F401
    activations,
    arithmetic,
    gathers,
    generators,
    norms,
    products,
    reductions,
    resize,
    views,
    windows,
)
from gpuact._onnx.operators.site import OPERATORS, Site
from gpuact._onnx.tensors import dtype_of

__all__ = ["BY_FUNCTION_BODY", "OPERATORS", "Site", "check_supported"]

# These run as the functions by which ONNX defines them.
BY_FUNCTION_BODY = frozenset(
    {
        "Attention",
        "BlackmanWindow",
        "CenterCropPad",
        "GeGLU",
        "HammingWindow",
        "HannWindow",
        "NegativeLogLikelihoodLoss",
        "RotaryEmbedding",
        "SoftmaxCrossEntropyLoss",
    }
)


def check_supported(step: Step) -> None:
    """Refuses at load the forms of a known operator that we do not run."""
    for key in ("to", "dtype", "softmax_precision"):
        if key in step.attributes:
            dtype_of(step.attributes[key])
    if step.op == "MaxPool" and any(step.outputs[1:]):
        raise UnsupportedError("the Indices output is not supported")
    if step.op == "BatchNormalization" and step.opset < 14 and any(step.outputs[1:]):
        raise UnsupportedError("training before opset 14 is not supported")
