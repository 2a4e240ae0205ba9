"""Published language models generate and score as in Transformers, and can be tuned."""

import math
import shutil

import numpy as np
import pytest

import hotloop as hl
from hotloop.errors import InputError
from tests.support.checkpoints import TEXTS, make_checkpoint, real, transformers
from tests.support.language import change, conversation
from tests.support.pytorch import torch

PROMPTS = [*TEXTS[:3], conversation("the cat")]


def in_transformers(source, prompts, count, together=False):
    """Its tokenizer, and for each prompt its ids and their greedy continuation.

    together: in one batch, which reads a large model's weights once for all. An end token then also pads what follows.
    """
    model = transformers.AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)
    tokenizer, made = transformers.AutoTokenizer.from_pretrained(source, padding_side="left"), []
    tokenizer.pad_token = tokenizer.eos_token
    encoded = (
        tokenizer(x) if isinstance(x, str) else tokenizer.apply_chat_template(x, add_generation_prompt=True)
        for x in prompts
    )
    ids = [x["input_ids"] for x in encoded]
    for batch in [ids] if together else ([x] for x in ids):
        given = tokenizer.pad({"input_ids": batch}, return_attention_mask=True, return_tensors="pt")
        whole = model.generate(**given, max_new_tokens=count, do_sample=False, pad_token_id=tokenizer.eos_token_id)
        made += whole[:, given["input_ids"].shape[1] :].tolist()
    return tokenizer, list(zip(ids, made, strict=True))


def assert_generates_as_transformers(source, prompts, count, together=False, **placement):
    tokenizer, found = in_transformers(source, prompts, count, together)
    expected = [tokenizer.decode(new, skip_special_tokens=True).rstrip("\ufffd") for _, new in found]
    model = hl.LanguageModel(pretrained=source, **placement)
    assert [x.tolist() for x in model.fitted_.prompt_ids(prompts)] == [ids for ids, _ in found]
    assert model.generate(prompts, count) == expected
    return model, expected


@pytest.mark.parametrize("kind", ["gpt2", "qwen2"])
def test_greedy_continuations(kind, checkpoint, native_exact_setting):
    model, expected = assert_generates_as_transformers(checkpoint(kind), PROMPTS, 12, **native_exact_setting.options)
    assert ["".join(model.stream(x, 12)) for x in PROMPTS] == expected and model.generate([]) == []


@pytest.mark.parametrize("name", ["distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"])
def test_a_real_model(name):
    chats = [conversation("Tell me about the Moon.")] if "Instruct" in name else []
    assert_generates_as_transformers(
        real(name), ["The capital of France", "Once upon a time, in a 猫 café", *chats], 32, together=True
    )


def test_the_models_own_end_tokens_and_stop_strings(checkpoint, tmp_path):
    folder = shutil.copytree(checkpoint("llama"), tmp_path / "model")
    tokenizer, found = in_transformers(folder, TEXTS[:2], 12)
    ends = [new[4] for _, new in found]
    change(folder, "generation_config.json", eos_token_id=ends)
    kept = [new[: min(new.index(end) for end in ends if end in new)] for _, new in found]
    model = hl.LanguageModel(pretrained=folder)
    assert model.generate(TEXTS[:2], 12) == [tokenizer.decode(x).rstrip("\ufffd") for x in kept]

    whole = hl.LanguageModel(pretrained=checkpoint("llama")).generate(TEXTS[:1], 12)[0]
    change(folder, "generation_config.json", eos_token_id=0, stop_strings=[whole[5:8]], repetition_penalty=1.1)
    with pytest.warns(UserWarning, match="sets repetition_penalty, which hotloop does not apply"):
        assert hl.LanguageModel(pretrained=folder).generate(TEXTS[:1], 12) == [whole[: whole.index(whole[5:8])]]


def test_samples_beams_and_stop_strings(checkpoint):
    model = hl.LanguageModel(pretrained=checkpoint("llama"))
    for search in ({"temperature": 1.0, "seed": 3}, {"beam": 3}):
        whole = model.generate(["the", "the"], 20, **search)
        assert (whole[0] == whole[1]) == ("beam" in search)
        stop = whole[0][6:9]
        assert model.generate(["the", "the"], 20, stop=stop, **search) == [x.partition(stop)[0] for x in whole]
    assert (
        "".join(model.stream("the", 20, temperature=1.0, seed=3))
        == model.generate(["the"], 20, temperature=1.0, seed=3)[0]
    )


