"""A small synthetic table with every kind of column, and the command line run in this process."""

import json
import sys

import numpy as np
import pandas as pd
import pytest

from hotloop.cli import main

QUICK = {"hidden_layer_sizes": (16,), "max_iter": 3, "random_state": 0}
KINDS = {"id": "ignored", "size": "number", "price": "number", "city": "category", "day": "date", "shop": "ignored"}


def customers(rows=240, seed=0):
    """The features, a label and a number. Both targets depend on `size` and `city`."""
    generator = np.random.default_rng(seed)
    size, city = generator.normal(50, 10, rows).round(2), generator.choice(["Köln", "Oslo", "São Paulo"], rows)
    frame = pd.DataFrame(
        {
            "id": np.arange(1, rows + 1),
            "size": size,
            "price": np.where(generator.random(rows) < 0.1, np.nan, generator.lognormal(3, 1, rows).round(2)),
            "city": np.where(generator.random(rows) < 0.05, None, city),
            "day": pd.Timestamp("2023-01-01") + pd.to_timedelta(generator.integers(0, 500, rows), "D"),
            "shop": "main",
        }
    )
    spend = (size + 15 * (city == "Oslo") + generator.normal(0, 1, rows)).round(2)
    return frame, np.where(spend > 55, "yes", "no"), spend


def numbers(rows=120, columns=4, seed=0):
    """A matrix, and a smooth function of it."""
    X = np.random.default_rng(seed).standard_normal((rows, columns))
    return X, X[:, 0] - 0.5 * X[:, -1] ** 2


@pytest.fixture
def hotloop(monkeypatch, capsys, tmp_path):
    """The command line, in a new folder that has `customers.csv` with the target `churned`."""
    monkeypatch.chdir(tmp_path)
    X, churned, _ = customers()
    X.assign(churned=churned).to_csv("customers.csv", index=False)
    return CommandLine(monkeypatch, capsys)


class CommandLine:
    """Calls `hotloop` with some arguments, requires the exit status, and keeps what it printed."""

    def __init__(self, monkeypatch, capsys):
        self._monkeypatch, self._capsys = monkeypatch, capsys

    def __call__(self, *arguments, status=0):
        self._monkeypatch.setattr(sys, "argv", ["hotloop", *map(str, arguments)])
        with pytest.raises(SystemExit) as ending:
            main()
        self.out, self.err = self._capsys.readouterr()
        assert ending.value.code == status, self.err
        return json.loads(self.out) if "--json" in arguments and not status else self.err
