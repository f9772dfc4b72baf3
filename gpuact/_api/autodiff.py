"""`ga.vjp`, `ga.grad` and `ga.value_and_grad`.

Each traces the user's function into a graph, adds the nodes of the backward pass, and runs the
graph. Inside another trace, such as that of `ga.compile`, they add their nodes to the outer graph
and run nothing.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

from gpuact._api.compile import device_among, is_array
from gpuact._api.signature import public
from gpuact._api.tensor import Tensor, tensor
from gpuact._api.trace import Trace, active, tracing
from gpuact._api.tree import flatten, rebuild
from gpuact._core.dtypes import is_float
from gpuact._core.errors import DTypeError, GradientError, ParameterError, ShapeError, TraceError
from gpuact._core.view import inverse_order
from gpuact._engine.program import Handle
from gpuact._graph.autodiff import gradients, residuals
from gpuact._graph.rewrite import substitute
from gpuact._ops.indexing import as_ints
from gpuact._ops.node import Value, full, placeholder
from gpuact._ops.pointwise import clone
from gpuact._runtime.device import Device, default_device


def _as_tensors(tree: Any, device: Device | None = None) -> tuple[Any, list[Tensor]]:
    """Converts the leaves of `tree` to tensors, and returns its structure and those tensors.

    A list of plain numbers becomes one tensor. Other lists, tuples and dicts are containers.
    """

    def convert(item: Any) -> Any:
        leaves: list[Any] = []
        flatten(item, leaves)
        numeric = isinstance(item, list) and leaves and not any(map(is_array, leaves))
        if isinstance(item, Tensor):
            return item
        if numeric or not isinstance(item, tuple | list | dict):
            return tensor(item, device=device)
        parts = list(item.values() if isinstance(item, dict) else item)
        shell = (type(item), tuple(item) if isinstance(item, dict) else None, (None,) * len(parts))
        return rebuild(shell, map(convert, parts))

    tensors: list[Tensor] = []
    return flatten(convert(tree), tensors), tensors


class _Forward:
    """The traced forward pass of a function that is being differentiated.

    The function is called once with stand-ins: tensors that refer to graph nodes and hold no data.
    """

    def __init__(self, trace: Trace, function: Callable[..., Any], args: Sequence[Any]) -> None:
        self.arg_structure, given = _as_tensors(tuple(args), trace.device)
        for x in given:
            if not is_float(x.dtype):
                raise DTypeError(
                    f"An argument to differentiate is {x.dtype}, but only floats have gradients. "
                    "Convert it with .astype('float32')."
                )
        # Clone each argument, so that it has its own node to collect a gradient. The original may
        # share its storage with another argument, or with a tensor that the function captures.
        self.args = [clone(trace.value_of(x._storage, x._view)) for x in given]
        self.device = trace.device or default_device()
        stand_ins = (Tensor(*trace.handle_of(value, self.device)) for value in self.args)
        results: list[Any] = []
        outer = trace.varying
        try:
            trace.varying = [*outer, *(arg.node for arg in self.args)]
            with tracing(trace):
                returned = function(*rebuild(self.arg_structure, stand_ins))
        finally:
            trace.varying = outer
        if trace.refused_read:
            raise trace.refused_read
        self.structure: Any = flatten(returned, results)
        if not all(isinstance(result, Tensor) for result in results):
            raise DTypeError(
                "A function that is differentiated must return tensors. A Python float or a NumPy "
                "array carries no gradient, so compute the result with gpuact's functions, "
                "without .item() or .numpy()."
            )
        self.outputs = [trace.value_of(x._storage, x._view) for x in results]

    def backward(self, seeds: Sequence[Value]) -> list[Value]:
        """Returns the gradient of each argument, given `seeds`, the gradients of the outputs."""
        found = gradients(self.outputs, seeds, [arg.node for arg in self.args])
        # A node's axes are in memory order. Permute each gradient back to its argument's order.
        orders = (inverse_order(arg.view.memory_order()) for arg in self.args)
        # Clone each gradient, because the caller may write to it. The original may be a broadcast
        # view, or be shared by two arguments.
        return [clone(grad.permute(order)) for grad, order in zip(found, orders)]

    def slopes(self) -> list[Value]:
        """Returns the gradient of each argument, for a function whose only output is a scalar."""
        return self.backward([full(self.outputs[0].shape, 1, self.outputs[0].dtype)])

    def seeds(self, grad: Any) -> list[Tensor]:
        """Converts a pullback's argument to one tensor for each output, and checks the shapes."""
        _, given = _as_tensors(grad, self.device)
        # A dict may list its keys in another order than the function's result did.
        if isinstance(grad, dict) and self.structure and set(grad) == set(self.structure[1] or ()):
            _, given = _as_tensors({key: grad[key] for key in self.structure[1]}, self.device)
        shapes, wanted = [x.shape for x in given], [x.shape for x in self.outputs]
        if shapes != wanted:
            raise ShapeError(
                f"pullback: got gradients of shapes {shapes}, for outputs of shapes {wanted}. Pass "
                "one gradient for each output, with the same shape as that output."
            )
        return given

    def as_gradients(self, handles: Sequence[Handle]) -> tuple[Any, ...]:
        return tuple(rebuild(self.arg_structure, (Tensor(*handle) for handle in handles)))


