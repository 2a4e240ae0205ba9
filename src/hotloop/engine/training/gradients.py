"""One batch's loss and gradients, from the training step's own kernels and with no update."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotloop.engine.feeds.examples import Examples
from hotloop.engine.training.loop import Loop
from hotloop.errors import InputError


def batch_gradients(loop: Loop, examples: Examples) -> tuple[Any, dict[str, NDArray[np.float32]]]:
    """The mean loss, and its gradient for each parameter. Those that are not trained get zeros."""
    if examples.start_epoch(None) > 1:
        raise InputError(
            f"gradients takes one batch of at most {examples.capacity:,} {examples.unit}, got {examples.count:,}."
        )
    step = loop.prepare(examples, epochs=1)
    with loop.unaveraged():
        step.run_gradient(examples.tables)
    loss = step.take_loss() / examples.targets
    store = loop.network.store
    summed_over = examples.targets if loop.update.cadence.accumulate > 1 else 1
    gradients = {name: np.zeros(shape, np.float32) for name, shape in store.shapes("parameter").items()}
    gradients |= {name: x / np.float32(summed_over) for name, x in step.read_gradients().items()}
    step.clear()
    return loss, gradients
