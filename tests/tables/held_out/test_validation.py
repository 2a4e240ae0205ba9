"""Validating on the user's own rows, by groups or by time, and by a scorer. All data is synthetic."""

# ruff: noqa: F811

from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score, f1_score, log_loss, make_scorer, mean_absolute_error, roc_auc_score

import hotloop as hl
from hotloop.data.splits import Ties
from hotloop.errors import InputError
from hotloop.tables.ensemble import estimator as ensembles
from hotloop.tables.ensemble.folds import dealt_folds
from hotloop.tables.frames import as_table
from tests.support.bounds import BOUNDS, assert_close
from tests.support.runs import python
from tests.support.tables import QUICK, customers, hotloop, numbers  # noqa: F401

pytestmark = pytest.mark.filterwarnings("ignore:.*left out", "ignore:.*predicts .* for all")
SMALL = QUICK | {"members": 2}
BOTH = {
    "classifier": [lambda **x: hl.MLPClassifier(**QUICK | x), lambda **x: hl.EnsembleClassifier(**SMALL | x)],
    "regressor": [lambda **x: hl.MLPRegressor(**QUICK | x), lambda **x: hl.EnsembleRegressor(**SMALL | x)],
}
classifiers, regressors = (pytest.mark.parametrize("make", x, ids=["one", "ensemble"]) for x in BOTH.values())
X, Y = numbers(300)


def patients(count, seed):
    """Five visits each. A patient's traits give away an effect of their own, which says nothing of the next one."""
    generator = np.random.default_rng(seed)
    person = np.arange(count).repeat(5)
    traits, effect = generator.standard_normal((count, 8)), generator.standard_normal(count)
    y = 0.7 * traits[person, 0] + effect[person] + 0.3 * generator.standard_normal(len(person))
    return traits[person], y, person


class Prepared(Exception):
    pass


def prepared(model, *arguments, **options):
    """The rows that a fit would train on. It stops there."""

    def stop(rows):
        raise Prepared(rows)

    with pytest.raises(Prepared) as caught:
        model.fit(*arguments, on_prepared=stop, **options)
    return caught.value.args[0]


def row_numbers(rows, part):
    """For a regression whose target is the row's number."""
    return rows.target.decode(part.y).round().astype(int)


def test_with_groups_it_scores_on_new_people_as_the_best_epoch_would(native_default_setting):
    (X, y, person), (new, new_y, _) = patients(400, 0), patients(600, 1)
    options = {"hidden_layer_sizes": (64, 64), "max_iter": 25, "random_state": 0, **native_default_setting.options}
    model, scores = hl.MLPRegressor(**options), []
    model.fit(X, y, groups=person, on_epoch=lambda _: scores.append(model.score(new, new_y)))
    assert model.score(new, new_y) > max(scores) - 0.02
    assert hl.MLPRegressor(**options).fit(X, y).score(new, new_y) < model.score(new, new_y) - 0.1


def test_with_groups_the_score_out_of_fold_is_that_of_new_people(native_default_setting):
    (X, y, person), (new, new_y, _) = patients(400, 0), patients(600, 1)
    options = SMALL | {"folds": 2, "hidden_layer_sizes": (64, 64), "max_iter": 20, **native_default_setting.options}
    model = hl.EnsembleRegressor(**options).fit(X, y, groups=person)
    assert abs(model.out_of_fold_["r2"] - model.score(new, new_y)) < 0.1


@pytest.mark.parametrize("form", [np.asarray, lambda x: [f"p{each}" for each in x], pd.Categorical, lambda x: "who"])
def test_no_group_is_on_both_sides(form):
    person = np.random.default_rng(0).integers(40, size=300)
    frame = pd.DataFrame({"x": X[:, 0], "who": person})
    rows = prepared(hl.MLPRegressor(**QUICK), frame, np.arange(300), groups=form(person))
    kept, held = (set(person[row_numbers(rows, part)]) for part in (rows.training, rows.validation))
    assert not kept & held and 20 <= len(rows.validation.y) <= 40
    assert (rows.preparation.columns[1].kind == "ignored") == isinstance(form(person), str)


