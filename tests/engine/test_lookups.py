"""An id that its table has no row for is refused, with the input's name and the place."""

from dataclasses import dataclass

import numpy as np
import pytest

import hotloop as hl
from hotloop import nn, ops
from hotloop.errors import InputError
from hotloop.ops.memory import take
from tests.support.named import IDS, Shop, Tagger


def numbered(scope, name, count):
    """A table whose rows hold their own numbers."""
    return scope.parameter(name, (count, 1), np.arange(count)[:, None])


@pytest.mark.parametrize("wrong", [-1, IDS, 2**32 + 1, 0.5])
@pytest.mark.parametrize("budget", [None, 2000])
def test_in_rows(wrong, budget):
    data = Shop.data(100)
    trainer = hl.Trainer(Shop(), **Shop().options, batch_size=8, memory_budget=budget).build(data["X"])
    data["X"]["user"] = np.where(np.arange(100) == 70, wrong, data["X"]["user"])
    message = rf"X\['user'\] must hold an id from 0 to {IDS - 1}, got {wrong} at row 70 "
    for call in (trainer.fit, trainer.mean_loss, lambda X, **_: trainer.predict(X)):
        with pytest.raises(InputError, match=message):
            call(**data)


@pytest.mark.parametrize("wrong", [-1, IDS])
def test_in_sequences(wrong):
    data = Tagger.data(5, even=True)
    data["X"]["words"][3, 2] = wrong
    trainer = hl.Trainer(Tagger(), **Tagger().options)
    message = rf"X\['words'\] must hold a token id from 0 to {IDS - 1}, got {wrong} at sequence 3, token 2 "
    for call in (trainer.fit, lambda X, **_: trainer.predict(X)):
        with pytest.raises(InputError, match=message):
            call(**data)


@dataclass(frozen=True)
class Looks(nn.Layer):
    """Looks up a function of the ids in a table of 5 rows."""

    index: object

    def forward(self, scope, ids):
        return take(numbered(scope, "table", 5), self.index(ids))


def test_a_constant_that_is_added_moves_the_range():
    trainer = hl.Trainer(Looks(lambda ids: 2 + (ids - 3)))
    assert trainer.predict({"ids": [1, 5]}).ravel().tolist() == [0, 4]
    with pytest.raises(InputError, match="an id from 1 to 5, got 0 at row 1"):
        trainer.predict({"ids": [1, 0]})


@pytest.mark.parametrize(
    "index",
    [
        lambda ids: (ids + ops.constant([0, 3]))[:, 1],
        lambda ids: (ops.constant([0, 3]) + ids[:, 1])[:, 1],
        lambda ids: (ops.concat([ids[:, 0], ids]) - ops.constant(-3))[:, 2],
    ],
)
def test_an_offset_for_each_column_moves_its_range(index):
    trainer = hl.Trainer(Looks(index))
    assert trainer.predict({"ids": np.array([[9, 1]])}).item() == 4
    with pytest.raises(InputError, match=r"Column 1 .* from -3 to 1, got 2 at row 0"):
        trainer.predict({"ids": np.array([[9, 2]])})


def test_an_examples_id_that_is_looked_up_for_each_token():
    class Model(nn.Layer):
        def forward(self, scope, words, speaker):
            return take(numbered(scope, "table", 5), words.for_each_token(speaker))

    trainer = hl.Trainer(Model())
    assert trainer.predict({"words": [[0, 0]], "speaker": [4]})[0].ravel().tolist() == [4, 4]
    with pytest.raises(InputError, match=r"X\['speaker'\] must hold an id from 0 to 4, got 5 at row 0"):
        trainer.predict({"words": [[0, 0]], "speaker": [5]})


class TwoColumns(nn.Layer):
    def forward(self, scope, ids):
        return take(numbered(scope, "small", 3), ids[:, 0]) + 10 * take(numbered(scope, "large", 7), ids[:, 1:][:, 1])


def test_each_column_has_the_range_of_its_own_table(default_setting):
    trainer = default_setting.trainer(TwoColumns())
    assert trainer.predict({"ids": np.array([[2, -9, 6, 99]])}).item() == 62
    with pytest.raises(InputError, match=r"Column 2 of X\['ids'\] must hold an id from 0 to 6, got 7 at row 1"):
        trainer.predict({"ids": np.array([[0, 0, 0, 0], [0, 0, 7, 0]])})


def test_a_computed_index_reads_the_nearest_row(default_setting):
    trainer = default_setting.trainer(Looks(lambda ids: ops.minimum(ids * 2, 100)), "mean")
    X = {"ids": [-3, 1, 7]}
    assert trainer.predict(X).ravel().tolist() == [0, 2, 4]
    np.testing.assert_allclose(trainer.gradients(X)[1]["table"].ravel() * 3, [1, 0, 1, 0, 1], 1e-2)


def test_real_numbers_are_no_ids_unless_they_are_declared():
    X = {"ids": [1.0, 4.0]}
    with pytest.raises(InputError, match=r'integer ids.*hl.nn.Input\("ids"\)'):
        hl.Trainer(Looks(lambda ids: ids)).predict(X)
    assert hl.Trainer(Looks(lambda ids: ids), inputs={"ids": nn.Input("ids")}).predict(X).ravel().tolist() == [1, 4]


def test_a_sequence_longer_than_a_table_of_positions():
    trainer = hl.Trainer(Looks(lambda sequences: sequences.positions))
    assert trainer.predict(([[0] * 5],))[0].ravel().tolist() == [0, 1, 2, 3, 4]
    with pytest.raises(InputError, match=r"table of 5 positions, and sequence 1 .* of X\[0\] has 6 tokens"):
        trainer.predict(([[0], [0] * 6],))
