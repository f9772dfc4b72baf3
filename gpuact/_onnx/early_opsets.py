"""Rewrites the attributes of nodes from opsets 1 to 5 into the form that later opsets use."""

from onnx import TensorProto

from gpuact._graph.steps.graph import Step
from gpuact._onnx.errors import require

_LAST = 5


def respell_attributes(step: Step) -> None:
    attributes = step.attributes
    if step.opset > _LAST:
        return
    if step.op == "Cast":
        name = attributes["to"].upper()
        codes = dict(TensorProto.DataType.items())
        require(name in codes, f"its attribute 'to' is {name!r}, which is not an ONNX type.")
        attributes["to"] = codes[name]
    elif step.op == "Concat":
        attributes.setdefault("axis", 1)
    elif step.op == "Pad" and "paddings" in attributes:
        attributes["pads"] = attributes.pop("paddings")
    elif step.op == "LpPool":
        require("kernel_shape" in attributes, "it lacks the attribute kernel_shape.")
    elif step.op == "GRU" and attributes["direction"] == "foward":
        # ONNX's schema really does misspell this default.
        attributes["direction"] = "forward"
