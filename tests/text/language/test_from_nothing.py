"""Language models that are trained from nothing, on synthetic text, and the files that they are saved in."""

import json
import pickle
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import tokenizers

import hotloop as hl
from hotloop.errors import FileError, InputError
from hotloop.storage.model_file import read_model, write_model
from hotloop.text.language import recipe
from hotloop.text.model import NotFittedError
from tests.support.bounds import BOUNDS, assert_close
from tests.support.text import SAVED_LANGUAGE_MODEL, TINY_LANGUAGE_MODEL, VERSE

TINY = TINY_LANGUAGE_MODEL


@pytest.fixture(scope="module")
def trained():
    return hl.LanguageModel(**TINY, epochs=6).fit([VERSE * 80])


def assert_knows_the_verse(model):
    assert model.generate([VERSE + VERSE[:8]], 25)[0].startswith(VERSE[8:] + VERSE[:3])


def test_it_learns_a_text_exactly(native_default_setting):
    # With the default dropout, so small a model misses the verse's last line break for about one seed in eight.
    model = hl.LanguageModel(**TINY, epochs=6, dropout=0.0, **native_default_setting.options).fit([VERSE * 80])
    assert_knows_the_verse(model)
    assert model.evaluate([VERSE * 20])["bits_per_byte"] < 0.1 and model.evaluate(["unlike it"])["bits_per_byte"] > 5


def test_a_share_is_held_out_by_default():
    text = "".join(np.random.default_rng(0).choice(list("ab c\n"), 6000))
    summary = hl.LanguageModel(**TINY | {"vocab_size": 257}, epochs=1).fit([text, ""]).summary_
    assert (summary["tokens"] + summary["validation_tokens"], summary["validation_tokens"]) == (6001, 640)
    assert (len(summary["validation_loss"]), summary["skipped_empty"]) == (1, 1)


def test_the_best_epoch_is_kept_and_a_callback_sees_the_present_one():
    model, unlike, seen = hl.LanguageModel(**TINY, epochs=4), ["zzz qqq " * 9], []
    model.fit([VERSE * 30], validation=unlike, on_epoch=lambda _: seen.append(model.evaluate(unlike)["loss"]))
    assert seen == pytest.approx(model.summary_["validation_loss"]) and model.summary_["kept_epoch"] < 4
    assert model.evaluate(unlike)["loss"] == pytest.approx(min(seen))


def test_a_run_is_resumed_and_a_failed_one_changes_nothing(tmp_path):
    whole = hl.LanguageModel(**TINY, epochs=3, dropout=0.1).fit([VERSE * 20])
    model = hl.LanguageModel(**TINY, epochs=3, dropout=0.1)
    with pytest.raises(ZeroDivisionError):
        model.fit([VERSE * 20], checkpoint=tmp_path / "run", on_epoch=lambda epoch: epoch.epoch == 2 and 1 / 0)
    with pytest.raises(NotFittedError):
        model.generate(["a"])
    model.set_params(epochs=None).fit([VERSE * 20], checkpoint=tmp_path / "run", resume=True)
    assert model.summary_["loss"] == whole.summary_["loss"] and model.evaluate([VERSE]) == whole.evaluate([VERSE])


def test_a_resumed_run_can_be_made_longer(tmp_path):
    model = hl.LanguageModel(**TINY, epochs=1).fit([VERSE * 80], checkpoint=tmp_path / "run")
    model.set_params(epochs=9).fit([VERSE * 80], checkpoint=tmp_path / "run", resume=True, on_epoch=lambda _: True)
    assert len(model.summary_["loss"]) == 2


def test_conversations_get_a_plain_template():
    ask = [[{"role": "user", "content": x}] for x in ("one", "two")]
    model = hl.LanguageModel(**TINY, epochs=60).fit([(ask[0], "uno"), (ask[1], "dos")])
    assert model.generate(ask) == ["uno", "dos"]


def test_even_an_untrained_model_writes_whole_characters():
    model = hl.LanguageModel(**TINY, epochs=1, learning_rate=1e-9).fit(["猫 é"])
    samples = model.generate([""] * 8, 30, temperature=2.0, seed=0)
    assert "\ufffd" not in "".join(samples) and not "".join(samples).isascii()


def test_it_is_saved_and_pickled(trained, tmp_path):
    trained.save(tmp_path / "model")
    for copy in (hl.load(tmp_path / "model"), pickle.loads(pickle.dumps(trained))):
        assert (copy.evaluate([VERSE]), copy.summary_) == (trained.evaluate([VERSE]), trained.summary_)
        assert repr(copy) == repr(trained)


