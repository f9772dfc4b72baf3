"""The Silero voice detector, within 1e-4 of ONNX Runtime's CPU provider."""

import numpy as np
import pytest

import gpuact as ga
from tests.onnx.small_models import assert_agree, cpu_session, on_cpu
from tools.real_models import silero

pytestmark = [pytest.mark.models, pytest.mark.usefixtures("both_kernel_families")]


def sweep(*shape):
    return np.float32(np.sin(np.arange(np.prod(shape)) ** 1.1 / 20) / 4).reshape(shape)


def test_a_whole_recording_at_once(counted):
    path, state = silero() / "silero_vad_16k_sequence.onnx", np.zeros((1, 1, 128), np.float32)
    session, feeds = ga.onnx.InferenceSession(path), {"input": sweep(12, 576)}
    feeds |= {"h": state, "c": state}
    assert_agree(session.run(None, feeds), on_cpu(path, feeds), 1e-4)
    with counted() as used:
        session.run(None, feeds)
    assert (used.pipelines_compiled, used.readbacks) == (0, 1)


@pytest.mark.parametrize(
    ("name", "rate", "batch"),
    [("silero_vad", 16000, 1), ("silero_vad", 8000, 2), ("silero_vad_16k_op15", 16000, 1)],
)
def test_a_stream_whose_branches_depend_on_its_rate(name, rate, batch):
    def listen(session):
        state = np.zeros((2, batch, 128), np.float32)
        for frame in sweep(4, batch, 576 * rate // 16000):
            chance, state = session.run(
                None, {"input": frame, "state": state, "sr": np.array(rate)}
            )
            yield from (chance, state)

    path = silero() / f"{name}.onnx"
    assert_agree(listen(ga.onnx.InferenceSession(path)), listen(cpu_session(path)), 1e-4)
