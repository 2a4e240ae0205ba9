"""The programs in examples/. The one for ONNX is run beside the tests of the export."""

import runpy

import pytest

from tests.support.exported import assert_exports
from tests.support.text import ROOT


@pytest.fixture
def run(native_default_setting, monkeypatch):
    monkeypatch.setenv("HOTLOOP_DEVICE", native_default_setting.device)
    return lambda name: runpy.run_path(str(ROOT / "examples" / name))


def test_the_sequence_classifier_learns_the_order_of_two_tokens(run, tmp_path):
    names = run("sequence_classifier.py")
    assert names["accuracy"] > 0.95
    assert_exports(names["trainer"], (names["sequences"][:50],), tmp_path)


def test_the_decoder_only_model_completes_a_line_that_it_never_saw(run, tmp_path):
    names = run("decoder_only.py")
    assert names["completion"] == "face>ecaf."
    assert_exports(names["trainer"], ([list(b"face>ec"), list(b"b")],), tmp_path)


def test_the_modern_language_model_completes_unseen_lines_and_samples_new_ones(run, tmp_path):
    names = run("modern_lm.py")
    assert names["completions"] == ["bad>dab", "face>ecaf", "hedge>egdeh"]
    mirrored = {line for line in names["samples"] if line == line[::-1] and line.count(">") == 1}
    assert len(mirrored) >= 13  # of 20
    assert_exports(names["trainer"], ([list(b"hedge>eg"), list(b"b")],), tmp_path)


def test_one_network_learns_two_tasks_from_partial_labels(run, tmp_path):
    names = run("multi_task.py")
    assert names["accuracy"] > 0.85
    assert names["error"] < 0.1 * names["spend"].var()
    assert_exports(names["trainer"], names["X"], tmp_path)


def test_the_autoencoder_rebuilds_points_from_codes_that_are_near_standard_normal(run, tmp_path):
    names = run("autoencoder.py")
    assert names["error"] < 0.05 * names["X"].var()
    assert abs(names["codes"].mean(0)).max() < 0.3 and abs(names["codes"].std(0) - 1).max() < 0.3
    assert abs(names["samples"].std() / names["X"].std() - 1) < 0.25
    assert_exports(names["trainer"], names["X"], tmp_path)


def test_lora_adapts_a_network_and_leaves_its_weights_alone(run, tmp_path):
    names = run("lora.py")
    assert names["after"] < 0.5 * names["before"]
    adapted = names["adapted"].parameters()
    assert all((adapted[name] == values).all() for name, values in names["base"].parameters().items())
    assert_exports(names["adapted"], names["X"], tmp_path)


def test_the_recommender_learns_both_the_ids_and_the_features(run):
    """Each of the two explains a variance of about 1."""
    assert run("recommender.py")["main"]() < 0.1


def test_the_towers_find_the_documents_of_new_queries(run, tmp_path):
    names = run("contrastive.py")
    assert names["recall"] > 0.9
    X = {"query": names["queries"][:50], "document": names["documents"][:50]}
    assert_exports(names["trainer"], X, tmp_path, outputs=["query", "document"])


def test_the_forecaster_comes_near_the_noise_of_its_series(run, tmp_path):
    """The noise alone has a variance of 0.0025."""
    names = run("forecaster.py")
    assert names["error"] < 0.015
    assert_exports(names["trainer"], {"series": names["past"][:20]}, tmp_path)
