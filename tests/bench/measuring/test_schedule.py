"""The order of a GPU run, with a card and processes that are only bookkeeping."""

from dataclasses import dataclass

import pytest

from hotloop.bench.measuring import schedule
from hotloop.bench.measuring.worker import Reply

GIB = 2**30


@dataclass(eq=False)
class Task:
    gib: int
    timed: bool = True
    needs_the_card_alone: bool = False

    def memory(self):
        return self.gib * GIB


class Machine:
    """Stands for the card, and makes workers that hold their task's memory and take longer the larger it is."""

    def __init__(self, shows_processes):
        self.alive, self.most_alive, self.most_busy, self.shows_processes = [], 0, 0, shows_processes

    def free_memory(self):
        return 80 * GIB - sum(worker.tasks[0].memory() for worker in self.alive)

    def process_memory(self, pid):
        return pid.tasks[0].memory() if self.shows_processes else None


class Worker:
    def __init__(self, machine, tasks):
        self.machine, self.tasks, self.polls, self.pid, self.connection = machine, tasks, 0, self, None
        machine.alive.append(self)
        machine.most_alive = max(machine.most_alive, len(machine.alive))
        assert machine.free_memory() >= 0

    @property
    def closed(self):
        return self not in self.machine.alive

    def ask(self, phase, task):
        self.polls = 1 + task.gib
        self.machine.most_busy = max(self.machine.most_busy, sum(each.polls > 0 for each in self.machine.alive))

    def poll(self):
        self.polls -= 1
        if self.polls:
            return None
        crowded = self.tasks[0].needs_the_card_alone and len(self.machine.alive) > 1
        return Reply("failed", reason="CUDA out of memory") if crowded else Reply("ok")

    def request(self, phase, task):
        assert not any(worker.polls for worker in self.machine.alive), "timed while another prepares"
        return Reply("ok")

    def kill(self):
        pass

    def close(self):
        if not self.closed:
            self.machine.alive.remove(self)


@pytest.mark.parametrize("shows_processes", [True, False])
def test_tasks_prepare_together_within_memory_and_are_timed_alone(monkeypatch, tmp_path, shows_processes):
    machine, heard = Machine(shows_processes), {}
    monkeypatch.setattr(schedule, "Card", lambda device: machine)
    monkeypatch.setattr(schedule, "Worker", lambda tasks, *_: Worker(machine, tasks))
    monkeypatch.setattr(schedule, "wait", lambda *_: None)
    tasks = [Task(2, needs_the_card_alone=True), Task(30, timed=False), *map(Task, [40, 40, 20, *[3] * 10])]

    def hear(task, phase, reply):
        heard.setdefault(task, []).append((phase, reply.status, reply.value))

    schedule.Schedule("cuda", 4, 60, tmp_path, hear).run([[task] for task in tasks])
    assert not machine.alive
    assert machine.most_busy == 4 < machine.most_alive <= 8
    for task in tasks:
        timing = [("time", "ok", None), ("memory", "ok", task.memory())]
        assert heard[task] == [("prepare", "ok", None), *timing * task.timed]


def test_no_child_takes_the_whole_card_or_a_gpu_it_was_not_given(monkeypatch):
    monkeypatch.delenv("XLA_PYTHON_CLIENT_PREALLOCATE", raising=False)
    assert schedule.environment("cuda", 16)["XLA_PYTHON_CLIENT_PREALLOCATE"] == "false"
    assert schedule.environment("cpu", 2)["CUDA_VISIBLE_DEVICES"] == ""


def test_a_child_whose_host_work_is_timed_keeps_its_threads(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    assert schedule.environment("cuda", 16)["OMP_NUM_THREADS"] == "1"
    assert "OMP_NUM_THREADS" not in schedule.environment("cuda", 16, host_is_timed=True)
