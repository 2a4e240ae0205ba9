"""An Embedder gives the vectors of sentence-transformers, and keeps them through each way of saving."""

import pickle
import warnings
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import tokenizers

import hotloop as hl
from hotloop.errors import FileError, InputError
from hotloop.storage.model_file import read_model, write_model
from hotloop.text.embedding import encoder
from tests.support.bounds import BOUNDS, assert_close
from tests.support.checkpoints import TEXTS, in_transformers, make_checkpoint, real
from tests.support.embedders import make_embedder, peer, synthetic_pairs, write_json
from tests.support.pytorch import torch
from tests.support.sequences import attention_bound

LIMIT = BOUNDS["ieee"]["model"]
AWKWARD = [*TEXTS, "", "  ", " the CAT ", "a [SEP] b </s> c", "a\nb"]
PROMPTS = {"prompts": {"query": "a cat: ", "passage": "the mat: "}, "default_prompt_name": "passage"}


def assert_same(vectors, expected, limit=LIMIT):
    assert vectors.dtype == np.float32 and vectors.shape == np.shape(expected)
    assert_close(dict(enumerate(vectors)), dict(enumerate(expected)), limit)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return make_embedder(tmp_path_factory.mktemp("embedder"), general=PROMPTS)


def test_the_vectors_on_each_backend(default_setting, folder):
    embedder = hl.Embedder(pretrained=folder, **default_setting.options)
    assert_same(embedder.embed(AWKWARD), peer(folder).encode(AWKWARD), attention_bound(default_setting))


@pytest.mark.parametrize(
    "options",
    [
        {"modules": ["Pooling"], "pooling": {"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}},
        {"kind": "distilbert", "pooling": {"pooling_mode": "lasttoken"}, "general": {"truncate_dim": 10}},
        {"kind": "roberta", "text": {"do_lower_case": True}},
        {"kind": "xlm-roberta", "text": {"max_seq_length": 6}, "general": PROMPTS},
    ],
    ids=["cls", "last and truncated", "lower case", "short and prompted"],
)
@pytest.mark.filterwarnings("ignore:.* cut to")
def test_a_folder_is_followed_and_written_again(options, tmp_path):
    theirs = peer(make_embedder(tmp_path / "older", **options))
    expected = theirs.encode(AWKWARD)
    embedder = hl.Embedder(pretrained=tmp_path / "older")
    assert_same(embedder.embed(AWKWARD), expected)
    theirs.save(str(tmp_path / "newer"), create_model_card=False)
    assert_same(hl.Embedder(pretrained=tmp_path / "newer").embed(AWKWARD), expected)
    embedder.save_pretrained(tmp_path / "newer")
    assert_same(hl.Embedder(pretrained=tmp_path / "newer").embed(AWKWARD), expected)
    assert_same(embedder.embed(AWKWARD), peer(tmp_path / "newer").encode(AWKWARD))


@pytest.mark.parametrize("kind", ["bert", "gpt2", "qwen2"])
def test_a_plain_model_gets_the_mean_or_what_is_set(kind, tmp_path):
    plain = make_checkpoint(tmp_path / "plain", kind)
    (plain / "chat_template.jinja").write_text("a {{ messages[0]['content'] }} b")
    _, states = in_transformers(plain, "AutoModel")
    assert_same(hl.Embedder(pretrained=plain).embed(TEXTS), [x.mean(0) for x in states])
    embedder = hl.Embedder(pretrained=plain, pooling="last", normalize=True)
    assert_same(embedder.embed(TEXTS), [x[-1] / np.linalg.norm(x[-1]) for x in states])
    assert np.linalg.norm(embedder.embed([""])) == pytest.approx(int(kind == "bert"))  # the others have no marks
    embedder.save_pretrained(tmp_path / "written")
    assert_same(embedder.embed(TEXTS), peer(tmp_path / "written").encode(TEXTS))


def test_prompts(folder):
    embedder = hl.Embedder(pretrained=folder, prompts={"mine": "run "})
    for options, prompt in [
        ({}, "the mat: "),
        ({"prompt_name": "query"}, "a cat: "),
        ({"prompt_name": "document"}, "the mat: "),
        ({"prompt_name": "mine"}, "run "),
        ({"prompt": "b "}, "b "),
    ]:
        assert_same(embedder.embed(TEXTS, **options), embedder.embed([prompt + x for x in TEXTS], prompt=""))


def test_many_runs_keep_their_order_and_warn_once(folder, monkeypatch):
    embedder = hl.Embedder(pretrained=folder, max_length=9)  # with the prompt and the marks, three letters fit
    texts = synthetic_pairs(300)[0]
    cut = sum(len(text.split()) > 3 for text in texts)
    with pytest.warns(UserWarning):
        expected = embedder.embed(texts)
    monkeypatch.setitem(encoder._RUN, "cpu", 500)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert_same(embedder.embed(iter(texts)), expected)
    assert [(str(x.message), x.filename) for x in caught] == [
        (f"{cut} of 300 texts were cut to the limit of 9 tokens.", __file__)
    ]
    assert embedder.embed([]).shape == (0, embedder.dimensions)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"modules": ["Pooling", "Dense", "Normalize"]}, "the modules Transformer, Pooling, Dense, Normalize"),
        ({"pooling": {"pooling_mode_max_tokens": True}}, "pools by pooling_mode_max_tokens"),
        ({"pooling": {"pooling_mode": ["cls", "mean"]}}, "pools by cls and mean"),
        ({"pooling": {"include_prompt": False}}, "include_prompt = false"),
        ({"text": {"transformer_task": "fill-mask"}}, 'transformer_task = "fill-mask"'),
        ({"text": {"max_seq_length": "long"}}, "max_seq_length in sentence_bert_config.json"),
        ({"general": {"model_type": "CrossEncoder"}}, 'model_type = "CrossEncoder"'),
        ({"general": {"default_prompt_name": "other"}}, 'default_prompt_name = "other"'),
    ],
)
def test_what_is_not_built_is_refused_before_the_weights(options, words, tmp_path):
    (make_embedder(tmp_path, **options) / "model.safetensors").unlink()
    with pytest.raises(InputError, match=words):
        hl.Embedder(pretrained=tmp_path)


