"""A model's outputs, loss and gradients from the oracle: unfused, unpadded and in float64, with no trainer."""

import numpy as np

from hotloop.compiler.differentiate import differentiate
from hotloop.ir import DType, Rows
from hotloop.nn import Scope
from hotloop.ops.memory import buffer
from hotloop.ops.oracle import evaluate
from hotloop.ops.reductions import column_sum
from tests.support.bounds import assert_close


class Reference:
    """`key` and `step` decide the dropout masks."""

    def __init__(self, model, loss, X, y, sample_weight=None, key=0, step=0):
        rows = Rows(len(X), "rows")
        y = np.zeros((len(X), 1)) if y is None else np.reshape(y, (len(X), -1))
        weights = np.ones(len(X)) if sample_weight is None else np.asarray(sample_weight, np.float64)
        self._memory = {"X": X, "y": y, "shares": weights[:, None] / weights.sum(), "seed": [[key]], "step": [[step]]}
        x, scope = buffer("X", rows, X.shape[1]), Scope(training=True)
        targets = buffer("y", rows, y.shape[1], DType.INT if loss.takes_classes else DType.REAL)
        self.objective = column_sum(loss.of_rows(model.forward(scope, x), targets) * buffer("shares", rows))
        self._outputs = model.forward(Scope(training=False, parameters=scope.parameters), x)
        self.declared = scope.parameters

    def initial_parameters(self):
        return {name: parameter.draw(0).astype(np.float64) for name, parameter in self.declared.items()}

    def outputs(self, parameters):
        return self.evaluate([self._outputs], parameters)[0]

    def loss(self, parameters):
        return self.evaluate([self.objective], parameters)[0].item()

    def gradients(self, parameters):
        names = {parameter.tensor: name for name, parameter in self.declared.items()}
        terms = list(differentiate(self.objective, names))
        gradients = {name: np.zeros(parameter.shape) for name, parameter in self.declared.items()}
        for (leaf, _), term in zip(terms, self.evaluate([term for _, term in terms], parameters), strict=True):
            gradients[names[leaf]] += term.reshape(gradients[names[leaf]].shape)
        return gradients

    def evaluate(self, values, parameters):
        return evaluate(values, self._memory | {f"parameter/{k}": np.atleast_2d(v) for k, v in parameters.items()})


def assert_matches_oracle(trainer, X, y, limit, *, sample_weight=None, predict=True):
    """Checks the loss, every gradient and the prediction of one batch, and returns them by name."""
    loss, gradients = trainer.gradients(X, y, sample_weight=sample_weight)
    parameters = trainer.parameters()
    reference = Reference(trainer.model, trainer.loss, X, y, sample_weight, trainer._network.key, trainer._loop.steps)
    actual = {"loss": loss, **gradients}
    expected = {"loss": reference.loss(parameters), **reference.gradients(parameters)}
    if predict:
        actual["outputs"], expected["outputs"] = trainer.predict(X), reference.outputs(parameters)
    assert_close(actual, expected, limit)
    return actual


def slope(actual, expected):
    return np.vdot(actual, expected) / np.vdot(expected, expected)


def biases(trainer, X, y):
    """How far from 1 the slope against float64 is, for the outputs and for each weight's gradient."""
    _, gradients = trainer.gradients(X, y)
    reference, parameters = Reference(trainer.model, trainer.loss, X, y), trainer.parameters()
    expected = reference.gradients(parameters) | {"outputs": reference.outputs(parameters)}
    return {
        name: abs(slope(x, expected[name]) - 1) for name, x in (gradients | {"outputs": trainer.predict(X)}).items()
    }
