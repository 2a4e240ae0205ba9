"""A side launch never meets a main one that touches its memory."""

from types import SimpleNamespace

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from hotloop.backends.cuda.launches import Buffer
from hotloop.backends.cuda.runtime.branches import side_branches
from hotloop.backends.cuda.runtime.program import plan_arena

TEMPORARIES = [Buffer(f"t{number}", 1 + number % 3, 64, "fp32") for number in range(12)]
NAMED = [Buffer(f"n{number}", 1, 64, "fp32", "buffer") for number in range(12)]
BUFFERS = st.lists(st.sampled_from(TEMPORARIES + NAMED), min_size=1, max_size=2)


def launch(reads, writes):
    return SimpleNamespace(buffers=[*reads, *writes], writes=tuple(writes), may_overwrite={})


@settings(derandomize=True, deadline=None, suppress_health_check=[HealthCheck.too_slow])
@given(st.lists(st.builds(launch, BUFFERS, BUFFERS), max_size=30))
def test_launches_that_may_run_together_share_no_memory_that_either_writes(launches):
    joins, offsets = side_branches(launches), plan_arena(SimpleNamespace(free_bytes=lambda: 1 << 30), launches).offsets

    def overlap(a, b):
        return a is b or (a in offsets and b in offsets and -b.size < offsets[b] - offsets[a] < a.size)

    for position, join in joins.items():
        side = launches[position]
        for main in (launches[at] for at in range(position + 1, join) if at not in joins):
            for writer, other in ((side, main), (main, side)):
                assert not any(overlap(a, b) for a in writer.writes for b in other.buffers)


def test_a_weights_gradient_goes_aside_and_the_chain_of_input_gradients_does_not():
    launches = []
    for layer in range(8):
        launches += [launch([TEMPORARIES[layer]], [result]) for result in (TEMPORARIES[layer + 1], NAMED[layer])]
    assert sorted(side_branches(launches)) == [1, 3, 5, 7, 9, 11]
