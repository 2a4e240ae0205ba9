"""Running compiled kernels: whole trainings, threads, members, signals and forks."""

import ctypes
import itertools
import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import hotloop as hl
from hotloop import distributed, nn
from hotloop.backends.cpu.native.runtime import blas, cores, launch_list, team
from hotloop.backends.cpu.native.runtime.turns import Turns
from tests.support import runs
from tests.support.bounds import assert_close, assert_identical, bound
from tests.support.models import small_data, small_network
from tests.support.settings import Setting, divide_finely


@pytest.fixture
def three_threads(compiled, monkeypatch):
    """Launches have three parts, and helpers take them, on any machine."""
    divide_finely(monkeypatch, 3)
    with threadpool_limits(3, "blas"):
        yield compiled


def trained(run, epochs=2):
    trainer, data = run()
    trainer.fit(**data, epochs=epochs)
    return trainer


def with_dropout():
    return runs.dense(dropout=0.25)


def pack_of_five():
    """More members than threads, and no multiple of them."""
    optimizers = [hl.optim.AdamW(0.01 * (1 + member)) for member in range(5)]
    return hl.Trainer(small_network(), optimizer=optimizers, members=5, batch_size=16, seed=0), runs.dense()[1]


@pytest.mark.parametrize("run", [with_dropout, runs.grouped, pack_of_five, runs.sparse, runs.transformer])
def test_a_training_is_numpys_within_rounding_and_the_same_whoever_runs_its_parts(run, three_threads, monkeypatch):
    together = trained(run)
    assert "(3 threads)" in together.describe() and "numpy:" not in together.describe()
    with threadpool_limits(1, "blas"):
        assert_identical(trained(run).parameters(), together.parameters())
    Setting("cpu", "fp32", "numpy").activate(monkeypatch)
    assert_close(together.parameters(), trained(run).parameters(), bound(three_threads, "model"))


def test_few_members_on_many_threads_take_turns_and_divide_their_rows(three_threads, monkeypatch):
    side_by_side = trained(runs.pack)
    monkeypatch.setattr("hotloop.backends.cpu.program._THREADS_PER_MEMBER", 1)
    in_turn = trained(runs.pack)
    assert "(2 threads)" in side_by_side.describe() and "(3 threads)" in in_turn.describe()
    X = small_data()[0]
    assert_close(in_turn.predict(X), side_by_side.predict(X), bound(three_threads, "model"))


def test_fewer_members_run_side_by_side_where_memory_is_short(three_threads, monkeypatch):
    roomy = trained(pack_of_five)
    size = roomy._loop.step.gradient._layout._plan.size
    monkeypatch.setattr("hotloop.backends.cpu.layout.memory_limit", lambda: 2 * size)
    cramped = trained(pack_of_five)
    assert "(1 thread)" in cramped.describe() and "(1 thread)" not in roomy.describe()
    assert_identical(cramped.parameters(), roomy.parameters())


def test_threads_that_wait_long_sleep_and_still_do_their_parts(three_threads, monkeypatch):
    """Each part ends only once the other thread has slept: the helper in the first launch, and then the leader."""
    slept, began, results = {0: threading.Event(), 1: threading.Event()}, threading.Event(), []
    leader = threading.get_ident()
    usleep = ctypes.CFUNCTYPE(None, ctypes.c_int)(lambda _: slept[threading.get_ident() != leader].set())

    @ctypes.CFUNCTYPE(None, ctypes.POINTER(ctypes.c_int64))
    def kernel(arguments):
        if arguments[0] == 2:
            began.set()
        results.append([slept[1], began, slept[0]][arguments[0]].wait(60))

    functions = team._system_functions() | {"usleep": ctypes.cast(usleep, ctypes.c_void_p).value}
    monkeypatch.setattr(team, "_system_functions", lambda: functions)
    monkeypatch.setattr(team, "_team", team._Team())
    calls = np.array([[ctypes.cast(kernel, ctypes.c_void_p).value, part] for part in range(3)], np.int64)
    launches = np.array([[parts, calls[parts - 1].ctypes.data, calls.strides[0]] for parts in (1, 2)], np.int64)
    team.run(launches.ctypes.data, 2, 0, 2, threads=2)
    team._team.dismiss()
    assert results == [True] * 3


