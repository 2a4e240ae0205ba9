"""Tables that are read in pieces, through the estimators and the commands, alone and under `mpirun`."""

import json
import sys

import numpy as np
import pandas as pd
import pytest

import hotloop as hl
from hotloop.cli import main
from hotloop.errors import InputError
from hotloop.storage.model_file import read_model
from hotloop.tables import large_tables
from hotloop.tables.commands import predicting
from tests.support.bounds import BOUNDS, assert_close
from tests.support.runs import python

ROWS = 3000
SMALL = {"hidden_layer_sizes": (8,), "max_iter": 3, "random_state": 0, "learning_rate_init": 0.02}
FLAGS = ["--hidden", "8", "--epochs", "3", "--learning-rate", "0.02", "--dropout", "0", "--json"]


@pytest.fixture(autouse=True)
def small_samples(monkeypatch):
    monkeypatch.setattr(large_tables, "_SAMPLE_ROWS", (600, 600))
    monkeypatch.setattr(large_tables, "PIECE_CELLS", 1)


@pytest.fixture
def trained_on(monkeypatch):
    """The arguments of each `Trainer.fit`."""
    calls, fit = [], hl.Trainer.fit

    def noting(trainer, X, y, *arguments, **options):
        calls.append((X, y, options["sample_weight"]))
        return fit(trainer, X, y, *arguments, **options)

    monkeypatch.setattr(hl.Trainer, "fit", noting)
    return calls


def frame():
    """Sorted by label. One label is in a single row, and 600 rows in a run have none."""
    generator = np.random.default_rng(0)
    x, colour = np.sort(generator.standard_normal(ROWS)), generator.choice(["red", "green", "007"], ROWS)
    label = np.where(x > 0, "high", "low").astype(object)
    label[2000], label[700:1300] = "rare", None
    noise = np.where(generator.random(ROWS) < 0.1, np.nan, generator.standard_normal(ROWS))
    return pd.DataFrame({"x": x, "label": label, "colour": colour, "noise": noise})


