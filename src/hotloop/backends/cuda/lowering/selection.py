"""Choosing each region's implementation: the one tuned earlier, the default, or the fastest now."""

import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain, islice
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from hotloop import __version__
from hotloop.backends import cache
from hotloop.backends.cuda.launches import AttentionLaunch, Buffer, Kernel, KernelLaunch, Launch, ProductLaunch
from hotloop.backends.cuda.layout import Layout
from hotloop.backends.cuda.lowering.members import for_members
from hotloop.backends.cuda.lowering.options import Choice, Plan, Stage
from hotloop.backends.cuda.lowering.plans import plans_for, signature
from hotloop.backends.cuda.runtime.program import Location, location_of, plan_arena, queue
from hotloop.backends.protocol import Array, Memory
from hotloop.compiler.memory_plan import ALIGNMENT
from hotloop.compiler.regions import Region
from hotloop.errors import DeviceError, OutOfMemoryError
from hotloop.sizes import round_up

if TYPE_CHECKING:
    from hotloop.backends.cuda.runtime.gpu import Gpu

_LAST_RESORT = "apart"  # never worth timing
_KERNELS_TIMED = 2  # of each stage: compiling them is most of a first run's wait
_NOISE = 0.01  # a later candidate must win by this much
_SMALL_BYTES = 1 << 20  # a region that moves less takes about as long as its launch, however it is done

T = TypeVar("T")


@dataclass
class _Site:
    layout: Layout
    region: Region

    @cached_property
    def plans(self) -> dict[str, Plan]:
        def of_members(stage: Stage) -> Stage:
            return {label: partial(for_members, option, self.layout.target.members) for label, option in stage.items()}

        return {name: list(map(of_members, plan)) for name, plan in plans_for(self.layout, self.region).items()}

    @cached_property
    def signature(self) -> str:
        return signature(self.layout, self.region)

    @cached_property
    def memory(self) -> set[Buffer]:
        """That of the values which it reads or may write."""
        return {self.layout.buffer(x).owner for x in (*self.region.inputs, *self.region.members) if x.inputs}

    def likeliest(self) -> list[Launch]:
        return [x for stage in _first(self.plans) for x in _first(stage)()]

    def launches(self, choice: Choice) -> list[Launch]:
        name, labels = choice
        return [x for stage, label in zip(self.plans[name], labels, strict=True) for x in stage[label]()]


