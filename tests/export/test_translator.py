"""ONNX Runtime against the translator that was exported."""

import runpy

import numpy as np
import pytest

import hotloop as hl
from hotloop.cli.demo_translator import synthetic_dates
from hotloop.cli.export import export
from hotloop.errors import FileError
from tests.support.bounds import BOUNDS, assert_close
from tests.support.text import ROOT, SAVED, TINY

onnxruntime = pytest.importorskip("onnxruntime")


def test_the_example_reproduces_greedy_output(tmp_path):
    export(SAVED, tmp_path / "dates.onnx")
    translate = runpy.run_path(str(ROOT / "examples" / "onnx_translate.py"))["translate"]
    sources = [*synthetic_dates(3100)[0][3000:], "", " Größe 🐕", "May"]
    assert translate(tmp_path / "dates", sources) == hl.load(SAVED).translate(sources, beam=1)


def test_several_layers_give_the_same_logits_through_the_cache_and_with_padding(tmp_path):
    translator = hl.Translator(**TINY | {"layers": 3}, epochs=1).fit(*synthetic_dates(40))
    translator.export(str(tmp_path / "model.onnx"))
    encoder, decoder = (
        onnxruntime.InferenceSession(tmp_path / f"model-{part}.onnx") for part in ("encoder", "decoder")
    )
    (source, targets), lengths = np.random.default_rng(0).integers(250, size=(2, 3, 9)), np.array([9, 1, 4])

    (memory,) = encoder.run(None, {"source": source, "source_lengths": lengths})
    cache, steps = memory[:, :0], []
    for token in targets.T:
        logits, cache = decoder.run(None, {"token": token, "cache": cache, "memory": memory, "source_lengths": lengths})
        steps.append(logits)
    expected = translator._fitted.trainer.predict(([x[:n] for x, n in zip(source, lengths, strict=True)], targets))
    assert_close(np.stack(steps, 1), expected, BOUNDS["ieee"]["model"])


def test_no_file_is_replaced_unless_all_can_be(tmp_path):
    (tmp_path / "dates-encoder.onnx").write_text("earlier")
    (tmp_path / "dates-tokenizer.json").mkdir()
    with pytest.raises(FileError, match=r"dates-tokenizer\.json: it is a folder"):
        hl.load(SAVED).export(tmp_path / "dates.onnx")
    assert (tmp_path / "dates-encoder.onnx").read_text() == "earlier"
    assert len(list(tmp_path.iterdir())) == 2