@pytest.mark.parametrize(
    ("document", "contents", "words"),
    [
        ("modules.json", [1], "each module must have a type"),
        ("modules.json", [{"type": "theirs.Transformer"}, {"type": "Pooling"}], "modules theirs.Transformer, Pooling"),
        ("config_sentence_transformers.json", {"prompts": {"query": 1}}, "must be text"),
        ("2_Normalize/config.json", {"module_input_name": "token_embeddings"}, "module_input_name"),
    ],
)
def test_a_wrong_document(document, contents, words, tmp_path):
    write_json(make_embedder(tmp_path) / document, contents)
    with pytest.raises(hl.HotloopError, match=words):
        hl.Embedder(pretrained=tmp_path)


@pytest.mark.parametrize(
    ("settings", "call", "words"),
    [
        ({"max_length": 65}, {}, "max_length must be from 3 to 64 tokens for .*, got 65"),
        ({"max_length": 2}, {}, "max_length must be from 3 to 64 tokens for .*, got 2"),
        ({"pooling": "max"}, {}, "pooling must be one of"),
        ({"prompts": "query: "}, {}, "prompts must be a dict"),
        ({"batch_size": 1}, {}, "batch_size must be at least 2"),
        ({}, {"texts": "one text"}, "texts must be a list of strings"),
        ({}, {"texts": ["a", None]}, "got None at position 1"),
        ({}, {"prompt_name": "title"}, "must be one of 'query', 'passage', 'document', got 'title'"),
        ({}, {"prompt_name": "query", "prompt": "a"}, "not both"),
    ],
)
def test_mistake(settings, call, words, folder):
    with pytest.raises(InputError, match=words):
        hl.Embedder(pretrained=folder, **settings).embed(**{"texts": TEXTS} | call)