class Selector:
    def __init__(self, gpu: "Gpu", layout: Layout, regions: list[Region]) -> None:
        self._gpu, self._members = gpu, layout.target.members
        self._sites = [_Site(layout, region) for region in regions]
        self._distinct = {site.signature: site for site in reversed(self._sites)}
        self._timed = not layout.target.deterministic
        self._choices: dict[str, Choice] = {}
        self._obstacles: list[str] = []

    def likeliest(self) -> list[Launch]:
        return [x for site in self._sites for x in site.likeliest()]

    def default_kernels(self) -> Iterator[Kernel]:
        return _kernels(x for site in self._distinct.values() for x in site.likeliest())

    def timed_kernels(self) -> Iterator[Kernel]:
        return _kernels(chain(*_timed_options(filter(_is_large, self._distinct.values()))))

    def launches(self, buffers: Memory, trial: Memory | None, later: Iterable[Kernel] = ()) -> list[Launch]:
        """later: the kernels of programs that will follow."""
        if self._timed:
            self._choices = {key: choice for key, site in self._distinct.items() if (choice := self._recall(site))}
        untuned = [site for key, site in self._distinct.items() if key not in self._choices]
        tuning = [site for site in untuned if _is_large(site)] if trial is not None and self._timed else []
        known = {key: self._distinct[key].launches(choice) for key, choice in self._choices.items()}
        # Everything that is likely to be needed compiles in one batch, which keeps all the workers busy.
        defaults = [site.likeliest() for site in untuned]
        self._gpu.compile(_kernels(chain(*defaults, *known.values(), *_timed_options(tuning))), later)
        lost = [self._distinct[key] for key, launches in known.items() if not self._can_run(launches)]
        self._choices |= {site.signature: self._default(site) for site in untuned + lost}
        if tuning and trial is not None:
            plan_arena(self._gpu, self._chosen(), self._members)
            with suppress(OutOfMemoryError):  # timing takes more memory than running. The rest keep their defaults
                self._tune({site.signature for site in tuning}, {**buffers, **trial})
        return self._chosen()

    def _chosen(self) -> list[Launch]:
        launches = [x for site in self._sites for x in site.launches(self._choices[site.signature])]
        self._compile(launches)
        return launches

    def _compile(self, launches: Iterable[Launch]) -> None:
        self._gpu.compile(_kernels(launches))

    def _can_run(self, launches: list[Launch]) -> bool:
        self._compile(launches)
        for launch in launches:
            if isinstance(launch, KernelLaunch):
                obstacle = self._gpu.obstacle(launch.kernel)
            elif isinstance(launch, AttentionLaunch):
                obstacle = self._gpu.attention_obstacle(launch.shape)
            else:
                obstacle = "" if launch.algorithm < self._gpu.product(launch.shape).algorithms else "not in cuBLASLt"
            if obstacle:
                self._obstacles.append(f"{launch.summary}: {obstacle}")
                return False
        return True

    def _default(self, site: _Site) -> Choice:
        self._obstacles.clear()
        for name, plan in site.plans.items():
            labels = [next((key for key, option in stage.items() if self._can_run(option())), "") for stage in plan]
            if all(labels):
                return name, labels
        raise DeviceError(f"No kernel for `{site.region.summary()}` runs on this GPU. {self._obstacles[0]}")

    def _key(self, site: _Site) -> tuple[object, ...]:
        return "choice", site.signature, self._gpu.versions, __version__

    def _recall(self, site: _Site) -> Choice | None:
        name, labels = json.loads(cache.fetch(*self._key(site)) or '["", []]')
        plan = site.plans.get(name, [])
        if not plan or len(plan) != len(labels):
            return None
        return (name, labels) if all(label in stage for stage, label in zip(plan, labels, strict=True)) else None

    def _tune(self, wanted: set[str], memory: Memory) -> None:
        """Runs the graph region by region, so that each candidate is timed on the numbers that it will really see."""
        temporaries: dict[Buffer, Array] = {}

        def locate(buffer: Buffer) -> Location:
            if buffer.home != "arena":
                return location_of(self._gpu, memory[buffer.name])
            if buffer not in temporaries:
                temporaries[buffer] = self._gpu.empty((self._members, 1, round_up(buffer.size, ALIGNMENT)), np.uint8)
            return location_of(self._gpu, temporaries[buffer])

        def microseconds(launches: list[Launch]) -> float:
            if not self._can_run(launches):
                return np.inf
            run = partial(queue, self._gpu, launches, locate)
            run()  # allocates, which a capture must not
            time = self._gpu.microseconds(run)
            for buffer in {x for launch in launches for x in launch.writes if x.scratch}:
                temporaries.pop(buffer.owner, None)
            return time

        last_use = {x: site for site in self._sites for x in site.memory}
        for site in self._sites:
            if not wanted:
                break
            if site.signature in wanted:
                wanted.remove(site.signature)
                self._choices[site.signature] = _fastest_choice(site, microseconds) or self._choices[site.signature]
                self._gpu.release()
                cache.keep(json.dumps(self._choices[site.signature]).encode(), *self._key(site))
            launches = site.launches(self._choices[site.signature])
            self._compile(launches)  # regions of one signature may still differ in the order of their lines
            queue(self._gpu, launches, locate)
            for buffer in site.memory:
                if last_use[buffer] is site:
                    temporaries.pop(buffer, None)


def _kernels(launches: Iterable[Launch]) -> Iterator[Kernel]:
    return (x.kernel for x in launches if isinstance(x, KernelLaunch))


def _first(labelled: dict[str, T]) -> T:
    return next(iter(labelled.values()))


def _fastest_choice(site: _Site, microseconds: Callable[[list[Launch]], float]) -> Choice | None:
    best, choice = np.inf, None
    for name, plan in _timed_plans(site).items():
        total, labels = 0.0, []
        for stage in plan:
            least, winner = np.inf, ""
            for label, option in stage.items():
                if (time := microseconds(option())) < least * (1 - _NOISE):
                    least, winner = time, label
            total += least
            labels.append(winner)
            if not winner:  # the stages that follow need this one's results
                break
        if total < best * (1 - _NOISE):
            best, choice = total, (name, labels)
    return choice


def _timed_plans(site: _Site) -> dict[str, Plan]:
    """Every algorithm of the library, which costs no compile, and the likeliest few of the other candidates."""

    def timed(stage: Stage) -> Stage:
        is_library = isinstance(_first(stage)()[0], ProductLaunch)
        return stage if is_library else dict(islice(stage.items(), _KERNELS_TIMED))

    return {name: list(map(timed, plan)) for name, plan in site.plans.items() if name != _LAST_RESORT}


def _timed_options(sites: Iterable[_Site]) -> list[list[Launch]]:
    stages = [stage for site in sites for plan in _timed_plans(site).values() for stage in plan]
    return [option() for stage in stages for option in stage.values()]


def _is_large(site: _Site) -> bool:
    region, members = site.region, site.layout.target.members
    return 2 * members * sum(x.rows.size * x.width for x in (*region.inputs, *region.members)) >= _SMALL_BYTES
