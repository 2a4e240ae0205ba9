"""Checkpoints, resuming, and the ways in which a run stops."""

import errno
import math
import re
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest

import hotloop as hl
from hotloop.engine.training import loop, supervision
from hotloop.errors import DivergedError, FileError, InputError
from hotloop.storage.model_file import read_model, write_model
from tests.support.bounds import assert_close, assert_identical, bound
from tests.support.models import small_network
from tests.support.runs import ROOT, dense, grouped, outcome, pooled, python, transformer

AT_ONCE = 1e-9  # seconds: a limit that has passed by the first look


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.checkpoint"


@pytest.fixture(autouse=True)
def frequent_looks_and_saves(monkeypatch):
    monkeypatch.setattr(loop, "_MOST_STEPS_PER_LOOK", {"cpu": 3, "cuda": 3})
    monkeypatch.setattr(supervision, "_TRAINING_PER_SAVE", 0)


def fit(make=dense, settings=(), **options):
    trainer, data = make(**dict(settings))
    return outcome(trainer, trainer.fit(**data | options))


def until(number):
    return lambda epoch: epoch.epoch == number


RUNS = {
    "table": (dense, {"dropout": 0.2}),
    "streamed": (dense, {"dropout": 0.2, "memory_budget": 2000}),
    "sequences": (transformer, {"dropout": 0.2, "batch_tokens": 32}),
    "grouped": (grouped, {}),
    "noisy": (pooled, {"noise": 0.3, "batch_size": 6}),
}


