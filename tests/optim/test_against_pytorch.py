"""From the same weights and batches, 20 steps track PyTorch. What is compared is how far each parameter moved."""

import numpy as np
import pytest

from hotloop import nn
from hotloop.optim import SGD, Adam, AdamW
from tests.support import pytorch
from tests.support.bounds import assert_close, bound
from tests.support.settings import Setting

MODEL = nn.Sequential(nn.Dense(17, "tanh"), nn.Dense(3))
OPTIMIZERS = {
    "sgd": SGD(0.1),
    "momentum": SGD(0.05, momentum=0.9),
    "nesterov": SGD(0.05, momentum=0.8, nesterov=True),
    "adam": Adam(0.01),
    "adam-settings": Adam(0.01, betas=(0.5, 0.9), epsilon=1e-2),
    "adam-without-momentum": Adam(0.01, betas=(0.0, 0.99)),
    "adamw": AdamW(0.01, weight_decay=0.5),
    "l1": SGD(0.1, l1=0.01),
    "l2": Adam(0.01, l2=0.1),
    "always-clipped": SGD(0.1, clip_norm=0.1, l2=0.1),
    "sometimes-clipped": SGD(0.1, clip_norm=0.5),
    "warm-up": SGD(0.1, warmup_steps=7),
    "linear": SGD(0.1, schedule="linear"),
    "linear-ending-early": SGD(0.1, schedule="linear", warmup_steps=3, total_steps=12),
    "cosine": SGD(0.1, schedule="cosine", warmup_steps=5),
    "cosine-ending-late": Adam(0.01, schedule="cosine", total_steps=50),
    "inverse-sqrt": SGD(0.1, schedule="inverse_sqrt", warmup_steps=4),
    "inverse-sqrt-without-warm-up": SGD(0.1, schedule="inverse_sqrt"),
}
LOSSES = [nn.SquaredError(), nn.Huber(0.5), nn.BinaryCrossEntropy(), nn.CrossEntropy(), nn.CrossEntropy(0.2)]


def assert_tracks_pytorch(setting, model, loss, optimizer, weighted=False):
    generator = np.random.default_rng(0)
    X = generator.standard_normal((59, 9), np.float32)  # four batches, the last one short
    y = X[:, :3] + [1, 0.5, -1]
    if isinstance(loss, nn.CrossEntropy | nn.BinaryCrossEntropy):
        y = y.argmax(1) if loss.takes_classes else (y > 0).astype(np.float32)
    sample_weight = generator.uniform(0, 3, len(X)) if weighted else None
    trainer = setting.trainer(model, loss, optimizer, batch_size=16).build(9)
    start = trainer.parameters()
    losses, expected = pytorch.train(trainer, X, y, 5, sample_weight)
    history = trainer.fit(X, y, epochs=5, sample_weight=sample_weight, shuffle=False)
    moved = {name: array - start[name] for name, array in trainer.parameters().items()}
    assert_close([epoch.loss for epoch in history], losses, bound(setting, "model"))
    assert_close(moved, {name: expected[name] - start[name] for name in start}, bound(setting, "model"))


@pytest.fixture
def cpu(monkeypatch):
    return Setting("cpu", "fp32").activate(monkeypatch)


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_optimizer(name, cpu):
    assert_tracks_pytorch(cpu, MODEL, nn.SquaredError(), OPTIMIZERS[name])


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("loss", LOSSES, ids=repr)
def test_loss(loss, weighted, cpu):
    assert_tracks_pytorch(cpu, MODEL, loss, Adam(0.01), weighted)


# The update is ordinary ops, so on the other backends a few runs that hold every rule between them are enough.
@pytest.mark.parametrize(
    ("loss", "optimizer"),
    [
        (nn.Huber(0.5), SGD(0.1, momentum=0.8, nesterov=True, l1=0.001, schedule="linear", warmup_steps=3)),
        (nn.BinaryCrossEntropy(), Adam(0.01, l2=0.01, schedule="inverse_sqrt", warmup_steps=4)),
    ],
    ids=["sgd", "adam"],
)
def test_on_each_backend(loss, optimizer, exact_setting):
    assert_tracks_pytorch(exact_setting, MODEL, loss, optimizer, weighted=True)


def test_in_each_precision(setting):
    """Large products and a layer norm, with clipping, which must not count the padding of the flat buffer."""
    model = nn.Sequential(nn.Dense(65), nn.Residual(nn.LayerNorm(), nn.Dense(65, "silu")), nn.Dense(3))
    optimizer = AdamW(0.01, epsilon=0.01, weight_decay=0.1, clip_norm=0.5, schedule="cosine", warmup_steps=2)
    assert_tracks_pytorch(setting, model, nn.CrossEntropy(0.1), optimizer)
