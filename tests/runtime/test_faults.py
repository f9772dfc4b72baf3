"""Running out of memory, lost devices, forks and interrupts. The tests cause the real faults."""

import ctypes
import gc
import multiprocessing
import os
import signal
import sys
import tempfile
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gpuact as ga
from gpuact._runtime import queue
from tests.runtime.isolation import isolated

VALUES = np.arange(-4, 4, dtype=np.float32)
MIB = 2**20

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs fork, signals and RLIMIT_AS")


def assert_usable():
    assert_array_equal((ga.tensor(VALUES) + 1).numpy(), VALUES + 1)


def slow_work(size=512, times=4):
    """A software adapter takes a while over this. The result is all 3s."""
    x, identity = ga.tensor(np.full((size, size), 3.0)), ga.tensor(np.eye(size))
    for _ in range(times):
        x = x @ identity
    return x


@contextmanager
def address_space(spare):
    import resource

    if not ga.default_device().is_software:
        pytest.skip("a GPU's own memory is not in our address space")
    used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    before = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (used + spare, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)


def zeros(size):
    return np.broadcast_to(np.float32(0), size // 4)


@on_linux
@isolated
def test_out_of_memory_leaves_the_device_and_its_tensors():
    kept, hoard = ga.tensor(VALUES) + 1, []
    kept.numpy()
    with address_space(350 * MIB):
        for size in (100 * MIB, 2 * MIB, MIB // 16):
            with pytest.raises(MemoryError, match=r"buffer of [\d,]+ bytes; tensors hold [\d,]+"):
                while True:
                    hoard.append(ga.tensor(zeros(size)))
            assert_array_equal(kept.numpy(), VALUES + 1)
            assert hoard[-1][-1].item() == 0
        hoard.clear()
        assert_usable()


@on_linux
@isolated
def test_out_of_memory_empties_the_pool_and_tries_again():
    assert_usable()
    ga.tensor(zeros(16 * MIB)).numpy()
    # Leave room for two of the tensors below, as OpenGL holds on to its last dispatch's buffers.
    with address_space(800 * MIB):
        for size in (260, 290, 330):
            with ga.batch():
                cycle = [ga.tensor(1.0).expand(size * MIB // 4).contiguous()]
            cycle.append(cycle)
            assert cycle[0][-1].item() == 1
            del cycle
        with pytest.raises(MemoryError):
            ga.tensor(zeros(1000 * MIB))
    assert_usable()


def test_a_tensor_past_the_limits_is_refused_at_once(counted):
    largest = ga.default_device()._stream.capabilities.buffer_bytes
    one = ga.tensor(1.0)
    with counted() as used:
        with pytest.raises(ga.GpuactError, match=f"{largest:,}"):
            ga.tensor(zeros(largest + 4))
        with pytest.raises(ga.GpuactError, match=f"{largest:,}|32-bit"):
            ga.relu(one.expand(largest // 4 + 1))
        with pytest.raises(ga.GpuactError, match="32-bit"):
            one.expand(2**16, 2**16).sum()
        with pytest.raises(ga.GpuactError, match=f"{largest:,}|32-bit"):
            one.expand(2**20, 2**20).numpy()
    assert used.buffers_created == 0


def relu_session():
    # Avoid `small_models`. It imports ONNX Runtime, which makes a forked child hang as it exits.
    import onnx.parser

    from gpuact.onnx import InferenceSession

    text = '<ir_version: 8, opset_import: ["": 17]> g (float[n] x) => (float[n] y) { y = Relu(x) }'
    return InferenceSession(onnx.parser.parse_model(text))


def lose(device):
    """Destroys the device without telling wgpu-py. As in a driver reset, only later calls fail."""
    from wgpu.backends.wgpu_native import lib

    lib.wgpuDeviceDestroy(device.wgpu._internal)


@isolated(quiet=False)
@pytest.mark.parametrize("how", ["destroyed", "lost"])
@pytest.mark.parametrize("wait", ["numpy", "synchronize"])
def test_a_device_lost_during_a_long_wait_does_not_hang_it(how, wait):
    queue._LONG_COST = 0
    x = slow_work(times=2)
    x.device._stream.flush()
    timer = threading.Timer(
        0.02, x.device.wgpu.destroy if how == "destroyed" else lambda: lose(x.device)
    )
    timer.start()
    with suppress(ga.GpuactError):
        ga.synchronize() if wait == "synchronize" else assert_array_equal(x.numpy(), 3)
    timer.join()


@isolated(quiet=False)
def test_a_device_lost_in_the_poll_that_ends_a_readback_is_an_error():
    x = slow_work(256)
    x.device._stream.flush()
    mapper = x.device._stream.queue._mapper
    poll = mapper.poll
    mapper.poll = lambda wait: time.sleep(0.01) or lose(x.device) or poll(wait)
    with pytest.raises(ga.GpuactError, match="lost or destroyed"):
        x.numpy()
    assert_usable()


@isolated(quiet=False)
@pytest.mark.parametrize("how", ["destroyed", "lost"])
def test_a_lost_device_is_an_error_and_a_new_one_opens(how):
    done = ga.tensor(VALUES) + 1
    done.numpy()
    pending, old = done + 1, done.device
    old.wgpu.destroy() if how == "destroyed" else lose(old)
    for x in (pending, done):
        for use in (ga.Tensor.numpy, ga.tanh, lambda x: x + 1, lambda x: x.buffer):
            with pytest.raises(ga.GpuactError, match="lost or destroyed"):
                use(x)
    with pytest.raises(ga.GpuactError, match="lost or destroyed"):
        ga.tensor(VALUES, device=old)
    ga.synchronize()
    assert old not in ga.devices()
    assert_usable()


@isolated(quiet=False)
def test_a_device_destroyed_during_a_readback_does_not_hang_it():
    x = slow_work(times=2)
    timer = threading.Timer(0.02, x.device.wgpu.destroy)
    timer.start()
    with suppress(ga.GpuactError):
        assert (x.numpy() == 3).all()
    timer.join()
    assert_usable()


def forked(work):
    """Forks a child that does `work` and then calls `sys.exit(7)`. Returns its exit status."""
    warnings.filterwarnings("ignore", message=".*fork", category=DeprecationWarning)
    child = os.fork()
    if child == 0:
        signal.alarm(30)
        work()
        sys.exit(7)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


@on_linux
@isolated
def test_a_forked_child_is_told_to_spawn_and_can_exit():
    assert forked(assert_usable) == 7
    tensors = [slow_work(256), ga.tensor(VALUES) + 1]
    assert_usable()
    tensors.append(tensors[1] + 1)

    def try_everything():
        x = tensors[1]
        uses = [x.numpy, lambda: x + 1, lambda: ga.tanh(x), assert_usable]
        for use in [*uses, ga.devices, ga.synchronize, ga.empty_cache]:
            with pytest.raises(ga.GpuactError, match="spawn"):
                use()
        tensors.clear()
        gc.collect()

    held, leave = threading.Event(), threading.Event()

    def hold_the_locks():
        tensors[0].device._stream.holding(lambda: held.set() or leave.wait())

    assert forked(lambda: None) == 7
    with ThreadPoolExecutor(1) as threads:
        threads.submit(hold_the_locks)
        held.wait()
        try:
            assert forked(try_everything) == 7
        finally:
            leave.set()
    assert_array_equal(tensors[2].numpy(), VALUES + 2)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        pool.apply(assert_usable)


@on_linux
@isolated
def test_a_grandchild_can_exit_when_the_driver_has_many_threads():
    os.environ["LP_NUM_THREADS"] = "32"
    assert_usable()

    def fork_again():
        # Wait until the short-lived threads that gpuact starts in a forked child have ended.
        time.sleep(0.2)
        assert forked(lambda: None) == 7

    assert forked(fork_again) == 7


@on_linux
@isolated
def test_a_forked_child_runs_the_exit_handlers_of_other_libraries():
    folders, libc = [tempfile.mkdtemp() for _ in range(2)], ctypes.CDLL(None)
    libc.strdup.restype = ctypes.c_void_p

    def remove_at_exit(folder):
        libc.__cxa_atexit(libc.rmdir, ctypes.c_void_p(libc.strdup(folder.encode())), None)

    # One handler is older than the driver's own, and one is newer.
    remove_at_exit(folders[0])
    slow_work(256).numpy()
    remove_at_exit(folders[1])
    assert forked(lambda: None) == 7
    assert not any(map(os.path.exists, folders))


@on_linux
@isolated
@pytest.mark.parametrize("has_opened_a_device", [False, True])
def test_a_fork_while_a_session_builds_its_plan_is_an_error_in_the_child(has_opened_a_device):
    from gpuact._onnx import executable

    feeds, building, leave = {"x": VALUES}, threading.Event(), threading.Event()
    session, find_device = relu_session(), executable.default_device
    if has_opened_a_device:
        assert_usable()

    def find_device_slowly():
        building.set()
        leave.wait()
        return find_device()

    def run_in_the_child():
        with pytest.raises(ga.GpuactError, match="spawn"):
            session.run(None, feeds)

    executable.default_device = find_device_slowly
    with ThreadPoolExecutor(1) as threads:
        result = threads.submit(session.run, None, feeds)
        building.wait()
        try:
            assert forked(run_in_the_child) == 7
        finally:
            leave.set()
    assert_array_equal(result.result(), [np.maximum(VALUES, 0)])


@isolated(timeout=60)
def test_a_run_in_the_middle_of_building_that_session_s_plan_is_an_error():
    from gpuact._onnx import executable

    feeds, find_device = {"x": VALUES}, executable.default_device
    session = relu_session()

    def as_a_signal_handler_might():
        with pytest.raises(ga.GpuactError, match="signal handler"):
            session.run(None, feeds)
        return find_device()

    executable.default_device = as_a_signal_handler_might
    assert_array_equal(session.run(None, feeds), [np.maximum(VALUES, 0)])


@on_linux
@isolated
def test_ctrl_c_during_a_wait_leaves_the_work_intact():
    slow_work(times=1).numpy()
    for wait, queue._LONG_COST in [(ga.Tensor.numpy, 0), (lambda _: ga.synchronize(), 2**62)]:
        counter, x = ga.tensor(VALUES), slow_work(times=3)
        ga.leaky_relu(counter, 0.5, out=counter)
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.02, os.kill, (os.getpid(), signal.SIGINT)).start()
            wait(x)
            # On a GPU the wait may end before the signal comes, so give the signal time to arrive.
            time.sleep(5)
        assert (x.numpy() == 3).all()
        assert_array_equal(counter.numpy(), np.maximum(VALUES, VALUES / 2))


@pytest.mark.parametrize("wait", [ga.Tensor.numpy, lambda _: ga.synchronize()])
def test_a_long_wait_naps_while_the_device_works(monkeypatch, wait):
    """A long wait must sleep and poll, because Python cannot see Ctrl-C inside a blocking call."""
    device = ga.default_device()
    if not device.is_software or device.backend.startswith("OpenGL"):
        pytest.skip("the work may be done before the wait begins")
    naps, sleep = [], time.sleep
    monkeypatch.setattr(queue, "_LONG_COST", 0)
    monkeypatch.setattr(time, "sleep", lambda seconds: sleep(seconds) or naps.append(seconds))
    x = slow_work(times=2)
    wait(x)
    assert naps and (x.numpy() == 3).all()


@pytest.mark.parametrize("costs", [(2**62, 2**62), (0, 2**62), (0, 0)], ids=str)
def test_synchronize_returns_only_when_the_work_is_done(monkeypatch, costs):
    from wgpu.backends.wgpu_native import ffi, lib

    monkeypatch.setattr(queue, "_SHORT_COST", costs[0])
    monkeypatch.setattr(queue, "_LONG_COST", costs[1])
    device, done = slow_work(256).device, []
    device._stream.flush()
    callback = ffi.callback("WGPUQueueWorkDoneCallback", lambda *_: done.append(True))
    request = {"mode": lib.WGPUCallbackMode_AllowSpontaneous, "callback": callback}
    lib.wgpuQueueOnSubmittedWorkDone(device.wgpu.queue._internal, request)
    ga.synchronize()
    was_done = bool(done)
    lib.wgpuDevicePoll(device.wgpu._internal, True, ffi.NULL)
    assert was_done


@isolated(quiet=False)
def test_an_interrupt_at_any_call_of_a_readback_neither_loses_nor_repeats_work():
    """Python raises a KeyboardInterrupt on entering a function, or on leaving a built-in."""
    x, step = ga.tensor([-1.0]), 0
    while True:
        remaining = step = step + 1

        def interrupt(frame, event, _):
            nonlocal remaining
            remaining -= event in ("call", "c_return")
            if remaining == 0:
                raise KeyboardInterrupt

        ga.leaky_relu(x, 2.0 if step % 2 else 0.5, out=x)
        fresh = ga.tensor(np.full(20_000, step, np.float32))
        with suppress(KeyboardInterrupt):
            sys.setprofile(interrupt)
            x.numpy()
            sys.setprofile(None)
        assert (x.item(), fresh[-1].item()) == (-2 if step % 2 else -1, step)
        if remaining > 0:
            break
    assert step > 100


@on_linux
@isolated(quiet=False)
def test_interrupts_at_random_moments_never_give_a_wrong_value():
    armed = False

    def interrupt(*_):
        if armed:
            raise KeyboardInterrupt

    signal.signal(signal.SIGALRM, interrupt)
    ga.default_device()._stream.pool.cap = MIB
    random, interrupted, results = np.random.default_rng(0), 0, []
    assert_usable()
    for step in range(800):
        array = np.full(random.choice([8, 20_000, 50_000]), step, np.float32)
        try:
            armed = True
            signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-5, 1e-3))
            results.append((ga.tensor(array) + 1, step + 1))
            results[-1][0].numpy()
            armed = False
        except KeyboardInterrupt:
            armed, interrupted = False, interrupted + 1
        while results:
            result, expected = results.pop()
            assert (result.numpy() == expected).all()
    assert interrupted > 50
    ga.empty_cache()
    assert ga.stats().bytes_pooled == 0


@on_linux
@isolated(quiet=False, timeout=300)
def test_three_thousand_interrupts_leave_the_device_working():
    """From Python 3.13 on, an interrupt can leak a lock that a `with` statement has taken."""

    armed = False

    def interrupt(*_):
        if armed:
            raise KeyboardInterrupt

    signal.signal(signal.SIGALRM, interrupt)
    x, session = ga.tensor(VALUES), relu_session()
    fast, expected = ga.compile(lambda t: ga.relu(ga.relu(t))), np.maximum(VALUES, 0)
    calls = [lambda: ga.relu(x), lambda: fast(x), lambda: session.run(None, {"x": VALUES})[0]]
    results, random = [call() for call in calls], np.random.default_rng(0)
    for step in range(3000):
        try:
            armed = True
            # The timer repeats, because Python drops an interrupt that lands in a finalizer.
            signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-5, 4e-4), 0.05)
            while True:
                results[step % 3] = calls[step % 3]()
        except KeyboardInterrupt:
            armed = False
        assert_array_equal(results[step % 3], expected)
    signal.setitimer(signal.ITIMER_REAL, 0)
    with ThreadPoolExecutor(1) as threads:
        threads.submit(assert_usable).result(timeout=30)


def test_an_exception_in_a_batch_leaves_its_work_intact(counted):
    with counted() as used, pytest.raises(ZeroDivisionError), ga.batch():
        y = ga.tensor(VALUES) + 1
        raise ZeroDivisionError
    assert used.submits == 1
    assert_array_equal(y.numpy(), VALUES + 1)
    with counted() as used:
        for _ in range(300):
            y = y + 1
    assert used.submits == 1


@isolated
def test_threads_get_their_own_values_while_another_sits_in_a_batch():
    sys.setswitchinterval(1e-5)
    double = ga.compile(lambda x: x * 2)

    def work(index):
        for step in range(40):
            array = np.full((8, 30_000)[step % 2], index * 100 + step, np.float32)
            assert_array_equal(double(ga.tensor(array) + 1).numpy(), (array + 1) * 2)
            (ga.stats, ga.synchronize, ga.empty_cache, gc.isenabled)[step % 4]()

    with ga.batch():
        y = ga.tensor(VALUES) + 1
        with ThreadPoolExecutor(8) as threads:
            list(threads.map(work, range(8)))
        y = y + 1
    assert_array_equal(y.numpy(), VALUES + 2)


@pytest.mark.slow
@isolated(timeout=600)
def test_threads_on_two_devices_outlast_a_long_submit():
    """On OpenGL, wgpu aborts if a thread waits a few seconds for the shared GL context."""
    from tests.conftest import open_device

    other = open_device()
    with ThreadPoolExecutor(1) as threads:
        with ga.batch():
            x = slow_work(1024, 6)
            slow = threads.submit(x.numpy)
        size = 0
        while not slow.done():
            size += 1
            for device in (other, x.device):
                assert ga.relu(ga.tensor(np.ones(size), device=device)).numpy()[-1] == 1
    assert (slow.result() == 3).all()


@isolated
@pytest.mark.parametrize("state", ["recorded", "running", "daemon"])
def test_exit_with_work_pending_is_silent(state):
    if state == "daemon":

        def work():
            while True:
                assert_usable()

        assert_usable()
        for _ in range(3):
            threading.Thread(target=work, daemon=True).start()
        return time.sleep(0.2)
    x = slow_work(times=2)
    if state == "running":
        x.device._stream.flush()
    return x


@isolated
def test_garbage_collection_at_any_moment_is_safe():
    class Finalized:
        """Refers to itself, so its `__del__` calls gpuact from inside the garbage collector."""

        def __init__(self):
            self.cycle, self.tensor = self, ga.tensor(VALUES) + 1

        def __del__(self):
            with suppress(ga.GpuactError):
                read.append(self.tensor.numpy())

    read, x = [], ga.tensor([-1.0])
    ga.leaky_relu(x, 1.0, out=x).numpy()
    Finalized()
    gc.collect()
    gc.freeze()
    for step in range(1, 200):
        gc.disable()
        Finalized()
        gc.set_threshold(gc.get_count()[0] + step // 2, 1, 1)
        gc.enable()
        ga.leaky_relu(x, 2.0 if step % 2 else 0.5, out=x)
        assert x.item() == (-2 if step % 2 else -1)
    assert_array_equal(read, [VALUES + 1] * len(read))
    assert len(read) > 1
