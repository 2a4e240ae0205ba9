"""The synthetic data and the runs behind the files in `tests/storage/fixtures`.

A checkpoint resumes only on the data that it was made from, so nothing here may change, or depend on a generator.
"""

import numpy as np
import pandas as pd

import hotloop as hl

ESTIMATOR = {"hidden_layer_sizes": (8,), "max_iter": 6, "batch_size": 64, "dropout": 0.1, "random_state": 0}
TRANSLATOR = {"width": 16, "heads": 2, "layers": 1, "feed_forward": 16, "epochs": 30, "learning_rate": 0.02}
TRANSLATOR |= {"dropout": 0.05, "batch_tokens": 128, "vocab_size": 270, "random_state": 0}
_NUMBERS = {"eins": "one", "zwei": "two", "drei": "three", "vier": "four", "fünf": "five", "sechs": "six"}


def orders(rows=range(260)):
    """A frame with each type of column, a label and a number."""
    row = np.array(rows)
    size, city = 20 + row * 37 % 101 / 2, np.array(["Köln", "Oslo", "São Paulo", None])[row * 7 % 11 % 4]
    day = pd.Timestamp("2023-01-01") + pd.to_timedelta(row * 53 % 500, "D")
    frame = pd.DataFrame(
        {
            "id": row + 1,
            "size": size,
            "price": np.where(row % 9 == 0, np.nan, row * 17 % 89 / 4),
            "weight": [f"{number * 29 % 97 / 8:.3f}" for number in row],
            "city": city,
            "member": row % 3 == 0,
            "day": day,
            "sent": (day + pd.to_timedelta(row * 131 % 4000, "min")).strftime("%d/%m/%Y %H:%M"),
            "shop": "main",
        }
    )
    spend = size + 15 * (city == "Oslo") + row * 13 % 7
    return frame, np.where(spend > 52, "yes", "no"), spend


def number_words():
    """Training pairs and validation pairs."""
    sources = [f"{first} {second}" for first in _NUMBERS for second in _NUMBERS]
    targets = [" ".join(_NUMBERS[word] for word in source.split()) for source in sources]
    return (sources * 3, targets * 3), (sources[::5], targets[::5])


class Pause:
    """A user's `on_epoch` with a state. It stops the run after epoch `last`."""

    def __init__(self, last=None):
        self.last, self.seen = last, 0

    def __call__(self, epoch):
        self.seen += 1
        return epoch.epoch == self.last

    def state_dict(self):
        return {"seen": self.seen}

    def load_state_dict(self, state):
        self.seen = state["seen"]


def classifier_run(**options):
    X, label, _ = orders()
    return hl.MLPClassifier(**ESTIMATOR).fit(X, label, **options)


def translator_run(**options):
    training, validation = number_words()
    return hl.Translator(**TRANSLATOR).fit(*training, validation=validation, **options)


def shipments(rows=range(260)):
    """The same for format 2, with a column for each thing that it stores and format 1 did not."""
    frame, label, spend = orders(rows)
    row = np.array(rows)
    frame = frame.assign(
        mass=[f"{number * 29 % 9 + 1}.{number * 37 % 1000:03}" + ",5" * int(number < 99) for number in row],
        depth=np.where(row % 6 == 0, -9999, row * 11 % 47 / 4),
        transit=[f"{number * 7 % 40}:{number % 60:02}" for number in row],
        zip=np.array(["007", "07", "120"])[row % 3],
        region=np.array(["NA", " EU", "EU", None])[row * 3 % 13 % 4],
        built=[f"{number % 28 + 1}/{number % 12 + 1}/{(45 + number * 7 % 60) % 100:02}" for number in row],
        loaded=(frame.day + pd.to_timedelta(row * 97 % 1440, "min")).dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"),
    )
    return frame.set_axis(range(2001, 2001 + frame.shape[1]), axis=1), label, spend


def shipments_run(**options):
    X, label, _ = shipments()
    return hl.MLPClassifier(**ESTIMATOR).fit(X, label, **options)
