"""Seeded random tables with every type of column, each in several spellings."""

import datetime

import numpy as np
import pandas as pd

ROWS = 160
ZONES = ["Europe/Berlin", "America/New_York", "Asia/Kolkata", "UTC"]


def _instants(generator, first="2023-01-01", days=400):
    return pd.Series(pd.Timestamp(first) + pd.to_timedelta(generator.integers(0, days * 86_400, ROWS), "s"))


def _lengths(generator):
    return pd.Series(pd.to_timedelta(generator.integers(0, 200_000, ROWS), "s"))


def _picked(generator, choices):
    return pd.Series(choices).take(generator.integers(0, len(choices), ROWS)).reset_index(drop=True)


def _european(numbers):
    return pd.Series([f"{number:,}".translate(str.maketrans(",.", ".,")) for number in numbers])


def _zoned(generator):
    return _instants(generator).dt.tz_localize("UTC").dt.tz_convert(str(generator.choice(ZONES)))


def _written(times, form):
    """The text, and the seconds since 1970 that it stands for."""
    return times.dt.strftime(form), _seconds(times)


def _seconds(times):
    return (times.dt.tz_localize(None) - pd.Timestamp(0)).dt.total_seconds()


def _as_text(numbers, spell):
    return spell(numbers), pd.Series(numbers, dtype=float)


def _twice(cells, as_number=lambda cells: cells.astype(float)):
    return cells, as_number(cells)


def _words(cells):
    return cells, cells.astype(object).map(str)


def _clock(lengths):
    seconds = lengths.dt.total_seconds().astype(int)
    return seconds.map(lambda s: f"{s // 3600}:{s // 60 % 60:02}:{s % 60:02}"), seconds.astype(float)


# For each name: the type that it must be given, and a maker of its cells and of what ONNX takes for them.
COLUMNS = {
    "real": ("number", lambda g: _twice(pd.Series(g.normal(0, 10.0 ** g.integers(-3, 6), ROWS)))),
    "count": ("number", lambda g: _twice(pd.Series(g.integers(0, 50, ROWS), dtype="Int64"))),
    "coded": ("number", lambda g: _twice(pd.Series(np.where(g.random(ROWS) < 0.17, -999, g.normal(size=ROWS))))),
    "european": ("number", lambda g: _as_text([1234.5, *g.integers(100, 9000, ROWS - 1).tolist()], _european)),
    "ledger": (
        "number",
        lambda g: _as_text(
            g.normal(0, 900, ROWS).round(2), lambda x: pd.Series(f"{abs(v):,}{'-' * int(v < 0)}" for v in x)
        ),
    ),
    "duration": ("number", lambda g: _twice(_lengths(g), lambda cells: cells.dt.total_seconds())),
    "stopwatch": ("number", lambda g: _clock(_lengths(g))),
    "city": ("category", lambda g: _words(_picked(g, ["Port  Alden", "Port Alden", " Oslo", "São Paulo", 'a "b", c']))),
    "region": ("category", lambda g: _words(_picked(g, ["NA", "EU", "None", "null"]))),
    "member": ("category", lambda g: _words(_picked(g, [True, False]).astype("boolean"))),
    "postcode": ("category", lambda g: _words(_picked(g, ["00501", "02134", "10001", "90210"]))),
    "shop": ("category", lambda g: _words(_picked(g, [2**60 + n for n in range(1, 5)]).astype("Int64"))),
    "grade": ("category", lambda g: _words(_picked(g, [1, 2, 3]).astype("category"))),
    "moment": ("date", lambda g: _twice(_instants(g), _seconds)),
    "zoned": ("date", lambda g: _twice(_zoned(g), _seconds)),
    "day": ("date", lambda g: _twice(_instants(g).dt.date, lambda cells: _seconds(pd.to_datetime(cells)))),
    "british": ("date", lambda g: _written(_instants(g).dt.floor("min"), "%d/%m/%Y %H:%M")),
    "born": ("date", lambda g: _written(_instants(g, "1940-01-01", 22_000).dt.floor("D"), "%m/%d/%y")),
    "time": ("date", lambda g: _twice(_instants(g).dt.time, lambda cells: cells.map(_seconds_of_day))),
    "remark": ("ignored", lambda g: _words(pd.Series(f"it came {n} days late" for n in g.permutation(ROWS)))),
}


def _seconds_of_day(time):
    return datetime.timedelta(hours=time.hour, minutes=time.minute, seconds=time.second).total_seconds()


def random_table(seed):
    """A frame with most of `COLUMNS`, in any order and some with gaps, and the inputs of its exported model."""
    generator = np.random.default_rng(seed)
    frame, inputs = {}, {}
    for name in generator.permutation(list(COLUMNS))[:14].tolist():
        kind, make = COLUMNS[name]
        cells, plain = make(generator)
        present = generator.random(ROWS) >= generator.choice([0, 0.1])
        present[0] = True
        frame[name] = cells.where(present)
        if kind != "ignored":
            inputs[name] = np.where(present, plain.to_numpy(), "" if kind == "category" else np.nan)
    return pd.DataFrame(frame), inputs
