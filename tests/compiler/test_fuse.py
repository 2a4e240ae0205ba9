"""Regions hold every value once, run in an order that works, and follow structure. No device is involved."""

from dataclasses import replace

import pytest

import hotloop as hl
from hotloop import ops
from hotloop.backends.cpu.backend import CpuBackend
from hotloop.compiler.cost import work_of
from hotloop.compiler.fuse import fuse
from hotloop.compiler.regions import FusionRules, PinnedGraph, Role, rows_walked, sums_rows
from hotloop.compiler.simplify import simplify
from hotloop.ir import ONE, Rows
from hotloop.ops.memory import assign, buffer
from hotloop.ops.reductions import column_sum
from tests.support.random_models import random_problem

ON_CHIP = FusionRules(narrow=64, contracted=16, resident=16384, weights=16384, recompute=True)
RULES = {
    "cpu": CpuBackend.rules,
    "on-chip": ON_CHIP,
    "small-chip": replace(ON_CHIP, narrow=16, resident=64, weights=1024),
    "unfused": replace(ON_CHIP, enabled=False),
}
ROWS = Rows(33, "rows")


def regions_of(result, rules=ON_CHIP):
    store = assign(buffer("result", result.rows, result.width), result)
    return fuse(PinnedGraph(simplify([store]), rules))


def product(x, width):
    return x @ buffer(f"weight{x.serial}", Rows(x.width), width)


@pytest.mark.parametrize("seed", range(25))
def test_the_regions_of_a_random_step_are_a_valid_schedule(seed):
    problem = random_problem(seed)
    trainer = hl.Trainer(problem.model, problem.loss, seed=0)
    trainer.gradients(problem.X, problem.y)
    for rules in RULES.values():
        graph = PinnedGraph(simplify(trainer._loop.step.graph), rules)
        regions = fuse(graph)
        members = [value for region in regions for value in region.members]
        views = [value for value in graph.pinned if graph.role(value) is Role.VIEW]
        assert len(members) + len(views) == len(graph.pinned) and {*members, *views} == set(graph.pinned)
        stored = set()
        for region in regions:
            for view in views:
                if all(x in stored for x in view.inputs if x.inputs):
                    stored.add(view)
            assert all(value in stored for value in region.inputs if value.inputs)
            for member in region.members:
                assert stored.issuperset(value for value in graph.read_whole(member) if value.inputs)
                unfinished = [x for x in graph.reads(member) if x in region.members and sums_rows(x)]
                assert member.op == "add_to" or not unfinished
                assert member.op == "add_to" or rows_walked(member) in (region.rows, ONE)
            assert all(graph.role(member) is not Role.PRODUCT for member in region.members[1:])
            stored.update(region.outputs)


@pytest.mark.parametrize("rules", ["cpu", "on-chip"])
def test_a_chain_of_pointwise_ops_and_row_reductions_is_one_region(rules):
    x = buffer("x", ROWS, 300)
    assert len(regions_of(ops.log_softmax(ops.gelu(x) * x + 1), RULES[rules])) == 1


def test_with_fusion_off_each_op_is_a_region():
    regions = regions_of(ops.tanh(ops.exp(buffer("x", ROWS, 300))), RULES["unfused"])
    assert [region.summary() for region in regions] == ["exp", "tanh", "assign"]


def test_a_large_product_starts_a_region_and_takes_its_epilogue():
    hidden = ops.relu(product(buffer("x", ROWS, 300), 200) + buffer("bias", width=200))
    regions = regions_of(ops.tanh(product(hidden, 100)))
    assert [region.summary() for region in regions] == ["matmul add relu", "matmul tanh assign"]


def test_narrow_products_are_done_in_passing():
    assert len(regions_of(product(ops.relu(product(buffer("x", ROWS, 28), 500)), 1))) == 1


def test_a_sum_over_rows_is_used_only_in_a_later_region():
    x = buffer("x", ROWS, 300)
    assert [region.summary() for region in regions_of(x - column_sum(x))] == ["column_sum", "subtract assign"]


def test_a_buffer_is_written_after_its_last_reader():
    state = buffer("state", ROWS, 300)
    stores = [assign(state, state + 1), assign(buffer("result", ROWS, 200), product(state, 200))]
    first, last = fuse(PinnedGraph(stores, ON_CHIP))
    assert (first.summary(), last.stores) == ("matmul assign", stores[:1])


def test_work_counts_products_and_elements():
    work = work_of([product(buffer("x", ROWS, 5), 7)])
    assert work.elements == 33 * 5 + 5 * 7 + 33 * 7
    assert work.operations == 2 * 33 * 5 * 7 + work.elements
