"""`ga.quantize`, and the products and lookups that read its result."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpuact as ga
from tests.onnx.small_models import randoms
from tests.ops.operands import among_nans, whole_numbers


def on_the_grid(rows, depth, bits, block_size):
    """Returns a weight that quantises exactly.

    Each block contains the smallest and the largest code, and its scale is a power of two.
    """
    rng, blocks = np.random.default_rng(rows + depth), -(-depth // block_size)
    codes = rng.integers(0, 2**bits, (rows, blocks, block_size))
    codes[..., :2] = 0, 2**bits - 1
    zero_points = rng.integers(1, 2**bits - 1, (rows, blocks, 1))
    scales = 2.0 ** rng.integers(-2, 1, zero_points.shape)
    return np.float32((codes - zero_points) * scales).reshape(rows, -1)[:, :depth]


@pytest.mark.parametrize(("bits", "block_size", "depth"), [(4, 32, 96), (8, 16, 50), (4, 256, 300)])
def test_each_element_is_off_by_at_most_half_a_step(bits, block_size, depth):
    weight = randoms(37, depth) + np.linspace(-3, 3, 37, dtype=np.float32)[:, None]
    found = ga.quantize(weight, bits, block_size).dequantize().numpy()
    for first in range(0, depth, block_size):
        block, rounded = (x[:, first : first + block_size] for x in (weight, found))
        step = (block.max(1, initial=0) - block.min(1, initial=0)) / (2**bits - 1)
        assert (np.abs(rounded - block).max(1) <= step * 0.5001).all()


@pytest.mark.usefixtures("both_kernel_families")
@pytest.mark.parametrize("lead", [(), (3,), (2, 35)])
@pytest.mark.parametrize(
    ("rows", "depth", "bits", "block_size"), [(7, 96, 4, 32), (70, 150, 8, 16), (33, 300, 4, 128)]
)
def test_a_product_is_that_of_the_widened_weight(lead, rows, depth, bits, block_size):
    weight, x = on_the_grid(rows, depth, bits, block_size), whole_numbers(*lead, depth)
    bias = whole_numbers(rows)
    packed = ga.quantize(weight, bits, block_size)
    found = ga.linear(among_nans(x) if lead else x, packed, bias, "relu").numpy()
    expected = np.maximum(np.float64(x) @ weight.T + bias, 0)
    assert_allclose(found, expected, rtol=0, atol=1e-6 * expected.max())


@pytest.mark.usefixtures("both_kernel_families")
@pytest.mark.parametrize("rows", [1, 9])
def test_bias_activation_and_residual_fuse_and_nothing_is_widened(rows, counted):
    weight, x = on_the_grid(64, 64, 4, 32), whole_numbers(rows, 64)
    packed, bias, on_device = ga.quantize(weight), ga.tensor(whole_numbers(64)), ga.tensor(x)
    layer = ga.compile(lambda x: x + ga.relu(ga.linear(x, packed) + bias))
    layer(on_device)
    with counted() as used:
        found = layer(on_device)
    assert used.dispatches == 1 and used.bytes_in_use < weight.nbytes
    assert_allclose(found.numpy(), x + np.maximum(x @ weight.T + bias.numpy(), 0), atol=1e-4)


def test_a_weight_may_be_quantised_inside_the_compiled_function_that_uses_it():
    weight, x = on_the_grid(64, 64, 4, 32), whole_numbers(3, 64)
    found = ga.compile(lambda x, weight: ga.linear(x, ga.quantize(weight)))(x, weight)
    assert_allclose(found.numpy(), x @ weight.T, atol=1e-4)


def test_float16_stays_float16():
    weight, x = np.float16(on_the_grid(5, 64, 4, 32)), np.float16(whole_numbers(2, 64))
    packed = ga.quantize(ga.tensor(weight))
    assert packed.dtype == packed.dequantize().dtype == ga.embedding([0], packed).dtype == x.dtype
    found = ga.linear(x, packed).numpy()
    assert found.dtype == x.dtype
    assert_allclose(found, np.float64(x) @ weight.T, 1e-3)


def test_zeros_huge_numbers_and_non_finite_ones_keep_to_their_blocks():
    weight = np.zeros((4, 32), np.float32)
    weight[1, :2], weight[2, 0], weight[3, 0] = (3e38, -1e38), np.nan, np.inf
    found = ga.quantize(weight, 8, 16).dequantize().numpy()
    assert_allclose(found[:2], weight[:2], 1e-2)
    assert np.isnan(found[2:, :16]).all() and not found[2:, 16:].any()


@pytest.mark.parametrize("bits", [None, 4, 8])
def test_an_embedding_gives_the_rows(bits):
    weight, ids = on_the_grid(70, 40, bits or 4, 16), np.array([[69, 0, 32], [31, -1, 5]])
    table = ga.quantize(weight, bits, 16) if bits else ga.tensor(weight)
    for given in (ids, ids.tolist(), ga.tensor(ids)):
        assert_allclose(ga.embedding(given, table).numpy(), weight[ids], 1e-6)
    assert ga.embedding(np.zeros(0, int), table).shape == (0, 40)
    for outside in ([70], ga.tensor([-71])):
        with pytest.raises(IndexError, match="70"):
            ga.embedding(outside, table).numpy()


def test_a_weight_in_several_pieces(monkeypatch):
    monkeypatch.setattr("gpuact._ops.packed.MAX_PIECE_BYTES", 2**13)
    weight, x = on_the_grid(100, 64, 4, 32), whole_numbers(3, 64)
    packed = ga.quantize(weight)
    assert_allclose(ga.linear(x, packed).numpy(), x @ weight.T, atol=1e-3)
    assert_allclose(ga.embedding([99, 0, 32, 63], packed).numpy(), weight[[99, 0, 32, 63]], 1e-6)


def test_the_gradient_passes_through_a_quantized_product():
    weight, x = on_the_grid(7, 32, 4, 32), whole_numbers(2, 32)
    packed = ga.quantize(weight)
    found = ga.grad(lambda x: ga.linear(x, packed).sum())(ga.tensor(x)).numpy()
    assert_allclose(found, np.tile(weight.sum(0), (2, 1)), atol=1e-5)


def test_it_pickles():
    packed = ga.quantize(randoms(5, 40))
    copy = pickle.loads(pickle.dumps(packed))
    assert_array_equal(copy.dequantize().numpy(), packed.dequantize().numpy())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ga.quantize(np.ones((2, 32)), bits=3), "4 or 8"),
        (lambda: ga.quantize(np.ones((2, 32)), block_size=24), "block_size"),
        (lambda: ga.quantize(np.ones((2, 32), int)), "astype"),
        (lambda: ga.quantize(1.0), "0-d"),
        (lambda: ga.quantize(np.ones((1, 2**17 + 1), np.float16)), "131,072"),
        (lambda: ga.linear(np.ones(31), ga.quantize(np.ones((2, 32)))), "in_features"),
        (lambda: ga.embedding([0], np.ones(3)), "features"),
        (lambda: ga.embedding([0.5], np.ones((3, 3))), "integer"),
    ],
)
def test_bad_input_names_the_cause(call, message):
    with pytest.raises(ga.GpuactError, match=message):
        call()
