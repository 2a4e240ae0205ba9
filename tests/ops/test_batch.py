"""A graph is told how many of its rows are live."""

from dataclasses import dataclass

import numpy as np
import pytest

from hotloop import nn, ops
from hotloop.ops.batch import live_rows
from tests.support.bounds import assert_close, bound


class Counts(nn.Layer):
    """Gives each row the number of live rows."""

    def forward(self, scope, x):
        return x * scope.parameter("gain", (1,), 0.0) + live_rows(x.rows)


class CountsTokens(nn.Layer):
    def forward(self, scope, tokens):
        sequences = live_rows(tokens.one_each().ids.rows)
        return scope.apply("counts", Counts(), tokens.ids) + 100 * sequences


class PlusCount(nn.Loss):
    def of_rows(self, outputs, targets):
        return outputs + live_rows(outputs.rows)


def test_the_model_and_the_loss_get_the_count_of_a_short_batch(default_setting):
    trainer = default_setting.trainer(Counts(), PlusCount(), batch_size=8)
    X = np.zeros((11, 1), np.float32)
    expected = (8 * 16 + 3 * 6) / 11
    assert (trainer.predict(X[:5]) == 5).all()
    np.testing.assert_allclose([trainer.mean_loss(X, X), trainer.fit(X, X)[0].loss], expected, 1e-6)


def test_tokens_and_sequences_are_counted_apart(default_setting):
    trainer = default_setting.trainer(CountsTokens(), PlusCount())
    ids = [[0, 0, 0], [0, 0]]
    assert (np.concatenate(trainer.predict((ids,))) == 205).all()
    np.testing.assert_allclose(trainer.mean_loss((ids,), ids), 210, 1e-6)


@dataclass(frozen=True)
class UnitLength(nn.Layer):
    """It makes NaN of a row of zeros."""

    kind: str

    def forward(self, scope, tokens):
        x = ops.pool(scope.apply("table", nn.Lookup(5, 4), tokens), tokens, self.kind)
        x = scope.apply("projection", nn.Dense(3, bias=False), x)
        return x / ops.sqrt(ops.row_sum(x * x))


@pytest.mark.parametrize("kind", ["mean", "last"])
def test_pooling_leaves_no_zeros_in_the_dead_rows_of_a_short_batch(kind, exact_setting):
    ids, y = [[1, 2, 3], [4], [0, 2]], np.eye(3)
    full, short = (exact_setting.trainer(UnitLength(kind), **x) for x in ({"batch_size": 3}, {"batch_tokens": 64}))
    (loss, gradients), (expected_loss, expected) = (x.gradients((ids,), y) for x in (short, full))
    assert_close(gradients | {"loss": loss}, expected | {"loss": expected_loss}, bound(exact_setting))