def test_a_turn_goes_to_the_thread_that_waits_for_it():
    turns, order = Turns(), []

    def take(name):
        turns.run(lambda: order.append(name))

    turns.begin()
    (waiter := threading.Thread(target=take, args=["waiter"])).start()
    while not turns._next.locked():
        time.sleep(0.001)
    take("again")
    turns.end()
    take("holder")
    waiter.join()
    assert order == ["again", "waiter", "holder"]


def test_ctrl_c_while_helpers_start_leaves_none_and_frees_blas(three_threads, monkeypatch):
    def interrupt():
        if threading.current_thread() is threading.main_thread():
            raise KeyboardInterrupt

    monkeypatch.setattr(team, "_team", team._Team())
    monkeypatch.setattr(team, "_warm_up_together", interrupt)
    before = threading.active_count()
    with pytest.raises(KeyboardInterrupt):
        team.run(0, 1, 0, 0, threads=3)
    assert threading.active_count() == before and blas.threads() == 3


def test_ctrl_c_anywhere_in_a_call_ends_the_turn_and_frees_blas(three_threads, monkeypatch):
    """Python answers a signal as a function starts, or as one in C returns. Each such place is tried."""

    def is_interrupted_at(place):
        places = itertools.count()

        def interrupt(frame, event, argument):
            if event in ("call", "c_return") and next(places) == place:
                raise KeyboardInterrupt

        try:
            sys.setprofile(interrupt)
            team.run(0, 1, 0, 0, threads=3)
            sys.setprofile(None)
        except KeyboardInterrupt:
            return True
        return False

    monkeypatch.setattr(team, "_turns", turns := Turns())
    team.run(0, 1, 0, 0, threads=3)
    for place in itertools.takewhile(is_interrupted_at, itertools.count()):
        assert blas.threads() == 3 and not turns._held._is_owned() and not turns._next.locked(), place
    assert place > 20


