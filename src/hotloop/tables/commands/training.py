"""From a table file to a model file and its scores: the work of `hotloop train`."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from hotloop.backends import choose_backend
from hotloop.engine.training.checkpoint import open_checkpoint
from hotloop.errors import InputError, require_choice
from hotloop.storage.atomic import require_writable
from hotloop.tables.commands.problem import read_problem
from hotloop.tables.estimators import MLPClassifier, MLPRegressor
from hotloop.tables.files.csv_reader import CsvOptions
from hotloop.tables.perceptron import Perceptron
from hotloop.tables.predictor import Predictor
from hotloop.tables.settings import Settings, check_settings, placement_of

ESTIMATORS: dict[str, type[Perceptron]] = {"classification": MLPClassifier, "regression": MLPRegressor}


def train(
    data: Path,
    out: Path,
    *,
    target: str,
    test: Path | None,
    report: Path | None,
    task: str,
    options: CsvOptions,
    settings: Mapping[str, Any],
    run: Mapping[str, Any],
    say: Callable[[str], None],
) -> dict[str, Any]:
    """Trains an estimator with these settings, saves it, and returns a summary. All is checked before it starts.

    `run` holds the options of its `fit`.
    """
    require_choice("--task", task, ("auto", *ESTIMATORS))
    checked = Settings(**settings)
    check_settings(checked)
    backend = choose_backend(checked.device, checked.precision)
    written = [path for path in (out, report, run["checkpoint"]) if path]
    if len({path.resolve() for path in written}) < len(written):
        raise InputError("--out, --report and --checkpoint must each name a file of its own.")
    for path in written:
        require_writable(path, data, test)
    if run["resume"]:
        open_checkpoint(run["checkpoint"])
    problem = read_problem(data, target, checked, options, say, task, test)

    say(f"training on {backend.device} in {backend.precision}, with {len(problem.y_test):,} rows for the test")
    estimator = ESTIMATORS[problem.task](**settings, verbose=True).fit(problem.X, problem.y, **run)
    estimator.fitted_ = replace(estimator.fitted_, target_column=problem.target)
    estimator.save(out)
    say(f"saved {out}")
    if report:
        from hotloop.tables.report.page import write_report  # matplotlib is slow to import

        predictor = Predictor.place(estimator.fitted_, placement_of(estimator))
        write_report(report, predictor, problem)
        say(f"wrote {report}")
    columns = list(estimator.columns_.items())
    columns.insert(problem.target.position, (problem.target.name, "target"))
    return {
        "task": problem.task,
        "rows": problem.rows + problem.other_rows,
        "columns": dict(columns),
        **({"classes": estimator.classes_.tolist()} if problem.task == "classification" else {}),
        "device": backend.device,
        "precision": backend.precision,
        "epochs": estimator.n_iter_,
        "kept_epoch": estimator.kept_epoch_,
        "test_rows": len(problem.y_test),
        "test": estimator.evaluate(problem.X_test, problem.y_test) if len(problem.y_test) else {},
    }
