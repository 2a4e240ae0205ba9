"""How a run is made, checked before anything starts."""

import os
import shlex
import sys
import warnings
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from hotloop.backends import DEVICES
from hotloop.backends.cuda import discovery
from hotloop.bench.engines.engine import ENGINES, EngineEntry
from hotloop.bench.machine import cores
from hotloop.errors import DeviceError, InputError, require_choice, require_integer, require_number

_FILE_FLAGS = ("--train", "--validation", "--test", "--data")


@dataclass(frozen=True)
class Options:
    """jobs: processes that compile at once. timeout: seconds without progress after which a process counts as hung.

    strict: also measures each cell's outputs against hotloop's in `fp32-strict`.
    """

    engines: Sequence[EngineEntry]
    precisions: Sequence[str]
    device: str
    folder: Path
    jobs: int = field(default_factory=cores)
    timeout: float = 600
    quick: bool = False
    strict: bool = False
    command: str = ""

    def __post_init__(self) -> None:
        require_integer("--jobs", self.jobs)
        require_number("--timeout", self.timeout, positive=True)


def from_flags(
    engines: str, precision: str, device: str, quick: bool, out: Path, jobs: int | None, timeout: float
) -> Options:
    device = chosen_device(device)
    precisions = chosen_precisions(precision, device)
    command = typed_command(sys.argv[1:])
    jobs = cores() if jobs is None else jobs
    return Options(chosen_engines(engines), precisions, device, out, jobs, timeout, quick, command=command)


def typed_command(arguments: Sequence[str]) -> str:
    """As it was typed, less the folders of the results and of the data, which mean nothing on another machine."""
    words = [part for word in arguments for part in (word.split("=", 1) if word.startswith("--") else [word])]
    kept = [
        Path(word).name if flag in _FILE_FLAGS or (flag == "--pretrained" and os.path.isdir(word)) else word
        for flag, word in zip(["", *words], words, strict=False)
        if "--out" not in (flag, word)
    ]
    return shlex.join(["hotloop", *kept])


def listed(flag: str, text: str, choices: Collection[str]) -> list[str]:
    """The names between the commas, each once."""
    names = list(dict.fromkeys(name.strip() for name in text.split(",")))
    for name in names:
        require_choice(f"Each of {flag}", name, choices)
    return names


def chosen_engines(text: str) -> list[EngineEntry]:
    names = ENGINES if text == "all" else listed("--engines", text, ENGINES)
    return [entry for name, entry in ENGINES.items() if name in names]


def chosen_device(device: str) -> str:
    require_choice("--device", device, DEVICES)
    if device == "auto":
        device = os.environ.get("HOTLOOP_DEVICE") or "auto"
        require_choice("HOTLOOP_DEVICE", device, DEVICES)
    if device == "cpu" or (device == "auto" and not discovery.gpu_is_present()):
        return "cpu"
    try:
        discovery.require_gpu()
    except DeviceError as error:
        if device == "cuda":
            raise
        warnings.warn(f"{error} Running on the CPU.", stacklevel=2)
        return "cpu"
    return "cuda"


def chosen_precisions(precision: str, device: str) -> list[str]:
    """A CPU has only fp32, which is then all that "both" and "auto" mean."""
    require_choice("--precision", precision, ("bf16", "fp32", "both", "auto"))
    if device == "cuda":
        return {"both": ["bf16", "fp32"], "auto": ["bf16"]}.get(precision, [precision])
    if precision == "bf16":
        raise InputError("--precision bf16 needs a GPU. Use fp32 on the CPU.")
    return ["fp32"]
