"""From the same weights and batches, a run tracks PyTorch. What is compared is how far each parameter moved."""

from dataclasses import replace

import numpy as np
import pytest

from hotloop import nn
from hotloop.engine.training import update
from hotloop.optim import SGD, Adam, AdamW, Muon
from tests.support import pytorch
from tests.support.bounds import BOUNDS, assert_close, bound
from tests.support.settings import Setting

MODEL = nn.Sequential(nn.Dense(17, "tanh"), nn.Dense(3))
GROUPS = {"0.weight": AdamW(0.003, betas=(0.5, 0.9), weight_decay=2.0), "*.bias": SGD(0.1, momentum=0.5, l2=1.0)}
OPTIMIZERS = {
    "sgd": SGD(0.1),
    "momentum": SGD(0.05, momentum=0.9),
    "nesterov": SGD(0.05, momentum=0.8, nesterov=True),
    "adam": Adam(0.01),
    "adam-settings": Adam(0.01, betas=(0.5, 0.9), epsilon=1e-2),
    "adam-without-momentum": Adam(0.01, betas=(0.0, 0.99)),
    "adamw": AdamW(0.01, weight_decay=0.5),
    "groups": AdamW(0.01, weight_decay=0.5, clip_norm=0.5, schedule="cosine", groups=GROUPS),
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


def assert_tracks_pytorch(setting, model, loss, optimizer, weighted=False, limit=None):
    generator = np.random.default_rng(0)
    X = generator.standard_normal((59, 9), np.float32)  # four batches, the last one short
    y = X[:, :3] + [1, 0.5, -1]
    if isinstance(loss, nn.CrossEntropy | nn.BinaryCrossEntropy):
        y = y.argmax(1) if loss.takes_classes else (y > 0).astype(np.float32)
    sample_weight = generator.uniform(0, 3, len(X)) if weighted else None
    trainer = setting.trainer(model, loss, optimizer, batch_size=16).build(9)
    start = trainer.parameters()
    epochs = 2 if setting.place == "interpreted" else 5  # it is slow, and later steps replay the same kernels
    losses, expected = pytorch.train(trainer, X, y, epochs, sample_weight)
    history = trainer.fit(X, y, epochs=epochs, sample_weight=sample_weight, shuffle=False)
    moved = {name: array - start[name] for name, array in trainer.parameters().items()}
    limit = limit or bound(setting, "model")
    assert_close([epoch.loss for epoch in history], losses, limit)
    assert_close(moved, {name: expected[name] - start[name] for name in start}, limit)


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


def test_groups_in_each_precision(setting):
    assert_tracks_pytorch(setting, MODEL, nn.SquaredError(), OPTIMIZERS["groups"])


def test_lora_and_rms_norm(setting):
    model = nn.Sequential(nn.LoRA(nn.Dense(70, "tanh"), 3, alpha=6), nn.RMSNorm(), nn.LoRA(nn.Dense(3), 2))
    assert_tracks_pytorch(setting, model, nn.SquaredError(), AdamW(0.01, epsilon=0.01, weight_decay=0.5))


MUON = Muon(0.01, epsilon=0.01, weight_decay=0.5, momentum=0.9, clip_norm=1.0, schedule="cosine", warmup_steps=2)


def test_muon(setting):
    """PyTorch orthogonalizes in bf16 whatever its weights are. One matrix is wide, and one is tall."""
    assert_tracks_pytorch(setting, MODEL, nn.SquaredError(), MUON, limit=BOUNDS["bf16"]["model"])


def test_muons_direction_is_its_polynomial_of_the_singular_values(exact_setting):
    trainer = exact_setting.trainer(MODEL, optimizer=Muon(1.0, weight_decay=0, iterations=3))
    X = np.random.default_rng(0).standard_normal((40, 9), np.float32)
    gradients, start = trainer.gradients(X, X[:, :3])[1], trainer.parameters()
    trainer.fit(X, X[:, :3])
    for name in ("0.weight", "1.weight"):
        left, values, right = np.linalg.svd(gradients[name].astype(float), full_matrices=False)
        values /= np.linalg.norm(values)
        for _ in range(3):
            values = 3.4445 * values - 4.7750 * values**3 + 2.0315 * values**5
        expected = 0.2 * np.sqrt(17) * (left * values) @ right
        assert_close(start[name] - trainer.parameters()[name], expected, bound(exact_setting, "model"))


@pytest.mark.parametrize("options", [{}, {"average": 0.5, "accumulate": 2}], ids=["plain", "averaged"])
def test_matrices_of_one_shape_are_updated_as_a_stack_and_as_they_are_alone(options, setting, monkeypatch):
    """Two shapes take turns in the model, and each has one more matrix than fits a stack."""
    model = nn.Sequential(*[nn.Dense(17, "tanh"), nn.Dense(9)] * 3)
    X = np.random.default_rng(0).standard_normal((16, 9), np.float32)

    def moved(largest):
        monkeypatch.setitem(update._LARGEST_STACK, "cuda", largest)
        trainer = setting.trainer(model, optimizer=replace(MUON, iterations=2), batch_size=8, **options).build(9)
        start = trainer.parameters()
        trainer.fit(X, X, epochs=2, shuffle=False)
        stacks = sum(bool(part.stack) for part in trainer._loop.update.parts([], ()))
        return {name: x - start[name] for name, x in trainer.parameters().items()}, stacks

    (alone, none), (stacked, stacks) = moved(0), moved(2 * 17 * 9)
    assert_close(stacked, alone, bound(setting, "model"))
    assert (none, stacks) == (0, 2 if setting.device == "cuda" else 0)
