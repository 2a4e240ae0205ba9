"""No two live buffers overlap in a memory plan, and dead ones give their place up."""

from itertools import combinations

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from hotloop.compiler.memory_plan import ALIGNMENT, Usage, plan_memory


@st.composite
def schedules(draw):
    """Kernels that read earlier temporaries and make new ones, each of which may overwrite some of the inputs."""
    sizes, kernels = [], []
    for _ in range(draw(st.integers(1, 12))):
        inputs = draw(st.lists(st.sampled_from(range(len(sizes))), unique=True, max_size=4)) if sizes else []
        made = draw(st.lists(st.sampled_from([1, 255, 256, 257, 1024, 5000]), max_size=3))
        outputs = range(len(sizes), len(sizes) + len(made))
        sizes += made
        may_overwrite = {key: [x for x in inputs if draw(st.booleans())] for key in outputs}
        kernels.append(Usage({key: sizes[key] for key in (*inputs, *outputs)}, may_overwrite))
    return kernels


@settings(
    max_examples=300, derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
@given(schedules())
def test_no_two_live_buffers_overlap(kernels):
    plan = plan_memory(kernels)
    sizes = {key: size for kernel in kernels for key, size in kernel.sizes.items()}
    times = {key: [time for time, kernel in enumerate(kernels) if key in kernel.sizes] for key in sizes}
    assert plan.offsets.keys() == sizes.keys()
    assert plan.size <= sum(-(-size // ALIGNMENT) * ALIGNMENT for size in sizes.values())
    for key, offset in plan.offsets.items():
        assert offset % ALIGNMENT == 0 and 0 <= offset <= plan.size - sizes[key]
    for older, newer in combinations(sorted(sizes), 2):
        apart = plan.offsets[newer] - plan.offsets[older]
        if -sizes[newer] < apart < sizes[older] and times[newer][0] <= times[older][-1]:
            born = times[newer][0]
            assert born == times[older][-1] and older in kernels[born].may_overwrite[newer]
            # Element by element, each must land on the one that it follows from.
            assert apart == 0 and sizes[newer] == sizes[older]


def test_a_chain_needs_room_for_two():
    assert plan_memory([Usage({link: 1024, link + 1: 1024}) for link in range(10)]).size == 2048


def test_a_chain_in_place_needs_room_for_one():
    chain = [Usage({link: 1024, link + 1: 1024}, {link + 1: [link]}) for link in range(10)]
    assert plan_memory([Usage({0: 1024}), *chain]).size == 1024


def test_an_input_that_is_read_later_is_not_overwritten():
    plan = plan_memory([Usage({"a": 256}), Usage({"a": 256, "b": 256}, {"b": ["a"]}), Usage({"a": 256, "b": 256})])
    assert plan.offsets["a"] != plan.offsets["b"]


def test_no_temporaries_need_no_arena():
    assert plan_memory([]).size == plan_memory([Usage({})]).size == 0
