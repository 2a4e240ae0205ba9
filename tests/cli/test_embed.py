"""`hotloop embed`, and an embedder in the other commands."""

# ruff: noqa: F811

import gzip
import io
import re
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import hotloop as hl
from hotloop.jobs import embedding, text_columns
from hotloop.text import files
from hotloop.text.embedding import encoder
from tests.support.bounds import BOUNDS, assert_close
from tests.support.embedders import make_embedder, synthetic_pairs
from tests.support.tables import hotloop  # noqa: F401

LINES = ["The cat sat.", "", 'a "run", 猫', "NA", "007", "dogs"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return make_embedder(tmp_path_factory.mktemp("embedder"), general={"prompts": {"query": "a cat: "}})


def assert_wrote(expected):
    found = np.load("out.npy")
    assert (found.shape, found.dtype) == (expected.shape, np.float32)
    assert_close(dict(enumerate(found)), dict(enumerate(expected)), BOUNDS["ieee"]["model"])


def test_lines_and_columns(hotloop, folder, monkeypatch):
    text, table = "\r\n".join(LINES), pd.DataFrame({"id": range(len(LINES)), "words": LINES})
    Path("lines.txt").write_bytes(text.encode("utf-8-sig"))
    Path("wide.txt").write_bytes(text.encode("utf-16"))
    Path("lines.gz").write_bytes(gzip.compress(text.encode()))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
    table.to_csv("table.csv", index=False, sep=";")
    table.to_parquet("table.parquet")
    expected = hl.Embedder(pretrained=folder).embed(LINES)
    columns = ["table.csv --text words", "table.parquet --text last"]
    for given in ["lines.txt", "wide.txt --encoding utf-16", "lines.gz", "-", *columns]:
        assert "wrote 6 vectors of 24" in hotloop("embed", *given.split(), "--pretrained", folder, "--out", "out.npy")
        assert_wrote(expected)
    monkeypatch.setattr(text_columns, "_MOST_BYTES_AT_ONCE", 0)
    for given in columns:
        hotloop("embed", *given.split(), "--pretrained", folder, "--out", "out.npy")
        assert_wrote(expected)
    Path("empty.txt").touch()
    hotloop("embed", "empty.txt", "--pretrained", folder, "--out", "out.npy")
    assert np.load("out.npy").shape == (0, 24)


@pytest.mark.filterwarnings("always:.* cut to")
def test_settings_and_a_saved_model(hotloop, folder):
    Path("lines.txt").write_text("\n".join(LINES), "utf-8")
    embedder = hl.Embedder(pretrained=folder, pooling="first", normalize=False, max_length=9)
    embedder.save("model")
    with pytest.warns(UserWarning):
        expected = embedder.embed(LINES, prompt="a cat: ")
    flags = ["--pooling", "first", "--no-normalize", "--max-length", 9, "--prompt-name", "query"]
    for given in ([folder, *flags], ["model", "--prompt", "a cat: "]):
        assert hotloop("embed", "lines.txt", "--out", "out.npy", "--pretrained", *given).count("were cut to") == 1
        assert_wrote(expected)
    assert "model-tokenizer.json" in hotloop("export", "model", "--out", "model.onnx")
    assert "an Embedder, and not a table" in hotloop("predict", "model", "customers.csv", "--out", "x.csv", status=2)


@pytest.mark.parametrize("given", ["lines.txt", "table.csv --text first", "table.parquet --text first"])
def test_only_a_small_part_of_a_file_is_held(given, hotloop, folder, monkeypatch):
    monkeypatch.setattr(files, "_BLOCK_BYTES", 300)
    monkeypatch.setattr(text_columns, "_MOST_BYTES_AT_ONCE", 0)
    monkeypatch.setattr(text_columns, "_MOST_ROWS_AT_ONCE", 40)
    monkeypatch.setitem(encoder._RUN, "cpu", 600)
    texts, held = synthetic_pairs(1000)[0], [0]
    Path("lines.txt").write_text("\n".join(texts))
    table = pd.DataFrame({"text": texts, "id": range(1000)})
    table.to_csv("table.csv", index=False)
    table.to_parquet("table.parquet")

    def counted(parts, sign):
        for part in parts:
            held.append(held[-1] + sign * len(part))
            yield part

    read, write = embedding.text_pieces, embedding._write_rows
    monkeypatch.setattr(embedding, "text_pieces", lambda *arguments: counted(read(*arguments), 1))
    monkeypatch.setattr(embedding, "_write_rows", lambda path, blocks, width: write(path, counted(blocks, -1), width))
    hotloop("embed", *given.split(), "--pretrained", folder, "--out", "out.npy")
    assert max(held) < 300
    assert_wrote(hl.Embedder(pretrained=folder).embed(texts))


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ("customers.csv", "Choose its column with --text"),
        ("customers.csv --text absent", "absent"),
        ("absent.txt", "Cannot read absent.txt"),
        ("lines.txt --no-header", "--header is for a table"),
        ("lines.txt --out lines.txt", "it is also an input"),
        ("lines.txt --out vectors.csv", "vectors.csv is named as a table, and the vectors are a NumPy array"),
        ("lines.txt --prompt-name title", "must be one of 'query', 'document'"),
        ("lines.txt --pretrained lines.txt --no-normalize", "leave --normalize out"),
        ("lines.txt --pretrained absent.safetensors", "Cannot read absent.safetensors"),
        ("lines.txt --pretrained trainer", "holds a Trainer, and not an Embedder"),
        ("broken.txt", "not utf-8 text, at line 3"),
    ],
)
def test_a_mistake_leaves_the_earlier_output(given, words, hotloop, folder, monkeypatch):
    monkeypatch.setattr(files, "_BLOCK_BYTES", 2)
    Path("lines.txt").write_text("a\n")
    Path("broken.txt").write_bytes(b"a\nb\n\xff\n")
    Path("out.npy").write_text("earlier")
    hl.Trainer(hl.nn.Dense(1)).build(1).save("trainer")
    assert words in hotloop("embed", "--pretrained", folder, "--out", "out.npy", *given.split(), status=2)
    assert Path("out.npy").read_text() == "earlier" and not list(Path().glob(".hotloop*"))


def test_the_manual(hotloop, folder):
    """With a tiny model in place of the published one."""
    page = (Path(__file__).parents[2] / "docs" / "embeddings.md").read_text("utf-8")
    page, names = re.sub(r"sentence-transformers/[\w-]+", str(folder), page), {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), names)
    Path("sentences.txt").write_text("\n".join(names["answers"]))
    pd.DataFrame({"id": range(3), "message": names["answers"]}).to_csv("tickets.csv", index=False)
    for line in re.findall(r"^hotloop (.*)", page, re.MULTILINE):
        hotloop(*line.split())
    Path("vectors.npy").rename("out.npy")
    assert_wrote(names["vectors"])
