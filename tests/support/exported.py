"""Running a Trainer's ONNX file on the X that `predict` takes."""

import numpy as np
import onnxruntime

import hotloop as hl
from tests.support.bounds import BOUNDS, assert_close


def session_of(trainer, folder, **options):
    trainer.export(folder / "model.onnx", **options)
    return onnxruntime.InferenceSession(folder / "model.onnx")


def feed(session, X, spare=2):
    """Sequences get `spare` more places than the longest needs, and padding that would show in any result."""
    inputs = session.get_inputs()
    if not isinstance(X, dict):
        X = dict(zip((x.name for x in inputs), X, strict=False)) if isinstance(X, tuple) else {"X": X}
    arrays = {}
    for given in inputs:
        dtype, padding = (np.int64, -(10**6)) if "int" in given.type else (np.float32, np.nan)
        if given.name not in X:
            arrays[given.name] = np.array(list(map(len, X[given.name.removesuffix("_lengths")])), np.int64)
        elif any(str(axis).endswith("_length") for axis in given.shape):
            sequences, columns = X[given.name], given.shape[2:]
            longest = max(map(len, sequences), default=0)
            arrays[given.name] = np.full((len(sequences), longest + spare, *columns), padding, dtype)
            for row, sequence in zip(arrays[given.name], sequences, strict=True):
                row[: len(sequence)] = np.reshape(sequence, (len(sequence), *columns))
        else:
            arrays[given.name] = np.asarray(X[given.name], dtype).reshape(-1, *given.shape[1:])
    return arrays


def assert_predicts(session, trainer, X, spare=2):
    """Each output of the file is what `predict` gives, with zeros in its padding."""
    for given, actual in zip(session.get_outputs(), session.run(None, feed(session, X, spare)), strict=True):
        expected = trainer.predict(X, output=None if given.name == "outputs" else given.name.removesuffix("_"))
        if actual.ndim == 3:
            assert actual.shape[1] == max(map(len, expected)) + spare
            expected = np.stack([np.pad(x, ((0, actual.shape[1] - len(x)), (0, 0))) for x in expected])
        assert_close({given.name: actual}, {given.name: expected}, BOUNDS["ieee"]["model"])


def assert_exports(trainer, X, folder, **options):
    """Wherever it was trained, its file predicts as it does on a CPU."""
    trainer.save(folder / "model")
    on_cpu = hl.load(folder / "model", device="cpu", precision="fp32", model=trainer.model)
    assert_predicts(session_of(trainer, folder, **options), on_cpu, X)
