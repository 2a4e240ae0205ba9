"""The first layer of a network for tables."""

import numpy as np

import hotloop as hl
from hotloop.nn import ColumnEmbedding, Dense, Sequential


def test_it_follows_its_formula(exact_setting):
    X = np.array([[0.5, -40, 1, 3], [-1, 0, 2, 0], [2, 1, 0, 1]], np.float32)
    trainer = exact_setting.trainer(ColumnEmbedding(2, (2, 3)))
    result, weights = trainer.predict(X), trainer.parameters()
    drawn = X[:, :2] / np.sqrt(1 + (X[:, :2] / 3) ** 2)
    waves = np.cos(2 * np.pi * (np.repeat(drawn, 2, axis=1) * weights["frequency"][2:6] + weights["phase"][2:6]))
    np.testing.assert_allclose(result, np.c_[drawn, waves, X[:, 2:3] == [1, 2], X[:, 3:] == [1, 2, 3]], atol=1e-5)


def test_high_codes_are_exact_in_the_default_precision(default_setting):
    codes = np.array([0, 1, 129, 254, 255, 256, 257, 510])[:, None]
    result = default_setting.trainer(ColumnEmbedding(0, (255, 255))).predict(np.c_[codes, codes - 255])
    np.testing.assert_array_equal(result, codes == np.arange(1, 511))


def test_training_moves_the_waves_and_leaves_the_layout():
    X = np.c_[np.linspace(-1, 1, 20), np.arange(20) % 3]
    trainer = hl.Trainer(Sequential(ColumnEmbedding(2, (2,)), Dense(1)), optimizer=hl.optim.AdamW(0.1, l2=1), seed=0)
    before = trainer.build(2).parameters()
    trainer.fit(X, X[:, 0], 2)
    moved = {name for name, array in trainer.parameters().items() if (array != before[name]).any()}
    assert moved == {"0.frequency", "0.phase", "1.weight", "1.bias"}


def test_more_columns_take_no_more_launches():
    def launches(count):
        trainer = hl.Trainer(Sequential(ColumnEmbedding(4, (3,) * count), Dense(8, "silu"), Dense(1)), seed=0)
        trainer.fit(np.ones((8, 2 * count)), np.ones(8))
        return trainer.describe().partition("\n")[0]

    assert launches(2) == launches(40)
