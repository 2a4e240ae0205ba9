"""A child process that prepares and times tasks on request, and the parent's handle on it."""

import contextlib
import faulthandler
import os
import re
import signal
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hotloop.bench.engines.engine import UnavailableError

if TYPE_CHECKING:
    from hotloop.bench.measuring.tasks import Task

POLL_SECONDS = 0.2
_TAIL_LINES = 30
_FOLDERS = re.compile(r"(?<![\w./])/(?:[\w.@+~-]+/)+")


@dataclass(frozen=True)
class Reply:
    """status: "ok" with a value; or "missing", "failed" or "timeout", with a reason and the end of any traceback."""

    status: str
    value: Any = None
    reason: str = ""
    detail: str = ""


class Worker:
    """The child leads a process group of its own, so that closing it also ends the compilers that it started."""

    def __init__(self, tasks: Sequence["Task"], environment: Mapping[str, str], log: Path, timeout: float) -> None:
        self.tasks = list(tasks)
        self._log, self._timeout = log, timeout
        self.connection, theirs = Pipe()
        self._end: Reply | None = None
        self.deadline = time.monotonic() + timeout
        with theirs, log.open("wb") as output:
            self._process = subprocess.Popen(
                [sys.executable, "-c", f"from {__name__} import serve; serve({theirs.fileno()}, {time.time()})"],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                env=environment,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )

    @property
    def closed(self) -> bool:
        return self.connection.closed

    @property
    def pid(self) -> int:
        return self._process.pid

    def request(self, phase: str, task: "Task") -> Reply:
        self.ask(phase, task)
        while (reply := self.poll(POLL_SECONDS)) is None:
            pass
        return reply

    def ask(self, phase: str, task: "Task") -> None:
        self.deadline = time.monotonic() + self._timeout
        with contextlib.suppress(OSError):  # `poll` reports a child that is gone
            self.connection.send((phase, self.tasks.index(task), task if phase == "prepare" else None))

    def poll(self, seconds: float = 0) -> Reply | None:
        """The answer to the latest request, if it comes within `seconds`. A child that dies or falls silent has one."""
        if self._end is not None:
            return self._end
        try:
            while self.connection.poll(seconds):
                self.deadline = time.monotonic() + self._timeout
                if (reply := self.connection.recv()) is not None:
                    return reply
        except (EOFError, OSError):
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(5)
        else:
            if self._process.poll() is None:
                if time.monotonic() < self.deadline:
                    return None
                self._process.send_signal(signal.SIGUSR1)  # it prints where it is, which becomes the detail
                time.sleep(POLL_SECONDS)
                return self._give_up("timeout", f"it made no progress for {self._timeout:g} s")
        code = self._process.returncode or 0
        cause = signal.strsignal(-code) if code < 0 else f"exit status {code}"
        return self._give_up("failed", f"its process ended ({cause})")

    def kill(self) -> None:
        """Does not wait, so that many can end at once."""
        if not self.closed:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, signal.SIGKILL)

    def close(self) -> None:
        """Returns once the child is gone, and its GPU memory with it."""
        if not self.closed:
            self.kill()
            self._process.communicate()
            self.connection.close()

    def _give_up(self, status: str, reason: str) -> Reply:
        self.close()
        self._end = Reply(status, reason=reason, detail=_tail(self._log.read_text(errors="replace")))
        return self._end


def serve(descriptor: int, began: float) -> None:
    """The child's side. It runs until it is killed."""
    threading.Thread(target=_die_with_parent, daemon=True).start()
    faulthandler.register(signal.SIGUSR1, all_threads=False)
    connection = Connection(descriptor)
    tasks: dict[int, Task] = {}

    def heartbeat() -> None:
        connection.send(None)

    while True:
        phase, number, task = connection.recv()
        try:
            if phase == "prepare":
                tasks[number] = task
                reply = Reply("ok", task.prepare(began, heartbeat))
            else:
                reply = Reply("ok", tasks[number].time(heartbeat))
        except UnavailableError as error:
            reply = Reply("missing", reason=str(error))
        except Exception as error:
            first_line = str(error).strip().partition("\n")[0]
            reply = Reply("failed", None, _tail(f"{type(error).__name__}: {first_line}"), _tail(traceback.format_exc()))
        connection.send(reply)
        began = time.time()


def _die_with_parent() -> None:
    """Standard input is a pipe that the parent never writes to, so it ends when the parent does, however that is."""
    os.read(0, 1)
    os.killpg(0, signal.SIGKILL)


def _tail(text: str) -> str:
    """The last lines, cut short. They go into result files that people publish, so paths lose their folders."""
    return "\n".join(_FOLDERS.sub("", line)[:300] for line in text.strip().splitlines()[-_TAIL_LINES:])
