"""The trainer's records, parameters and errors."""

import copy
import re
import subprocess
import sys

import numpy as np
import pytest

import hotloop as hl
from hotloop import nn
from hotloop.errors import DivergedError, InputError, OutOfMemoryError
from tests.support.bounds import assert_identical
from tests.support.models import launches, small_data, small_network

X, y = small_data()


def trainer_of(outputs=1, loss="squared_error", **options):
    return hl.Trainer(small_network(outputs), loss, **{"seed": 0} | options)


def test_history_and_progress(capsys):
    history = trainer_of().fit(X, y, epochs=3, verbose=True)
    assert [epoch.epoch for epoch in history] == [1, 2, 3]
    assert history[0].loss > history[1].loss > history[2].loss
    assert [epoch.rate * epoch.seconds for epoch in history] == pytest.approx([32] * 3)
    out, err = capsys.readouterr()
    assert not out and len(err.splitlines()) == 3
    assert f"epoch 3/3  loss {history[2].loss:.4f}" in err and "samples/s" in err


def test_training_is_silent_by_default(capsys):
    trainer_of().fit(X, y)
    assert capsys.readouterr() == ("", "")


def test_on_epoch_ends_the_training():
    assert len(trainer_of().fit(X, y, epochs=9, on_epoch=lambda epoch: epoch.epoch == 2)) == 2


def test_a_drawn_seed_repeats_the_run():
    first = trainer_of(seed=None, batch_size=8)
    second = trainer_of(seed=first.seed, batch_size=8)
    for trainer in (first, second):
        trainer.fit(X, y, epochs=2)
    assert_identical(first.parameters(), second.parameters())


def test_parameters_go_in_and_come_out_exactly_and_as_copies(default_setting):
    given = trainer_of(3, seed=1).build(5).parameters()
    early, late = (default_setting.trainer(small_network(3)) for _ in range(2))
    early.set_parameters(given)
    late.build(5).set_parameters(given)
    late.parameters()["0.weight"][:] = 0
    assert_identical(early.build(5).parameters(), given)
    assert_identical(late.parameters(), given)


def test_set_parameters_sets_those_named_or_none():
    trainer = trainer_of().build(5)
    before = trainer.parameters()
    with pytest.raises(InputError, match=r"0.weight has shape \(5, 12\), got \(12, 5\)"):
        trainer.set_parameters({"0.bias": np.ones(12), "0.weight": np.ones((12, 5))})
    trainer.set_parameters({"2.bias": [4]})
    assert_identical(trainer.parameters(), before | {"2.bias": [4]})


@pytest.mark.parametrize("wrong", [{"unknown": np.zeros(1)}, {"2.bias": np.zeros(7)}], ids=["name", "shape"])
def test_weights_that_build_refuses_are_refused_until_they_are_mended(wrong):
    given, trainer = trainer_of(seed=1).build(5).parameters(), trainer_of()
    trainer.set_parameters(given | wrong)
    for call in (lambda: trainer.predict(X), lambda: trainer.fit(X, y), lambda: trainer.build(5)):
        with pytest.raises(InputError, match="Call set_parameters again"):
            call()
    trainer.set_parameters({"2.bias": given["2.bias"]})
    assert_identical(trainer.build(5).parameters(), given)


def test_a_misspelled_weight_that_is_never_mended_is_named():
    given, trainer = trainer_of(seed=1).build(5).parameters(), trainer_of()
    trainer.set_parameters({name.replace("2.weight", "2.wieght"): x for name, x in given.items()})
    with pytest.raises(InputError, match="wieght"):
        trainer.predict(X)
    trainer.set_parameters({"2.bias": given["2.bias"]})
    with pytest.warns(UserWarning, match="'2.wieght' was refused, and parameters such as '2.weight' have not"):
        trainer.predict(X)


def test_weights_outlast_a_first_x_of_the_wrong_width():
    given, trainer = trainer_of(seed=1).build(5).parameters(), trainer_of()
    trainer.set_parameters(given)
    with pytest.raises(InputError, match="has shape"):
        trainer.predict(X[:, :4])
    assert_identical(trainer.build(5).parameters(), given)


def test_describe_lists_each_kernel_with_its_buffers(default_setting):
    trainer = default_setting.trainer(small_network())
    assert "Nothing is compiled" in trainer.describe()
    trainer.gradients(X, y)
    trainer.predict(X)
    text = trainer.describe()
    assert f"training step on {trainer.device} in {trainer.precision}" in text
    numbered = re.findall(r"^[ \d]{2}\d \S", text, re.MULTILINE)
    assert len(numbered) == launches(trainer) + launches(trainer, "prediction")
    assert "gradient/0.weight" in text


