"""Fusion follows structure: neither a model's sizes nor its activation adds launches to a step."""

import numpy as np
import pytest

from hotloop import nn, ops
from tests.support.models import launches


def mish(x):
    return x * ops.tanh(ops.softplus(x))


def leaky(x):
    return ops.where(x > 0, x, 0.1 * x)


def step_launches(setting, widths, activation, dropout=0.0):
    inputs, *hidden, outputs = widths
    layers = [layer for width in hidden for layer in (nn.Dense(width, activation), nn.Dropout(dropout))]
    loss = "binary_cross_entropy" if outputs == 1 else "cross_entropy"
    trainer = setting.trainer(nn.Sequential(*layers, nn.Dense(outputs)), loss)
    trainer.gradients(np.ones((16, inputs)), np.zeros(16))
    return launches(trainer)


def test_two_hidden_layers_take_seven_launches(cuda_setting):
    """Three large products in the library, the three stretches around them, and the update."""
    assert step_launches(cuda_setting, (28, 1024, 1024, 1), "relu") == 7


def test_an_unusual_shape_with_gelu_and_dropout_takes_six(cuda_setting):
    """The product that gives the first layer's gradient is shallow enough to share a kernel with what follows it."""
    assert step_launches(cuda_setting, (54, 600, 300, 7), "gelu", dropout=0.1) == 6


@pytest.mark.parametrize("activation", [mish, leaky])
def test_an_activation_from_public_ops_takes_as_many_launches_as_gelu(activation, cuda_setting):
    widths = (54, 130, 100, 7)
    assert step_launches(cuda_setting, widths, activation) == step_launches(cuda_setting, widths, "gelu")
