"""A model's large float matrices are read in panels."""

import numpy as np
import pytest

from tests.onnx.small_models import check, randoms

pytestmark = pytest.mark.usefixtures("both_kernel_families")


@pytest.mark.parametrize(
    ("node", "rows", "shape", "dtype"),
    [
        ("y = MatMul(x, w)", 35, (256, 288), "float32"),
        ("y = Gemm<transB=1>(x, w)", 1, (259, 256), "float16"),
    ],
)
def test_a_large_weight_is_uploaded_in_panels_alone(node, rows, shape, dtype):
    feeds = {"x": randoms(rows, 256, dtype=dtype)}
    plan = str(check(node, feeds, w=randoms(*shape, dtype=dtype)).explain(feeds))
    assert f"{dtype} (9, 256, 32)" in plan and "input 2" not in plan


def test_a_tied_embedding_is_not_uploaded_twice():
    feeds = {"x": np.array([3, 258])}
    session = check("e = Gather(w, x)  y = Gemm<transB=1>(e, w)", feeds, w=randoms(259, 256))
    assert "constant 1" in str(session.explain(feeds))
    assert "constant 2" not in str(session.explain(feeds))
