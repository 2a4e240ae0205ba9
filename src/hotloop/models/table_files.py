"""From CSV files to a model file, predictions and metrics: the work of `train`, `predict` and `evaluate`."""

import gzip
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from hotloop.backends import choose_backend
from hotloop.data.csv_reader import CsvFile, TextColumn
from hotloop.data.csv_targets import infer_task, known_labels, target_labels, target_numbers
from hotloop.data.csv_writer import write_csv
from hotloop.data.frames import listed, positions_of
from hotloop.data.splits import split_rows
from hotloop.errors import InputError, require_choice
from hotloop.models.estimators import MLPClassifier, MLPRegressor
from hotloop.models.fitted import Layout
from hotloop.models.loading import load
from hotloop.models.perceptron import Perceptron
from hotloop.models.settings import Settings
from hotloop.models.targets import Classes
from hotloop.storage.atomic import replacing, require_writable

_ESTIMATORS: dict[str, type[Perceptron]] = {"classification": MLPClassifier, "regression": MLPRegressor}
_TEST_SHARE = 0.2


def train(
    data: Path,
    out: Path,
    *,
    target: str,
    test: Path | None,
    ignore: Sequence[str],
    task: str,
    header: bool | None,
    settings: Mapping[str, Any],
    say: Callable[[str], None],
) -> dict[str, Any]:
    """Trains an estimator with these settings, saves it, and returns a summary. All is checked before it starts."""
    require_choice("--task", task, ("auto", *_ESTIMATORS))
    checked = Settings(**settings)
    checked._check_settings()
    backend = choose_backend(**checked._placement())
    require_writable(out, data, test)
    file = CsvFile(data, header, expected=[] if target in ("first", "last") else [target])
    layout = _choose_columns(file, target, ignore)
    names = tuple(layout.features) if file.has_header else None
    test_file = CsvFile(test, header, expected=names or ()) if test else None

    X, column = _read_labelled(file, layout, names, len(layout.features))
    task = infer_task(file, column) if task == "auto" else task
    classes = codes = None
    if task == "classification":
        labels, codes = target_labels(file, column), column.codes
        y, classes = labels[codes], Classes.learn(labels).labels
    else:
        y = target_numbers(file, column)
    rows = len(y)
    if test_file:
        X_test, test_column = _read_labelled(test_file, layout, names, X.shape[1])
        y_test = _targets(test_file, test_column, classes)
    else:
        kept, held = split_rows(rows, _TEST_SHARE, checked._seed(), codes)
        X, y, X_test, y_test = X[kept], y[kept], X[held], y[held]

    say(f"{data}: {rows:,} rows of {X.shape[1]:,} numbers, with {'a' if file.has_header else 'no'} header")
    say(f"{task} of {layout.target!r}" + ("" if classes is None else f" into {listed(classes.tolist())}"))
    say(f"training on {backend.device} in {backend.precision}, with {len(y_test):,} rows for the test")
    estimator = _ESTIMATORS[task](**settings, verbose=True).fit(X, y)
    estimator._adopt(replace(estimator._model(), names=names, layout=layout))
    estimator.save(out)
    roles = dict.fromkeys(layout.columns, "ignored") | dict.fromkeys(layout.features, "number")
    return {
        "task": task,
        "rows": rows,
        "columns": roles | {layout.target: "target"},
        **({} if classes is None else {"classes": classes.tolist()}),
        "device": backend.device,
        "precision": backend.precision,
        "epochs": estimator.n_iter_,
        "test_rows": len(y_test),
        "test": estimator.evaluate(X_test, y_test) if len(y_test) else {},
    }


