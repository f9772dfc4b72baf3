"""A parsed model: steps that read and write named values, free of ONNX's protobuf classes."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from gpuact._core.sources import Sources
from gpuact._ops.node import Value


@dataclass
class Step:
    """One ONNX node, or a replacement that a rewrite made for one or more nodes.

    An optional input or output that is left out has the empty name.
    """

    op: str
    name: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    # The node's attributes, with the defaults of its operator's version filled in.
    attributes: dict[str, Any] = field(default_factory=dict)
    # The opset that the model imports; 0 for a step of our own making.
    opset: int = 0
    # The two branches of an If, or the body of a local function.
    bodies: tuple[Graph, ...] = ()
    # For an operator that ONNX defines by a function: the serialized node.
    proto: bytes = b""
    # The nodes of the model's file that this step stands for. A recognised pattern has several.
    sources: Sources = ()

    @property
    def reads(self) -> list[str]:
        captured = (name for body in self.bodies for name in body.captured)
        return [name for name in (*self.inputs, *captured) if name]

    def __str__(self) -> str:
        return f"{self.op} node {self.name!r}"


@dataclass
class Graph:
    """A model, a branch, a loop body or a function. Its steps are in running order."""

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    steps: list[Step]
    constants: dict[str, Value]
    # Names that a branch takes from the graphs around it.
    captured: tuple[str, ...] = ()
