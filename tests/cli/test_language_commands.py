"""`hotloop train-lm` and `generate`, and `evaluate` and `export` on their model. All text is synthetic."""

# ruff: noqa: F811

import gzip
import json
import re
import shlex
import sys
from pathlib import Path

import pytest

import hotloop as hl
from hotloop.jobs.example_files import Layout, read_examples
from tests.support.runs import python
from tests.support.text import ROOT, SAVED, SAVED_LANGUAGE_MODEL, VERSE, hotloop  # noqa: F401

TINY = ["--width", 8, "--layers", 1, "--max-length", 32, "--epochs", 2, "--out", "lm"]
CHAT = [{"role": "user", "content": "Q, 1"}, {"role": "assistant", "content": "None"}]


def json_lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


@pytest.mark.parametrize(
    ("name", "contents", "layout", "expected"),
    [
        ("a.txt.gz", "\ufeff" + VERSE, {}, [VERSE]),
        ("a.md", "a \r\n b\n", {"lines": True}, ["a ", " b"]),
        ("a.jsonl", json_lines({"text": VERSE}, {"messages": CHAT}) + "\n", {}, [VERSE, CHAT]),
        ("a.JSONL.gz", json_lines({"prompt": "a", "completion": " b"}), {}, [("a", " b")]),
        ("a.json", json_lines({"q": "Q, 1", "a": "None"}), {"prompt": "q", "answer": "a", "chat": True}, [CHAT]),
        ("a.json", json.dumps([{"text": "a"}, "b"], indent=1), {}, ["a", "b"]),
        ("a.csv", 'id,q,a\n1,"Q, 1",None\n2,x,007\n', {"prompt": "q", "answer": "a"}, [("Q, 1", "None"), ("x", "007")]),
        ("a.dat", 'id;body\n1;"a\nb"\n2;c\n', {"text": "body"}, ["a\nb", "c"]),
    ],
)
def test_each_kind_of_file(name, contents, layout, expected, tmp_path):
    (tmp_path / name).write_bytes(gzip.compress(contents.encode()) if name.endswith(".gz") else contents.encode())
    assert read_examples(tmp_path / name, Layout(**layout), {"encoding": None}, print) == expected


def test_evaluate_reads_a_file_as_training_did(hotloop):
    Path("a.txt").write_text("one two\nthree\n" * 5)
    status, out, _ = hotloop("train-lm", "a.txt", "a.txt", "--lines", "--test", "a.txt", "--json", *TINY)
    result = json.loads(out)
    assert (status, result["examples"]) == (0, 20)
    assert result["test"] == pytest.approx(hl.load("lm").evaluate(["one two", "three"]))
    assert json.loads(hotloop("evaluate", "lm", "a.txt", "--json")[1]) == pytest.approx(result["test"])


def test_generate_writes_the_continuation_alone(hotloop, monkeypatch):
    command = "generate", SAVED_LANGUAGE_MODEL, "--stop", "one", "--stop", "x"
    prompt, expected = VERSE + VERSE[:8], (0, VERSE[8:] + "\n", "")
    assert hotloop(*command, prompt) == hotloop(*command, "-", "--beam", 2, stdin=prompt.encode()) == expected
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert hotloop(*command, prompt)[1] == expected[1].replace("\r", "\\r")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train-lm empty.txt --out lm", "no text to predict in empty.txt"),
        ("train-lm a.txt --out a.txt", "a.txt"),
        ("train-lm latin.txt --out lm", "latin.txt is not utf-8 text, at line 2"),
        ("train-lm a.csv --out lm", "is a table, so name its columns"),
        ("train-lm a.csv --prompt q --out lm", "both --prompt and --answer"),
        ("train-lm a.jsonl --out lm", "Line 2 of a.jsonl: It needs 'text', .* and has 'body'"),
        ("train-lm broken.jsonl --out lm", "Line 1 of broken.jsonl is not JSON"),
        ("train-lm a.jsonl --lines --out lm", "--lines is for plain text"),
        ("train-lm a.txt --chat --out lm", "--chat is for prompts and answers"),
        ("train-lm a.txt --pretrained {lm} --out lm", "a model file as --warm-start"),
        ("train-lm a.txt --warm-start {lm} --width 99 --out lm", "has its own width"),
        ("generate {translator} a", "holds a Translator, and not a language model"),
        ("generate absent.safetensors a", "Cannot read absent.safetensors"),
        ("generate {lm} a --chat", "has no chat template"),
        ("generate {lm} a --max-tokens 70", "has 2 tokens, and with 70 new ones .* has 64"),
        ("evaluate {translator} a.txt --lines", "are for a model from `hotloop train-lm`"),
        ("predict {lm} a.csv --out b.csv", "LanguageModel"),
    ],
)
def test_a_mistake_is_named(command, message, hotloop):
    files = {"a.txt": "a", "empty.txt": "", "latin.txt": "a\né", "a.csv": "q,a\n1,2", "broken.jsonl": "{"}
    for name, text in (files | {"a.jsonl": json_lines({"text": "a"}, {"body": "b"})}).items():
        Path(name).write_bytes(text.encode("latin-1"))
    status, out, err = hotloop(*(x.format(lm=SAVED_LANGUAGE_MODEL, translator=SAVED) for x in command.split()))
    assert (status, out) == (2, "") and re.search(message, err)


def test_two_ranks_train_what_one_does(hotloop):
    Path("a.txt").write_text(VERSE * 10)
    command = "train-lm", "a.txt", *TINY, "--dropout", 0, "--validation-fraction", 0.2, "--json"
    alone, together = json.loads(hotloop(*command)[1]), json.loads(python("-m", "hotloop", *command, ranks=2).stdout)
    assert together["validation_loss"] == pytest.approx(alone["validation_loss"], 1e-4)


def test_the_examples_of_the_manual_run(hotloop, tmp_path):
    from tests.support.language import TEMPLATE, change, published

    change(published(tmp_path / "tiny", "llama"), "tokenizer_config.json", chat_template=TEMPLATE)
    Path("plays.txt").write_text(VERSE)
    Path("unseen.txt").write_text(VERSE)
    Path("questions.csv").write_text("question,reply\nWhy?,Because.\nHow?,So.\n")
    page = (ROOT / "docs" / "language-models.md").read_text("utf-8")
    page, names = page.replace("HuggingFaceTB/SmolLM2-135M-Instruct", "tiny"), {}
    for language, block in re.findall(r"```(python|sh)\n(.*?)```", page, re.DOTALL):
        if language == "python":
            exec(block, names)
        for line in re.findall("^hotloop (.*)", block, re.MULTILINE):
            status, _, err = hotloop(*shlex.split(line), *["--epochs", 1] * line.startswith("train"))
            assert status == 0, err
    assert Path("tuned/model.safetensors").exists()
