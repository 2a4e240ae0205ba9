"""`train`, `predict`, `evaluate` and `export` on table files."""

# ruff: noqa: F811

import os
import re
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import hotloop as hl
from tests.compare_tables import TABLES
from tests.support.tables import KINDS, customers, hotloop, numbers  # noqa: F401

QUICK = ("--hidden", 16, "--epochs", 3, "--out", "model")
TRAIN = ("train", "customers.csv", "--target", "churned", *QUICK)
REAL_DATA = Path(__file__).parents[3] / "shared" / "data" / "tables"


def test_train_says_what_it_did_and_a_new_process_predicts_its_score(hotloop):
    X, y, _ = customers(seed=1)
    X.assign(churned=y).iloc[:, ::-1].to_parquet("test.parquet")
    result = hotloop(*TRAIN, "--test", "test.parquet", "--json")
    assert (result["task"], result["rows"], result["columns"]) == ("classification", 240, KINDS | {"churned": "target"})
    assert hotloop.err.index("ignored  'shop': constant") < hotloop.err.index("epoch 1/3")
    assert hotloop("evaluate", "model", "test.parquet", "--json") == result["test"]

    command = [sys.executable, "-m", "hotloop", "predict", "model", "test.parquet", "--out", "out.csv.gz"]
    subprocess.run(command, check=True, env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)})
    out = pd.read_csv("out.csv.gz")
    assert list(out) == ["prediction", "probability_no", "probability_yes"]
    assert (out.prediction == y).mean() == result["test"]["accuracy"]
    chances = np.where(y == "yes", out.probability_yes, out.probability_no)
    assert -np.log(chances).mean() == pytest.approx(result["test"]["log_loss"])


def test_a_model_of_a_file_predicts_from_a_frame(hotloop):
    hotloop(*TRAIN)
    hotloop("predict", "model", "customers.csv", "--out", "out.csv")
    expected = hl.load("model").predict_proba(customers()[0])[:, 1]
    np.testing.assert_allclose(pd.read_csv("out.csv").probability_yes, expected, atol=1e-12)


@pytest.mark.parametrize("columns", [[0, 1, 2, 3, 4], [1, 2, 3, 4], [1, 3, 4]], ids=["all", "no target", "used"])
def test_with_no_header_columns_go_by_position(hotloop, columns):
    X, y = numbers()
    np.save("rows.npy", table := np.c_[y, X])
    np.savetxt("other.csv", table[:, columns], delimiter=",")
    assert (
        hotloop("train", "rows.npy", "--target", "first", "--ignore", "column3", *QUICK, "--json")["task"]
        == "regression"
    )
    hotloop("predict", "model", "other.csv", "--out", "out.csv")
    np.testing.assert_allclose(pd.read_csv("out.csv").prediction, hl.load("model").predict(X), atol=1e-12)


@pytest.mark.parametrize("labels", [("yes", "no"), ("TRUE", "FALSE"), ("007", "010"), ("1.0", "0.0"), ("-1", "+1")])
def test_labels_come_back_as_written_and_rows_with_none_are_counted(hotloop, labels):
    Path("rows.csv").write_text("x,y\n" + "".join(f"{n % 7},{labels[n % 2]}\n" for n in range(20)) + "3,\n4,NA\n")
    assert hotloop("train", "rows.csv", "--target", "y", *QUICK, "--json")["rows"] == 20
    assert "skipped 2 rows with no target" in hotloop.err
    hotloop("predict", "model", "rows.csv", "--out", "out.csv")
    out = pd.read_csv("out.csv", dtype=str)
    assert (len(out), set(out.columns[1:])) == (22, {f"probability_{label}" for label in labels})
    assert set(out.prediction) <= set(labels)


def test_flags_override_the_guesses(hotloop):
    Path("rows.csv").write_text("zone,id,stars\n" + "".join(f"{n % 3},{n * 37 % 101},{n % 5}\n" for n in range(40)))
    train = ("train", "rows.csv", "--target", "stars", *QUICK, "--json")
    guessed, told = hotloop(*train), hotloop(*train, "--task", "regression", "--category", "zone", "--number", "id")
    assert (guessed["task"], *guessed["columns"].values()) == ("classification", "number", "ignored", "target")
    assert (told["task"], *told["columns"].values()) == ("regression", "category", "number", "target")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("--target", "churn"), "lacks the column 'churn'"),
        (("--target", "shop"), "one class"),
        (("--ignore", "churned"), "is the target"),
        (("--ignore", "colour"), "lacks the column 'colour'"),
        (("--task", "regression"), "'yes' at row 1 below the header, column 'churned' is not a number"),
        (("--out", "absent/model"), "does not exist"),
        (("--out", "customers.csv"), "also an input"),
        (("--report", "model"), "a file of its own"),
        (("--test", "lacking.csv"), "lacking.csv lacks the columns 'price', 'city', 'day'"),
        (("--resume",), "needs the checkpoint"),
        (("--precision", "bf16"), "fp32"),
    ],
)
def test_a_mistake_is_one_message_before_any_training(hotloop, arguments, cause):
    Path("lacking.csv").write_text("size,churned\n3,no\n")
    messages = hotloop(*TRAIN, *arguments, status=2)
    assert cause in messages.splitlines()[-1]
    assert "epoch" not in messages and not Path("model").exists()


