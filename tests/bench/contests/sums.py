"""A contest that needs no framework: adding up a model's weights."""

import gc
import itertools
import threading

import safetensors.numpy

from hotloop.bench.contests.contest import Contest, Entrant, Way


def _total(setting):
    return sum(float(x.sum()) for x in safetensors.numpy.load_file(setting.folder / "model.safetensors").values())


def right(contest, setting):
    resets, library = itertools.count(), []

    def evidence(total):
        return total, next(resets), sum(each is library for each in gc.get_objects())

    yield Way("slow", lambda: threading.Event().wait(0.2))
    yield Way("fast", lambda: _total(setting), resets.__next__, evidence)


def wrong(contest, setting):
    yield Way("", lambda: (float("nan"), 6, 0))


def broken(contest, setting):
    raise RuntimeError("no luck")


class Sums(Contest):
    name, unit, amount = "sums", "weights", 100
    entrants = {  # noqa: RUF012
        "hotloop": Entrant(right, "as it is"),
        "wrong": Entrant(wrong, "wrongly"),
        "broken": Entrant(broken, "not at all"),
        "absent": Entrant(right, "with a library", ("no_such_library",)),
    }

    def describe(self):
        return {"work": "A sum"}

    def reference(self, setting):
        return _total(setting)

    def errors(self, evidence, reference):
        return {"difference": abs(evidence[0] - reference), "resets": evidence[1], "collectable": evidence[2]}

    def bounds(self, setting):
        return {"difference": 1e-3}
