"""Python exits while daemon threads are still using the device."""

import pytest

from tests.runtime.isolation import run_python

# Without this pause, the process usually ends before a daemon thread next takes the GIL.
SLOW_FINALIZATION = """
import sys, time

class Slow:
    def __del__(self, sleep=time.sleep):
        sleep(1)

sys.slow = Slow()
"""


def output_of(code):
    done = run_python(code)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


@pytest.mark.parametrize("call", ["wgpuQueueSubmitForIndex", "wgpuDevicePoll"])
def test_exit_waits_for_a_call_that_runs_callbacks_and_starts_no_other(call):
    code = f"""
import os, threading, time
import gpuact as ga
from gpuact._runtime import native

class SlowLibrary:
    def __getattr__(self, name):
        def slowly(*args):
            os.write(1, b"(")
            inside.set()
            time.sleep(0.3)
            result = getattr(library, name)(*args)
            os.write(1, b")")
            return result

        return slowly if name == {call!r} else getattr(library, name)

def work():
    while True:
        (ga.tensor([1.0]) + 1).numpy()

inside, library = threading.Event(), native._backend().lib
queue = ga.default_device()._stream.queue
queue._mapper._lib = queue.encoder._calls._lib = SlowLibrary()
threading.Thread(target=work, daemon=True).start()
inside.wait()
"""
    calls = output_of(code + SLOW_FINALIZATION)
    assert calls and calls.replace("()", "") == ""


def test_an_exit_handler_can_still_give_work_to_a_daemon_thread():
    code = """
import atexit, threading

def finish():
    wanted.set()
    worker.join()

# Registered before gpuact is imported, so it runs after any handler of gpuact's.
atexit.register(finish)
import gpuact as ga

def work():
    wanted.wait()
    print((x + 1).item())

x, wanted = ga.tensor([1.0]), threading.Event()
worker = threading.Thread(target=work, daemon=True)
worker.start()
"""
    assert output_of(code) == "2.0\n"


def test_threads_keep_working_if_the_exit_handlers_are_dropped_early():
    code = """
import atexit, threading
import gpuact as ga

# Clear them before the device opens, because wgpu-py then registers a handler that it needs.
atexit._clear()
x = ga.tensor([1.0])
worker = threading.Thread(target=lambda: print((x + 1).item()), daemon=True)
worker.start()
worker.join(60)
"""
    assert output_of(code) == "2.0\n"
