"""The backend for `torch.compile(model, backend="gpuact")`. It supports inference only.

PyTorch finds the backend through a package entry point. For each input signature, the backend
exports the graph with PyTorch's ONNX exporter, and runs it in a gpuact `InferenceSession`.
"""

from __future__ import annotations

import logging
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import ml_dtypes
import torch

from gpuact._aten import TRANSLATIONS
from gpuact._core.cache import BoundedCache
from gpuact._core.dtypes import Array
from gpuact._core.errors import DTypeError, GradientError, ParameterError, TraceError
from gpuact.onnx import InferenceSession

__all__ = ["backend"]

_MAX_SIGNATURES = 16

# With this fast path on, nn.Transformer and nn.MultiheadAttention reach the backend as opaque CPU
# kernels. Dynamo picks the path before it calls the backend, so the switch must be set here, when
# `torch.compile` imports this module.
torch.backends.mha.set_fastpath_enabled(False)


def backend(
    graph: torch.fx.GraphModule,
    example_inputs: Sequence[Any],
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Sequence[Any]]:
    """Returns a function that runs `graph` on the default device, with CPU tensors in and out.

    Each call checks whether the model's weights have changed, by comparing them with a saved copy.
    That is the only way to detect a write through a weight's `.data`. If your weights never change,
    skip the check with `options={"frozen_weights": True}`. `mode` has no effect.
    """
    settings = dict(options or {})
    frozen = bool(settings.pop("frozen_weights", False))
    if settings:
        raise ParameterError(
            f"The gpuact backend's only option is frozen_weights. Remove {', '.join(settings)} "
            "from options."
        )
    ending = getattr(graph, "compile_subgraph_reason", None)
    if ending is not None and ending.graph_break:
        warnings.warn(
            "torch.compile split the model at a graph break, and PyTorch runs what lies between "
            "the parts. Pass fullgraph=True to see where. The cause: "
            f"{ending.reason.strip().splitlines()[0]}",
            stacklevel=2,
        )
    exports: BoundedCache[_Export] = BoundedCache(_MAX_SIGNATURES)

    def run(*args: Any) -> Sequence[Any]:
        key = tuple(map(_signature, args))
        known = exports.get(key)
        if known is not None and not frozen and not known.has_weights_of(args):
            exports.discard(key)
        results = exports.get_or_make(key, lambda: _Export(graph, args)).run(args)
        tracked = [x for x in args if isinstance(x, torch.Tensor) and x.requires_grad]
        if not (tracked and torch.is_grad_enabled()):
            return results
        refusing: Any = _RefuseBackward.apply
        return [refusing([y], *tracked) if isinstance(y, torch.Tensor) else y for y in results]

    return run


def _is_weight(arg: Any) -> bool:
    """Whether `arg` is a parameter or a buffer of the model.

    Dynamo passes both as ordinary arguments, and marks each buffer with an attribute.
    """
    return isinstance(arg, torch.nn.Parameter) or hasattr(arg, "_dynamo_static_input_type")


def _signature(arg: Any) -> Any:
    if not isinstance(arg, torch.Tensor):
        return repr(arg)
    if not arg.is_cpu:
        raise DTypeError(
            f"The gpuact backend got a tensor on {arg.device}. "
            "Call .cpu() on the model and its inputs."
        )
    return arg.shape, arg.dtype, _is_weight(arg) and id(arg)


class _Specialised(torch.nn.Module):
    """Wraps a graph for export, with its weights and non-tensor arguments fixed.

    `forward` takes the remaining tensors, and returns only tensors.
    """

    def __init__(self, graph: torch.fx.GraphModule, args: Sequence[Any]) -> None:
        super().__init__()
        self.graph, self.args = graph, args
        self.weights = {i: x.detach().clone() for i, x in enumerate(args) if _is_weight(x)}
        self.fed = [i for i, x in enumerate(args) if torch.is_tensor(x) and i not in self.weights]
        # `forward` reports what it saw through this callback. It cannot store that in an attribute,
        # because the exporter undoes any attribute writes made during tracing.
        self.on_trace: Callable[[list[Any], list[int]], None] = lambda results, written: None

    def forward(self, *inputs: torch.Tensor) -> list[torch.Tensor]:
        # An ONNX graph cannot write to its inputs. So pass it copies, and return each copy that it
        # changed as an extra output.
        copies = {i: x.clone() for i, x in [*zip(self.fed, inputs), *self.weights.items()]}
        results = list(self.graph(*(copies.get(i, arg) for i, arg in enumerate(self.args))))
        # PyTorch increments a tensor's `_version` at each write in place.
        written = [i for i, copy in copies.items() if copy._version]
        self.on_trace(results, written)
        return [y for y in results if torch.is_tensor(y)] + [copies[i] for i in written]