def test_a_file_of_format_2_opens():
    assert_knows_the_verse(hl.load(SAVED_LANGUAGE_MODEL))


def test_transformers_loads_it_as_a_llama(trained, tmp_path):
    from tests.support.checkpoints import in_transformers

    trained.save_pretrained(tmp_path)
    ids, logits = in_transformers(tmp_path, "AutoModelForCausalLM", [VERSE])
    assert trained.fitted_.prompt_ids([VERSE])[0].tolist() == ids[0]
    assert_close(trained.fitted_.trainer.predict((ids,))[0], logits[0], BOUNDS["ieee"]["model"])
    assert_knows_the_verse(hl.LanguageModel(pretrained=tmp_path))


def test_it_is_exported(trained, tmp_path):
    trained.export(tmp_path / "lm.onnx")
    ids = tokenizers.Tokenizer.from_file(str(tmp_path / "lm-tokenizer.json")).encode(VERSE).ids
    inputs = {"tokens": np.array([ids]), "tokens_lengths": np.array([len(ids)])}
    (logits,) = onnxruntime.InferenceSession(tmp_path / "lm.onnx").run(None, inputs)
    assert_close(logits[0], trained.fitted_.trainer.predict(([ids],))[0], BOUNDS["ieee"]["model"])


def _with_config(**changes):
    def damage(header, tensors):
        config = json.loads(tensors["document/config.json"].tobytes()) | changes
        tensors["document/config.json"] = np.frombuffer(json.dumps(config).encode(), np.uint8)

    return damage


@pytest.mark.parametrize(
    "damage",
    [
        _with_config(num_hidden_layers=10**9),
        _with_config(vocab_size=10**9),
        lambda header, tensors: tensors.pop("parameter/norm.gain"),
        lambda header, tensors: tensors.pop("document/tokenizer.json"),
        lambda header, tensors: tensors.update({"document/tokenizer.json": np.full(3, 255, np.uint8)}),
        lambda header, tensors: header["settings"].update(epochs=-1),
        lambda header, tensors: header.pop("summary"),
    ],
)
def test_a_damaged_file(damage, tmp_path):
    file = read_model(SAVED_LANGUAGE_MODEL)
    damage(file.header, file.tensors)
    write_model(tmp_path / "model", file.kind, file.header, file.tensors)
    with pytest.raises(FileError, match="is damaged"):
        hl.load(tmp_path / "model")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model.fit(VERSE), "documents must be a list, got str"),
        (lambda model: model.fit(["", ("a", "")]), "no text to predict in documents"),
        (lambda model: model.fit(["a", Path("b")]), r"In documents, at position 1 .* An example is a string"),
        (lambda model: model.fit(["a"], validation=["\ud800"]), "In validation, .* not valid Unicode"),
        (lambda model: model.fit([[{"role": "user", "content": "a"}]]), "A conversation needs an answer"),
        (lambda model: model.generate([{"role": "user", "content": "a"}]), "Put a single conversation in a list"),
        (lambda model: model.generate([[{"role": "user"}]]), "A message is a dict"),
        (lambda model: model.generate([[{"role": "user", "content": "a"}]]), "has no chat template"),
        (lambda model: model.generate(["a"], stop=[""]), "none of them empty"),
        (lambda model: model.generate(["a"], -1), "max_tokens"),
        (lambda model: model.generate(["a"], 10**30), "The model has 64"),
        (lambda model: model.set_params(device="cpu"), "A setting of set_params"),
        (lambda _: hl.LanguageModel(lora=4).fit(["a"]), "Give pretrained, or leave lora out"),
        (lambda _: hl.LanguageModel(width=12, heads=4).fit(["a"]), "even number of columns"),
    ],
)
def test_a_mistake_is_named(call, message, trained):
    with pytest.raises(InputError, match=message):
        call(trained)
    assert_knows_the_verse(trained)


def test_the_shape_grows_with_the_corpus():
    shapes = [recipe.shape_for(recipe.Settings(), 10**power, "cuda") for power in range(2, 10)]
    sizes, dropouts = [x.layers * x.width**2 for x in shapes], [x.dropout for x in shapes]
    assert sizes == sorted(sizes) and dropouts == sorted(dropouts, reverse=True) and sizes[0] < sizes[-1]


def test_a_stream_through_the_gpu_kernels(cuda_setting):
    model = hl.load(SAVED_LANGUAGE_MODEL, **cuda_setting.options)
    assert "".join(model.stream(VERSE[:8], 12, stop="\t")) == VERSE[8:].partition("\t")[0]
