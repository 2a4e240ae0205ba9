"""Times a training step of examples/recommender.py with catalogs of several sizes.

The data is synthetic. Item ids are drawn evenly from the whole catalog, which is the worst case for the caches. The
sizes take turns, and each one's first fit, which compiles, is not counted.
"""

import argparse
import runpy
import statistics
from pathlib import Path
from typing import Any

import numpy as np

import hotloop as hl

Recommender = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "recommender.py"))["Recommender"]
USERS = 100_000


def synthetic_rows(count: int, items: int) -> tuple[dict[str, Any], Any]:
    generator = np.random.default_rng(0)
    user, item = (generator.integers(0, size, count, np.int32) for size in (USERS, items))
    features = generator.standard_normal((count, 8), np.float32)
    return {"user": user, "item": item, "features": features}, features[:, 0] * features[:, 1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--items", type=int, nargs="+", default=[100_000, 10_000_000])
    parser.add_argument("--width", type=int, default=32)
    parser.add_argument("--batch-size", type=int, default=4096)
    parser.add_argument("--steps", type=int, default=256, help="in each timed epoch")
    parser.add_argument("--rounds", type=int, default=7, help="the timed epochs of each size")
    parser.add_argument("--average", type=float, help="also keep a moving average of the weights, with this decay")
    options = parser.parse_args()

    settings = {"batch_size": options.batch_size, "average": options.average, "device": options.device, "seed": 0}
    runs = {}
    for items in options.items:
        trainer = hl.Trainer(Recommender(USERS, items, options.width), "squared_error", hl.optim.AdamW(), **settings)
        runs[items] = trainer, synthetic_rows(options.steps * options.batch_size, items)
        trainer.fit(*runs[items][1])

    microseconds: dict[int, list[float]] = {items: [] for items in runs}
    for _ in range(options.rounds):
        for items, (trainer, data) in runs.items():
            (epoch,) = trainer.fit(*data)
            microseconds[items].append(1e6 * epoch.seconds / options.steps)

    print(f"{trainer.device} in {trainer.precision}, batches of {options.batch_size:,}, rows of {options.width}")
    first = statistics.median(microseconds[options.items[0]])
    for items, times in microseconds.items():
        median, spread = statistics.median(times), f"{min(times):,.1f} to {max(times):,.1f}"
        print(f"{items:>12,} items: {median:,.1f} microseconds a step ({spread}), {median / first:.2f} times the first")


if __name__ == "__main__":
    main()
