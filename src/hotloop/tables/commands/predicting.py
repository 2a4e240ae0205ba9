"""A table model and a file: matching their columns, and the work of `predict` and `evaluate`."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from hotloop.errors import InputError
from hotloop.loading import load_with
from hotloop.messages import counted
from hotloop.scoring.classes import Classes
from hotloop.tables.columns.column import Column, Series
from hotloop.tables.columns.date import DateColumn
from hotloop.tables.columns.marked import keeping_advice
from hotloop.tables.columns.notation import Notation
from hotloop.tables.columns.number import NumberColumn
from hotloop.tables.columns.registry import SPELLED
from hotloop.tables.commands.label_cells import label_set_rows
from hotloop.tables.commands.models import BY_KIND
from hotloop.tables.estimator import TableEstimator
from hotloop.tables.explaining.explainer import Explainer
from hotloop.tables.explaining.reasons import main_reasons
from hotloop.tables.files.csv_reader import CsvOptions
from hotloop.tables.files.kept_columns import KeptColumns
from hotloop.tables.files.padding import without_padding
from hotloop.tables.files.pieces import TableFile
from hotloop.tables.files.reader import read_table
from hotloop.tables.files.target_column import read_labels, target_labels, target_numbers
from hotloop.tables.files.writer import write_predictions
from hotloop.tables.fitted import Fitted
from hotloop.tables.held_out.arguments import counterpart
from hotloop.tables.large_tables import warning_once_a_column
from hotloop.tables.predictor import Predictor
from hotloop.tables.settings import placement_of
from hotloop.tables.table import Table
from hotloop.tables.targets import LabelSets, Numbers
from hotloop.tables.targets.numbers import headed

Written: TypeAlias = NDArray[Any] | LabelSets | Notation  # what a target's cells hold: classes, labels or numbers

_MOST_BYTES_AT_ONCE = 1 << 24  # a larger file is predicted piece by piece
_BY_POSITION = "Columns are matched by position unless both the model and the file name them."


def load_estimator(path: Path, device: str, precision: str, day_first: bool | None = None) -> TableEstimator:
    """`day_first` replaces the order within dates that training had."""
    model: TableEstimator = load_with(BY_KIND, "a table model", path, device=device, precision=precision)
    if day_first is not None:
        fitted = model.fitted_
        columns = tuple(_with_order(column, "day" if day_first else "month") for column in fitted.preparation.columns)
        model.fitted_ = replace(fitted, preparation=replace(fitted.preparation, columns=columns))
    return model


def _with_order(column: Column, order: str) -> Column:
    return replace(column, order=order) if isinstance(column, DateColumn) and column.order != "hour" else column


def predict(
    estimator: TableEstimator,
    data: Path,
    options: CsvOptions,
    out: Path,
    keep: Sequence[str],
    say: Callable[[str], None],
    explain: bool = False,
    coverage: float | None = None,
) -> int:
    """Writes a row of `out` for each row of `data`, with its columns `keep`, and returns their number.

    coverage: of a regressor's intervals, if they are wanted.
    """
    fitted = estimator.fitted_
    if coverage is not None and isinstance(fitted.target, Numbers):
        fitted.target.error_bounds(coverage)  # so that a mistake shows before the file is read
    predictor = Predictor.place(fitted, placement_of(estimator))
    tables = (_matched(fitted, piece, None)[0] for piece in _pieces_for(fitted, data, options, say))
    explainer = Explainer(predictor) if explain else None
    predicted = (columns for table in tables for columns in _predictions(predictor, table, explainer, coverage))
    width = len(fitted.preparation.columns)
    expected = _names_to_read(fitted, None)[0]
    kept = KeptColumns(data, keep, _as_in_training(options, fitted), expected, (width, width + 1))
    with warning_once_a_column():
        return write_predictions(out, kept.beside(predicted))


def _pieces_for(fitted: Fitted, path: Path, options: CsvOptions, say: Callable[[str], None]) -> Iterator[Table]:
    source = path, _as_in_training(options, fitted), *_names_to_read(fitted, None)
    file = TableFile(*source)
    if file.size() > _MOST_BYTES_AT_ONCE:
        yield from file()
        say(f"read {path} ({file.how})")
    else:
        table, how = read_table(*source)
        say(f"read {path} ({how})")
        yield table


def _predictions(
    predictor: Predictor, table: Table, explainer: Explainer | None, coverage: float | None
) -> Iterator[dict[str, NDArray[Any]]]:
    """The columns to write, for one run of rows after another."""
    target, start = predictor.fitted.target, 0
    for outputs in predictor.pieces(table):
        columns = target.columns(outputs)
        if coverage is not None and isinstance(target, Numbers):
            lower, upper = target.interval(outputs, coverage)
            columns |= headed("lower", lower) | headed("upper", upper)
        if explainer:
            rows = table.take(np.arange(start, start + len(outputs)))
            columns |= main_reasons(explainer, rows, columns["prediction"] if isinstance(target, Classes) else None)
        yield columns
        start += len(outputs)


def evaluate(
    estimator: TableEstimator,
    data: Path,
    options: CsvOptions,
    target: str | None,
    say: Callable[[str], None],
    weight: str | None = None,
) -> dict[str, float]:
    """With no `target` or `weight`, it takes the column that training did."""
    fitted = estimator.fitted_
    if target is None and fitted.target_column is None:
        raise InputError("This model was not trained from a file, so pass --target to say which column to score on.")
    table, how = read_table(data, _as_in_training(options, fitted), *_names_to_read(fitted, target))
    say(f"read {data} ({how})")
    table, column = _matched(fitted, table, target, labelled=True)
    assert column is not None
    notation = fitted.target_column.notation if fitted.target_column else Notation()
    written = fitted.target if isinstance(fitted.target, LabelSets) else getattr(estimator, "classes_", notation)
    X, y = labelled_rows(table, column, fitted.preparation.missing, written, say)
    if weight is None and fitted.target_column and (trained := fitted.target_column.weight):
        names = [column.name for column in fitted.preparation.columns]
        weight = weight_column(X, trained, names, fitted.preparation.named, say)
    return estimator.evaluate(X, y, weight)


def weight_column(
    table: Table, trained: str, names: Sequence[str], named: bool, say: Callable[[str], None]
) -> str | None:
    """Of rows to score on: the `counterpart` of the column that weighted the training rows."""
    if (name := counterpart(table, trained, names, named)) is None:
        say(f"{table.source} has no column {trained!r}, so each of its rows counts once")
    else:
        say(f"the scores on {table.source} are weighted by {name!r}")
    return name


def labelled_rows(
    table: Table, column: Table, missing: tuple[str, ...], written: Written, say: Callable[[str], None]
) -> tuple[Table, NDArray[Any]]:
    """The rows of `table` that have a value in the target `column`, and those values."""
    series = Series(column, 0, missing)
    y: NDArray[Any]
    if isinstance(written, Notation):
        column, y = target_numbers(series, written)
    elif isinstance(written, LabelSets):
        column, y = label_set_rows(series, written)
        if not len(y):
            raise InputError(f"{table.source} has no rows with a value in the target {series.name!r}.")
    else:
        column, _, codes = target_labels(series, written)
        y = written[codes]
    if skipped := len(table) - len(y):
        advice = keeping_advice(series, *read_labels(series, written)) if isinstance(written, np.ndarray) else ""
        say(f"{table.source}: skipped {counted(skipped, 'row')} with no target{advice and '.'}{advice}")
    return table.take(column.rows), y


def with_width(table: Table, *widths: int) -> Table:
    """The table with one of these numbers of columns, if that only takes dropping a spreadsheet's empty ones."""
    return table if len(table.names) in widths else without_padding(table)


