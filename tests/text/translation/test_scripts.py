"""Scripts of many characters, and of no spaces: whole characters, room in the vocabulary, and BLEU."""

import runpy
from itertools import product

import numpy as np
import pytest
import sacrebleu

import hotloop as hl
from hotloop.errors import InputError
from hotloop.text import utf8
from hotloop.text.files import Pairs
from hotloop.text.subwords import Subwords
from hotloop.text.translation.corpus import learn_subwords
from hotloop.text.translation.recipe import Settings
from hotloop.text.translation.scores import bleu_metric, score, tokenizer_for
from tests.support.text import ROOT, TINY, hotloop, write_pairs  # noqa: F401

PEOPLE = {"I": "我", "you": "你", "they": "他们"}
FOODS = {"rice": "米饭", "noodles": "面条", "fish": "鱼"}
ENGLISH = [f"{person} often eat {food}" for person, food in product(PEOPLE, FOODS)]
CHINESE = [f"{person}常常吃{food}。" for person, food in product(PEOPLE.values(), FOODS.values())]
SEARCHES = {
    "greedy": {"beam": 1},
    "beam": {"beam": 4},
    "sampled": {"temperature": 3.0, "seed": 0},
    "top-k": {"temperature": 1.0, "top_k": 2, "seed": 0},
}


@pytest.fixture(scope="module")
def chinese():
    return hl.Translator(**TINY, dropout=0.0, epochs=20, learning_rate=0.02).fit(ENGLISH * 10, CHINESE * 10)


@pytest.fixture(scope="module")
def babbling(tmp_path_factory):
    """The file of a model whose tokens are single bytes, and which likes best those that are parts of characters."""
    translator = hl.Translator(**TINY, vocab_size=257, epochs=1, max_length=23).fit(ENGLISH[:3], CHINESE[:3])
    bias = np.zeros(257)
    bias[translator.fitted_.subwords.encode(["é語한ก🐕"]).values[1:]] = 10
    translator.fitted_.trainer.set_parameters({"output.bias": bias})
    path = tmp_path_factory.mktemp("babbling") / "model.safetensors"
    translator.save(path)
    return path


def test_the_automaton_accepts_what_pythons_decoder_does():
    edges = [0x00, 0x7F, 0x80, 0x8F, 0x90, 0x9F, 0xA0, 0xBF, 0xC1, 0xC2, 0xDF, 0xE0, 0xE1, 0xED, 0xEF, 0xF0, 0xF4, 0xF5]
    words = [*product(range(256), edges), *product(range(0xE0, 0xF8), edges, [0x80], [0x41, 0xBF])]
    for data in map(bytes, words):
        assert (utf8.states_after(data)[0] == 0) == (data.decode(errors="ignore").encode() == data), data


@pytest.mark.parametrize("search", SEARCHES.values(), ids=SEARCHES)
def test_every_search_writes_whole_characters(search, babbling, native_default_setting, monkeypatch):
    generated, decode = [], Subwords.decode
    monkeypatch.setattr(Subwords, "decode", lambda self, ids: generated.extend(ids) or decode(self, ids))
    translator = hl.load(babbling, **native_default_setting.options)
    outputs = translator.translate(ENGLISH, **search)
    assert not "".join(outputs).isascii() and "\ufffd" not in "".join(outputs)
    for ids in generated:  # no byte was dropped to get there, but those of a character that the limit cut
        text = translator.fitted_.subwords.tokenizer.decode(ids.tolist())
        assert "\ufffd" not in (text[:-1] if len(ids) == 23 else text)


def test_the_onnx_example_writes_the_same_whole_characters(babbling, tmp_path):
    pytest.importorskip("onnxruntime")
    hl.load(babbling).export(tmp_path / "model.onnx")
    translate = runpy.run_path(str(ROOT / "examples" / "onnx_translate.py"))["translate"]
    assert translate(tmp_path / "model", ENGLISH) == hl.load(babbling).translate(ENGLISH, beam=1)