def test_no_group_is_in_two_folds(monkeypatch):
    person, dealt = np.random.default_rng(0).integers(40, size=300), []
    monkeypatch.setattr(ensembles, "dealt_folds", lambda *x: dealt.extend(dealt_folds(*x)) or dealt)
    hl.EnsembleClassifier(**SMALL | {"members": 4, "folds": 4}).fit(X, person < 4, groups=person)
    assert sorted(np.concatenate([held for _, held in dealt])) == list(range(300))
    for training, held in dealt:
        assert not set(person[training]) & set(person[held])
        assert len(set(person[held][person[held] < 4])) == 1  # the rare class is spread evenly


def test_a_large_group_stays_in_training_and_a_class_keeps_a_group():
    blocks = np.r_[np.zeros(500, int), np.arange(1, 101).repeat(5)]
    for seed in range(5):
        kept, held = Ties(blocks).split(1000, 0.2, seed, (blocks == 7).astype(int))
        assert {0, 7} <= set(blocks[kept]) and 190 <= len(held) <= 210
    assert list(Ties(np.array([0, 0, 0, 1, 1])).split(5, 0.1, 0)[1]) == [3, 4]


DAYS = pd.Series(np.datetime64("2024-01-01") + np.random.default_rng(0).integers(60, size=300))


@pytest.mark.parametrize(
    "time",
    [DAYS, DAYS.dt.tz_localize("Europe/Oslo"), DAYS.dt.strftime("%d/%m/%Y").tolist(), DAYS.dt.day_of_year, "day"],
    ids=["dates", "zoned", "text", "numbers", "column"],
)
@regressors
def test_no_validation_row_comes_before_a_training_row(make, time):
    rows = prepared(make(), pd.DataFrame({"x": X[:, 0], "day": DAYS}), np.arange(300), time=time)
    kept, held = (DAYS[row_numbers(rows, part)] for part in (rows.training, rows.validation))
    assert kept.max() < held.min() and len(kept) + len(held) == 300 and 25 <= len(held) <= 42


