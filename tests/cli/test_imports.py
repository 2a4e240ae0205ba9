"""What the commands do not wait for. Each of these libraries takes from a tenth of a second to a second to import."""

import json
import subprocess
import sys

import pandas as pd
import pytest

from tests.support.checkpoints import make_checkpoint
from tests.support.labelled import topics
from tests.support.tables import customers
from tests.support.text import DATES, VERSE, write_pairs

NEVER = {"sklearn", "scipy.stats", "matplotlib", "onnx", "sacrebleu", "huggingface_hub", "triton", "torch"}
OF_TABLES = {"pandas", "pyarrow", "duckdb"}
TINY = "--width 8 --layers 1 --max-length 32 --epochs 1 --out model"
PROGRAM = """
import json, sys
from hotloop.cli import main
for command in json.loads(sys.argv[1]):
    sys.argv[1:] = command.split()
    try:
        main()
    except SystemExit as ending:
        assert not ending.code, command
print(json.dumps(list(sys.modules)))
"""


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def imported_by(*commands):
    run = subprocess.run([sys.executable, "-c", PROGRAM, json.dumps(commands)], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    return set(json.loads(run.stdout.splitlines()[-1]))


def test_help():
    assert not imported_by("--help", "train --help") & {*NEVER, *OF_TABLES, "numpy"}


def test_tables():
    X, churned, spend = customers()
    X.assign(churned=churned, spend=spend).to_csv("rows.csv", index=False)
    modules = imported_by(
        "train rows.csv --target spend --out model --epochs 1 --ensemble --members 2 --hidden 8",
        "train rows.csv --target churned --out model --epochs 1",
        "predict model rows.csv --out predictions.csv",
        "evaluate model rows.csv",
    )
    assert not modules & {*NEVER, "scipy", "tokenizers"}


def test_a_translator_and_a_language_model(tmp_path):
    write_pairs(tmp_path / "pairs.tsv", DATES, DATES.values())
    (tmp_path / "verse.txt").write_text(VERSE * 20, "utf-8")
    assert not imported_by(f"train-text pairs.tsv {TINY}", f"train-lm verse.txt {TINY}") & {*NEVER, *OF_TABLES}


def test_a_classifier_of_texts(tmp_path_factory):
    bert, (texts, labels) = make_checkpoint(tmp_path_factory.mktemp("bert"), "bert"), topics()
    pd.DataFrame({"body": texts, "topic": labels}).to_csv("rows.csv", index=False)
    modules = imported_by(
        f"train-classifier rows.csv --text body --target topic --pretrained {bert} --out model --epochs 1",
        "predict model rows.csv --out predictions.csv",
    )
    assert not modules & NEVER
