"""Pickles and checkpoints of each format still load or resume, to the answers that they gave when they were written."""

import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
from sklearn.exceptions import NotFittedError

import hotloop as hl
from tests.support.released import ESTIMATOR, Pause, classifier_run, number_words, orders, translator_run

FIXTURES = Path(__file__).parent / "fixtures"
NEW_ROWS = orders(range(300, 304))[0]
PROBABILITIES = [0.5144524, 0.4797387, 0.5550318, 0.3954948]
VALIDATION_LOSSES = [0.663454, 0.624394, 0.577134, 0.544775, 0.529476, 0.526907]


def unpickled(name):
    return pickle.loads((FIXTURES / f"format1-{name}.pickle").read_bytes())


def checkpoint(name, folder):
    return shutil.copy(FIXTURES / f"format1-{name}.checkpoint", folder)


def test_a_pickled_classifier_predicts_as_it_did_and_can_be_stored_again(tmp_path):
    model = unpickled("classifier")
    model.save(tmp_path / "model")
    for copy in (model, pickle.loads(pickle.dumps(model)), hl.load(tmp_path / "model")):
        assert isinstance(copy, hl.MLPClassifier)
        np.testing.assert_allclose(copy.predict_proba(NEW_ROWS)[:, 1], PROBABILITIES, rtol=1e-5)
        np.testing.assert_allclose(copy.validation_loss_curve_, VALIDATION_LOSSES, rtol=1e-5)
        assert copy.predict(NEW_ROWS).tolist() == ["yes", "no", "yes", "no"]
        kinds = ["ignored", "number", "number", "number", "category", "category", "date", "date", "ignored"]
        assert copy.columns_ == dict(zip(NEW_ROWS.columns, kinds, strict=True))
        assert copy.get_params()["dropout"] == 0.1


def test_a_pickled_classifier_trains_on():
    X, label, _ = orders()
    model = unpickled("classifier").set_params(warm_start=True, max_iter=2).fit(X, label)
    np.testing.assert_allclose(model.predict_proba(NEW_ROWS)[:, 1], [0.5382506, 0.4780293, 0.5691943, 0.3649902], 1e-3)


def test_a_pickled_regressor_predicts_as_it_did():
    predictions = unpickled("regressor").predict(NEW_ROWS)
    np.testing.assert_allclose(predictions, [55.11589, 47.14144, 57.64132, 45.27845], rtol=1e-5)


def test_a_pickled_translator_translates_as_it_did():
    translator, (_, (sources, targets)) = unpickled("translator"), number_words()
    assert isinstance(translator, hl.Translator)
    assert translator.translate(sources) == targets
    assert translator.summary_["kept_epoch"] == 30


def test_pickled_settings_records_and_layers_come_back():
    parts, nn = unpickled("parts"), hl.nn
    assert parts["classifier"].get_params() == hl.MLPClassifier(**ESTIMATOR).get_params()
    assert parts["translator"].fit(*number_words()[1]).summary_["settings"]["width"] == 16
    assert [(record.epoch, round(record.loss, 4)) for record in parts["history"]] == [(1, 3.1053), (2, 3.0997)]
    assert "total" in str(parts["profile"])
    assert isinstance(parts["error"], NotFittedError)
    inner = nn.Residual(nn.LayerNorm(), nn.Dense(4, "gelu"), nn.Dropout(0.1))
    assert parts["layers"][0] == nn.Sequential(nn.ColumnEmbedding(2, (3,)), inner, nn.Activation(hl.ops.gelu))
    assert parts["layers"][1] == nn.Transformer(9, 16, 2, 1, 16)
    assert (parts["loss"], parts["optimizer"]) == (nn.Huber(2.0), hl.optim.AdamW(0.1, schedule="cosine"))


def test_a_classifiers_checkpoint_resumes_to_the_model_of_the_unbroken_run(tmp_path):
    """It was written after the third of six epochs."""
    callback = Pause()
    model = classifier_run(checkpoint=checkpoint("classifier", tmp_path), resume=True, on_epoch=callback)
    np.testing.assert_allclose(model.predict_proba(NEW_ROWS)[:, 1], PROBABILITIES, rtol=1e-3)
    np.testing.assert_allclose(model.validation_loss_curve_, VALIDATION_LOSSES, rtol=1e-3)
    assert (model.kept_epoch_, callback.seen) == (6, 6)


def test_a_translators_checkpoint_resumes_to_the_model_of_the_unbroken_run(tmp_path):
    """It was written after epoch 27 of 30."""
    callback, (_, (sources, targets)) = Pause(), number_words()
    translator = translator_run(checkpoint=checkpoint("translator", tmp_path), resume=True, on_epoch=callback)
    losses = translator.summary_["validation_loss"]
    assert losses[26:] == pytest.approx([0.9434392, 0.9443872, 0.9427477, 0.9420295], rel=1e-3)
    assert translator.translate(sources) == targets
    assert callback.seen == 30
