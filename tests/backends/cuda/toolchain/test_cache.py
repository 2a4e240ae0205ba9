"""The disk cache never fails a run, and never returns a wrong entry."""

import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from hotloop.backends import cache
from hotloop.backends.cuda.launches import Buffer, Tiled, kernel_launch
from hotloop.backends.cuda.target import Card
from hotloop.backends.cuda.toolchain import triton_compiler, worker_pool

A100 = Card("A100", 80, 108, 163 << 10, 40 << 30)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOTLOOP_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.mark.parametrize("damage", [lambda x: x[:-1], lambda x: b"", lambda x: x[:40] + b"?" + x[41:]])
def test_a_damaged_entry_is_a_miss_and_is_replaced(damage, folder):
    cache.keep(b"twenty bytes of code", "key")
    (entry,) = folder.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert cache.fetch("key") is None
    cache.keep(b"new", "key")
    assert (cache.fetch("key"), cache.fetch("other")) == (b"new", None)


def test_writers_at_once_leave_one_whole_entry(folder):
    contents = [bytes([number]) * 200_000 for number in range(8)] * 4

    def write_and_read(content):
        cache.keep(content, "key")
        return cache.fetch("key")

    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(write_and_read, contents)) <= set(contents)
    assert len(list(folder.iterdir())) == 1


def kernel(body):
    source = f"@triton.jit\ndef mark(place):\n    {body}"
    return kernel_launch(source, "mark", (1,), {"place": Buffer("x", 1, 1, "i32")}, writes=(), overlaps=False).kernel


def test_kernels_compile_where_the_cache_cannot_be_written(folder):
    pytest.importorskip("triton")
    folder.write_text("a file is in the way, which stops even the superuser")
    good, bad = kernel("tl.store(place, 1)"), kernel("tl.store(place, unknown)")
    binaries = triton_compiler.compile_kernels([good, bad], A100)
    assert binaries[good].image.startswith(b"\x7fELF") and "unknown" in binaries[bad].error


def test_compilers_start_early_only_with_an_empty_cache_and_are_then_used(folder, monkeypatch):
    pytest.importorskip("triton")
    pool = worker_pool.WorkerPool()
    monkeypatch.setattr(triton_compiler, "_pool", lambda _: pool)
    monkeypatch.setattr(triton_compiler, "_MOST_WORKERS", 1)
    monkeypatch.setattr(worker_pool, "_IDLE_SECONDS", 600)
    cache.keep(b"of no use to a GPU", "key", section="cpu")
    triton_compiler.start_compilers_if_cold(A100.driver)
    (early,) = pool._idle
    (binary,) = triton_compiler.compile_kernels([kernel("tl.store(place, 2)")], A100).values()
    assert binary.image and pool._idle == [early]
    pool.close()
    triton_compiler.start_compilers_if_cold(A100.driver)
    assert not pool._idle


def test_a_cuda_12_driver_gets_code_from_a_cuda_12_assembler_whatever_is_in_the_cache(folder):
    pytest.importorskip("triton")
    mark, hopper = kernel("tl.store(place, 3)"), replace(A100, architecture=90)
    triton_compiler.compile_kernels([mark], hopper)
    image = triton_compiler.compile_kernels([mark], replace(hopper, driver=12040))[mark].image
    assert image[8] == 7  # the ELF header's ABI version, which CUDA 13's assembler raises to 8
    assert len(list(folder.iterdir())) == 2


@pytest.mark.parametrize(
    ("needs", "obstacle"),
    [
        ({"shared": 163 << 10, "tensor_memory": 512}, ""),
        ({"shared": 164 << 10}, "needs 167,936 bytes of shared memory, and the card has 166,912"),
        ({"tensor_memory": 1024}, "needs 1024 columns of tensor memory, and the card has 512"),
    ],
)
def test_a_kernel_over_a_cards_limit_cannot_run(needs, obstacle):
    assert triton_compiler.Binary(**needs).obstacle(A100) == obstacle


@pytest.mark.parametrize(
    ("architecture", "driver", "overlaps"), [(90, 12030, True), (90, 12020, False), (89, 13000, False)]
)
def test_launches_overlap_only_where_a_graph_can_hold_that(architecture, driver, overlaps):
    assert replace(A100, architecture=architecture, driver=driver).overlaps_launches == overlaps


def test_later_kernels_are_compiled_once_and_only_if_there_is_a_wait(monkeypatch):
    pytest.importorskip("triton")
    asked, ask = [], worker_pool.WorkerPool.ask
    monkeypatch.setattr(
        worker_pool.WorkerPool, "ask", lambda pool, request: asked.append(request) or ask(pool, request)
    )
    now, soon, never = (kernel(f"tl.store(place, {number})") for number in (4, 5, 6))
    assert triton_compiler.compile_kernels([now], A100, [soon]).keys() == {now}
    assert triton_compiler.compile_kernels([soon], A100)[soon].image
    assert sum(b'"name": "mark"' in x for x in asked) == 2  # another test's may still be compiling
    later = iter([never])
    assert triton_compiler.compile_kernels([now, soon], A100, later).keys() == {now, soon}
    assert list(later) == [never]


def test_a_tiled_argument_becomes_the_parameters_that_a_launch_passes(tmp_path):
    """A map of 128 bytes, three sizes and three strides. Triton promises none of that, and a mismatch is no error."""
    triton = pytest.importorskip("triton")
    source = "@triton.jit\ndef copy(tiles, row):\n    write_tile(tiles, row, 0, read_tile(tiles, 0, 0))"
    arguments = {"tiles": Tiled(Buffer("x", 64, 128, "bf16"), 32, 128), "row": 0}
    copy = kernel_launch(source, "copy", (1,), arguments, writes=(), overlaps=False).kernel
    binary = triton_compiler.compile_kernels([copy], replace(A100, architecture=90))[copy]
    (tmp_path / "copy.cubin").write_bytes(binary.image)
    dump = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-elf", tmp_path / "copy.cubin"], text=True)
    sizes = dict(re.findall(r"Ordinal : 0x(\w+)\s+Offset\s+: \w+\s+Size\s+: 0x(\w+)", dump))
    assert [int(sizes[x], 16) for x in sorted(sizes)] == [128, 4, 4, 4, 8, 8, 8, 4, 8, 8]
    assert [tuple(x) for x in binary.boxes] == [([1, 32, 64], 3)]  # rows of 128 bytes, swizzled over as many
