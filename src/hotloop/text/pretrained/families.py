"""The architectures that can be loaded, by the `model_type` of their configs."""

from collections.abc import Callable
from functools import partial

from hotloop.errors import InputError
from hotloop.text.pretrained import bert, gpt2, llama
from hotloop.text.pretrained.architecture import Architecture
from hotloop.text.pretrained.config import Config

FAMILIES: dict[str, Callable[[Config], Architecture]] = {
    "bert": bert.bert,
    "distilbert": bert.distilbert,
    "roberta": bert.roberta,
    "xlm-roberta": partial(bert.roberta, title="XLMRoberta"),
    "gpt2": gpt2.gpt2,
    "llama": llama.llama,
    "qwen2": llama.qwen2,
}


def architecture_of(config: Config) -> Architecture:
    kind = config.get("model_type")
    config.require_no_code()
    if not isinstance(kind, str) or kind not in FAMILIES:
        raise InputError(f"{config.label} has the model_type {kind!r}. hotloop loads {', '.join(FAMILIES)}.")
    config.require("quantization_config")
    config.require("pruned_heads", {})
    config.require("add_cross_attention", False)
    architecture = FAMILIES[kind](config)
    config.require("is_causal", architecture.decoder is not None)
    return architecture
