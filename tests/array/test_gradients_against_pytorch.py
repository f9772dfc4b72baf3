"""Values and gradients of the layers, against PyTorch in float64, on seeded random arguments."""

import os

import numpy as np
import pytest

import gpuact as ga

pytestmark = pytest.mark.torch

# Each case compiles shaders of its own, so a wider search is left to whoever changes the layers.
SEEDS = range(int(os.environ.get("GPUACT_TEST_SEEDS", "3")))


@pytest.fixture
def functional():
    import torch

    return torch.nn.functional


def assert_agrees(ours, theirs, *arrays, tolerance=2e-5):
    import torch

    arrays = [array.astype(np.float32) for array in arrays]
    leaves = [torch.tensor(array, dtype=torch.float64, requires_grad=True) for array in arrays]
    expected = theirs(*leaves)
    seed = np.random.default_rng(0).normal(size=expected.shape).astype(np.float32)
    slopes = torch.autograd.grad(expected, leaves, torch.tensor(seed, dtype=torch.float64))

    def loss(arguments):
        result = ours(*arguments)
        return (result * seed).sum(), result

    (_, result), found = ga.value_and_grad(loss, has_aux=True)(arrays)
    for tensor, truth in zip((result, *found), (expected, *slopes), strict=True):
        truth = truth.detach().numpy()
        scale = np.abs(truth[np.isfinite(truth)]).max(initial=1)
        assert tensor.shape == truth.shape
        np.testing.assert_allclose(tensor.numpy(), truth, rtol=0, atol=tolerance * scale)


def assert_same_layer(name, functional, arrays, **options):
    ours, theirs = getattr(ga, name), getattr(functional, name)
    assert_agrees(lambda *x: ours(*x, **options), lambda *x: theirs(*x, **options), *arrays)


def integers(random, low, high, count=2):
    return tuple(random.integers(low, high + 1, count).tolist())


def convolution(random, rank):
    """An input, a weight, a bias and options that fit each other."""
    batch, groups, channels, filters = integers(random, 1, 3, 4)
    taps, stride = integers(random, 1, 4, rank), integers(random, 1, 4, rank)
    dilation = integers(random, 1, random.choice([1, 3]), rank)
    sizes = [(n - 1) * gap + random.integers(1, 8) for n, gap in zip(taps, dilation)]
    shapes = (
        (batch, groups * channels, *sizes),
        (groups * filters, channels, *taps),
        groups * filters,
    )
    options = {"stride": stride, "padding": integers(random, 0, 3, rank), "dilation": dilation}
    return [random.normal(size=shape) for shape in shapes], options | {"groups": groups}


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("rank", [1, 2])
def test_convolution(functional, rank, seed):
    arrays, options = convolution(np.random.default_rng(seed), rank)
    assert_same_layer(f"conv{rank}d", functional, arrays, **options)


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize(
    ("shape", "taps", "options"),
    [
        ((2, 5, 6), (2, 3), {"padding": "same", "dilation": (1, 2)}),
        ((1, 2, 140, 141), (70, 70), {"stride": 70}),
        ((2, 2, 9, 10), (5, 4), {"stride": 3, "padding": 1}),
    ],
    ids=["same", "patches", "many phases"],
)
def test_special_convolutions(functional, shape, taps, options):
    random = np.random.default_rng(0)
    arrays = [random.normal(size=size) for size in (shape, (3, 2, *taps))]
    assert_same_layer("conv2d", functional, arrays, **options)


@pytest.mark.parametrize("seed", SEEDS)
def test_transposed_convolution(functional, seed):
    random = np.random.default_rng(seed)
    (x, weight, _), options = convolution(random, 2)
    x = random.normal(size=(len(x), len(weight), *integers(random, 7, 9)))
    bias = random.normal(size=options["groups"] * weight.shape[1])
    steps = map(max, options["stride"], options["dilation"])
    extra = tuple(int(random.integers(step)) for step in steps)
    arrays = (x, weight, bias)
    assert_same_layer("conv_transpose2d", functional, arrays, output_padding=extra, **options)