def test_a_part_that_is_offered_runs_on_a_helper(three_threads):
    """The leader's own part ends only when the other has begun."""
    began, names = threading.Event(), []

    @ctypes.CFUNCTYPE(None, ctypes.POINTER(ctypes.c_int64))
    def kernel(arguments):
        began.set() if arguments[0] else began.wait(60)
        names.append((arguments[0], threading.current_thread().name, blas.threads()))

    address = ctypes.cast(kernel, ctypes.c_void_p).value
    calls = np.array([[address, 0], [address, 1]], np.int64)
    launch = np.array([2, calls.ctypes.data, calls.strides[0]], np.int64)
    team.run(launch.ctypes.data, 1, 0, 1, threads=2)
    assert sorted(names) == [(0, threading.current_thread().name, 1), (1, "hotloop helper", 1)]
    assert {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"} == {3}


def test_scipys_blas_serves_where_numpys_is_not_found(compiled, monkeypatch):
    expected, found = trained(runs.dense).parameters(), blas.address_of("sgemm")
    monkeypatch.setattr(blas, "_SPELLINGS", ())
    monkeypatch.setattr(blas, "address_of", blas.address_of.__wrapped__)
    assert blas.address_of("sgemm") != found
    assert_close(trained(runs.dense).parameters(), expected, bound(compiled, "model"))


def test_small_work_stays_on_one_thread_and_large_work_is_divided(compiled, monkeypatch):
    monkeypatch.setattr("hotloop.backends.cpu.program.count_threads", lambda: 4)
    assert "threads)" not in trained(runs.dense, 1).describe()
    trainer = compiled.trainer(nn.Dense(256))
    trainer.predict(np.ones((1024, 256), np.float32))
    assert "matmul (4 threads)" in trainer.describe()


def test_python_runs_once_for_many_steps_and_again_soon_in_a_long_run(compiled, monkeypatch):
    calls, run = [], team.run
    monkeypatch.setattr(team, "run", lambda *arguments: calls.append(arguments[2:4]) or run(*arguments))
    at_once = trained(runs.dense, 1)
    ((first, launches),) = calls
    assert first == 0 and launches == 7 * sum(len(x.native.launches) for x in at_once._loop.step.programs)
    calls.clear()
    monkeypatch.setattr(launch_list, "_MICROSECONDS_AWAY", 1e-9)
    assert_identical(trained(runs.dense, 1).parameters(), at_once.parameters())
    assert calls == [(launch, launch + 1) for launch in range(launches)]


def test_models_in_several_threads_take_turns_with_the_helpers(three_threads):
    alone = trained(with_dropout).parameters()
    with ThreadPoolExecutor(3) as pool:
        for trainer in pool.map(trained, [with_dropout] * 3):
            assert_identical(trainer.parameters(), alone)
    assert blas.threads() == 3


def test_after_one_thread_has_held_blas_another_can(three_threads):
    found = []

    def hold():
        blas.on_one_thread(lambda: found.append(blas.threads()))

    hold()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(hold).result()
    assert found == [1, 1] and blas.threads() == 3


def test_a_profile_times_each_launch_and_changes_no_weight(three_threads, monkeypatch):
    monkeypatch.setitem(hl.engine.profiling._PROBE_SIZE, "cpu", 64)
    trainer, data = trained(runs.dense), runs.dense()[1]
    before, profile = trainer.parameters(), trainer.profile(data["X"], data["y"])
    assert all(kernel.time > 0 and "thread" in kernel.summary for kernel in profile.kernels)
    assert_identical(trainer.parameters(), before)


IN_A_PROCESS = """
import os, signal, sys, threading
import numpy as np, pytest
from threadpoolctl import threadpool_limits
from hotloop.backends.cpu.native.runtime import blas
from hotloop.distributed import world
from tests.support.runs import dense
from tests.support.settings import divide_finely

def trained(epochs=2):
    trainer, data = dense(dropout=0.25)
    trainer.fit(**data, epochs=epochs)
    return np.concatenate([x.ravel() for x in trainer.parameters().values()]).tolist()

divide_finely(pytest.MonkeyPatch(), 3)
threadpool_limits(3, "blas")
expected = trained()
"""


def test_a_process_with_helpers_forks_answers_ctrl_c_and_exits(compiled):
    script = """
if not (child := os.fork()):
    os._exit(trained() != expected or threading.active_count() != 3)
assert os.waitpid(child, 0)[1] == 0 and trained() == expected

trainer, data = dense()
trainer.fit(**data)
replay = trainer._backend.record(trainer._loop.step.programs[1:], {})
threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
with pytest.raises(KeyboardInterrupt):
    replay(10**12)
assert trained() == expected and blas.threads() == 3
"""
    result = runs.python("-c", IN_A_PROCESS + script)
    assert (result.returncode, result.stderr) == (0, "")


def test_ranks_keep_the_same_weights_and_share_the_cores(compiled):
    script = """
from hotloop.backends.cpu.native.runtime.cores import usable_cores
assert world().all_gather(expected) == [expected] * 2
assert usable_cores() <= max(1, os.cpu_count() // 2)
"""
    result = runs.python("-c", IN_A_PROCESS + script, ranks=2)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize(
    ("files", "affinity", "ranks", "expected"),
    [
        ({}, 16, 1, 16),
        ({}, 3, 1, 3),
        ({}, 16, 4, 4),
        ({}, 2, 4, 2),
        ({"cpu.max": "max 100000"}, 16, 1, 16),
        ({"cpu.max": "250000 100000"}, 16, 1, 2),
        ({"a/cpu.max": "800000 100000", "a/b/cpu.max": "max 100000"}, 16, 2, 4),
        ({"cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "100000"}, 16, 1, 1),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 16, 1, 16),
    ],
)
def test_the_cores_are_within_affinity_container_and_rank(files, affinity, ranks, expected, monkeypatch, tmp_path):
    for name, text in {"own": "0::/a/b", **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(cores, "_GROUPS", tmp_path)
    monkeypatch.setattr(cores, "_OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(cores, "_quota", cores._quota.__wrapped__)
    monkeypatch.setattr(os, "cpu_count", lambda: 16)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(affinity)), raising=False)
    monkeypatch.setattr(distributed.ProcessGroup, "local_size", ranks)
    for asked in (16, 2):  # as OMP_NUM_THREADS does, and joblib in its workers
        monkeypatch.setattr(blas, "threads", lambda asked=asked: asked)
        assert team.count_threads() == min(asked, expected)