def _open_trace(args: Any) -> Trace:
    """Returns this thread's active trace, or a new trace if there is none."""
    leaves: list[Any] = []
    flatten(args, leaves)
    return active.trace or Trace(device_among(leaves), concrete=True)


def _finish(trace: Trace, values: Sequence[Value], device: Device) -> list[Handle]:
    """Returns a tensor handle for each of `values`.

    If `trace` belongs to an outer function that is still being traced, the handles are stand-ins.
    Otherwise the graph runs, and the handles hold its results.
    """
    if active.trace is trace:
        return [trace.handle_of(value, device) for value in values]
    return trace.evaluate(values, device, list(trace.writes().values()))


@public
def vjp(function: Callable[..., Any], *args: Any) -> tuple[Any, Callable[[Any], tuple[Any, ...]]]:
    """Calls `function(*args)`, and returns `(result, pullback)` for vector-Jacobian products.

    `pullback(grad)` takes the gradient of the result, and returns a tuple with the gradient of each
    argument.

    >>> y, pullback = ga.vjp(ga.relu, ga.tensor([-1.0, 2.0]))
    >>> pullback(ga.tensor([5.0, 5.0]))[0].numpy()
    array([0., 5.], dtype=float32)
    """
    if not callable(function):
        raise DTypeError(f"vjp takes a function, not {type(function).__name__}.")
    outer, trace = active.trace, _open_trace(args)
    forward = _Forward(trace, function, args)
    # Outside a trace, the pullback runs as a separate graph. So compute and save the values of the
    # forward pass that it will read.
    needed = []
    if outer is None:
        seeds = [placeholder(x.shape, x.dtype) for x in forward.outputs]
        needed = residuals(forward.outputs, forward.backward(seeds))
    # Take the versions before the graph runs, so that the function's own writes count as changes.
    before = {storage: storage.version for storage in trace.sources.values()}
    handles = _finish(trace, [*forward.outputs, *(n.value for n in needed)], forward.device)
    count = len(forward.outputs)
    saved = [(n, x, before.get(x, x.version)) for n, (x, _) in zip(needed, handles[count:])]

    def pullback(grad: Any) -> tuple[Any, ...]:
        if outer is not None and active.trace is not outer:
            raise TraceError(
                "This pullback was made inside a function that ga.compile or ga.grad traced, and "
                "is valid only there. Call it inside that function."
            )
        if any(storage.version != version for _, storage, version in saved):
            raise GradientError(
                "A tensor that this gradient needs has been overwritten since ga.vjp ran. Call "
                "the pullback before the write, or write to a .clone() of the tensor."
            )
        trace = active.trace or Trace(forward.device, concrete=True)
        # Under `ga.compile`, the check above runs only during tracing. A later write to a tensor
        # in `trace.folded` discards the trace, so that the check runs again.
        trace.folded.update(storage for _, storage, _ in saved)
        found = forward.backward([trace.value_of(x._storage, x._view) for x in forward.seeds(grad)])
        if saved:
            kept = {node: trace.value_of(x, node.value.view).node for node, x, _ in saved}
            found = substitute(found, kept)
        return forward.as_gradients(_finish(trace, found, forward.device))

    return rebuild(forward.structure, (Tensor(*x) for x in handles[:count])), pullback


