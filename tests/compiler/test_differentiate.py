"""Derived gradients against finite differences, in float64."""

from dataclasses import replace

import numpy as np
import pytest

from hotloop import nn, ops
from hotloop.compiler.differentiate import differentiate
from hotloop.errors import InputError
from hotloop.ir import Rows, ordered
from hotloop.ops.memory import buffer
from hotloop.ops.oracle import evaluate
from hotloop.ops.pointwise import spread
from hotloop.ops.reductions import column_sum
from hotloop.ops.registry import OPS
from hotloop.ops.sequences import Sequences
from hotloop.ops.tensor import pointwise, row_index
from tests.support.bounds import BOUNDS, assert_close
from tests.support.models import Traced
from tests.support.op_cases import CASES, Case, odd
from tests.support.random_models import random_problem
from tests.support.reference import Reference

STEP = 1e-5  # well under the distance from any case's values to a kink
# Only gradients hold `spread`, so no case differentiates it.
SPREAD = Case("spread", Traced(lambda scope, x: x * spread(odd(scope, "gain", (1,)), x.rows, x.width)), 5, 3)


def self_attention(scope, x):
    merged, sequences = x * odd(scope, "gain", (x.width,)), Sequences(row_index(x.rows), row_index(x.rows), 2, 3)
    q = scope.apply("rotary", nn.Rotary(), merged[:, :8], sequences, 4)
    mixed = ops.attention(q, merged[:, 4:8], merged[:, 8:], sequences, heads=4, causal=True)
    return ops.shift(mixed, sequences) + sequences.for_each_token(ops.pool(mixed, sequences))


EVERY_CASE = [*CASES, SPREAD, Case("attention", Traced(self_attention), 6, 12)]


def reference_of(case):
    X, _ = case.data(1)
    width = case.layer.forward(nn.Scope(training=False), buffer("X", Rows(case.rows, "rows"), case.width)).width
    return Reference(case.layer, nn.SquaredError(), X, case.data(width)[1])


def assert_matches_finite_differences(reference):
    """Compares slopes along a few random directions in each parameter."""
    parameters, generator = reference.initial_parameters(), np.random.default_rng(0)
    derived, measured = {}, {}
    for name, gradient in reference.gradients(parameters).items():
        directions = generator.standard_normal((3, *gradient.shape))
        directions /= max(1, np.sqrt(gradient.size) / 4)

        def loss_at(change, name=name):
            return reference.loss(parameters | {name: parameters[name] + change})

        derived[name] = [np.sum(gradient * direction) for direction in directions]
        measured[name] = [(loss_at(STEP * way) - loss_at(-STEP * way)) / (2 * STEP) for way in directions]
        assert np.any(gradient)
    assert_close(derived, measured, BOUNDS["float64"]["finite differences"])


@pytest.mark.parametrize("case", EVERY_CASE, ids=lambda case: case.name)
def test_op_case(case):
    assert_matches_finite_differences(reference_of(case))


@pytest.mark.parametrize("seed", range(12))
def test_random_model(seed):
    problem = random_problem(seed)
    assert_matches_finite_differences(Reference(problem.model, problem.loss, problem.X, problem.y))


def test_the_cases_use_every_gradient_rule(monkeypatch):
    used = set()

    def watched(name, rule):
        return lambda *arguments: used.add(name) or rule(*arguments)

    with_rules = {name: op for name, op in OPS.items() if op.gradient}
    for name, op in with_rules.items():
        monkeypatch.setitem(OPS, name, replace(op, gradient=watched(name, op.gradient)))
    for case in EVERY_CASE:
        reference = reference_of(case)
        reference.gradients(reference.initial_parameters())
    assert used == set(with_rules)


def gradient_of(function, values):
    values = np.array(values, np.float64)
    leaf = buffer("leaf", Rows(len(values)), values.shape[1])
    terms = [term for _, term in differentiate(column_sum(ops.row_sum(function(leaf))), [leaf])]
    return sum(evaluate(terms, {"leaf": values}), np.zeros_like(values)).tolist()


def test_no_gradient_passes_stop_gradient_or_a_comparison():
    assert gradient_of(lambda x: x * ops.stop_gradient(x), [[2, 3]]) == [[2, 3]]
    assert gradient_of(lambda x: (x > 2.5) * 4.0, [[2, 3]]) == [[0, 0]]


def test_ties():
    assert gradient_of(ops.row_max, [[1, 3, 3], [5, 0, 0]]) == [[0, 0.5, 0.5], [1, 0, 0]]
    assert gradient_of(lambda x: ops.maximum(x, 1) + 2 * ops.maximum(1, x), [[1, 2]]) == [[2, 3]]
    assert gradient_of(lambda x: ops.minimum(x, 1) + 2 * ops.minimum(1, x), [[1, 0]]) == [[2, 3]]
    assert gradient_of(lambda x: ops.relu(x) + abs(x), [[0, 1]]) == [[0, 2]]


def test_a_leaf_gets_one_term_of_its_own_shape_for_each_use():
    x, bias = buffer("x", Rows(4, "rows"), 3), buffer("bias", width=3)
    terms = list(differentiate(column_sum(ops.row_sum((x + bias) * bias)), [bias]))
    assert [(leaf, term.shape) for leaf, term in terms] == [(bias, (1, 3))] * 2


def test_the_gradient_of_the_data_is_not_computed():
    x, weight = buffer("x", Rows(4, "rows"), 3), buffer("weight", Rows(3), 5)
    ((_, term),) = differentiate(column_sum(ops.row_sum(x @ weight)), [weight])
    assert [value.shape for value in ordered([term]) if value.op == "matmul"] == [(3, 5)]


def test_an_op_with_no_rule_is_named_and_never_drops_a_gradient():
    weight = buffer("weight")
    with pytest.raises(InputError, match="'quotient' has no gradient rule"):
        list(differentiate(pointwise("quotient", weight, 2.0) + weight, [weight]))
    assert len(list(differentiate(ops.stop_gradient(pointwise("quotient", weight, 2.0)) + weight, [weight]))) == 1