def pooling(random):
    taps = integers(random, 1, 5)
    padding = tuple(int(random.integers(n // 2 + 1)) for n in taps)
    options = {"kernel_size": taps, "stride": integers(random, 1, 4), "padding": padding}
    shape = (*integers(random, 1, 3), *integers(random, 9, 13))
    return shape, options | {"ceil_mode": bool(random.integers(2))}


@pytest.mark.parametrize("seed", SEEDS)
def test_max_pooling_with_ties_nan_and_infinities(functional, seed):
    random = np.random.default_rng(seed)
    shape, options = pooling(random)
    x = random.choice([np.nan, -np.inf, np.inf, 0, 1], shape, p=[0.08, 0.5, 0.02, 0.2, 0.2])
    dilation = integers(random, 1, 1 + seed % 2)
    assert_same_layer("max_pool2d", functional, [x], dilation=dilation, **options)


@pytest.mark.parametrize("seed", SEEDS)
def test_average_pooling(functional, seed):
    random = np.random.default_rng(seed)
    shape, options = pooling(random)
    options |= [{}, {"count_include_pad": False}, {"divisor_override": 3}][seed % 3]
    assert_same_layer("avg_pool2d", functional, [random.normal(size=shape)], **options)


@pytest.mark.parametrize("seed", SEEDS)
def test_attention(functional, seed):
    random = np.random.default_rng(seed)
    batch, heads, group = integers(random, 1, 2, 3)
    queries, keys, size, value_size = integers(random, 2, 9, 4)
    shapes = [
        (batch, heads * group, queries, size),
        (batch, heads, keys, size),
        (batch, heads, keys, value_size),
        *([(queries, keys)] if seed % 2 else []),
    ]
    arrays = [random.normal(size=shape) for shape in shapes]
    options = {"enable_gqa": True, "is_causal": seed % 2 == 0}
    assert_same_layer("scaled_dot_product_attention", functional, arrays, **options)


@pytest.mark.parametrize("seed", SEEDS)
def test_group_norm(functional, seed):
    random = np.random.default_rng(seed)
    groups, each = integers(random, 2, 4)
    shape = (2, groups * each, *integers(random, 2, 5, seed % 3))
    arrays = [random.normal(size=size) for size in (shape, shape[1], shape[1])][
        : 1 + (seed + 2) % 3
    ]
    assert_agrees(
        lambda x, *rest: ga.group_norm(x, groups, *rest),
        lambda x, *rest: functional.group_norm(x, groups, *rest),
        *arrays,
        tolerance=1e-4,
    )


RESIZES = [
    ((7, 6), {"scale_factor": (2, 0.7)}),
    ((3, 4, 5), {"size": (5, 3, 7), "mode": "nearest-exact"}),
    ((11, 3), {"size": (3, 5), "mode": "area"}),
    ((9,), {"scale_factor": 1.7, "mode": "linear"}),
    ((9,), {"scale_factor": 1.7, "mode": "linear", "recompute_scale_factor": True}),
    ((5, 6), {"size": (8, 1), "mode": "bilinear", "align_corners": True}),
    ((13, 4), {"size": (4, 7), "mode": "bilinear", "antialias": True}),
    ((5, 6), {"scale_factor": (1.1, 2.5), "mode": "bicubic"}),
    ((13, 4), {"size": (4, 7), "mode": "bicubic", "antialias": True, "align_corners": True}),
    ((13, 4), {"size": (4, 7), "mode": "lanczos", "antialias": True}),
    ((3, 4, 2), {"scale_factor": 1.5, "mode": "trilinear"}),
]


@pytest.mark.parametrize(("sizes", "options"), RESIZES, ids=str)
def test_interpolate(functional, sizes, options):
    x = np.random.default_rng(0).normal(size=(2, 2, *sizes))
    assert_same_layer("interpolate", functional, [x], **options)


def test_a_convolution_has_second_derivatives(functional):
    import torch

    def ours(x, weight):
        def energy(x, weight):
            return (ga.conv2d(x, weight, stride=2, padding=1) ** 2).sum()

        by_x, by_weight = ga.grad(energy, (0, 1))(x, weight)
        return (by_x**2).sum() + (by_weight**2).sum()

    def theirs(x, weight):
        energy = (functional.conv2d(x, weight, stride=2, padding=1) ** 2).sum()
        slopes = torch.autograd.grad(energy, (x, weight), create_graph=True)
        return sum((slope**2).sum() for slope in slopes)

    random = np.random.default_rng(0)
    assert_agrees(ours, theirs, random.normal(size=(2, 2, 4, 5)), random.normal(size=(3, 2, 3, 2)))
