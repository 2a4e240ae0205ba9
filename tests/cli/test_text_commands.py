"""`hotloop train-text`, `translate`, and `evaluate` and `export` for a translator."""

import errno
import io
import json
import os
import select
import subprocess
import sys
from pathlib import Path
from subprocess import PIPE

import pytest

import hotloop as hl
from hotloop.cli.demo_translator import synthetic_dates
from tests.support.runs import python
from tests.support.text import DATES, ROOT, SAVED, Trickle, hotloop, write_pairs  # noqa: F401

pytestmark = pytest.mark.filterwarnings("always::UserWarning")
SOURCES, TARGETS = synthetic_dates(40)
SMALL = ("--width", 16, "--heads", 2, "--layers", 1, "--feed-forward", 24, "--epochs", 2, "--out", "model.safetensors")


@pytest.fixture
def run(hotloop):  # noqa: F811
    write_pairs("pairs.tsv", SOURCES, TARGETS)
    write_pairs("dates.tsv", DATES, DATES.values())
    for name, lines in {"de": SOURCES, "en": TARGETS, "dates.de": DATES, "dates.en": DATES.values()}.items():
        Path(name).write_text("\n".join(lines))
    return hotloop


def in_another_process(*arguments, stdin=b""):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "LC_ALL": "C", "PYTHONIOENCODING": "ascii"}
    command = [sys.executable, "-m", "hotloop", *map(str, arguments)]
    return subprocess.run(command, input=stdin, env=environment, capture_output=True, check=True).stdout.decode()


@pytest.mark.filterwarnings("ignore:BLEU is 0")
def test_one_file_and_two_files_train_the_same_model(run):
    options = (*SMALL, "--dropout", 0.05, "--learning-rate", 0.01, "--batch-tokens", 64, "--vocab-size", 270, "--json")
    joined = ("pairs.tsv", "--validation", "dates.tsv", "--test", "dates.tsv")
    apart = ("--source", "de", "--target", "en", "--validation", "dates.de", "--validation-target", "dates.en")
    results = []
    for files in (joined, (*apart, "--test", "dates.de", "--test-target", "dates.en")):
        status, output, messages = run("train-text", *files, *options)
        assert status == 0 and "epoch 2/2" in messages and "validation loss" in messages
        results.append(result := json.loads(output))
        assert result.pop("whole_seconds") > result.pop("training_seconds") > result.pop("step_seconds") > 0
    assert results[0] == results[1]
    shape = {"width": 16, "heads": 2, "layers": 1, "feed_forward": 24, "vocab_size": 270, "dropout": 0.05}
    assert result["settings"] == shape | {"epochs": 2, "batch_tokens": 64, "learning_rate": 0.01, "max_length": 256}
    assert result["test"] == hl.load("model.safetensors").evaluate(DATES, DATES.values())
    assert (result["pairs"], result["device"], len(result["validation_loss"])) == (40, "cpu", 2)


def test_a_warm_start_goes_on_from_a_model_and_leaves_its_file_alone(run):
    status, output, _ = run("train-text", "pairs.tsv", "--warm-start", SAVED, "--epochs", 1, "--out", "more", "--json")
    assert status == 0 and json.loads(output)["settings"]["vocab_size"] == hl.load(SAVED).fitted_.subwords.size
    assert hl.load("more").translate(DATES) == list(DATES.values()) and not hl.load("more").warm_start
    assert run("train-text", "pairs.tsv", "--warm-start", "more", "--out", "more")[0] == 2


