"""From a table file to a model file and its scores: the work of `hotloop train`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from hotloop.backends import choose_backend
from hotloop.data.csv_reader import CsvOptions
from hotloop.data.splits import split_rows
from hotloop.data.table import Table, listed
from hotloop.data.table_reader import read_table, without_padding
from hotloop.data.target_column import infer_task, target_labels
from hotloop.errors import InputError, require_choice
from hotloop.models.estimators import MLPClassifier, MLPRegressor
from hotloop.models.fitted import TargetColumn
from hotloop.models.perceptron import Perceptron
from hotloop.models.settings import Settings
from hotloop.models.table_files import labelled_rows, with_width
from hotloop.models.targets import Classes
from hotloop.storage.atomic import require_writable

ESTIMATORS: dict[str, type[Perceptron]] = {"classification": MLPClassifier, "regression": MLPRegressor}
_TEST_SHARE = 0.2


@dataclass(frozen=True)
class Problem:
    """The rows of a file that have a target, parted into those to train on and those to test on."""

    task: str
    target: TargetColumn
    rows: int
    X: Table
    y: NDArray[Any]
    X_test: Table
    y_test: NDArray[Any]


def read_problem(
    data: Path,
    target: str,
    settings: Settings,
    options: CsvOptions,
    say: Callable[[str], None],
    task: str = "auto",
    test: Path | None = None,
) -> Problem:
    """With no `test` file, a fifth of the rows is held out."""
    hints = settings._hints()
    spelled = [target, *(name for name, kind in hints.kinds.items() if kind in ("category", "date"))]
    whole, how = read_table(data, options, [] if target in ("first", "last") else [target], spelled)
    whole = without_padding(whole)
    say(f"{data}: {len(whole):,} rows of {len(whole.names):,} columns ({how})")
    position = whole.position(target)
    name, table, column = whole.names[position], whole.without(position), whole.select([position])
    if not table.names:
        raise InputError(f"{data} has no column besides the target {name!r}. If it should have, pass --delimiter.")
    if position in map(whole.position, hints.kinds):
        raise InputError(f"Column {name!r} is the target, and can be neither ignored nor given a type. See --task.")

    task, classes = infer_task(column, 0, hints.missing) if task == "auto" else task, None
    if task == "classification":
        classes = Classes.learn(target_labels(column, 0, hints.missing)[1])
    labels = classes and classes.labels
    X, y = labelled_rows(table, column, hints.missing, labels, say)
    say(f"{task} of {listed([name])}" + ("" if labels is None else f" into {listed(labels.tolist())}"))
    if test is None:
        kept, held = split_rows(len(y), _TEST_SHARE, settings._seed(), classes and classes.encode(y))
        return Problem(task, TargetColumn(name, position), len(y), X.take(kept), y[kept], X.take(held), y[held])

    other, _ = read_table(test, options, whole.names if whole.named else (), [name, *spelled])
    if whole.named and other.named:
        at = other.position(name)
        other.positions([each for at, each in enumerate(whole.names) if at not in map(whole.position, hints.kinds)])
    else:
        other, at = with_width(other, len(whole.names)), position
        if len(other.names) != len(whole.names):
            raise InputError(
                f"{test} has {len(other.names):,} columns, and {data} has {len(whole.names):,}. Columns are matched by "
                "position unless both files have a header."
            )
    X_test, y_test = labelled_rows(other.without(at), other.select([at]), hints.missing, labels, say)
    return Problem(task, TargetColumn(name, position), len(y), X, y, X_test, y_test)


def train(
    data: Path,
    out: Path,
    *,
    target: str,
    test: Path | None,
    task: str,
    options: CsvOptions,
    settings: Mapping[str, Any],
    say: Callable[[str], None],
) -> dict[str, Any]:
    """Trains an estimator with these settings, saves it, and returns a summary. All is checked before it starts."""
    require_choice("--task", task, ("auto", *ESTIMATORS))
    checked = Settings(**settings)
    checked._check_settings()
    backend = choose_backend(**checked._placement())
    require_writable(out, data, test)
    problem = read_problem(data, target, checked, options, say, task, test)

    say(f"training on {backend.device} in {backend.precision}, with {len(problem.y_test):,} rows for the test")
    estimator = ESTIMATORS[problem.task](**settings, verbose=True).fit(problem.X, problem.y)
    estimator._adopt(replace(estimator._model(), target_column=problem.target))
    estimator.save(out)
    say(f"saved {out}")
    columns = list(estimator.columns_.items())
    columns.insert(problem.target.position, (problem.target.name, "target"))
    return {
        "task": problem.task,
        "rows": problem.rows,
        "columns": dict(columns),
        **({"classes": estimator.classes_.tolist()} if problem.task == "classification" else {}),
        "device": backend.device,
        "precision": backend.precision,
        "epochs": estimator.n_iter_,
        "test_rows": len(problem.y_test),
        "test": estimator.evaluate(problem.X_test, problem.y_test) if len(problem.y_test) else {},
    }
