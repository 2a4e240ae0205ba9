"""`hotloop train-classifier`, and `predict`, `evaluate` and `export` on its model."""

# ruff: noqa: F811

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import hotloop as hl
from hotloop.jobs import text_columns
from hotloop.tables import large_tables
from tests.support.checkpoints import make_checkpoint
from tests.support.labelled import topics
from tests.support.tables import hotloop  # noqa: F401


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    return make_checkpoint(tmp_path_factory.mktemp("bert"), "bert")


@pytest.fixture
def train(hotloop, bert):
    """Runs the command on `rows.csv`, beside which lies `new.csv`."""
    for name, (texts, labels) in {"rows.csv": topics(120), "new.csv": topics(300, seed=1)}.items():
        pd.DataFrame({"id": range(len(texts)), "body": texts, "topic": labels}).to_csv(name, index=False)
    usual = "rows.csv", "--text", "body", "--target", "topic", "--pretrained", bert, "--out", "model", "--epochs", 1
    return lambda *more, status=0: hotloop("train-classifier", *usual, *more, status=status)


def test_from_a_file_to_predictions(train, hotloop, monkeypatch):
    result = train("--test", "new.csv", "--epochs", 8, "--learning-rate", 0.01, "--lora", 4, "--json")
    assert (result["rows"], result["test_rows"], result["classes"]) == (120, 300, ["cards", "loans", "rates"])
    assert result["test"]["accuracy"] > 0.9
    assert hotloop("evaluate", "model", "new.csv", "--json") == pytest.approx(result["test"])

    texts, model = topics(300, seed=1)[0], hl.load("model")
    pd.DataFrame({"message": texts}).to_csv("texts.csv", index=False)
    hotloop("predict", "model", "new.csv", "--out", "whole.csv")
    monkeypatch.setattr(text_columns, "_MOST_BYTES_AT_ONCE", 0)
    monkeypatch.setattr(large_tables, "PIECE_CELLS", 1)
    hotloop("predict", "model", "texts.csv", "--text", "message", "--out", "pieces.csv.gz")
    hotloop("predict", "model", "texts.csv", "--text", "message", "--keep", "message", "--out", "kept.parquet")
    kept = pd.read_parquet("kept.parquet")
    assert (kept.message.tolist(), kept.prediction.tolist()) == (list(texts), model.predict(texts).tolist())
    for written in map(pd.read_csv, ("whole.csv", "pieces.csv.gz")):
        assert list(written) == ["prediction", "probability_cards", "probability_loans", "probability_rates"]
        assert written.prediction.tolist() == model.predict(texts).tolist()
        np.testing.assert_allclose(written.iloc[:, 1:], model.predict_proba(texts), atol=1e-5)

    hotloop("export", "model", "--out", "model.onnx", "--folder", "tuned")
    assert Path("model.onnx").exists() and Path("model-tokenizer.json").exists()
    np.testing.assert_allclose(hl.TextClassifier(pretrained="tuned").predict_proba(texts), model.predict_proba(texts))


def test_rows_that_are_held_out_and_rows_with_no_label(train, hotloop):
    with open("rows.csv", "a") as stream:
        stream.write("120,a c,\n121,a c,NA\n")
    result = train("--validation", "new.csv", "--json")
    assert [result[key] for key in ("rows", "texts", "validation_texts", "test_rows")] == [120, 96, 300, 24]
    assert "skipped 2 rows with no target" in hotloop.err
    assert "NA" in train("--not-missing", "NA", "--json")["classes"]


@pytest.mark.parametrize(("classes", "shown"), [(3, "Confusion matrix"), (15, "Most confused classes")])
def test_the_report_has_the_most_confident_mistakes(classes, shown, train):
    texts = [f"<b>{text}" for text in topics(60)[0]]
    labels = np.arange(60) % classes
    pd.DataFrame({"body": texts, "topic": labels}).to_csv("rows.csv", index=False)
    train("--test", "rows.csv", "--report", "page.html")
    page = Path("page.html").read_text("utf-8")
    assert shown in page and "<b>" not in page and "include 60 of the 60 test texts" in page
    chances = hl.load("model").predict_proba(texts)
    worst = np.argmax(chances.max(axis=1) * (chances.argmax(axis=1) != labels))
    cells = re.findall("<td>(.*?)</td>", page.partition("Most confident mistakes")[2])
    assert (texts[int(cells[0]) - 1], cells[4]) == (texts[worst], f"{chances[worst].max():.3f}")


