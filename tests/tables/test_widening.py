"""Small tables run at a common width on a GPU, and their models are those of their own width."""

import numpy as np
import pytest

import hotloop as hl
from hotloop import nn
from hotloop.tables.widening import trainer as widening
from hotloop.tables.widening.trainer import WideTrainer
from tests.support.tables import customers, numbers

SMALL = {"hidden_layer_sizes": (8,), "max_iter": 1, "random_state": 0}


@pytest.mark.parametrize(
    ("first", "inputs"),
    [
        (nn.ColumnEmbedding(8), 5),
        (nn.ColumnEmbedding(8), 64),
        (nn.ColumnEmbedding(3, (2, 4)), 5),
        (nn.ColumnEmbedding(0, (2, 4)), 5),
        (nn.ColumnEmbedding(8, (2, 4)), 2),
        (nn.Dropout(0.0), 70),
    ],
    ids=str,
)
def test_it_trains_as_at_its_own_width(first, inputs):
    X, y = numbers(100, inputs)
    X[:, -2:] = np.random.default_rng(0).integers(0, 4, (100, 2))
    network = nn.Sequential(first, nn.Dropout(0.1), nn.Dense(16, "silu"), nn.Dense(1))
    settings = "squared_error", hl.optim.AdamW(0.01, weight_decay=0.1, l2=0.01)
    options = {"batch_size": 32, "average": 0.5, "seed": 1}
    own, wide = hl.Trainer(network, *settings, **options), WideTrainer(network, inputs, *settings, **options)
    for trainer in (own, wide):
        trainer.fit(X, y, epochs=3)
    assert wide.parameters().keys() == own.parameters().keys()
    for name, expected in own.parameters().items():
        np.testing.assert_allclose(wide.parameters()[name], expected, atol=1e-5, strict=True)
    np.testing.assert_allclose(wide.predict(wide.to_device(X)), own.predict(X), atol=1e-5)


def test_tables_of_other_widths_and_kinds_need_only_the_first_ones_kernels(cuda_setting, monkeypatch, tmp_path):
    gpu, asked = type(cuda_setting.backend().gpu), []
    original = gpu.compile

    def recording(self, kernels, *others):
        asked[-1].update(kernels := list(kernels))
        original(self, kernels, *others)

    monkeypatch.setattr(gpu, "compile", recording)
    frame, _, spend = customers(30)
    for X, y in (numbers(32, 1), numbers(31, 56), (frame[["size", "price", "city"]], spend)):
        asked.append(set())
        hl.MLPRegressor(**SMALL, **cuda_setting.options).fit(X, y).save(tmp_path / "model")
        hl.load(tmp_path / "model", **cuda_setting.options).predict(X[:16])
    assert asked[0] and asked[1] == asked[0] and asked[2] == asked[0]


def test_the_model_is_that_of_the_cpu_and_a_large_matrix_is_not_widened(cuda_setting, monkeypatch):
    X, y = numbers(32, 3)
    expected = hl.MLPRegressor(**SMALL, device="cpu").fit(X, y)
    model = hl.MLPRegressor(**SMALL, device="cuda", precision="fp32-strict").fit(X, y)
    assert isinstance(model._running.trainer, WideTrainer) and model.fitted_.network == expected.fitted_.network
    np.testing.assert_allclose(model.coefs_[0], expected.coefs_[0], atol=1e-4, strict=True)
    np.testing.assert_allclose(model.predict(X[:9]), expected.predict(X[:9]), atol=1e-4)

    monkeypatch.setattr(widening, "_MOST_CELLS", 0)
    monkeypatch.delattr(WideTrainer, "_rows")
    np.testing.assert_allclose(model.predict(X[:9]), expected.predict(X[:9]), atol=1e-4)


def test_a_checkpoint_from_a_gpu_resumes_on_the_cpu(cuda_setting, tmp_path):
    (X, y), options = numbers(32, 3), SMALL | {"max_iter": 2}
    hl.MLPRegressor(**options, **cuda_setting.options).fit(X, y, checkpoint=tmp_path / "run", on_epoch=lambda _: True)
    assert hl.MLPRegressor(**options, device="cpu").fit(X, y, checkpoint=tmp_path / "run", resume=True).n_iter_ == 2


def test_a_model_that_has_predicted_at_a_common_width_goes_on_at_its_own(cuda_setting, tmp_path):
    (X, y), options = numbers(32, 3), SMALL | {"plain": True, "alpha": 0.0, "warm_start": True}
    hl.MLPRegressor(**options, device="cpu").fit(X, y).save(tmp_path / "model")
    model = hl.load(tmp_path / "model", **cuda_setting.options)
    model.predict(X[:16])
    model.set_params(max_iter=2).fit(X, y, checkpoint=tmp_path / "run", on_epoch=lambda _: True)
    resumed, whole = (hl.load(tmp_path / "model", device="cpu").set_params(max_iter=2) for _ in range(2))
    resumed.fit(X, y, checkpoint=tmp_path / "run", resume=True)
    np.testing.assert_allclose(resumed.loss_curve_, whole.fit(X, y).loss_curve_, rtol=0.02, strict=True)
