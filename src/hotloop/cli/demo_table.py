"""`hotloop demo`: the HIGGS classifier's network on synthetic rows of the same shape."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotloop import nn
from hotloop.engine.trainer import Trainer
from hotloop.scoring.classes import Classes

_COLUMNS = 28
_TEST_ROWS = 10_000
_EPOCHS = 3
_ROWS_AND_BATCH = {"cpu": (40_000, 500), "cuda": (2_100_000, 7_000)}


def synthetic_rows(count: int) -> tuple[NDArray[np.float32], NDArray[np.int32], NDArray[np.float32]]:
    """Features, noisy labels that no linear model can predict, and the true logits that the labels were drawn from."""
    generator = np.random.default_rng(0)
    X = generator.standard_normal((count, _COLUMNS), np.float32)
    hidden = X @ generator.standard_normal((_COLUMNS, 6), np.float32) / _COLUMNS**0.5
    logits = hidden[:, 0] * hidden[:, 1] + hidden[:, 2] * hidden[:, 3] + np.abs(hidden[:, 4]) - np.abs(hidden[:, 5])
    return X, (logits > generator.logistic(size=count)).astype(np.int32), logits[:, None]


def run_demo(device: str, precision: str, say: Callable[[str], None]) -> dict[str, Any]:
    network = nn.Sequential(nn.Dense(1024, "relu"), nn.Dense(1024, "relu"), nn.Dense(1))
    trainer = Trainer(network, "binary_cross_entropy", seed=0, device=device, precision=precision)
    rows, trainer.batch_size = _ROWS_AND_BATCH[trainer.device]
    say(f"training a {_COLUMNS}-1024-1024-1 network on {rows:,} synthetic rows in the shape of HIGGS")
    X, y, logits = synthetic_rows(rows + _TEST_ROWS)
    epochs = trainer.fit(X[:rows], y[:rows], _EPOCHS, verbose=True)
    classes = Classes(np.array([0, 1]))
    return {
        "device": trainer.device,
        "precision": trainer.precision,
        "batch_size": trainer.batch_size,
        "rate": epochs[-1].rate,
        "test": classes.metrics([trainer.predict(X[rows:])], y[rows:]),
        "ceiling": classes.metrics([logits[rows:]], y[rows:]),
    }
