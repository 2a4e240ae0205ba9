"""One workload's kernels in hotloop, from a trainer in this process."""

from collections.abc import Iterator, Sequence

from hotloop.bench.contests.ensemble.contest import EnsembleTrain
from hotloop.bench.contests.ensemble.native import HotloopPack
from hotloop.bench.contests.ensemble.work import QUICK, Sizes, Work
from hotloop.bench.engines.engine import Setup
from hotloop.bench.engines.native import Hotloop, as_argument
from hotloop.bench.options import chosen_device, chosen_precisions
from hotloop.bench.workloads.catalog import FOR_A_CPU, LANGUAGE_MODELS, SHAPES, STANDARD, quick
from hotloop.bench.workloads.datasets import synthetic
from hotloop.bench.workloads.networks import initial_weights
from hotloop.errors import require_choice


def profiles(names: Sequence[str], precision: str, device: str, small: bool) -> Iterator[str]:
    known = STANDARD | LANGUAGE_MODELS | SHAPES | FOR_A_CPU
    device = chosen_device(device)
    for name in names:
        require_choice("WORKLOAD", name, [*known, EnsembleTrain.name])
    for name in names:
        for each in chosen_precisions(precision, device):
            if name in known:
                yield _profile(Setup(quick(known[name]) if small else known[name], each, device))
            else:
                yield _profile_of_pack(Work.draw(QUICK if small else Sizes()), each, device)


def _profile_of_pack(work: Work, precision: str, device: str) -> str:
    pack = HotloopPack(work, device, precision)
    pack.train(work.first_rows, 1, shuffle=True)
    return f"{EnsembleTrain.name} in {precision}: {work.sizes}\n{pack.trainer.profile(work.X, work.y)}"


def _profile(setup: Setup) -> str:
    workload = setup.workload
    data = synthetic(workload).train
    engine = Hotloop(setup, data)
    engine.start(initial_weights(workload.network, seed=0), seed=0)
    if workload.training:
        engine.fit(workload.samples, 1, lambda _: None)
    else:
        engine.infer(*engine.batches[0])
    title = f"{workload.name} in {setup.precision}: {workload.network}, batch {workload.batch:,}"
    *inputs, labels = (array[: workload.batch] for array in data)
    return f"{title}\n{engine.trainer.profile(as_argument(tuple(inputs)), labels if workload.training else None)}"
