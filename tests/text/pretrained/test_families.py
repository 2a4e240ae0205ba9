"""Each family gives Transformers' tokens and outputs, and what it writes Transformers reads."""

import json

import numpy as np
import pytest
import safetensors.numpy

import hotloop as hl
from hotloop.nn.scope import Parameter
from hotloop.text.pretrained import folder as folders
from hotloop.text.pretrained.architecture import Classifier
from hotloop.text.pretrained.model import open_pretrained
from tests.support.bounds import BOUNDS, assert_close, relative_error
from tests.support.checkpoints import CONFIGS, DECODERS, TEXTS, in_transformers, make_checkpoint, real
from tests.support.pytorch import torch
from tests.support.sequences import attention_bound
from tests.support.settings import Setting

BODY, CLASSIFIER, LANGUAGE = "AutoModel", "AutoModelForSequenceClassification", "AutoModelForCausalLM"
LIMIT = BOUNDS["ieee"]["model"]


def loaded(source, task, new_trainer=hl.Trainer):
    model, tensors = open_pretrained(source)
    architecture = model.architecture
    head, width = architecture.head, architecture.width
    layer, more = {
        BODY: (architecture.body, []),
        CLASSIFIER: (Classifier(architecture.body, head, 2), head.hidden_links(width) + head.output_links(width, 2)),
        LANGUAGE: (architecture.decoder, architecture.language_links()),
    }[task]
    trainer = new_trainer(layer)
    trainer.set_parameters(tensors.parameters([*architecture.links(), *more]))
    return model, trainer


def assert_matches(source, task, limit=LIMIT, new_trainer=hl.Trainer, oracle=None, dtype=torch.float64):
    model, trainer = loaded(source, task, new_trainer)
    tokens, _ = model.tokenizer.encode(TEXTS)
    ids, expected = in_transformers(oracle or source, task, dtype=dtype)
    assert [x.tolist() for x in np.split(tokens.values, tokens.offsets[1:-1])] == ids
    assert_close(dict(enumerate(trainer.predict((tokens,)))), dict(enumerate(expected)), limit)
    return model, trainer


@pytest.fixture(autouse=True)
def nothing_is_drawn(monkeypatch):
    monkeypatch.setattr(Parameter, "draw", lambda self, _: pytest.fail(f"{self.name} was drawn at random"))


@pytest.mark.parametrize("kind", CONFIGS)
def test_states(kind, native_setting, tmp_path):
    assert_matches(make_checkpoint(tmp_path, kind), BODY, attention_bound(native_setting), native_setting.trainer)


@pytest.mark.parametrize("kind", ["bert", "qwen2"])
def test_states_through_the_gpu_kernels(kind, cuda_setting, tmp_path):
    assert_matches(make_checkpoint(tmp_path, kind), BODY, attention_bound(cuda_setting), cuda_setting.trainer)


def errors_beside_transformers(source, setting, dtype):
    """How far hotloop is from float64, and how far Transformers is in that type."""
    model, trainer = loaded(source, BODY, setting.trainer)
    own = trainer.predict((model.tokenizer.encode(TEXTS)[0],))
    exact, theirs = (in_transformers(source, BODY, dtype=x)[1] for x in (torch.float64, dtype))
    return [relative_error(np.concatenate(x), np.concatenate(exact)) for x in (own, theirs)]


@pytest.mark.gpu
@pytest.mark.parametrize("kind", CONFIGS)
def test_on_a_gpu_it_is_as_near_to_float64_as_transformers_in_bf16(kind, tmp_path, monkeypatch):
    setting = Setting("gpu", "bf16").activate(monkeypatch)
    own, theirs = errors_beside_transformers(make_checkpoint(tmp_path, kind), setting, torch.bfloat16)
    assert own <= theirs


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["fp32", "fp32-strict"])
@pytest.mark.parametrize("kind", CONFIGS)
def test_on_a_gpu_it_is_as_near_to_float64_as_transformers_in_fp32(kind, precision, tmp_path, monkeypatch):
    """In `fp32`, Transformers gets that precision's TF32 operands and its attention in bf16."""
    functional = torch.nn.functional
    attend, linear, addmm = functional.scaled_dot_product_attention, functional.linear, torch.addmm

    def in_tf32(x):
        return ((x.view(torch.int32) + (1 << 12)) & -(1 << 13)).view(x.dtype) if x.dtype == torch.float32 else x

    def attend_in_bf16(*operands, attn_mask=None, **options):
        if operands[0].dtype == torch.float64:
            return attend(*operands, attn_mask=attn_mask, **options)
        return attend(*(x.bfloat16() for x in operands), attn_mask=attn_mask, **options).float()

    if precision == "fp32":
        monkeypatch.setattr(functional, "scaled_dot_product_attention", attend_in_bf16)
        monkeypatch.setattr(functional, "linear", lambda x, w, b=None: linear(in_tf32(x), in_tf32(w), b))
        monkeypatch.setattr(torch, "addmm", lambda b, x, w: addmm(b, in_tf32(x), in_tf32(w)))
    setting = Setting("gpu", precision).activate(monkeypatch)
    own, theirs = errors_beside_transformers(make_checkpoint(tmp_path, kind), setting, torch.float32)
    assert own <= theirs + 4 * np.finfo(np.float32).eps  # which the order of the sums alone can make


