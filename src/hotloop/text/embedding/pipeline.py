"""The way from a text to its vector, read from the documents of sentence-transformers and written as those."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from hotloop.errors import FileError, InputError
from hotloop.text.pretrained.config import Config, parsed
from hotloop.text.pretrained.model import Pretrained

# hotloop's poolings, with the name that sentence-transformers has for each, and its flag in older folders.
_POOLINGS = {
    "mean": ("mean", "pooling_mode_mean_tokens"),
    "first": ("cls", "pooling_mode_cls_token"),
    "last": ("lasttoken", "pooling_mode_lasttoken"),
}
_PLAIN_TEXT = {"text": {"method": "forward", "method_output_name": "last_hidden_state"}}
MODULES, _GENERAL = "modules.json", "config_sentence_transformers.json"


@dataclass(frozen=True)
class Pipeline:
    """
    dimensions: how many of a vector's numbers are kept. They are taken after it is normalized.
    max_length: the most tokens in a text, with its prompt and marks.
    prompts: by name, what may go before a text. `default_prompt` names the one that does if none is chosen.
    """

    pooling: str
    normalize: bool
    dimensions: int
    max_length: int
    lower_case: bool
    prompts: Mapping[str, str]
    default_prompt: str | None


def read_pipeline(model: Pretrained) -> Pipeline:
    """A model that is not of sentence-transformers gets the mean of its tokens' states."""
    width = model.architecture.width
    if MODULES not in model.documents:
        return Pipeline("mean", False, width, model.max_length, False, {}, None)
    general = model.settings(_GENERAL)
    general.require("model_type", "SentenceTransformer")
    _, pooling, *normalizing = _module_paths(model)
    for settings in (model.settings(f"{path}/config.json") for path in normalizing):
        settings.require("module_input_name", "sentence_embedding")
        settings.require("module_output_name", "sentence_embedding")
    transformer = _transformer_settings(model)
    prompts = {name: text or "" for name, text in general.inner("prompts").settings.items()}
    if not all(isinstance(text, str) for text in prompts.values()):
        raise FileError(f"{general.label} is damaged: each of its prompts must be text.")
    general.require("default_prompt_name", *prompts, "query", "document")
    return Pipeline(
        pooling=_pooling(model, f"{pooling}/config.json"),
        normalize=bool(normalizing),
        dimensions=min(general.size("truncate_dim", width), width),
        max_length=min(transformer.size("max_seq_length", model.max_length), model.architecture.positions),
        lower_case=bool(transformer.get("do_lower_case")),
        prompts=prompts,
        default_prompt=general.get("default_prompt_name"),
    )


def _module_paths(model: Pretrained) -> list[str]:
    """The folders of the Transformer, the Pooling and any Normalize."""
    label = f"modules.json of {model.name}"
    modules = parsed(model.documents[MODULES], label, list)
    if not all(isinstance(x, dict) and isinstance(x.get("type"), str) for x in modules):
        raise FileError(f"{label} is damaged: each module must have a type.")
    types = [x["type"] for x in modules]
    names = [x.rpartition(".")[2] if x.startswith("sentence_transformers.") else x for x in types]
    if names not in (["Transformer", "Pooling"], ["Transformer", "Pooling", "Normalize"]):
        supported = "hotloop runs a Transformer, a Pooling and an optional Normalize"
        raise InputError(f"{model.name} is made of the modules {', '.join(names) or 'none'}. {supported}.")
    Config(label, modules[0]).require("path", "")
    return [str(x.get("path")) for x in modules]


def _transformer_settings(model: Pretrained) -> Config:
    """Early folders name the document after the family, as in `sentence_roberta_config.json`."""
    names = sorted(name for name in model.documents if name.startswith("sentence_"))
    settings = model.settings(names[0] if names else "sentence_bert_config.json")
    settings.require("transformer_task", "feature-extraction")
    settings.require("modality_config", _PLAIN_TEXT)
    settings.require("module_output_name", "token_embeddings")
    for key in ("processing_kwargs", "query_length", "document_length", "query_expansion", "tokenizer_name_or_path"):
        settings.require(key, {})
    return settings


def _pooling(model: Pretrained, document: str) -> str:
    if document not in model.documents:
        raise FileError(f"{model.name} lacks {document}, which its modules.json calls for.")
    settings = model.settings(document)
    settings.require("include_prompt", True)
    flags = [key for key, is_set in settings.settings.items() if key.startswith("pooling_mode_") and is_set]
    modes = settings.get("pooling_mode", flags or "mean")
    modes = modes if isinstance(modes, list) else [modes]
    for own, names in _POOLINGS.items():
        if len(modes) == 1 and modes[0] in names:
            return own
    supported = "hotloop pools by one of mean, cls and lasttoken"
    raise InputError(f"{settings.label} pools by {' and '.join(map(str, modes))}. {supported}.")


def with_pipeline(model: Pretrained, pipeline: Pipeline) -> Pretrained:
    """The model with documents that say this. They are in the older form, which every sentence-transformers reads."""
    width = model.architecture.width
    modules = ["Transformer", "Pooling", "Normalize"] if pipeline.normalize else ["Transformer", "Pooling"]
    general = {"prompts": dict(pipeline.prompts), "default_prompt_name": pipeline.default_prompt}
    if similarity := model.settings(_GENERAL).get("similarity_fn_name"):
        general["similarity_fn_name"] = similarity
    tokenizer = model.settings("tokenizer_config.json")
    written = {
        MODULES: [_module(number, name) for number, name in enumerate(modules)],
        "sentence_bert_config.json": {"max_seq_length": pipeline.max_length, "do_lower_case": pipeline.lower_case},
        "1_Pooling/config.json": {"word_embedding_dimension": width}
        | {flag: own == pipeline.pooling for own, (_, flag) in _POOLINGS.items()},
        _GENERAL: general | ({"truncate_dim": pipeline.dimensions} if pipeline.dimensions < width else {}),
    }
    marks = [token.content for token in model.tokenizer.inner.get_added_tokens_decoder().values()]
    if model.architecture.decoder and marks and not tokenizer.get("pad_token"):  # sentence-transformers needs one
        written["tokenizer_config.json"] = {**tokenizer.settings, "pad_token": min(marks)}
    kept = {name: text for name, text in model.documents.items() if "/" not in name and "sentence" not in name}
    return Pretrained(model.name, kept | {name: json.dumps(x, indent=2) for name, x in written.items()})


def _module(number: int, name: str) -> dict[str, Any]:
    path = f"{number}_{name}" if number else ""
    return {"idx": number, "name": str(number), "path": path, "type": f"sentence_transformers.models.{name}"}
