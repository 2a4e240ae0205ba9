"""Random models give the same results fused, unfused and from the oracle."""

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.support.bounds import assert_close, bound
from tests.support.models import launches
from tests.support.random_models import random_problem
from tests.support.reference import assert_matches_oracle
from tests.support.settings import Setting


def check(problem, setting, rules=None, predict=True, **options):
    trainer = setting.trainer(problem.model, problem.loss, rules=rules, **options)
    limit = bound(setting, "model")
    results = assert_matches_oracle(
        trainer, problem.X, problem.y, limit, sample_weight=problem.sample_weight, predict=predict
    )
    return results, launches(trainer)


def check_fused_and_unfused(problem, setting, rules=None, predict=True):
    fused, fused_launches = check(problem, setting, rules, predict)
    unfused, unfused_launches = check(problem, setting, {"enabled": False}, predict)
    assert_close(fused, unfused, bound(setting, "model"))
    assert fused_launches < unfused_launches


@settings(
    max_examples=100,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
@given(seed=st.integers(0, 2**32), recompute=st.booleans(), block=st.sampled_from([256, 1 << 16]))
def test_on_the_cpu(seed, recompute, block, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("hotloop.backends.cpu.kernels._BLOCK_ELEMENTS", block)
        rules = {"recompute": recompute}
        check_fused_and_unfused(random_problem(seed), Setting("cpu", "fp32").activate(patch), rules)


@pytest.mark.parametrize("seed", range(4))
def test_fused(seed, setting):
    check(random_problem(seed), setting, predict=False, deterministic=seed % 2 == 1)


def test_fused_and_unfused(default_setting):
    check_fused_and_unfused(random_problem(4, most_layers=2), default_setting, predict=False)
