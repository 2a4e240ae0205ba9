"""A published model's tokenizer."""

import threading
from collections.abc import Callable, Sequence
from itertools import chain
from pathlib import Path

import numpy as np
import tokenizers
from tokenizers import implementations, normalizers, processors

from hotloop.data.sequences import Flat
from hotloop.errors import FileError
from hotloop.messages import counted, warn
from hotloop.storage.atomic import PathLike, replacing, require_writable
from hotloop.text.pretrained.config import Config
from hotloop.text.pretrained.hub import Repository

_CLASSES = ("Bert", "DistilBert", "GPT2", "Roberta")  # of Transformers, whose rules are known here


class Tokenizer:
    """definition: the text of a `tokenizer.json`. settings: those of `tokenizer_config.json`."""

    def __init__(self, definition: str, settings: Config, label: str) -> None:
        try:
            self.inner = tokenizers.Tokenizer.from_str(definition)
        except Exception as error:  # the library has no class of its own for it
            raise FileError(f"tokenizer.json of {label} is damaged: {error}.") from None
        self.inner.no_padding()
        self.inner.no_truncation()
        self._cuts_from = "left" if settings.get("truncation_side") == "left" else "right"
        self._turn = threading.Lock()  # the limit is a setting of the whole tokenizer

    def encode(self, texts: Sequence[str], limit: int | None = None, marks: bool = True) -> tuple[Flat, int]:
        """The ids of each text, and how many texts were cut to `limit` tokens.

        marks: adds what the model expects around a text, such as [CLS] and [SEP]. A cut keeps those.
        """
        with self._turn:
            if limit is not None:
                self.inner.enable_truncation(limit, direction=self._cuts_from)
            try:
                encodings = self.inner.encode_batch_fast(list(texts), add_special_tokens=marks)
            finally:
                self.inner.no_truncation()
        lengths = np.fromiter(map(len, encodings), np.int64, len(encodings))
        ids = np.fromiter(chain.from_iterable(x.ids for x in encodings), np.int32, lengths.sum())
        cut = sum(bool(encodings[place].overflowing) for place in np.flatnonzero(lengths == limit))
        return Flat(ids, lengths, False), cut

    def definition(self, limit: int) -> str:
        """The text of a `tokenizer.json` that cuts texts as `encode` does with this limit."""
        copy = tokenizers.Tokenizer.from_str(self.inner.to_str())
        copy.enable_truncation(limit, direction=self._cuts_from)
        return copy.to_str()

    def lower_casing(self) -> "Tokenizer":
        """One that first puts each text in lower case."""
        lowering = Tokenizer(self.inner.to_str(), Config("", {"truncation_side": self._cuts_from}), "")
        others = [] if self.inner.normalizer is None else [self.inner.normalizer]
        lowering.inner.normalizer = normalizers.Sequence([normalizers.Lowercase(), *others])
        return lowering


def warn_of_cuts(cut: int, count: int, limit: int) -> None:
    if cut:
        verb = "was" if cut == 1 else "were"
        warn(f"{cut:,} of {counted(count, 'text')} {verb} cut to the limit of {limit:,} tokens.")


def tokenizer_path(onnx_path: PathLike) -> Path:
    """Where a tokenizer is written beside a model's ONNX file."""
    path = Path(onnx_path)
    return path.parent / f"{path.name.removesuffix('.onnx')}-tokenizer.json"


def export_with_tokenizer(path: PathLike, export: Callable[[PathLike], str], definition: str) -> str:
    """`export` writes the ONNX file and says what it wrote. If it fails, an earlier tokenizer stays too."""
    require_writable(path)
    beside = tokenizer_path(path)
    with replacing(beside) as draft:
        draft.write_text(definition, "utf-8")
        return f"{export(path)}; and {beside}"


def from_vocabulary(repository: Repository, config: Config, settings: Config) -> str:
    """The text of a `tokenizer.json`, for an older model that has only its vocabulary's files."""
    kind = config.get("model_type")
    wanted = ("vocab.txt",) if kind in ("bert", "distilbert") else ("vocab.json", "merges.txt")
    paths = list(map(str, repository.files(*wanted))) if kind in ("bert", "distilbert", "gpt2", "roberta") else []
    if len(paths) < len(wanted):
        raise FileError(f"{repository.name} has no tokenizer.json. Save its tokenizer with Transformers to make one.")
    settings.require("tokenizer_class", *(x + end for x in _CLASSES for end in ("Tokenizer", "TokenizerFast")))
    try:
        if len(paths) == 1:
            return _word_pieces(paths[0], settings).to_str()
        return _byte_pairs(paths[0], paths[1], settings, kind).to_str()
    except Exception as error:
        raise FileError(f"{' or '.join(wanted)} of {repository.name} is damaged: {error}.") from None


def _word_pieces(vocabulary: str, settings: Config) -> implementations.BaseTokenizer:
    return implementations.BertWordPieceTokenizer(
        vocabulary,
        handle_chinese_chars=settings.get("tokenize_chinese_chars", True),
        strip_accents=settings.get("strip_accents"),
        lowercase=settings.get("do_lower_case", True),
    )


def _byte_pairs(vocabulary: str, merges: str, settings: Config, kind: str) -> implementations.BaseTokenizer:
    tokenizer = implementations.ByteLevelBPETokenizer(vocabulary, merges, settings.get("add_prefix_space", False))
    if kind == "gpt2":
        tokenizer.add_special_tokens(["<|endoftext|>"])
        return tokenizer
    tokenizer.add_special_tokens(["<s>", "<pad>", "</s>", "<unk>", tokenizers.AddedToken("<mask>", lstrip=True)])
    ids = tokenizer.get_vocab()
    tokenizer.post_processor = processors.RobertaProcessing(("</s>", ids["</s>"]), ("<s>", ids["<s>"]))
    return tokenizer
