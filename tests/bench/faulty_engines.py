"""Engines that go wrong in a child process, each in its own way."""

import os
import subprocess
import sys
import time
from pathlib import Path

from hotloop.bench.engines.engine import EngineEntry, UnavailableError
from hotloop.bench.engines.native import Hotloop


def entry(name):
    return EngineEntry(name, f"{__name__}:{name}")


class Raises(Hotloop):
    def start(self, weights, seed):
        raise RuntimeError(f"no kernel in {__file__}")


class Dies(Hotloop):
    def start(self, weights, seed):
        os._exit(7)


class Unavailable(Hotloop):
    def start(self, weights, seed):
        raise UnavailableError("it has no such device")


class NeverUpdates(Hotloop):
    def start(self, weights, seed):
        super().start(weights, seed)
        self.trainer.learning_rate = 1e-30


class FitsATenth(Hotloop):
    def fit(self, samples, epochs, after_epoch):
        super().fit(samples // 10, epochs, after_epoch)


class ShowsItsCaches(Hotloop):
    def start(self, weights, seed):
        folders = [Path(os.environ[name]) for name in ("HOTLOOP_CACHE", "TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR")]
        raise UnavailableError(f"{sum(folder.exists() for folder in folders)} caches were there")


class Hangs(Hotloop):
    """Starts a process of its own, as a compiler would, and leaves both process numbers in the file HANGING."""

    def start(self, weights, seed):
        child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
        if path := os.environ.get("HANGING"):
            Path(f"{path}.partial").write_text(f"{os.getpid()} {child.pid}")
            os.replace(f"{path}.partial", path)
        time.sleep(600)
