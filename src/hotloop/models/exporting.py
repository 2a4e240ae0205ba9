"""`hotloop export`: any model file as ONNX."""

from pathlib import Path

from hotloop.models.loading import load
from hotloop.models.perceptron import Perceptron
from hotloop.models.table_export import export_estimator, export_trainer
from hotloop.storage.atomic import require_writable


def export(path: Path, out: Path) -> str:
    """Writes `out`, and returns its inputs and outputs in words."""
    require_writable(out, path)
    model = load(path, device="cpu", precision="fp32")
    if isinstance(model, Perceptron):
        return export_estimator(model._model(), out)
    return export_trainer(model, out)
