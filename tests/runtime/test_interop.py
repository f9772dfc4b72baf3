import gc

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gpuact as ga
from tests.conftest import open_device
from tests.runtime.isolation import isolated

VALUES = np.arange(-8, 8, dtype=np.float32)


def make_buffer(data=VALUES, usage="STORAGE|COPY_SRC|COPY_DST", device=None):
    return (device or ga.default_device()).wgpu.create_buffer_with_data(data=data, usage=usage)


def contents(buffer, dtype=np.float32):
    return np.frombuffer(ga.default_device().wgpu.queue.read_buffer(buffer), dtype)


def test_a_wgpu_device_has_one_device():
    device = ga.default_device()
    assert ga.Device.from_wgpu(device.wgpu) is device
    with pytest.raises(TypeError, match="GPUDevice"):
        ga.Device.from_wgpu(device.wgpu.adapter)


def test_a_buffer_is_used_in_place_with_no_copy(counted):
    buffer = make_buffer()
    ga.relu(VALUES).numpy()
    with counted() as used:
        x = ga.from_buffer(buffer, (4, 4), "float32", device=ga.default_device())
        ga.relu(x, out=x)
    assert (used.uploads, used.buffers_created, used.dispatches) == (0, 0, 1)
    assert x.buffer is buffer
    assert_array_equal(contents(buffer), np.maximum(VALUES, 0))


def test_ops_are_in_program_order_with_the_users_writes_outside_a_batch():
    buffer, queue = make_buffer(), ga.default_device().wgpu.queue
    x = ga.from_buffer(buffer, 16)
    before = x + 1
    queue.write_buffer(buffer, 0, VALUES * 2)
    with ga.batch():
        inside = x + 1
        queue.write_buffer(buffer, 0, VALUES * 3)
    assert_array_equal([before.numpy(), inside.numpy()], [VALUES + 1, VALUES * 3 + 1])


def test_a_shared_buffer_is_never_reused():
    theirs = make_buffer(np.full(64, 7, np.float32), "STORAGE|COPY_SRC|COPY_DST|VERTEX")
    ours = (ga.from_buffer(theirs, 64) + 1).buffer
    gc.collect()
    others = [ga.tensor(np.zeros(64, np.float32)) for _ in range(50)]
    assert not others[-1].numpy().any()
    assert_array_equal([contents(theirs), contents(ours)], [[7] * 64, [8] * 64])


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("ours", [False, True])
def test_one_buffer_wrapped_twice_is_seen_as_aliasing(ours, compiled):
    first = ga.tensor(VALUES[:12]) if ours else ga.from_buffer(make_buffer(), 12)
    second = ga.from_buffer(first.buffer, 16)

    def shift(source, target):
        return ga.relu(source, out=target)

    (ga.compile(shift) if compiled else shift)(first[::-1], second[4:])
    assert_array_equal(second.numpy(), [*VALUES[:4], *np.maximum(VALUES[11::-1], 0)])


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize(
    ("dtype", "room", "size"),
    [("f4", 1, 1), ("f4", 7, 7), ("f4", 7, 5), ("f4", 8, 5), ("f2", 2, 1), ("f2", 6, 5)],
)
def test_any_size_is_read_and_written_up_to_its_last_element(dtype, room, size, compiled):
    data = -np.arange(1, room + 1, dtype=dtype)
    source, target = make_buffer(data), make_buffer(data)
    x, y = (ga.from_buffer(buffer, size, dtype) for buffer in (source, target))

    def work(x, y):
        ga.abs(x, out=y)
        return x.sum(), ga.abs(x, out=x)

    assert (ga.compile(work) if compiled else work)(x, y)[0].item() == data[:size].sum()
    for buffer in (source, target):
        assert_array_equal(contents(buffer, dtype), [*-data[:size], *data[size:]])


def test_layers_read_and_write_buffers_that_end_inside_a_quad():
    data = np.arange(9, dtype=np.float32)
    x, square = ga.from_buffer(make_buffer(data), (3, 3)), data.reshape(3, 3)
    assert_array_equal((x @ x).numpy(), square @ square)
    assert_array_equal(ga.max_pool2d(x.reshape(1, 1, 3, 3), 2, 1).numpy(), [[square[1:, 1:]]])
    assert ga.conv2d(x.reshape(1, 9, 1, 1), x.reshape(1, 9, 1, 1)).item() == data @ data


def test_storage_usage_is_enough():
    assert_array_equal(ga.from_buffer(make_buffer(usage="STORAGE"), 16).numpy(), VALUES)


def test_what_cannot_be_shared_is_refused():
    buffer = make_buffer()
    held = ga.from_buffer(buffer, 16)
    for call, message in [
        (lambda: ga.from_buffer(VALUES, 16), "GPUBuffer"),
        (lambda: ga.from_buffer(buffer, 17), "take 68 bytes"),
        (lambda: ga.from_buffer(buffer, (-1, -4)), "negative"),
        (lambda: ga.from_buffer(buffer, 16, "uint64"), "int32"),
        (lambda: ga.from_buffer(buffer, 16, "float16"), "live float32 tensor"),
        (lambda: ga.from_buffer(buffer, 16, device=open_device()), "another wgpu device"),
        (lambda: ga.from_buffer(buffer, 16, device=held.device.wgpu), "from_wgpu"),
        (lambda: ga.from_buffer(make_buffer(usage="VERTEX|COPY_SRC"), 16), "STORAGE"),
        (lambda: held[2:].buffer, "offset 2"),
        (lambda: held.reshape(4, 4).transpose(0, 1).buffer, "row-major"),
        (lambda: ga.tensor([]).buffer, "no elements"),
        (lambda: ga.compile(lambda x: x.buffer)(held), "trace"),
    ]:
        with pytest.raises(ga.GpuactError, match=message):
            call()


@isolated
def test_a_mapped_or_destroyed_buffer_is_an_error_and_no_abort():
    gpu = ga.default_device().wgpu
    mapped = gpu.create_buffer(size=64, usage="STORAGE", mapped_at_creation=True)
    with pytest.raises(ga.GpuactError, match="mapped"):
        ga.from_buffer(mapped, 16)
    for x in (ga.from_buffer(make_buffer(), 16), ga.tensor(VALUES)):
        buffer = x.buffer
        with pytest.raises(ga.GpuactError, match="destroyed"), ga.batch():
            doomed = ga.relu(x)
            buffer.destroy()
        innocent = ga.relu(VALUES)
        for use, operand in [
            (ga.Tensor.numpy, doomed),
            (ga.Tensor.numpy, x),
            (ga.relu, x),
            (lambda buffer: ga.from_buffer(buffer, 16), buffer),
        ]:
            with pytest.raises(ga.GpuactError, match="destroyed"):
                use(operand)
        assert_array_equal(innocent.numpy(), np.maximum(VALUES, 0))
