"""The float64 reference."""

import numpy as np
import pytest

from hotloop.bench.measuring import reference
from hotloop.bench.workloads.catalog import LANGUAGE_MODELS, STANDARD, quick
from hotloop.bench.workloads.datasets import synthetic
from hotloop.bench.workloads.networks import initial_weights


@pytest.mark.parametrize("name", ["higgs-train", "transformer-train", "lm-train"])
def test_a_batch_in_unequal_pieces_gives_what_it_gives_whole(monkeypatch, name):
    workload = quick((STANDARD | LANGUAGE_MODELS)[name])
    batch = tuple(array[: workload.batch] for array in synthetic(workload).train)

    def results():
        exact = reference.Reference(workload, initial_weights(workload.network, seed=0), "cpu")
        loss, gradients = exact.gradients(batch)
        return [exact.predict(batch[:-1]), loss, *gradients.values()]

    whole = results()
    monkeypatch.setattr(reference, "_LIVE_NUMBERS", 3 * workload.network.activations(training=True))
    assert reference.samples_at_once(workload) == 3
    for pieced, expected in zip(results(), whole, strict=True):
        assert np.linalg.norm(pieced - expected) <= 1e-6 * np.linalg.norm(expected)
