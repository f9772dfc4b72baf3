"""Transfers of a session's inputs and outputs, through mapped buffers and staging buffers."""

import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gpuact as ga
from gpuact._runtime import round_trip
from tests.conftest import shared_device
from tests.onnx.small_models import check, ints, randoms, session_of
from tests.runtime.isolation import isolated

MAPPABLE = "mappable-primary-buffers"


@pytest.fixture(params=["as opened", "staged"])
def either_way(request, make_default):
    return ga.default_device() if request.param == "as opened" else make_default(shared_device())


@pytest.mark.parametrize("dtype", ["float32", "float16", "int64", "int32", "uint8", "bool"])
@pytest.mark.parametrize("rows", [0, 1, 7, 9001])
def test_each_type_comes_back_whole_or_from_an_odd_offset(either_way, dtype, rows):
    x = np.random.default_rng(0).integers(0, 2 if dtype == "bool" else 200, (3, rows))
    nodes = "y = Transpose(x)  z = Slice(y, one, end, zero)"
    constants = {"zero": ints(0), "one": ints(1), "end": ints(2**31)}
    for outputs in ("y", "z", "y z"):
        check(nodes, {"x": x.astype(dtype)}, outputs=outputs, **constants)


@pytest.mark.parametrize("outputs", ["y same", "y weight", "same", "y shape"])
def test_a_result_may_be_a_feed_or_a_constant(either_way, outputs):
    nodes = "y = Add(x, w)  same = Identity(x)  weight = Identity(w)  shape = Shape(x)"
    check(nodes, {"x": randoms(3, 200)}, outputs=outputs, w=randoms(200))


def test_a_feed_may_have_any_strides_and_byte_order(either_way):
    x = randoms(300, 200)
    session = session_of("y = Neg(x)", {"x": x})
    for feed in (x.T, x[::-1, ::3], x.astype(">f4"), np.broadcast_to(x[0], x.shape)):
        (y,) = session.run(None, {"x": feed})
        assert y.flags.c_contiguous and y.flags.writeable
        assert_array_equal(y, -feed)


def test_many_feeds_and_results_of_mixed_sizes(either_way):
    feeds = {f"x{n}": randoms(20_000 if n % 4 == 0 else n) for n in range(11)}
    nodes = " ".join(f"y{n} = Neg(x{n})" for n in range(11))
    check(nodes, feeds, outputs=" ".join(f"y{n}" for n in range(11)))


@pytest.mark.parametrize("columns", [12, 13])
def test_a_float16_product_is_written_where_the_host_reads_it(both_kernel_families, columns):
    feeds = {"a": randoms(9, 130, dtype="float16"), "b": randoms(130, columns, dtype="float16")}
    check("y = MatMul(a, b)", feeds)


def test_a_later_run_leaves_earlier_results_alone(either_way):
    session = session_of("y = Neg(x)", {"x": randoms(9)})
    found = [session.run(None, {"x": np.full(9, n, np.float32)})[0] for n in range(5)]
    assert_array_equal(found, -np.arange(5)[:, None].repeat(9, 1))


def test_a_warm_run_copies_on_the_device_only_what_it_must(either_way, counted, monkeypatch):
    from wgpu.backends.wgpu_native import GPUCommandEncoder

    feeds = {"x": randoms(50_000)}
    session = session_of("y = Relu(x)", feeds)
    session.run(None, feeds)
    copies, copy = [], GPUCommandEncoder.copy_buffer_to_buffer
    monkeypatch.setattr(
        GPUCommandEncoder, "copy_buffer_to_buffer", lambda *x: copies.append(x[-1]) or copy(*x)
    )
    with counted() as used:
        for _ in range(50):
            session.run(None, feeds)
    assert copies == ([] if MAPPABLE in either_way.wgpu.features else [200_000] * 100)
    assert (used.submits, used.uploads, used.readbacks, used.buffers_created) == (50, 50, 50, 0)


@pytest.mark.parametrize(
    ("kind", "asked"),
    [("CPU", True), ("IntegratedGPU", True), ("DiscreteGPU", False), ("Unknown", False)],
)
def test_only_an_adapter_that_shares_memory_is_asked_for_mappable_buffers(kind, asked):
    adapter = SimpleNamespace(
        info={"device": "some", "adapter_type": kind},
        features={MAPPABLE},
        limits={},
        request_device_sync=lambda required_features, required_limits: required_features,
    )
    assert (MAPPABLE in ga.Device(adapter)._open()) == asked


@isolated(quiet=False)
def test_an_interrupted_run_leaves_no_buffer_for_the_next_to_map():
    session, write = session_of("y = Neg(x)", {"x": randoms(9)}), round_trip.convert_into

    def write_while_another_thread_submits(*arguments):
        ga.synchronize()
        write(*arguments)

    session.run(None, {"x": randoms(9)})
    step = 0
    while True:
        remaining = step = step + 1
        feeds = {"x": np.full(9, step, np.float32)}

        def interrupt(frame, event, _):
            nonlocal remaining
            remaining -= event in ("call", "c_return")
            if remaining == 0:
                raise KeyboardInterrupt

        round_trip.convert_into = write
        with suppress(KeyboardInterrupt):
            sys.setprofile(interrupt)
            session.run(None, feeds)
            sys.setprofile(None)
        round_trip.convert_into = write_while_another_thread_submits
        assert (session.run(None, {"x": -feeds["x"]})[0] == step).all()
        if remaining > 0:
            break
    assert step > 100


@isolated
def test_threads_map_their_own_buffers_while_others_submit():
    sys.setswitchinterval(1e-5)
    session = session_of("y = Neg(x)", {"x": randoms(9)})

    def work(index):
        for step in range(60):
            x = np.full((9, 30_000)[step % 2], index * 100 + step, np.float32)
            assert_array_equal(session.run(None, {"x": x})[0], -x)
            (ga.synchronize, ga.empty_cache, lambda: ga.relu([1.0]))[step % 3]()

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(work, range(8)))
