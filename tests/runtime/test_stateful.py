"""Random sequences of calls, against NumPy. Every buffer from the pool starts full of garbage."""

from contextlib import ExitStack

import numpy as np
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    Bundle,
    RuleBasedStateMachine,
    consumes,
    rule,
    run_state_machine_as_test,
)
from numpy.testing import assert_array_equal

import gpuact as ga
from gpuact._runtime import stream as stream_module
from gpuact._runtime.commands import Transfer
from gpuact._runtime.pool import STORAGE

# There are few sizes, so that buffers are reused. In float32, the last is too large to be uploaded
# inline, in the staging buffer of the kernel parameters.
SHAPES = [(0, 3), (1, 1), (3, 5), (5, 5), (8, 8), (131, 131)]
VIEWS = [
    lambda x: x[1:],
    lambda x: x[:, ::2],
    lambda x: x[::-1],
    lambda x: x.transpose(1, 0),
]
negate_in_place = ga.compile(lambda x: ga.leaky_relu(x, -1.0, out=x))
less_row_max = ga.compile(lambda x: x - x.max(1, keepdims=True))


class Calls(RuleBasedStateMachine):
    """A pair is a list of a tensor and its NumPy equivalent. Clearing the list releases both."""

    pairs = Bundle("pairs")

    def __init__(self):
        super().__init__()
        self.batches, self.live = ExitStack(), []

    def pair(self, tensor, model):
        self.live.append([tensor, model])
        return self.live[-1]

    @rule(target=pairs, shape=st.sampled_from(SHAPES), half=st.booleans(), seed=st.integers(0, 99))
    def create(self, shape, half, seed):
        model = np.random.default_rng(seed).integers(-9, 9, shape).astype("f2" if half else "f4")
        return self.pair(ga.tensor(model), model)

    @rule(target=pairs, x=pairs, view=st.sampled_from(VIEWS))
    def view(self, x, view):
        return self.pair(*map(view, x))

    @rule(target=pairs, x=pairs, amount=st.integers(-3, 3))
    def add(self, x, amount):
        return self.pair(x[0] + float(amount), x[1] + amount)

    @rule(target=pairs, x=pairs)
    def run_with_scratch(self, x):
        tensor, model = x
        if model.size == 0:
            return self.pair(tensor, model)
        return self.pair(less_row_max(tensor), model - model.max(1, keepdims=True))

    @rule(x=pairs, mirrored=st.booleans())
    def write_in_place(self, x, mirrored):
        tensor, model = x
        ga.relu(tensor[::-1] if mirrored else tensor, out=tensor)
        model[...] = np.maximum(model[::-1] if mirrored else model, 0)

    @rule(x=pairs)
    def write_when_compiled(self, x):
        negate_in_place(x[0])
        x[1][...] = np.abs(x[1])

    @rule(x=consumes(pairs))
    def drop(self, x):
        x.clear()

    @rule()
    def begin_batch(self):
        self.batches.enter_context(ga.batch())

    @rule()
    def end_batches(self):
        self.batches.close()

    @rule(action=st.sampled_from([ga.synchronize, ga.empty_cache, ga.stats]))
    def control(self, action):
        action()

    @rule(x=pairs)
    def read(self, x):
        assert_array_equal(x[0].numpy(), x[1], strict=True)

    def teardown(self):
        self.batches.close()
        for pair in filter(None, self.live):
            self.read(pair)


def test_any_order_of_calls_agrees_with_numpy(monkeypatch, fresh_device):
    stream = fresh_device._stream
    garbage = ga.tensor(np.full(2**15, -1, np.int32))
    acquire = stream.pool.acquire

    def acquire_dirty(size, usage):
        block = acquire(size, usage)
        if usage == STORAGE:
            stream._work.commands.append(Transfer(garbage._storage.block, 0, block, 0, size))
        return block

    monkeypatch.setattr(stream.pool, "acquire", acquire_dirty)
    monkeypatch.setattr(stream.pool, "cap", 2**18)
    monkeypatch.setattr(stream_module, "FLUSH_COMMANDS", 12)
    run_state_machine_as_test(Calls, settings=settings(max_examples=60, stateful_step_count=50))
