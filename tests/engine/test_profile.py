"""A profile lists a program's kernels, and leaves the training as it was."""

import numpy as np
import pytest

from hotloop import nn
from tests.support.bounds import assert_identical

X = np.random.default_rng(0).standard_normal((32, 80), np.float32)
Y = X[:, 0] > 0


@pytest.fixture(autouse=True)
def small_probes(monkeypatch):
    monkeypatch.setattr("hotloop.engine.profiling._PROBE_SIZE", {"cpu": 72, "cuda": 72})


def trained(setting, profiled):
    model = nn.Sequential(nn.Dense(72, "relu"), nn.Dropout(0.5), nn.Dense(1))
    trainer = setting.trainer(model, "binary_cross_entropy", batch_size=16, deterministic=True)
    trainer.fit(X, Y)
    profile = trainer.profile(X, Y) if profiled else None
    trainer.fit(X, Y)
    return trainer, profile


def test_a_profile_of_the_step_has_each_kernel_and_leaves_no_trace(default_setting):
    trainer, profile = trained(default_setting, profiled=True)
    assert_identical(trainer.parameters(), trained(default_setting, profiled=False)[0].parameters())
    assert f": {len(profile.kernels)} launches" in trainer.describe()
    assert all(x.time > 0 and x.floor > 0 and x.gap == x.time - x.floor for x in profile.kernels)
    assert len(str(profile).splitlines()) == len(profile.kernels) + 3


def test_a_profile_with_no_targets_is_of_one_batch_of_prediction(default_setting):
    trainer = default_setting.trainer(nn.Dense(3), "cross_entropy", batch_size=16)
    profile = trainer.profile(X)
    assert (
        f"prediction on {trainer.device} in {trainer.precision}: {len(profile.kernels)} launches" in trainer.describe()
    )
    assert any("exp" in x.summary for x in profile.kernels)
