"""An estimator's run that is stopped and resumed ends as the unbroken one does."""

# ruff: noqa: F811

import os
import signal
import subprocess
import sys

import numpy as np
import onnxruntime
import pandas as pd
import pytest

import hotloop as hl
from hotloop.engine.training.loop import Loop
from tests.support.tables import customers, hotloop  # noqa: F401

X, LABELS, _ = customers()
NOISE = np.random.default_rng(1).standard_normal(len(X))
OVERFITTING = {"hidden_layer_sizes": (32,), "max_iter": 20, "learning_rate_init": 0.02, "random_state": 0}


def assert_same(one, other):
    assert (one.loss_curve_, one.validation_loss_curve_) == (other.loss_curve_, other.validation_loss_curve_)
    assert one.kept_epoch_ == other.kept_epoch_
    np.testing.assert_equal(one.fitted_.weights, other.fitted_.weights)


@pytest.mark.parametrize("patience", [np.inf, 12])
def test_the_best_epoch_and_the_patience_survive_a_stop(tmp_path, patience):
    options, file = OVERFITTING | {"n_iter_no_change": patience}, tmp_path / "run"
    unbroken = hl.MLPRegressor(**options).fit(X, NOISE)
    assert unbroken.kept_epoch_ < 10 < unbroken.n_iter_ and (unbroken.n_iter_ == 20) == (patience == np.inf)
    assert hl.MLPRegressor(**options).fit(X, NOISE, checkpoint=file, on_epoch=lambda at: at.epoch == 10).n_iter_ == 10
    forgetful = options | {"random_state": None, "max_iter": "auto"}  # the checkpoint holds both
    for _ in range(2):  # the second finds the run ended
        assert_same(hl.MLPRegressor(**forgetful).fit(X, NOISE, checkpoint=file, resume=True), unbroken)


def test_a_checkpoint_of_other_rows_is_refused(tmp_path):
    hl.MLPRegressor(**OVERFITTING).fit(X, NOISE, checkpoint=tmp_path / "run", on_epoch=lambda _: True)
    with pytest.raises(hl.HotloopError, match="other data"):
        hl.MLPRegressor(**OVERFITTING).fit(X, -NOISE, checkpoint=tmp_path / "run", resume=True)


def test_a_target_loss_stops_at_the_first_epoch_that_reaches_it():
    losses = hl.MLPClassifier(**OVERFITTING).fit(X, LABELS, target_loss=0.3).loss_curve_
    assert losses[-1] <= 0.3 < min(losses[:-1])


def test_a_time_limit_within_the_first_epoch_leaves_a_model():
    model = hl.MLPClassifier(**OVERFITTING, batch_size=1).fit(pd.concat([X, X]), [*LABELS] * 2, max_seconds=1e-9)
    assert (model.n_iter_, model.kept_epoch_, len(model.validation_loss_curve_)) == (1, 1, 1)


def test_a_callbacks_own_state_is_in_the_checkpoint(tmp_path):
    class Counter:
        count = 0

        def __call__(self, epoch):
            self.count += 1
            return epoch.epoch in (2, 3)

        def state_dict(self):
            return {"count": self.count}

        def load_state_dict(self, state):
            self.count = state["count"]

    for resume in (False, True):
        hl.MLPRegressor(**OVERFITTING).fit(
            X, NOISE, checkpoint=tmp_path / "run", resume=resume, on_epoch=(last := Counter())
        )
    assert last.count == 3


def interrupt_in_epoch_eleven(monkeypatch):
    advance = Loop._advance

    def interrupted(self, examples, step, replay, run, stop, steps):
        if len(run.history) == 10:
            signal.raise_signal(signal.SIGINT)
            stop = min(stop, run.done + 2)
        return advance(self, examples, step, replay, run, stop, steps)

    monkeypatch.setattr(Loop, "_advance", interrupted)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_the_whole_workflow_with_ctrl_c_in_mid_epoch_and_a_new_process(hotloop, monkeypatch, device, request):
    train = ["train", "customers.csv", "--target", "churned", "--epochs", "20", "--device", device, "--deterministic"]
    result = hotloop(*train, "--out", "unbroken", "--report", "page.html", "--json")
    assert (result["device"], result["columns"]["city"]) == (device, "category")
    assert result["test"]["auc"] > 0.93

    interrupt_in_epoch_eleven(monkeypatch)
    hotloop(*train, "--out", "resumed", "--checkpoint", "run", status=130)
    program = "tests.support.portable" if device == "cuda" and request.config.getoption("--portable") else "hotloop"
    command = [sys.executable, "-m", program, *train, "--out", "resumed", "--checkpoint", "run", "--resume"]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    assert (
        "resuming in epoch 11 of 20" in subprocess.run(command, env=environment, capture_output=True, text=True).stderr
    )
    resumed, unbroken = hl.load("resumed", device="cpu"), hl.load("unbroken", device="cpu")
    np.testing.assert_equal(resumed.fitted_.weights, unbroken.fitted_.weights)
    assert resumed.validation_loss_curve_ == unbroken.validation_loss_curve_

    hotloop("predict", "resumed", "customers.csv", "--out", "out.csv", "--device", device)
    assert np.abs(pd.read_csv("out.csv").probability_yes - resumed.predict_proba(X)[:, 1]).mean() < 0.01
    hotloop("export", "resumed", "--out", "model.onnx")
    assert [given.name for given in onnxruntime.InferenceSession("model.onnx").get_inputs()] == [
        "size",
        "price",
        "city",
        "day",
    ]
