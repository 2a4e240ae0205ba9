"""Compiles kernels ahead of time, in parallel, through the disk cache. It needs no GPU.

The work is done in other processes: they share no interpreter lock, a compiler crash costs one candidate and not the
run, and the user's own Triton settings are left alone.
"""

import base64
import json
import os
import subprocess
import sys
import tempfile
from collections import deque
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from pathlib import Path

from hotloop.backends.cuda import cache as disk
from hotloop.backends.cuda.launches import Kernel

_MOST_WORKERS = 16


@dataclass(frozen=True)
class Binary:
    image: bytes = b""
    threads: int = 0
    shared: int = 0
    error: str = ""


@cache
def triton_version() -> str:
    return metadata.version("triton")


def compile_kernels(kernels: Iterable[Kernel], architecture: int) -> dict[Kernel, Binary]:
    answers = {kernel: disk.fetch(kernel.key, architecture, triton_version()) for kernel in set(kernels)}
    queue = deque(sorted((x for x, answer in answers.items() if answer is None), key=lambda x: -len(x.source)))

    def work() -> None:
        while queue:  # a new process after each crash
            with tempfile.TemporaryDirectory() as scratch, _start_worker(scratch) as worker:
                assert worker.stdin and worker.stdout
                for kernel in _drain(queue):
                    worker.stdin.write(_request(kernel, architecture))
                    worker.stdin.flush()
                    answer = answers[kernel] = worker.stdout.readline()
                    if not answer:
                        log = Path(scratch, "log").read_text(errors="replace")
                        answers[kernel] = json.dumps({"error": f"Triton's compiler died. {log[-2000:]}"}).encode()
                        break
                    if "image" in json.loads(answer):
                        disk.keep(answer, kernel.key, architecture, triton_version())

    if queue:
        count = min(len(queue), len(os.sched_getaffinity(0)), _MOST_WORKERS)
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


def _start_worker(scratch: str) -> subprocess.Popen[bytes]:
    settings = {
        "TRITON_CACHE_DIR": scratch,
        "TRITON_INTERPRET": "0",
        "PYTHONPATH": os.pathsep.join(filter(None, sys.path)),
    }
    command = [sys.executable, "-P", str(Path(__file__).with_name("triton_worker.py"))]
    with open(Path(scratch, "log"), "wb") as log:
        pipe = subprocess.PIPE
        return subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=log, env=os.environ | settings)


def _request(kernel: Kernel, architecture: int) -> bytes:
    names = ("module", "name", "arguments", "constants", "warps", "stages")
    return json.dumps({name: getattr(kernel, name) for name in names} | {"architecture": architecture}).encode() + b"\n"


def _binary(answer: bytes) -> Binary:
    fields = json.loads(answer)
    return Binary(**fields | {"image": base64.b64decode(fields.get("image", ""))})
