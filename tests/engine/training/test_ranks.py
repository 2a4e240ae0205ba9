"""Data-parallel training under a real `mpirun`, on the CPU."""

import shutil
import sys

import numpy as np
import pytest

from hotloop import distributed
from hotloop.engine.training import loop
from hotloop.errors import DivergedError
from hotloop.storage.model_file import read_model
from tests.support.bounds import BOUNDS, assert_close, assert_identical
from tests.support.named import Shop, Tagger
from tests.support.runs import (
    adapted,
    dense,
    grouped,
    live_counts,
    outcome,
    pack,
    pooled,
    python,
    shop,
    sparse,
    tagger,
    transformer,
)

RUNS = {
    "dense": (dense, {}, {}),
    "streamed": (dense, {"memory_budget": 2000}, {}),
    "streamed in order": (dense, {"memory_budget": 2000}, {"shuffle": False}),
    "fewer rows than ranks": (dense, {"batch_size": 2}, {"epochs": 1, "max_seconds": 1e-9}),
    "grouped": (grouped, {}, {}),
    "grouped and streamed": (grouped, {"memory_budget": 1000}, {}),
    "pack": (pack, {}, {}),
    "sparse": (sparse, {}, {}),
    "sparse and accumulated": (sparse, {"batch_size": 2, "accumulate": 3}, {}),
    "transformer": (transformer, {}, {}),
    "transformer by tokens": (transformer, {"batch_tokens": 48}, {}),
    "transformer on arrays": (transformer, {"even": True}, {}),
    "adapted": (adapted, {}, {}),
    "pooled": (pooled, {}, {}),
    "named rows": (shop, {"accumulate": 2}, {}),
    "named rows, streamed": (shop, {"memory_budget": 2000}, {}),
    "named sequences": (tagger, {"accumulate": 2}, {}),
    "named arrays": (tagger, {"even": True}, {}),
    "live rows": (live_counts, {"of": Shop}, {}),
    "live rows, streamed": (live_counts, {"of": Shop, "memory_budget": 300}, {}),
    "live tokens": (live_counts, {"of": Tagger}, {}),
    "live tokens of arrays": (live_counts, {"of": Tagger, "even": True}, {}),
}
RESUMED = ("dense", "streamed", "grouped", "sparse and accumulated", "transformer by tokens", "adapted", "pack")

EACH_RANK = """
import numpy as np, hotloop as hl
from hotloop.distributed import world
from tests.support.models import Probe, row_table
from tests.engine.training.test_ranks import RESUMED, RUNS, after_diverging, dense, fit, loop

rank = world().rank
loop._MOST_STEPS_PER_LOOK["cpu"] = 3
for name in RUNS:
    np.savez(f"{name} {rank}", **fit(name))
for name in RESUMED:
    fit(name, checkpoint=name, resume=True, on_epoch=lambda epoch: rank == 1)
    fit(name, checkpoint=name, resume=True, max_seconds=1e-9 if rank == 1 else None)

np.savez(f"after diverging {rank}", **after_diverging())

trainer, data = dense(seed=None)
trainer.build(5).set_parameters({"2.bias": [rank]})
trainer.fit(**data, epochs=2, verbose=True)
trainer.save(f"model {rank}")
np.savez(f"drawn seed {rank}", **trainer.parameters())

trainer = hl.Trainer(hl.nn.Sequential(row_table(64), hl.nn.Dropout(0.5)), Probe(), seed=0)
np.save(f"masks {rank}", trainer.gradients(np.eye(6), np.ones((6, 64)))[1]["0.table"] != 0)
"""


def fit(name, **options):
    make, settings, own = RUNS[name]
    trainer, data = make(**settings)
    return outcome(trainer, trainer.fit(**data | {"epochs": 3} | own | options))


def after_diverging():
    trainer, data = dense()
    good = trainer.build(5).parameters()
    trainer.learning_rate = 1e30
    with pytest.raises(DivergedError):
        trainer.fit(**data)
    trainer.learning_rate = 0.01
    trainer.set_parameters(good)
    return outcome(trainer, trainer.fit(**data))


def assert_same_within_rounding(actual, expected):
    """As one vector, since a key's bias has no gradient but for rounding."""
    flat = [
        np.concatenate([each[name].ravel() for name in expected if name != "losses"]) for each in (actual, expected)
    ]
    assert_close(*flat, BOUNDS["ieee"]["op"])
    assert_close(actual["losses"], expected["losses"], BOUNDS["ieee"]["op"])