def test_the_order_within_dates_is_said_and_can_be_given_at_prediction(hotloop):
    hotloop(*TRAIN)
    X, y, _ = customers()
    X = X.assign(churned=y)[X.day.dt.day <= 12]
    X.to_csv("later.csv", index=False, date_format="%d/%m/%Y")
    assert "may have the day or the month first" in hotloop("predict", "model", "later.csv", "--out", "out.csv")
    messages = hotloop("predict", "model", "later.csv", "--out", "out.csv", "--day-first")
    assert messages.splitlines()[:-1] == ["read later.csv (utf-8, commas, a header)"]
    model = hl.load("model")
    np.testing.assert_allclose(pd.read_csv("out.csv").probability_yes, model.predict_proba(X)[:, 1], atol=1e-12)
    assert hotloop("evaluate", "model", "later.csv", "--day-first", "--json") == model.evaluate(X, X.churned)
    assert "written as CSV" in hotloop("predict", "model", "later.csv", "--out", "out.xlsx", status=2)


@pytest.mark.parametrize(
    ("targets", "warning"),
    [([*range(30), 435], "is the sum of the others"), ([0, 1, "-"] * 10, "'-' at row 3 below the header")],
    ids=["totals", "dashes"],
)
def test_what_is_no_target_is_pointed_out(hotloop, targets, warning):
    Path("rows.csv").write_text("x,y\n" + "".join(f"{n % 7},{y}\n" for n, y in enumerate(targets)))
    assert warning in hotloop("train", "rows.csv", "--target", "y", *QUICK)


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts, self.links = set(), [], []
        self.feed(Path(path).read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name.endswith(("href", "src"))]

    def handle_data(self, text):
        self.texts.append(text.strip())


def test_names_and_labels_stay_text(hotloop):
    names, labels = ['a"); DROP TABLE t; --', "<script>alert(1)</script>", "[red]\x1b[2J"], ["=1+1", "<b>$x^$</b>"]
    X, y = numbers(columns=3)
    pd.DataFrame(X, columns=names).assign(y=np.where(y > 0, *labels)).to_csv("rows.csv", index=False)
    result = hotloop(
        "train", "rows.csv", "--target", "y", *QUICK, "--learning-rate", 0.1, "--report", "page.html", "--json"
    )
    assert list(result["columns"]) == [*names, "y"]
    assert "[red]" in hotloop.err and "\x1b" not in hotloop.err
    page = Page("page.html")
    assert {*names, *labels, "ROC curve", "Confusion matrix"} <= set(page.texts)
    assert not page.tags & {"script", "b"}
    hotloop("predict", "model", "rows.csv", "--out", "out.csv")
    assert set(pd.read_csv("out.csv").prediction) == {"'=1+1", labels[1]}


def test_a_report_stands_alone_and_ranks_the_columns(hotloop):
    X, _, spend = customers()
    X.assign(spend=spend).to_csv("rows.csv", index=False)
    arguments = ("--target", "spend", *QUICK, "--epochs", 30, "--learning-rate", 0.02, "--report", "page.html")
    result, page = hotloop("train", "rows.csv", *arguments, "--json"), Page("page.html")
    assert {"Learning curves", "Residuals", "Baseline", f"{result['test']['r2']:.4f}"} <= set(page.texts)
    assert all(link.startswith("#") for link in page.links)
    assert [text for text in page.texts[page.texts.index("Rise") :] if text in KINDS][:2] == ["size", "city"]


# The rows that have a target, and the first letter of each column's type.
EXPECTED = {
    "adult-train.csv": (32_561, "ncncncccccnnnct"),
    "bank-additional.csv": (4_119, "ncccccccccnnnncnnnnnt"),
    "titanic_train.csv": (891, "itnicnnninic"),
    "penguins_raw.csv": (344, "cnticiicdnnnncnnc"),
    "breast-cancer-wisconsin.data": (699, "innnnnnnnnt"),
    "ecoli.data": (336, "innnnnnnt"),
    "airfoil_self_noise.csv": (1_503, "nnnnnt"),
    "california_housing.csv": (20_640, "nnnnnnnntc"),
    "AirQualityUCI.csv": (7_674, "ddtnnnnnnnnnnnn"),
    "SeoulBikeData.csv": (8_760, "dtnnnnnnnnnccc"),
}


@pytest.mark.skipif(not REAL_DATA.exists(), reason="needs the published tables")
@pytest.mark.parametrize("name", TABLES)
def test_published_tables_are_read_with_only_a_target(hotloop, name):
    target, metric, missing = TABLES[name]
    marks = [f"--missing={mark}" for mark in missing or ()]
    result = hotloop("train", REAL_DATA / name, "--target", target, *marks, *QUICK, "--epochs", 1, "--json")
    assert (result["rows"], "".join(kind[0] for kind in result["columns"].values())) == EXPECTED[name]
    assert metric in result["test"]
    warned = [line for line in hotloop.err.splitlines() if line.startswith("warning")]
    expected = "holds what training did not|left out as|copies of training rows|predicts .* for all"  # after one epoch
    assert all(re.search(expected, line) for line in warned)
    assert any("left out as" in line for line in warned) == ("ignored" in result["columns"].values())