def _as_in_training(options: CsvOptions, fitted: Fitted) -> CsvOptions:
    marks = [column.decimal for column in fitted.preparation.columns if isinstance(column, NumberColumn)]
    marks += [fitted.target_column.decimal] if fitted.target_column else []
    return replace(options, trained_decimals=frozenset(filter(None, marks)), legacy=fitted.preparation.legacy)


def _target_name(fitted: Fitted, target: str | None) -> str:
    return target or (fitted.target_column.name if fitted.target_column else "")


def _names_to_read(fitted: Fitted, target: str | None) -> tuple[list[str], list[str]]:
    """The names that mark a header, and those of the columns that keep their spelling."""
    preparation = fitted.preparation
    names, target_name = preparation.own_names, _target_name(fitted, target)
    expected = list(names) if preparation.named or preparation.keys else []
    if not all(map(str.isdecimal, expected)):  # whole numbers count only if all are there, and the target need not be
        expected.append(target_name)
    spelled = [name for name, column in zip(names, preparation.columns, strict=True) if column.kind in SPELLED]
    return list(filter(None, expected)), [*spelled, target_name]


def _matched(fitted: Fitted, table: Table, target: str | None, labelled: bool = False) -> tuple[Table, Table | None]:
    """The model's columns and, if `labelled`, the target's: the one named, or else the one of the training."""
    preparation = fitted.preparation
    trained = fitted.target_column
    target_name = _target_name(fitted, target)
    if preparation.matches_by_name(table):
        return table, table.select([table.position(target_name)]) if labelled else None

    columns, used = preparation.columns, preparation.used
    table = with_width(table, *({len(columns) + 1, len(used) + 1} if labelled else {len(columns) + 1, len(columns)}))
    width = len(table.names)
    column = None
    if target is not None or (trained and width == len(columns) + 1):
        position = trained.position if trained and target is None else table.position(target_name)
        table, column = table.without(position), table.select([position])
    if column is not None or not labelled:
        if len(table.names) == len(columns):
            return table, column
        if len(table.names) == len(used):  # the columns that the model leaves out are not there
            spread = table.select(np.minimum(np.searchsorted(used, range(len(columns))), len(used) - 1).tolist())
            return replace(spread, named=False), column
    raise InputError(
        f"{table.source} has {width:,} columns, and the model was trained on {len(columns):,} and a target. "
        f"{_BY_POSITION}"
    )