def run(capsys, monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", ["hotloop", *map(str, arguments)])
    with pytest.raises(SystemExit) as ending:
        main()
    return ending.value.code, *capsys.readouterr()


def save(table, path):
    table.to_parquet(path, row_group_size=700) if path.suffix == ".parquet" else table.to_csv(path, index=False)
    return path


@pytest.mark.parametrize("name", ["rows.parquet", "rows.csv"])
def test_a_file_trains_and_predicts_in_pieces(name, tmp_path, capsys, monkeypatch, trained_on):
    data, model = save(frame(), tmp_path / name), tmp_path / "model"
    options = ["--target", "label", "--out", model, "--memory-budget", "20kB", "--no-early-stopping", *FLAGS]
    status, out, err = run(capsys, monkeypatch, "train", data, *options)
    assert status == 0, err
    result = json.loads(out)
    assert "3,000 rows of 4 columns" in err and "read in pieces" in err and "streaming" in err
    assert (result["rows"], result["classes"]) == (2400, ["high", "low", "rare"]) and result["test"]["accuracy"] > 0.95
    assert result["columns"] == {"x": "number", "label": "target", "colour": "category", "noise": "number"}
    ((X, _, _),) = trained_on
    assert len(X) == len(np.unique(X[:, 0])) == 2400 - result["test_rows"]

    assert run(capsys, monkeypatch, "predict", model, data, "--out", tmp_path / "whole.csv")[0] == 0
    monkeypatch.setattr(predicting, "_MOST_BYTES_AT_ONCE", 0)
    assert run(capsys, monkeypatch, "predict", model, data, "--out", tmp_path / "pieces.csv")[0] == 0
    whole, pieces = (pd.read_csv(tmp_path / f"{way}.csv") for way in ("whole", "pieces"))
    pd.testing.assert_frame_equal(pieces, whole, atol=1e-5)

    faulty = frame().assign(colour=[f"new {row // 100}" for row in range(ROWS)])
    status, _, err = run(capsys, monkeypatch, "predict", model, save(faulty, data), "--out", tmp_path / "pieces.csv")
    assert status == 0 and err.count("warning") == err.count("column 'colour'") == 1
    faulty.loc[2900, "x"] = np.inf
    status, _, err = run(capsys, monkeypatch, "predict", model, save(faulty, data), "--out", tmp_path / "none.csv")
    place = "row 2,901" if data.suffix == ".parquet" else "row 2,901 below the header"
    assert status == 2 and f"{place}, column 'x'" in err and not (tmp_path / "none.csv").exists()


def mapped(array, path):
    np.save(path, array)
    return np.load(path, mmap_mode="r")


def test_a_npy_file_of_numbers(tmp_path, capsys, monkeypatch):
    X = np.random.default_rng(0).standard_normal((ROWS, 3))
    np.save(tmp_path / "rows.npy", np.column_stack([X, 100 + 5 * X[:, 0]]))
    options = ["--target", "last", "--out", tmp_path / "model", "--memory-budget", "20kB", *FLAGS]
    status, out, err = run(capsys, monkeypatch, "train", tmp_path / "rows.npy", *options)
    assert status == 0 and "streaming" in err, err
    assert json.loads(out)["rows"] == ROWS and json.loads(out)["test"]["r2"] > 0.95


def test_an_estimator_trains_on_every_row_of_a_mapped_array_with_its_own_weight(tmp_path, trained_on):
    x = np.linspace(-1, 1, ROWS)
    X, y, weights = mapped(np.column_stack([x, np.sin(99 * x)]), tmp_path / "X.npy"), x > 0, 1 + np.arange(ROWS) % 3
    model = hl.MLPClassifier(**SMALL, early_stopping=False, class_weight={True: 2, False: 1}, memory_budget=20_000)
    model.fit(X, mapped(y, tmp_path / "y.npy"), weights)
    ((prepared, codes, spooled),) = trained_on
    order, expected = np.argsort(prepared[:, 0]), weights * (1 + y)
    assert np.array_equal(codes[order], y)
    assert_close(spooled[order, 0] / spooled.mean(), expected / expected.mean(), BOUNDS["ieee"]["op"])
    assert_close(model.predict_proba(X), model.predict_proba(np.array(X)), BOUNDS["ieee"]["model"])
    assert model.score(X, y) > 0.95

    with pytest.raises(InputError, match=r"In y\[0:3000\]: y must hold finite .* row 2999"):
        hl.MLPRegressor(memory_budget=20_000).fit(X, np.append(x[1:], np.nan))
    with pytest.raises(InputError, match="X has 3,000 rows and y has 10"):
        model.fit(X, y[:10])


COMMANDS = """
import json, sys
from hotloop.cli import main
from hotloop.tables import large_tables
large_tables._SAMPLE_ROWS, large_tables.PIECE_CELLS = (600, 600), 1
for sys.argv[1:] in json.loads(sys.argv[1]):
    try:
        main()
    except SystemExit as ending:
        assert not ending.code
"""


def test_the_commands_under_mpirun(tmp_path, capsys, monkeypatch):
    """Two commands train the models of one process and print once. A third has a mistake, which is said once."""
    monkeypatch.chdir(tmp_path)
    save(frame(), tmp_path / "rows.parquet")
    (tmp_path / "pairs.tsv").write_text(
        "".join(f"{' '.join(str(n))}\t{' '.join(str(n)[::-1])}\n" for n in range(90, 150))
    )
    table = ["train", "rows.parquet", "--target", "label", "--memory-budget", "20kB", "--batch-size", "255", *FLAGS]
    text = ["train-text", "pairs.tsv", "--width", "16", "--layers", "1", "--epochs", "2", "--dropout", "0", "--json"]
    commands = [[*table, "--out", "table"], [*text, "--out", "text"], ["train", "absent.csv", *table[2:], "--out", "x"]]
    result = python("-c", COMMANDS, json.dumps(commands), ranks=2, cwd=tmp_path)
    assert result.returncode == 2 and result.stderr.count("error: Cannot read absent.csv") == 1, result.stderr
    assert result.stderr.count("training on 2 ranks") == 2 and "Traceback" not in result.stderr
    summaries = [json.loads(line) for line in result.stdout.splitlines() if line.startswith("{")]
    assert len(summaries) == 2

    alone = json.loads(run(capsys, monkeypatch, *table, "--out", "table alone")[1])
    assert summaries[0]["rows"] == alone["rows"] and summaries[0]["test"] == pytest.approx(alone["test"], rel=1e-4)
    for together, by_itself in zip(hl.load("table").coefs_, hl.load("table alone").coefs_, strict=True):
        assert_close(together, by_itself, BOUNDS["ieee"]["model"])
    assert run(capsys, monkeypatch, *text, "--out", "text alone")[0] == 0
    together, by_itself = (read_model(name).group("parameter") for name in ("text", "text alone"))
    matrices = [name for name, array in by_itself.items() if array.ndim == 2]  # Adam magnifies a key bias's rounding
    assert matrices
    for name in matrices:
        assert_close(together[name], by_itself[name], BOUNDS["ieee"]["model"])


def test_spellings_beyond_the_sample_are_kept_for_export(tmp_path, capsys, monkeypatch):
    table = frame().dropna(subset="label")
    spellings = [" " * count + "red" for count in range(1, 21)]
    table.loc[table.index[:20], "colour"] = spellings
    data, model = save(table, tmp_path / "rows.parquet"), tmp_path / "model"
    options = ["--target", "label", "--out", model, "--memory-budget", "20kB", *FLAGS]
    assert run(capsys, monkeypatch, "train", data, *options)[0] == 0
    assert set(hl.load(model).fitted_.preparation.columns[1].spellings) == set(spellings)
