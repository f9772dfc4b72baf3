"""Random sequences of view operations, which apply to both a tensor and a NumPy array."""

import numpy as np


def random_shape(pick, size):
    shape = []
    for _ in range(pick.randint(0, 3)):
        shape.append(pick.choice([n for n in range(1, 13) if size % n == 0]))
        size //= shape[-1]
    return tuple(pick.sample([*shape, size], len(shape) + 1))


def random_key(pick, shape):
    def bound(size):
        return pick.choice([None, None, None, pick.randint(-size - 1, size + 1)])

    def item(size):
        if size and pick.random() < 0.2:
            return pick.randrange(-size, size)
        return slice(bound(size), bound(size), pick.choice([None, None, 1, 2, 3, -1, -2]))

    key = [item(size) for size in shape]
    start = pick.randint(0, len(key))
    key[start : start + pick.randint(0, 2)] = [...]
    if pick.random() < 0.2:
        key.insert(pick.randint(0, len(key)), None)
    return tuple(key)


def random_view(pick, tensor, array, steps=3, broadcast=True, reshape=True):
    kinds = ["index", "permute"] + ["expand"] * broadcast + ["reshape"] * reshape
    for kind in pick.choices(kinds, k=pick.randint(0, steps)):
        if kind == "index":
            key = random_key(pick, array.shape)
            tensor, array = tensor[key], array[key]
        elif kind == "permute":
            order = pick.sample(range(array.ndim), array.ndim)
            tensor, array = tensor.permute(order), array.transpose(order)
        elif kind == "expand":
            shape = [pick.randint(1, 3) if size == 1 else size for size in (1, *array.shape)]
            tensor, array = tensor.expand(shape), np.broadcast_to(array, shape)
        else:
            shape = random_shape(pick, array.size)
            tensor, array = tensor.reshape(shape), array.reshape(shape)
    return tensor, array


def places(view):
    """Returns the offset of each element of a view, computed directly from its strides."""
    found = np.array(view.offset)
    for size, stride in zip(view.shape, view.strides):
        found = found[..., None] + np.arange(size) * stride
    return found