@pytest.fixture(scope="module")
def of_one_process(tmp_path_factory):
    """The outcome of each run, and a folder with the checkpoints of some that have only begun."""
    folder = tmp_path_factory.mktemp("begun")
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(loop._MOST_STEPS_PER_LOOK, "cpu", 3)
        for name in RESUMED:
            fit(name, checkpoint=folder / name, max_seconds=1e-9)
        return {name: fit(name) for name in RUNS} | {"after diverging": after_diverging()}, folder


@pytest.mark.parametrize("ranks", [2, 3])
def test_ranks_train_the_model_of_one_process(ranks, of_one_process, tmp_path, monkeypatch):
    monkeypatch.setitem(loop._MOST_STEPS_PER_LOOK, "cpu", 3)
    expected, begun = of_one_process
    shutil.copytree(begun, tmp_path, dirs_exist_ok=True)
    result = python("-c", EACH_RANK, ranks=ranks, cwd=tmp_path)
    assert result.returncode == 0, result.stderr

    for name in (*expected, "drawn seed"):
        first, *others = (dict(np.load(tmp_path / f"{name} {rank}.npz")) for rank in range(ranks))
        if name in expected:
            assert_same_within_rounding(first, expected[name])
        for other in others:
            assert_identical(other, first)

    # One process began these, the ranks went on until rank 1 alone asked to stop, and one process ends them.
    for name in RESUMED:
        run = read_model(tmp_path / name).header["run"]
        assert (len(run["history"]), run["done"]) == (1, 3)
        assert_same_within_rounding(fit(name, checkpoint=tmp_path / name, resume=True), expected[name])

    frozen = {name: x for name, x in adapted()[0].build().parameters().items() if not name.endswith((".down", ".up"))}
    for ended in (np.load(tmp_path / "adapted 1.npz"), fit("adapted", checkpoint=tmp_path / "adapted", resume=True)):
        assert_identical({name: ended[name] for name in frozen}, frozen)

    assert result.stderr.count("epoch 2/2") == result.stderr.count(f"training on {ranks} ranks") == 1
    assert [path.name for path in tmp_path.glob("model*")] == ["model 0"]
    masks = np.load(tmp_path / "masks 0.npy")
    assert len(np.unique(masks, axis=0)) == 6


FAULTS = {
    "a file that one rank lacks": ("rank == 1 and open('absent.npy')", "rank 1: Traceback", "absent.npy"),
    "a bad value": ("data['X'][7, 1] /= rank != 1", "rank 1: error: X must hold finite", "row 7, column 1"),
    "other data": ("data['y'] += rank", "error: Rank 1 has other data than rank 0", "HOTLOOP_MPI=off"),
    "an exit": (
        "watch = lambda epoch: (rank, epoch.epoch) == (1, 2) and sys.exit('enough')",
        "Rank 1 has exited",
        "enough",
    ),
    "an error within a step": (
        "watch = lambda epoch: setattr(CpuProgram, 'run', lambda *_: 1 / 0) if rank == 1 else None",
        "rank 1: Traceback",
        "ZeroDivisionError",
    ),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_failing_rank_ends_the_job_with_its_message(name, tmp_path):
    fault, *messages = FAULTS[name]
    script = f"""
import sys, hotloop.distributed
from hotloop.backends.cpu.program import CpuProgram
from tests.support.runs import dense
hotloop.distributed._SECONDS_FOR_RANK_0 = 0
rank, watch, (trainer, data) = hotloop.distributed.world().rank, None, dense()
{fault}
trainer.fit(**data, epochs=3, checkpoint="run", on_epoch=watch)
"""
    result = python("-c", script, ranks=2, cwd=tmp_path)
    assert result.returncode != 0
    assert all(message in result.stderr for message in messages), result.stderr
    if fault.startswith("watch"):
        assert len(read_model(tmp_path / "run").header["run"]["history"]) == 1


def test_a_launcher_without_mpi4py_is_an_error_unless_the_ranks_are_to_run_apart(monkeypatch):
    monkeypatch.setenv("PMI_SIZE", "2")
    monkeypatch.setitem(sys.modules, "mpi4py", None)
    with pytest.raises(distributed.DeviceError, match=r"mpi4py did not load.*\[mpi\].*HOTLOOP_MPI=off"):
        distributed._join.__wrapped__()
    monkeypatch.setenv("HOTLOOP_MPI", "off")
    assert distributed._join.__wrapped__()[0] is distributed.SINGLE_PROCESS