def test_n_best_lists_and_scores_have_a_line_for_each_line(run):
    translator, sources = hl.load(SAVED), ["3 May 1999", "", "25.12.2004"]
    status, output, _ = run("translate", SAVED, "--n-best", 2, stdin="\n".join(sources).encode())
    expected = [
        [{"text": x.text, "score": round(x.score, 6)} for x in found] for found in translator.n_best(sources, 2)
    ]
    assert status == 0 and list(map(json.loads, output.splitlines())) == expected
    assert "no --temperature" in run("translate", SAVED, "--n-best", 2, "--temperature", 1)[2]

    write_pairs("scored.tsv", ["source", *sources], ["target", "1999-05-03", "", "1999"])
    status, output, _ = run("score", SAVED, "scored.tsv", "--length-penalty", 0)
    good, bad = translator.score(sources[::2], ["1999-05-03", "1999"], length_penalty=0)
    assert status == 0 and output.splitlines() == ["", f"{good:.6f}", "", f"{bad:.6f}"]
    assert run("score", SAVED, "dates.de", "--target", "dates.en")[1] == run("score", SAVED, "dates.tsv")[1]


def test_translate_unquotes_a_csv_file_and_warns_of_columns(run):
    Path("dates.csv").write_text("".join(f'"{line}"\r\n' for line in DATES))
    status, output, messages = run("translate", SAVED, "dates.csv")
    assert (status, output.splitlines(), messages) == (0, list(DATES.values()), "")
    assert run("train-text", "pairs.tsv", *SMALL)[0] == 0
    status, output, messages = run("translate", "model.safetensors", "dates.tsv")
    assert (status, len(output.splitlines()), messages.count("give only the sources")) == (0, len(DATES), 1)


def test_a_run_stopped_in_another_process_resumes_to_the_unbroken_result(run):
    command = ("train-text", "pairs.tsv", "--validation", "dates.tsv", *SMALL, "--json")
    whole = json.loads(run(*command)[1])
    stopped = in_another_process(*command, "--checkpoint", "run.ckpt", "--target-loss", 100)
    assert json.loads(stopped)["loss"] == whole["loss"][:1]
    resumed = json.loads(run(*command, "--checkpoint", "run.ckpt", "--resume", "--max-seconds", 1e6)[1])
    assert (resumed["loss"], resumed["validation_loss"]) == (whole["loss"], whole["validation_loss"])


def test_translate_gives_a_line_for_each_line(run):
    status, output, messages = run(
        "translate", SAVED, stdin=b"\xef\xbb\xbf3 May 1999\r\n\r\n" + b"9" * 99 + b"\n25.12.2004"
    )
    lines = output.split("\n")
    assert (status, lines[:2], lines[3:]) == (0, ["1999-05-03", ""], ["2004-12-25", ""])
    assert "warning: Only the first 32 tokens" in messages and "line 3" in messages
    assert run("translate", SAVED, "dates.de", "--beam", 1) == (0, "".join(f"{x}\n" for x in DATES.values()), "")
    assert run("translate", SAVED) == (0, "", "")
    assert run("translate", SAVED, "-", stdin=b"3 May 1999") == (0, "1999-05-03\n", "")


def test_translate_answers_each_line_of_a_pipe_before_the_next_is_written():
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "PYTHONUNBUFFERED": ""}
    command = [sys.executable, "-m", "hotloop", "translate", SAVED]
    with subprocess.Popen(command, env=environment, stdin=PIPE, stdout=PIPE, text=True, bufsize=1) as process:
        try:
            for source, target in (DATES | {"": ""}).items():
                process.stdin.write(f"{source}\n")
                assert select.select([process.stdout], [], [], 120)[0], "no answer came"
                assert process.stdout.readline() == f"{target}\n"
        finally:
            process.stdin.close()
    assert process.returncode == 0


def test_a_pipe_gets_the_samples_and_the_line_numbers_of_a_file(run):
    text = "\n".join([*DATES, "", "März " * 40, *DATES]).encode()
    command = ("translate", SAVED, "--temperature", 2)
    status, output, messages = run(*command, stdin=text)
    assert status == 0 and len(set(output.splitlines())) > 6 and "line 6" in messages
    assert run(*command, stdin=Trickle(text)) == (status, output, messages)


def test_standard_input_reaches_every_rank(run):
    with open("dates.de") as sources:
        result = python("-m", "hotloop", "translate", SAVED, ranks=2, stdin=sources)
    assert (result.returncode, result.stdout.splitlines()) == (0, list(DATES.values()))


