"""Simplification removes work and changes no result."""

import pytest

from hotloop import ops
from hotloop.compiler.differentiate import differentiate
from hotloop.compiler.simplify import simplify
from hotloop.ir import DType, Rows, ordered
from hotloop.ops.memory import add_to, buffer
from hotloop.ops.pointwise import spread
from hotloop.ops.tensor import constant
from tests.support.bounds import BOUNDS, assert_close
from tests.support.random_models import random_problem
from tests.support.reference import Reference

X = buffer("x", Rows(4, "rows"), 3)


def computed(*roots):
    return [value.op for value in ordered(simplify(roots)) if value.inputs]


def test_constants_are_folded():
    (folded,) = simplify([ops.sqrt(constant(2.0) * 8) - 1])
    assert (folded.op, folded.attributes["number"]) == ("constant", 3.0)


def test_what_changes_nothing_is_dropped():
    assert simplify([ops.stop_gradient(1 * (0 + X) * 1.0)]) == [X]


def test_a_product_with_zero_stays_because_it_passes_nan_on():
    assert computed(X * 0) == ["multiply"]


def test_equal_values_are_computed_once():
    assert computed(ops.exp(X + 2) * ops.exp(X + 2), X + 3) == ["add", "exp", "multiply", "add"]


def test_constants_of_two_types_stay_apart():
    assert [x.dtype for x in simplify([constant(1, DType.INT), constant(1.0)])] == [DType.INT, DType.REAL]


def test_equal_stores_both_happen():
    total = buffer("total", X.rows, X.width)
    assert computed(add_to(total, X), add_to(total, X)) == ["add_to", "add_to"]


def test_a_spread_stays_only_where_it_gives_the_shape():
    everywhere = spread(buffer("scalar"), X.rows, X.width)
    assert computed(X * everywhere) == ["multiply"]
    assert computed(ops.exp(everywhere)) == ["spread", "spread", "exp"]


@pytest.mark.parametrize("seed", range(20))
def test_a_random_model_and_its_gradients_keep_their_values(seed):
    problem = random_problem(seed)
    reference = Reference(problem.model, problem.loss, problem.X, problem.y)
    leaves = [parameter.tensor for parameter in reference.declared.values()]
    roots = [reference.objective, *(term for _, term in differentiate(reference.objective, leaves))]
    simplified = simplify(roots)
    before, after = (reference.evaluate(graph, reference.initial_parameters()) for graph in (roots, simplified))
    assert_close(dict(enumerate(after)), dict(enumerate(before)), BOUNDS["float64"]["model"])
    assert len(ordered(simplified)) < len(ordered(roots))
