"""Kernels that move their tiles by Hopper's copy engine give what the others give."""

import numpy as np
import pytest

from hotloop import nn, optim
from hotloop.backends.cuda import discovery
from hotloop.backends.cuda.lowering import newton_schulz as lowering
from hotloop.ir import Rows
from hotloop.ops.memory import buffer
from hotloop.ops.newton_schulz import newton_schulz
from hotloop.ops.oracle import evaluate
from tests.support.bounds import assert_close, bound
from tests.support.graphs import choose_candidate, run_graph
from tests.support.reference import assert_matches_oracle
from tests.support.settings import Setting

X, Y = np.random.default_rng(0).standard_normal((150, 72), np.float32), np.arange(150) % 3
CPU = Setting("cpu", "fp32")


@pytest.fixture
def setting(cuda_setting):
    if not discovery.open_gpu().card.copies_tiles:
        pytest.skip("needs Hopper")
    return cuda_setting


def summaries(trainer):
    return [x.summary for program in trainer._loop.step.programs for x in program.launches]


@pytest.mark.parametrize("option", range(2))
def test_products_whose_tiles_reach_past_each_edge(option, setting, monkeypatch):
    choose_candidate(monkeypatch, 0, option)
    layers = nn.Dense(200, "gelu"), nn.Residual(nn.SwiGLU(130)), nn.Dense(100, "tanh"), nn.Dropout(0.2), nn.Dense(3)
    trainer = setting.trainer(nn.Sequential(*layers), "cross_entropy", batch_size=150)
    assert_matches_oracle(trainer, X, Y, bound(setting, "model"))
    assert sum("TMA" in x for x in summaries(trainer)) >= 4


def test_the_members_of_a_pack_each_read_their_own_tiles(setting):
    model = nn.Sequential(nn.Dense(130, "gelu"), nn.Dense(70, "gelu"), nn.Dense(3))
    pack, expected = (
        x.trainer(model, "cross_entropy", optim.SGD(1.0), members=3, batch_size=150) for x in (setting, CPU)
    )
    for each in (pack, expected):
        each.fit(X, Y)
    assert_close(pack.parameters(), expected.parameters(), bound(setting, "model"))
    assert_close(pack.predict(X), expected.predict(X), bound(setting, "model"))
    assert any("TMA" in x for x in summaries(pack))


@pytest.mark.parametrize(
    ("shape", "side", "size"), [((200, 140), 64, 1), ((140, 200), 128, 1e-6), ((136, 136), 128, 1e6), ((5, 70), 64, 1)]
)
def test_newton_schulz(shape, side, size, setting, monkeypatch):
    for name in ("_LARGE", "_SMALL"):
        monkeypatch.setattr(lowering, name, lowering.Square(side, 4, 3))
    x, numbers = buffer("x", Rows(shape[0]), shape[1]), {"x": size * np.random.default_rng(0).standard_normal(shape)}
    result = newton_schulz(x, 5 if side == 64 else 2)
    (actual,), _ = run_graph(setting.backend(), [result], numbers)
    assert_close(actual, evaluate([result], numbers)[0], bound(setting, "model"))


def test_newton_schulz_leaves_zeros_and_keeps_a_matrix_of_rank_one_within_bounds(setting):
    result = newton_schulz(buffer("x", Rows(40), 70), 5)
    of_rank_one = np.outer(np.arange(40) % 7 == 0, np.arange(70) == 3)  # its Gram matrix is one number on the diagonal
    (zeros,), (one,) = (run_graph(setting.backend(), [result], {"x": x})[0] for x in (0 * of_rank_one, of_rank_one))
    assert not zeros.any() and 0.6 < np.linalg.norm(one, 2) < 1.25


def test_muon_in_a_pack_updates_its_matrices_side_by_side(setting):
    model = nn.Sequential(*(nn.Dense(width, "tanh") for width in (100, 100, 90)), nn.Dense(1))

    def changes(place):
        pack = place.trainer(model, optimizer=optim.Muon(0.01, iterations=2), members=2, batch_size=150).build(72)
        first = pack.parameters()
        pack.fit(X, X[:, 0] + X[:, 1] * X[:, 2])
        return pack, {name: x - first[name] for name, x in pack.parameters().items() if x.ndim == 3 and x.shape[2] > 1}

    pack, actual = changes(setting)
    assert_close(actual, changes(CPU)[1], bound(setting, "model"))
    assert len(pack._loop.step._apart) == 3 and sum("newton_schulz" in x for x in summaries(pack)) == 3 * 2 * 3
    launches = [x for program in pack._loop.step._apart for x in program.launches]
    assert sum(any("momentum/" in buffer.name for buffer in x.buffers) for x in launches) == 3  # each is read once
