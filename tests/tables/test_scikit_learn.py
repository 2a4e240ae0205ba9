"""The estimators as parts of scikit-learn."""

import inspect
import pickle

import numpy as np
import pytest
import scipy.sparse
from sklearn import neural_network
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import hotloop as hl
from tests.support.tables import QUICK, customers, numbers

ESTIMATORS = [hl.MLPClassifier, hl.MLPRegressor]
NOT_ROW_FOR_ROW = {
    f"check_sample_weight_equivalence_on_{kind}_data": "repeated rows fall into other batches"
    for kind in ("dense", "sparse")
}


@pytest.mark.filterwarnings("ignore:X holds what training did not")
@pytest.mark.parametrize(
    "estimator",
    [
        *(kind((32,), max_iter=8, learning_rate_init=0.02) for kind in ESTIMATORS),
        *(
            kind(members=2, hidden_layer_sizes=32, max_iter=10, batch_size=64)
            for kind in (hl.EnsembleClassifier, hl.EnsembleRegressor)
        ),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_all_of_its_checks(estimator):
    results = check_estimator(estimator, expected_failed_checks=NOT_ROW_FOR_ROW, on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 45


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_a_weight_counts_as_repeats_in_full_batch_gradients(kind):
    (X, y), repeats = numbers(30), np.arange(30) % 4
    y = y > 0 if kind is hl.MLPClassifier else y
    options = QUICK | {"plain": True, "solver": "sgd", "learning_rate_init": 0.3, "alpha": 0, "batch_size": 64}
    weighted = kind(**options).fit(X, y, sample_weight=repeats)
    repeated = kind(**options).fit(X.repeat(repeats, 0), y.repeat(repeats))
    for ours, theirs in zip(weighted.coefs_, repeated.coefs_, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)
    assert not np.allclose(weighted.coefs_[0], kind(**options).fit(X, y).coefs_[0], atol=1e-3)


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_every_parameter_of_its_mlp_is_taken(kind):
    theirs = getattr(neural_network, kind.__name__)().get_params()
    assert theirs.keys() <= inspect.signature(kind).parameters.keys()
    X, y = numbers()
    assert kind(**theirs | {"max_iter": 2}).fit(X, y > 0).n_iter_ == 2


@pytest.mark.parametrize(
    ("setting", "advice"),
    [
        ({"solver": "lbfgs"}, "solver='adam'"),
        ({"learning_rate": "adaptive"}, "learning_rate='cosine'"),
        ({"power_t": 0.25}, "learning_rate='cosine'"),
        ({"max_fun": 100}, "max_iter"),
    ],
)
def test_a_parameter_with_no_meaning_here_says_what_to_use(setting, advice):
    with pytest.raises(hl.HotloopError, match=f"no meaning in hotloop.*{advice}"):
        hl.MLPRegressor(**setting).fit(*numbers())


def test_a_search_over_a_pipeline_finds_the_better_rate():
    pipeline = make_pipeline(StandardScaler(), hl.MLPRegressor(**QUICK))
    search = GridSearchCV(pipeline, {"mlpregressor__learning_rate_init": [1e-6, 3e-2]}, cv=2).fit(*numbers())
    assert search.best_params_ == {"mlpregressor__learning_rate_init": 3e-2}


def test_a_search_over_one_shape_needs_only_the_first_fits_kernels(cuda_setting, monkeypatch):
    gpu, asked = type(cuda_setting.backend().gpu), set()
    original = gpu.compile

    def recording(self, kernels, *others):
        asked.update(kernels := list(kernels))
        original(self, kernels, *others)

    monkeypatch.setattr(gpu, "compile", recording)
    (X, y), estimator = numbers(31, 2), hl.MLPRegressor((8,), max_iter=1, plain=True, **cuda_setting.options)
    estimator.fit(X[16:], y[16:]).predict(X[:16])
    first = set(asked)
    grid = [{"alpha": [0.1], "learning_rate_init": [0.01]}]
    GridSearchCV(estimator, grid, cv=2, refit=False, error_score="raise").fit(X, y)
    assert first and asked == first


def test_pickle_keeps_the_preparation():
    X, y, _ = customers()
    model = hl.MLPClassifier(**QUICK).fit(X, y)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict_proba(X), model.predict_proba(X))


def test_a_sparse_matrix_gives_the_model_of_a_dense_one_if_that_fits():
    X, y, _ = customers()
    sparse, dense = (
        make_pipeline(OneHotEncoder(sparse_output=flag), hl.MLPClassifier(**QUICK)).fit(X[["city"]], y)
        for flag in (True, False)
    )
    np.testing.assert_array_equal(sparse.predict_proba(X[["city"]]), dense.predict_proba(X[["city"]]))
    with pytest.raises(hl.HotloopError, match=r"sparse, and would take 8,000,000\.0 GB"):
        hl.MLPClassifier().fit(scipy.sparse.coo_array((10**6, 10**9)), np.arange(10**6) % 2)


def test_an_attribute_with_no_meaning_here_says_what_to_use():
    model = hl.MLPRegressor(**QUICK).fit(*numbers())
    assert model.best_loss_ == min(model.loss_curve_)
    for name in ("validation_scores_", "best_validation_score_"):
        with pytest.raises(AttributeError, match="Use validation_loss_curve_"):
            getattr(model, name)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_n_iter_counts_the_epochs_of_the_last_call_as_theirs_does(tmp_path):
    X, y = numbers()

    def counts(model):
        first, second = model.fit(X, y).n_iter_, model.set_params(max_iter=5).fit(X, y).n_iter_
        return first, second, model.partial_fit(X, y).n_iter_, len(model.loss_curve_)

    options = {"hidden_layer_sizes": (4,), "max_iter": 3, "warm_start": True, "random_state": 0}
    model = hl.MLPRegressor(**options)
    assert counts(model) == counts(neural_network.MLPRegressor(**options)) == (3, 5, 1, 9)
    model.save(tmp_path / "model")
    assert hl.load(tmp_path / "model").n_iter_ == 1
