"""`ColumnLookups` against its formula, with ids that bf16 would round."""

import numpy as np
import pytest

import hotloop as hl
from hotloop import nn

TABLES = ((600, 8, 1), (1000, 4, 3))


def rows(count=48):
    generator = np.random.default_rng(0)
    return np.hstack([generator.standard_normal((count, 20)), generator.integers(257, 1100, (count, 4))], dtype="f")


def looked_up(table, ids):
    return table[np.where(ids < len(table), ids, 0).astype(int)].sum(axis=1)


@pytest.mark.parametrize("inner", [nn.Activation("identity"), nn.Dense(8)])
def test_ids_stay_exact_beside_columns_that_enter_a_product(setting, inner):
    X, layer = rows(), nn.ColumnLookups(inner, TABLES, passed=2, gain=2.0, muted=(1,))
    trainer = hl.Trainer(nn.Sequential(layer, nn.Dense(1)), optimizer=hl.optim.SGD(0.1), seed=0, **setting.options)
    before = trainer.build(24).parameters()
    first = X[:, :18] * (np.arange(18) != 1)
    first = first @ before["0.layer.weight"] + before["0.layer.bias"] if "0.layer.weight" in before else first
    embedded = [2 * looked_up(before["0.table0"], X[:, 20:21]), 2 * looked_up(before["0.table1"], X[:, 21:])]
    expected = (
        np.hstack([*embedded, X[:, 18:20] / np.hypot(1, X[:, 18:20] / 3), first]) @ before["1.weight"]
        + before["1.bias"]
    )
    np.testing.assert_allclose(trainer.predict(X), expected, atol=0.02)

    trainer.fit(X, X[:, 0])
    changed = np.flatnonzero((trainer.parameters()["0.table0"] != before["0.table0"]).any(axis=1))
    assert set(changed) == set(np.where(X[:, 20] < 600, X[:, 20], 0))


def test_members_may_differ_in_all_its_numbers(default_setting):
    layers = [nn.ColumnLookups(nn.Dense(2), TABLES, 2), nn.ColumnLookups(nn.Dense(2), TABLES, 2, 0.5, 0.0, (0, 19))]
    models, X = [nn.Sequential(layer, nn.Dense(1)) for layer in layers], rows()
    pack = hl.Trainer(models, members=2, seed=0, **default_setting.options)
    pack.fit(X, X[:, 0], epochs=2)
    other = X.copy()
    other[:, [0, 19, 20, 22]] = 5
    assert np.equal(pack.predict(X), pack.predict(other)).all(axis=(1, 2)).tolist() == [False, True]


@pytest.mark.parametrize("options", [{"tables": ((4, 4),)}, {"tables": ((0, 4, 1),)}, {"dropout": 1}, {"muted": (-1,)}])
def test_bad_settings(options):
    with pytest.raises(hl.HotloopError):
        nn.ColumnLookups(nn.Dense(2), **options)


def test_too_few_columns():
    with pytest.raises(hl.HotloopError, match="more columns than the 4"):
        hl.Trainer(nn.ColumnLookups(nn.Dense(2), TABLES, passed=1), device="cpu").build(4)
