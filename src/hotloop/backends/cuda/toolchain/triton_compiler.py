"""Compiles kernels ahead of time, in parallel, through the disk cache. It needs no GPU."""

import base64
import json
import os
from collections.abc import Iterable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from functools import cache, partial
from importlib import metadata

from hotloop.backends import cache as disk
from hotloop.backends.cuda.launches import Kernel
from hotloop.backends.cuda.target import Card
from hotloop.backends.cuda.toolchain.backlog import Backlog
from hotloop.backends.cuda.toolchain.worker_pool import WorkerPool

_MOST_WORKERS = 16
_TENSOR_MEMORY_COLUMNS = 512  # of a multiprocessor, on the Blackwell cards that have any
ASSEMBLER_VARIABLES = ("TRITON_PTXAS_PATH", "TRITON_PTXAS_BLACKWELL_PATH")  # with which a user chooses Triton's ptxas


@dataclass(frozen=True)
class Binary:
    image: bytes = b""
    threads: int = 0
    shared: int = 0  # bytes
    tensor_memory: int = 0  # columns
    boxes: Sequence[tuple[list[int], int]] = ()  # for each tiled argument, what one copy moves, and its swizzle
    error: str = ""

    def obstacle(self, card: Card) -> str:
        """Why it cannot run on a card, or nothing if it can."""
        if self.shared > card.shared_memory:
            return f"needs {self.shared:,} bytes of shared memory, and the card has {card.shared_memory:,}"
        if self.tensor_memory > _TENSOR_MEMORY_COLUMNS:
            return f"needs {self.tensor_memory} columns of tensor memory, and the card has {_TENSOR_MEMORY_COLUMNS}"
        return self.error


@cache
def triton_version() -> str:
    return metadata.version("triton")


def assembler_for(driver: int) -> str:
    """A driver loads machine code only from an assembler of its own major version of CUDA, or an earlier one."""
    return "cuda12" if driver < 13000 else "default"


@cache
def _pool(assembler: str) -> WorkerPool:
    return WorkerPool(assembler)


@cache
def _backlog() -> Backlog:
    return Backlog(_most_workers())


def start_compilers_if_cold(driver: int) -> None:
    """With an empty cache all of them will be needed, so they load while the GPU opens and the model is traced."""
    if disk.is_empty():
        _pool(assembler_for(driver)).start(_most_workers())


def _most_workers() -> int:
    return min(len(os.sched_getaffinity(0)), _MOST_WORKERS)


def compile_kernels(kernels: Iterable[Kernel], card: Card, later: Iterable[Kernel] = ()) -> dict[Kernel, Binary]:
    """later: read only if there is a wait, and during it. They then compile while the caller goes on."""
    assembler = assembler_for(card.driver)
    workers, backlog = _pool(assembler), _backlog()
    toolchain = card.architecture, triton_version(), assembler, *map(os.environ.get, ASSEMBLER_VARIABLES)

    def compile_one(kernel: Kernel) -> bytes:
        if answer := disk.fetch(kernel.key, toolchain):  # made while this one waited
            return answer
        answer = workers.ask(_request(kernel, card.architecture))
        if "image" in json.loads(answer):
            disk.keep(answer, kernel.key, toolchain)
        return answer

    def start(kernel: Kernel) -> Future[bytes]:
        return backlog.start((kernel, toolchain), partial(compile_one, kernel))

    answers = {kernel: disk.fetch(kernel.key, toolchain) for kernel in set(kernels)}
    missing = sorted((x for x, answer in answers.items() if answer is None), key=lambda x: -x.warps * len(x.source))
    with backlog.dropped_by_ctrl_c():
        futures = {kernel: start(kernel) for kernel in missing}
        for kernel in later if missing else ():
            if disk.fetch(kernel.key, toolchain) is None:
                start(kernel)
        answers |= {kernel: future.result() for kernel, future in futures.items()}
    return {kernel: _binary(answer) for kernel, answer in answers.items() if answer}


def _request(kernel: Kernel, architecture: int) -> bytes:
    names = ("module", "name", "arguments", "constants", "warps", "stages")
    return json.dumps({name: getattr(kernel, name) for name in names} | {"architecture": architecture}).encode() + b"\n"


def _binary(answer: bytes) -> Binary:
    fields = json.loads(answer)
    return Binary(**fields | {"image": base64.b64decode(fields.get("image", ""))})
