"""What the three models that start from a pretrained one all do. These need neither Transformers nor PyTorch."""

import pickle
from pathlib import Path

import numpy as np
import pytest

import hotloop as hl
from hotloop.errors import InputError

FIXTURES = Path(__file__).parents[1] / "storage" / "fixtures"
TEXTS = [f"the {word} {letter}" for word in ("cat", "dog", "mat") for letter in "abcd"]
WORDS = [text.split()[1] for text in TEXTS]
# Each one's tiny synthetic model, the arguments of its fit, and numbers that follow from its weights.
KINDS = {
    hl.Embedder: ("embedder", (TEXTS, WORDS), lambda model: model.embed(TEXTS)),
    hl.TextClassifier: ("embedder", (TEXTS, WORDS), lambda model: model.predict_proba(TEXTS)),
    hl.LanguageModel: ("language-model", (TEXTS,), lambda model: model.evaluate(TEXTS)["loss"]),
}


@pytest.fixture(params=KINDS, ids=lambda kind: kind.__name__)
def case(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fixture, data, outputs = KINDS[request.param]
    hl.load(FIXTURES / f"format2-{fixture}.safetensors", device="cpu").save_pretrained("tiny")
    usual = {"pretrained": "tiny", "epochs": 2, "lora": 2, "random_state": 0, "device": "cpu"}
    return lambda **changes: request.param(**usual | changes), data, outputs


def test_a_run_with_lora_is_saved_in_each_way_as_it_goes_and_resumed(case):
    new, data, outputs = case
    model, seen = new(), []

    def save_and_stop(_):
        model.save("file")
        model.save_pretrained("folder")
        model.export("model.onnx")
        seen.extend([outputs(model), pickle.dumps(model)])
        return True

    model.fit(*data, checkpoint="run", on_epoch=save_and_stop)
    for opened in (model, hl.load("file", device="cpu"), new(pretrained="folder")):
        np.testing.assert_allclose(outputs(opened), seen[0], atol=1e-5)
    assert type(pickle.loads(seen[1])) is type(model) and Path("model-tokenizer.json").exists()
    assert np.array_equal(outputs(new().fit(*data, checkpoint="run", resume=True)), outputs(new().fit(*data)))
    assert model.summary_["settings"].keys() >= {"epochs", "learning_rate", "max_length", "lora"}


def test_a_loaded_model_starts_afresh_unless_it_is_warm(case):
    new, data, outputs = case
    model = new().fit(*data)
    model.save("file")
    first = outputs(model)
    assert np.array_equal(outputs(hl.load("file", device="cpu").fit(*data)), first)
    warm = outputs(hl.load("file", device="cpu").set_params(warm_start=True).fit(*data))
    assert np.array_equal(warm, outputs(model.set_params(warm_start=True).fit(*data)))
    assert not np.array_equal(warm, first)


def test_a_max_length_beyond_the_positions(case):
    new, data, _ = case
    with pytest.raises(InputError, match=r"max_length must be from \d to 64 tokens for tiny, got 65"):
        new(max_length=65).fit(*data)
