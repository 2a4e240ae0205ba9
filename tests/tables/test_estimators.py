"""What the estimators learn, keep and refuse."""

import numpy as np
import pytest

import hotloop as hl
from hotloop.tables.recipe import choose_recipe
from tests.support.tables import KINDS, QUICK, customers, numbers


def test_the_defaults_learn_xor():
    X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
    assert hl.MLPClassifier(random_state=0).fit(X, y).predict(X).tolist() == y


def test_the_defaults_learn_from_a_frame():
    (X, y, _), (X_test, y_test, _) = customers(), customers(seed=1)
    model = hl.MLPClassifier(random_state=0, max_iter=30).fit(X, y)
    assert model.columns_ == KINDS
    assert model.evaluate(X_test, y_test)["accuracy"] > 0.88


def test_every_backend_trains_the_same_model_of_a_frame(default_setting):
    X, _, y = customers(32)
    options = QUICK | {"max_iter": 2, "learning_rate_init": 0.02}
    here = hl.MLPRegressor(**options, **default_setting.options).fit(X, y).predict(X)
    on_cpu = hl.MLPRegressor(**options).fit(X, y).predict(X)
    assert np.linalg.norm(here - on_cpu) < 0.05 * np.linalg.norm(on_cpu - on_cpu.mean())


def test_plain_is_dense_layers_and_adam_on_standardized_numbers():
    X, y = numbers()
    model = hl.MLPClassifier((8, 8), plain=True, alpha=0, batch_size=50, max_iter=4, random_state=3).fit(X, y > 0)
    layers = [hl.nn.Dense(8, "relu"), hl.nn.Dropout(0)] * 2
    trainer = hl.Trainer(hl.nn.Sequential(*layers, hl.nn.Dense(1)), "binary_cross_entropy", batch_size=50, seed=3)
    trainer.fit(standardized := (X - X.mean(0)) / X.std(0), y > 0, 4)
    np.testing.assert_allclose(model.predict_proba(X)[:, 1:], trainer.predict_proba(standardized), atol=1e-6)


@pytest.mark.parametrize(("rows", "batch_size"), [(50, 1024), (65, 64)])
def test_the_loss_is_the_mean_over_every_row(rows, batch_size):
    X, y = numbers(rows)
    model = hl.MLPClassifier(**QUICK, plain=True, batch_size=batch_size, learning_rate_init=1e-12).fit(X, y > 0)
    assert model.loss_ == pytest.approx(model.evaluate(X, y > 0)["log_loss"], rel=1e-5)


@pytest.mark.parametrize("width", [1, 100, 1025])
def test_any_width_is_as_correct_in_a_large_batch_as_in_float64(width):
    X, y = numbers(300, width)
    model = hl.MLPRegressor((width,), max_iter=1, random_state=0).fit(X[:40], y[:40])
    np.testing.assert_allclose(model.predict(X)[:20], model.predict(X[:20]), atol=1e-4)


@pytest.mark.filterwarnings("ignore:A column-vector y")
@pytest.mark.parametrize("kind", [hl.MLPClassifier, hl.MLPRegressor])
def test_the_type_and_shape_of_the_input_do_not_matter(kind):
    X = numbers(40)[0] > 0
    y, frozen = X[:, 0] ^ X[:, 1], np.asfortranarray(X, np.float32)
    frozen.flags.writeable = False
    forms = [
        (X, y),
        (X.astype(int), y[:, None]),
        (X.astype(float), y.astype(float)),
        (frozen, y),
        (X.tolist(), list(y)),
    ]
    first, *others = (kind(**QUICK).fit(*form).coefs_[0] for form in forms)
    assert all((first == other).all() for other in others)


