"""Files of format 2 still open or resume, to the answers that they gave when they were written.

The classifier is `shipments_run`, and the translator `translator_run`. `hotloop train` made the regressor from a CSV
file of the same rows, with decimal commas in its target.
"""

import pickle
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import hotloop as hl
from tests.support.released import Pause, number_words, shipments, shipments_run

FIXTURES = Path(__file__).parent / "fixtures"
NEW_ROWS = shipments(range(300, 304))[0]
PROBABILITIES = [0.423117, 0.5314207, 0.61644, 0.3498133]
VALIDATION_LOSSES = [0.682765, 0.656652, 0.626391, 0.612159, 0.602389, 0.60045]


def opened(name, suffix):
    path = FIXTURES / f"format2-{name}.{suffix}"
    return pickle.loads(path.read_bytes()) if suffix == "pickle" else hl.load(path)


@pytest.mark.parametrize("suffix", ["safetensors", "pickle"])
def test_a_classifier_keeps_its_names_its_zone_and_its_ranges(suffix):
    model = opened("classifier", suffix)
    rows = NEW_ROWS.iloc[:, ::-1].copy()
    rows[2016] = rows[2016].dt.tz_convert("UTC")
    np.testing.assert_allclose(model.predict_proba(rows)[:, 1], PROBABILITIES, rtol=1e-5)
    assert "".join(kind[0] for kind in model.columns_.values()) == "innnccddinnnccdd"
    rows[2002] *= 1000
    with pytest.warns(UserWarning, match="column '2002' has .*, where training had 20 to 70"):
        model.predict(rows)


@pytest.mark.parametrize("suffix", ["safetensors", "pickle"])
def test_a_regressor_of_a_file(suffix):
    model = opened("regressor", suffix)
    predictions = model.predict(NEW_ROWS.add_prefix("c"))
    np.testing.assert_allclose(predictions, [64.98551, 46.84269, 58.73559, 42.43841], rtol=1e-5)
    assert model.fitted_.target_column.decimal == ","


@pytest.mark.filterwarnings("ignore:.*left out as row numbers")
def test_a_checkpoint_resumes_to_the_model_of_the_unbroken_run(tmp_path):
    """It was written after the third of six epochs."""
    callback, checkpoint = Pause(), shutil.copy(FIXTURES / "format2-classifier.checkpoint", tmp_path)
    model = shipments_run(checkpoint=checkpoint, resume=True, on_epoch=callback)
    np.testing.assert_allclose(model.predict_proba(NEW_ROWS)[:, 1], PROBABILITIES, rtol=1e-3)
    np.testing.assert_allclose(model.validation_loss_curve_, VALIDATION_LOSSES, rtol=1e-3)
    assert callback.seen == 6


def test_an_ensemble():
    """It has three members of 4 hidden units, from `numbers()` of the tests."""
    model = opened("ensemble", "safetensors")
    np.testing.assert_allclose(
        model.predict(np.eye(4)[:2], return_std=True), [[0.1207957, -0.3667093], [0.434346, 0.2738829]], rtol=1e-5
    )
    assert [member["fold"] for member in model.members_] == [0, 1, 0]


def test_a_translator():
    sources, targets = number_words()[1]
    assert opened("translator", "safetensors").translate(sources) == targets


def test_a_trainer_keeps_its_named_ids_and_its_ignored_label():
    trainer = opened("named-trainer", "safetensors")
    np.testing.assert_allclose(trainer.mean_loss({"x": [0.0, 4.0, 2.0]}, [1, -100, 0]), 0.6153477, rtol=1e-5)


def test_a_text_classifier():
    """A tiny random BERT, fine-tuned on the synthetic `topics`."""
    model = opened("text-classifier", "safetensors")
    assert model.classes_.tolist() == ["cards", "loans", "rates"]
    expected = [[0.920663, 0.030178, 0.049159], [0.039817, 0.935496, 0.024686]]
    np.testing.assert_allclose(model.predict_proba(["a e c", "i l"]), expected, atol=1e-5)


def test_a_regressor_of_two_large_categories_their_pair_and_a_text():
    rows = pd.DataFrame({"shop": ["s1", "s2"], "clerk": ["c1", "c3"], "note": ["Very good!", "not good w4"]})
    np.testing.assert_allclose(opened("columns", "safetensors").predict(rows), [3.868357, 2.137829], rtol=1e-5)
