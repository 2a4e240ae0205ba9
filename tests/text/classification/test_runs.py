"""The course of a classifier's training: its best epoch, a second fit, a break, a failure, and several ranks."""

import copy

import numpy as np
import pytest

import hotloop as hl
from hotloop.errors import DivergedError, InputError
from tests.support.labelled import LEARNS, QUICK, topics
from tests.support.runs import python

X, Y = topics()
NEW_X, NEW_Y = topics(30, seed=1)


@pytest.mark.parametrize("lora", [None, 2])
def test_the_best_epoch_is_kept(lora, bert, native_exact_setting):
    """The validation labels are wrong, so learning makes their loss worse."""
    model = hl.TextClassifier(pretrained=bert, lora=lora, **LEARNS, **native_exact_setting.options)
    seen = []
    model.fit(X, Y, validation=(NEW_X, np.roll(NEW_Y, 1)), on_epoch=lambda _: seen.append(model.predict_proba(NEW_X)))
    kept = model.summary_["kept_epoch"]
    assert kept == np.argmin(model.summary_["validation_loss"]) + 1 < len(seen)
    np.testing.assert_allclose(model.predict_proba(NEW_X), seen[kept - 1], atol=1e-4)


def test_a_second_fit_starts_afresh_unless_it_is_warm(trained):
    model = copy.deepcopy(trained)
    np.testing.assert_array_equal(model.fit(X, Y).predict_proba(NEW_X), trained.predict_proba(NEW_X))
    model.set_params(warm_start=True, epochs=1, learning_rate=1e-5, pretrained="gone").fit(X[::3], Y[::3])
    assert model.classes_.tolist() == trained.classes_.tolist()
    assert model.score(NEW_X, NEW_Y) >= 0.9
    with pytest.raises(InputError, match="y holds 'fees'"):
        model.fit(["a"], ["fees"])


def test_a_fit_that_fails_leaves_the_model_as_it_was(trained):
    model = copy.deepcopy(trained).set_params(warm_start=True, learning_rate=1e30)
    with pytest.raises(DivergedError, match="Lower the learning rate"):
        model.fit(X, Y)
    np.testing.assert_array_equal(model.predict_proba(NEW_X), trained.predict_proba(NEW_X))
    assert model.summary_ == trained.summary_


@pytest.mark.parametrize("lora", [None, 2])
def test_a_resumed_run_ends_as_an_unbroken_one(lora, bert, tmp_path):
    """The checkpoint knows the epochs and the seed, which also decides the split."""
    settings, checkpoint = {"pretrained": bert, "lora": lora, "validation_fraction": 0.2}, tmp_path / "run"
    whole = hl.TextClassifier(**settings, epochs=3, random_state=5).fit(X, Y)
    hl.TextClassifier(**settings, epochs=3, random_state=5).fit(X, Y, checkpoint=checkpoint, on_epoch=lambda _: True)
    resumed = hl.TextClassifier(**settings).fit(X, Y, checkpoint=checkpoint, resume=True)
    assert resumed.summary_["validation_loss"] == whole.summary_["validation_loss"]
    np.testing.assert_array_equal(resumed.predict_proba(NEW_X), whole.predict_proba(NEW_X))


def test_two_ranks_train_the_model_of_one(tmp_path):
    from tests.support.checkpoints import make_checkpoint

    folder = make_checkpoint(tmp_path / "llama", "llama")  # it has no dropout, whose masks differ between ranks
    settings = {"pretrained": str(folder), "validation_fraction": 0.2, **QUICK}
    program = "import sys, hotloop as hl; from tests.support.labelled import topics; "
    ended = python(
        "-c", program + f"hl.TextClassifier(**{settings}).fit(*topics()).save(sys.argv[1])", tmp_path / "m", ranks=2
    )
    assert ended.returncode == 0, ended.stderr
    alone = hl.TextClassifier(**settings).fit(X, Y)
    np.testing.assert_allclose(hl.load(tmp_path / "m").predict_proba(NEW_X), alone.predict_proba(NEW_X), atol=1e-3)
