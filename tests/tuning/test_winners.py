"""The tuner's stored winners: what is saved, which devices use it, and how damage is handled."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gpuact as ga
from gpuact._core import cache_folder
from gpuact._core.launch import Capabilities
from gpuact._engine import winners
from gpuact._engine.plan import make_plan
from gpuact._ops.matmul import product, transposed
from gpuact._ops.node import placeholder
from tests.conftest import open_device
from tests.tuning.conftest import Made

DATA = np.linspace(-1, 1, 1000, dtype="f4")


def store(winner):
    """Stores `winner` for relu on DATA, in place of the default Made(2). Returns the folder."""
    (group,) = ga.compile(ga.relu).explain(ga.tensor(DATA))._plans[0].groups
    found = winners.Winners(ga.default_device())
    found.store(winners.key_of(group, Made(2)), winner)
    return found.folder


def used_later(data=DATA, **options):
    """Opens a new device, and returns the `seconds` of the variant that it uses for relu."""
    x, relu = ga.tensor(data, device=open_device(**options)), ga.compile(ga.relu)
    assert_array_equal(relu(x).numpy(), np.maximum(data, 0))
    return float(relu.explain(x).wgsl().rpartition("Made to take ")[2])


def test_a_winner_serves_eager_and_compiled_work_of_about_its_size(offer, caplog):
    offer(Made(2), Made(1))
    store(Made(1))
    assert (used_later(), used_later(DATA[:600]), used_later(DATA[:500])) == (1, 1, 2)
    assert used_later(DATA.astype("f2")) == 2
    with caplog.at_level("DEBUG", "gpuact"):
        ga.relu(ga.tensor(DATA, device=open_device()))
    assert "Made to take 1" in caplog.text
    store(None)
    assert used_later() == 2


def test_a_winner_is_for_one_family_driver_and_version_of_the_kernels(offer, monkeypatch):
    offer(Made(2), Made(1))
    store(Made(1))
    family = ga.default_device()._stream.capabilities.family
    assert used_later(family="gpu" if family == "software" else "software") == 2
    with monkeypatch.context() as patch:
        patch.setitem(ga.default_device()._adapter.info, "description", "a newer driver")
        assert used_later() == 2
    monkeypatch.setattr(winners, "_kernels_hash", lambda: "0" * 16)
    assert used_later() == 2


def _to_folder(path):
    path.unlink()
    path.mkdir()


def _parent_to_file(path):
    shutil.rmtree(path.parent)
    path.parent.touch()


DAMAGE = {
    "empty": lambda path: path.write_bytes(b""),
    "not text": lambda path: path.write_bytes(bytes(range(256)) * 1000),
    "not on offer": lambda path: path.write_bytes(path.read_bytes().replace(b"s=1", b"s=7")),
    "a folder": _to_folder,
    "its folder is a file": _parent_to_file,
}


@pytest.mark.parametrize("name", DAMAGE)
def test_a_damaged_winner_is_ignored_and_tuning_mends_it(offer, name):
    offer(Made(2), Made(1))
    DAMAGE[name](*store(Made(1)).iterdir())
    assert used_later() == 2
    store(Made(1))
    assert used_later() == 1


def test_a_winner_that_no_longer_compiles_gives_way_to_the_default(offer):
    offer(Made(2), Made(1, "refused"))
    store(Made(1, "refused"))
    assert used_later() == 2


def test_with_nothing_tuned_a_device_looks_once_and_hashes_nothing(monkeypatch, cache):
    looked, listdir = [], os.listdir
    monkeypatch.setattr(os, "listdir", lambda path: looked.append(Path(path)) or listdir(path))
    monkeypatch.setattr(winners, "_hash", None)
    x = ga.tensor(DATA, device=open_device())
    ga.relu(x), ga.tanh(x)
    assert [path for path in looked if cache in path.parents] == [cache / "tuned"]
    assert not cache.exists()


def test_tuners_at_once_lose_nothing_and_the_cache_is_bounded(monkeypatch):
    device = ga.default_device()

    def tune(name):
        own = winners.Winners(device)
        for number in range(50):
            own.store(f"{name} {number}", Made(1))
            own.store("shared", Made(number))

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(tune, "ab"))
    found = winners.Winners(device)
    assert len(found) == len(os.listdir(found.folder)) == 101

    monkeypatch.setattr(winners, "MAX_WINNERS", 10)
    for number in range(winners.MAX_FOLDERS + 1):
        (winners.root() / f"{number:016}-{number:016}").mkdir()
        os.utime(winners.root() / f"{number:016}-{number:016}", (number, number))
    found.store("one more", Made(1))
    assert len(winners.Winners(device)) == 10
    assert len(os.listdir(winners.root())) == winners.MAX_FOLDERS


@pytest.mark.no_adapter
def test_a_key_tells_layouts_apart_but_not_nearby_sizes():
    def key(rows, flip=lambda x: x):
        a, b = (placeholder(shape, np.dtype("f4")) for shape in ((rows, 64), (64, 64)))
        (group,) = make_plan([a.node, b.node], [product(a, flip(b))], Capabilities()).groups
        return winners.key_of(group, Made(1))

    assert key(128) == key(100) and len({key(128), key(129), key(128, transposed)}) == 3


@pytest.mark.no_adapter
@pytest.mark.parametrize(
    ("platform", "variables", "expected"),
    [
        ("linux", {}, "~/.cache/gpuact"),
        ("linux", {"XDG_CACHE_HOME": "/x"}, "/x/gpuact"),
        ("linux", {"XDG_CACHE_HOME": "relative"}, "~/.cache/gpuact"),
        ("darwin", {}, "~/Library/Caches/gpuact"),
        ("win32", {"LOCALAPPDATA": "/Local"}, "/Local/gpuact/Cache"),
    ],
)
def test_the_default_folder_is_the_platforms(monkeypatch, platform, variables, expected):
    monkeypatch.setattr(os, "environ", variables)
    assert Path(cache_folder._of_platform(platform)) == Path(expected)
