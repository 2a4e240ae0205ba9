"""A run outlives its log."""

import io
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import hotloop as hl
from hotloop.cli.demo_translator import synthetic_dates
from tests.support.runs import dense
from tests.support.text import hotloop, write_pairs  # noqa: F401


def write_small_inputs(folder):
    (folder / "rows.csv").write_text("x,y\n" + "".join(f"{x / 7:.2f},{x > 30}\n" for x in range(60)))
    write_pairs(folder / "pairs.tsv", *synthetic_dates(10))


def closed_stream():
    stream = io.StringIO()
    stream.close()
    return stream


def pipe_with_no_reader():
    reader, writer = os.pipe()
    os.close(reader)
    return io.TextIOWrapper(io.FileIO(writer, "w"), write_through=True)


@pytest.mark.parametrize("stream", [closed_stream, pipe_with_no_reader, lambda: None], ids=["closed", "pipe", "none"])
def test_a_fit_ends_whatever_has_become_of_standard_error(stream, monkeypatch, capsys):
    trainer, data = dense()
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stderr", stream())
        assert len(trainer.fit(**data, epochs=3, verbose=True)) == 3
    assert capsys.readouterr().out == ""


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
@pytest.mark.parametrize("command", ["train rows.csv --target y", "train-text pairs.tsv --width 8 --layers 1"])
def test_a_command_whose_log_is_on_a_full_disk_succeeds(command, tmp_path):
    write_small_inputs(tmp_path)
    words = [sys.executable, "-m", "hotloop", *command.split(), "--out", "model", "--epochs", "2", "--json"]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "PYTHONUNBUFFERED": ""}
    with open("/dev/full", "w") as full:
        result = subprocess.run(words, cwd=tmp_path, env=environment, stdout=subprocess.PIPE, stderr=full)
    assert result.returncode == 0 and json.loads(result.stdout)["kept_epoch"] >= 1
    assert isinstance(hl.load(tmp_path / "model"), hl.MLPClassifier | hl.Translator)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
@pytest.mark.parametrize("command", ["train rows.csv --target y", "train-text pairs.tsv --test pairs.tsv --width 8"])
def test_scores_that_cannot_be_printed_are_one_error_after_the_model_is_saved(command, hotloop, monkeypatch):  # noqa: F811
    write_small_inputs(Path.cwd())
    with open("/dev/full", "w") as full, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", full)
        status, _, messages = hotloop(*command.split(), "--out", "model", "--epochs", 1)
    assert status == 2 and messages.endswith("error: Cannot write to standard output: No space left on device.\n")
    assert isinstance(hl.load("model"), hl.MLPClassifier | hl.Translator)
