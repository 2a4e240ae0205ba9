"""The ops of sequence models on every backend against float64, with NaN in all memory that is not written first."""

from dataclasses import dataclass
from functools import partial, reduce

import numpy as np
import pytest

from hotloop import nn, ops
from hotloop.compiler.differentiate import differentiate
from hotloop.compiler.simplify import rewrite
from hotloop.ir import DType, Rows, ordered
from hotloop.ops.memory import buffer
from hotloop.ops.oracle import evaluate
from hotloop.ops.pointwise import quotient
from hotloop.ops.reductions import column_sum
from hotloop.ops.sequences import Sequences, search
from hotloop.ops.tensor import constant, row_index
from hotloop.ops.tokens.attention import attention_with_dropout, cached_attention
from hotloop.ops.tokens.ranking import best, cutoff
from hotloop.ops.views import added
from tests.support.bounds import BOUNDS, assert_close, bound
from tests.support.graphs import choose_candidate, run_graph
from tests.support.op_cases import SEQUENCE_OPS
from tests.support.settings import Setting


def whole(name, rows=None, width=1):
    return buffer(name, rows or Rows(1), width, DType.INT)


def sixteenths(*shape):
    """Numbers that bf16 holds exactly."""
    return np.random.default_rng(shape).integers(-24, 25, shape) / 16


