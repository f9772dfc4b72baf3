"""`torch.compile` of assignment, sorting, scatters and sampling. Eager PyTorch is the truth."""

import pytest

pytestmark = pytest.mark.torch


def slice_assignment(torch, x, index):
    y = x.clone()
    y[1:3, ::2] = x[:2, :3] * 2
    y[0] = 1
    y[:, -1] += 3
    x[:, 1] = 5
    return y


def index_assignment(torch, x, index):
    y = x.clone()
    y[index[:2]] = x[:2]
    y[index, index + 1] = 7.0
    y[x > 1] = 0
    return y, x.index_put((index,), x[:3], accumulate=True), x.index_add(0, index, x[:3])


def sorting(torch, x, index):
    ties = x.round().sort(stable=True, descending=True)
    return x.topk(3), x.topk(2, 0, largest=False), x.sort(0), x.argsort(), ties


def order_statistics(torch, x, index):
    with_nan = torch.where(x == x.max(), torch.nan, x)
    return x.kthvalue(2), x.kthvalue(3, 0, keepdim=True), with_nan.median(1), index[0].median(0)


def scatters_of_a_larger_source(torch, x, index):
    return x.scatter(1, index[None, :2], -x), x.scatter_add(1, index[None], x)


def scatter_reductions(torch, x, index):
    return [
        y.scatter_reduce(1, index[None], -y, reduce, include_self=include_self)
        for y in (x, (9 * x).long())
        for reduce in ("sum", "prod", "mean", "amax", "amin")
        for include_self in (True, False)
    ]


def sizes_that_depend_on_data(torch, x, index):
    return (x > 0).nonzero(), x[x > 0] * 2, index.unique()


def sampling(torch, x, index):
    f, image = torch.nn.functional, x.view(1, 1, 4, 6)
    grid = f.affine_grid(x[None, :2, :3], [1, 1, 5, 5], align_corners=False)
    pooled, places = f.max_pool2d(image, 2, return_indices=True)
    return (
        f.grid_sample(image, grid, "bicubic", "border", align_corners=False),
        f.interpolate(image, scale_factor=1.7, mode="bilinear", align_corners=True),
        f.fold(f.unfold(image, 3, padding=1), (4, 6), 3, padding=1),
        f.max_unpool2d(pooled, places, 2),
    )


def compare(function, dtype):
    import torch

    torch.manual_seed(0)
    torch.compiler.reset()
    x, index = torch.randn(4, 6).to(getattr(torch, dtype)), torch.tensor([2, 0, 2])
    ours, compiled = x.clone(), torch.compile(function, backend="gpuact", fullgraph=True)
    found, expected = compiled(torch, ours, index), function(torch, x, index)
    torch.testing.assert_close((found, ours), (expected, x), equal_nan=True)


@pytest.mark.parametrize(
    "function",
    [
        slice_assignment,
        index_assignment,
        sorting,
        order_statistics,
        scatters_of_a_larger_source,
        scatter_reductions,
        sizes_that_depend_on_data,
        sampling,
    ],
)
def test_a_compiled_function_agrees_with_eager(function):
    compare(function, "float32")


def test_bfloat16_goes_in_and_comes_out():
    compare(slice_assignment, "bfloat16")
