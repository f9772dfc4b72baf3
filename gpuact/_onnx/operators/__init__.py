"""ONNX's operators, each written with gpuact's ops. Importing a module registers its operators."""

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

# These operators run as the function bodies by which ONNX defines them. Attention has its own
# implementation too, and uses the function body only for nodes that its kernel cannot run.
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
    """Raises at load time if gpuact knows the node's operator, but not its types or attributes."""
    # These attributes name an element type. `dtype_of` raises if that type is not supported.
    for key in ("to", "dtype", "softmax_precision"):
        if key in step.attributes:
            dtype_of(step.attributes[key])
    if step.op in FORM_CHECKS:
        FORM_CHECKS[step.op](step)
