"""With the same weights, the Transformer is `torch.nn.Transformer`."""

import numpy as np
import pytest

from hotloop import nn, optim
from tests.support import pytorch_transformer as oracle
from tests.support.bounds import assert_close
from tests.support.pytorch import tensors, torch
from tests.support.sequences import (
    VOCABULARY,
    attention_bound,
    mixed_pairs,
    random_sequences,
    small_transformer,
    with_random_vectors,
)

MODELS = {"post-norm": small_transformer(), "pre-norm-tied": small_transformer(norm="pre", tie_embeddings=True)}
LOSS = nn.CrossEntropy(label_smoothing=0.1)
each_model = pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)


def assert_matches(trainer, X, y, limit):
    own = tensors(with_random_vectors(trainer).parameters())
    assert_close(np.concatenate(trainer.predict(X)), oracle.logits(trainer.model, own, *X).detach(), limit)
    expected = oracle.token_losses(trainer, own, X, y).mean()
    expected.backward()
    loss, gradients = trainer.gradients(X, y)
    assert_close(loss, expected.item(), limit)
    assert_close(gradients, {name: x.grad.numpy() for name, x in own.items()}, limit)


@each_model
def test_outputs_loss_and_every_gradient_on_mixed_lengths(model, native_setting):
    assert_matches(native_setting.trainer(model, LOSS), *mixed_pairs(), attention_bound(native_setting))


def test_arrays_of_one_length(native_default_setting):
    sources, targets, labels = (np.array(random_sequences([n] * 5, seed)) for seed, n in enumerate((24, 10, 10)))
    trainer = native_default_setting.trainer(MODELS["post-norm"], LOSS)
    assert_matches(trainer, (sources, targets), labels, attention_bound(native_default_setting))
    assert trainer.predict((sources, targets)).shape == (5, 10, VOCABULARY)


def test_a_tiny_model_of_odd_sizes(exact_setting):
    model = nn.Transformer(11, width=12, heads=2, layers=1, feed_forward=7, norm="pre", tie_embeddings=True)
    sources, targets, labels = (random_sequences(x, seed, 11) for seed, x in enumerate([(3, 5), (4, 2), (4, 2)]))
    assert_matches(exact_setting.trainer(model, LOSS), (sources, targets), labels, attention_bound(exact_setting))


@each_model
def test_twenty_adam_steps(model, native_setting):
    # The keys' biases have no gradient, and with a smaller epsilon Adam would blow their rounding errors up to steps.
    adam, ((sources, targets), labels) = optim.Adam(1e-3, epsilon=1e-4), mixed_pairs()
    trainer = with_random_vectors(native_setting.trainer(model, LOSS, adam))
    own = tensors(trainer.parameters())
    optimizer, expected = torch.optim.Adam(own.values(), adam.learning_rate, adam.betas, adam.epsilon), []
    for _ in range(20):
        loss = oracle.token_losses(trainer, own, (sources, targets), labels).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        expected.append(loss.item())
    losses = [epoch.loss for epoch in trainer.fit((sources, targets), labels, epochs=20)]
    limit = attention_bound(native_setting)
    assert expected[-1] < expected[0] - 1
    assert_close(np.subtract(losses, expected[0]), np.subtract(expected, expected[0]), limit)
    assert_close(trainer.parameters(), {name: x.detach().numpy() for name, x in own.items()}, limit)
