import errno
import os
import signal
import subprocess
import sys

import numpy as np
import pytest

from gpuact._cli.files import FileError, load_array, load_arrays, replacing

pytestmark = pytest.mark.no_adapter

on_posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX links, pipes and signals")


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_an_archive_gives_its_arrays_by_name_in_native_byte_order(tmp_path, save):
    arrays = {"a/b:0": np.arange(6, dtype=">i8").reshape(2, 3).T, "flag": np.array(True)}
    save(tmp_path / "feeds.npz", **arrays)
    loaded = load_arrays(tmp_path / "feeds.npz")
    np.testing.assert_equal(loaded, arrays)
    assert loaded["a/b:0"].dtype == np.int64
    with pytest.raises(FileError, match="holds 2 arrays"):
        load_array(tmp_path / "feeds.npz")


def test_a_header_that_claims_a_petabyte_is_refused_without_allocating_it(tmp_path):
    with open(tmp_path / "x.npy", "wb") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": (2**48,)}
        np.lib.format.write_array_header_1_0(file, header)
    with pytest.raises(FileError, match="cut short"):
        load_array(tmp_path / "x.npy")


def test_an_interrupted_write_leaves_nothing(tmp_path):
    with pytest.raises(KeyboardInterrupt), replacing(tmp_path / "out") as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert not os.listdir(tmp_path)


@on_posix
def test_a_terminated_write_leaves_nothing(tmp_path):
    script = (
        "import signal; from gpuact._cli.files import replacing\n"
        f"with replacing({str(tmp_path / 'out')!r}): signal.raise_signal(signal.SIGTERM)"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 128 + signal.SIGTERM
    assert not os.listdir(tmp_path)


@on_posix
def test_a_link_stays_a_link(tmp_path):
    (tmp_path / "link").symlink_to("target")
    with replacing(tmp_path / "link") as file:
        file.write(b"new")
    assert (tmp_path / "link").is_symlink() and (tmp_path / "target").read_bytes() == b"new"


@on_posix
def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with open(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        with replacing(tmp_path / "pipe") as file:
            file.write(b"new")
        assert reader.read() == b"new"


def test_a_full_disk_is_blamed_on_the_output_which_stays_whole(tmp_path):
    (tmp_path / "out").write_bytes(b"old")
    with pytest.raises(FileError, match="out': No space"), replacing(tmp_path / "out"):
        raise OSError(errno.ENOSPC, "No space left on device")
    assert [x.read_bytes() for x in tmp_path.iterdir()] == [b"old"]
