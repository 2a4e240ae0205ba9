"""A translator's long runs: callbacks, limits, checkpoints and resuming."""

import os
import signal

import pytest

import hotloop as hl
from hotloop.cli.demo_translator import synthetic_dates
from hotloop.engine.training import loop
from hotloop.errors import InputError
from tests.support.bounds import assert_identical
from tests.support.text import TINY, UNLIKE_DATES

PAIRS = synthetic_dates(40)
VALIDATION = PAIRS[0], UNLIKE_DATES
SETTINGS = TINY | {"epochs": 12, "learning_rate": 0.01, "deterministic": True}


def outcome(translator):
    curves = {name: translator.summary_[name] for name in ("loss", "validation_loss", "kept_epoch")}
    return translator._fitted.trainer.parameters() | curves


def fit(settings=SETTINGS, validation=VALIDATION, **options):
    return hl.Translator(**settings).fit(*PAIRS, validation=validation, **options)


def test_a_run_resumed_after_its_best_epoch_is_the_unbroken_run(native_default_setting, tmp_path):
    settings, path = SETTINGS | native_default_setting.options, tmp_path / "run.ckpt"
    whole = fit(settings)
    paused = fit(settings, checkpoint=path, on_epoch=lambda epoch: epoch.epoch == 10)
    assert whole.summary_["kept_epoch"] < len(paused.summary_["loss"]) == 10
    resumed = fit(settings | {"epochs": None, "random_state": None}, checkpoint=path, resume=True)
    assert_identical(outcome(resumed), outcome(whole))


def test_a_time_limit_within_the_first_epoch_validates_that_part_and_resumes(tmp_path, monkeypatch):
    monkeypatch.setitem(loop._MOST_STEPS_PER_LOOK, "cpu", 1)
    settings = SETTINGS | {"epochs": 2}
    part = fit(settings, checkpoint=tmp_path / "run.ckpt", max_seconds=1e-9).summary_
    assert (len(part["loss"]), len(part["validation_loss"]), part["kept_epoch"]) == (1, 1, 1)
    resumed = fit(settings, checkpoint=tmp_path / "run.ckpt", resume=True)
    assert resumed.summary_["validation_loss"][0] < part["validation_loss"][0]
    assert_identical(outcome(resumed), outcome(fit(settings)))


def test_a_target_loss_ends_the_run():
    losses = fit(validation=None, target_loss=4.0).summary_["loss"]
    assert losses[-1] <= 4.0 < min(losses[:-1])


class Interrupting:
    """Counts the epochs, and presses Ctrl-C in the second."""

    def __init__(self):
        self.seen = []

    def __call__(self, epoch):
        self.seen.append(epoch.epoch)
        if epoch.epoch == 2:
            os.kill(os.getpid(), signal.SIGINT)

    def state_dict(self):
        return {"seen": self.seen}

    def load_state_dict(self, state):
        self.seen = state["seen"]


def test_ctrl_c_saves_the_run_with_the_callbacks_state(tmp_path):
    settings, path, callback = SETTINGS | {"epochs": 3}, tmp_path / "run.ckpt", Interrupting()
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
    try:
        with pytest.raises(KeyboardInterrupt):
            fit(settings, checkpoint=path, on_epoch=Interrupting())
    finally:
        signal.signal(signal.SIGINT, handler)
    with pytest.raises(InputError, match="other validation data"):
        fit(settings, validation=None, checkpoint=path, resume=True)
    with pytest.raises(InputError, match="another model"):
        fit(settings | {"layers": 2}, checkpoint=path, resume=True)
    fit(settings, checkpoint=path, resume=True, on_epoch=callback)
    assert callback.seen == [1, 2, 3]
