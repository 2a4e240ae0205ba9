"""A folder that cannot give Transformers' outputs is refused by name, and a good one loads in little memory."""

import json
import re
import shutil
import tracemalloc

import numpy as np
import pytest
import safetensors.numpy

import hotloop as hl
from hotloop.engine import parameters
from hotloop.errors import FileError, InputError
from tests.support.checkpoints import TEXTS, make_checkpoint
from tests.support.pytorch import torch

WEIGHTS, INDEX = "model.safetensors", "model.safetensors.index.json"


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    return tmp_path_factory.mktemp("originals")


@pytest.fixture
def checkpoint(originals, tmp_path):
    def copy(kind, shard_size="1GB"):
        if not (original := originals / f"{kind}-{shard_size}").exists():
            make_checkpoint(original, kind, shard_size=shard_size)
        return shutil.copytree(original, tmp_path / "model")

    return copy


def change_json(path, changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def assert_refused(folder, words, kind=FileError):
    with pytest.raises(kind, match=re.escape(words)):
        hl.Embedder(pretrained=folder).embed(TEXTS)


@pytest.mark.parametrize(
    ("kind", "changes", "words"),
    [
        ("bert", {"model_type": "mpnet"}, "'mpnet'. hotloop loads bert, distilbert, roberta, xlm-roberta, gpt2, llama"),
        ("bert", {"model_type": None}, "has the model_type None"),
        ("bert", {"position_embedding_type": "relative_key"}, 'position_embedding_type = "relative_key"'),
        ("bert", {"is_decoder": True}, "is_decoder = true"),
        ("bert", {"hidden_act": "mish"}, 'hidden_act = "mish"'),
        ("bert", {"pruned_heads": {"0": [1]}}, "pruned_heads"),
        ("bert", {"hidden_size": "24"}, "hidden_size in config.json"),
        ("bert", {"layer_norm_eps": -1}, "layer_norm_eps in config.json"),
        ("bert", {"num_attention_heads": 5}, "heads"),
        ("distilbert", {"activation": "mish"}, 'activation = "mish"'),
        ("roberta", {"pad_token_id": 70}, "must be an integer of at least 72, got 64"),
        ("gpt2", {"scale_attn_by_inverse_layer_idx": True}, "scale_attn_by_inverse_layer_idx = true"),
        ("gpt2", {"add_cross_attention": True}, "add_cross_attention = true"),
        ("llama", {"rope_scaling": {"type": "linear", "factor": 2}}, 'type = "linear"'),
        ("llama", {"rope_parameters": {"rope_type": "llama3"}}, 'rope_type = "llama3"'),
        ("llama", {"rope_parameters": {"partial_rotary_factor": 0.5}}, "partial_rotary_factor = 0.5"),
        ("llama", {"rope_scaling": 2}, "rope_scaling in config.json"),
        ("llama", {"head_dim": 16}, "head_dim = 16"),
        ("llama", {"mlp_bias": True}, "mlp_bias = true"),
        ("llama", {"hidden_act": "gelu"}, 'hidden_act = "gelu"'),
        ("llama", {"is_causal": False}, "is_causal = false"),
        ("llama", {"quantization_config": {"bits": 4}}, "quantization_config"),
        ("qwen2", {"use_sliding_window": True}, "use_sliding_window = true"),
        ("qwen2", {"layer_types": ["full_attention", "sliding_attention"]}, "layer_types"),
    ],
)
def test_a_setting_that_is_not_built(kind, changes, words, checkpoint):
    folder = checkpoint(kind)
    change_json(folder / "config.json", changes)
    assert_refused(folder, words, InputError)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"num_hidden_layers": 10**12}, "lack the tensor bert.encoder.layer.2.attention.self.query.weight"),
        ({"vocab_size": 10**12}, "has shape (320, 24), and its config.json implies (1000000000000, 24)"),
    ],
)
def test_a_config_that_claims_more_than_the_weights_have(changes, words, checkpoint):
    folder = checkpoint("bert")
    change_json(folder / "config.json", changes)
    assert_refused(folder, words)


@pytest.mark.parametrize(
    ("change", "words"),
    [(None, "lack the tensor bert.encoder.layer.1.output.dense.bias"), (np.int8, "is of type I8. Quantized")],
)
def test_a_tensor_that_is_missing_or_quantized(change, words, checkpoint):
    folder, name = checkpoint("bert"), "encoder.layer.1.output.dense.bias"
    tensors = safetensors.numpy.load_file(folder / WEIGHTS)
    old = tensors.pop(name)
    safetensors.numpy.save_file(tensors | ({name: old.astype(change)} if change else {}), folder / WEIGHTS)
    assert_refused(folder, words)


@pytest.mark.parametrize(
    ("file", "contents", "words"),
    [
        ("config.json", None, "has no config.json"),
        ("config.json", b"{", "is damaged: it is not JSON"),
        ("config.json", b"[]", "is damaged: it holds no dict"),
        ("config.json", b"\xff", "Cannot read config.json"),
        ("tokenizer.json", None, "has no tokenizer.json"),
        ("tokenizer.json", b"{}", "tokenizer.json of"),
        (WEIGHTS, None, "has no model.safetensors. Pickled weights"),
        (WEIGHTS, b"version https://git-lfs.github.com/spec/v1\n", "is cut short or damaged"),
    ],
)
def test_a_file_that_is_missing_or_damaged(file, contents, words, checkpoint):
    folder = checkpoint("bert")
    (folder / file).unlink()
    if contents:
        (folder / file).write_bytes(contents)
    assert_refused(folder, words)


@pytest.mark.parametrize(
    ("shard", "words"),
    [
        ("absent.safetensors", "lacks absent.safetensors, which is a part of its weights"),
        ("../other.safetensors", "must name a safetensors file of its own folder"),
        ("pytorch_model.bin", "must name a safetensors file of its own folder"),
    ],
)
def test_a_wrong_list_of_shards(shard, words, checkpoint):
    folder = checkpoint("bert", shard_size="20KB")
    change_json(folder / INDEX, {"weight_map": {"embeddings.word_embeddings.weight": shard}})
    assert_refused(folder, words)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_weights_are_in_memory_only_once(dtype, tmp_path, monkeypatch):
    """The pieces in which they pass to the engine are scaled down with the model."""
    monkeypatch.setattr(parameters, "_ROWS_AT_ONCE", 256)
    make_checkpoint(tmp_path, "bert", dtype=dtype, hidden_size=256, intermediate_size=256, num_hidden_layers=8)
    in_fp32 = (tmp_path / WEIGHTS).stat().st_size * 4 / dtype.itemsize
    hl.Embedder(pretrained=tmp_path).embed(TEXTS)  # for its imports
    tracemalloc.start()
    try:
        hl.Embedder(pretrained=tmp_path).embed(TEXTS)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert 0.9 * in_fp32 < peak < 1.3 * in_fp32
