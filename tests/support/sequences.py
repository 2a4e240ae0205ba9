"""Small sequence models and data. Tests share them, and so share their compiled kernels."""

import numpy as np

from hotloop import nn
from tests.support.bounds import BOUNDS, bound

VOCABULARY = 300  # past 256, where bf16 stops counting
SOURCE_LENGTHS, TARGET_LENGTHS = (5, 1, 33, 17, 9, 12), (7, 18, 1, 35, 9, 4)


def small_transformer(**changes):
    shape = {"vocab_size": VOCABULARY, "width": 32, "heads": 2, "layers": 2, "feed_forward": 48}
    return nn.Transformer(**(shape | changes))


def random_sequences(lengths, seed=0, vocabulary=VOCABULARY):
    generator = np.random.default_rng(seed)
    return [generator.integers(vocabulary, size=length) for length in lengths]


def mixed_pairs(vocabulary=VOCABULARY):
    """X and y for an encoder-decoder model."""
    sides = enumerate((SOURCE_LENGTHS, TARGET_LENGTHS, TARGET_LENGTHS))
    sources, targets, labels = (random_sequences(lengths, seed, vocabulary) for seed, lengths in sides)
    return (sources, targets), labels


def attention_bound(setting):
    """The bound for a whole model. On a GPU, `fp32` has a bf16 attention core."""
    return (
        BOUNDS["bf16"]["model"] if (setting.device, setting.precision) == ("cuda", "fp32") else bound(setting, "model")
    )


def with_random_vectors(trainer):
    """Gives each bias and gain its own values, where they would all start at 0 or 1 and hide a mix-up.

    Rounding moves ReLU's input across zero now and then, which changes a gradient by far more than the rounding. So
    below IEEE fp32, each hidden unit is put well to one side.
    """
    generator, parameters = np.random.default_rng(0), trainer.build().parameters()
    exact = trainer.device == "cpu" or trainer.precision == "fp32-strict"
    for name, values in parameters.items():
        if values.ndim == 1:
            values += generator.normal(0, 0.1, values.shape)
        if not exact and name.endswith("feed_forward.0.weight"):
            values *= 0.15
        if not exact and name.endswith("feed_forward.0.bias"):
            values[:] = generator.choice([-0.75, 0.75], values.shape)
    trainer.set_parameters(parameters)
    return trainer
