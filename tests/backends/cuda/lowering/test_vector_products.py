"""A product of a few rows computes its operand itself, and shares its launch."""

import numpy as np
import pytest

from hotloop import nn, ops
from tests.support.bounds import assert_close, bound
from tests.support.models import Traced
from tests.support.reference import Reference, assert_matches_oracle
from tests.support.settings import Setting


def launches_of(trainer):
    return [launch.summary.split(" (")[0].split() for launch in trainer._predictors.last_program.launches]


def assert_predicts_as_the_oracle(trainer, rows, width, setting):
    X = np.random.default_rng(0).standard_normal((rows, width), np.float32) + 1
    generator = np.random.default_rng(1)
    parameters = trainer.build(width).parameters()
    trainer.set_parameters({name: x + generator.normal(0, 0.05, x.shape) for name, x in parameters.items()})
    expected = Reference(trainer.model, trainer.loss, X, None).outputs(trainer.parameters())
    assert_close(trainer.predict(X), expected, bound(setting, "model"))


@pytest.mark.parametrize(("rows", "norm", "hidden"), [(1, nn.RMSNorm(), 70), (4, nn.LayerNorm(), 97)])
def test_a_gated_layer_with_its_norm_and_its_sum_takes_two_launches(rows, norm, hidden, cuda_setting):
    trainer = cuda_setting.trainer(nn.Residual(norm, nn.SwiGLU(hidden)), batch_size=rows)
    assert_predicts_as_the_oracle(trainer, rows, 70, cuda_setting)
    first, second = (x for x in launches_of(trainer) if "matmul" in x)
    assert {"row_sum", "rsqrt", "sigmoid"} <= set(first) and "add" in second


def both_sides(scope, x):
    """The same value is needed whole, as the operand, and by strips, after the product."""
    x = ops.tanh(ops.softmax(x) * 9)
    return scope.apply("first", nn.Dense(x.width), x) * x


def sliced(scope, x):
    x = scope.apply("first", nn.Dense(150, "gelu"), x)
    parts = [scope.apply(f"part{start}", nn.Dense(66 + start), x[:, start : start + 71]) for start in (3, 8)]
    return scope.apply("norm", nn.LayerNorm(), ops.concat(parts))


def many_siblings(scope, x):
    return sum(scope.apply(str(number), nn.Dense(65, bias=False), x) * number for number in range(1, 5))


@pytest.mark.parametrize("function", [both_sides, sliced, many_siblings])
def test_other_shapes_of_graph(function, cuda_setting):
    assert_predicts_as_the_oracle(cuda_setting.trainer(Traced(function), batch_size=1), 1, 72, cuda_setting)


def test_training_on_a_few_rows(cuda_setting):
    generator = np.random.default_rng(0)
    model = nn.Sequential(nn.LayerNorm(), nn.Dense(66, "gelu"), nn.Dropout(0.2), nn.Dense(67, "relu"), nn.Dense(1))
    X, y = generator.standard_normal((2, 65), np.float32), generator.normal(-3, 1, 2)
    assert_matches_oracle(cuda_setting.trainer(model, batch_size=2), X, y, bound(cuda_setting, "model"))


def test_a_modern_block_decodes_a_token_in_five_launches(monkeypatch):
    def launches(layers):
        block = nn.Block(nn.Attention(3, causal=True, kv_heads=1, rotary=nn.Rotary(), bias=False), nn.SwiGLU(80))
        trainer = setting.trainer(nn.Decoder(70, 72, layers, block), "cross_entropy")
        trainer.generate([[1, 2]], max_length=0)
        (decoder,) = trainer._generator._decoders._kept.values()
        return len(decoder._programs[0].launches)

    setting = Setting("interpreted", "bf16").activate(monkeypatch)
    assert launches(2) - launches(1) == 5
