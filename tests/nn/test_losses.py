"""Losses on every backend, at the sizes and values where rounding has misled other libraries."""

from functools import partial

import numpy as np
import pytest
from scipy import special
from sklearn.metrics import mean_tweedie_deviance

import hotloop as hl
from hotloop import nn
from hotloop.errors import InputError
from hotloop.nn.losses import LOSSES
from tests.support.bounds import BOUNDS, assert_close, bound
from tests.support.models import Traced, row_table, small_data, small_network
from tests.support.reference import assert_matches_oracle

BIASED = Traced(lambda scope, x: x + scope.parameter("bias", (x.width,), 0.0))


def pinball(level, errors):
    return np.maximum(level * errors, (level - 1) * errors).mean(1)


def half_deviances(power, outputs, y):
    rows = zip(y, np.exp(outputs), strict=True)
    return np.array([mean_tweedie_deviance(own, mean, power=power) / 2 for own, mean in rows])


# Every built-in loss, with its value for each row.
FORMULAS = {
    nn.BinaryCrossEntropy(): lambda outputs, y: (np.logaddexp(0, outputs) - outputs * y).mean(1),
    nn.CrossEntropy(): lambda outputs, y: -special.log_softmax(outputs, 1)[np.arange(len(y)), y],
    nn.SquaredError(): lambda outputs, y: ((outputs - y) ** 2).mean(1),
    nn.Huber(0.5): lambda outputs, y: special.huber(0.5, outputs - y).mean(1),
    nn.AbsoluteError(): lambda outputs, y: np.abs(outputs - y).mean(1),
    nn.Quantile(0.8): lambda outputs, y: pinball(0.8, y - outputs),
    nn.Quantile((0.1, 0.5, 0.7)): lambda outputs, y: pinball(np.array([0.1, 0.5, 0.7]), y - outputs),
    **{nn.Tweedie(power): partial(half_deviances, power) for power in (1, 1.3, 2)},
    nn.Mean(): lambda outputs, y: outputs.mean(1),
}


def outputs_and_targets(loss, width):
    """Outputs from -4 to 2, and targets from 0.5 to 1 or classes."""
    generator = np.random.default_rng(0)
    X = generator.integers(-32, 16, (19, width)) / 8
    if not loss.target_width(width):
        return X, None
    return X, generator.integers(width, size=19) if loss.takes_classes else generator.uniform(
        0.5, 1, (19, loss.target_width(width))
    )


def test_every_loss_has_a_name_and_a_formula():
    exported = {getattr(nn, name) for name in nn.__all__} & set(nn.Loss.__subclasses__())
    assert exported == set(map(type, FORMULAS)) == set(map(type, LOSSES.values()))


@pytest.mark.parametrize("loss", FORMULAS, ids=str)
def test_a_loss_follows_its_formula_and_is_saved(loss, tmp_path):
    X, y = outputs_and_targets(loss, 3)
    trainer = hl.Trainer(nn.Sequential(nn.Dense(3)), loss).build(3)
    trainer.set_parameters({"0.weight": np.eye(3), "0.bias": np.zeros(3)})
    assert_close(trainer.mean_loss(X, y), FORMULAS[loss](X, y).mean(), BOUNDS["ieee"]["op"])
    trainer.save(tmp_path / "model.safetensors")
    assert hl.load(tmp_path / "model.safetensors").loss == loss


@pytest.mark.parametrize(
    ("loss", "width", "rules"),
    [
        *((loss, 3, {}) for loss in FORMULAS),
        (nn.BinaryCrossEntropy(), 1, {}),
        (nn.Huber(0.5), 65, {}),
        (nn.CrossEntropy(0.1), 100, {}),
        (nn.CrossEntropy(0.1), 300, {"resident": 128}),
    ],
    ids=str,
)
def test_weighted_loss_and_gradient(loss, width, rules, setting):
    X, y = outputs_and_targets(loss, width)
    trainer = setting.trainer(BIASED, loss, rules=rules)
    assert_matches_oracle(trainer, X, y, bound(setting), sample_weight=np.arange(19), predict=False)


