"""Layers against PyTorch, the names and first values of their parameters, and their errors."""

import numpy as np
import pytest

import hotloop as hl
from hotloop import nn, ops
from hotloop.errors import InputError
from hotloop.ops.activations import ACTIVATIONS
from tests.support import pytorch
from tests.support.bounds import BOUNDS, assert_close, assert_identical
from tests.support.models import Traced
from tests.support.reference import Reference

LAYERS = [
    *(nn.Dense(6, activation) for activation in ACTIVATIONS),
    nn.Dense(6, bias=False),
    nn.Sequential(nn.Dense(6), nn.Activation("gelu")),
    nn.LayerNorm(epsilon=0.01),
    nn.RMSNorm(epsilon=0.01),
    nn.Residual(nn.LayerNorm(), nn.Dense(9, "relu"), nn.Residual(nn.Dense(9)), nn.Dense(6)),
]


@pytest.mark.parametrize("layer", LAYERS, ids=lambda layer: repr(layer)[:40])
def test_layer_and_its_gradients_match_pytorch(layer):
    generator = np.random.default_rng(0)
    X, y = generator.standard_normal((2, 11, 6))
    reference = Reference(layer, nn.SquaredError(), X, y)
    parameters = {name: generator.standard_normal(x.shape) for name, x in reference.declared.items()}
    tensors = pytorch.tensors(parameters)
    outputs = pytorch.forward(layer, tensors, pytorch.torch.tensor(X))
    pytorch.row_losses(nn.SquaredError(), outputs, y).mean().backward()
    limit = BOUNDS["float64"]["model"]
    assert_close(reference.outputs(parameters), outputs.detach().numpy(), limit)
    assert_close(reference.gradients(parameters), {name: x.grad.numpy() for name, x in tensors.items()}, limit)


def parameters_of(model, width=5, seed=0):
    return hl.Trainer(model, seed=seed).build(width).parameters()


def test_parameters_are_named_by_position_and_have_their_declared_shapes():
    model = nn.Sequential(nn.Dense(3), nn.Dropout(0.1), nn.Residual(nn.LayerNorm(), nn.Dense(3, bias=False)))
    shapes = {name: array.shape for name, array in parameters_of(model).items()}
    assert shapes == {"0.weight": (5, 3), "0.bias": (3,), "2.0.gain": (3,), "2.0.bias": (3,), "2.1.weight": (3, 3)}


def test_dense_starts_uniform_within_the_inverse_root_of_its_inputs():
    weight = parameters_of(nn.Dense(300), width=100)["weight"]
    assert np.quantile(weight, [0, 0.25, 0.5, 0.75, 1]) == pytest.approx([-0.1, -0.05, 0, 0.05, 0.1], abs=0.002)


def test_first_values_may_be_numbers_arrays_or_drawn():
    def forward(scope, x):
        x = x * scope.parameter("number", (3,), 2.0) + scope.parameter("array", (3,), [1, 2, 3])
        return x @ scope.parameter("drawn", (3, 4000), nn.normal(0.5))

    parameters = parameters_of(Traced(forward), width=3)
    assert (parameters["number"].tolist(), parameters["array"].tolist()) == ([2, 2, 2], [1, 2, 3])
    assert (parameters["drawn"].mean(), parameters["drawn"].std()) == pytest.approx((0, 0.5), abs=0.02)


def test_first_values_depend_on_the_seed_and_the_name_alone(default_setting):
    model = nn.Sequential(nn.Dense(5), nn.Dense(5))
    first = parameters_of(model)
    assert_identical(default_setting.trainer(model).build(5).parameters(), first)
    assert np.array_equal(parameters_of(nn.Sequential(nn.Dense(5)))["0.weight"], first["0.weight"])
    assert not np.any(first["0.weight"] == first["1.weight"])
    assert not np.any(first["0.weight"] == parameters_of(model, seed=1)["0.weight"])


def test_a_layer_applied_twice_under_one_name_shares_its_parameters():
    dense = nn.Dense(5)
    model = Traced(lambda scope, x: scope.apply("same", dense, scope.apply("same", dense, x)))
    assert set(parameters_of(model)) == {"same.weight", "same.bias"}


def test_layers_are_immutable_values():
    assert nn.Sequential(nn.Dense(3, "relu")) == nn.Sequential(nn.Dense(3, "relu")) != nn.Residual(nn.Dense(3, "relu"))
    with pytest.raises(AttributeError):
        nn.Dense(3).width = 4


def with_parameter(*shapes, initial=0.0):
    return Traced(lambda scope, x: x + sum(scope.parameter("p", shape, initial) for shape in shapes))


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: nn.Dense(0), "width must be a positive integer, got 0"),
        (lambda: nn.Dense(2.0), "width must be a positive integer, got 2.0"),
        (lambda: nn.Dense(2, "swish"), "activation must be one of 'identity', .* got 'swish'"),
        (lambda: nn.Activation(None), "activation must be one of .* got None"),
        (lambda: nn.Dense(2, lambda x: None), "activation must return a tensor made of ops, got None"),
        (lambda: nn.Dropout(1), "dropout rate must be a number at least 0 and below 1, got 1"),
        (lambda: nn.LayerNorm(0), "epsilon must be a number above 0, got 0"),
        (lambda: nn.Sequential([nn.Dense(2)]), "Sequential takes layers as separate arguments"),
        (lambda: nn.Residual(nn.Dense(1)), "must keep their input's width of 5, got 1"),
        (lambda: nn.Activation(ops.tanh), "no parameters to train"),
        (lambda: with_parameter(5), "shape of parameter p must be a tuple of one or two sizes, got 5"),
        (lambda: with_parameter((0,)), "Each size of parameter p must be a positive integer, got 0"),
        (lambda: with_parameter((5,), (1,)), r"p is used with two shapes, \(5,\) and \(1,\)"),
        (lambda: with_parameter((5,), initial=[1, 2]), r"p.*\(5,\).*\(2,\)"),
        (lambda: Traced(lambda scope, x: scope.parameter("p", (5,), 0.0)), "a row for each input row"),
        (lambda: with_parameter((5,), initial="zeros"), "initial values of parameter p must be numbers, got 'zeros'"),
        (lambda: with_parameter((5,), initial=None), "initial values of parameter p must be numbers, got None"),
        (lambda: nn.Layer(), "model must be an hl.nn.Layer with a method forward"),
        (lambda: Traced(lambda scope, x: scope.apply("a", ops.relu, x)), "after the name must be an hl.nn.Layer"),
        (lambda: nn.Sequential(nn.Dense(4), nn.EncoderBlock(2, 8)), "EncoderBlock.forward .* at 1 .*'sequences'"),
        (lambda: Traced(lambda scope, x: None), "a row for each input row, got None"),
    ],
)
def test_mistake(mistake, message):
    with pytest.raises(InputError, match=message):
        parameters_of(mistake())


def test_a_layer_that_needs_other_inputs_is_named_and_a_type_error_of_its_own_is_kept():
    class Pair(nn.Layer):
        def forward(self, scope, x, other):
            return x + other

    class Faulty(nn.Layer):
        def forward(self, scope, x):
            raise TypeError("its own")

    with pytest.raises(InputError, match=r"Pair\.forward does not suit its inputs at 1 \(missing .* 'other'"):
        hl.Trainer(nn.Sequential(nn.Dense(1), Pair())).build(2)
    with pytest.raises(TypeError, match="its own"):
        hl.Trainer(nn.Sequential(nn.Dense(1), Faulty())).build(2)
