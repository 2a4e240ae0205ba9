"""N-best lists, and the scores of given pairs."""

import numpy as np
import pytest
from scipy.special import log_softmax

import hotloop as hl
from hotloop.errors import InputError
from hotloop.text.subwords import Subwords
from tests.support.text import DATES, SAVED


@pytest.fixture(scope="module")
def saved():
    return hl.load(SAVED)


def summed_from_logits(translator, source, target):
    fitted = translator.fitted_
    subwords = fitted.subwords
    sources, targets = (subwords.encode([line]) for line in (source, target))
    (logits,) = fitted.trainer.predict((subwords.closed(sources), subwords.opened(targets)))
    labels = subwords.closed(targets).values
    return log_softmax(logits.astype(np.float64), 1)[np.arange(len(labels)), labels].sum(), len(labels)


@pytest.mark.parametrize("penalty", [0.0, 0.6, 1.0])
def test_a_pairs_score_is_its_log_probability_over_its_length(penalty, native_exact_setting):
    translator = hl.load(SAVED, **native_exact_setting.options)
    sources, targets = [*DATES] * 2, [*DATES.values(), "1999", "2031-10-15", "x", "2004-12-25-25"]
    sums, lengths = np.array([summed_from_logits(translator, *pair) for pair in zip(sources, targets, strict=True)]).T
    scores = translator.score(sources, targets, length_penalty=penalty)
    np.testing.assert_allclose(scores, sums / lengths**penalty, 1e-3)
    assert scores[:4].min() > scores[4:].max()


def test_a_pair_that_cannot_be_scored_keeps_its_place(saved):
    with pytest.warns(UserWarning) as said:
        scores = saved.score(["", "3 May 1999", "3 May " * 40, "3 May 1999"], ["", "1999-05-03", "1", " "])
    assert np.isnan(scores).tolist() == [True, False, True, True]
    assert [str(x.message) for x in said] == [
        "Skipped 1 given pair with an empty side: line 4.",
        "A side of over 32 tokens leaves line 3 with no score.",
    ]
    assert saved.score([], []).shape == (0,)


@pytest.mark.parametrize("penalty", [0.0, 1.0])
def test_an_n_best_list_begins_with_the_translation_and_has_the_scores_of_its_pairs(penalty, native_exact_setting):
    translator = hl.load(SAVED, **native_exact_setting.options)
    *lists, of_empty = translator.n_best([*DATES, " "], 3, length_penalty=penalty)
    assert of_empty == [] and [found[0].text for found in lists] == list(DATES.values())
    for source, found in zip(DATES, lists, strict=True):
        texts, scores = zip(*found, strict=True)
        assert len(set(texts)) == 3 and sorted(scores, reverse=True) == list(scores)
        np.testing.assert_allclose(scores, translator.score([source] * 3, texts, length_penalty=penalty), 2e-3)


def test_beams_that_spell_one_text_count_once(saved, monkeypatch):
    (distinct,) = saved.n_best(["3 May 1999"], 4, beam=4)
    monkeypatch.setattr(Subwords, "decode", lambda self, sequences: ["a", "b", "a", "c"])
    expected = [(text, distinct[place].score) for text, place in {"a": 0, "b": 1, "c": 3}.items()]
    assert saved.n_best(["3 May 1999"], 4, beam=4) == [expected]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n": 0}, "n must be a positive integer"),
        ({"n": 5, "beam": 4}, "A beam of 4 cannot give the 5 best"),
        ({"n": 1000}, "A beam of 256 cannot"),
        ({"beam": 0}, "beam must be a positive integer"),
    ],
)
def test_a_wrong_size_of_list_is_named(options, message, saved):
    with pytest.raises(InputError, match=message):
        saved.n_best(["3 May 1999"], **options)
