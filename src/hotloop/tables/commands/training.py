"""From a table file to a model file and its scores: the work of `hotloop train`."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from hotloop.backends import choose_backend
from hotloop.messages import listed
from hotloop.storage.atomic import require_own_files
from hotloop.tables.commands.choosing import checked_settings, implied_task, unlearned_numbers, with_labels
from hotloop.tables.commands.models import ENSEMBLES, NETWORKS
from hotloop.tables.commands.problem import Problem, Roles, read_problem
from hotloop.tables.copies import Copies, find_copies, rows_to_look_for
from hotloop.tables.estimator import TableEstimator
from hotloop.tables.files.csv_reader import CsvOptions
from hotloop.tables.perceptron import is_legacy_run
from hotloop.tables.predictor import Predictor
from hotloop.tables.settings import placement_of
from hotloop.tables.targets import LabelSets, Numbers
from hotloop.tables.training_rows import TrainingRows

_NOTABLE_SHARE = 0.02  # of the test rows


def train(
    data: Path,
    out: Path,
    *,
    target: str,
    test: Path | None,
    report: Path | None,
    roles: Roles,
    task: str,
    ensemble: bool,
    options: CsvOptions,
    settings: Mapping[str, Any],
    run: Mapping[str, Any],
    say: Callable[[str], None],
) -> dict[str, Any]:
    """Trains an estimator with these settings, saves it, and returns a summary. All is checked before it starts.

    `run` holds the options of its `fit`.
    """
    task = implied_task(task, settings, roles.label_separator)
    checked, numbers = checked_settings(settings, ensemble), unlearned_numbers(settings)
    backend = choose_backend(checked.device, checked.precision)
    require_own_files(
        {"--out": out, "--report": report, "--checkpoint": run["checkpoint"]}, data, test, roles.validation
    )
    if run["resume"]:
        options = replace(options, legacy=is_legacy_run(run["checkpoint"]))
    problem = read_problem(data, target, checked, options, say, task, test, roles)
    if problem.task == "regression":
        numbers.require_domain(problem.y_test[:, None], problem.X_test)
    elif isinstance(problem.written, np.ndarray):
        settings = with_labels(settings, problem.written.tolist())

    say(f"training on {backend.device} in {backend.precision}, with {len(problem.y_test):,} rows for the test")
    estimator = (ENSEMBLES if ensemble else NETWORKS)[problem.task](**settings, verbose=True)
    copies: Copies | None = None

    def look_for_copies(rows: TrainingRows) -> None:
        nonlocal copies
        copies = _copies(rows, problem) if len(problem.y_test) else None

    estimator.fit(problem.X, problem.y, on_prepared=look_for_copies, **vars(problem.about), **run)
    learned = estimator.fitted_.target
    if isinstance(learned, LabelSets) and isinstance(problem.written, LabelSets):
        learned = replace(problem.written, thresholds=learned.thresholds)
    estimator.fitted_ = replace(estimator.fitted_, target=learned, target_column=problem.target)
    decision = _decision(estimator)
    if "threshold" in settings and "pos_label" in decision:
        say(f"it predicts {listed([decision['pos_label']])} from a probability of {decision['threshold']:.4g}")
    estimator.save(out)
    say(f"saved {out}")
    caveat = _report_copies(copies, estimator, problem, say) if copies and copies.found.any() else ""
    if report:
        from hotloop.tables.report.page import write_report  # matplotlib is slow to import

        predictor = Predictor.place(estimator.fitted_, placement_of(estimator))
        write_report(report, predictor, problem, caveat)
        say(f"wrote {report}")
    columns = list(estimator.columns_.items())
    columns.insert(problem.target.position, (problem.target.name, "target"))
    return {
        "task": problem.task,
        "rows": problem.rows + problem.other_rows,
        "columns": dict(columns),
        **decision,
        "device": backend.device,
        "precision": backend.precision,
        "epochs": estimator.n_iter_,
        "kept_epoch": estimator.fitted_.history.kept_epoch,
        **({"members": kept.members, "out_of_fold": kept.out_of_fold} if (kept := estimator.fitted_.ensemble) else {}),
        "test_rows": len(problem.y_test),
        "test": estimator.evaluate(problem.X_test, problem.y_test, problem.test_weights) if len(problem.y_test) else {},
    }


def _decision(estimator: TableEstimator) -> dict[str, Any]:
    """A classifier's labels, and how it chooses among them."""
    target = estimator.fitted_.target
    if isinstance(target, Numbers):
        return {}
    labels = target.labels.tolist()
    if isinstance(target, LabelSets):
        return {"classes": labels, "threshold": list(target.thresholds)}
    if target.outputs > 1:
        return {"classes": labels}
    return {"classes": labels, "pos_label": labels[target.positive], "threshold": target.threshold or 0.5}


def _copies(rows: TrainingRows, problem: Problem) -> Copies:
    chosen = rows_to_look_for(len(problem.y_test))
    X = rows.preparation.apply(problem.X_test.take(chosen), warn=False)
    y = rows.target.encode(rows.target.read(problem.y_test[chosen]))
    return find_copies(rows.training.X, rows.training.y, X, y, chosen, rows.preparation.learned_places)


def _report_copies(copies: Copies, estimator: TableEstimator, problem: Problem, say: Callable[[str], None]) -> str:
    """Also returns the facts. In a table of few distinct values, equal rows are to be expected, and do no harm."""
    if copies.beyond_chance < _NOTABLE_SHARE:
        say(copies.in_words("test"))
        return f"{copies.in_words('test')}."
    message = f"{copies.in_words('test')}, so the test score may be too good."
    others = copies.rows[~copies.found]
    weights = None if problem.test_weights is None else problem.test_weights[others]
    if len(others) and (weights is None or weights.any()):
        with warnings.catch_warnings(action="ignore"):  # scoring all test rows gives them
            scores = estimator.evaluate(problem.X_test.take(others), problem.y_test[others], weights)
        figures = ", ".join(f"{name} {score:.4g}" for name, score in scores.items())
        message += f" The other {len(others):,} score {figures}."
    warnings.warn(f"{message} If they repeat one record, remove them, or pass other rows to --test.", stacklevel=1)
    return message
