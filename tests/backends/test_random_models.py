"""Random models give the same results fused, unfused and from the oracle."""

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from hotloop import nn, ops
from tests.support.bounds import assert_close, bound
from tests.support.models import Traced, launches, small_data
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
        patch.setattr("hotloop.backends.cpu.kernels._CLASHING_BYTES", 8)
        rules = {"recompute": recompute}
        check_fused_and_unfused(random_problem(seed), Setting("cpu", "fp32").activate(patch), rules)


@pytest.mark.parametrize("seed", range(8))
def test_compiled_for_the_cpu(seed, compiled_setting):
    problem = random_problem(seed + 100 * (compiled_setting.kernels == "portable"))
    check(problem, compiled_setting, {"recompute": seed % 4 == 3, "enabled": seed != 0}, predict=seed % 2 == 0)


@pytest.mark.parametrize("seed", range(4))
def test_fused(seed, setting):
    check(random_problem(seed), setting, predict=False, deterministic=seed % 2 == 1)


def test_fused_and_unfused(default_setting):
    check_fused_and_unfused(random_problem(4, most_layers=2), default_setting, predict=False)


@pytest.mark.parametrize(("length", "resident"), [(5, 256), (130, 256), (300, 128)])
def test_a_vector_of_parameters_is_reduced_to_one_number(length, resident, default_setting):
    def mixed(scope, x):
        shares = ops.softmax(scope.parameter("shares", (length,), nn.normal(1.0)))
        return ops.row_sum(scope.apply("experts", nn.Dense(length), x) * shares)

    X, y = small_data(3)
    trainer = default_setting.trainer(Traced(mixed), rules={"resident": resident})
    assert_matches_oracle(trainer, X, y + 5, bound(default_setting, "model"))
