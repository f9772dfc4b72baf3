"""Matrix products stay efficient for every type, and for any operand order in an Einsum."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.onnx.small_models import session_of
from tests.ops.operands import whole_numbers


def run(nodes, **feeds):
    session = session_of(nodes, feeds)
    return session.run(None, feeds)[0], session.explain(feeds)


@pytest.mark.parametrize("dtype", ["int32", "uint32", "int64"])
@pytest.mark.parametrize("shape", [(2, 5, 7, 9), (1, 3, 17_000, 1)])
def test_an_integer_product_wraps_as_numpy_s(both_kernel_families, dtype, shape):
    batch, rows, depth, columns = shape
    draw = np.random.default_rng(0).integers
    a, b = (
        draw(-(2**62), 2**62, (batch, *size)).astype(dtype)
        for size in ((rows, depth), (depth, columns))
    )
    assert_array_equal(run("y = MatMul(a, b)", a=a, b=b)[0], a @ b, strict=True)


@pytest.mark.slow
def test_an_integer_product_of_more_terms_than_a_tensor_may_have_elements():
    a = whole_numbers(1300, 1300)
    y, plan = run("y = MatMul(a, a)", a=a.astype(np.int32))
    assert_array_equal(y, a @ a)
    assert plan.peak_bytes == y.nbytes


@pytest.mark.parametrize("dtype", ["float32", "int32"])
@pytest.mark.parametrize("equation", ["ab,cd,bc->ad", "ab,cd,de,bc->ae"])
def test_einsum_starts_with_its_smallest_product(equation, dtype):
    x = whole_numbers(300, 300) // 4
    names = ", ".join("x" * (equation.count(",") + 1))
    y, plan = run(f'y = Einsum<equation="{equation}">({names})', x=x.astype(dtype))
    expected = np.linalg.matrix_power(x.astype(np.float64), equation.count(",") + 1)
    assert_array_equal(y, expected)
    assert plan.peak_bytes <= 3 * y.nbytes
