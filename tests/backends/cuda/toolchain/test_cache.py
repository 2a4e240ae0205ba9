"""The disk cache never fails a run, and never returns a wrong entry."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from hotloop.backends.cuda.launches import Buffer, kernel_launch
from hotloop.backends.cuda.toolchain import cache, triton_compiler, worker_pool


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
    binaries = triton_compiler.compile_kernels([good, bad], 80)
    assert binaries[good].image.startswith(b"\x7fELF") and "unknown" in binaries[bad].error


def test_compilers_start_early_only_with_an_empty_cache_and_are_then_used(folder, monkeypatch):
    pytest.importorskip("triton")
    monkeypatch.setattr(triton_compiler, "_POOL", pool := worker_pool.WorkerPool())
    monkeypatch.setattr(triton_compiler, "_MOST_WORKERS", 1)
    monkeypatch.setattr(worker_pool, "_IDLE_SECONDS", 600)
    triton_compiler.start_compilers_if_cold()
    (early,) = pool._idle
    (binary,) = triton_compiler.compile_kernels([kernel("tl.store(place, 2)")], 80).values()
    assert binary.image and pool._idle == [early]
    pool.close()
    triton_compiler.start_compilers_if_cold()
    assert not pool._idle
