"""Classifiers that come and go: published ones, folders for Transformers, model files, pickles and ONNX."""

import json
import pickle
import shutil

import numpy as np
import onnxruntime
import pytest
import tokenizers
from scipy.special import softmax
from sklearn.exceptions import NotFittedError

import hotloop as hl
from hotloop.errors import FileError, InputError
from hotloop.storage.model_file import read_model, write_model
from tests.support.checkpoints import CONFIGS, TEXTS, in_transformers, make_checkpoint, real, transformers
from tests.support.labelled import QUICK, topics
from tests.support.pytorch import torch

X, Y = topics(30)
TASK = "AutoModelForSequenceClassification"
LABELS = {0: "rates", 1: "cards", 2: "loans"}


def assert_as_transformers(model, source, texts=TEXTS, dtype=torch.float64):
    _, logits = in_transformers(source, TASK, texts, dtype)
    np.testing.assert_allclose(model.predict_proba(texts), softmax(logits, axis=1), rtol=1e-3)
    names = transformers.AutoConfig.from_pretrained(source).id2label
    assert model.predict(texts).tolist() == [names[x.argmax()] for x in logits]


@pytest.mark.parametrize(("kind", "lora"), list(zip(CONFIGS, [None, 2, None, 2, 2, None, 2], strict=True)))
def test_transformers_loads_a_fine_tuned_model(kind, lora, tmp_path):
    folder = make_checkpoint(tmp_path / "given", kind)
    model = hl.TextClassifier(pretrained=folder, lora=lora, learning_rate=0.01, max_length=60, **QUICK).fit(X, Y)
    model.save_pretrained(tmp_path / "tuned")
    assert_as_transformers(model, tmp_path / "tuned")
    batch = transformers.AutoTokenizer.from_pretrained(tmp_path / "tuned")(TEXTS, padding=True, return_tensors="pt")
    logits = getattr(transformers, TASK).from_pretrained(tmp_path / "tuned")(**batch).logits.detach()
    np.testing.assert_allclose(model.predict_proba(TEXTS), softmax(logits.numpy(), axis=1), rtol=1e-3)
    again = hl.TextClassifier(pretrained=tmp_path / "tuned")
    np.testing.assert_allclose(again.predict_proba(TEXTS), model.predict_proba(TEXTS), atol=1e-6)
    assert again.fitted_.max_length == 60


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    return make_checkpoint(tmp_path_factory.mktemp("published"), "distilbert", TASK, id2label=LABELS)


def test_a_published_classifier_needs_no_fit(published, tmp_path):
    model = hl.TextClassifier(pretrained=published)
    assert model.classes_.tolist() == list(LABELS.values())
    assert_as_transformers(model, published)
    model.save(tmp_path / "model")
    assert hl.load(tmp_path / "model").evaluate(X, Y) == model.evaluate(X, Y)


def test_a_real_published_classifier():
    name = real("distilbert/distilbert-base-uncased-finetuned-sst-2-english")
    model, texts = hl.TextClassifier(pretrained=name), ["A joy from start to end.", "Dull [SEP] and far too long."]
    assert model.predict(texts).tolist() == ["POSITIVE", "NEGATIVE"]
    assert_as_transformers(model, name, texts, torch.float32)


def test_a_published_head_is_kept_for_its_own_labels_only(published):
    before = hl.TextClassifier(pretrained=published).predict_proba(TEXTS)[:, [1, 2, 0]]
    model = hl.TextClassifier(pretrained=published, learning_rate=1e-9, **QUICK)
    np.testing.assert_allclose(model.fit(X, Y).predict_proba(TEXTS), before, atol=1e-5)
    assert abs(model.fit(X, [label.upper() for label in Y]).predict_proba(TEXTS) - before).max() > 0.01


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"architectures": ["DistilBertForTokenClassification"]}, NotFittedError, "no labels of its own"),
        ({"problem_type": "multi_label_classification"}, InputError, "multi_label_classification"),
        ({"id2label": {"0": "score"}}, InputError, "needs two or more"),
        ({"id2label": {"0": "a", "5": "b"}}, InputError, "must name the classes from 0 up"),
        ({"id2label": {"0": "a", "1": "b"}}, FileError, "classifier.weight of .* has shape"),
    ],
)
def test_a_published_model_that_does_not_give_each_text_one_label(changes, error, message, published, tmp_path):
    config = shutil.copytree(published, tmp_path / "model") / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | changes))
    with pytest.raises(error, match=message):
        hl.TextClassifier(pretrained=config.parent).predict(TEXTS)


def test_a_file_and_a_pickle_need_nothing_else(bert, native_exact_setting, tmp_path):
    folder = shutil.copytree(bert, tmp_path / "given")
    model = hl.TextClassifier(pretrained=folder, **QUICK, **native_exact_setting.options).fit(X, Y)
    model.save(tmp_path / "model")
    shutil.rmtree(folder)
    unpickled = pickle.loads(pickle.dumps(model))
    assert unpickled.get_params() == model.get_params()
    for other in (unpickled, hl.load(tmp_path / "model", device="cpu")):
        np.testing.assert_allclose(other.predict_proba(TEXTS), model.predict_proba(TEXTS), atol=1e-5)
        assert other.summary_ == model.summary_
    assert unpickled.fitted_.trainer.device == native_exact_setting.device


def with_many_layers(file):
    config = json.loads(file.tensors["document/config.json"].tobytes()) | {"num_hidden_layers": 10**9}
    file.tensors["document/config.json"] = np.frombuffer(json.dumps(config).encode(), np.uint8)


@pytest.mark.parametrize(
    "damage",
    [
        lambda file: file.header["target"]["labels"].pop(),
        lambda file: file.header.update(max_length=10**9),
        lambda file: file.header.update(columns={"text": "a"}),
        lambda file: file.header["settings"].update(colour=1),
        lambda file: file.tensors.pop("document/tokenizer.json"),
        lambda file: file.tensors.update({"parameter/stray": np.zeros(1, np.float32)}),
        with_many_layers,
    ],
)
def test_a_file_whose_parts_do_not_agree(damage, trained, tmp_path):
    trained.save(tmp_path / "model")
    damage(file := read_model(tmp_path / "model"))
    write_model(tmp_path / "model", file.kind, file.header, file.tensors)
    with pytest.raises(FileError, match="is damaged"):
        hl.load(tmp_path / "model")


@pytest.mark.filterwarnings("ignore:.* cut to")
@pytest.mark.parametrize(("kind", "labels"), [("bert", Y), ("llama", [0, 1] * 15)])
def test_onnx(kind, labels, tmp_path):
    model = hl.TextClassifier(pretrained=make_checkpoint(tmp_path / "given", kind), max_length=9, **QUICK)
    model.fit(X, labels).export(tmp_path / "model.onnx")
    ids = [x.ids for x in tokenizers.Tokenizer.from_file(str(tmp_path / "model-tokenizer.json")).encode_batch(TEXTS)]
    feed = {"tokens": np.array([x + [0] * (9 - len(x)) for x in ids]), "tokens_lengths": np.array(list(map(len, ids)))}
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    prediction, probabilities = session.run(["prediction", "probabilities"], feed)
    assert prediction.tolist() == model.predict(TEXTS).tolist()
    np.testing.assert_allclose(probabilities, model.predict_proba(TEXTS), atol=1e-5)
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == model.classes_.tolist()