@pytest.mark.parametrize("loss", [nn.BinaryCrossEntropy(), nn.CrossEntropy()], ids=str)
def test_huge_logits_give_a_finite_loss(loss, default_setting):
    X = np.tile([[1024.0, -1024, 0], [-512, -512, -256], [200, 100, -100]], (7, 1))[:19]
    y = np.arange(19) % 2 if loss.takes_classes else np.ones_like(X)
    with np.errstate(over="ignore"):
        assert_matches_oracle(default_setting.trainer(BIASED, loss), X, y, bound(default_setting), predict=False)


@pytest.mark.parametrize("power", [1, 1.5, 1.99])
def test_a_target_of_zero_has_its_deviance(power, exact_setting):
    X, y = np.linspace(-2, 2, 19)[:, None], np.arange(19)[:, None] % 3
    loss = exact_setting.trainer(BIASED, nn.Tweedie(power)).mean_loss(X, y)
    assert_close(loss, half_deviances(power, X, y).mean(), BOUNDS["ieee"]["op"])


def test_binary_label_smoothing_is_that_of_two_classes():
    logits, y = np.linspace(-3, 3, 7)[:, None], np.arange(7) % 2
    binary = hl.Trainer(BIASED, nn.BinaryCrossEntropy(0.1)).mean_loss(logits, y)
    assert binary == pytest.approx(hl.Trainer(BIASED, nn.CrossEntropy(0.1)).mean_loss(logits * [0, 1], y), rel=1e-5)


def test_class_numbers_over_256_are_exact(default_setting):
    classes = np.array([255, 256, 257, 259, 513, 1023, 1024])
    trainer = default_setting.trainer(row_table(1025), "cross_entropy")
    _, gradients = trainer.gradients(np.eye(7), classes)
    rows, columns = np.nonzero(gradients["table"] < 0)
    assert (rows.tolist(), columns.tolist()) == (list(range(7)), classes.tolist())


@pytest.mark.parametrize(("loss", "width"), [("binary_cross_entropy", 1), ("cross_entropy", 2), ("cross_entropy", 100)])
def test_logits_of_7_8_and_9_give_three_probabilities(loss, width, default_setting):
    logits = np.zeros((3, width))
    logits[:, 0] = 7, 8, 9
    trainer = default_setting.trainer(row_table(width), loss)
    trainer.set_parameters({"table": logits})
    probabilities = trainer.predict_proba(np.eye(3))
    assert probabilities[0, 0] < probabilities[1, 0] < probabilities[2, 0] < 1
    expected = special.expit(logits) if width == 1 else special.softmax(logits, 1)
    assert_close(probabilities, expected, BOUNDS["ieee"]["op"])


class Unreduced(nn.Loss):
    def of_rows(self, outputs, targets):
        return (outputs - targets) ** 2


def test_a_loss_must_give_one_number_a_row():
    X, _ = small_data()
    with pytest.raises(InputError, match="one column"):
        hl.Trainer(small_network(3), Unreduced()).fit(X, X[:, :3])


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: nn.CrossEntropy(1.0), "label_smoothing must be a number at least 0 and below 1, got 1.0"),
        (lambda: nn.Huber(0), "delta must be a number above 0, got 0"),
        (lambda: nn.Quantile(1), "quantile must be a number above 0 and below 1, got 1"),
        (lambda: nn.Quantile([0.9, 0.1]), "several in rising order"),
        (lambda: nn.Tweedie(3), "power must be a number from 1 to 2, got 3"),
        (lambda: hl.Trainer(BIASED, nn.Quantile([0.1, 0.9])).fit([[1]], [1]), "2 quantiles need as many outputs"),
        (lambda: hl.Trainer(BIASED, "gamma").fit([[1], [2]], [1, 0]), "y must hold numbers above 0, got 0.0 at row 1"),
        (lambda: hl.Trainer(BIASED, "mse"), "loss must be one of .*'squared_error'.* got 'mse'"),
        (lambda: hl.Trainer(BIASED, "huber").predict_proba([[1]]), "predict_proba needs a cross-entropy loss"),
    ],
)
def test_mistake(mistake, message):
    with pytest.raises(InputError, match=message):
        mistake()
