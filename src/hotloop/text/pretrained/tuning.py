"""Fine-tuning a pretrained model, whole or with LoRA: the layers, the rate and the optimizer."""

import math
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from hotloop import nn, optim
from hotloop.errors import require_integer, require_number
from hotloop.text.pretrained.architecture import Architecture

_RATE_OF_TEN_MILLION, _LARGEST_RATE = 2e-4, 2e-3
_LORA_FACTOR = 10
_WARM_UP_SHARE = 0.1


def check_settings(learning_rate: float | None, **counts: int | None) -> None:
    """`counts` are such as `epochs`, `batch_size`, `max_length` and `lora`. None leaves any setting open."""
    if learning_rate is not None:
        require_number("learning_rate", learning_rate, positive=True)
    for name, count in counts.items():
        if count is not None:
            require_integer(name, count)


def described(max_length: int, lora: int | None) -> dict[str, int]:
    """For the settings in `summary_`."""
    return {"max_length": max_length} | ({"lora": lora} if lora else {})


def adapted(layer: nn.Layer, lora: int | None) -> nn.Layer:
    """The layer as it is trained: whole, or frozen with additions of the rank `lora`."""
    return layer if lora is None else nn.LoRA(layer, int(lora))


def merged(trained: nn.Layer, parameters: Mapping[str, NDArray[np.float32]]) -> dict[str, NDArray[np.float32]]:
    """A model's plain parameters. `trained` is what `adapted` gave, and may be a part of the model."""
    return trained.merged(parameters) if isinstance(trained, nn.LoRA) else dict(parameters)


def block_parameters(architecture: Architecture) -> int:
    """The numbers in the body's blocks. Unlike its tables, they say how much a model computes."""
    return sum(math.prod(link.shape) for link in architecture.links() if link.name.startswith("blocks."))


def usual_rate(architecture: Architecture, lora: int | None) -> float:
    """A larger model bears less: 1.9e-4 for MiniLM, 4e-5 for BERT base and 1.6e-5 for BERT large. LoRA bears more."""
    rate = _RATE_OF_TEN_MILLION * (1e7 / block_parameters(architecture)) ** 0.75
    return float(f"{min(rate if lora is None else _LORA_FACTOR * rate, _LARGEST_RATE):.2g}")


def optimizer_for(rate: float, steps: int, other_rates: Mapping[str, float] | None = None) -> optim.AdamW:
    """AdamW with clipped gradients. The rate rises over a tenth of the run's `steps`, and then falls to zero.

    other_rates: for the parameters that a pattern matches, such as those of a new head.
    """
    groups = {pattern: optim.AdamW(own) for pattern, own in (other_rates or {}).items()}
    return optim.AdamW(rate, schedule="linear", warmup_steps=int(_WARM_UP_SHARE * steps), clip_norm=1.0, groups=groups)