def test_a_warm_start_keeps_the_weights_and_the_classes(train, hotloop):
    train("--max-length", 40)
    pd.read_csv("rows.csv").query("topic != 'loans'").to_csv("fewer.csv")
    columns = "--text", "body", "--target", "topic"
    gently = "--learning-rate", 1e-9, "--epochs", 1
    result = hotloop(
        "train-classifier", "fewer.csv", *columns, "--warm-start", "model", "--out", "more", *gently, "--json"
    )
    assert (result["classes"], result["settings"]["max_length"]) == (["cards", "loans", "rates"], 40)
    first, second = (hl.load(name).predict_proba(topics(9)[0]) for name in ("model", "more"))
    np.testing.assert_allclose(first, second, atol=1e-5)


def test_a_run_that_is_stopped_and_resumed(train):
    whole = train("--epochs", 3, "--json")
    assert train("--epochs", 3, "--checkpoint", "run", "--target-loss", 99, "--json")["epochs"] == 1
    assert train("--epochs", 3, "--checkpoint", "run", "--resume", "--json")["test"] == whole["test"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--text", "note"), "lacks the column 'note'"),
        (("--text", "last"), "both name the column 'topic'"),
        (("--target", "id"), "has 120 different labels in 120 rows"),
        (("--out", "rows.csv"), "it is also an input"),
        (("--report", "model"), "must each name a file of its own"),
        (("--validation", "new.csv", "--validation-fraction", 0.1), "Give either"),
        (("--test", "other.csv"), "'fees' at row 1 below the header, column 'topic' is not one of the classes"),
        (("--warm-start", "other.csv"), "or else a model file as --warm-start"),
        (("--pretrained", "topics.safetensors"), "or else a model file as --warm-start"),
        (("--pretrained", "."), "has no config.json"),
    ],
)
def test_mistake(options, message, train):
    Path("other.csv").write_text("body,topic\na,fees\n")
    assert message in train(*options, status=2)
    assert not Path("model").exists()


def test_mistakes_with_a_model(hotloop, bert):
    hl.TextClassifier(pretrained=bert, epochs=1).fit(*topics(6)).save("text")
    hl.MLPRegressor(max_iter=1).fit(np.eye(3), [0, 1, 2]).save("table")
    for arguments, message in {
        ("predict", "text", "customers.csv", "--out", "p.csv"): "pass --text",
        ("evaluate", "text", "customers.csv", "--text", "city"): "pass --target",
        ("predict", "table", "customers.csv", "--text", "city", "--out", "p.csv"): "--text is for a model from",
        ("export", "table", "--folder", "folder"): "which Transformers cannot load",
        ("export", "text", "--folder", "."): "a new or an empty folder",
        ("export", "text"): "Give --out",
    }.items():
        assert message in hotloop(*arguments, status=2)


def test_the_manual(train, hotloop, bert):
    """With tiny models in place of the published ones."""
    page = (Path(__file__).parents[2] / "docs" / "text-classification.md").read_text("utf-8")
    published = make_checkpoint(Path("published"), "distilbert", "AutoModelForSequenceClassification")
    page = re.sub(r"sentence-transformers/[\w-]+", str(bert), re.sub(r"distilbert/[\w-]+", str(published), page))
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), {})
    pd.read_csv("rows.csv").rename(columns={"body": "message"}).to_csv("messages.csv")
    for line in re.findall(r"^hotloop (.*)", page, re.MULTILINE):
        hotloop(*line.split(), *["--epochs", 1] * line.startswith("train"))
    assert Path("topics/model.safetensors").exists()
