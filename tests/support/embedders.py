"""Tiny folders of sentence-transformers, that library's vectors, and synthetic pairs."""

import json
import string

import numpy as np
import pytest

from tests.support.checkpoints import make_checkpoint
from tests.support.pytorch import torch

sentence_transformers = pytest.importorskip("sentence_transformers")

NO_DROPOUT = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}


def write_json(path, contents):
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(contents))


def make_embedder(folder, kind="bert", modules=("Pooling", "Normalize"), pooling=(), text=(), general=(), **config):
    """In the older form. The three dicts are what its documents say of the pooling, the Transformer and the whole."""
    make_checkpoint(folder, kind, **config)
    listed = [
        {
            "idx": at,
            "name": str(at),
            "path": f"{at}_{name}" if at else "",
            "type": f"sentence_transformers.models.{name}",
        }
        for at, name in enumerate(["Transformer", *modules])
    ]
    write_json(folder / "modules.json", listed)
    write_json(folder / "1_Pooling/config.json", {"word_embedding_dimension": 24, **dict(pooling)})
    write_json(folder / "sentence_bert_config.json", {"max_seq_length": 60, **dict(text)})
    write_json(folder / "config_sentence_transformers.json", dict(general))
    return folder


def peer(source, dtype=torch.float64):
    return sentence_transformers.SentenceTransformer(str(source), device="cpu", model_kwargs={"dtype": dtype})


def synthetic_pairs(count, seed=0):
    """A document is three to five letters, and its query is the same ones in a cipher."""
    generator, letters = np.random.default_rng(seed), list(string.ascii_lowercase)
    words = [generator.choice(13, generator.integers(3, 6), replace=False) for _ in range(count)]
    return tuple([" ".join(letters[first + at] for at in word) for word in words] for first in (13, 0))