def test_a_run_resumed_in_a_new_process_is_the_unbroken_run(tmp_path):
    for name, run in RUNS.items():
        assert len(fit(*run, epochs=20, checkpoint=tmp_path / f"{name} 10", on_epoch=until(10))["losses"]) == 10
        fit(*run, epochs=20, checkpoint=tmp_path / f"{name} 2.5", on_epoch=until(2))
        fit(*run, checkpoint=tmp_path / f"{name} 2.5", resume=True, max_seconds=AT_ONCE)
        assert read_model(tmp_path / f"{name} 2.5").header["run"]["done"] == 3
    script = """
import os, numpy as np
from tests.engine.training.test_long_runs import RUNS, fit, loop
loop._MOST_STEPS_PER_LOOK["cpu"] = 3
for name in os.listdir():
    make, settings = RUNS[name.split()[0]]
    np.savez(name, **fit(make, settings | {"seed": None}, checkpoint=name, resume=True))
"""
    result = python("-c", script, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    for name, run in RUNS.items():
        unbroken = fit(*run, epochs=20)
        for stop in (10, 2.5):
            assert_identical(dict(np.load(tmp_path / f"{name} {stop}.npz")), unbroken)


def test_resuming_on_each_backend(path, cuda_setting):
    settings = {"dropout": 0.2, "deterministic": True, "batch_size": 28, **cuda_setting.options}
    fit(dense, settings, epochs=1, checkpoint=path, max_seconds=AT_ONCE)
    assert_identical(fit(dense, settings, checkpoint=path, resume=True), fit(dense, settings, epochs=1))


def test_a_checkpoint_of_the_first_format_resumes(path):
    """It was written three steps into the third of four epochs."""
    shutil.copy(Path(__file__).parent / "fixtures" / "format-1.checkpoint", path)
    best = Patience(dense()[0], 9)
    resumed = fit(dense, {"dropout": 0.2}, checkpoint=path, resume=True, on_epoch=best)
    assert_close(resumed, fit(dense, {"dropout": 0.2}, epochs=4), bound(dense()[0], "model"))
    assert best.seen == 4


class Patience:
    """Keeps the weights of epoch 2, and ends the run after `last` epochs."""

    def __init__(self, trainer, last):
        self.trainer, self.last, self.seen, self.best = trainer, last, 0, {"loss": math.inf}

    def __call__(self, epoch):
        self.seen += 1
        if self.seen == 2:
            self.best = {"loss": epoch.loss, "weights": self.trainer.parameters()}
        return self.seen == self.last

    def state_dict(self):
        return {"seen": self.seen, "best": self.best}

    def load_state_dict(self, state):
        self.seen, self.best = state["seen"], state["best"]
        return self.seen == self.last


def test_a_callback_keeps_its_state_and_its_decision(path):
    callbacks = []
    for options in ({"epochs": 9, "max_seconds": AT_ONCE}, {"resume": True}, {"resume": True}):
        trainer, data = dense()
        callbacks.append(Patience(trainer, 4))
        history = trainer.fit(**data, checkpoint=path, on_epoch=callbacks[-1], **options)
    assert [callback.seen for callback in callbacks] == [0, 4, 4]
    assert_identical(outcome(trainer, history), fit(epochs=9, on_epoch=until(4)))
    second = fit(epochs=9, on_epoch=until(2))
    assert_identical(callbacks[-1].best["weights"] | {"losses": second["losses"]}, second)


def test_a_rate_set_by_a_callback_is_restored_unless_the_caller_gives_a_new_one(path):
    trainer, data = dense()
    trainer.fit(**data, epochs=2, checkpoint=path, on_epoch=lambda _: setattr(trainer, "learning_rate", 0.5))
    for given, expected in ((0.01, 0.5), (0.002, 0.002)):
        trainer, data = dense()
        trainer.learning_rate = given
        trainer.fit(**data, checkpoint=path, resume=True)
        assert trainer.learning_rate == expected


def test_resuming_a_finished_run_changes_nothing_unless_it_is_made_longer(path):
    finished = fit(epochs=2, checkpoint=path)
    assert_identical(fit(checkpoint=path, resume=True), finished)
    longer = fit(epochs=5, checkpoint=path, resume=True)["losses"]
    assert len(longer) == 5 and longer[:2].tolist() == finished["losses"].tolist() and longer[4] < longer[1]


def test_a_target_loss_stops_the_run_for_good(path):
    losses = fit(epochs=9)["losses"]
    assert fit(epochs=9, target_loss=losses[2], checkpoint=path)["losses"].tolist() == losses[:3].tolist()
    assert len(fit(target_loss=losses[2], checkpoint=path, resume=True)["losses"]) == 3


def test_a_time_limit_stops_within_an_epoch_and_reports_that_part(capsys):
    trainer, data = dense()
    (part,) = trainer.fit(**data, epochs=5, max_seconds=AT_ONCE, verbose=True)
    assert part.epoch == 1 and trainer._loop.steps == 3 and "stopped at 43%" in capsys.readouterr().err


def test_an_epoch_starts_again_if_its_data_is_now_divided_differently(path):
    fit(epochs=2, checkpoint=path, max_seconds=AT_ONCE)
    trainer, data = dense(memory_budget=2000)
    with pytest.warns(UserWarning, match="epoch 1 starts again"):
        assert len(trainer.fit(**data, checkpoint=path, resume=True)) == 2
    assert trainer._loop.steps == 3 + 2 * 7


@pytest.mark.parametrize(
    ("number", "ending"),
    [(signal.SIGINT, KeyboardInterrupt), (signal.SIGTERM, SystemExit), (signal.SIGHUP, SystemExit)],
)
def test_a_signal_saves_and_exits(number, ending, path, capsys):
    usual = signal.default_int_handler if number == signal.SIGINT else signal.SIG_DFL
    before = signal.signal(number, usual)
    try:
        with pytest.raises(ending):
            fit(epochs=5, checkpoint=path, on_epoch=lambda epoch: epoch.epoch == 2 and signal.raise_signal(number))
        assert signal.getsignal(number) == usual
    finally:
        signal.signal(number, before)
    assert f"Interrupted after epoch 2 of 5. The run is saved in {path}" in capsys.readouterr().err
    assert_identical(fit(checkpoint=path, resume=True), fit(epochs=5))


def test_a_full_disk_leaves_the_earlier_checkpoint(path, monkeypatch):
    fit(epochs=4, checkpoint=path, on_epoch=until(1))
    earlier, write = path.read_bytes(), Path.write_bytes

    def half(file, contents):
        write(file, contents[: len(contents) // 2])
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", half)
    with pytest.raises(FileError, match="No space left"):
        fit(checkpoint=path, resume=True)
    assert path.read_bytes() == earlier and list(path.parent.iterdir()) == [path]


def test_a_disk_that_fills_at_the_last_save_does_not_cost_the_model(path, monkeypatch):
    def no_room(file, contents):
        raise OSError(errno.ENOSPC, "No space left on device")

    def fill_the_disk(epoch):
        if epoch.epoch == 3:
            monkeypatch.setattr(Path, "write_bytes", no_room)

    with pytest.warns(UserWarning, match="No space left on device. The model is trained"):
        assert_identical(fit(epochs=3, checkpoint=path, on_epoch=fill_the_disk), fit(epochs=3))
    assert len(read_model(path).header["run"]["history"]) == 2


def test_a_damaged_checkpoint_is_not_resumed(path):
    fit(epochs=2, checkpoint=path, on_epoch=until(1))
    path.write_bytes(path.read_bytes()[:-40] + bytes(40))
    with pytest.raises(FileError, match="is damaged"):
        fit(checkpoint=path, resume=True)


def test_a_kill_during_a_save_leaves_the_earlier_checkpoint(path):
    fit(epochs=4, checkpoint=path, on_epoch=until(1))
    script = """
import os, signal, sys
from tests.support.runs import dense
os.fsync = lambda file: (os.ftruncate(file, 100), signal.raise_signal(signal.SIGKILL))
trainer, data = dense()
trainer.fit(**data, checkpoint=sys.argv[1], resume=True)
"""
    assert python("-c", script, path).returncode == -signal.SIGKILL
    assert_identical(fit(checkpoint=path, resume=True), fit(epochs=4))


@pytest.mark.parametrize("batch_size", [16, 101], ids=["in the loss", "only in the weights"])
def test_nan_leaves_the_last_good_checkpoint(batch_size, path):
    trainer, data = dense(batch_size=batch_size)
    buffers = trainer.build(5)._network.buffers

    def spoil(epoch):
        if epoch.epoch == 2:  # the optimizer turns this into NaN weights at the next step
            buffers["penalized"].fill(np.nan)

    trainer._optimizer = hl.optim.AdamW(0.01)
    with pytest.raises(DivergedError, match="in epoch 3"):
        trainer.fit(**data, epochs=5, checkpoint=path, on_epoch=spoil)
    saved = read_model(path)
    assert len(saved.header["run"]["history"]) == 2
    assert all(np.isfinite(array).all() for array in saved.tensors.values())
    assert not any(buffers[slot].any() for slot in trainer._loop.update.slots)


def test_a_checkpoint_of_another_run_is_refused_and_kept(path):
    fit(epochs=2, checkpoint=path, on_epoch=until(1))
    saved, (trainer, data) = path.read_bytes(), dense()
    changed = data["X"].copy()
    changed[100, 4] += 1

    def like(**changes):
        return hl.Trainer(**{"model": trainer.model, "batch_size": 16, "seed": 0} | changes)

    for other, changes, words in [
        (like(), {"X": changed}, "other data"),
        (like(), {"y": -data["y"]}, "other data"),
        (like(), {"sample_weight": None}, "other data"),
        (like(), {"shuffle": False}, "another setting of shuffle"),
        (like(model=small_network(dropout=0.1)), {}, "another model"),
        (like(loss="huber"), {}, "another loss"),
        (like(optimizer=hl.optim.SGD()), {}, "another optimizer"),
        (like(frozen="0"), {}, "other groups or frozen parameters"),
        (like(accumulate=2, average=0.9), {}, "another setting of accumulate and another setting of average"),
        (like(batch_size=8, seed=1), {}, "another batch size and another seed"),
    ]:
        with pytest.raises(InputError, match=f"checkpoint of a run with {words}, so"):
            other.fit(**data | changes, checkpoint=path, resume=True)
    assert path.read_bytes() == saved


def test_files_that_cannot_be_resumed(path):
    with pytest.raises(FileError, match=r"Cannot read .*No such file"):
        fit(checkpoint=path, resume=True)
    with pytest.raises(FileError, match="does not exist"):
        fit(checkpoint=path / "run", on_epoch=lambda _: pytest.fail("it trained"))
    fit(checkpoint=path)
    with pytest.raises(FileError, match="checkpoint of a run, not a model"):
        hl.load(path)
    file = read_model(path)
    write_model(path, "checkpoint", file.header, {name: x for name, x in file.tensors.items() if "mean/" not in name})
    with pytest.raises(FileError, match="damaged: its mean arrays"):
        fit(checkpoint=path, resume=True)
    dense()[0].build(5).save(path)
    with pytest.raises(FileError, match="holds a trainer, and only a checkpoint"):
        fit(checkpoint=path, resume=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"resume": True}, "resume needs the checkpoint"),
        ({"resume": "run.checkpoint"}, "resume must be True or False"),
        ({"max_seconds": 0}, "max_seconds must be a number above 0"),
        ({"target_loss": math.nan}, "target_loss must be a number"),
        ({"on_epoch": 3}, "on_epoch must be a function"),
    ],
)
def test_mistake(options, message):
    with pytest.raises(InputError, match=message):
        fit(**options)


@pytest.mark.parametrize("page", ["long-runs", "scaling"])
def test_the_examples_in_the_manual_hold_what_they_assert(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / f"{page}.md").read_text("utf-8"), re.DOTALL)
    assert blocks
    exec("\n".join(blocks), {})
