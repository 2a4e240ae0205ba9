"""Validation, scoring and prediction never hold all rows by all classes."""

# ruff: noqa: F811

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from sklearn import metrics

import hotloop as hl
from hotloop.scoring import pieces as scoring
from hotloop.scoring.classes import Classes
from tests.support.tables import hotloop  # noqa: F401


@pytest.mark.parametrize("pieces", [1, 7])
@pytest.mark.parametrize("ties", [False, True])
def test_the_metrics_are_those_of_scikit_learn(pieces, ties):
    generator = np.random.default_rng(0)
    y = generator.integers(0, 5, 400)
    logits = generator.normal(size=(400, 5)) + np.eye(5)[y]
    logits = logits[generator.integers(0, 9, 400)] if ties else logits
    chances = softmax(logits, axis=1)
    expected = {
        "accuracy": metrics.accuracy_score(y, logits.argmax(axis=1)),
        "log_loss": metrics.log_loss(y, chances),
        "auc": metrics.roc_auc_score(y, chances, multi_class="ovr"),
    }
    assert Classes(np.arange(5)).metrics(np.array_split(logits, pieces), y) == pytest.approx(expected, rel=1e-9)


def test_the_commands_give_the_same_results_a_piece_at_a_time(hotloop, monkeypatch):
    label = np.arange(6000) % 30
    pd.DataFrame({"x": label + np.random.default_rng(0).normal(size=6000), "y": [f"k{x}" for x in label]}).to_csv(
        "rows.csv", index=False
    )

    def results():
        options = ("--target", "y", "--out", "model", "--hidden", 4, "--epochs", 2, "--report", "page.html", "--json")
        scores = hotloop("train", "rows.csv", *options)["test"] | hotloop("evaluate", "model", "rows.csv", "--json")
        hotloop("predict", "model", "rows.csv", "--out", "out.csv")
        return [*scores.values(), *hl.load("model").validation_loss_curve_, *pd.read_csv("out.csv").probability_k7]

    whole, sizes, predict = results(), [], hl.Trainer.predict
    monkeypatch.setattr(scoring, "PIECE_OUTPUTS", 300 * 30)
    monkeypatch.setattr(hl.Trainer, "predict", lambda self, X: sizes.append(len(X)) or predict(self, X))
    np.testing.assert_allclose(results(), whole, rtol=1e-4)
    assert max(sizes) == 300