@pytest.mark.parametrize(
    ("X", "y", "cause"),
    [
        (np.empty((0, 2)), [], "no rows"),
        ([[1], [2]], ["a", "a"], "one class, 'a'"),
        ([[1], [2], [3]], [0, 1], "X has 3 rows and y has 2"),
        ([[1, 2], [3, 4], [5, np.inf]], [0, 1, 0], "inf at row 2, column 1"),
        ([[1], [2]], [0.5, 1], "MLPRegressor predicts numbers"),
        ([[1], [2], [3]], ["a", None, "b"], "None at row 1"),
        ([[1], [2], [3]], ["a", np.nan, "b"], "a label in every row, got nan at row 1"),
        ([[1], [2]], np.array([1, 0.5], object), "MLPRegressor predicts numbers"),
        ([[1], [2]], [[0, 2], [1, 0]], "zeros and ones for each label"),
        ({"size": [1, 2], "city": "Oslo"}, [0, 1], "'size' has 2 values, and 'city' has no list"),
        ({"size": {0: 1, 1: 2}}, [0, 1], "got a dict for 'size'"),
        ([{"size": 1}, [2]], [0, 1], "got list at row 1"),
        (iter([[1], [2]]), [0, 1], "got list_iterator. Make a DataFrame"),
        (np.ones((70_000, 1)), np.arange(70_000), "limit is 65,536 classes"),
    ],
)
def test_bad_data_is_named(X, y, cause):
    with pytest.raises(hl.HotloopError, match=cause):
        hl.MLPClassifier().fit(X, y)


@pytest.mark.parametrize(
    "setting",
    [
        {"hidden_layer_sizes": (64, 0)},
        {"dropout": 1},
        {"max_iter": 0},
        {"column_types": {0: "words"}},
        {"class_weight": {"yes": 2}},
        {"date_order": "year"},
    ],
)
def test_a_bad_setting_is_named(setting):
    with pytest.raises(hl.HotloopError, match=next(iter(setting))):
        hl.MLPClassifier(**setting).fit([[1], [2]], [0, 1])


@pytest.fixture(scope="module")
def fitted():
    X, y, _ = customers()
    return hl.MLPClassifier(**QUICK, class_weight={"no": 2}, column_types={1: "number"}).fit(X, y), X


def test_what_is_new_at_prediction_gets_one_warning(fitted):
    model, X = fitted
    with pytest.warns(UserWarning, match="'size' has a missing value; column 'city' has 'Lima'") as caught:
        assert np.isfinite(model.predict_proba(X.assign(city="Lima", size=np.nan))).all()
    assert len(caught) == 1


def test_columns_are_matched_by_name(fitted):
    model, X = fitted
    shuffled = X.iloc[:, ::-1].assign(extra=1).drop(columns="id")
    np.testing.assert_array_equal(model.predict_proba(shuffled), model.predict_proba(X))
    with pytest.raises(hl.HotloopError, match="lacks the column 'price'"):
        model.predict(X.drop(columns="price"))


def test_the_attributes_that_describe_the_network(fitted):
    X, y = numbers(30)
    models = fitted[0], hl.MLPClassifier(**QUICK).fit(X, np.arange(30) % 3), hl.MLPRegressor(**QUICK).fit(X, y)
    described = [(model.n_layers_, model.n_outputs_, model.out_activation_) for model in models]
    assert described == [(3, 1, "logistic"), (3, 3, "softmax"), (3, 1, "identity")]


@pytest.mark.parametrize("kind", ["datetime64[D]", "timedelta64[D]"])
def test_times_are_not_taken_for_a_numeric_target(kind):
    with pytest.raises(hl.HotloopError, match=kind[:-3]):
        hl.MLPRegressor().fit([[1], [2]], np.array([1, "NaT"], kind))


def test_a_saved_model_comes_back_whole(fitted, tmp_path):
    model, X = fitted
    model.save(tmp_path / "model")
    loaded = hl.load(tmp_path / "model")
    assert (loaded.get_params(), loaded.loss_curve_) == (model.get_params(), model.loss_curve_)
    np.testing.assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))


def test_logits_of_7_8_and_9_give_three_probabilities(default_setting):
    X = [[-1], [0], [1]]
    model = hl.MLPClassifier((), plain=True, max_iter=1, **default_setting.options).fit(X, [0, 1, 1])
    model.coefs_[0][:], model.intercepts_[0][:] = (2 / 3) ** 0.5, 8
    model._running = None
    np.testing.assert_allclose(model.predict_proba(X)[:, 0], 1 / (1 + np.exp([7, 8, 9])), rtol=0.02)


@pytest.mark.parametrize(("patience", "reaches_the_limit"), [(np.inf, True), (3, False)])
def test_early_stopping_keeps_the_best_epoch(patience, reaches_the_limit):
    X, noise = numbers(200)[0], np.random.default_rng(1).standard_normal(200)
    options = {"learning_rate": "constant", "learning_rate_init": 0.01, "random_state": 0, "dropout": 0}
    model = hl.MLPRegressor((32,), max_iter=25, n_iter_no_change=patience, **options).fit(X, noise)
    assert (model.n_iter_ == 25) == reaches_the_limit
    assert model.kept_epoch_ == np.argmin(model.validation_loss_curve_) + 1 < model.n_iter_
    shorter = hl.MLPRegressor((32,), max_iter=model.kept_epoch_, n_iter_no_change=np.inf, **options).fit(X, noise)
    np.testing.assert_array_equal(model.predict(X), shorter.predict(X))


