import numpy as np
import pytest

import gpuact as ga

VALUES = np.arange(12, dtype="f4").reshape(3, 4).T[::2] - 5


class OnlyArray:
    def __array__(self, dtype=None, copy=None):
        return VALUES


class OnlyDLPack:
    def __dlpack__(self, **options):
        return VALUES.__dlpack__(**options)

    def __dlpack_device__(self):
        return VALUES.__dlpack_device__()


@pytest.mark.parametrize("exporter", [OnlyArray(), OnlyDLPack()])
@pytest.mark.parametrize("relu", [ga.relu, ga.compile(ga.relu), lambda x: ga.relu(ga.tensor(x))])
def test_any_array_protocol_is_enough(relu, exporter):
    np.testing.assert_array_equal(relu(exporter).numpy(), np.maximum(VALUES, 0))
