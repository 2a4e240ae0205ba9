"""What every run shares: its result file, its scratch folder, its progress lines and its end on Ctrl-C."""

import signal
import tempfile
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any, Self

from hotloop.bench import results
from hotloop.bench.options import Options
from hotloop.bench.workloads.catalog import Workload
from hotloop.bench.workloads.networks import parameter_count
from hotloop.messages import show
from hotloop.storage.temporary import ENDING_SIGNALS


class Recording(ABC):
    """A run and its file. Ctrl-C, or SIGTERM, ends it early and leaves the file with what was measured."""

    def __init__(self, workloads: Sequence[Workload], options: Options) -> None:
        self._workloads, self._options = workloads, options
        self._began = time.monotonic()
        self.result, self.path = results.begin(options.folder, options.command, options.device, options.quick)
        self.result["workloads"] = {workload.name: describe(workload) for workload in workloads}
        self.interrupted = False

    @property
    @abstractmethod
    def succeeded(self) -> bool: ...

    @abstractmethod
    def execute(self) -> Self: ...

    @contextmanager
    def _scratch(self) -> Iterator[Path]:
        heeded = [number for number in ENDING_SIGNALS if signal.getsignal(number) != signal.SIG_IGN]
        previous = {number: signal.signal(number, signal.default_int_handler) for number in heeded}
        try:
            self._save()
            with tempfile.TemporaryDirectory(prefix="hotloop-bench-", ignore_cleanup_errors=True) as scratch:
                yield Path(scratch)
        except KeyboardInterrupt:
            self.interrupted = True
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)
            self._save()

    def _save(self) -> None:
        self.result["seconds"] = time.monotonic() - self._began
        results.write(self.result, self.path)

    def _say(self, line: str, detail: str = "") -> None:
        indented = "".join(f"\n        {part}" for part in detail.splitlines())
        show(f"{time.monotonic() - self._began:5.0f} s  {line}{indented}")


def describe(workload: Workload) -> dict[str, Any]:
    """A workload as a result file has it."""
    return asdict(workload) | {
        "model": str(workload.network),
        "parameters": parameter_count(workload.network),
        "tokens_per_sample": workload.tokens,
        "operations_per_sample": workload.network.operations(workload.training),
    }
