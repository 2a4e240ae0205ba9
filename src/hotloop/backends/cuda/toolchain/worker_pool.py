"""The processes that run Triton's compiler.

They share no interpreter lock, a compiler crash costs one candidate and not the run, and the user's own Triton settings
are left alone. Starting one takes as long as a compile, so each waits a little for more work before it is ended.
"""

import atexit
import contextlib
import json
import os
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

_IDLE_SECONDS = 5
_SECONDS_TO_FIRST_WORK = 20  # for those that are started early, while a large corpus may yet have to be prepared


class _Worker:
    def __init__(self, assembler: str) -> None:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        settings = {
            "TRITON_INTERPRET": "0",
            "PYTHONPATH": os.pathsep.join(filter(None, sys.path)),
            "OMP_NUM_THREADS": "1",
        }
        command = [sys.executable, "-P", str(Path(__file__).with_name("triton_worker.py")), assembler]
        pipe = subprocess.PIPE
        self._process = subprocess.Popen(  # in a session of its own, where the terminal's Ctrl-C does not reach it
            command, stdin=pipe, stdout=pipe, stderr=self._log, env=os.environ | settings, start_new_session=True
        )

    def ask(self, request: bytes) -> bytes:
        """The answer, or nothing if the process has died."""
        assert self._process.stdin and self._process.stdout
        with contextlib.suppress(BrokenPipeError):
            self._process.stdin.write(request)
            self._process.stdin.flush()
        answer: bytes = self._process.stdout.readline()
        return answer if answer.endswith(b"\n") else b""

    def end(self) -> str:
        """Returns the last that it printed."""
        # A request that a dead process never read is still in the buffer, so closing its pipe raises.
        with contextlib.suppress(BrokenPipeError), self._process:
            self._process.communicate(b"\n")
        with self._log as log:
            log.seek(0)
            return log.read()[-2000:].decode(errors="replace")


class WorkerPool:
    _timer: threading.Timer

    def __init__(self, assembler: str = "default") -> None:
        self._assembler = assembler
        self._forget()
        atexit.register(self.close)
        os.register_at_fork(after_in_child=self._forget)

    def ask(self, request: bytes) -> bytes:
        """One line of JSON for another. Each thread that asks at the same time gets a process of its own."""
        with self._lock:
            worker = self._idle.pop() if self._idle else None
        if worker:
            if answer := worker.ask(request):
                self._keep(worker, _IDLE_SECONDS)
                return answer
            worker.end()  # it may have died while idle, through no fault of this kernel
        worker = _Worker(self._assembler)
        if answer := worker.ask(request):
            self._keep(worker, _IDLE_SECONDS)
            return answer
        return json.dumps({"error": f"Triton's compiler died. {worker.end()}"}).encode()

    def start(self, count: int) -> None:
        """Has so many processes load the compiler, without waiting for them."""
        for _ in range(count - len(self._idle)):
            self._keep(_Worker(self._assembler), _SECONDS_TO_FIRST_WORK)

    def close(self) -> None:
        with self._lock:
            while self._idle:
                self._idle.pop().end()

    def _keep(self, worker: _Worker, seconds: float) -> None:
        with self._lock:
            self._idle.append(worker)
            self._timer.cancel()
            self._timer = threading.Timer(seconds, self.close)
            self._timer.daemon = True
            self._timer.start()

    def _forget(self) -> None:
        self._idle: list[_Worker] = []
        self._lock = threading.Lock()
        self._timer = threading.Timer(0, self.close)
