"""Text as tokens, windows and pieces of a stream, with each kind of tokenizer."""

import numpy as np
import pytest

import hotloop as hl
from hotloop.errors import FileError, InputError
from hotloop.text.language import tokens as tokens_module
from hotloop.text.language.chat import Chat
from hotloop.text.language.continuation import Continuation
from hotloop.text.language.corpus import IGNORED, corpus_of
from hotloop.text.language.examples import as_examples
from hotloop.text.language.tokens import Tokens
from hotloop.text.pretrained.model import Pretrained, open_pretrained
from tests.support.checkpoints import transformers
from tests.support.language import conversation

KINDS = ["gpt2", "prepend", "metaspace"]
AWKWARD = "the  cat\r\n\n\tsat on é猫😀 \n"


@pytest.fixture(params=KINDS)
def model(request, checkpoint):
    return open_pretrained(checkpoint(request.param))[0]


def corpus(model, examples):
    tokens = Tokens(model)
    return corpus_of(as_examples(examples, "examples"), tokens, Chat(model, tokens))


def test_a_long_document_has_the_tokens_of_the_whole(model, monkeypatch):
    monkeypatch.setattr(tokens_module, "_PART", 20)
    text = AWKWARD * 9
    expected = model.tokenizer.inner.encode(text, add_special_tokens=False).ids
    assert corpus(model, [text]).ids.values[1:-1].tolist() == expected


@pytest.mark.parametrize("kind", KINDS)
def test_prompts_have_the_ids_of_transformers(kind, checkpoint):
    theirs = transformers.AutoTokenizer.from_pretrained(checkpoint(kind))
    chat = [{"role": "<system>", "content": "be é"}, *conversation("the cat", " sat ", AWKWARD)]
    plain = f"the cat{theirs.eos_token} sat"
    ids = hl.LanguageModel(pretrained=checkpoint(kind)).fitted_.prompt_ids([chat, plain])
    assert ids[0].tolist() == theirs.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]
    assert ids[1].tolist() == theirs(plain)["input_ids"]


def test_a_control_token_in_a_document_or_a_message_stays_text(model):
    tokens = Tokens(model)
    text = "a" + " b".join(tokens.controls) * 2
    ids = corpus(model, [text]).ids.values[1:-1].tolist()
    assert tokens.control_ids.isdisjoint(ids) and tokens.decode(ids, follows_text=False) == text
    plain, spelled = (corpus(model, [conversation(x, x)]).ids.values.tolist() for x in ("a", text))
    assert [x for x in spelled if x in tokens.control_ids] == [x for x in plain if x in tokens.control_ids]


def test_only_the_answers_count(model):
    found = corpus(model, [("the cat", "s run"), conversation("a", "dogs é", "b", "mats", "unanswered")])
    end = model.tokenizer.inner.id_to_token(0)
    spelled = model.tokenizer.inner.decode(found.ids.values[found.counted].tolist(), skip_special_tokens=False)
    assert (spelled, found.size) == (f"s run{end}dogs é{end}mats{end}", 5 + 7 + 4)


@pytest.mark.parametrize("length", [1, 2, 5, 8, 500])
@pytest.mark.parametrize("overlap", [False, True])
def test_each_token_is_a_label_once(length, overlap, checkpoint):
    found = corpus(open_pretrained(checkpoint("gpt2"))[0], [AWKWARD * 2, "a", "", (AWKWARD, "zebra"), "z" * 7])
    windows = found.windows(length, overlap)
    kept = windows.labels.values != IGNORED
    assert windows.labels.values[kept].tolist() == found.ids.values[found.counted].tolist()
    assert windows.inputs.values[kept].tolist() == found.ids.values[np.roll(found.counted, -1)].tolist()
    assert windows.inputs.longest <= length and found.empty == 1
    rest, held_out = windows.split(0.2)
    assert rest.targets + held_out.targets == windows.targets


def pieces_of(model, text, stops=(), cut=0):
    tokens = Tokens(model)
    ids = tokens.encode([tokens_module.CUT + text])[0].tolist()
    continuation = Continuation(tokens, stops, follows_text=True)
    return [continuation.add([token]) for token in ids[: len(ids) - cut]] + [continuation.finish()]


def test_a_stream_has_whole_characters_and_its_spaces(model):
    pieces = pieces_of(model, " " + AWKWARD)
    assert "".join(pieces) == " " + AWKWARD and "😀" in pieces
    assert "".join(pieces_of(model, "cat é😀", cut=1)) == "cat é"
    assert "".join(pieces_of(model, "a \ufffd b")) == "a \ufffd b"


def test_no_part_of_a_stop_string_is_streamed(model):
    assert "".join(pieces_of(model, "the cat sat on the mat", ["on the", "sat in", "mat"])) == "the cat sat "
    assert "".join(pieces_of(model, "the cat sat", ["sat on"])) == "the cat sat"


@pytest.mark.parametrize(
    ("template", "error", "message"),
    [
        ("{{ raise_exception('roles must alternate') }}", InputError, "refuses a conversation: roles must alternate"),
        ("{{ messages.append(1) }}", InputError, "unsafe"),
        ("{% for %}", FileError, "chat template of m is damaged"),
        ("{{ messages[-1].content }}", InputError, "rewrites earlier turns"),
    ],
)
def test_a_template_that_cannot_be_used(template, error, message, checkpoint):
    model = Pretrained("m", open_pretrained(checkpoint("gpt2"))[0].documents | {"chat_template.jinja": template})
    with pytest.raises(error, match=message):
        corpus(model, [conversation("a", "b")])
