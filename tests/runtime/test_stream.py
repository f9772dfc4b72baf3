import gc
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gpuact as ga
from gpuact._core.lock import NoLock
from gpuact._runtime import commands, storage, stream
from tests.conftest import open_device

VALUES = np.arange(-4, 4, dtype=np.float32)


def add_ones(x, times):
    for _ in range(times):
        x = x + 1
    return x


def spy(monkeypatch, owner, name, calls):
    real = getattr(owner, name)

    def counted(*args, **kwargs):
        calls[name] += 1
        return real(*args, **kwargs)

    monkeypatch.setattr(owner, name, counted)


def test_a_thousand_ops_in_a_batch_are_one_command_buffer(counted):
    with counted() as used, ga.batch():
        with ga.batch():
            y = add_ones(ga.tensor(VALUES), 500)
        y = add_ones(y, 500)
    assert (used.submits, used.dispatches) == (1, 1000)
    assert_array_equal(y.numpy(), VALUES + 1000)


def test_a_readback_shares_the_submit_of_its_upload_and_work(counted):
    with counted() as used:
        assert_array_equal(add_ones(ga.tensor(VALUES), 3).numpy(), VALUES + 3)
    assert (used.submits, used.uploads, used.readbacks) == (1, 1, 1)


def test_work_goes_out_by_count(counted):
    x = ga.tensor(VALUES)
    with counted() as used:
        y = add_ones(x, 3 * stream.FLUSH_COMMANDS + 1)
    assert used.submits == 3
    assert_array_equal(y.numpy(), VALUES + 3 * stream.FLUSH_COMMANDS + 1)