@regressors
def test_with_time_the_validation_loss_is_that_of_the_latest_rows(make, native_default_setting):
    frame, latest = pd.DataFrame(X, columns=list("abcd")).assign(day=np.arange(300) // 30), slice(270, None)
    model = make(**native_default_setting.options).fit(frame, Y, time="day")
    is_one = isinstance(model, hl.MLPRegressor)
    judged = min(model.validation_loss_curve_) * Y[:270].var() if is_one else model.out_of_fold_["rmse"] ** 2
    assert judged == pytest.approx(model.evaluate(frame[latest], Y[latest])["rmse"] ** 2, rel=0.03)


@pytest.mark.parametrize("written", ["%Y-%m", "%b %d, %Y"])
def test_a_time_column_orders_the_rows_even_if_the_network_gets_none_of_it(written):
    months = pd.Series(np.datetime64("2024-01") + np.arange(300) % 10).astype("datetime64[s]")
    frame = pd.DataFrame({"x": X[:, 0], "month": months.dt.strftime(written)})
    rows = prepared(hl.MLPRegressor(**QUICK), frame, np.arange(300), time="month")
    assert set(months[row_numbers(rows, rows.validation)].dt.month) == {10}


@pytest.mark.parametrize("tie", ["groups", "time"])
def test_a_rows_means_come_from_no_row_that_it_is_tied_to_nor_from_a_later_one(tie):
    block = np.arange(400) // 4
    frame = pd.DataFrame({"shop": [f"s{each % 35}" for each in block]})

    def means(y):
        rows = prepared(hl.MLPClassifier(**QUICK, early_stopping=False), frame, y, **{tie: block})
        (statistic,) = rows.preparation.statistics
        return rows.training.X[:, rows.preparation.statistic_places.start] * statistic.scale[0]

    y = np.tile([0, 1, 0, 1], 100)
    y[block == 40], y[block == 99] = 0, 1
    swapped = np.where(np.isin(block, [40, 99]), 1 - y, y)  # with the same share of each class
    changed = set(block[~np.isclose(means(y), means(swapped), atol=1e-5)])
    assert changed and not changed & {40, 99}
    assert tie == "groups" or min(changed) > 40


@classifiers
def test_its_own_rows_are_validated_on_and_all_others_trained_on(make, native_default_setting):
    (frame, y, _), (later, later_y, _) = customers(100), customers(80, seed=1)
    model, weights = make(**native_default_setting.options), np.arange(80) % 3
    seen = []
    model.fit(frame, y, X_val=later.iloc[:, ::-1], y_val=later_y, sample_weight_val=weights, on_prepared=seen.append)
    assert (len(seen[0].training.y), len(seen[0].validation.y)) == (100, 80)
    expected = log_loss(later_y, model.predict_proba(later), sample_weight=weights)
    if isinstance(model, hl.MLPClassifier):
        assert min(model.validation_loss_curve_) == pytest.approx(expected, rel=0.02)
    else:
        assert model.out_of_fold_["log_loss"] == pytest.approx(expected, rel=0.02)


@classifiers
def test_a_new_category_in_validation_is_as_at_prediction_and_a_new_class_is_named(make):
    frame, y, _ = customers()
    later = frame[:30].assign(city="Lima")
    with pytest.warns(UserWarning, match="X_val holds what training did not.*Lima"):
        rows = prepared(make(), frame, y, X_val=later, y_val=y[:30])
    np.testing.assert_array_equal(rows.validation.X, rows.preparation.apply(as_table(later), warn=False))
    with pytest.raises(InputError, match="validation rows: y holds 'maybe' at row 1"):
        make().fit(frame, y, X_val=frame[:2], y_val=["yes", "maybe"])


@regressors
def test_a_column_of_weights_is_as_sample_weight_and_no_input(make, native_exact_setting):
    make = partial(make, deterministic=True, **native_exact_setting.options)
    frame, weights = pd.DataFrame(X, columns=list("abcd")), np.arange(300) % 4
    named = make().fit(frame.assign(count=weights), Y, "count")
    assert named.columns_["count"] == "ignored"
    np.testing.assert_allclose(named.predict(frame), make().fit(frame, Y, weights).predict(frame), atol=1e-6)


@pytest.mark.parametrize(
    ("kind", "settings", "y"),
    [
        (hl.MLPClassifier, {"threshold": 0.4}, Y > 0),
        (hl.MLPClassifier, {}, np.digitize(Y, [-1, 0, 1])),
        (hl.MLPClassifier, {}, X[:, :3] > 0),
        (hl.MLPRegressor, {"loss": "gamma"}, np.exp(X[:, :2])),
        (hl.MLPRegressor, {"loss": "quantile", "quantile": (0.2, 0.6), "log_target": True}, np.exp(Y)),
    ],
    ids=["threshold", "classes", "labels", "gamma", "quantiles"],
)
def test_a_weight_counts_in_every_metric_as_so_many_rows(kind, settings, y):
    counts = np.random.default_rng(0).integers(4, size=300)
    frame, repeated = pd.DataFrame(X, columns=list("abcd")), np.arange(300).repeat(counts)
    model = kind(**settings, **QUICK).fit(frame, y)
    expected = pytest.approx(model.evaluate(frame.iloc[repeated], y[repeated]), rel=1e-4)
    assert model.evaluate(frame, y, counts) == expected and model.evaluate(frame.assign(n=counts), y, "n") == expected
    assert model.evaluate(frame, y) != expected
    assert model.score(frame.assign(n=counts), y, "n") == pytest.approx(model.score(frame, y, counts))


@pytest.mark.parametrize("form", [lambda x: x.rename(columns=str.upper), np.asarray], ids=["by name", "by position"])
def test_own_rows_are_weighted_by_the_column_of_training(form):
    frame = pd.DataFrame({"n": np.arange(300) % 3, "x": X[:, 0]})
    rows = prepared(hl.MLPRegressor(**QUICK), frame[:240], Y[:240], "n", X_val=form(frame[240:]), y_val=Y[240:])
    np.testing.assert_allclose(rows.validation.weights[:, 0], frame.n[240:])


def test_the_commands_score_by_the_column_of_weights(hotloop):
    counts, y = np.where(Y > 0, 1, 5), (Y + X[:, 1] > 0).astype(int)
    frame = pd.DataFrame({"x": X[:, 0], "n": counts, "y": y})
    frame.to_csv("rows.csv", index=False)
    result = hotloop(*TRAIN, "--weight", "n", "--test", "rows.csv", "--report", "page.html")
    model, page = hl.load("model"), Path("page.html").read_text("utf-8")
    weighted = model.evaluate(frame, y, counts)
    assert result["test"] == pytest.approx(weighted) == hotloop("evaluate", "model", "rows.csv", "--json")
    average = average_precision_score(y, model.predict_proba(frame)[:, 1], sample_weight=counts)
    assert f"{weighted['log_loss']:.4f}" in page and f"average precision is {average:.4f}" in page

    frame.to_csv("bare.csv", index=False, header=False)
    assert hotloop("evaluate", "model", "bare.csv", "--json") == pytest.approx(weighted)
    frame.drop(columns="n").to_csv("bare.csv", index=False, header=False)
    scores = hotloop("evaluate", "model", "bare.csv", "--target", "last", "--json")
    assert scores == pytest.approx(model.evaluate(frame, y))

    frame.rename(columns={"n": "m"}).to_csv("other.csv", index=False)
    assert hotloop("evaluate", "model", "other.csv", "--weight", "m", "--json") == pytest.approx(weighted)
    assert hotloop("evaluate", "model", "other.csv", "--json") == pytest.approx(model.evaluate(frame, y))
    assert "has no column 'n', so each of its rows counts once" in hotloop.err


@pytest.mark.parametrize(
    ("scoring", "metric"),
    [
        ("roc_auc", lambda y, model, X: roc_auc_score(y, model.predict_proba(X)[:, 1])),
        (make_scorer(f1_score, pos_label="no"), lambda y, model, X: f1_score(y, model.predict(X), pos_label="no")),
        (None, lambda y, model, X: model.score(X, y)),
    ],
    ids=["name", "scorer", "score"],
)
def test_a_scorer_chooses_the_epoch(scoring, metric, native_exact_setting, tmp_path):
    labels = np.where(Y + np.random.default_rng(1).normal(0, 1, 300) > 0, "yes", "no")
    options = QUICK | {"max_iter": 12, "learning_rate_init": 0.05, **native_exact_setting.options}
    model, shown, expected = hl.MLPClassifier(scoring=scoring, **options), [], []

    def watch(epoch):
        shown.append(epoch.validation_score)
        expected.append(metric(labels[150:], model, X[150:]))

    model.fit(X[:150], labels[:150], X_val=X[150:], y_val=labels[150:], on_epoch=watch)
    assert model.validation_scores_ == shown == pytest.approx(expected, abs=1e-3)
    assert model.kept_epoch_ == np.argmax(shown) + 1
    assert metric(labels[150:], model, X[150:]) == pytest.approx(model.best_validation_score_, abs=1e-3)
    model.save(tmp_path / "model")
    assert hl.load(tmp_path / "model").validation_scores_ == shown


def test_a_scorer_chooses_each_members_epoch(native_default_setting):
    """This one is best where the error is worst, so the first epoch wins."""
    options = SMALL | {"max_iter": 5, "batch_size": 16, **native_default_setting.options}
    model = hl.EnsembleRegressor(scoring=make_scorer(mean_absolute_error), **options).fit(X, Y)
    assert [member["kept_epoch"] for member in model.members_] == [1, 1] and len(model.validation_scores_) == 5
    assert all(member["kept_epoch"] > 2 for member in hl.EnsembleRegressor(**options).fit(X, Y).members_)


@regressors
def test_progress_shows_the_figures_and_a_callback_can_prune(make, capsys):
    class Pruned(Exception):
        pass

    def prune(epoch):
        if epoch.epoch == 2:
            raise Pruned(epoch.validation_loss, epoch.validation_score)

    model = make(scoring="r2", verbose=True)
    with pytest.raises(Pruned) as caught:
        model.fit(X, Y, on_epoch=prune)
    loss, score = caught.value.args
    last = capsys.readouterr().err.splitlines()[-1]
    assert f"validation loss {loss:.4f}" in last and f"r2 {score:.4f}" in last
    assert not hasattr(model, "n_iter_")


@regressors
def test_a_run_resumes_with_its_scores_and_only_with_its_own_validation(make, tmp_path):
    data = {"X": X[:200], "y": Y[:200], "X_val": X[200:], "y_val": Y[200:], "checkpoint": tmp_path / "run"}
    whole = make(scoring="r2").fit(**data)
    make(scoring="r2").fit(**data, max_seconds=1e-9)
    for model, changed in [(make(), {}), (make(scoring="r2"), {"y_val": -Y[200:]})]:
        with pytest.raises(InputError, match="other validation data or scoring"):
            model.fit(**data | changed, resume=True)
    assert make(scoring="r2").fit(**data, resume=True).validation_scores_ == pytest.approx(whole.validation_scores_)


@pytest.mark.parametrize(
    ("settings", "arguments", "message"),
    [
        ({}, {"groups": Y, "time": Y}, "groups and time each say"),
        ({}, {"X_val": X}, "both X_val and y_val"),
        ({}, {"X_val": X[:, :2], "y_val": Y}, "X_val has 2 columns, and X has 4"),
        ({}, {"X_val": X, "y_val": Y[:5]}, "validation rows: X has 300 rows and y has 5"),
        ({}, {"groups": [1, 2]}, "X has 300 rows and groups has 2"),
        ({}, {"groups": np.ones(300)}, "groups is the same in all rows"),
        ({}, {"groups": ["a", None] * 150}, "groups needs a group in every row.*row 1"),
        ({}, {"time": ["soon", "late"] * 150}, "time needs a date or a number in every row.*row 0"),
        ({}, {"time": np.arange(300), "sample_weight": np.arange(300) < 200}, "latest .* rows .* a weight of 0"),
        ({}, {"groups": "who"}, "lacks the column 'who'"),
        ({}, {"sample_weight": "column1"}, "sample_weight needs a finite number of at least 0"),
        ({"scoring": "r3"}, {}, "nearest names are 'r2'"),
        ({"scoring": "roc_auc"}, {}, "scoring='roc_auc' cannot score"),
    ],
)
@regressors
def test_mistake(make, settings, arguments, message):
    with pytest.raises(InputError, match=message):
        make(**settings).fit(X, Y, **arguments)


def test_what_does_not_go_together_is_refused(tmp_path):
    with pytest.raises(InputError, match="X_val goes with held-out rows"):
        hl.MLPRegressor(early_stopping=False).fit(X, Y, X_val=X, y_val=Y)
    with pytest.raises(InputError, match="scoring goes with held-out rows, and partial_fit has none"):
        hl.MLPRegressor(scoring="r2").partial_fit(X, Y)
    with pytest.raises(InputError, match="leave folds out"):
        hl.EnsembleRegressor(folds=3).fit(X, Y, time=Y)
    np.save(tmp_path / "X.npy", X)
    with pytest.raises(InputError, match="groups and time need a table that fits in memory"):
        hl.MLPRegressor(memory_budget=1000).fit(np.load(tmp_path / "X.npy", mmap_mode="r"), Y, time=Y)


RANKS = """
import sys
import numpy as np
from hotloop.distributed import world
from tests.tables.held_out.test_validation import outcomes
np.savez(f"{sys.argv[1]}/{world().rank}", *outcomes())
"""


@mock.patch.object(hl.nn.Scope, "dropout", lambda _, x, rate: x)  # ranks draw other masks
def outcomes():
    """What one network and an ensemble learn from held-out rows, under each way to hold them out."""
    frame = pd.DataFrame(X, columns=list("abcd")).assign(who=np.arange(300) // 5, n=np.arange(300) % 3)
    found = []
    for model, tie in [
        (hl.MLPRegressor(loss="quantile", quantile=(0.2, 0.8), weight_decay=0.5, **QUICK), "time"),
        (hl.EnsembleRegressor(loss="gamma", scoring="r2", **SMALL), "groups"),
    ]:
        model.fit(frame, np.exp(Y), "n", **{tie: "who"})
        found += [model.predict(frame), *model.predict_interval(frame, 0.8)]
    for make in BOTH["classifier"]:
        model = make(threshold="f1", calibrate=True, scoring="roc_auc")
        model.fit(frame[:200], X[:200, :2] > 0.5, "n", X_val=frame[200:], y_val=X[200:, :2] > 0.5)
        found += [model.predict_proba(frame), model.threshold_]
    return found


def test_two_ranks_learn_what_one_does(tmp_path):
    result = python("-c", RANKS, tmp_path, ranks=2)
    assert result.returncode == 0, result.stderr
    first, second = (np.load(tmp_path / f"{rank}.npz").values() for rank in range(2))
    for alone, of_first, of_second in zip(outcomes(), first, second, strict=True):
        np.testing.assert_array_equal(of_first, of_second)
        assert_close(of_first, alone, BOUNDS["ieee"]["model"])


TRAIN = ("train", "rows.csv", "--target", "y", "--hidden", 16, "--epochs", 2, "--out", "model", "--json")


@pytest.mark.parametrize("ensemble", [(), ("--ensemble", "--members", 2)], ids=["one", "ensemble"])
@pytest.mark.parametrize("flag", ["--group", "--time"])
def test_the_commands_test_rows_are_held_out_alike(hotloop, monkeypatch, flag, ensemble):
    pd.DataFrame({"x": X[:, 0], "day": DAYS.dt.strftime("%d.%m.%Y"), "y": np.arange(300)}).to_csv(
        "rows.csv", index=False
    )
    tested = []
    monkeypatch.setattr("hotloop.tables.estimator.TableEstimator.evaluate", lambda _, X, y, w: tested.extend(y) or {})
    result = hotloop(*TRAIN, flag, "day", *ensemble)
    held, kept = DAYS[np.array(tested, int)], DAYS.drop(np.array(tested, int))
    assert 50 <= len(held) <= 70 and not set(held) & set(kept)
    assert (kept.max() < held.min()) == (flag == "--time") == (result["columns"]["day"] == "date")


@pytest.mark.parametrize("large", [(), ("--memory-budget", "4KB")], ids=["in memory", "in pieces"])
def test_the_command_takes_a_file_to_validate_on_a_scorer_and_weights(hotloop, monkeypatch, large):
    monkeypatch.setattr("hotloop.tables.large_tables._SAMPLE_ROWS", (150, 150))
    monkeypatch.setattr("hotloop.tables.large_tables._SAMPLE_CELLS", 1)
    counts = np.arange(300) % 2
    y = np.where(counts, 5 * X[:, 0], 50 - 9 * X[:, 0]).round()  # a sample has each value of the target
    frame = pd.DataFrame({"x": X[:, 0], "count": counts, "y": y})
    frame.to_csv("rows.csv", index=False)
    frame[counts == 1].drop(columns="count").to_parquet("own.parquet")
    options = "--validation", "own.parquet", "--test", "own.parquet", "--weight", "count", "--scoring", "r2"
    result = hotloop(*TRAIN, *options, "--epochs", 15, "--batch-size", 16, *large)
    assert ("read in pieces" in hotloop.err) == bool(large)
    assert result["columns"]["count"] == "ignored" and result["test"]["r2"] > 0.9
    assert f"and r2 {result['test']['r2']:.4f}" in hotloop.err
    assert "--group and --time each say" in hotloop(*TRAIN, "--group", "x", "--time", "x", status=2)
    assert "is the target" in hotloop(*TRAIN, "--group", "last", status=2)
