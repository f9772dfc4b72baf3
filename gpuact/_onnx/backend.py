"""The `onnx.backend` interface, through which ONNX's own test suite runs models on gpuact."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, TypeProto, defs, helper
from onnx.backend import base

from gpuact._onnx.errors import FeedError, short_list
from gpuact._onnx.session import InferenceSession


class BackendRep(base.BackendRep):
    def __init__(self, session: InferenceSession) -> None:
        self._session = session
        self._outputs = base.namedtupledict("Outputs", [x.name for x in session.get_outputs()])

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Runs the model. `inputs` is a dict, a list in the model's input order, or one array."""
        if not isinstance(inputs, Mapping):
            names = [x.name for x in self._session.get_inputs()]
            arrays = inputs if isinstance(inputs, list | tuple) else [inputs]
            if len(arrays) != len(names):
                raise FeedError(
                    f"the model's inputs are {short_list(names)}, but {len(arrays)} arrays were "
                    "passed. Pass one array for each input."
                )
            inputs = dict(zip(names, arrays))
        return self._outputs(*self._session.run(None, inputs))


class Backend(base.Backend):
    """An `onnx.backend.base.Backend` that runs models on gpuact.

    The only device name that it supports is "CPU", because inputs and outputs are NumPy arrays. The
    model itself runs on gpuact's default device.
    """

    @classmethod
    def prepare(cls, model: ModelProto, device: str = "CPU", **kwargs: Any) -> BackendRep:
        """Loads the model, and returns an object whose `run(inputs)` runs it."""
        return BackendRep(InferenceSession(model))

    @classmethod
    def run_node(
        cls,
        node: NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Any = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """Runs one node on `inputs`, as a model of its own, and returns its outputs."""
        names = [name for name in node.input if name]
        given = inputs if isinstance(inputs, Mapping) else dict(zip(names, inputs))
        feeds = {name: np.asarray(array) for name, array in given.items()}
        declared = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in feeds.items()
        ]
        outputs = [helper.make_value_info(name, TypeProto()) for name in node.output if name]
        opset = helper.make_opsetid("", kwargs.get("opset_version", defs.onnx_opset_version()))
        graph = helper.make_graph([node], "node", declared, outputs)
        return cls.prepare(helper.make_model(graph, opset_imports=[opset])).run(feeds)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        """Returns whether `device` is "CPU", the only name that this backend takes."""
        return device.partition(":")[0] == "CPU"