@dataclass(frozen=True)
class AttentionCase:
    """Lengths are a list for packed sequences, and (count, length) for even ones. No keys means self-attention."""

    heads: int
    size: int
    queries: list | tuple
    keys: list | tuple | None = None
    causal: bool = False
    dropout: float = 0.0
    group: int = 1
    window: int | None = None
    scale: float | None = None
    rotary: bool = False

    def graph(self):
        width, arrays = self.heads * self.size, {"seed": np.array([[-77]])}

        def side(name, lengths, columns):
            if isinstance(lengths, tuple):
                rows = Rows(lengths[0] * lengths[1], name)
                sequences = Sequences(row_index(rows), row_index(rows), *lengths)
            else:
                rows, arrays[f"{name} offsets"] = Rows(sum(lengths) + 11, name), np.cumsum([0, *lengths])[:, None]
                offsets = whole(f"{name} offsets", Rows(len(lengths) + 1, "bounds"))
                sequences = Sequences(row_index(rows), row_index(rows), len(lengths), max(lengths), offsets)
            arrays[name] = sixteenths(rows.size, columns)
            return buffer(name, rows, columns), sequences

        kv_width = width // self.group
        queries, asking = side("queries", self.queries, width if self.keys else width + 2 * kv_width)
        memory, asked = side("memory", self.keys, 2 * kv_width) if self.keys else (queries, asking)
        leaves = list(dict.fromkeys([queries, memory]))
        if self.rotary:  # of computed matrices, as in a model. Row numbers stand for the positions.
            halves = [x * 0.5 for x in leaves]
            queries, memory = halves[0], halves[-1]
        q, k, v = queries[:, :width], memory[:, -2 * kv_width : -kv_width], memory[:, -kv_width:]
        if self.rotary:
            q = nn.Rotary(100).forward(None, q, asking, self.heads)
            k = nn.Rotary(100).forward(None, k, asked, self.heads // self.group)
        options = self.causal, self.scale, self.window, asked, self.dropout, whole("seed")
        y = attention_with_dropout(q, k, v, asking, self.heads, *options)
        arrays["gradient"] = sixteenths(*y.shape)[::-1]
        terms = list(differentiate(column_sum(ops.row_sum(y * buffer("gradient", y.rows, width))), leaves))
        return [y, *(reduce(added, [term for leaf, term in terms if leaf is x]) for x in leaves)], arrays


ATTENTION = {
    "packed": AttentionCase(2, 16, [5, 0, 33, 1]),
    "packed_causal_with_dropout": AttentionCase(1, 20, [17, 35, 0], causal=True, dropout=0.25),
    "cross_with_empty_sides": AttentionCase(3, 7, [3, 0, 18], [0, 4, 33], dropout=0.5),
    "even_queries_on_packed_keys": AttentionCase(1, 128, (2, 3), [19, 2]),
    "even_in_whole_tiles": AttentionCase(1, 32, (1, 128)),
    "even_causal": AttentionCase(1, 64, (1, 130), causal=True),
    "even_cross": AttentionCase(2, 16, (1, 65), (1, 100)),
    "grouped_and_scaled": AttentionCase(6, 7, [5, 0, 33], group=3, scale=0.25, dropout=0.25),
    "grouped_rotary_window": AttentionCase(2, 20, [70, 3], causal=True, group=2, window=19, rotary=True),
    "window_on_both_sides": AttentionCase(1, 16, (1, 192), window=33),
    "window_of_one": AttentionCase(1, 16, [20, 3], window=1),
    "rotary_across": AttentionCase(2, 6, [3, 18], [33, 4], rotary=True),
    "long_packed_causal": AttentionCase(1, 16, [259, 3], causal=True),
}


def check_attention(case, setting):
    values, arrays = case.graph()
    has_bf16_core = setting.device == "cuda" and setting.precision != "fp32-strict"
    limit = BOUNDS["bf16"]["op"] if has_bf16_core else bound(setting)
    actual, _ = run_graph(setting.backend(), values, arrays)
    assert_close(dict(enumerate(actual)), dict(enumerate(evaluate(values, arrays))), limit)


@pytest.mark.parametrize("name", ATTENTION)
def test_attention_and_its_gradient(name, setting):
    check_attention(ATTENTION[name], setting)


@pytest.mark.parametrize(("plan", "option"), [(1, 0), (0, 1), (0, 2)])
@pytest.mark.parametrize("name", ["cross_with_empty_sides", "even_causal"])
def test_attention_in_other_tilings(name, plan, option, cuda_setting, monkeypatch):
    choose_candidate(monkeypatch, plan, option)
    check_attention(ATTENTION[name], cuda_setting)


@pytest.mark.parametrize("name", ["packed_causal_with_dropout", "cross_with_empty_sides", "grouped_rotary_window"])
def test_attention_gradient_against_finite_differences(name):
    (y, *gradients), arrays = ATTENTION[name].graph()
    for leaf, gradient in zip(("queries", "memory"), evaluate(gradients, arrays), strict=False):
        direction = np.random.default_rng(0).standard_normal(gradient.shape)
        ahead, behind = (evaluate([y], arrays | {leaf: arrays[leaf] + step * direction})[0] for step in (1e-5, -1e-5))
        slope = ((ahead - behind) * arrays["gradient"]).sum() / 2e-5
        assert_close((gradient * direction).sum(), slope, BOUNDS["float64"]["finite differences"])


def cached_graph(step, head_size=9, heads=2, window=None):
    """With two heads of keys and values, and rows at different positions. Slots from 60 on hold prompts."""
    rows, positions, width = Rows(3, "rows"), 40, (heads + 4) * head_size
    arrays = {"merged": sixteenths(3, width), "cache": sixteenths(80, 4 * head_size)}
    arrays["ancestry"] = np.random.default_rng(0).choice(np.r_[: 3 * step, 60:80], (3, positions))
    arrays |= {"start": np.array([[2], [0], [20]]), "step": np.array([[step]])}
    merged, cache = buffer("merged", rows, width), buffer("cache", Rows(80, "cache"), 4 * head_size)
    q, k, v = merged[:, : -4 * head_size], merged[:, -4 * head_size : -2 * head_size], merged[:, -2 * head_size :]
    traced = ops.attention(
        q, k, v, Sequences(row_index(rows), row_index(rows), 3, 1), heads, causal=True, window=window
    )
    places = whole("ancestry", rows, positions), whole("start", rows), whole("step")
    return [cached_attention(traced, cache, *places)], arrays


@pytest.mark.parametrize(
    ("step", "head_size", "heads", "window"), [(0, 9, 2, None), (19, 9, 6, None), (19, 128, 2, None), (1, 9, 4, 3)]
)
def test_cached_attention_reads_its_ancestors_and_adds_to_the_cache(step, head_size, heads, window, exact_setting):
    values, arrays = cached_graph(step, head_size, heads, window)
    (actual,), after = run_graph(exact_setting.backend(), values, arrays)
    assert_close(actual, evaluate(values, arrays)[0], bound(exact_setting))
    arrays["cache"][3 * step : 3 * step + 3] = arrays["merged"][:, -4 * head_size :]
    assert_close(after["cache"], arrays["cache"], 0)


NEIGHBOURS = {
    "earlier": lambda x, sequences: ops.shift(x, sequences) + ops.shift(x[:, 1], sequences, 4),
    "later": lambda x, sequences: ops.shift(x, sequences, -2),
    **{kind: partial(ops.pool, kind=kind) for kind in ("mean", "first", "last")},
}


def neighbours_graph(name, lengths, width=7):
    """The result and the gradient. As in a real batch, dead rows have the last live position, and no gradient."""
    is_even, live = len(set(lengths)) == 1, sum(lengths)
    rows = Rows(live if is_even else live + 5, "rows")
    positions = np.pad(np.concatenate([np.arange(n) for n in lengths]), (0, rows.size - live), "edge")
    arrays = {"x": sixteenths(rows.size, width), "positions": positions[:, None]}
    arrays["offsets"] = np.cumsum([0, *lengths])[:, None]
    offsets = None if is_even else whole("offsets", Rows(len(lengths) + 1, "bounds"))
    x = buffer("x", rows, width)
    y = NEIGHBOURS[name](x * 2, Sequences(x, whole("positions", rows), len(lengths), max(lengths), offsets))
    arrays["gradient"] = sixteenths(*y.shape)[::-1] * (np.c_[: y.rows.size] < (live if y.rows == rows else np.inf))
    ((_, gradient),) = differentiate(column_sum(ops.row_sum(y * buffer("gradient", y.rows, width))), [x])
    all_live = constant(len(lengths), DType.INT)
    return rewrite([y, gradient], lambda x: all_live if x.op == "live_rows" else x), arrays


@pytest.mark.parametrize(("lengths", "width"), [([5, 0, 19, 1, 3, 0], 7), ([3, 3], 130)])
@pytest.mark.parametrize("name", NEIGHBOURS)
def test_shifts_and_pools_and_their_gradients(name, lengths, width, exact_setting):
    values, arrays = neighbours_graph(name, lengths, width)
    actual, _ = run_graph(exact_setting.backend(), values, arrays)
    assert_close(dict(enumerate(actual)), dict(enumerate(evaluate(values, arrays))), bound(exact_setting))
    assert not actual[1][sum(lengths) :].any()


def best_graph(group, width):
    return best(buffer("scores", Rows(2 * group, "rows"), width), group), {"scores": sixteenths(2 * group, width) - 2}


def cutoff_graph(count, share, width):
    arrays = {"weights": sixteenths(3, width) ** 2, "count": np.array([[count]]), "share": np.array([[share]])}
    return [cutoff(buffer("weights", Rows(3, "rows"), width), whole("count"), buffer("share"))], arrays


def search_graph(*offsets):
    row = quotient(row_index(Rows(3 * offsets[-1] + 7, "rows")), 3)
    return [search(whole("offsets", Rows(len(offsets), "bounds")), row)], {"offsets": np.array(offsets)[:, None]}


EXACT = {
    "best_of_one": best_graph(1, 33),
    "best_with_many_ties": best_graph(5, 2051),
    "best_of_fewer_columns_than_rows": best_graph(4, 3),
    "cutoff_by_count": cutoff_graph(5, 1.0, 33),
    "cutoff_by_both": cutoff_graph(1500, 0.7, 2051),
    "search": search_graph(0, 0, 3, 4, 4, 4, 9, 30, 30),
    "search_in_one_sequence": search_graph(0, 5),
}


@pytest.mark.parametrize("name", EXACT)
def test_choices_are_exact(name, default_setting):
    values, arrays = EXACT[name]
    actual, _ = run_graph(default_setting.backend(), values, arrays)
    assert_close(dict(enumerate(actual)), dict(enumerate(evaluate(values, arrays))), 0)


def test_these_cases_hold_every_sequence_op():
    graphs = [ATTENTION["rotary_across"].graph(), cached_graph(0), *EXACT.values()]
    graphs += [neighbours_graph(name, [1, 2]) for name in NEIGHBOURS]
    assert {value.op for values, _ in graphs for value in ordered(values)} >= SEQUENCE_OPS


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["bf16", "fp32"])
@pytest.mark.parametrize("case", [AttentionCase(2, 128, (2, 1024), causal=True), AttentionCase(4, 64, [700, 0, 257])])
def test_attention_in_long_sequences(case, precision, monkeypatch):
    check_attention(case, Setting("gpu", precision).activate(monkeypatch))