def test_one_file_holds_all(tmp_path):
    embedder = hl.Embedder(pretrained=make_embedder(tmp_path / "given", general=PROMPTS), pooling="first")
    embedder.save(tmp_path / "model")
    (tmp_path / "given").rename(tmp_path / "moved")
    for again in (hl.load(tmp_path / "model"), pickle.loads(pickle.dumps(embedder))):
        assert np.array_equal(again.embed(TEXTS), embedder.embed(TEXTS)) and repr(again) == repr(embedder)


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("parameter/embedding.weight", lambda x: x[:-1]),
        ("parameter/blocks.1.attention.qkv.bias", None),
        ("document/tokenizer.json", None),
        ("document/config.json", lambda x: x.tobytes().replace(b'layers": 2', b'layers": 2000000000')),
    ],
)
def test_a_file_that_does_not_add_up(name, change, folder, tmp_path):
    hl.Embedder(pretrained=folder).save(tmp_path / "model")
    file = read_model(tmp_path / "model")
    old = file.tensors.pop(name)
    if change:
        file.tensors[name] = np.frombuffer(new, np.uint8) if isinstance(new := change(old), bytes) else new
    write_model(tmp_path / "model", file.kind, file.header, file.tensors)
    with pytest.raises(FileError, match="is damaged"):
        hl.load(tmp_path / "model")


def test_set_params(folder):
    embedder = hl.Embedder(pretrained=folder)
    expected = hl.Embedder(pretrained=folder, pooling="first", normalize=False).embed(TEXTS)
    assert not np.allclose(embedder.embed(TEXTS), expected)
    assert embedder.set_params(pooling="first", normalize=False, warm_start=True).warm_start
    for wrong in ({"max_length": 65, "pooling": "last"}, {"device": "cpu"}, {"random_state": -1}):
        with pytest.raises(InputError, match=next(iter(wrong))):
            embedder.set_params(**wrong, warm_start=False)
    assert embedder.warm_start and np.array_equal(embedder.embed(TEXTS), expected)


def test_a_file_of_this_release():
    """It is a tiny random model, tuned on synthetic pairs, and is never written again."""
    embedder = hl.load(Path(__file__).parents[2] / "storage/fixtures/format2-embedder.safetensors")
    expected = [[-0.6550012, 0.5094658, 0.2188964, -0.5133249], [0.5342214, -0.7462099, -0.2718282, -0.2896335]]
    assert_same(embedder.embed(["a b c", "The cat"]), np.array(expected))
    assert embedder.summary_["pairs"] == 20


def test_onnx(tmp_path):
    embedder = hl.Embedder(pretrained=make_embedder(tmp_path, "roberta", text={"do_lower_case": True}), max_length=9)
    assert "out-tokenizer.json" in embedder.export(tmp_path / "out.onnx")
    tokenizer = tokenizers.Tokenizer.from_file(str(tmp_path / "out-tokenizer.json"))
    tokenizer.enable_padding()
    batch = tokenizer.encode_batch(AWKWARD)
    inputs = {"tokens": [x.ids for x in batch], "tokens_lengths": [sum(x.attention_mask) for x in batch]}
    (vectors,) = onnxruntime.InferenceSession(tmp_path / "out.onnx").run(["vectors"], inputs)
    with pytest.warns(UserWarning, match="cut to"):
        assert_same(vectors, embedder.embed(AWKWARD))


@pytest.mark.filterwarnings("ignore:1 of 10 texts was cut to the limit of 256 tokens")
def test_a_real_model():
    name, texts = real("sentence-transformers/all-MiniLM-L6-v2"), [*AWKWARD, "many words " * 200]
    assert_same(hl.Embedder(pretrained=name).embed(texts), peer(name, torch.float32).encode(texts), 1e-3)