def changed(array, place, value):
    array = array.copy()
    array[place] = value
    return array


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: hl.Trainer([nn.Dense(1)]), "model must be an hl.nn.Layer"),
        (lambda: trainer_of(optimizer="adam"), "optimizer must come from hl.optim.* got 'adam'"),
        (lambda: trainer_of(batch_size=0), "batch_size must be a positive integer, got 0"),
        (lambda: trainer_of(seed=-1), "seed must be an integer of at least 0, got -1"),
        (lambda: setattr(trainer_of(), "learning_rate", -1), "learning_rate must be .* got -1"),
        (lambda: trainer_of().parameters(), "no parameters yet"),
        (lambda: trainer_of().build(5).set_parameters({"w": 0}), "no parameter 'w'. It has 0.weight, 0.bias"),
        (lambda: trainer_of().set_parameters([X]), "takes a dict of arrays by name, got list"),
        (lambda: copy.deepcopy(trainer_of().build(5)), "cannot be copied or pickled. Use save"),
        (lambda: trainer_of().fit((X,), y), "A layer for rows got sequences"),
        (lambda: trainer_of().fit(X, y, epochs=0), "epochs must be a positive integer, got 0"),
        (lambda: trainer_of().fit(X[:0], y[:0]), "X has no rows"),
        (lambda: trainer_of().fit(X, y[:30]), "X has 32 rows and y has 30"),
        (lambda: trainer_of().fit(changed(X, (7, 2), np.inf), y), "X must hold finite .* inf at row 7, column 2"),
        (lambda: trainer_of().fit(X, changed(y, 9, np.nan)), "y must hold finite .* nan at row 9"),
        (lambda: trainer_of().fit(X, y, sample_weight=[1]), "X has 32 rows and sample_weight has 1"),
        (lambda: trainer_of(3).fit(X, y), "3 outputs, so y needs as many columns, got 1"),
        (lambda: trainer_of(1, "binary_cross_entropy").fit(X, [2] * 32), "numbers from 0 to 1, got 2.0 at row 0"),
        (lambda: trainer_of(1, "cross_entropy").fit(X, [0] * 32), 'use "binary_cross_entropy"'),
        (lambda: trainer_of(3, "cross_entropy").fit(X, range(32)), "class number from 0 to 2, got 3 at row 3"),
        (lambda: trainer_of(batch_size=8).gradients(X, y), "one batch of at most 8 rows, got 32"),
        (lambda: trainer_of().build(4).predict(X), "built for 4 columns, and X has 5"),
        (lambda: trainer_of().predict(X[0]), r"X must be a matrix of rows by columns, got shape \(5,\)"),
        (lambda: trainer_of().predict(changed(X, (1, 0), np.nan)), "nan at row 1, column 0"),
    ],
)
def test_mistake(mistake, message):
    with pytest.raises(hl.HotloopError, match=message) as caught:
        mistake()
    assert isinstance(caught.value, ValueError)


def test_a_plan_that_does_not_fit_is_refused_before_it_starts(default_setting):
    rows = 2**22  # with 65,536 classes, terabytes
    trainer = default_setting.trainer(nn.Sequential(nn.Dense(65), nn.Dense(2**16)), "cross_entropy", batch_size=rows)
    message = r"4,194,304 rows needs [\d.]+ GB of working memory, and [\d.]+ GB is free. Use a batch of at most [\d,]+"
    with pytest.raises(OutOfMemoryError, match=message):
        trainer.fit(np.zeros((rows, 1), np.float32), np.zeros(rows, np.int32), shuffle=False)


def test_the_advised_batch_fits_and_is_not_far_too_small(monkeypatch):
    monkeypatch.setattr("hotloop.backends.cpu.layout.memory_limit", lambda: 100_000)
    data = small_data(5000)
    with pytest.raises(MemoryError) as caught:
        trainer_of(batch_size=5000).fit(*data)
    advised = int(re.search(r"at most ([\d,]+)", str(caught.value))[1].replace(",", ""))
    assert len(trainer_of(batch_size=advised).fit(*data)) == 1
    with pytest.raises(MemoryError):
        trainer_of(batch_size=advised * 3 // 2).fit(*data)


def test_training_on_the_cpu_imports_no_framework_and_no_gpu_library():
    script = (
        "import sys, hotloop as hl; hl.Trainer(hl.nn.Dense(1), device='cpu').fit([[1]], [1]);"
        "print(sorted({'torch', 'jax', 'tensorflow', 'triton', 'cupy', 'sklearn'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"


@pytest.mark.parametrize("way_back", ["set_parameters", "resume"])
def test_a_trainer_that_diverged_goes_on_from_good_weights(way_back, default_setting, tmp_path):
    trainer = default_setting.trainer(small_network(), optimizer=hl.optim.Adam(0.01, clip_norm=1))
    first = trainer.fit(X, y, checkpoint=tmp_path / "run")[0].loss
    good, outputs = trainer.parameters(), trainer.predict(X)
    trainer.learning_rate = 1e30
    with pytest.raises(DivergedError):
        trainer.fit(X, y, epochs=3)
    trainer.learning_rate = 0.01
    if way_back == "resume":
        history = trainer.fit(X, y, epochs=2, checkpoint=tmp_path / "run", resume=True)
    else:
        trainer.set_parameters(good)
        np.testing.assert_array_equal(trainer.predict(X), outputs)
        history = trainer.fit(X, y, epochs=2)
    assert history[-1].loss < first
