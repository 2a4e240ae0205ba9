"""A language model as ONNX, with its tokenizer's file beside it."""

from hotloop.storage.atomic import PathLike, replacing, require_writable
from hotloop.text.language.fitted import Fitted
from hotloop.text.pretrained.tokenizer import tokenizer_path


def export_language_model(fitted: Fitted, path: PathLike) -> str:
    """The file gives each token the logits of the next. Returns what was written, in words."""
    require_writable(path)
    beside = tokenizer_path(path)
    with replacing(beside) as tokenizer:
        tokenizer.write_text(fitted.model.tokenizer.inner.to_str(), "utf-8")
        return f"{fitted.trainer.export(path)}; and {beside}"
