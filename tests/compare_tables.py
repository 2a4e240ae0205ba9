"""Scores the estimators' defaults beside scikit-learn's MLP and gradient boosting, on the same splits and columns.

python -m tests.compare_tables FOLDER_WITH_THE_FILES
"""

import sys
import time
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
from sklearn import ensemble, metrics, neural_network
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from hotloop.tables.columns.preparation import Preparation
from hotloop.tables.commands.models import NETWORKS
from hotloop.tables.commands.problem import read_problem
from hotloop.tables.files.csv_reader import CsvOptions
from hotloop.tables.settings import Settings, hints_of

# Each file's target, metric and extra marks for a missing value.
TABLES = {
    "adult-train.csv": ("last", "accuracy", None),
    "bank-additional.csv": ("conversion", "auc", None),
    "titanic_train.csv": ("Survived", "accuracy", None),
    "penguins_raw.csv": ("Species", "accuracy", None),
    "breast-cancer-wisconsin.data": ("last", "accuracy", None),
    "ecoli.data": ("last", "accuracy", None),
    "airfoil_self_noise.csv": ("scaled_sound_pressure_level", "r2", None),
    "california_housing.csv": ("median_house_value", "r2", None),
    "AirQualityUCI.csv": ("CO(GT)", "r2", ["-200"]),
    "SeoulBikeData.csv": ("Rented Bike Count", "r2", None),
}
SEEDS = (0, 1, 2)


def split(path, seed):
    target, _, missing = TABLES[path.name]
    settings = Settings(random_state=seed, missing_values=missing)
    return read_problem(path, target, settings, CsvOptions(), say=lambda message: None), settings


def own_score(problem, settings, metric):
    estimator = NETWORKS[problem.task](**vars(settings)).fit(problem.X, problem.y)
    return estimator.evaluate(problem.X_test, problem.y_test)[metric]


def peer_scores(problem, settings, metric):
    """Of the MLP without and with early stopping, and of boosting. They get hotloop's columns and parts of dates."""
    preparation = Preparation.learn(problem.X, problem.X, hints_of(settings), None, robust=False)
    preparation = replace(preparation, scaler=replace(preparation.scaler, bounds=None))  # wild cells stay as they are
    X, X_test = (preparation.apply(table, warn=False) for table in (problem.X, problem.X_test))
    count, seed = len(preparation.sources), {"random_state": settings.random_state}
    for matrix in (X, X_test):
        for flag, number in enumerate(preparation.flags, count):
            matrix[matrix[:, flag] == 1, number] = np.nan
    codes = list(range(count + len(preparation.flags), preparation.width))
    columns = make_column_transformer(
        (make_pipeline(SimpleImputer(strategy="median"), StandardScaler()), list(range(count))),
        (OneHotEncoder(handle_unknown="ignore", sparse_output=False), codes),
    )
    options = [{"max_iter": 300, "early_stopping": stops, **seed} for stops in (False, True)]
    if metric == "r2":
        networks = [neural_network.MLPRegressor(**each) for each in options]
        networks = [TransformedTargetRegressor(network, transformer=StandardScaler()) for network in networks]
        boosting, y, y_test = ensemble.HistGradientBoostingRegressor, problem.y, problem.y_test
    else:
        networks = [neural_network.MLPClassifier(**each) for each in options]
        boosting, classes = ensemble.HistGradientBoostingClassifier, np.unique(problem.y)
        y, y_test = np.searchsorted(classes, problem.y), np.searchsorted(classes, problem.y_test)
    models = [*(make_pipeline(columns, x) for x in networks), boosting(categorical_features=codes or None, **seed)]
    scorer = metrics.get_scorer(metric.replace("auc", "roc_auc"))
    return [scorer(model.fit(X, y), X_test, y_test) for model in models]


def main(folder):
    warnings.simplefilter("ignore")
    print("| File | Metric | hotloop | MLP | MLP, early stopping | Boosting | CPU seconds a fit |")
    print("| --- " * 7 + "|")
    gains, gaps = [], []
    for name, (_, metric, _) in TABLES.items():
        splits = [split(folder / name, seed) for seed in SEEDS]
        began = time.process_time()
        own = np.mean([own_score(*each, metric) for each in splits])
        seconds = (time.process_time() - began) / len(SEEDS)
        *networks, boosting = np.mean([peer_scores(*each, metric) for each in splits], axis=0)
        scores = " | ".join(f"{score:.3f}" for score in (own, *networks, boosting))
        print(f"| `{name}` | {metric} | {scores} | {seconds:.1f} |", flush=True)
        if metric == "r2" or name.startswith("adult"):
            gains.append(own - max(networks))
            gaps.append(boosting - max(networks))
    print(f"\nOf the better MLP's gap to boosting on adult and the regressions, closed: {sum(gains) / sum(gaps):.0%}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
