"""Compiles kernels ahead of time, in parallel, through the disk cache. It needs no GPU."""

import base64
import json
import os
from collections import deque
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from importlib import metadata

from hotloop.backends.cuda.launches import Kernel
from hotloop.backends.cuda.toolchain import cache as disk
from hotloop.backends.cuda.toolchain.worker_pool import WorkerPool

_MOST_WORKERS = 16
_POOL = WorkerPool()


@dataclass(frozen=True)
class Binary:
    image: bytes = b""
    threads: int = 0
    shared: int = 0
    error: str = ""


@cache
def triton_version() -> str:
    return metadata.version("triton")


def start_compilers_if_cold() -> None:
    """With an empty cache all of them will be needed, so they load while the GPU opens and the model is traced."""
    if disk.is_empty():
        _POOL.start(_most_workers())


def _most_workers() -> int:
    return min(len(os.sched_getaffinity(0)), _MOST_WORKERS)


def compile_kernels(kernels: Iterable[Kernel], architecture: int) -> dict[Kernel, Binary]:
    answers = {kernel: disk.fetch(kernel.key, architecture, triton_version()) for kernel in set(kernels)}
    queue = deque(
        sorted((x for x, answer in answers.items() if answer is None), key=lambda x: -x.warps * len(x.source))
    )

    def work() -> None:
        for kernel in _drain(queue):
            answer = answers[kernel] = _POOL.ask(_request(kernel, architecture))
            if "image" in json.loads(answer):
                disk.keep(answer, kernel.key, architecture, triton_version())

    if queue:
        count = min(len(queue), _most_workers())
        with ThreadPoolExecutor(count) as pool:
            try:
                for future in [pool.submit(work) for _ in range(count)]:
                    future.result()
            finally:
                queue.clear()  # so that Ctrl-C waits for no more kernels
    return {kernel: _binary(answer) for kernel, answer in answers.items() if answer}


def _drain(queue: deque[Kernel]) -> Iterable[Kernel]:
    while True:
        try:
            yield queue.popleft()
        except IndexError:
            return


def _request(kernel: Kernel, architecture: int) -> bytes:
    names = ("module", "name", "arguments", "constants", "warps", "stages")
    return json.dumps({name: getattr(kernel, name) for name in names} | {"architecture": architecture}).encode() + b"\n"


def _binary(answer: bytes) -> Binary:
    fields = json.loads(answer)
    return Binary(**fields | {"image": base64.b64decode(fields.get("image", ""))})
