"""ONNX's operators, as compositions of our ops. Importing a module enters its own in the table."""

from gpuact._graph.steps.graph import Step
from gpuact._onnx.operators import (  # noqa: F401
    activations,
    arithmetic,
    attention,
    casts,
    detection,
    encoders,
    fused,
    gathers,
    generators,
    integer_layers,
    linear_attention,
    loops,
    norms,
    products,
    qlinear,
    quantize,
    quantized,
    random,
    recurrent,
    reductions,
    resize,
    rotary,
    scatters,
    selection,
    sequences,
    signal,
    views,
    windows,
)
from gpuact._onnx.operators.site import FORM_CHECKS, OPERATORS, Site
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
        "Pack",
        "SoftmaxCrossEntropyLoss",
        "Unpack",
    }
)


def check_supported(step: Step) -> None:
    """Refuses at load the forms of a known operator that we do not run."""
    for key in ("to", "dtype", "softmax_precision"):
        if key in step.attributes:
            dtype_of(step.attributes[key])
    if step.op in FORM_CHECKS:
        FORM_CHECKS[step.op](step)
