"""A model that is trained from nothing, described by the documents of a published Llama. All else then treats it so."""

import json
from collections.abc import Sequence
from itertools import compress

import numpy as np
import tokenizers
from tokenizers import processors

from hotloop.text.language.examples import Example, texts_in
from hotloop.text.language.recipe import Settings, Shape, vocabulary_size
from hotloop.text.language.tokens import parts_of
from hotloop.text.pretrained.model import Pretrained
from hotloop.text.subwords import Subwords, merges_to_spell

NAME = "the model"
_BOUNDARY = "<|endoftext|>"
_MOST_CHARACTERS_TO_LEARN_FROM = 20_000_000


def learn_subwords(examples: Sequence[Example], settings: Settings) -> Subwords:
    """From a sample of the text, if there is much."""
    parts = [part for text in texts_in(examples) for part in parts_of(text)]
    characters = sum(map(len, parts))
    draws = np.random.default_rng(0).random(len(parts))  # the same on each rank, and in a resumed run
    sample = list(compress(parts, draws * characters < _MOST_CHARACTERS_TO_LEARN_FROM))
    return Subwords.learn(sample, vocabulary_size(settings, characters, merges_to_spell(sample)), exact=True)


def subwords_of(model: Pretrained) -> Subwords:
    """Those that `describe` was given."""
    return Subwords(json.loads(model.documents["tokenizer.json"])["model"]["merges"], exact=True)


def describe(subwords: Subwords, shape: Shape) -> Pretrained:
    """The boundary both starts and ends a text."""
    tokenizer = tokenizers.Tokenizer.from_str(subwords.tokenizer.to_str())
    tokenizer.add_special_tokens([_BOUNDARY])
    tokenizer.post_processor = processors.TemplateProcessing(
        single=f"{_BOUNDARY} $A", special_tokens=[(_BOUNDARY, subwords.boundary)]
    )
    marks = {"bos_token_id": subwords.boundary, "eos_token_id": subwords.boundary}
    config = {
        "model_type": "llama",
        "vocab_size": subwords.size,
        "hidden_size": shape.width,
        "num_hidden_layers": shape.layers,
        "num_attention_heads": shape.heads,
        "intermediate_size": shape.feed_forward,
        "max_position_embeddings": shape.max_length,
        "rms_norm_eps": 1e-6,
        "rope_theta": 10000.0,
        "tie_word_embeddings": True,
        **marks,
    }
    tokenizer_config = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "bos_token": _BOUNDARY,
        "eos_token": _BOUNDARY,
        "model_max_length": shape.max_length,
        "clean_up_tokenization_spaces": False,
    }
    settings = {"config.json": config, "generation_config.json": marks, "tokenizer_config.json": tokenizer_config}
    documents = {path: json.dumps(x, indent=2) for path, x in settings.items()}
    return Pretrained(NAME, documents | {"tokenizer.json": tokenizer.to_str()})
