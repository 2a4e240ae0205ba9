"""PyTorch in float64 as an outside oracle for layers, losses and training steps."""

import math
from fnmatch import fnmatch
from functools import partial

import numpy as np
import pytest

from hotloop import nn, optim

torch = pytest.importorskip("torch")
torch.set_num_threads(1)  # on matrices this small, more threads only wait for each other
functional = torch.nn.functional

ACTIVATIONS = {
    "identity": lambda x: x,
    "relu": torch.relu,
    "gelu": functional.gelu,
    "gelu_tanh": partial(functional.gelu, approximate="tanh"),
    "silu": functional.silu,
    "tanh": torch.tanh,
    "sigmoid": torch.sigmoid,
    "softmax": lambda x: torch.softmax(x, 1),
}


def tensors(parameters):
    return {name: torch.tensor(array, dtype=torch.float64, requires_grad=True) for name, array in parameters.items()}


def forward(layer, parameters, x, path=""):
    match layer:
        case nn.Sequential():
            y = x
            for position, inner in enumerate(layer.layers):
                y = forward(inner, parameters, y, f"{path}{position}.")
            return x + y if isinstance(layer, nn.Residual) else y
        case nn.Dense():
            y = functional.linear(x, parameters[f"{path}weight"].T, parameters.get(f"{path}bias"))
            return ACTIVATIONS[layer.activation](y)
        case nn.LoRA():
            change = parameters[f"{path}down"] @ parameters[f"{path}up"] * ((layer.alpha or layer.rank) / layer.rank)
            frozen = {name: x.detach() for name, x in parameters.items()}
            return forward(layer.layer, frozen | {f"{path}weight": frozen[f"{path}weight"] + change}, x, path)
        case nn.RMSNorm():
            return functional.rms_norm(x, x.shape[1:], parameters[f"{path}gain"], layer.epsilon)
        case nn.Activation():
            return ACTIVATIONS[layer.activation](x)
        case nn.LayerNorm():
            gain, bias = parameters[f"{path}gain"], parameters[f"{path}bias"]
            return functional.layer_norm(x, x.shape[1:], gain, bias, layer.epsilon)
    raise NotImplementedError(layer)


def row_losses(loss, outputs, y):
    if isinstance(loss, nn.CrossEntropy):
        classes = torch.tensor(y, dtype=torch.int64)
        return functional.cross_entropy(outputs, classes, reduction="none", label_smoothing=loss.label_smoothing)
    targets = torch.tensor(y, dtype=torch.float64)
    if isinstance(loss, nn.Huber):
        return functional.huber_loss(outputs, targets, reduction="none", delta=loss.delta).mean(1)
    binary = isinstance(loss, nn.BinaryCrossEntropy)
    function = functional.binary_cross_entropy_with_logits if binary else functional.mse_loss
    return function(outputs, targets, reduction="none").mean(1)


def _optimizer(settings, parameter):
    rate, decay = settings.learning_rate, getattr(settings, "weight_decay", 0.0) if parameter.ndim == 2 else 0.0
    if isinstance(settings, optim.SGD):
        return torch.optim.SGD([parameter], rate, settings.momentum, nesterov=settings.nesterov)
    if isinstance(settings, optim.Muon) and parameter.ndim == 2:
        scale = "match_rms_adamw"
        return torch.optim.Muon(
            [parameter], rate, decay, settings.momentum, ns_steps=settings.iterations, adjust_lr_fn=scale
        )
    return torch.optim.AdamW([parameter], rate, settings.betas, settings.epsilon, decay)


def _rate_factor(settings, finished, total):
    warmup = settings.warmup_steps
    if finished < warmup:
        return (finished + 1) / warmup
    progress = min(1, (finished - warmup) / ((settings.total_steps or total) - warmup))
    return {
        "constant": 1,
        "linear": 1 - progress,
        "cosine": math.cos(math.pi / 2 * progress) ** 2,
        "inverse_sqrt": math.sqrt(max(warmup, 1) / (finished + 1)),
    }[settings.schedule]


def train(trainer, X, y, epochs, sample_weight=None):
    """What an unshuffled `fit` from the trainer's present weights should give: each epoch's loss, and the weights."""
    settings, parameters = trainer.optimizer, tensors(trainer.parameters())
    batches = [slice(start, start + trainer.batch_size) for start in range(0, len(X), trainer.batch_size)]
    weights = torch.tensor(np.ones(len(X)) if sample_weight is None else sample_weight / sample_weight.mean())
    rules = {
        x: next((own for pattern, own in settings.groups if fnmatch(name, pattern)), settings)
        for name, x in parameters.items()
    }
    optimizers = [_optimizer(rule, x) for x, rule in rules.items()]
    factor = partial(_rate_factor, settings, total=epochs * len(batches))
    schedules = [torch.optim.lr_scheduler.LambdaLR(optimizer, factor) for optimizer in optimizers]
    losses = np.zeros(epochs)
    for epoch in range(epochs):
        for batch in batches:
            outputs = forward(trainer.model, parameters, torch.tensor(X[batch], dtype=torch.float64))
            rows = row_losses(trainer.loss, outputs, y[batch]) * weights[batch]
            losses[epoch] += rows.sum().item() / len(X)
            for optimizer in optimizers:
                optimizer.zero_grad()
            rows.mean().backward()
            if settings.clip_norm is not None:
                torch.nn.utils.clip_grad_norm_(parameters.values(), settings.clip_norm)
            matrices = ((x, rule) for x, rule in rules.items() if x.ndim == 2 and x.grad is not None)
            sum(rule.l1 * x.abs().sum() + rule.l2 / 2 * x.square().sum() for x, rule in matrices).backward()
            for each in (*optimizers, *schedules):
                each.step()
    return losses, {name: tensor.detach().numpy() for name, tensor in parameters.items()}
