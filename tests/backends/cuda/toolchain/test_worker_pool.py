"""A compiler process may die at any moment. That costs one kernel at most, and leaves no process or pipe behind."""

import json
import os
import signal

import pytest

from hotloop.backends.cuda.toolchain import worker_pool

pytest.importorskip("triton")

# It fails, which is an answer like any other, and quick.
REQUEST = b"{}\n"


@pytest.fixture
def pool(monkeypatch):
    monkeypatch.setattr(worker_pool, "_IDLE_SECONDS", 600)
    pool = worker_pool.WorkerPool()
    assert "KeyError" in error_of(pool, REQUEST)
    yield pool
    pool.close()


def error_of(pool, request):
    return json.loads(pool.ask(request))["error"]


def killed(pool):
    """The idle process, once it is dead and before the pool can know it."""
    process = pool._idle[0]._process
    process.kill()
    os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
    return process


def is_cleared_up(process):
    return process.returncode == -signal.SIGKILL and process.stdin.closed and process.stdout.closed


@pytest.mark.parametrize("spaces", [0, 1 << 20], ids=["buffered", "larger-than-a-pipe"])
def test_a_compiler_that_died_while_idle_costs_no_kernel(pool, spaces):
    process = killed(pool)
    assert "KeyError" in error_of(pool, b" " * spaces + REQUEST)
    assert is_cleared_up(process)


def test_a_compiler_is_outside_the_group_that_ctrl_c_signals(pool):
    assert os.getpgid(pool._idle[0]._process.pid) != os.getpgid(0)


@pytest.mark.parametrize("answer", [b"", b'{"image": "f0VM'], ids=["before-its-answer", "within-its-answer"])
def test_a_compiler_that_dies_at_work_costs_one_kernel(pool, answer):
    process = pool._idle[0]._process
    module = f"""
import os, sys
print("its last words", file=sys.stderr, flush=True)
frame = sys._getframe()
while "answers" not in frame.f_locals:
    frame = frame.f_back
os.write(frame.f_locals["answers"].fileno(), {answer!r})
os.kill(os.getpid(), {signal.SIGKILL:d})
"""
    request = json.dumps({"module": module, "name": "never", "arguments": [], "constants": []}).encode() + b"\n"
    assert error_of(pool, request) == "Triton's compiler died. its last words\n"
    assert is_cleared_up(process)
    assert "KeyError" in error_of(pool, REQUEST)


def test_a_pool_with_a_dead_compiler_closes(pool):
    process = killed(pool)
    pool.close()
    assert is_cleared_up(process)
