"""Inference at any number of rows, and the arrays that it returns."""

import weakref
from functools import partial

import numpy as np
import pytest

import hotloop as hl
from hotloop.engine.inference.memory import Recent
from hotloop.errors import InputError, OutOfMemoryError
from tests.support.bounds import BOUNDS, assert_close, bound
from tests.support.models import small_data, small_network
from tests.support.reference import Reference


def expected_outputs(trainer, X):
    reference = Reference(trainer.model, trainer.loss, X, np.zeros(len(X)))
    return reference.outputs(trainer.build(X.shape[1]).parameters())


def test_a_second_predict_leaves_the_first_result_untouched(default_setting):
    X, _ = small_data()
    trainer = default_setting.trainer(small_network())
    first = trainer.predict(X)
    second = trainer.predict(-X)
    assert first.dtype == second.dtype == np.float32
    assert_close(first, expected_outputs(trainer, X), bound(default_setting, "model"))
    assert_close(second, expected_outputs(trainer, -X), bound(default_setting, "model"))


def test_prediction_follows_training_and_new_parameters(default_setting):
    X, y = small_data()
    trainer = default_setting.trainer(small_network(), optimizer=hl.optim.Adam(0.1))
    halved = {name: array / 2 for name, array in trainer.build(5).parameters().items()}
    for change in (lambda: None, lambda: trainer.fit(X, y), lambda: trainer.set_parameters(halved)):
        change()
        assert_close(trainer.predict(X), expected_outputs(trainer, X), bound(default_setting, "model"))


def test_many_batch_sizes_share_a_few_programs(default_setting, monkeypatch):
    trainer, compiled = default_setting.trainer(small_network(), batch_size=100), []
    compile_ = trainer._backend.compile
    monkeypatch.setattr(trainer._backend, "compile", lambda *arguments: compiled.append(1) or compile_(*arguments))
    X, _ = small_data(1000)
    expected = expected_outputs(trainer, X)
    for rows in range(1000, 0, -111 if default_setting.place == "interpreted" else -1):
        assert_close(trainer.predict(X[:rows]), expected[:rows], bound(default_setting, "model"))
    assert 1 <= len(compiled) <= 4


def test_training_on_many_sizes_of_data_compiles_a_few_shapes():
    trainer, steps = hl.Trainer(small_network(), batch_size=1024, seed=0), set()
    X, y = small_data(1000)
    for rows in range(1, 1001):
        trainer.fit(X[:rows], y[:rows], shuffle=False)
        steps.add(trainer._loop.step)
    assert len(steps) <= 40


def test_more_rows_than_the_largest_batch_or_upload(monkeypatch):
    monkeypatch.setattr("hotloop.engine.inference.prediction._UPLOAD_ELEMENTS", 100_000)
    X, _ = small_data(3 * 8192 + 17)
    trainer = hl.Trainer(small_network(), seed=0)
    assert_close(trainer.predict(X), expected_outputs(trainer, X), bound(trainer, "model"))


def test_no_rows_give_no_rows(default_setting):
    assert default_setting.trainer(small_network(3)).predict(np.zeros((0, 5))).shape == (0, 3)


def test_out_receives_the_result():
    X, _ = small_data()
    trainer, out = hl.Trainer(small_network(), seed=0), np.full((32, 1), np.nan, np.float32)
    assert trainer.predict(X, out=out) is out
    assert np.array_equal(out, trainer.predict(X))


@pytest.mark.parametrize(
    "out",
    [
        np.zeros((32, 2)),
        np.zeros((31, 2), np.float32),
        np.zeros((32, 2), np.float32, order="F"),
        np.frombuffer(bytes(256), np.float32).reshape(32, 2),
        [[0, 0]] * 32,
    ],
    ids=["type", "shape", "order", "read-only", "list"],
)
def test_an_unusable_out_is_refused(out):
    with pytest.raises(InputError, match=r"out must be a contiguous, writable float32 array of shape \(32, 2\)"):
        hl.Trainer(small_network(2)).predict(small_data()[0], out=out)


def test_a_training_batch_far_above_the_number_of_rows_does_not_size_a_prediction():
    X, _ = small_data(8192 + 17)
    trainer = hl.Trainer(small_network(), batch_size=10**12, seed=0)
    assert_close(trainer.predict(X), expected_outputs(trainer, X), BOUNDS["ieee"]["model"])


def test_programs_for_other_shapes_make_way_for_one_that_does_not_fit_beside_them():
    recent, alive = Recent(), weakref.WeakValueDictionary()

    def build(size):
        if size + sum(alive) > 10:
            raise OutOfMemoryError
        alive[size] = program = np.zeros(size)
        return program

    assert [len(recent.get(size, partial(build, size))) for size in (3, 4, 3, 9)] == [3, 4, 3, 9]
    with pytest.raises(OutOfMemoryError):
        recent.get(11, partial(build, 11))