class _Export:
    """The graph exported for one input signature, and the session that runs it."""

    def __init__(self, graph: torch.fx.GraphModule, args: Sequence[Any]) -> None:
        with torch.inference_mode(False), torch.no_grad():
            module = _Specialised(graph, args).eval()
            module.on_trace = self._note_results
            self._names = {i: f"input_{i}" for i in module.fed}
            model = _to_onnx(module, {self._names[i]: args[i].clone() for i in module.fed})
        if any(i in module.weights for i in self._written):
            raise TraceError(
                "The model writes to its own parameters or buffers, as a batch norm does in "
                "training. The gpuact backend is for inference: call model.eval()."
            )
        self._weights = module.weights
        # The cache key holds each weight's `id`. Keep the weights alive, so that Python cannot
        # reuse those ids for other tensors.
        self._originals = [args[i] for i in self._weights]
        self._session = InferenceSession(model)

    def _note_results(self, results: list[Any], written: list[int]) -> None:
        self._results = [torch.Tensor if torch.is_tensor(y) else y for y in results]
        self._written = written

    def has_weights_of(self, args: Sequence[Any]) -> bool:
        return all(torch.equal(_bits(x), _bits(args[i])) for i, x in self._weights.items())

    def run(self, args: Sequence[Any]) -> list[Any]:
        feeds = {name: _to_numpy(args[i]) for i, name in self._names.items()}
        outputs = map(_from_numpy, self._session.run(None, feeds))
        results = [next(outputs) if y is torch.Tensor else y for y in self._results]
        for i, changed in zip(self._written, outputs):
            args[i].copy_(changed)
        return results


def _to_numpy(x: torch.Tensor) -> Array:
    """Converts a tensor to an array. `.numpy()` rejects bfloat16, so its bits pass as int16."""
    is_bfloat16 = x.dtype == torch.bfloat16
    array: Array = (_bits(x.detach()) if is_bfloat16 else x).numpy(force=True)
    return array.view(ml_dtypes.bfloat16) if is_bfloat16 else array


def _from_numpy(array: Array) -> torch.Tensor:
    if array.dtype == ml_dtypes.bfloat16:
        return torch.from_numpy(array.view("int16")).view(torch.bfloat16)
    return torch.from_numpy(array)


def _bits(x: torch.Tensor) -> torch.Tensor:
    """Views `x` as integers, so that a comparison is bitwise and a NaN equals itself."""
    integers = {2: torch.int16, 4: torch.int32, 8: torch.int64}
    return x.view(integers.get(x.element_size(), torch.uint8))


def _to_onnx(module: torch.nn.Module, inputs: dict[str, torch.Tensor]) -> bytes:
    try:
        with _quiet_exporter():
            program = torch.onnx.export(
                module,
                tuple(inputs.values()),
                input_names=list(inputs),
                verbose=False,
                custom_translation_table=TRANSLATIONS,
            )
    except torch.onnx.OnnxExporterError as error:
        cause: BaseException = error
        while cause.__cause__ is not None:
            cause = cause.__cause__
        summary = str(cause).strip().partition("\n")[0]
        raise TraceError(
            f"PyTorch cannot export this graph to ONNX, so gpuact cannot run it: {summary} "
            "Move that op out of the compiled function."
        ) from error
    assert program is not None
    model: bytes = program.model_proto.SerializeToString()
    return model


@contextmanager
def _quiet_exporter() -> Iterator[None]:
    """Hides exporter warnings that do not concern our users, such as a missing torchvision."""
    with ExitStack() as restoring, warnings.catch_warnings(action="ignore"):
        for logger in map(logging.getLogger, ("torch.onnx", "onnxscript", "onnx_ir")):
            restoring.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.ERROR)
        yield


class _RefuseBackward(torch.autograd.Function):
    """Passes a result through unchanged, and raises if a backward pass reaches it.

    Otherwise, training would continue silently without this graph's gradients.
    """

    @staticmethod
    def forward(ctx: Any, result: list[torch.Tensor], *tracked: torch.Tensor) -> torch.Tensor:
        return result[0]

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        raise GradientError("The gpuact backend is for inference. Train the uncompiled model.")
