"""What a contest is: one job, the engines that can do it, and how their results are checked."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any, ClassVar

from hotloop.bench.engines.engine import UnavailableError


@dataclass(frozen=True)
class Setting:
    """folder: the pretrained model's, in the format of Transformers, if the contest has one.

    quick: the run only shows that everything works, so an engine may skip slow compilation and try fewer ways.
    """

    folder: Path
    device: str
    precision: str
    quick: bool

    def torch_device(self) -> str:
        """For a peer, which must not fall back on the CPU."""
        import torch

        if self.device == "cuda" and not torch.cuda.is_available():
            raise UnavailableError("this build of PyTorch cannot use the GPU")
        return self.device


@dataclass(frozen=True)
class Way:
    """One way in which an engine does the job, such as with one batch size.

    run: does the whole job, and returns once the device has finished. Only this is timed.
    reset: comes before each run, and undoes the last.
    evidence: from what the last timed run returned, what `Contest.errors` gets. It must be fit to pickle.
    """

    label: str
    run: Callable[[], Any]
    reset: Callable[[], object] = lambda: None
    evidence: Callable[[Any], Any] = lambda result: result


@dataclass(frozen=True)
class Entrant:
    """An engine in a contest.

    ways: is called with the contest and the setting, in the engine's own process, so it imports its library itself.
        Each way is tried, and the fastest is timed. A way may be run again after later ones were made.
    settings: how it runs, in words for the result file.
    modules: those that it needs.
    """

    ways: Callable[[Any, Setting], Iterable[Way]]
    settings: str
    modules: tuple[str, ...] = ()

    def absence(self) -> str | None:
        lacking = [name for name in self.modules if find_spec(name) is None]
        return f"{lacking[0]} is not installed" if lacking else None


class Contest(ABC):
    """A job with its data. It is pickled to each process.

    unit: what `amount` counts, such as "texts".
    entrants: by name. One is "hotloop".
    """

    name: ClassVar[str]
    unit: ClassVar[str]
    entrants: ClassVar[Mapping[str, Entrant]]

    @property
    @abstractmethod
    def amount(self) -> int:
        """The work in one run."""

    @abstractmethod
    def describe(self) -> dict[str, Any]:
        """Facts for the result file. `work` says in a few words what a run does, and on what data."""

    @abstractmethod
    def reference(self, setting: Setting) -> Any:
        """What the job should give, from a process that is not timed. It shares no code with hotloop's engine."""

    @abstractmethod
    def errors(self, evidence: Any, reference: Any) -> dict[str, float]:
        """By name, how far an engine's timed run is from the reference."""

    @abstractmethod
    def bounds(self, setting: Setting) -> dict[str, float]:
        """The largest of each error that counts as the same work."""
