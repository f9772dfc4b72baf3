"""Seeded random programs that gpuact, NumPy and PyTorch can each run."""

import math
import random
from typing import NamedTuple

import numpy as np

import gpuact as ga
from gpuact._api.tensor import call
from gpuact._ops import movement, node, pointwise, reduce


def _sigmoid(x):
    return 0.5 + 0.5 * np.tanh(0.5 * x)


def _log_softmax(x, axis):
    shifted = x - x.max(axis, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


ACTIVATIONS = {
    "relu": lambda x: np.maximum(x, 0),
    "tanh": np.tanh,
    "sigmoid": _sigmoid,
    "softsign": lambda x: x / (1 + abs(x)),
    "leaky_relu": lambda x: np.where(x > 0, x, 0.01 * x),
}
# These functions work unchanged on the arrays of gpuact, NumPy and PyTorch.
_OPERATORS = {
    "add": lambda a, b: a + b,
    "subtract": lambda a, b: a - b,
    "multiply": lambda a, b: a * b,
    "matmul": lambda a, b: a @ b,
    "scale": lambda a, k: a * k,
    "shift": lambda a, k: k - a,
    "index": lambda a, key: a[key],
    "reshape": lambda a, shape: a.reshape(shape),
}
_VIEWS = {"index", "reshape", "permute", "expand", "reverse"}
MOSTLY_WRITES = ["assign"] * 4 + ["write", "index", "permute", "pair", "pair", "reduce", "matmul"]


def _reversed_along(x, axis):
    return x[(slice(None),) * axis + (slice(None, None, -1),)]


def _written(target, value):
    target[...] = value
    return target


def _concatenate(a, b, axis):
    return movement.concatenate([a, b], axis)


def _take_backwards(x, axis):
    return movement.take(x, pointwise.subtract(-1, node.arange(x.shape[axis])), axis)


def _windows(x):
    """The 2×2 windows of the last two axes, after one zero of padding on each side."""
    padded = np.pad(x, [(0, 0), (1, 1), (1, 1)])
    return np.lib.stride_tricks.sliding_window_view(padded, (2, 2), (1, 2))


GPUACT = _OPERATORS | {
    "concatenate": lambda a, b, axis: call(_concatenate, (a, b), (axis,)),
    "take": lambda x, axis: call(_take_backwards, (x,), (axis,)),
    "cumsum": lambda x, axis: call(reduce.running_sum, (x,), (axis,)).astype(x.dtype),
    "pool": lambda x: ga.avg_pool2d(x, 2, 1, 1),
    "conv": lambda x: ga.conv2d(x, x[None, :, :2, :2].expand(3, -1, -1, -1), padding=1),
    "activate": lambda x, name: getattr(ga, name)(x),
    "write": lambda target, x, name: getattr(ga, name)(x, out=target),
    "divide": lambda a, b: a / (b * b + 1),
    "maximum": ga.maximum,
    "permute": lambda x, order: x.permute(order),
    "expand": lambda x, shape: x.expand(shape),
    "reverse": _reversed_along,
    "reduce": lambda x, name, axes, keep: getattr(x, name)(axes, keep),
    "softmax": ga.softmax,
    "log_softmax": ga.log_softmax,
    "layer_norm": lambda x: ga.layer_norm(x, x.shape[-1], eps=0.5),
    "astype": lambda x, dtype: x.astype(dtype),
}
NUMPY = _OPERATORS | {
    "concatenate": lambda a, b, axis: np.concatenate([a, b], axis),
    "take": np.flip,
    "cumsum": np.cumsum,
    "pool": lambda x: _windows(x).mean((3, 4)),
    "conv": lambda x: np.stack([np.einsum("chwij,cij->hw", _windows(x), x[:, :2, :2])] * 3),
    "activate": lambda x, name: ACTIVATIONS[name](x),
    "divide": lambda a, b: a / (b * b + 1),
    "maximum": np.maximum,
    "index": lambda a, key: a[(*key, ...)],
    "permute": np.transpose,
    "expand": np.broadcast_to,
    "reverse": _reversed_along,
    "reduce": lambda x, name, axes, keep: getattr(x, name)(axes, keepdims=keep),
    "softmax": lambda x, axis: np.exp(_log_softmax(x, axis)),
    "log_softmax": _log_softmax,
    "layer_norm": lambda x: (
        (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 0.5)
    ),
    "astype": lambda x, dtype: x,
}


def _torch_ops():
    import torch
    import torch.nn.functional as F

    reducers = {"sum": torch.sum, "mean": torch.mean, "max": torch.amax}
    return _OPERATORS | {
        "concatenate": lambda a, b, axis: torch.cat([a, b], axis),
        "activate": lambda x, name: getattr(F, name)(x),
        "write": lambda target, x, name: target.copy_(getattr(F, name)(x.clone())),
        "divide": lambda a, b: a / (b * b + 1),
        "maximum": torch.maximum,
        "permute": torch.permute,
        "expand": lambda x, shape: x.expand(shape),
        "reverse": lambda x, axis: x.flip(axis),
        "reduce": lambda x, name, axes, keep: reducers[name](x, axes, keep),
        "softmax": torch.softmax,
        "log_softmax": torch.log_softmax,
        "layer_norm": lambda x: F.layer_norm(x, x.shape[-1:], eps=0.5),
        "astype": lambda x, dtype: x,
    }


class Step(NamedTuple):
    op: str
    operands: tuple[int, ...]
    options: tuple
    dtype: str


class RandomProgram:
    """A list of steps, each of which computes a value from earlier ones. `arrays` is the input."""

    def __init__(
        self, seed, length, dtypes=("float32",), sizes=(1, 2, 3, 4, 6), gradable=False, kinds=None
    ):
        self._random = pick = random.Random(seed)
        self._dtypes, self._sizes = dtypes, sizes
        shape = tuple(pick.choices(sizes, k=pick.randint(1, 3)))
        shapes = [shape, *pick.choices([shape, shape[::-1], shape[-1:]], k=pick.randint(0, 3))]
        normal = np.random.default_rng(seed).standard_normal
        self.arrays = [normal(shape).astype(pick.choice(dtypes)) for shape in shapes]
        self.steps: list[Step] = []
        self._values = [array.astype(np.float64) for array in self.arrays]
        self._types = [array.dtype.name for array in self.arrays]
        # For each value, the index of the value that owns its storage.
        self._roots = list(range(len(shapes)))
        # Libraries differ on when a reshape or a reversal copies, so never write to their results.
        self._read_only: set[int] = set()
        self._broadcast: set[int] = set()
        if kinds is None:
            kinds = ["activate", "pair"] * 3 + ["scalar", "permute", "index", "reshape", "view"]
            kinds += ["reduce", "rows", "matmul", "astype", "write", "write", "concatenate"]
            kinds += [] if gradable else ["along", "window"]
            kinds = pick.sample(kinds, pick.randint(len(kinds) // 2, len(kinds)))
        while len(self.steps) < length:
            getattr(self, f"_add_{pick.choice(kinds)}")(self._recent())
        last = len(self._values) - 1
        self.outputs = [last, *(self._recent() for _ in range(pick.randint(0, 3)))]

    def __call__(self, *tensors):
        return self._run(tensors, lambda step, xs: GPUACT[step.op](*xs, *step.options))

    def in_float64(self):
        """The outputs, and what the inputs hold afterwards. Each step rounds to its dtype."""
        inputs = [array.astype(np.float64) for array in self.arrays]
        return self._run(inputs, _numpy_step), inputs

    def in_torch(self, *tensors):
        ops = _torch_ops()

        def apply(step, xs):
            if step.op in _VIEWS or step.op == "write":
                return ops[step.op](*xs, *step.options)
            # Autograd refuses to go on once a tensor that it saved is overwritten.
            return ops[step.op](*(x.clone() for x in xs), *step.options).clone()

        return self._run([x.clone() for x in tensors], apply)

    def __repr__(self):
        lines = [f"{array.dtype}{array.shape}" for array in self.arrays]
        lines += [f"{step.op}{step.operands} {step.options}" for step in self.steps]
        return "".join(f"{n} = {line}\n" for n, line in enumerate(lines)) + f"-> {self.outputs}"

    def _run(self, inputs, apply):
        values = list(inputs)
        for step in self.steps:
            values.append(apply(step, [values[index] for index in step.operands]))
        return [values[index] for index in self.outputs]

    def _recent(self, among=None):
        among = range(len(self._values)) if among is None else among
        return self._random.choice(among[-self._random.choice((1, 1, 3, len(among))) :])

    def _add(self, op, operands, *options, dtype=None):
        dtype = dtype or max(self._types[index] for index in operands)
        step, new = Step(op, operands, options, dtype), len(self._values)
        self.steps.append(step)
        self._values.append(_numpy_step(step, [self._values[index] for index in operands]))
        self._types.append(dtype)
        shares = op in _VIEWS or op == "write"
        self._roots.append(self._roots[operands[0]] if shares else new)
        if op in ("reshape", "reverse"):
            self._read_only.add(self._roots[new])
        if op == "expand" or (shares and operands[0] in self._broadcast):
            self._broadcast.add(new)
        if not shares and abs(self._values[new]).max() > 16:
            self._add("activate", (new,), "softsign")

    def _add_activate(self, x):
        self._add("activate", (x,), self._random.choice(list(ACTIVATIONS)))

    def _add_scalar(self, x):
        self._add(self._random.choice(["scale", "shift"]), (x,), self._random.uniform(-2, 2))

    def _add_pair(self, x):
        shape = self._values[x].shape
        fitting = [
            index
            for index, other in enumerate(self._values)
            if all(a == b or 1 in (a, b) for a, b in zip(shape[::-1], other.shape[::-1]))
            and np.broadcast(other, self._values[x]).size <= max(self._sizes) ** 3
        ]
        op = self._random.choice(["add", "subtract", "multiply", "divide", "maximum"])
        if fitting:
            self._add(op, tuple(self._random.sample([x, self._random.choice(fitting)], 2)))

    def _add_permute(self, x):
        ndim = self._values[x].ndim
        self._add("permute", (x,), tuple(self._random.sample(range(ndim), ndim)))

    def _add_index(self, x):
        def item(size):
            start = self._random.randrange(size)
            part = slice(start, self._random.randint(start + 1, size), self._random.randint(1, 2))
            return self._random.choice([slice(None), slice(None), start, part])

        self._add("index", (x,), tuple(map(item, self._values[x].shape)))

    def _add_reshape(self, x):
        left, shape = self._values[x].size, []
        for _ in range(self._random.randint(0, 2)):
            shape.append(self._random.choice([n for n in range(1, 9) if left % n == 0]))
            left //= shape[-1]
        self._add("reshape", (x,), tuple(self._random.sample([*shape, left], len(shape) + 1)))

    def _add_view(self, x):
        shape = self._values[x].shape
        if shape and self._random.random() < 0.5:
            self._add("reverse", (x,), self._random.randrange(len(shape)))
        elif len(shape) < 4 and math.prod(shape) <= max(self._sizes) ** 2:
            grown = (self._random.choice(self._sizes) if n == 1 else n for n in (1, *shape))
            self._add("expand", (x,), tuple(grown))

    def _add_reduce(self, x):
        if ndim := self._values[x].ndim:
            axes = tuple(self._random.sample(range(ndim), self._random.randint(1, ndim)))
            name = self._random.choice(["sum", "mean", "max"])
            self._add("reduce", (x,), name, axes, self._random.random() < 0.6)

    def _add_rows(self, x):
        op = self._random.choice(["softmax", "log_softmax", "layer_norm"])
        if ndim := self._values[x].ndim:
            self._add(op, (x,), *(() if op == "layer_norm" else (self._random.randrange(ndim),)))

    def _add_matmul(self, x):
        a = self._values[x]
        fitting = [
            index
            for index, b in enumerate(self._values)
            if a.ndim and b.ndim and a.shape[-1] == b.shape[-min(b.ndim, 2)]
            if min(a.ndim, b.ndim) < 3 or a.shape[:-2] == b.shape[:-2]
            if a.size * b.size <= max(self._sizes) ** 3 * a.shape[-1] ** 2
        ]
        if fitting:
            self._add("matmul", (x, self._random.choice(fitting)))

    def _add_concatenate(self, x):
        shape = self._values[x].shape
        if shape and math.prod(shape) <= max(self._sizes) ** 3:
            other = self._recent([n for n, y in enumerate(self._values) if y.shape == shape])
            self._add("concatenate", (other, x), self._random.randrange(len(shape)))

    def _add_along(self, x):
        if ndim := self._values[x].ndim:
            self._add(self._random.choice(["take", "cumsum"]), (x,), self._random.randrange(ndim))

    def _add_window(self, x):
        shape = self._values[x].shape
        if len(shape) == 3 and min(shape[1:]) > 1:
            self._add(self._random.choice(["pool", "conv"]), (x,))

    def _add_astype(self, x):
        dtype = self._random.choice(self._dtypes)
        self._add("astype", (x,), dtype, dtype=dtype)

    def _add_assign(self, x):
        """Adds a write from one slice of a last axis to another. The two slices may overlap."""
        writable = [
            index
            for index, other in enumerate(self._values)
            if other.ndim
            and self._roots[index] not in self._read_only
            and index not in self._broadcast
        ]
        if not (writable and self._values[x].ndim):
            return
        pair = (self._recent(writable), x)
        count = self._random.randint(1, min(self._values[index].shape[-1] for index in pair))
        for index in pair:
            *lead, size = self._values[index].shape
            start = self._random.randint(0, size - count)
            self._add(
                "index", (index,), (*map(self._random.randrange, lead), slice(start, start + count))
            )
        self._add("write", (len(self._values) - 2, len(self._values) - 1), "softsign")

    def _add_write(self, x):
        fitting = [
            index
            for index, other in enumerate(self._values)
            if (other.shape, self._types[index]) == (self._values[x].shape, self._types[x])
            if self._roots[index] not in self._read_only and index not in self._broadcast
        ]
        if fitting:
            self._add("write", (self._recent(fitting), x), self._random.choice(list(ACTIVATIONS)))


def _numpy_step(step, operands):
    def rounded(array):
        return np.array(array, step.dtype).astype(np.float64)

    if step.op == "write":
        return _written(operands[0], rounded(ACTIVATIONS[step.options[0]](operands[1])))
    result = NUMPY[step.op](*operands, *step.options)
    return result if step.op in _VIEWS else rounded(result)
