"""Slices and `concat` are addresses: any graph of them is right, and in a Transformer block they launch nothing."""

from dataclasses import dataclass

import numpy as np
import pytest

from hotloop import nn, ops
from hotloop.backends.cuda.backend import CudaBackend
from hotloop.backends.cuda.lowering.selection import Selector
from tests.support.bounds import bound
from tests.support.graphs import choose_candidate
from tests.support.models import Traced, launches
from tests.support.op_cases import odd
from tests.support.reference import assert_matches_oracle
from tests.support.settings import Setting


def tangle(seed):
    """A layer in which each step takes any of the earlier tensors: aligned or ragged, shared or not."""

    def forward(scope, x):
        generator = np.random.default_rng(seed)

        def one_of(options):
            return options[generator.integers(len(options))]

        def dense(x, width):
            return scope.apply(str(len(made)), nn.Dense(width, bias=one_of((True, False))), x)

        def cut(x, width=None):
            width = width or one_of([size for size in (1, 5, 8, 67, 72, 80, 515) if size <= x.width])
            return x[:, (start := min(one_of((0, 3, 8, 72, 600)), x.width - width)) : start + width]

        def combined(a, b):
            width = min(a.width, b.width)
            return cut(a, width) + cut(b, width) if one_of((True, False)) else cut(a, width) * ops.tanh(cut(b, width))

        made = [x]
        made.append(dense(x, 152))
        steps = [
            lambda: cut(one_of(made)),
            lambda: dense(one_of(made), one_of((1, 8, 67, 72, 144, 520))),
            lambda: ops.concat([one_of(made) for _ in range(one_of((2, 3)))]),
            lambda: ops.concat([made[-1], cut(odd(scope, str(len(made)), (12,)))]),
            lambda: combined(one_of(made), one_of(made)),
            lambda: ops.tanh(made[-1]) + ops.row_mean(one_of(made)),
            lambda: (y := made[-1]) @ cut(odd(scope, str(len(made)), (y.width, 80), 1 / 128)),
        ]
        for _ in range(6):
            made.append(one_of(steps)())
        return ops.concat([made[1][:, :9], *made[-3:]])

    return Traced(forward)


def check_tangle(seed, setting, **options):
    generator = np.random.default_rng(seed)
    X = generator.normal(0.5, 1, ((1, 19)[seed % 5 > 0], 70)).astype(np.float32)
    trainer = setting.trainer(tangle(seed), **options).build(70)
    y = generator.normal(-3, 1, (len(X), trainer._network.output.width))
    assert_matches_oracle(trainer, X, y, bound(setting, "model"), predict=seed % 3 == 0)


@pytest.mark.parametrize("seed", range(40))
def test_tangle_on_the_cpu(seed, monkeypatch):
    monkeypatch.setattr("hotloop.backends.cpu.kernels._BLOCK_ELEMENTS", 1000)
    check_tangle(seed, Setting("cpu", "fp32").activate(monkeypatch))


@pytest.mark.parametrize("seed", range(2))
def test_tangle_compiled_for_the_cpu(seed, compiled_setting):
    check_tangle(seed + 2 * (compiled_setting.kernels == "portable"), compiled_setting)


@pytest.mark.parametrize("seed", range(5))
def test_tangle_in_any_plan(seed, cuda_setting, monkeypatch):
    choose_candidate(monkeypatch, seed, seed // 3)
    check_tangle(seed, cuda_setting, deterministic=seed % 2 == 1)


def test_tangle_while_tuning(cuda_setting, monkeypatch, tmp_path):
    monkeypatch.setattr(Selector, "_key", lambda self, site: (str(tmp_path), site.signature))
    monkeypatch.setattr("hotloop.backends.cuda.lowering.selection._SMALL_BYTES", 0)
    monkeypatch.setattr(CudaBackend, "wants_tuning", lambda *_, **__: True)
    check_tangle(7, cuda_setting)


@dataclass(frozen=True)
class OwnBlock(nn.Layer):
    """A block of public ops. Each option changes how it is written, and adds no product and no attention."""

    rotary: bool = False
    sliced: bool = False
    joined: bool = False

    def forward(self, scope, tokens):
        def dense(name, x, width):
            return scope.apply(name, nn.Dense(width, bias=False), x)

        x = scope.apply("embedding", nn.Lookup(11, 128), tokens)
        normed = scope.apply("norm", nn.RMSNorm(), x)
        if self.sliced:
            merged = dense("qkv", normed, 384)
            q, k, v = merged[:, :128], merged[:, 128:256], merged[:, 256:]
        else:
            q, k, v = (dense(name, normed, 128) for name in "qkv")
        if self.rotary:
            q, k = (scope.apply("rotary", nn.Rotary(), part, tokens, 2) for part in (q, k))
        mixed = ops.attention(q, k, v, tokens, 2, causal=True)
        x = x + dense("output", ops.concat([mixed, normed]) if self.joined else mixed, 128)
        if self.sliced:
            both = dense("both", x, 512)
            gate, up = both[:, :256], both[:, 256:]
        else:
            gate, up = dense("gate", x, 256), dense("up", x, 256)
        return dense("logits", x + dense("down", ops.silu(gate) * up, 128), 11)


def block_launches(model, setting):
    ids = [[1, 2, 3], [4, 5, 6, 7, 8]]
    trainer = setting.trainer(model, "cross_entropy")
    trainer.gradients((ids,), ids)
    assert "copy" not in trainer.describe()
    return launches(trainer)


def test_slices_concatenation_and_rotary_positions_add_no_launch_to_a_block(cuda_setting):
    plain, sliced = (block_launches(OwnBlock(sliced=x), cuda_setting) for x in (False, True))
    assert sliced < plain
    assert block_launches(OwnBlock(rotary=True), cuda_setting) == plain
    assert block_launches(OwnBlock(sliced=True, rotary=True, joined=True), cuda_setting) == sliced
