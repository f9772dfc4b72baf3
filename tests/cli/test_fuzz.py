"""Mutated arguments and files give a right result or one line of error, and never a traceback."""

import io
import random
import warnings
from pathlib import Path

import numpy as np
import pytest

import gpuact as ga
from gpuact._cli.files import load_arrays
from gpuact._cli.steps import parse_chain

ARRAY = np.asfortranarray(np.linspace(-3, 3, 12, dtype="f4").reshape(3, 4))
WORDS = [*",:=()'\" -_.0159\n\\é٣{%", "inf", "nan", "None", "1e999", "alpha", "name=", "relu"]
HEADER_WORDS = [
    *(bytes([byte]) for byte in b"(),:'-019{}<>|OVfiuL\0\xff\n "),
    *(b"True", b"False", b"()", b"9" * 20, b"[('a','O')]", b"(" * 300),
]


def mutated(rng, sample, words):
    for _ in range(rng.choice([1, 1, 1, 2, 4])):
        start = rng.randrange(len(sample) + 1)
        word = rng.choice([*words, sample[:0]])
        # Half of the edits keep the length, as a file whose header changes length is refused early.
        removed = len(word) if rng.random() < 0.5 else rng.randrange(4)
        sample = sample[:start] + word + sample[start + removed :]
    return sample


@pytest.mark.no_adapter
def test_mutated_chains_parse_to_what_they_print_as_or_are_refused():
    rng, accepted = random.Random(0), 0
    samples = ["leaky_relu:0.2,tanh", "clip(min=0, max=3),Elu:alpha=1", "gelu:tanh,threshold:1:2"]
    for _ in range(3000):
        try:
            chain = parse_chain(mutated(rng, rng.choice(samples), WORDS))
        except ga.GpuactError:
            continue
        accepted += 1
        printed = (":".join([act.name, *map(str, act.params.values())]) for act in chain)
        assert parse_chain(",".join(printed)) == chain
    assert 100 < accepted < 2900


def test_mutated_command_lines_succeed_quietly_or_fail_in_one_line(gpuact):
    rng, statuses = random.Random(1), set()
    np.save("in.npy", ARRAY)
    samples = [
        "apply relu in.npy -o out.npy --dtype float32",
        "wgsl elu:0.5 mish --name a --name b",
        "devices",
    ]
    for _ in range(400):
        args = mutated(rng, rng.choice(samples), [*WORDS, " -o ", " -- ", " --name "]).split(" ")
        done = gpuact(*args)
        assert done.refused_in_one_line or (done.status, done.err) == (0, ""), args
        statuses.add(done.status)
    assert statuses == {0, 1, 2}


def test_mutated_npy_files_give_what_numpy_reads_or_one_line(gpuact):
    rng, file, accepted = random.Random(2), io.BytesIO(), 0
    np.save(file, ARRAY)
    sample = file.getvalue()
    for _ in range(500):
        content = mutated(rng, sample[:80], HEADER_WORDS) + sample[80:]
        Path("in.npy").write_bytes(content)
        done = gpuact("apply", "abs", "in.npy", "-o", "out.npy")
        if done.refused_in_one_line:
            continue
        assert (done.status, done.err) == (0, ""), content
        accepted += 1
        result = np.load("out.npy")
        with warnings.catch_warnings(action="ignore"):
            expected = np.abs(np.load("in.npy")).astype(result.dtype)
        np.testing.assert_allclose(result, expected, rtol=0, atol=1e-37, err_msg=repr(content))
    assert 10 < accepted < 490


@pytest.mark.no_adapter
@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_mutated_archives_give_their_own_array_or_are_refused(tmp_path, save):
    rng, file, accepted = random.Random(3), io.BytesIO(), 0
    save(file, x=ARRAY)
    for _ in range(500):
        (tmp_path / "x.npz").write_bytes(mutated(rng, file.getvalue(), HEADER_WORDS))
        try:
            arrays = load_arrays(tmp_path / "x.npz")
        except ga.GpuactError:
            continue
        accepted += 1
        for array in arrays.values():
            np.testing.assert_array_equal(array, ARRAY)
    assert 10 < accepted < 490
