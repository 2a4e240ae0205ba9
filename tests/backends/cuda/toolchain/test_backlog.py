"""Background work is done once and in order, and holds up neither an exit nor a forked process."""

import subprocess
import sys
import threading

import pytest

from hotloop.backends.cuda.toolchain.backlog import Backlog

# The first piece of work is under way at the exit, and ends only once the second is dropped.
EXITS = """
import threading
from hotloop.backends.cuda.toolchain.backlog import Backlog
backlog, begun, dropped = Backlog(1), threading.Event(), threading.Event()
backlog.start(1, lambda: (begun.set(), dropped.wait(10), print("finished", flush=True)))
backlog.start(2, lambda: print("needless", flush=True)).add_done_callback(lambda _: dropped.set())
begun.wait()
"""

FORKS = """
import os, threading
from hotloop.backends.cuda.toolchain.backlog import Backlog
backlog, ended = Backlog(1), threading.Event()
backlog.start("key", ended.wait)
if os.fork() == 0:
    print(backlog.start("key", lambda: "the child's own").result(10))
else:
    os.wait()
    ended.set()
"""


def output_of(program):
    return subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=60).stdout


@pytest.mark.parametrize("ending", ["", "raise KeyboardInterrupt"])
def test_an_exit_waits_only_for_work_that_has_begun(ending):
    assert output_of(EXITS + ending) == "finished\n"


def test_a_forked_process_does_not_wait_for_its_parents_threads():
    assert output_of(FORKS) == "the child's own\n"


def test_work_is_shared_by_key_and_goes_on_after_an_error_and_ctrl_c():
    backlog, begun, ended = Backlog(1), threading.Event(), threading.Event()
    first = backlog.start("first", lambda: (begun.set(), ended.wait(10), b"done")[-1])
    assert backlog.start("first", bytes) is first
    dropped = backlog.start("second", bytes)
    begun.wait(10)
    with pytest.raises(KeyboardInterrupt), backlog.dropped_by_ctrl_c():
        raise KeyboardInterrupt
    failing, again = backlog.start("failing", lambda: 1 / 0), backlog.start("second", lambda: b"again")
    ended.set()
    assert (first.result(10), again.result(10), dropped.cancelled()) == (b"done", b"again", True)
    assert isinstance(failing.exception(10), ZeroDivisionError)
