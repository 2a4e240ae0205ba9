"""Runs tasks in waves: as many processes as fit are prepared together, then timed one at a time and ended."""

import os
import re
import time
from collections import deque
from collections.abc import Callable, Sequence
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any, TypeAlias

from hotloop.bench.machine import Card, cores
from hotloop.bench.measuring.tasks import Task
from hotloop.bench.measuring.worker import POLL_SECONDS, Reply, Worker

Group: TypeAlias = Sequence[Task]  # the tasks of one process

_SPARE_GPU_BYTES = 3 * 2**30  # left for what a timed process may still allocate
_CACHES = ("HOTLOOP_CACHE", "CUPY_CACHE_DIR", "TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "CUDA_CACHE_PATH")
_OUT_OF_MEMORY = re.compile(r"out ?of ?memory|RESOURCE_EXHAUSTED|ALLOC_FAILED|PlanTooLarge", re.IGNORECASE)


class Schedule:
    """jobs: how many processes prepare at once. Twice as many may be alive, which bounds the host's memory.

    on_reply hears each task's answer to "prepare" and, if that went well and the task is timed, to "time". A timed
    task that has a GPU process to itself is then answered for "memory", with that process's bytes.

    folder: holds each process's log and, with `empty_caches`, compile caches that are its own.

    host_is_timed: the tasks' times include arithmetic on the host, so a GPU process keeps all of its threads.
    """

    def __init__(
        self,
        device: str,
        jobs: int,
        timeout: float,
        folder: Path,
        on_reply: Callable[[Task, str, Reply], None],
        empty_caches: bool = False,
        host_is_timed: bool = False,
    ) -> None:
        self._device, self._jobs, self._timeout, self._folder = device, jobs, timeout, folder
        self._on_reply, self._empty_caches, self._host_is_timed = on_reply, empty_caches, host_is_timed
        self._card = Card(device)
        self._free_at_first = self._card.free_memory() or 0
        self._workers: list[Worker] = []
        self._crowded_out: list[Task] = []

    def run(self, groups: Sequence[Group]) -> None:
        """Gives each group a process, in their order. However this ends, no process is left."""
        waiting = list(groups)
        try:
            while waiting:
                self._run_wave(waiting)
            self._jobs = 1
            for task in self._crowded_out:
                self._run_wave([[task]])
        finally:
            self._close_all()

    def _run_wave(self, waiting: list[Group]) -> None:
        for worker, tasks in self._prepare_wave(waiting).items():
            for task in tasks:
                reply = worker.request("time", task)
                self._answer(task, "time", reply)
                if reply.status == "ok" and self._device == "cuda" and len(worker.tasks) == 1:
                    self._on_reply(task, "memory", Reply("ok", self._held_by(worker)))
        self._close_all()

    def _prepare_wave(self, waiting: list[Group]) -> dict[Worker, list[Task]]:
        """Returns the tasks that are ready to be timed, once nothing is being prepared.

        Others join only while one of the first still prepares, or a trickle of them would keep the cores idle.
        """
        busy: dict[Worker, deque[Task]] = {}
        ready: dict[Worker, list[Task]] = {}
        first: set[Worker] = set()
        while True:
            while waiting and (not first or first & busy.keys()) and self._fits(waiting[0], list(busy)):
                group = waiting.pop(0)
                worker = self._start(group)
                busy[worker] = deque(group)
                worker.ask("prepare", group[0])
            first = first or set(busy)
            if not busy:
                return ready
            wait([worker.connection for worker in busy if not worker.closed], POLL_SECONDS)
            for worker, tasks in list(busy.items()):
                if (reply := worker.poll()) is None:
                    continue
                task = tasks.popleft()
                self._answer(task, "prepare", reply)
                if reply.status == "ok" and task.timed:
                    ready.setdefault(worker, []).append(task)
                if tasks:
                    worker.ask("prepare", tasks[0])
                else:
                    del busy[worker]
                    if worker not in ready:
                        worker.close()

    def _start(self, group: Group) -> Worker:
        number = len(self._workers)
        variables = environment(self._device, self._jobs, self._host_is_timed)
        if self._empty_caches:
            variables |= caches_in(self._folder / f"{number}-caches")
        self._workers.append(Worker(group, variables, self._folder / f"{number}.log", self._timeout))
        return self._workers[-1]

    def _answer(self, task: Task, phase: str, reply: Reply) -> None:
        """A task that ran out of memory beside others gets a second turn, alone."""
        if self._jobs > 1 and _OUT_OF_MEMORY.search(reply.reason + reply.detail):
            self._crowded_out.append(task)
        else:
            self._on_reply(task, phase, reply)

    def _fits(self, group: Group, busy: list[Worker]) -> bool:
        alive = [worker for worker in self._workers if not worker.closed]
        most_alive = 2 * self._jobs if self._jobs > 1 else 1
        if len(busy) >= self._jobs or len(alive) >= most_alive:
            return False
        if not alive or self._device == "cpu":
            return True
        # Two safe estimates of the room: what is free if the busy have yet to allocate, or if all hold their guess.
        free = self._card.free_memory() or 0
        measured = free - sum(_guess(worker.tasks) for worker in busy)
        guessed = min(free, self._free_at_first - sum(_guess(worker.tasks) for worker in alive))
        return _guess(group) + _SPARE_GPU_BYTES <= max(measured, guessed)

    def _held_by(self, worker: Worker) -> int | None:
        """The driver's count for the process or, where it hides process numbers, what ending the process frees."""
        if held := self._card.process_memory(worker.pid):
            return held
        if (before := self._card.free_memory()) is None:
            return None
        worker.close()
        freed = 0
        for _ in range(40):  # the driver may finish after the process is gone
            previous = freed
            freed = (self._card.free_memory() or before) - before
            if freed == previous > 0:
                return freed
            time.sleep(0.025)
        return None

    def _close_all(self) -> None:
        for worker in self._workers:
            worker.kill()
        for worker in self._workers:
            worker.close()


def run_alone(task: Task, device: str, timeout: float, folder: Path) -> dict[str, Any]:
    """Prepares a task in a new process whose caches are in `folder`. Returns its status with the fields it measured."""
    folder.mkdir(exist_ok=True)
    worker = Worker([task], environment(device, jobs=1) | caches_in(folder), folder / "log", timeout)
    try:
        reply = worker.request("prepare", task)
    finally:
        worker.close()
    return {"status": reply.status, "reason": reply.reason, "detail": reply.detail} | (reply.value or {})


def caches_in(folder: Path) -> dict[str, str]:
    """The variables that move every engine's compile caches to `folder`. JAX has one only if the user has set it up."""
    return {name: str(folder / name) for name in _CACHES} | {"JAX_ENABLE_COMPILATION_CACHE": "false"}


def environment(device: str, jobs: int, host_is_timed: bool = False) -> dict[str, str]:
    """A child's variables. The user's own settings stay."""
    defaults = {
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
        "TF_FORCE_GPU_ALLOW_GROWTH": "true",
        "TORCHINDUCTOR_COMPILE_THREADS": str(min(cores(), max(4, cores() // jobs))),
        "CUDA_DEVICE_ORDER": "PCI_BUS_ID",  # as NVML counts
        "PYTHONFAULTHANDLER": "1",
    }
    required = {"KERAS_BACKEND": "tensorflow"}
    if device == "cpu":
        required |= {"CUDA_VISIBLE_DEVICES": "", "JAX_PLATFORMS": "cpu"}
    elif jobs > 1 and not host_is_timed:
        defaults |= {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    return defaults | dict(os.environ) | required


def _guess(group: Group) -> int:
    return sum(task.memory() for task in group)
