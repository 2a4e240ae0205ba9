"""Tiny random checkpoints of each architecture, which Transformers makes with no network, and real ones."""

import functools
import json
import string

import numpy as np
import pytest
from tokenizers import implementations

from hotloop.errors import FileError
from hotloop.text.pretrained.model import open_pretrained
from tests.support.pytorch import torch

transformers = pytest.importorskip("transformers")
transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()

TEXTS = ["The cat sat on the mat.", "a", "Dogs don't sit on mats; they run, and run, and RUN after cats!", "Ünï 猫"]
VOCABULARY, POSITIONS = 320, 64
_ENCODER = {"hidden_size": 24, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 20}
_DECODER = _ENCODER | {"hidden_size": 32, "num_attention_heads": 4, "num_key_value_heads": 2, "eos_token_id": 0}
CONFIGS = {
    "bert": _ENCODER,
    "distilbert": {"dim": 24, "n_layers": 2, "n_heads": 2, "hidden_dim": 20},
    "roberta": _ENCODER | {"type_vocab_size": 1, "layer_norm_eps": 1e-2},
    "xlm-roberta": _ENCODER | {"hidden_act": "relu"},
    "gpt2": {"n_embd": 24, "n_layer": 2, "n_head": 2, "bos_token_id": 0, "eos_token_id": 0},
    "llama": _DECODER | {"rope_parameters": {"rope_type": "default", "rope_theta": 50.0}, "tie_word_embeddings": True},
    "qwen2": _DECODER,
}
ENCODERS, DECODERS = list(CONFIGS)[:4], list(CONFIGS)[4:]


def _tokenizer(kind):
    if kind in ("bert", "distilbert"):
        pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "the", "cat", "run", "##at", *".,;!'猫"]
        pieces += [start + letter for start in ("", "##") for letter in string.ascii_lowercase]
        return transformers.BertTokenizer(vocab={piece: number for number, piece in enumerate(pieces)})
    learner = implementations.ByteLevelBPETokenizer()
    marks = ["<|endoftext|>"] if kind in DECODERS else ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
    learner.train_from_iterator(TEXTS, vocab_size=VOCABULARY, special_tokens=marks, show_progress=False)
    merges = list(map(tuple, json.loads(learner.to_str())["model"]["merges"]))
    maker = {"qwen2": "Qwen2Tokenizer", "gpt2": "GPT2Tokenizer", "llama": "GPT2Tokenizer"}.get(kind, "RobertaTokenizer")
    return getattr(transformers, maker)(vocab=learner.get_vocab(), merges=merges)


def make_checkpoint(folder, kind, task="AutoModel", dtype=torch.float32, shard_size="1GB", **changes):
    """Writes one, with weights large enough that a mix-up of any two shows, and returns the folder."""
    settings = {"vocab_size": VOCABULARY, "max_position_embeddings": POSITIONS} | CONFIGS[kind] | changes
    model = getattr(transformers, task).from_config(transformers.AutoConfig.for_model(kind, **settings))
    generator = torch.Generator().manual_seed(0)
    with torch.no_grad():
        for name, weights in model.named_parameters():
            is_gain = weights.ndim == 1 and name.endswith("weight")
            weights.copy_(is_gain + 0.2 * torch.randn(weights.shape, generator=generator))
    model.to(dtype).save_pretrained(folder, max_shard_size=shard_size)
    _tokenizer(kind).save_pretrained(folder)
    return folder


@functools.cache
def real(name):
    """The name, once its files are in the cache. It skips the test where the Hub cannot be reached."""
    try:
        open_pretrained(name)
    except FileError as error:
        if "cannot be reached" not in str(error) and "refuses access" not in str(error):
            raise
        pytest.skip(str(error))
    return name


def in_transformers(source, task, texts=TEXTS, dtype=torch.float64):
    """The token ids of each text, and the first output for each text by itself: its states or its logits."""
    model = getattr(transformers, task).from_pretrained(source, dtype=dtype).eval()
    ids = transformers.AutoTokenizer.from_pretrained(source)(texts)["input_ids"]
    with torch.no_grad():
        return ids, [np.asarray(model(input_ids=torch.tensor([x]))[0][0].double()) for x in ids]