def test_work_goes_out_by_bytes(counted):
    x = ga.tensor(np.zeros(stream.FLUSH_BYTES // 4 // 4, np.float32))
    with counted() as used:
        add_ones(x, 5)
    assert used.submits == 1


def test_uploads_that_nothing_reads_do_not_pile_up(fresh_device):
    array = np.zeros(2**20, np.float32)
    for _ in range(40):
        ga.tensor(array)
    pool = fresh_device._stream.pool
    assert pool.bytes_pooled + pool.bytes_in_use <= stream.FLUSH_STAGED_BYTES + 2 * array.nbytes


def test_long_work_is_split_unless_it_is_one_batch(monkeypatch, fresh_device, counted):
    for module in (commands, stream):
        monkeypatch.setattr(module, "MAX_SUBMIT_COST", 64**3)
    x = ga.tensor(np.eye(64, dtype=np.float32) * 2)
    power = ga.compile(lambda x: x @ x @ x @ x @ x)
    with counted() as split:
        y = power(x)
    with counted() as whole, ga.batch():
        z = power(x)
    assert (split.submits >= 3, whole.submits) == (True, 1)
    assert_array_equal([y.numpy(), z.numpy()], [np.eye(64) * 32] * 2)


def test_a_batch_is_split_at_its_limit_on_small_uploads(monkeypatch, counted):
    monkeypatch.setattr(stream, "MAX_BATCH_BYTES", 2**19)
    arrays = [np.full(stream.INLINE_BYTES // 4, index, np.float32) for index in range(20)]
    with counted() as used, ga.batch():
        tensors = [ga.tensor(array) for array in arrays]
    assert used.submits == 3
    assert_array_equal([x.numpy() for x in tensors], arrays)


def test_a_batch_is_split_at_its_limit_on_dispatches(monkeypatch, counted):
    monkeypatch.setattr(stream, "MAX_BATCH_DISPATCHES", 100)
    with counted() as used, ga.batch():
        y = add_ones(ga.tensor(VALUES), 250)
    assert used.submits == 3
    assert_array_equal(y.numpy(), VALUES + 250)


def test_a_repeated_op_makes_no_new_bind_groups(monkeypatch, fresh_device):
    calls, x = Counter(), ga.tensor(VALUES)
    spy(monkeypatch, fresh_device.wgpu, "create_bind_group", calls)
    for _ in range(5):
        assert_array_equal(add_ones(x, 50).numpy(), VALUES + 50)
    assert calls["create_bind_group"] <= 4


def test_the_buffer_of_a_tensor_that_dies_in_a_cycle_can_be_reused(fresh_device):
    cycle = [ga.tensor(VALUES)]
    cycle[0].numpy()
    cycle.append(cycle)
    del cycle
    gc.collect()
    assert_array_equal(ga.tensor(-VALUES).numpy(), -VALUES)


@pytest.mark.parametrize("reads", [False, True])
@pytest.mark.parametrize("size", [8, 100_000])
def test_a_warmed_up_loop_creates_no_buffer(fresh_device, counted, size, reads):
    def step():
        with ga.batch():
            y = add_ones(ga.tensor(np.zeros(size, np.float32)), 3)
        return reads and y.numpy()

    step()
    with counted() as used:
        for _ in range(20):
            step()
    assert (used.buffers_created, used.pipelines_compiled) == (0, 0)


def test_sixteen_racing_threads_compile_once(monkeypatch, fresh_device):
    calls, barrier = Counter(), threading.Barrier(16)
    spy(monkeypatch, fresh_device.wgpu, "create_compute_pipeline", calls)

    def work(index):
        x = ga.tensor(np.full(8 + index, -1.0))
        barrier.wait()
        return ga.leaky_relu(x, index / 16).numpy()[-1]

    with ThreadPoolExecutor(16) as threads:
        assert list(threads.map(work, range(16))) == [-index / 16 for index in range(16)]
    assert calls["create_compute_pipeline"] == 1


def test_stats_agree_with_the_calls_to_wgpu(monkeypatch, fresh_device, counted):
    from wgpu.backends.wgpu_native import GPUComputePassEncoder, GPUDevice

    calls = Counter()
    with counted() as used:
        spy(monkeypatch, fresh_device._stream.queue.encoder, "submit", calls)
        spy(monkeypatch, GPUComputePassEncoder, "dispatch_workgroups", calls)
        spy(monkeypatch, GPUDevice, "_create_buffer", calls)
        spy(monkeypatch, GPUDevice, "create_compute_pipeline", calls)
        ga.relu(add_ones(ga.tensor(np.zeros(50_000)), 300)).sum().item()
    assert calls == {
        "submit": used.submits,
        "dispatch_workgroups": used.dispatches,
        "_create_buffer": used.buffers_created,
        "create_compute_pipeline": used.pipelines_compiled,
    }


def test_counts_do_not_fall_when_a_device_is_dropped():
    ga.tensor(VALUES, device=open_device()).numpy()
    before = ga.stats().submits
    gc.collect()
    assert ga.stats().submits == before


def test_bytes_move_from_tensors_to_the_pool_and_out(fresh_device):
    gc.collect()
    ga.empty_cache()
    before, x = ga.stats(), ga.tensor(np.zeros(1024, np.float32))
    assert ga.stats().bytes_in_use - before.bytes_in_use == 4096
    del x
    after = ga.stats()
    assert (after.bytes_in_use, after.bytes_pooled) == (before.bytes_in_use, 4096)
    assert after.bytes_peak - before.bytes_peak == 4096
    ga.empty_cache()
    assert ga.stats().bytes_pooled == 0


def test_the_pool_keeps_to_its_cap_and_frees_the_rest(monkeypatch):
    import wgpu

    monkeypatch.setenv("GPUACT_POOL_BYTES", str(2**20))
    device = open_device()
    ga.tensor(VALUES, device=device).numpy()
    gc.collect()
    held = wgpu.diagnostics.object_counts.tracker.amounts
    before = held["GPUBuffer"]
    for size in range(20_000, 200_000, 5_000):
        assert (ga.tensor(np.ones(size), device=device) + 1).numpy()[-1] == 2
    ga.stats()
    assert 0 < device._stream.pool.bytes_pooled <= 2**20
    assert held["GPUBuffer"] - before <= 2**20


def test_a_cap_that_is_not_a_number_is_refused(monkeypatch):
    monkeypatch.setenv("GPUACT_POOL_BYTES", "1GB")
    with pytest.raises(ga.GpuactError, match="whole number of bytes"):
        open_device()


def test_a_failed_flush_marks_all_that_it_writes(monkeypatch, fresh_device):
    kept, overwritten = ga.tensor(VALUES), ga.tensor(VALUES)
    ga.synchronize()
    uploaded, computed = ga.tensor(VALUES), kept + 1
    ga.relu(overwritten, out=overwritten)
    with monkeypatch.context() as patch:
        # wgpu itself refuses a binding that runs past its buffer's end.
        patch.setattr(computed._storage.block, "size", 2**20)
        with pytest.raises(ga.GpuactError, match="refused"):
            ga.synchronize()
    for failed in (uploaded, computed, overwritten):
        for use in (ga.Tensor.numpy, ga.relu, ga.compile(ga.relu), lambda x: x[::2].numpy()):
            with pytest.raises(ga.GpuactError, match="refused"):
                use(failed)
    del uploaded, computed, overwritten, failed
    assert_array_equal(add_ones(kept, 4).numpy(), VALUES + 4)


@pytest.mark.parametrize("dtype", ["float16", "float32", "int64", "uint8", "bool"])
@pytest.mark.parametrize(
    "arrange",
    [np.ravel, np.transpose, lambda a: a[::-1, 1:], lambda a: a.reshape(3, 1, -1)[:, :, ::-1]],
)
def test_transfers_in_parts_keep_every_element(monkeypatch, dtype, arrange):
    for name, value in [
        ("INLINE_BYTES", 64),
        ("FLUSH_STAGED_BYTES", 1000),
        ("MAX_READ_BYTES", 808),
    ]:
        monkeypatch.setattr(storage, name, value)
    array = arrange(np.random.default_rng(0).integers(0, 200, (57, 33)).astype(">f8"))
    x = ga.tensor(array, dtype)
    assert_array_equal(x.numpy(), array.astype(dtype), strict=True)
    assert_array_equal(x[1:].numpy(), array.astype(dtype)[1:], strict=True)


def test_parameters_are_sent_again_whenever_they_change():
    x = ga.tensor([-1.0])
    for slope in (2, 2, 3, 3, 2, 3, 3, 3):
        assert ga.leaky_relu(x, slope).item() == -slope
        if slope == 3:
            # A submit with no parameters at all.
            assert ga.tensor([5.0]).item() == 5


def test_work_sent_during_two_waits_still_counts_as_running(fresh_device, monkeypatch):
    """Otherwise a wait for that work would block instead of polling, and so ignore Ctrl-C."""
    stream, x = fresh_device._stream, ga.tensor([1.0])
    queue, poll = stream.queue, stream.queue._mapper.poll
    # This thread also plays the second thread, so it must not hold OpenGL's lock while it waits.
    monkeypatch.setattr(queue, "_turn", NoLock())
    ga.relu(x)
    stream.flush()
    one_op = queue.cost

    def poll_while_another_thread_waits_and_submits(wait):
        monkeypatch.setattr(queue._mapper, "poll", poll)
        queue.wait()
        ga.relu(x)
        stream.flush()

    monkeypatch.setattr(queue._mapper, "poll", poll_while_another_thread_waits_and_submits)
    queue.wait()
    assert queue.cost == one_op > 0
