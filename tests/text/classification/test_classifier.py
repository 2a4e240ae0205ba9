"""`hl.TextClassifier` learns, and behaves as scikit-learn's classifiers do."""

import copy

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn import metrics
from sklearn.base import clone, is_classifier
from sklearn.compose import ColumnTransformer
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline

import hotloop as hl
from hotloop.data.sequences import Flat
from hotloop.errors import InputError
from hotloop.text.classification import fitted
from hotloop.text.classification.recipe import recipe_for
from hotloop.text.pretrained.config import Config
from hotloop.text.pretrained.families import architecture_of
from hotloop.text.pretrained.model import open_pretrained
from tests.support.checkpoints import make_checkpoint
from tests.support.labelled import LEARNS, QUICK, topics

X, Y = topics()
NEW_X, NEW_Y = topics(30, seed=1)


@pytest.mark.parametrize(("kind", "lora"), [("bert", None), ("roberta", 4), ("gpt2", None), ("llama", 4)])
def test_it_learns(kind, lora, native_default_setting, tmp_path):
    folder = make_checkpoint(tmp_path, kind)
    model = hl.TextClassifier(pretrained=folder, lora=lora, **LEARNS, **native_default_setting.options).fit(X, Y)
    assert model.score(NEW_X, NEW_Y) >= 0.9
    np.testing.assert_allclose(model.predict_proba(["", "a"]).sum(axis=1), 1)


def test_a_step_through_the_gpu_kernels(cuda_setting, tmp_path):
    bert = make_checkpoint(tmp_path, "bert", num_hidden_layers=1)

    def losses(**placement):
        model = hl.TextClassifier(pretrained=bert, epochs=1, random_state=0, **placement)
        summary = model.fit(X[:4], Y[:4], validation=(NEW_X[:3], NEW_Y[:3])).summary_
        return summary["loss"] + summary["validation_loss"]

    np.testing.assert_allclose(losses(**cuda_setting.options), losses(device="cpu"), rtol=0.02)


def test_lora_changes_only_the_products_and_is_merged_without_a_change_of_outputs(bert):
    seen = []
    model = hl.TextClassifier(pretrained=bert, lora=2, **QUICK, learning_rate=0.01)
    model.fit(X, Y, on_epoch=lambda _: seen.append(model.predict_proba(NEW_X)))
    np.testing.assert_allclose(model.predict_proba(NEW_X), seen[-1], atol=1e-5)
    pretrained, tensors = open_pretrained(bert)
    weights = model.fitted_.trainer.parameters()
    assert not [name for name in weights if name.endswith((".up", ".down"))]
    for name, given in tensors.parameters(pretrained.architecture.links()).items():
        is_product = name.startswith("blocks") and name.endswith("weight")
        assert np.array_equal(weights[name], given.read()) != is_product, name


@pytest.mark.parametrize("classes", [2, 3])
def test_the_metrics_are_those_of_scikit_learn(classes, bert):
    y = np.arange(len(X)) % classes
    model = hl.TextClassifier(pretrained=bert, **QUICK).fit(X, y)
    chances = model.predict_proba(X)
    assert model.evaluate(X, y) == pytest.approx(
        {
            "accuracy": metrics.accuracy_score(y, model.predict(X)),
            "log_loss": metrics.log_loss(y, chances),
            "auc": metrics.roc_auc_score(y, chances[:, 1] if classes == 2 else chances, multi_class="ovr"),
        }
    )


def test_in_a_pipeline_under_cross_validation(bert):
    model = hl.TextClassifier(pretrained=bert, **LEARNS)
    assert is_classifier(model) and clone(model).get_params() == model.get_params()
    pipeline = make_pipeline(ColumnTransformer([("text", "passthrough", ["text"])]), model)
    assert min(cross_val_score(pipeline, pd.DataFrame({"n": 1, "text": X}), Y, cv=2, scoring="roc_auc_ovr")) > 0.9


@pytest.mark.parametrize("labels", [[False, True], [7, -1], [2.0, 1.0], ["ü", "=x"]])
def test_labels_keep_their_type(labels, bert):
    model = hl.TextClassifier(pretrained=bert, **QUICK).fit(X[:8], labels * 4)
    for each in (model, copy.deepcopy(model)):
        assert each.classes_.tolist() == sorted(labels)
        assert type(each.predict(X[:1]).tolist()[0]) is type(labels[0])


def polars_series(texts):
    return pytest.importorskip("polars").Series(texts)


@pytest.mark.parametrize("form", [tuple, iter, np.array, pd.Series, pd.DataFrame, polars_series, pa.array])
def test_forms_of_the_texts(form, trained):
    np.testing.assert_array_equal(trained.predict_proba(form(NEW_X)), trained.predict_proba(NEW_X))


