"""Benchmarks of quantised, speech and recurrent models.

Another engine may run these wrongly, or partly on the CPU. The table reports when it does.
"""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx

import gpuact as ga
from benchmarks import models, peers, report
from benchmarks.engines import ON_THE_CPU, OURS, PEERS
from benchmarks.footprint import weight_bytes
from benchmarks.timing import Target, compare, in_ms
from benchmarks.workloads import Files
from tools import quantized_models, real_models

_PEER = PEERS[0]
_GOAL = 2
_ROUNDS = 5
_LSTM_STEPS, _LSTM_SIZE = 100, 128


class Model(NamedTuple):
    name: str
    fetch: Callable[[], Path]
    feeds: Callable[[], dict[str, Any]]
    # The allowed error, as a fraction of the largest output.
    tolerance: float = quantized_models.TOLERANCE


_MINILM = Model("int8 MiniLM, 128 tokens", quantized_models.minilm_int8, models.token_feeds)
_RESNET = Model("QDQ ResNet-18", quantized_models.resnet18_qdq, quantized_models.squares)
_PIPER = Model("Piper, two words", real_models.piper, real_models.piper_feeds, 2e-3)
MODELS = (_MINILM, _RESNET, _PIPER)


def measure(work: str) -> dict[str, dict[str, dict[str, Any]]]:
    """Times each model with `work` in its name. Returns the results by model, then by engine."""
    times = {}
    for name, fetch, feeds, tolerance in MODELS:
        if work.lower() in name.lower():
            print(f"Timing {name}", file=sys.stderr)
            files = Files(str(fetch()), None, feeds())
            rows = times[name] = peers.run_in_turns(files, (OURS, _PEER, ON_THE_CPU), _ROUNDS, 1)
            peers.require_our_adapter(rows, name)
            for row in rows.values():
                row["agrees"] = row["error"] <= tolerance
            if not rows[OURS]["agrees"]:
                raise RuntimeError(f"{OURS} is off by {rows[OURS]['error']:.1e} on {name}.")
    return times


def table(times: report.Times) -> str:
    lines = []
    for name, rows in times.items():
        ours, theirs = rows[OURS], rows[_PEER]
        verdict = report.speed_up(theirs["seconds"] / ours["seconds"], _GOAL)
        lines.append(
            [
                name,
                f"**{report.ms(ours['seconds'])}**",
                f"{report.ms(theirs['seconds'])} ({verdict if theirs['agrees'] else 'wrong'})",
                f"{theirs['on_cpu']} of {theirs['on_cpu'] + theirs['on_adapter']}",
                report.ms(rows[ON_THE_CPU]["seconds"]),
                f"{ours['error']:.1e} and {theirs['error']:.1e}",
            ]
        )
    header = [
        "Milliseconds",
        OURS,
        _PEER,
        "Its nodes on the CPU",
        ON_THE_CPU,
        "Errors",
    ]
    return report.table(header, lines)


def _weights_over_the_file(name: str, model: Model) -> Target:
    path = model.fetch()
    session = ga.onnx.InferenceSession(path)
    session.run(None, model.feeds())
    held, stored = weight_bytes(session), path.stat().st_size
    detail = f"{held / 1e6:.1f} MB against {stored / 1e6:.1f} MB"
    return Target(f"{name}'s weights, over its file", held / stored, 1.2, True, detail, held)


def _growth_with_the_steps() -> Target:
    model = onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["" : 18]>
    lstm (float[steps, 1, {_LSTM_SIZE}] x) => (float[steps, 1, 1, {_LSTM_SIZE}] y) {{
        y = LSTM <hidden_size = {_LSTM_SIZE}> (x, w, r)
    }}""")
    normal = partial(np.random.default_rng(0).standard_normal, dtype=np.float32)
    for name in "wr":
        weight = normal((1, 4 * _LSTM_SIZE, _LSTM_SIZE)) / _LSTM_SIZE**0.5
        model.graph.initializer.append(onnx.numpy_helper.from_array(weight, name))
    session = ga.onnx.InferenceSession(model)
    runs = (
        partial(session.run, None, {"x": normal((steps, 1, _LSTM_SIZE))})
        for steps in (10 * _LSTM_STEPS, _LSTM_STEPS)
    )
    long, short = compare(*runs, rounds=_ROUNDS)
    name = f"An LSTM's time, {10 * _LSTM_STEPS:,} steps over {_LSTM_STEPS}"
    return Target(name, long / short, 12, True, in_ms(long, short), long)


MEASURES = (
    partial(_weights_over_the_file, "int8 MiniLM", _MINILM),
    partial(_weights_over_the_file, "QDQ ResNet-18", _RESNET),
    _growth_with_the_steps,
)
