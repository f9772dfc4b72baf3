"""Checks results against the model's declared outputs, and writes them to bound buffers."""

from collections.abc import Sequence

from gpuact._core.errors import UnsupportedError
from gpuact._onnx.errors import FeedError, require
from gpuact._onnx.ports import Port, computed_in
from gpuact._onnx.values import ABSENT, AnyValue, SequenceValue, describe
from gpuact._ops.movement import Write, store
from gpuact._ops.node import Node, Value
from gpuact._ops.subscript import require_writable


def check_output(port: Port, result: AnyValue, stays_on_device: bool) -> None:
    if stays_on_device and not isinstance(result, Value):
        raise UnsupportedError(
            f"output {port.name!r} is {describe(result)}, and only a tensor can stay on the "
            "device. Get this output with session.run instead."
        )
    if port.dtype is not None and result is not ABSENT:
        is_sequence = isinstance(result, SequenceValue)
        require(
            (computed_in(port.dtype), port.is_sequence) == (result.dtype, is_sequence),
            f"output {port.name!r} is declared as "
            f"{'a sequence' if port.is_sequence else 'a tensor'} of {port.dtype}, but the model "
            f"computes {describe(result)}.",
        )


def outputs_and_updates(
    results: Sequence[tuple[str, AnyValue]], targets: Sequence[Value | None]
) -> tuple[list[AnyValue], list[Node]]:
    """Separates the results that need new buffers from the results that are bound to a target.

    A target is the tensor that the caller bound to an output, or None. Returns the results that
    have no target, and one node for each bound buffer: that buffer after its results are written.
    """
    outputs = []
    updates: dict[Node, Node] = {}
    for (name, result), target in zip(results, targets):
        if target is None:
            outputs.append(result)
            continue
        assert isinstance(result, Value)
        if (target.shape, target.dtype) != (result.shape, result.dtype):
            raise FeedError(
                f"output {name!r} is {result.dtype} {result.shape}, but is bound to a value of "
                f"{target.dtype} {target.shape}. Bind a value that matches, or call "
                "bind_output(name) to get a new value at each run."
            )
        require_writable(target.view)
        before = updates.get(target.node, target.node)
        # A result that is already a write into its own target, such as a KV cache, needs no copy.
        is_update = isinstance(result.node.op, Write) and result.node.inputs[0].node is before
        is_in_place = is_update and result.view == target.view
        updates[target.node] = result.node if is_in_place else store(before, target.view, result)
    return outputs, [node for node in updates.values() if node.inputs]
