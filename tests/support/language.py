"""Tiny language models: published ones with each kind of tokenizer, and synthetic text to train one on."""

import json

import tokenizers
from tokenizers import decoders, models, normalizers, pre_tokenizers, processors

from tests.support.checkpoints import make_checkpoint

TASK = "AutoModelForCausalLM"
TEMPLATE = """\
{% for message in messages %}
    {% if message.role == 'tool' %}{{ raise_exception('no tools') }}{% endif %}
    {% if message.role == 'assistant' %}
{{ bos_token }}assistant
{% generation %}{{ message.content | trim }}{{ eos_token }}{% endgeneration %}

    {% else %}
{{ bos_token }}{{ message.role | tojson }} {{ message.content }}{{ eos_token }}
    {% endif %}
{% endfor %}
{% if add_generation_prompt %}{{ bos_token }}assistant
{% endif %}"""


def conversation(*contents):
    return [{"role": ("user", "assistant")[place % 2], "content": x} for place, x in enumerate(contents)]


def change(folder, document, **settings):
    path = folder / document
    path.write_text(json.dumps((json.loads(path.read_text()) if path.exists() else {}) | settings))
    return folder


def published(folder, kind):
    """`kind` is a family, or "prepend" or "metaspace": a Llama with either form of a SentencePiece tokenizer."""
    if kind not in ("prepend", "metaspace"):
        return make_checkpoint(folder, kind, TASK)
    letters = "▁abcdefghijklmnopqrstuvwxyz"
    merges = [("▁", letter) for letter in letters]
    pieces = ["</s>", "<s>", *(f"<0x{byte:02X}>" for byte in range(256)), *letters, *map("".join, merges)]
    tokenizer = tokenizers.Tokenizer(
        models.BPE({x: place for place, x in enumerate(pieces)}, merges, byte_fallback=True)
    )
    if kind == "prepend":
        tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    else:
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    steps = decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)
    tokenizer.decoder = decoders.Sequence(list(steps))
    tokenizer.add_special_tokens(["</s>", "<s>"])
    tokenizer.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 1)])
    tokenizer.save(str(make_checkpoint(folder, "llama", TASK) / "tokenizer.json"))
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "bos_token": "<s>", "eos_token": "</s>"}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return folder