@pytest.mark.parametrize(
    ("first", "span", "count"), [(0x4E00, 20_000, 3000), (0xAC00, 11_000, 1200)], ids=["han", "ko"]
)
def test_the_default_vocabulary_has_a_token_for_nearly_every_character_of_a_large_script(first, span, count):
    generator = np.random.default_rng(0)
    characters = [chr(first + x) for x in generator.choice(span, count, replace=False)]
    lines = ["".join(row) for row in generator.choice(characters, (count, 10))]
    pairs = Pairs(["a line"] * count, lines)
    tokens = learn_subwords(pairs, Settings()).encode(lines).lengths
    assert tokens.mean() < 12  # ten characters, and the space before them
    assert learn_subwords(pairs, Settings(vocab_size=500)).size == 500


def test_accents_do_not_enlarge_the_vocabulary():
    words = np.random.default_rng(0).choice(list("abcdeéèêëàâäçîïôöùûüœßñ"), (2000, 8))
    pairs = Pairs(*[["".join(word) for word in words]] * 2)
    assert learn_subwords(pairs, Settings()).size == 1000


@pytest.mark.parametrize(
    ("line", "tokenizer"),
    [
        ("The dog runs across the field.", "13a"),
        ("They went by train from 北京 to the sea.", "13a"),
        ("Собака бежит через поле.", "13a"),
        ("개가 들판을 가로질러 빠르게 달린다.", "13a"),
        ("他们用iPhone拍了3张照片。", "zh"),
        ("犬が野原を走っている。", "char"),
        ("สุนัขวิ่งข้ามทุ่ง อย่างรวดเร็ว", "char"),
        ("ឆ្កែរត់ឆ្លងកាត់វាល", "char"),
    ],
    ids=["english", "a name in han", "russian", "korean", "chinese", "japanese", "thai", "khmer"],
)
def test_a_perfect_translation_scores_100_in_any_script(line, tokenizer):
    assert tokenizer_for([line]) == tokenizer
    assert score([line], [line], bleu_metric(tokenizer))["bleu"] == pytest.approx(100)


def test_evaluate_names_the_tokenizer_that_it_chose_and_takes_another(chinese):
    references = [line.replace("鱼", "肉") for line in CHINESE]
    with pytest.warns(UserWarning, match="BLEU uses bleu_tokenizer='zh'"):
        bleu = chinese.evaluate(ENGLISH, references)["bleu"]
    assert 50 < bleu == sacrebleu.corpus_bleu(CHINESE, [references], tokenize="zh").score < 100
    with pytest.warns(UserWarning, match="BLEU is 0 because no translation has four words"):
        assert chinese.evaluate(ENGLISH, CHINESE, bleu_tokenizer="13a") == {"bleu": 0, "chrf": 100, "exact": 1}
    with pytest.raises(InputError, match="bleu_tokenizer must be one of"):
        chinese.evaluate(ENGLISH, CHINESE, bleu_tokenizer="words")


def test_the_commands_name_the_tokenizer_and_take_another(chinese, hotloop):  # noqa: F811
    chinese.save("model")
    write_pairs("pairs.tsv", ENGLISH, CHINESE)
    for flags, name in {(): "zh", ("--bleu-tokenizer", "char"): "char"}.items():
        status, output, messages = hotloop("evaluate", "model", "pairs.tsv", *flags)
        assert (status, messages) == (0, f"BLEU uses sacreBLEU's tokenizer {name}\n") and "bleu 100.0000" in output
    train = ("train-text", "pairs.tsv", "--test", "pairs.tsv", "--out", "other", "--width", 8, "--epochs", 1)
    assert '"bleu_tokenizer": "zh"' in hotloop(*train, "--json")[1]
    status, _, messages = hotloop(*train, "--bleu-tokenizer", "words")
    assert status == 2 and "epoch" not in messages