class _Gradient:
    """The function that `ga.grad` returns.

    It is a class, not a closure, so that it can be pickled whenever the wrapped function can.
    """

    _label = "grad"

    def __init__(self, function: Callable[..., Any], argnums: int | Sequence[int]) -> None:
        if not callable(function):
            raise DTypeError(f"{self._label} takes a function, not {type(function).__name__}.")
        functools.update_wrapper(self, function, updated=())
        self._function = function
        self._argnums = as_ints(self._label, "argnums", argnums)
        self._many = isinstance(argnums, Sequence)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        trace = _open_trace((args, kwargs))
        forward = self._forward(trace, self._function, args, kwargs)
        return self._shaped(forward, _finish(trace, forward.slopes(), forward.device))

    def _forward(
        self,
        trace: Trace,
        function: Callable[..., Any],
        args: Sequence[Any],
        kwargs: dict[str, Any],
    ) -> _Forward:
        chosen = [n % len(args) for n in self._argnums if -len(args) <= n < len(args)]
        if len(set(chosen)) < len(self._argnums):
            raise ParameterError(
                f"{self._label}: argnums is {self._argnums}, and the call has {len(args)} "
                "positional arguments. Each entry of argnums must be the index of a different one."
            )

        def of_chosen(*varying: Any) -> Any:
            replaced = dict(zip(chosen, varying))
            return function(*(replaced.get(n, x) for n, x in enumerate(args)), **kwargs)

        forward = _Forward(trace, of_chosen, [args[n] for n in chosen])
        if forward.structure is not None or forward.outputs[0].size != 1:
            raise ShapeError(
                f"{self._label}: the function must return one scalar, not shapes "
                f"{[x.shape for x in forward.outputs]}. Add .sum(), or use ga.vjp. To return other "
                "values along with the scalar, use ga.value_and_grad with has_aux=True."
            )
        return forward

    def _shaped(self, forward: _Forward, handles: Sequence[Handle]) -> Any:
        found = forward.as_gradients(handles)
        return found if self._many else found[0]


class _ValueAndGradient(_Gradient):
    _label = "value_and_grad"

    def __init__(
        self, function: Callable[..., Any], argnums: int | Sequence[int], has_aux: bool
    ) -> None:
        super().__init__(function, argnums)
        self._has_aux = has_aux

    def __call__(self, *args: Any, **kwargs: Any) -> tuple[Any, Any]:
        beside: list[Any] = []

        def scalar(*args: Any, **kwargs: Any) -> Any:
            returned = self._function(*args, **kwargs)
            if not self._has_aux:
                return returned
            if not isinstance(returned, tuple | list) or len(returned) != 2:
                raise DTypeError(
                    "value_and_grad: with has_aux=True, the function must return a pair (scalar, "
                    f"aux), but the {type(returned).__name__} that it returned is not a pair."
                )
            beside.append(returned[1])
            return returned[0]

        trace = _open_trace((args, kwargs))
        forward = self._forward(trace, scalar, args, kwargs)
        leaves: list[Any] = []
        structure = flatten(beside, leaves)
        # Only the stand-ins in `aux` need computing. A real tensor is returned unchanged.
        traced = [isinstance(x, Tensor) and x._storage.block is None for x in leaves]
        aux = [trace.value_of(x._storage, x._view) for x in itertools.compress(leaves, traced)]
        value, *handles = _finish(
            trace, [*forward.outputs, *aux, *forward.slopes()], forward.device
        )
        slopes = self._shaped(forward, handles[len(aux) :])
        if not self._has_aux:
            return Tensor(*value), slopes
        computed = (Tensor(*handle) for handle in handles)
        found = (next(computed) if is_traced else x for x, is_traced in zip(leaves, traced))
        return (Tensor(*value), *rebuild(structure, found)), slopes


@public
def grad(function: Callable[..., Any], argnums: int | Sequence[int] = 0) -> Callable[..., Any]:
    """Returns a function that computes the gradient of `function`, which must return a scalar.

    `argnums` gives the positions of the arguments to differentiate. With an integer, the new
    function returns one gradient. With a sequence, it returns a tuple of gradients.

    >>> ga.grad(lambda x: (x * x).sum())(ga.tensor([1.0, 3.0])).numpy()
    array([2., 6.], dtype=float32)
    """
    return _Gradient(function, argnums)


@public
def value_and_grad(
    function: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., tuple[Any, Any]]:
    """Returns a function that computes `(value, gradient)` of `function` in one forward pass.

    `argnums` is the same as in `grad`. With `has_aux=True`, `function` must return `(scalar, aux)`,
    and the new function returns `((value, aux), gradient)`.

    >>> value, slope = ga.value_and_grad(lambda x: (x * x).sum())(ga.tensor([1.0, 3.0]))
    >>> value.item(), slope.numpy()
    (10.0, array([2., 6.], dtype=float32))
    """
    return _ValueAndGradient(function, argnums, bool(has_aux))
