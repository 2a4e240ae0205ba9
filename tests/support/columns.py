"""One column through the preparation, with no network: what training makes of it, and what prediction reads."""

import warnings
from contextlib import contextmanager

import numpy as np
import pandas as pd

from hotloop.tables.columns.column import Hints, Series
from hotloop.tables.columns.preparation import Preparation
from hotloop.tables.frames import as_table


@contextmanager
def warnings_of():
    """A list that holds the text of each warning once the block ends."""
    texts = []
    with warnings.catch_warnings(record=True, action="always") as caught:
        yield texts
    texts += [str(each.message) for each in caught]


def learned(cells, name="it", kind=None, robust=True, **hints):
    """The preparation of a frame whose last column has these cells."""
    table = _table(cells, name)
    return Preparation.learn(table, table, Hints({name: kind} if kind else {}, **hints), None, robust)


def column_of(cells, *arguments, **options):
    return learned(cells, *arguments, **options).columns[-1]


def prepared(preparation, cells):
    """What the network gets from these cells of the last column."""
    return preparation.apply(_table(cells, preparation.columns[-1].name))[:, 1:]


def numbers_read(column, cells, missing=()):
    """Each cell's number, or a date's seconds, before it is standardized."""
    return column.read(Series(_table(cells, column.name), 1, missing)).numbers[0][None]


def categories_read(column, cells):
    """The category that each cell is taken for, or None."""
    codes = column.read(Series(_table(cells, column.name), 1)).codes[0]
    return [(None, *column.categories)[code] for code in codes]


def _table(cells, name):
    cells = pd.Series(cells).reset_index(drop=True)
    return as_table(pd.DataFrame({"other": np.linspace(0.1, 0.9, len(cells)), name: cells}))