def test_class_weights_are_sample_weights():
    X, y = numbers()
    y = y > 0.5
    balanced = hl.MLPClassifier(**QUICK, class_weight="balanced").fit(X, y)
    weighted = hl.MLPClassifier(**QUICK).fit(X, y, sample_weight=1 / np.where(y, y.sum(), (~y).sum()))
    np.testing.assert_allclose(balanced.predict_proba(X), weighted.predict_proba(X), atol=1e-5)


def test_warm_starts_and_partial_fits_add_up_to_one_fit():
    X, y = numbers()
    whole = hl.MLPRegressor(**QUICK, learning_rate="constant").fit(X, y)
    warm, partial = hl.MLPRegressor(**QUICK | {"max_iter": 1}, warm_start=True), hl.MLPRegressor(**QUICK)
    for _ in range(3):
        warm.fit(X, y)
        partial.partial_fit(X, y)
    assert warm.loss_curve_ == partial.loss_curve_ == whole.loss_curve_
    with pytest.raises(hl.HotloopError, match="hidden_layer_sizes"):
        warm.set_params(hidden_layer_sizes=(5,)).fit(X, y)


def test_partial_fit_meets_the_classes_one_by_one():
    X, y = numbers()
    labels, model = np.where(y > 0, "up", "down"), hl.MLPClassifier(**QUICK, learning_rate_init=0.01)
    model.partial_fit(X[y > 0], labels[y > 0], classes=["up", "down"])
    for rows in np.tile(np.arange(120).reshape(3, 40), (15, 1)):
        model.partial_fit(X[rows], labels[rows])
    assert model.score(X, labels) > 0.9


def test_several_targets_of_unlike_scales():
    X, y = numbers(300)
    Y = np.c_[y * 1e6 + 5e7, X[:, 1] * 1e-4]
    model = hl.MLPRegressor((32,), max_iter=40, learning_rate_init=0.01, random_state=0).fit(X, Y)
    assert model.predict(X).shape == Y.shape
    assert model.evaluate(X, Y)["r2"] > 0.9


def test_a_fit_that_diverges_says_so_and_leaves_the_earlier_model():
    X, y = numbers()
    model = hl.MLPRegressor(**QUICK).fit(X, y)
    before = model.predict(X)
    with pytest.raises(hl.HotloopError, match="learning rate"):
        model.set_params(solver="sgd", learning_rate_init=1e12).fit(X, y)
    np.testing.assert_array_equal(model.predict(X), before)


@pytest.mark.gpu
def test_a_gpu_array_gives_the_model_of_a_host_array():
    import cupy

    X, y = numbers(400)
    X[::9, 1] = np.nan
    X[::7, 2] = -9999
    options = QUICK | {"device": "cuda", "precision": "fp32-strict"}
    resident = hl.MLPRegressor(**options).fit(cupy.asarray(X), cupy.asarray(y))
    expected = hl.MLPRegressor(**options).fit(X, y).predict(X)
    np.testing.assert_allclose(resident.predict(cupy.asarray(X)), expected, atol=1e-3)
    with pytest.warns(UserWarning, match="far outside"):
        resident.predict(cupy.asarray(X + 1000))


@pytest.mark.parametrize(("options", "decay"), [({}, 7 / 8), ({"plain": True}, None), ({"warm_start": True}, None)])
def test_a_network_that_validates_predicts_with_its_averaged_weights(options, decay):
    (X, y), seen = numbers(1200), []
    model = hl.MLPRegressor(**QUICK | {"max_iter": 8}, **options, device="cpu").fit(X, y, on_prepared=seen.append)
    recipe = choose_recipe(model, seen[0])
    trainer = hl.Trainer(
        recipe.network, recipe.loss, recipe.optimizer, batch_size=64, average=decay, seed=0, device="cpu"
    )
    trainer.fit(*seen[0].training[:2], epochs=8)
    assert model.kept_epoch_ == 8
    np.testing.assert_allclose(model.coefs_[-1], list(trainer.parameters().values())[-2], atol=1e-6)
