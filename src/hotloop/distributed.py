"""The processes that train one model together: this one alone, or the ranks that an MPI launcher has started."""

import atexit
import functools
import os
import random
import secrets
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import TracebackType
from typing import Any, NoReturn, TypeVar

from hotloop.errors import DeviceError, HotloopError, require_choice
from hotloop.messages import show

T = TypeVar("T")

_SWITCH = "HOTLOOP_MPI"
_SIZES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE")  # MPICH, Intel MPI and Slurm's PMI-2; Open MPI
_SECONDS_FOR_RANK_0 = 3.0  # in which it ends the job, if it meets the same error
_SECONDS_FOR_OUTPUT = 0.3  # in which the launcher passes a message on, before it is told to kill everything


class ProcessGroup:
    """This process alone. In a larger group, every rank must call each gather, reduction and broadcast together."""

    rank = local_rank = 0
    size = local_size = 1  # the local ranks are those on this machine
    sums_gradients = False

    def all_gather(self, value: T) -> list[T]:
        """Each rank's value."""
        return [value]

    def broadcast_object(self, value: T) -> T:
        """Rank 0's value."""
        return self.all_gather(value)[0]

    def all_reduce(self, array: Any) -> None:
        """Replaces a host array by its sum over the ranks."""

    def broadcast(self, array: Any) -> None:
        """Replaces a host array by rank 0's."""

    def new_seed(self) -> int:
        """A new random seed, which is the same on every rank."""
        return secrets.randbits(31)

    @contextmanager
    def in_lockstep(self) -> Iterator[None]:
        """Around work in which the other ranks wait for this one, and could not be told of an error."""
        yield

    def fail(self, message: str, status: int) -> NoReturn:
        """Ends every rank, with one message on standard error."""
        show(message)
        sys.exit(status)


class MpiGroup(ProcessGroup):
    sums_gradients = True

    def __init__(self, mpi: Any) -> None:
        self._mpi = mpi
        self._ranks = mpi.COMM_WORLD.Dup()  # apart from any messages of the caller's own
        self.rank, self.size = self._ranks.rank, self._ranks.size
        local = self._ranks.Split_type(mpi.COMM_TYPE_SHARED)
        self.local_rank, self.local_size = local.rank, local.size
        self._seeds = random.Random(self.broadcast_object(secrets.randbits(64)))
        self._process = os.getpid()
        self._errors = sys.stderr  # the command line later silences every rank but 0
        sys.excepthook = self._crash
        atexit.register(self._leave)

    def all_gather(self, value: T) -> list[T]:
        answers = self._ranks.allgather((value,))
        if None in answers:
            self.fail(f"error: Rank {answers.index(None)} has exited, and the others were still training.", 1)
        return [answer[0] for answer in answers]

    def all_reduce(self, array: Any) -> None:
        self._ranks.Allreduce(self._mpi.IN_PLACE, array)

    def broadcast(self, array: Any) -> None:
        self._ranks.Bcast(array)

    def new_seed(self) -> int:
        return self._seeds.getrandbits(31)

    @contextmanager
    def in_lockstep(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            self._crash(type(error), error, error.__traceback__)

    def fail(self, message: str, status: int) -> NoReturn:
        if self.rank:
            time.sleep(_SECONDS_FOR_RANK_0)
        with suppress(OSError, ValueError):
            sys.stdout.flush()
            print(f"rank {self.rank}: {message}" if self.rank else message, file=self._errors, flush=True)
        time.sleep(_SECONDS_FOR_OUTPUT)
        self._mpi.COMM_WORLD.Abort(status)
        os._exit(status)

    def _crash(self, kind: type[BaseException], error: BaseException, place: TracebackType | None) -> NoReturn:
        import traceback

        if isinstance(error, HotloopError):
            self.fail(f"error: {error}", 2)
        self.fail("".join(traceback.format_exception(kind, error, place)).rstrip(), 1)

    def _leave(self) -> None:
        """MPI would wait here for ever for ranks that wait for this one. This answers them."""
        if os.getpid() == self._process and not self._mpi.Is_finalized():
            self._ranks.allgather(None)


SINGLE_PROCESS = ProcessGroup()


def _launched_size() -> int:
    """The number of ranks that a launcher has started. PMIx leaves it to MPI to say, which 0 stands for."""
    switch = os.environ.get(_SWITCH) or "auto"
    require_choice(_SWITCH, switch, ("auto", "off"))
    sizes = [int(os.environ[name]) for name in _SIZES if os.environ.get(name, "").isdigit()]
    if switch == "off" or not (sizes or "PMIX_RANK" in os.environ):
        return 1
    return sizes[0] if sizes else int(os.environ.get("SLURM_STEP_NUM_TASKS", "0"))


@functools.cache
def _join() -> tuple[ProcessGroup, int]:
    size = _launched_size()
    if size == 1:
        return SINGLE_PROCESS, os.getpid()
    apart = f"To run each process by itself, set {_SWITCH}=off."
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        reason = str(error).splitlines()[0]
        mend = 'Run `pip install ".[mpi]"` in hotloop\'s source folder.'
        message = f"An MPI launcher started this process, and mpi4py did not load ({reason}). {mend} {apart}"
        raise DeviceError(message) from error
    if size not in (0, MPI.COMM_WORLD.size):
        raise DeviceError(
            f"The launcher started {size} processes, and MPI sees {MPI.COMM_WORLD.size}. Use the mpirun of the MPI "
            f"library that mpi4py loads. {apart}"
        )
    os.environ[_SWITCH] = "off"  # the processes that a rank starts inherit the launcher's variables, and are no ranks
    group = MpiGroup(MPI) if MPI.COMM_WORLD.size > 1 else SINGLE_PROCESS
    return group, os.getpid()


def world() -> ProcessGroup:
    """The group of this process."""
    group, process = _join()
    return group if process == os.getpid() else SINGLE_PROCESS


def join_early() -> None:
    """A launcher notices that a rank has died only if it had joined, so a rank joins before it can read a bad file."""
    with suppress(HotloopError):  # raised again by the first use
        world()
