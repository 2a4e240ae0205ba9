"""A second `fit` that goes on from the first."""

import pickle

import pytest

import hotloop as hl
from hotloop.cli.demo_translator import synthetic_dates
from hotloop.errors import DivergedError, InputError
from tests.support.bounds import assert_identical
from tests.support.text import DATES, SAVED, TINY

PAIRS = synthetic_dates(40)


def weights(translator):
    return translator.fitted_.trainer.parameters()


def warm(**settings):
    return hl.load(SAVED).set_params(warm_start=True, **settings)


def test_a_second_fit_starts_afresh_unless_it_is_warm():
    cold, going_on = (hl.Translator(**TINY, epochs=4, learning_rate=0.01, warm_start=x) for x in (False, True))
    first = cold.fit(*PAIRS).summary_["loss"]
    assert going_on.fit(*PAIRS).summary_["loss"] == cold.fit(*PAIRS).summary_["loss"] == first
    assert going_on.fit(*PAIRS).summary_["loss"][0] < first[-1]


def test_a_saved_model_learns_a_new_kind_of_line_with_its_own_vocabulary(native_default_setting):
    translator = hl.load(SAVED, **native_default_setting.options)
    earlier = translator.fitted_
    sources, targets = synthetic_dates(1200)  # with a few hundred, about one run in ten gets a year wrong
    translator.set_params(warm_start=True, epochs=4, learning_rate=0.003).fit(sources, [x[:4] for x in targets])
    assert translator.translate(DATES) == [target[:4] for target in DATES.values()]
    assert translator.fitted_.subwords.merges == earlier.subwords.merges
    assert translator.fitted_.slack >= earlier.slack


def test_the_defaults_of_a_warm_start_are_gentler():
    translator = warm(epochs=None, learning_rate=None).fit(*PAIRS, on_epoch=lambda epoch: True)
    chosen = translator.summary_["settings"]
    assert (chosen["epochs"], chosen["learning_rate"]) == (15, 0.00075)
    assert translator.translate(DATES) == list(DATES.values())


def test_a_warm_start_that_fails_loses_nothing():
    translator = warm(epochs=2, learning_rate=1e30)
    before = weights(translator)
    with pytest.raises(DivergedError):
        translator.fit(*PAIRS)
    assert_identical(weights(translator), before)


def test_a_warm_run_resumes_only_as_one(tmp_path):
    path = tmp_path / "run.ckpt"
    paused = warm(epochs=3).fit(*PAIRS, checkpoint=path, on_epoch=lambda epoch: True)
    with pytest.raises(InputError, match="checkpoint is of a warm start"):
        hl.load(SAVED).fit(*PAIRS, checkpoint=path, resume=True)
    assert_identical(weights(paused.fit(*PAIRS, checkpoint=path, resume=True)), weights(warm(epochs=3).fit(*PAIRS)))


def test_a_first_run_that_was_stopped_resumes_as_the_first(tmp_path):
    path, settings = tmp_path / "run.ckpt", TINY | {"epochs": 3, "warm_start": True}
    paused = hl.Translator(**settings).fit(*PAIRS, checkpoint=path, on_epoch=lambda epoch: True)
    resumed = paused.fit(*PAIRS, checkpoint=path, resume=True)
    assert_identical(weights(resumed), weights(hl.Translator(**settings).fit(*PAIRS)))


def test_settings_survive_a_pickle_and_a_new_limit_holds_at_once():
    translator = warm(max_length=3)
    for each in (translator, pickle.loads(pickle.dumps(translator))):
        assert each.warm_start and "warm_start=True" in repr(each)
        with pytest.warns(UserWarning, match="first 3 tokens"):
            each.translate(DATES)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"width": 48}, r"keeps the model's width of \d+, got 48"),
        ({"vocab_size": 257}, r"keeps the model's vocab_size of \d+, got 257"),
        ({"device": "cpu"}, "A setting of set_params must be"),
        ({"epochs": 0}, "epochs must be a positive integer"),
    ],
)
def test_a_setting_that_a_warm_start_cannot_take_is_named(changes, message):
    with pytest.raises(InputError, match=message):
        warm(**changes).fit(*PAIRS)