class SmallDisk(io.RawIOBase):
    """Takes what it has room for, as a file does."""

    room = 15

    def writable(self):
        return True

    def write(self, data):
        if not self.room:
            raise OSError(errno.ENOSPC, "No space left on device")
        taken = min(self.room, len(data))
        self.room -= taken
        return taken


@pytest.mark.parametrize("buffered", [True, False])
def test_translations_cut_short_by_a_full_disk_are_an_error(buffered, run, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", io.TextIOWrapper(io.BufferedWriter(SmallDisk()) if buffered else SmallDisk()))
        status, _, messages = run("translate", SAVED, "dates.de")
    assert (status, messages) == (2, "error: Cannot write to standard output: No space left on device.\n")


def test_translate_reads_utf8_in_any_locale():
    output = in_another_process("translate", SAVED, stdin="März\n3 May 1999\n".encode())
    assert output.splitlines() == hl.load(SAVED).translate(["März", "3 May 1999"])


def test_evaluate_gives_the_same_metrics_however_the_pairs_were_saved(run):
    write_pairs("wrong.tsv", DATES, [*list(DATES.values())[:3], "2004-12-26"])
    clean = json.loads(run("evaluate", SAVED, "wrong.tsv", "--json")[1])
    assert clean["exact"] == 0.75 and 50 < clean["bleu"] < 100 and 50 < clean["chrf"] < 100
    text = "Source\tTarget\n\n" + Path("wrong.tsv").read_text() + "A note\t\n"
    Path("excel.txt").write_bytes(text.replace("\n", "\t\r\n").encode("utf-16"))
    status, output, messages = run("evaluate", SAVED, "excel.txt", "--encoding", "utf-16", "--json")
    assert (status, json.loads(output)) == (0, clean)
    assert "taken for a header" in messages and "empty side: line 7" in messages
    assert run("evaluate", SAVED, "dates.de", "--target", "dates.en")[1].startswith("bleu 100.0000  chrf 100.0000")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("train-text", *SMALL), "either a file of pairs, or both --source and --target"),
        (("train-text", "--source", "de", *SMALL), "both --source and --target"),
        (("train-text", "pairs.tsv", "--target", "en", *SMALL), "either a file of pairs"),
        (("train-text", "--source", "de", "--target", "dates.en", *SMALL), "de has 40 lines and dates.en has 4"),
        (("train-text", "de", *SMALL), "Line 1 of de has no tab"),
        (("train-text", "pairs.tsv", "--test", "absent", *SMALL), "Cannot read absent"),
        (("train-text", "pairs.tsv", "--test", os.devnull, *SMALL), "holds no sentence pairs"),
        (("train-text", "pairs.tsv", "--test-target", "en", *SMALL), "--test-target needs --test"),
        (("train-text", "pairs.tsv", "--out", "nowhere/model"), "Cannot write nowhere/model"),
        (("train-text", "pairs.tsv", "--out", "pairs.tsv"), "also an input"),
        (("train-text", "pairs.tsv", *SMALL, "--precision", "bf16"), "bf16 needs a GPU"),
        (("train-text", "pairs.tsv", *SMALL, "--checkpoint", "model.safetensors"), "a file of its own"),
        (("train-text", "pairs.tsv", *SMALL, "--checkpoint", "pairs.tsv"), "also an input"),
        (("train-text", "pairs.tsv", *SMALL, "--resume"), "resume needs the checkpoint"),
        (("train-text", "pairs.tsv", *SMALL, "--resume", "--checkpoint", "absent"), "Cannot read absent"),
        (("translate", "pairs.tsv"), "not a hotloop model"),
        (("translate", SAVED.with_name("format1-trainer.safetensors")), "not a translator"),
        (("translate", SAVED, "de", "--top-k", 3), "Give a temperature above 0"),
        (("predict", SAVED, "de", "--out", "out.csv"), "Translator"),
    ],
)
def test_a_mistake_is_one_message_before_any_training(arguments, message, run):
    status, output, messages = run(*arguments)
    assert (status, output, len(messages.splitlines())) == (2, "", 1)
    assert message in messages