def test_a_stream_can_be_left(checkpoint):
    model = hl.LanguageModel(pretrained=checkpoint("llama"))
    stream = model.stream("the")
    first = next(stream)
    stream.close()
    assert model.generate(["the"])[0].startswith(first)


def test_scores_are_those_of_transformers(checkpoint, native_exact_setting):
    """Each token is scored from its own window, one at a time."""
    folder, window = checkpoint("gpt2"), 8
    theirs = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float64).eval()
    tokenizer, losses = transformers.AutoTokenizer.from_pretrained(folder), []
    for text in TEXTS:
        ids = [0, *tokenizer(text)["input_ids"], 0]
        for place in range(1, len(ids)):
            start = max(0, math.ceil((place - window) / 4)) * 4
            logits = theirs(torch.tensor([ids[start:place]])).logits[0, -1]
            losses.append(-logits.log_softmax(0)[ids[place]].item())
    bits = sum(losses) / math.log(2) / len("".join(TEXTS).encode())
    expected = {"loss": np.mean(losses), "perplexity": np.exp(np.mean(losses)), "bits_per_byte": bits}
    model = hl.LanguageModel(pretrained=folder, max_length=window, **native_exact_setting.options)
    assert model.evaluate(TEXTS) == pytest.approx(expected, 1e-4)


@pytest.mark.parametrize(("kind", "lora"), [("metaspace", None), ("qwen2", 8)])
def test_tuning_teaches_answers(kind, lora, checkpoint, native_default_setting, tmp_path):
    folder = shutil.copytree(checkpoint(kind), tmp_path / "given")
    settings = {"epochs": 80, "learning_rate": 0.02, "lora": lora, "random_state": 0}
    model = hl.LanguageModel(pretrained=folder, **settings, **native_default_setting.options)
    before = model.fitted_.parameters()
    model.fit([("the cat", " sat"), ("dogs", " run"), (conversation("cat"), "a mat")])
    prompts, answers = ["the cat", "dogs", conversation("cat")], [" sat", " run", "a mat"]
    assert model.generate(prompts) == answers
    after = model.fitted_.trainer.parameters()
    assert after.keys() == before.keys()
    assert np.array_equal(after["embedding.weight"], before["embedding.weight"]) == bool(lora)
    model.save(tmp_path / "tuned")
    shutil.rmtree(folder)
    assert hl.load(tmp_path / "tuned").generate(prompts) == answers


def test_each_fit_starts_from_the_pretrained_weights_unless_it_is_warm(checkpoint):
    model = hl.LanguageModel(pretrained=checkpoint("llama"), epochs=2, random_state=0)
    first, second = (model.fit(TEXTS).summary_["loss"] for _ in range(2))
    assert first == second and model.set_params(warm_start=True).fit(TEXTS).summary_["loss"][0] < first[-1]


def test_a_tuned_model_stops_where_its_template_closes_an_answer(checkpoint, tmp_path):
    folder = change(shutil.copytree(checkpoint("prepend"), tmp_path / "a"), "generation_config.json", eos_token_id=1)
    assert hl.LanguageModel(pretrained=folder, epochs=1).fit([conversation("a", "b")]).fitted_.tokens.ends == [1, 0]


@pytest.mark.parametrize("kind", ["gpt2", "llama"])
def test_a_prompt_and_its_output_must_fit(kind, checkpoint):
    model = hl.LanguageModel(pretrained=checkpoint(kind))
    with pytest.raises(InputError, match=r"Prompt 1 .* has 60 tokens, and with 5 new ones .* 65 positions. .* has 64"):
        model.generate(["a", "z" * 60], 5)
    with pytest.raises(InputError, match="The prompt has 64 tokens, and with 1 new"):
        list(model.stream("z" * 64))
    assert model.generate(["z" * 60]) == model.generate(["z" * 60], 4)


def test_what_a_pretrained_model_refuses(checkpoint, tmp_path):
    with pytest.raises(InputError, match="is a Bert encoder, which cannot continue text"):
        hl.LanguageModel(pretrained=make_checkpoint(tmp_path, "bert")).generate(["a"])
    with pytest.raises(InputError, match="has its own width"):
        hl.LanguageModel(pretrained=checkpoint("gpt2"), width=8)
    with pytest.raises(InputError, match=r"max_length must be from 1 to 64 tokens for .*, got 65"):
        hl.LanguageModel(pretrained=checkpoint("gpt2"), max_length=65).fit(TEXTS)