@pytest.mark.parametrize(
    ("kind", "task"), [(x, task) for task in (BODY, CLASSIFIER) for x in CONFIGS] + [(x, LANGUAGE) for x in DECODERS]
)
def test_a_model_is_read_and_written_again(kind, task, tmp_path):
    model, trainer = assert_matches(make_checkpoint(tmp_path / "given", kind, task), task)
    changed = {name: 1.1 * x for name, x in trainer.parameters().items()}
    trainer.set_parameters(changed)
    if task == CLASSIFIER:
        folders.write_classifier(tmp_path / "written", model, changed, ["no", "yes"])
    else:
        (folders.write_body if task == BODY else folders.write_language_model)(tmp_path / "written", model, changed)
    ids, expected = in_transformers(tmp_path / "written", task)
    assert_close(dict(enumerate(trainer.predict((ids,)))), dict(enumerate(expected)), LIMIT)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("llama", {"dtype": torch.bfloat16}),
        ("gpt2", {"dtype": torch.float16}),
        ("qwen2", {"shard_size": "20KB"}),
        ("llama", {"attention_bias": True, "tie_word_embeddings": False}),
        ("gpt2", {"scale_attn_weights": False, "n_inner": 7, "tie_word_embeddings": False}),
    ],
)
def test_forms_of_a_checkpoint(kind, options, tmp_path):
    assert_matches(make_checkpoint(tmp_path, kind, LANGUAGE, **options), LANGUAGE)
    assert (tmp_path / "model.safetensors").exists() == ("shard_size" not in options)


def renamed(folder, rename):
    tensors = safetensors.numpy.load_file(folder / "model.safetensors")
    safetensors.numpy.save_file({rename(name): x for name, x in tensors.items()}, folder / "model.safetensors")
    return folder


def test_older_names_of_the_norms(tmp_path):
    older = renamed(
        make_checkpoint(tmp_path / "older", "bert", "AutoModelForMaskedLM"),
        lambda name: name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"),
    )
    assert_matches(older, BODY, oracle=make_checkpoint(tmp_path / "same", "bert", "AutoModelForMaskedLM"))


def test_a_tied_matrix_that_is_stored_under_the_outputs_name(tmp_path):
    given = renamed(
        make_checkpoint(tmp_path / "a", "llama", LANGUAGE), lambda x: x.replace("model.embed_tokens", "lm_head")
    )
    assert_matches(given, LANGUAGE, oracle=make_checkpoint(tmp_path / "b", "llama", LANGUAGE))


@pytest.mark.parametrize("kind", ["bert", "gpt2", "roberta"])
def test_a_tokenizer_that_has_only_its_vocabulary(kind, tmp_path):
    given = make_checkpoint(tmp_path / "given", kind)
    open_pretrained(given)[0].tokenizer.inner.model.save(str(given))
    (given / "tokenizer.json").unlink()
    assert_matches(given, BODY, oracle=make_checkpoint(tmp_path / "same", kind))


@pytest.mark.parametrize("side", ["right", "left"])
def test_a_long_text_is_cut_as_transformers_cuts_it(side, tmp_path):
    from transformers import AutoTokenizer

    settings = make_checkpoint(tmp_path, "bert") / "tokenizer_config.json"
    settings.write_text(json.dumps(json.loads(settings.read_text()) | {"truncation_side": side}))
    texts = ["a b c", "a b c d e f", "d e f a", "a"]
    tokens, cut = open_pretrained(tmp_path)[0].tokenizer.encode(texts, limit=5)
    expected = AutoTokenizer.from_pretrained(tmp_path)(texts, truncation=True, max_length=5)["input_ids"]
    assert ([x.tolist() for x in np.split(tokens.values, tokens.offsets[1:-1])], cut) == (expected, 2)


@pytest.mark.parametrize(
    ("name", "task"),
    [
        ("sentence-transformers/all-MiniLM-L6-v2", BODY),
        ("distilbert/distilbert-base-uncased-finetuned-sst-2-english", CLASSIFIER),
        ("FacebookAI/roberta-base", BODY),
        ("distilbert/distilgpt2", LANGUAGE),
        ("HuggingFaceTB/SmolLM2-135M-Instruct", LANGUAGE),
    ],
)
def test_a_real_model(name, task):
    assert_matches(real(name), task, 1e-3, dtype=torch.float32)