def predict(model: Path, data: Path, out: Path, *, header: bool | None, device: str, precision: str) -> int:
    """Writes a row of `out` for each row of `data`, and returns their number."""
    require_writable(out, model, data)
    estimator = _load_estimator(model, device, precision)
    fitted = estimator._model()
    file = CsvFile(data, header, expected=fitted.names or ())
    X, _ = file.read(_feature_positions(file, fitted.layout, fitted.names, fitted.width, target=None))
    outputs = estimator._outputs(X)
    predictions = fitted.target.decode(outputs)
    if predictions.ndim == 1:
        columns = {"prediction": predictions}
    else:
        columns = {f"prediction_{number}": values for number, values in enumerate(predictions.T, 1)}
    if isinstance(fitted.target, Classes):
        names = (f"probability_{label}" for label in fitted.target.labels.tolist())
        columns |= dict(zip(names, fitted.target.probabilities(outputs).T, strict=True))
    opener: Callable[..., Any] = gzip.open if out.suffix == ".gz" else open
    with replacing(out) as draft, opener(draft, "wt", encoding="utf-8", newline="") as stream:
        write_csv(stream, columns)
    return len(X)


def evaluate(
    model: Path, data: Path, *, target: str | None, header: bool | None, device: str, precision: str
) -> dict[str, float]:
    estimator = _load_estimator(model, device, precision)
    fitted = estimator._model()
    file = CsvFile(data, header, expected=fitted.names or ())
    X, column = _read_labelled(file, fitted.layout, fitted.names, fitted.width, target)
    return estimator.evaluate(X, _targets(file, column, getattr(estimator, "classes_", None)))


def _load_estimator(path: Path, device: str, precision: str) -> Perceptron:
    model = load(path, device=device, precision=precision)
    if not isinstance(model, Perceptron):
        raise InputError(f"{path} holds a {type(model).__name__}, not a table model. Open it with hl.load in Python.")
    return model


def _choose_columns(file: CsvFile, target: str, ignore: Sequence[str]) -> Layout:
    target_name, ignored = file.names[file.position(target)], {file.names[file.position(name)] for name in ignore}
    if target_name in ignored:
        raise InputError(f"Column {target_name!r} cannot be both the target and ignored.")
    features = [name for name in file.names if name != target_name and name not in ignored]
    if not features:
        raise InputError(
            f"{file.path} has no column to learn from besides the target {target_name!r}. "
            "Columns are separated by commas, semicolons, tabs or bars."
        )
    return Layout(file.names, features, target_name)


def _targets(file: CsvFile, column: TextColumn, classes: NDArray[Any] | None) -> NDArray[Any]:
    return target_numbers(file, column) if classes is None else known_labels(file, column, classes)


def _read_labelled(
    file: CsvFile, layout: Layout | None, names: Sequence[str] | None, width: int, target: str | None = None
) -> tuple[NDArray[np.float64], TextColumn]:
    """The features and the target: the column `target`, or else the one that the layout names."""
    if target is not None:
        position = file.position(target)
    elif layout is None:
        raise InputError("This model was not trained from a file, so pass --target to say which column to score on.")
    elif names and file.has_header:
        position = positions_of([layout.target], file.names, file.path)[0]
    elif len(file.names) == len(layout.columns):
        position = layout.columns.index(layout.target)
    else:
        raise InputError(
            f"{file.path} has {len(file.names):,} columns, and the training file had {len(layout.columns):,} with its "
            "target. Columns are matched by position unless both files have a header."
        )
    X, column = file.read(_feature_positions(file, layout, names, width, position), position)
    return X, cast(TextColumn, column)


def _feature_positions(
    file: CsvFile, layout: Layout | None, names: Sequence[str] | None, width: int, target: int | None
) -> list[int]:
    """By name if both sides have names. If not, the file has the training file's columns, or just the features."""
    if names and file.has_header:
        return positions_of(names, file.names, file.path)
    positions = [position for position in range(len(file.names)) if position != target]
    if len(positions) == width:
        return positions
    if layout:
        for columns in ([name for name in layout.columns if name != layout.target], layout.columns):
            if len(columns) == len(positions):
                return [positions[index] for index in positions_of(layout.features, columns, file.path)]
    trained = f" of the {len(layout.columns):,} in its training file" if layout else ""
    raise InputError(
        f"{file.path} has {len(file.names):,} columns, and the model reads {width:,}{trained}. "
        "Columns are matched by position unless both the model and the file name them."
    )
