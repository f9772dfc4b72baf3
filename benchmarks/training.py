"""A training step of the digits demo's network, against the same step in tinygrad."""

import multiprocessing
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import gpuact as ga
from benchmarks.engines import OURS, Placement, point_tinygrad_at_dawn
from benchmarks.peers import ROUNDS, require_our_adapter, vulkan_drivers
from benchmarks.timing import Target, in_ms, one_turn, take_turns
from demos import digits

_PEER = "tinygrad"
# tinygrad's JIT replays its recording from the third call on, so compare more than three steps.
_STEPS_COMPARED = 5
# The allowed difference between the engines, as a fraction of the largest loss, or of the largest
# change that those steps make to a parameter.
_TOLERANCE = 1e-3


class _Trainer(NamedTuple):
    # Takes a batch of NumPy arrays, updates the parameters on the device, and reads the loss.
    step: Callable[[Any, Any], float]
    parameters: Callable[[], list[Any]]
    placement: Callable[[Any, Any], Placement]


def _gpuact(initial: list[Any]) -> _Trainer:
    state = [[ga.tensor(x) for x in initial], [ga.tensor(np.zeros_like(x)) for x in initial]]

    def step(images: Any, one_hot: Any) -> float:
        *state[:], loss = digits.step(*state, images, one_hot, "relu")
        return float(loss.item())

    def placement(images: Any, one_hot: Any) -> Placement:
        plan = digits.step.explain(*state, images, one_hot, "relu")
        return Placement(str(ga.default_device()), plan.dispatches)

    return _Trainer(step, lambda: [x.numpy() for x in state[0]], placement)


def _tinygrad(initial: list[Any]) -> _Trainer:
    point_tinygrad_at_dawn()
    from tinygrad import Context, Device, Tensor, TinyJit
    from tinygrad.nn.optim import SGD

    parameters = [Tensor(x).realize() for x in initial]
    optimizer = SGD(parameters, digits.RATE, digits.MOMENTUM)
    *convolutions, (weight, bias) = zip(parameters[::2], parameters[1::2])

    @TinyJit
    def jitted(x: Any, one_hot: Any) -> Any:
        for filters, shift in convolutions:
            x = x.conv2d(filters, shift, padding=1).relu()
        logits = x.max_pool2d(2).flatten(1).linear(weight.T, bias)
        loss = -(logits.log_softmax() * one_hot).sum() / len(one_hot)
        optimizer.zero_grad()
        loss.backward()
        return loss.realize(*optimizer.schedule_step())

    def step(images: Any, one_hot: Any) -> float:
        with Context(TRAINING=1):
            return float(jitted(Tensor(images).realize(), Tensor(one_hot).realize()).item())

    return _Trainer(
        step,
        lambda: [x.numpy() for x in parameters],
        lambda *_: Placement(Device.DEFAULT, len(jitted.captured.linear.src)),
    )


_step: Callable[[], float]


def _load(engine: str) -> tuple[list[Any], dict[str, Any]]:
    """Takes the first training steps. This runs in the engine's process.

    Returns a list of the losses and each parameter's change, and a record of where the engine ran.
    """
    global _step
    rng = np.random.default_rng(0)
    initial = digits.initial_parameters(rng)
    images = rng.uniform(-1, 1, (digits.BATCH, 1, 8, 8)).astype(np.float32)
    one_hot = np.eye(10, dtype=np.float32)[rng.integers(10, size=digits.BATCH)]
    trainer = (_gpuact if engine == OURS else _tinygrad)(initial)
    _step = partial(trainer.step, images, one_hot)
    losses = np.array([_step() for _ in range(_STEPS_COMPARED)])
    changes = [after - before for after, before in zip(trainer.parameters(), initial)]
    account = {"drivers": vulkan_drivers(), **trainer.placement(images, one_hot)._asdict()}
    return [losses, *changes], account


def _turn() -> float:
    return one_turn(_step)


def training_step() -> Target:
    """Times a step in both engines, in separate processes as tinygrad has its own copy of Dawn."""
    with ExitStack() as stack:
        spawn = multiprocessing.get_context("spawn")
        workers = {x: stack.enter_context(ProcessPoolExecutor(1, spawn)) for x in (OURS, _PEER)}
        loaded = {name: worker.submit(_load, name).result() for name, worker in workers.items()}
        timers = {x: partial(lambda w: w.submit(_turn).result(), workers[x]) for x in workers}
        times = take_turns(timers, ROUNDS)
    accounts = {name: account for name, (_, account) in loaded.items()}
    require_our_adapter(accounts, "the training step")
    for ours, theirs in zip(loaded[OURS][0], loaded[_PEER][0], strict=True):
        error = np.abs(ours - theirs).max() / np.abs(theirs).max()
        if not error <= _TOLERANCE:
            raise RuntimeError(f"The two training steps differ by {error:.1e}.")
    dispatches = " and ".join(str(account["on_adapter"]) for account in accounts.values())
    return Target(
        "Speed of the digits network's training step, over tinygrad's",
        times[_PEER] / times[OURS],
        2,
        False,
        f"{in_ms(times[OURS], times[_PEER])}, in {dispatches} dispatches",
        times[OURS],
    )


MEASURES = (training_step,)
