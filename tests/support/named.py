"""Two models with named inputs and outputs, each with its data, and with its outputs and its loss in NumPy."""

import numpy as np
from scipy import special

from hotloop import nn, ops
from hotloop.ops.memory import take

IDS = 300  # past 256, where bf16 stops counting
IGNORED = -100


def _matrix(scope, name, rows, width):
    return scope.parameter(name, (rows, width), nn.normal(0.5))


def _cross_entropy(logits, labels):
    return -special.log_softmax(logits, 1)[np.arange(len(labels)), np.maximum(labels, 0)]


def _mean(losses, weights):
    return (losses * weights).sum() / weights.sum()


class Shop(nn.Layer):
    """Rows of ids and of numbers. It gives classes, two numbers, and a penalty that has no target."""

    @property
    def options(self):
        return {
            "loss": {"kind": "cross_entropy", "amount": "squared_error", "size": "mean"},
            "loss_weights": {"amount": 0.5, "size": 0.25},
            "ignore_label": {"kind": IGNORED, "amount": np.nan},
        }

    def forward(self, scope, user, features):
        x = ops.tanh(take(_matrix(scope, "users", IDS, 4), user) + features @ _matrix(scope, "features", 3, 4))
        return {"kind": x @ _matrix(scope, "kind", 4, 3), "amount": x @ _matrix(scope, "amount", 4, 2), "size": x * x}

    @staticmethod
    def data(count, seed=0):
        generator = np.random.default_rng(seed)
        X = {"features": generator.standard_normal((count, 3)), "user": generator.integers(IDS - 6, IDS, count)}
        y = {"kind": generator.integers(3, size=count), "amount": generator.standard_normal((count, 2))}
        y["kind"][1::3], y["amount"][2::4] = IGNORED, np.nan
        return {"X": X, "y": y, "sample_weight": {"amount": 1.0 + np.arange(count) % 3}}

    @staticmethod
    def outputs(parameters, X):
        x = np.tanh(parameters["users"][X["user"]] + X["features"] @ parameters["features"])
        return {"kind": x @ parameters["kind"], "amount": x @ parameters["amount"], "size": x * x}

    def terms(self, parameters, X, y, sample_weight):
        outputs = self.outputs(parameters, X)
        errors = ((outputs["amount"] - np.nan_to_num(y["amount"])) ** 2).mean(1)
        return {
            "kind": _mean(_cross_entropy(outputs["kind"], y["kind"]), y["kind"] != IGNORED),
            "amount": _mean(errors, ~np.isnan(y["amount"][:, 0]) * sample_weight["amount"]),
            "size": outputs["size"].mean(),
        }


class Tagger(nn.Layer):
    """Ids with numbers aligned to them, other sequences, and a row. It has an output for each kind of rows."""

    @property
    def options(self):
        return {
            "loss": {"tag": "cross_entropy", "echo": "squared_error", "total": "squared_error"},
            "inputs": {"readings": nn.Input(aligned_with="words")},
            "loss_weights": {"total": 2},
            "ignore_label": {"tag": IGNORED},
        }

    def forward(self, scope, words, readings, history, place):
        own = place @ _matrix(scope, "place", 2, 4)
        x = take(_matrix(scope, "words", IDS, 4), words.ids) + readings.values @ _matrix(scope, "readings", 2, 4)
        return {
            "tag": ops.tanh(x + words.for_each_token(own)) @ _matrix(scope, "tag", 4, 3),
            "echo": history.values * _matrix(scope, "echo", 1, 1) + history.positions,
            "total": ops.row_sum(ops.tanh(own)),
        }

    @staticmethod
    def data(count, seed=0, even=False):
        generator = np.random.default_rng(seed)
        words, history = np.full((2, count), [[4], [2]]) if even else generator.integers(0, 7, (2, count))

        def sequences(lengths, draw):
            return (np.array if even else list)([draw(length) for length in lengths])

        X = {
            "place": generator.standard_normal((count, 2)),
            "history": sequences(history, lambda length: generator.standard_normal((length, 1))),
            "words": sequences(words, lambda length: generator.integers(IDS - 6, IDS, (length, 1))),
            "readings": sequences(words, lambda length: generator.standard_normal((length, 2))),
        }
        y = {
            "tag": sequences(words, lambda length: generator.choice([0, 1, 2, IGNORED], length)),
            "echo": sequences(history, generator.standard_normal),
            "total": generator.standard_normal(count),
        }
        weights = {"tag": sequences(words, generator.random), "echo": 1.0 + np.arange(count) % 3}
        return {"X": X, "y": y, "sample_weight": weights}

    @staticmethod
    def outputs(parameters, X):
        own = X["place"] @ parameters["place"]
        tokens = zip(X["words"], X["readings"], own, strict=True)
        hidden = [parameters["words"][ids[:, 0]] + x @ parameters["readings"] + row for ids, x, row in tokens]
        return {
            "tag": [np.tanh(x) @ parameters["tag"] for x in hidden],
            "echo": [x * parameters["echo"] + np.arange(len(x))[:, None] for x in X["history"]],
            "total": np.tanh(own).sum(1, keepdims=True),
        }

    def terms(self, parameters, X, y, sample_weight):
        outputs, join = self.outputs(parameters, X), np.concatenate
        tags = join(y["tag"])
        echo_weights = sample_weight["echo"].repeat(list(map(len, y["echo"])))
        return {
            "tag": _mean(_cross_entropy(join(outputs["tag"]), tags), (tags != IGNORED) * join(sample_weight["tag"])),
            "echo": _mean((join(outputs["echo"])[:, 0] - join(y["echo"])) ** 2, echo_weights),
            "total": ((outputs["total"][:, 0] - y["total"]) ** 2).mean(),
        }


def expected_loss(model, parameters, data):
    factors = model.options["loss_weights"]
    return sum(factors.get(name, 1) * term for name, term in model.terms(parameters, **data).items())


def expected_gradients(model, parameters, data):
    """By finite differences in float64. The data uses only the last rows of a table."""
    parameters = {name: values.astype(np.float64) for name, values in parameters.items()}
    gradients = {name: np.zeros_like(values) for name, values in parameters.items()}
    for name, values in parameters.items():
        for place in list(np.ndindex(values.shape))[-32:]:
            for sign in (1, -1):
                values[place] += sign * 1e-6
                gradients[name][place] += sign * expected_loss(model, parameters, data) / 2e-6
                values[place] -= sign * 1e-6
    return gradients


def joined(outputs):
    """Each output as one matrix."""
    return {name: np.concatenate(x) if np.ndim(x[0]) > 1 else x for name, x in outputs.items()}
