"""`hotloop export`: any model file as ONNX."""

from pathlib import Path
from typing import Any

from hotloop.export.tables import export_estimator, export_trainer
from hotloop.export.translator import export_translator, translator_paths
from hotloop.loading import load
from hotloop.optim import SGD
from hotloop.storage.atomic import require_writable
from hotloop.storage.model_file import read_model
from hotloop.tables.perceptron import Perceptron
from hotloop.text.translator import Translator


def export(path: Path, out: Path) -> str:
    """Writes `out`, or for a translator three files named after it, and returns what was written in words."""
    require_writable(out, path)
    # A trainer's loss and rule may be its owner's code, which a file does not hold and its outputs do not need.
    stand_ins: dict[str, Any] = (
        {"loss": "squared_error", "optimizer": SGD()} if read_model(path).kind == "trainer" else {}
    )
    model = load(path, device="cpu", precision="fp32", **stand_ins)
    if isinstance(model, Translator):
        paths = translator_paths(out)
        for part in paths.values():
            require_writable(part, path)
        export_translator(model.fitted_, paths)
        return ", ".join(map(str, paths.values()))
    ends = export_estimator(model.fitted_, out) if isinstance(model, Perceptron) else export_trainer(model, out)
    return f"{out}: {ends}"
