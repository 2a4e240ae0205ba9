"""Small training runs that come out the same in any process, and ways to start such processes."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import hotloop as hl
from hotloop import nn, ops
from hotloop.ops.batch import live_rows
from hotloop.ops.tensor import row_index
from tests.support.models import TwoTables, small_data, small_network, tagged_tokens
from tests.support.named import Shop, Tagger

ROOT = Path(__file__).parents[2]


def dense(dropout=0.0, **options):
    """A trainer and the arguments of its `fit`: 101 rows in batches of 16, so that the last has 5."""
    optimizer = hl.optim.Adam(0.01, schedule="cosine", clip_norm=1.0)
    trainer = hl.Trainer(small_network(dropout=dropout), optimizer=optimizer, **{"batch_size": 16, "seed": 0} | options)
    X, y = small_data(101)
    return trainer, {"X": X, "y": y, "sample_weight": 1 + np.arange(101) % 3}


def grouped(**options):
    """As `dense`, with every option of the update."""
    groups = {"2.bias": hl.optim.SGD(0.05, momentum=0.5)}
    optimizer = hl.optim.Muon(0.01, schedule="cosine", clip_norm=1.0, groups=groups)
    options = {"batch_size": 8, "seed": 0, "frozen": "0.bias", "accumulate": np.int64(3), "average": 0.8} | options
    return hl.Trainer(small_network(), optimizer=optimizer, **options), dense()[1]


def pack(**options):
    """Members with their own rates, rows and best epochs."""
    optimizers = [hl.optim.AdamW(rate, clip_norm=1.0) for rate in (0.01, 0.2)]
    splits = [(range(10, 45), range(10)), (range(20), range(20, 27))]
    trainer = hl.Trainer(small_network(), optimizer=optimizers, members=2, **{"batch_size": 8, "seed": 0} | options)
    return trainer, dense()[1] | {"splits": splits}


def sparse(**options):
    """The same for sparse tables, with all that must keep track of their rows."""
    optimizer = hl.optim.AdamW(0.1, clip_norm=0.5)
    options = {"batch_size": 4, "seed": 0, "average": 0.7} | options
    X, y = tagged_tokens()
    return hl.Trainer(TwoTables(), optimizer=optimizer, **options), {"X": X, "y": y}


def transformer(dropout=0.0, even=False, **options):
    """The same for 25 pairs of sequences. In batches of 8, the last has one pair, and leaves other ranks with none."""
    generator = np.random.default_rng(0)
    lengths = np.full((2, 25), 4) if even else generator.integers(1, 12, (2, 25))
    sources, targets = ([generator.integers(0, 11, length) for length in side] for side in lengths)
    if even:
        sources, targets = np.array(sources), np.array(targets)
    model = nn.Transformer(vocab_size=11, width=16, heads=2, layers=1, feed_forward=16, dropout=dropout)
    optimizer = hl.optim.SGD(0.1, momentum=0.9, schedule="linear")
    trainer = hl.Trainer(model, "cross_entropy", optimizer, **{"batch_size": 8, "seed": 0} | options)
    return trainer, {"X": (sources, targets), "y": [(target + 1) % 11 for target in targets]}


def adapted(**options):
    """The same for LoRA around a decoder of the newer parts. All of the decoder is frozen, under decay and clipping."""
    attention = nn.Attention(2, causal=True, kv_heads=1, rotary=nn.Rotary(), window=5)
    model = nn.LoRA(nn.Decoder(11, 8, 1, nn.Block(attention, nn.SwiGLU(8))), rank=2)
    optimizer = hl.optim.AdamW(0.01, epsilon=0.01, weight_decay=0.5, clip_norm=0.5)
    _, data = transformer()
    trainer = hl.Trainer(model, "cross_entropy", optimizer, **{"batch_size": 8, "seed": 0} | options)
    return trainer, {"X": data["X"][1:], "y": data["y"]}


class Pooled(nn.Layer):
    """A convolution, pooled and scaled to a length of 1. That makes NaN of a row of zeros."""

    def __init__(self, noise):
        self.noise = noise

    def forward(self, scope, tokens):
        x = scope.apply("convolution", nn.CausalConv(6), scope.apply("table", nn.Lookup(11, 4), tokens), tokens)
        x = ops.pool(x + self.noise * scope.noise(x), tokens)
        return x / ops.sqrt(ops.row_sum(x * x))


def pooled(noise=0.0, **options):
    """The same for that model, with a class for each sequence."""
    made, data = transformer()
    trainer = hl.Trainer(Pooled(noise), "cross_entropy", made.optimizer, **{"batch_size": 8, "seed": 0} | options)
    return trainer, {"X": data["X"][:1], "y": np.arange(25) % 6}


def shop(**options):
    """The same for 101 examples with named rows, named outputs and ignored labels."""
    return _named(Shop(), Shop.data(101), {"batch_size": 16} | options)


def tagger(even=False, **options):
    """As `shop`, for 25 examples with sequences too."""
    return _named(Tagger(), Tagger.data(25, even=even), {"batch_size": 8} | options)


class LiveCounts(nn.Layer):
    """The mean of each output is 1 if the model is told the right number of live rows, however they are divided."""

    def forward(self, scope, **inputs):
        one = scope.parameter("one", (1,), 1.0)
        rows = {name: getattr(x, "values", x).rows for name, x in inputs.items()}
        return {name: one + (2 * row_index(x) + 1 - live_rows(x)) for name, x in rows.items()}


def live_counts(of, even=False, **options):
    """A trainer of `LiveCounts` for the inputs of another model."""
    X = (of.data(25, even=True) if even else of.data(25))["X"]
    options = {"batch_size": 8, "seed": 0} | options
    return hl.Trainer(LiveCounts(), dict.fromkeys(X, "mean"), hl.optim.SGD(1e-20), **options), {"X": X}


def _named(model, data, options):
    optimizer = hl.optim.SGD(0.1, momentum=0.9, schedule="linear")
    return hl.Trainer(model, optimizer=optimizer, **model.options | {"seed": 0} | options), data


def outcome(trainer, history):
    return trainer.parameters() | {"losses": np.array([epoch.loss for epoch in history])}


def python(*arguments, ranks=None, stdin=subprocess.DEVNULL, **options):
    """Runs Python to its end, under `mpirun` if `ranks` is given. The time limit only turns a hang into a failure."""
    command = [sys.executable, *map(str, arguments)]
    if ranks:
        pytest.importorskip("mpi4py")
        mpirun = shutil.which("mpirun", path=os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]))
        if mpirun is None:
            pytest.skip("needs mpirun")
        command = [mpirun, "-n", str(ranks), *command]
    paths = [str(ROOT), str(Path(hl.__file__).parents[1]), *filter(None, [os.environ.get("PYTHONPATH")])]
    settings = {
        "PYTHONPATH": os.pathsep.join(paths),
        "OMPI_ALLOW_RUN_AS_ROOT": "1",
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    }
    settings["OMPI_MCA_rmaps_base_oversubscribe"] = "1"
    pipes = {"stdin": stdin, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, env=os.environ | settings, text=True, **pipes, **options) as process:
        try:
            out, err = process.communicate(timeout=240)
        except subprocess.TimeoutExpired:
            process.terminate()  # mpirun passes this on to the ranks
            raise
    return subprocess.CompletedProcess(command, process.returncode, out, err)
