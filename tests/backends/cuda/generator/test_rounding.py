"""Generated TF32 products round their operands. Cutting them off would shrink every result by 0.07%."""

import numpy as np
import pytest

from hotloop import nn, ops
from hotloop.backends.cuda.lowering.selection import Selector
from hotloop.backends.cuda.target import Card
from hotloop.ir import Rows
from hotloop.ops.memory import buffer
from tests.support.bounds import SLOPE_BOUND
from tests.support.graphs import choose_candidate, run_graph
from tests.support.models import Probe
from tests.support.reference import biases
from tests.support.settings import settings


@pytest.fixture(params=settings("fp32", cpu=False))
def tf32(request, monkeypatch):
    return request.param.activate(monkeypatch)


def test_a_narrow_layer_and_its_gradient_have_no_bias(tf32):
    generator = np.random.default_rng(0)
    X, y = generator.standard_normal((128, 28), np.float32), generator.standard_normal((128, 1024), np.float32)
    assert max(biases(tf32.trainer(nn.Dense(1024, bias=False), Probe()), X, y).values()) < SLOPE_BOUND


@pytest.mark.parametrize("plan", [0, 1])
@pytest.mark.parametrize("copies_operands", [False, True])
@pytest.mark.parametrize("copy_engine", [False, True])
def test_large_products_have_no_bias(plan, copies_operands, copy_engine, tf32, monkeypatch):
    if not copy_engine:
        monkeypatch.setattr(Card, "copies_tiles", False)
    choose_candidate(monkeypatch, plan, 0)
    if copies_operands:
        monkeypatch.setattr("hotloop.backends.cuda.generator.values._LEAST_SHARING_A_ROUNDED_COPY", 1)
        monkeypatch.setattr("hotloop.backends.cuda.lowering.rewrites._PRODUCTS_PER_ELEMENT_MOVED", 1)
    generator = np.random.default_rng(0)
    X, y = generator.standard_normal((2, 128, 96), np.float32)
    model = nn.Sequential(nn.Dense(96, ops.tanh, bias=False), nn.Dense(96, ops.tanh, bias=False))
    assert max(biases(tf32.trainer(model, Probe()), X, y).values()) < SLOPE_BOUND


def generated_choice(selector, site):
    name = "tile" if "tile" in site.plans else "fused"
    return name, [next(iter(stage)) for stage in site.plans[name]]


@pytest.mark.parametrize("width", [2, 128])
def test_rounding_goes_to_the_nearest_and_keeps_what_is_not_finite(width, tf32, monkeypatch):
    """The wide product is a large one, whose operands Hopper's copy engine rounds."""
    monkeypatch.setattr(Selector, "_default", generated_choice)
    last_place = 2.0**-10
    all_bits_set = np.int32(0x7FFFFFFF).view(np.float32)  # the NaN that a GPU's arithmetic makes
    given = [1 + 0.49 * last_place, 1 + 0.51 * last_place, -2 + 0.49 * last_place, 0, np.inf, -np.inf, all_bits_set]
    arrays = {"x": np.outer(np.array(given, np.float32), np.ones(width, np.float32))}
    arrays["weights"] = np.full((width, width), 1 / width)
    product = buffer("x", Rows(len(given), "rows"), width) @ buffer("weights", Rows(width), width)
    (actual,), _ = run_graph(tf32.backend(), [product * 2], arrays)
    np.testing.assert_array_equal(actual[:, 0] / 2, [1, 1 + last_place, -2, 0, np.inf, -np.inf, np.nan])
