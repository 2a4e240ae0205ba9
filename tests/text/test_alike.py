"""What the three models that start from a pretrained one all do. These need neither Transformers nor PyTorch."""

import json
import pickle
import shutil
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import hotloop as hl
from hotloop.engine import parameters
from hotloop.errors import InputError
from hotloop.storage.model_file import read_model
from hotloop.text.pretrained.model import Pretrained, open_pretrained
from tests.support.bounds import assert_identical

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


def test_the_merged_weights_are_those_of_the_trainer_and_need_no_pretrained_files(case):
    new, data, _ = case
    model = new(epochs=1)

    def save_and_remove(_):
        model.save("during")
        shutil.rmtree("tiny")

    model.fit(*data, on_epoch=save_and_remove).save("after")
    assert_identical(read_model("after").group("parameter"), read_model("during").group("parameter"))


def test_a_fit_that_is_interrupted_while_it_merges_leaves_the_earlier_model(case, monkeypatch):
    new, data, outputs = case
    model = new(warm_start=True).fit(*data)
    before, summary = outputs(model), model.summary_

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(hl.nn.LoRA, "merged", interrupt)
        model.fit(*data)
    assert np.array_equal(outputs(model), before) and model.summary_ is summary


def enlarge(folder):
    """Gives it wide feed-forward layers of random weights, and returns the bytes of all its weights."""
    model, _ = open_pretrained(folder)
    sizes = {"intermediate_size": 100_000 // model.architecture.width, "num_hidden_layers": 8}
    config = json.dumps({**model.config.settings, **sizes})
    architecture = Pretrained(folder, model.documents | {"config.json": config}).architecture
    links = [*architecture.links(), *(architecture.language_links() if architecture.decoder else ())]
    random = np.random.default_rng(0)
    tensors = {x.name: random.standard_normal(x.shape, np.float32) / 50 for link in links for x in link.parts}
    safetensors.numpy.save_file(tensors, Path(folder, "model.safetensors"))
    Path(folder, "config.json").write_text(config)
    return sum(x.nbytes for x in tensors.values())


def test_ending_a_fit_with_lora_and_saving_each_take_one_more_copy_of_the_weights(case, monkeypatch):
    """The pieces in which the weights are read are scaled down with the model."""
    new, data, _ = case
    monkeypatch.setattr(parameters, "_ROWS_READ_AT_ONCE", 256)
    monkeypatch.setattr("hotloop.data.threads._MOST_THREADS", 1)
    weights, model = enlarge("tiny"), new(epochs=1, lora=1)
    try:
        model.fit(*(x[::6] for x in data), on_epoch=lambda _: tracemalloc.start())
        assert weights <= tracemalloc.get_traced_memory()[1] < 1.4 * weights
        for save in (model.save, model.save_pretrained):
            tracemalloc.clear_traces()
            save(save.__name__)
            assert tracemalloc.get_traced_memory()[1] < 1.4 * weights
    finally:
        tracemalloc.stop()
