"""Columns of free text. All texts are synthetic, and the pretrained model is tiny and random."""

# ruff: noqa: F811

import pickle
import shutil

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import Ridge

import hotloop as hl
from hotloop.tables.columns.column import Series
from hotloop.tables.columns.statistic import FOLDS, Answers
from hotloop.tables.frames import as_table
from hotloop.tables.spelling.words import words_of
from tests.support.checkpoints import make_checkpoint
from tests.support.tables import QUICK, hotloop  # noqa: F401

DECLARED = QUICK | {"column_types": {"review": "text"}}


def reviews(rows=600, seed=0):
    """Only pairs of words tell "not good, very bad" from "very good, not bad"."""
    generator = np.random.default_rng(seed)
    liked, size = generator.random(rows) < 0.5, generator.normal(size=rows)
    filler = generator.choice([f"w{number}" for number in range(300)], (rows, 6))
    verdicts = np.where(liked, "very good not bad", "not good very bad")
    texts = [" ".join([*words[:3], verdict, *words[3:]]) for words, verdict in zip(filler, verdicts, strict=True)]
    return pd.DataFrame({"review": texts, "size": size}), 2 * liked + size


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("It\N{RIGHT SINGLE QUOTATION MARK}s  GREAT!!\r\nTop-notch", "it's great ! ! top - notch"),
        ("Cafe\N{COMBINING ACUTE ACCENT}\N{NO-BREAK SPACE}ÉTÉ 👍", "café été 👍"),
        ("很好ok हिन्दी", "很 好 ok हिन्दी"),
        (" ", ""),
    ],
)
def test_words(text, words):
    found = words_of(pa.array(["", text], pa.large_string()))
    assert found.distinct.take(found.codes).to_pylist() == words.split() and (found.texts == 1).all()


def test_terms_and_scores_are_those_of_scikit_learn():
    (X, y), seen = reviews(), []
    hl.MLPRegressor(**DECLARED, early_stopping=False).fit(X, y, on_prepared=seen.append)
    (rows,) = seen
    column, (score,) = rows.preparation.columns[0], rows.preparation.statistics
    theirs = TfidfVectorizer(ngram_range=(1, 2), min_df=2, binary=True).fit_transform(X.review)
    reading = column.read(Series(as_table(X), 0))
    np.testing.assert_allclose(
        (reading.features[0] @ reading.features[0].T).toarray(), (theirs @ theirs.T).toarray(), 1e-5
    )

    target, folds, expected = rows.training.y[:, 0], Answers.of(y, 1, None).folds, np.empty(len(y))
    for fold in range(FOLDS):
        ridge = Ridge(2.0, fit_intercept=False, tol=1e-8).fit(theirs[folds != fold], target[folds != fold])
        expected[folds == fold] = ridge.predict(theirs[folds == fold])
    np.testing.assert_allclose(rows.training.X[:, 1] * score.scale, expected, atol=1e-3)
    *ids, hashes = reading.ids
    assert (np.count_nonzero(ids, axis=0) >= 7).all() and np.max(ids) < column.lookups[0].rows < hashes.min()
    assert len(set(hashes)) == len(X)


def test_pairs_of_words_are_learned_and_stored(native_default_setting, tmp_path):
    model = hl.MLPRegressor(**DECLARED | {"max_iter": 10}, **native_default_setting.options).fit(*reviews())
    X, y = reviews(seed=1)
    assert model.score(X, y) > 0.9 and model.columns_ == {"review": "text", "size": "number"}
    X.loc[:3, "review"] = [None, "", "unheard of", "w1 " * 5000]
    model.save(tmp_path / "model")
    for copy in (hl.load(tmp_path / "model", **native_default_setting.options), pickle.loads(pickle.dumps(model))):
        np.testing.assert_allclose(copy.predict(X), model.predict(X), atol=1e-6)
    alone = np.concatenate([model.predict(X[row : row + 1]) for row in range(5)])
    np.testing.assert_allclose(alone, model.predict(X[:5]), atol=1e-6)
    assert alone[0] != alone[3] and model.predict(X[:0]).shape == (0,)


def test_random_labels_stay_unpredictable_through_a_warm_start():
    X, labels = reviews(2000)[0][["review"]], np.random.default_rng(5).integers(0, 3, 2000)
    model = hl.MLPClassifier(**DECLARED | {"max_iter": 2}, warm_start=True).fit(X, labels).fit(X, labels)
    assert min(model.loss_curve_ + model.validation_loss_curve_) > 1.07


@pytest.mark.parametrize("cells", [[None] * 40, [f"w{row}" for row in range(40)]])
def test_a_text_with_no_word_twice_gets_a_warning(cells, tmp_path):
    X = pd.DataFrame({"review": cells, "size": np.arange(40.0) % 7})
    with pytest.warns(UserWarning, match="no word of column 'review' is in two different texts"):
        model = hl.MLPRegressor(**DECLARED).fit(X, X["size"])
    model.save(tmp_path / "model")
    assert np.isfinite(hl.load(tmp_path / "model").predict(X)).all()


def test_a_gap_where_training_had_none_gets_a_warning():
    X, y = reviews(100)
    with pytest.warns(UserWarning, match="column 'review' has a missing value"):
        hl.MLPRegressor(**DECLARED).fit(X, y).predict(X.assign(review=None))


def test_onnx_refuses_it_by_name(tmp_path):
    with pytest.raises(hl.HotloopError, match="Column 'review' is text"):
        hl.MLPRegressor(**DECLARED).fit(*reviews(100)).export(tmp_path / "onnx")
    assert not (tmp_path / "onnx").exists()


def test_the_warning_says_how_to_declare_it():
    with pytest.warns(UserWarning, match=r"as free text.*set column_types=\{'review': 'text'\}"):
        hl.MLPRegressor(**QUICK).fit(*reviews(100))


def test_the_commands(hotloop):
    X, y = reviews()
    X.assign(y=y).to_csv("reviews.csv", index=False)
    command = "train", "reviews.csv", "--target", "y", "--out", "m", "--hidden", 16, "--epochs", 12
    assert "--text review" in hotloop(*command)
    assert hotloop(*command, "--text", "review", "--json")["test"]["r2"] > 0.9
    assert hotloop("evaluate", "m", "reviews.csv", "--json")["r2"] > 0.9
    assert "Name one with --text" in hotloop(*command, "--pretrained", "nowhere", status=2)


def test_a_pretrained_model_gives_vectors_and_travels_in_the_file(tmp_path):
    folder, (X, y), seen = make_checkpoint(tmp_path / "bert", "bert"), reviews(100), []
    X = X.assign(title=X.review.str[:8])
    options = QUICK | {"column_types": {"review": "text", "title": "text"}, "device": "cpu", "early_stopping": False}
    model = hl.MLPRegressor(**options, pretrained=folder).fit(X, y, on_prepared=seen.append)
    embedder = hl.Embedder(pretrained=folder, normalize=True, device="cpu")
    expected, preparation = np.hstack([embedder.embed(X.review), embedder.embed(X.title)]), seen[0].preparation
    vectors = seen[0].training.X[:, preparation.statistic_places.stop : preparation.learned_places.stop]
    np.testing.assert_allclose(vectors / 32**0.5, expected, atol=1e-5)
    assert len(preparation.statistics) == 4

    model.save(tmp_path / "model")
    shutil.rmtree(folder)
    for copy in (hl.load(tmp_path / "model", device="cpu"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_allclose(copy.predict(X), model.predict(X), atol=1e-6)
        assert np.isfinite(copy.partial_fit(X, y).predict(X)).all()
    assert model.predict(X[:0]).shape == (0,)
