"""What a table file sets a model to do: its task, its rows to train on, and its rows to test on."""

import warnings
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotloop.data.splits import Ties
from hotloop.errors import InputError
from hotloop.messages import listed
from hotloop.scoring.classes import Classes
from hotloop.scoring.pieces import Weights
from hotloop.tables.columns.column import Hints, Series
from hotloop.tables.columns.notation import Notation
from hotloop.tables.columns.registry import SPELLED, learn_columns
from hotloop.tables.commands.label_cells import learn_label_sets
from hotloop.tables.commands.large_files import LargeFile
from hotloop.tables.commands.predicting import Written, labelled_rows, weight_column, with_width
from hotloop.tables.files.csv_reader import CsvOptions
from hotloop.tables.files.padding import without_padding
from hotloop.tables.files.pieces import TableFile
from hotloop.tables.files.reader import read_table
from hotloop.tables.files.target_column import infer_task, target_labels, target_notation, warn_of_totals
from hotloop.tables.fitted import TargetColumn
from hotloop.tables.held_out.arguments import AboutRows, weights_to_score
from hotloop.tables.large_rows import refuse_ties
from hotloop.tables.large_tables import is_large
from hotloop.tables.settings import SharedSettings, hints_of, seed_of
from hotloop.tables.table import Table
from hotloop.tables.targets import LabelSets

_TEST_SHARE = 0.2


@dataclass(frozen=True)
class Roles:
    """The options of these names, which say how rows are held out, how much they count, and how labels are written."""

    validation: Path | None = None
    group: str | None = None
    time: str | None = None
    weight: str | None = None
    label_separator: str | None = None

    def __post_init__(self) -> None:
        given = [f"--{name}" for name in ("validation", "group", "time") if getattr(self, name) is not None]
        if len(given) > 1:
            raise InputError(f"{' and '.join(given)} each say which rows to validate on. Give one of them.")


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
    test_weights: Weights
    about: AboutRows  # those to train on
    written: Written
    large: LargeFile | None = None  # if all of the above is of a sample

    @property
    def other_rows(self) -> int:
        """The rows beyond the sample, once they have been trained on."""
        return self.large.others if self.large else 0


def read_problem(
    data: Path,
    target: str,
    settings: SharedSettings,
    options: CsvOptions,
    say: Callable[[str], None],
    task: str = "auto",
    test: Path | None = None,
    roles: Roles | None = None,
) -> Problem:
    """With no `test` file, a fifth of the rows is held out, as the `roles` say."""
    hints, roles = hints_of(settings), roles or Roles()
    spelled = [target, *(name for name, kind in hints.kinds.items() if kind in SPELLED)]
    spelled += [roles.group] if roles.group else []
    source = data, options, [] if target in ("first", "last") else [target], spelled
    file = TableFile(*source)
    large = LargeFile(file, target) if is_large(file.size(), settings.memory_budget) else None
    whole, how = (large.sample, large.how) if large else read_table(*source)
    whole = without_padding(whole)
    say(f"{data}: {large.rows if large else len(whole):,} rows of {len(whole.names):,} columns ({how})")
    if large and large.rows > len(whole):
        say(f"it is read in pieces, and a sample of {len(whole):,} rows gives the statistics and the rows held out")
    position = whole.position(target)
    name = whole.names[position]
    table = whole.without(position)
    column = whole.select([position])
    if not table.names:
        raise InputError(f"{data} has no column besides the target {name!r}. If it should have, pass --delimiter.")
    if position in map(whole.position, hints.kinds):
        raise InputError(f"Column {name!r} is the target, and can be neither ignored nor given a type. See --task.")
    weight, group, time = (_name_of(x, whole, position) for x in (roles.weight, roles.group, roles.time))
    about = AboutRows(weight, group, time)

    series = Series(column, 0, hints.missing)
    warn_of_totals(series)
    task = infer_task(series) if task == "auto" else task
    written = _how_written(series, task, roles.label_separator)
    notation = written if isinstance(written, Notation) else Notation()
    target_column = TargetColumn(name, position, **asdict(notation), weight=weight)
    X, y = labelled_rows(table, column, hints.missing, written, say)
    X = large.standing_for_all(X, position, hints.missing, written, say) if large else X
    say(f"{task} of {listed([name])}{_labels_in_words(written)}")

    def rows_of(path: Path) -> tuple[Table, NDArray[Any]]:
        """Of another file with the same columns."""
        reading = replace(options, trained_decimals=frozenset({whole.decimal or whole.usual_decimal or "."}))
        other, _ = read_table(path, reading, whole.names if whole.named else (), [name, *spelled])
        if whole.named and other.named:
            at = other.position(name)
            _require_used_columns(other, X, hints, about)
        else:
            other, at = with_width(other, len(whole.names)), position
            if len(other.names) != len(whole.names):
                raise InputError(
                    f"{path} has {len(other.names):,} columns, and {data} has {len(whole.names):,}. Columns are "
                    "matched by position unless both files have a header."
                )
        return labelled_rows(other.without(at), other.select([at]), hints.missing, written, say)

    if group or time:
        refuse_ties(X)
    if roles.validation is not None:
        X_val, y_val = rows_of(roles.validation)
        about = replace(about, X_val=X_val, y_val=y_val)
    count = len(y)
    if test is not None:
        X_test, y_test = rows_of(test)
    else:
        kept, held = _test_split(y, written, about.ties(X, hints), seed_of(settings))
        X_test, y_test = X.take(held), y[held]
        X, y = X.take(kept), y[kept]
    of_test = weight_column(X_test, weight, X.names, X.named, say) if weight and len(y_test) else None
    weights = weights_to_score(of_test, X_test, hints)
    return Problem(task, target_column, count, X, y, X_test, y_test, weights, about, written, large)


def _test_split(y: NDArray[Any], written: Written, ties: Ties, seed: int) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    codes = Classes(written).encode(y) if isinstance(written, np.ndarray) else None
    kept, held = ties.split(len(y), _TEST_SHARE, seed, codes)
    if codes is not None and (lacking := sorted(set(y[held].tolist()) - set(y[kept].tolist()))):
        raise InputError(f"All rows of {listed(lacking)} fall to the test, so none is left to learn from. See --test.")
    return kept, held


def _how_written(series: Series, task: str, separator: str | None) -> Written:
    if task == "regression":
        return target_notation(series)
    return Classes.learn(target_labels(series)[1]).labels if separator is None else learn_label_sets(series, separator)


def _labels_in_words(written: Written) -> str:
    if isinstance(written, LabelSets):
        return f" into any of {listed(written.names)}"
    return "" if isinstance(written, Notation) else f" into {listed(written.tolist())}"


def _name_of(given: str | None, whole: Table, target: int) -> str | None:
    """Of the column that an option names, perhaps as "first" or "last"."""
    if given is not None and whole.position(given) == target:
        raise InputError(f"Column {whole.names[target]!r} is the target, and cannot be a group, a time or a weight.")
    return None if given is None else whole.names[whole.position(given)]


def _require_used_columns(other: Table, X: Table, hints: Hints, about: AboutRows) -> None:
    """Another file may lack the columns that training will leave out, and no others."""
    if set(X.names) - set(other.names):
        hints = replace(hints, kinds=about.kinds(X) | dict(hints.kinds))
        with warnings.catch_warnings(action="ignore"):
            other.positions([column.name for column in learn_columns(X, X, hints) if column.kind != "ignored"])
