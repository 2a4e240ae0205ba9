"""A table file to train on that is too large for memory: a sample of it, and the rest as rows with their targets."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from hotloop.messages import counted
from hotloop.tables.columns.column import Series
from hotloop.tables.columns.notation import Notation, read_numbers
from hotloop.tables.commands.label_cells import label_set_rows
from hotloop.tables.commands.predicting import Written, labelled_rows
from hotloop.tables.files.padding import without_padding
from hotloop.tables.files.pieces import TableFile
from hotloop.tables.files.target_column import read_labels
from hotloop.tables.large_rows import Sample
from hotloop.tables.large_tables import beyond, draw_sample
from hotloop.tables.table import Cells, Table
from hotloop.tables.targets import LabelSets
from hotloop.tables.training_rows import Labelled


class LargeFile:
    """`sample` has the file's columns, less any padding. `others` counts the other rows with a target, once read."""

    def __init__(self, file: TableFile, target: str) -> None:
        self._file = file
        self._target = target
        self._target_at = -1  # found in the first piece
        self._drawn, self.rows = draw_sample(file, self._target_cells)
        self.sample = without_padding(self._drawn)
        self.how = file.how
        self.others = 0

    def standing_for_all(
        self,
        X: Table,
        position: int,
        missing: tuple[str, ...],
        written: Written,
        say: Callable[[str], None],
    ) -> Sample:
        """Rows of the sample, with the way to the file's other rows. `position` is the target's in `sample`."""
        kept = _positions(self.sample, self._drawn)

        def rest() -> Iterator[Labelled]:
            self.others = 0
            for piece in beyond(self._drawn, self._file):
                piece = replace(piece.select(kept), names=self.sample.names)
                column = piece.select([position])
                if _has_targets(Series(column, 0, missing), written):
                    rows, y = labelled_rows(piece.without(position), column, missing, written, lambda _: None)
                    self.others += len(y)
                    yield rows, y, None
            if skipped := self.rows - len(self.sample) - self.others:
                say(f"{X.source}: beyond the sample, skipped {counted(skipped, 'row')} with no target")

        return Sample.of(X, rest)

    def _target_cells(self, piece: Table) -> Cells:
        if self._target_at < 0:
            table = without_padding(piece)
            self._target_at = _positions(table, piece)[table.position(self._target)]
        return piece.column(self._target_at)


def _positions(selection: Table, table: Table) -> list[int]:
    places = {id(column): position for position, column in enumerate(table.data)}
    return [places[id(column)] for column in selection.data]


def _has_targets(series: Series, written: Written) -> bool:
    if isinstance(written, LabelSets):
        return len(label_set_rows(series, written)[1]) > 0
    if not isinstance(written, Notation):
        text, marked = read_labels(series, written)
        return not marked[text.codes].all()
    values = read_numbers(series, written)
    return values.count(series) > 0 or values.stray_words(series)[0] > 0
