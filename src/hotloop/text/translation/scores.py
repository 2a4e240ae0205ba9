"""Scoring translations against references, with sacreBLEU."""

import unicodedata
import warnings
from collections import Counter
from collections.abc import Iterable
from typing import Any

from hotloop.errors import InputError, require_choice
from hotloop.text.translation.spacing import Spacing

# sacreBLEU's own, without those that download a model.
BLEU_TOKENIZERS = ("13a", "zh", "char", "intl", "none", "ja-mecab", "ko-mecab")
USUAL_TOKENIZER = "13a"
# The scripts that put no spaces between words, by the first word of their letters' names in Unicode.
_UNSPACED = ("CJK", "HIRAGANA", "KATAKANA", "HALFWIDTH", "THAI", "LAO", "KHMER", "MYANMAR", "TIBETAN")
_HAN_IN_CHINESE = 0.95  # the least share of its letters. Japanese has far more kana than the rest would allow.


def tokenizer_for(references: Iterable[str]) -> str:
    """13a splits at spaces and punctuation, so it takes a whole clause of an unspaced script for one word."""
    characters: Counter[str] = Counter()
    words = 0
    for line in references:
        characters.update(line)
        words += len(line.split())
    letters: Counter[str] = Counter()
    for character, count in characters.items():
        if character.isalpha():
            letters[unicodedata.name(character, "").partition(" ")[0]] += count
    unspaced = sum(letters[script] for script in _UNSPACED)
    if 2 * unspaced <= words:  # no more than some quoted names
        return USUAL_TOKENIZER
    return "zh" if letters["CJK"] >= _HAN_IN_CHINESE * unspaced else "char"


def bleu_metric(tokenizer: str) -> Any:
    from sacrebleu.metrics import BLEU

    require_choice("bleu_tokenizer", tokenizer, BLEU_TOKENIZERS)
    try:
        return BLEU(force=True, tokenize=tokenizer)
    except RuntimeError as error:
        extra = f'"sacrebleu[{tokenizer[:2]}]"'
        raise InputError(f"BLEU's tokenizer {tokenizer} is not installed. Run `pip install {extra}`.") from error


def score(outputs: list[str], references: list[str], bleu: Any) -> dict[str, float]:
    """`bleu` comes from `bleu_metric`. Neither the kind of a space nor the Unicode form of a letter is a difference."""
    from sacrebleu.metrics import CHRF

    outputs, references = _comparable(outputs), _comparable(references)
    result = bleu.corpus_score(outputs, [references])
    if not result.totals[-1]:
        warnings.warn("BLEU is 0 because no translation has four words. Go by chrf or exact.", stacklevel=3)
    return {
        "bleu": result.score,
        "chrf": CHRF().corpus_score(outputs, [references]).score,
        "exact": sum(map(str.__eq__, outputs, references)) / len(outputs),
    }


def _comparable(lines: list[str]) -> list[str]:
    return [unicodedata.normalize("NFC", line) for line in Spacing().apply(lines)]