def test_no_texts(trained):
    assert (trained.predict([]).shape, trained.predict_proba([]).shape) == ((0,), (0, 3))


def test_many_texts_go_in_pieces_and_long_ones_get_one_warning(trained, monkeypatch):
    texts, whole = ["a " * 100, *NEW_X, "a " * 62, "a " * 63], trained.predict_proba(NEW_X)
    monkeypatch.setattr(fitted, "_TEXTS_AT_ONCE", 7)
    with pytest.warns(UserWarning, match="2 of .* texts were cut to the limit of 64 tokens") as warned:
        chances = trained.predict_proba(texts)
    assert len(warned) == 1
    np.testing.assert_allclose(chances[1:-2], whole, atol=1e-5)
    np.testing.assert_allclose(chances[[0, -1]], chances[[-2, -2]], atol=1e-5)


def test_weights_decide_between_labels_and_a_weight_of_zero_removes_a_text(bert):
    def fit(*data):
        return hl.TextClassifier(pretrained=bert, **LEARNS).fit(*data).predict_proba(["a"])

    assert fit(["a"] * 40, [0, 1] * 20, [1, 9] * 20)[0, 1] > 0.75
    np.testing.assert_array_equal(fit(X[:12], Y[:12], [1] * 9 + [0] * 3), fit(X[:9], Y[:9]))


def test_a_share_is_held_out_unless_the_texts_are_few(bert):
    def counts(count, **settings):
        summary = hl.TextClassifier(pretrained=bert, epochs=1, **settings).fit(*topics(count)).summary_
        return summary["texts"], summary["validation_texts"], len(summary["validation_loss"])

    assert counts(240) == (216, 24, 1)
    assert counts(240, validation_fraction=0) == (240, 0, 0)
    assert counts(30) == (30, 0, 0)
    assert counts(30, validation_fraction=0.2) == (24, 6, 1)


@pytest.mark.parametrize(
    ("texts", "length", "lora", "expected"),
    [
        (50, 16, None, (30, 8, 1.4e-5)),
        (10_000, 16, None, (6, 64, 4e-5)),
        (10_000, 16, 8, (6, 64, 4e-4)),
        (10**6, 512, None, (2, 16, 2e-5)),
    ],
)
def test_the_defaults_for_a_base_model(texts, length, lora, expected):
    architecture = architecture_of(Config("config.json", {"model_type": "roberta"}))
    tokens = Flat(None, np.full(texts, length), False)
    open_settings = dict.fromkeys(("epochs", "batch_size", "learning_rate"))
    recipe = recipe_for(architecture, tokens, **open_settings, lora=lora, has_new_head=True)
    assert (recipe.epochs, recipe.batch_size, recipe.optimizer.learning_rate) == expected
    assert recipe.batch_tokens == length * recipe.batch_size


@pytest.mark.parametrize(
    ("settings", "data", "message"),
    [
        ({"epochs": 0}, (X, Y), "epochs must be a positive integer"),
        ({"lora": True}, (X, Y), "lora must be a positive integer"),
        ({"learning_rate": "low"}, (X, Y), "learning_rate must be a number"),
        ({"random_state": -1}, (X, Y), "random_state must be"),
        ({"max_length": 2}, (X, Y), "max_length must be from 3 to 64 tokens"),
        ({"max_length": 65}, (X, Y), "max_length must be from 3 to 64 tokens"),
        ({"validation_fraction": 0.001}, (X, Y), "leaves none to validate on"),
        ({"pretrained": None}, (X, Y), "pretrained must be a name"),
        ({}, ("a text", Y), "must be a list of strings"),
        ({}, (["a", None], [0, 1]), "got None at position 1"),
        ({}, (np.array([X, X]).T, Y), r"one column of texts, got shape \(90, 2\)"),
        ({}, (X, Y[1:]), "X has 90 rows and y has 89"),
        ({}, (X, None), "requires y"),
        ({}, ([], []), "no rows"),
        ({}, (X[:2], ["a", "a"]), "all of one class"),
        ({}, (X[:2], ["a", None]), "a label in every row"),
        ({}, (X[:2], [0, 1], [1, -1]), "sample_weight must hold finite numbers of at least 0"),
    ],
)
def test_mistake(settings, data, message, bert):
    with pytest.raises(InputError, match=message):
        hl.TextClassifier(**{"pretrained": bert} | settings).fit(*data)


def test_a_new_class_in_the_validation_set(bert):
    with pytest.raises(InputError, match="In validation: y holds 'fees' at row 0"):
        hl.TextClassifier(pretrained=bert).fit(X, Y, validation=(["a"], ["fees"]))


def test_before_fit(bert):
    model = hl.TextClassifier(pretrained=bert)
    assert not hasattr(model, "classes_")
    with pytest.raises(NotFittedError, match="has no labels of its own"):
        model.predict(X)
