"""From a kernel's source to a function in this process, through the cache on disk. The only calls into LLVM."""

import hashlib
import os
import threading
from dataclasses import dataclass
from functools import cache
from typing import Any

from hotloop.backends import cache as disk
from hotloop.backends.cpu.native.generator.code import ENTRY
from hotloop.backends.cpu.native.target import Target, host

_KERNELS_PER_ENGINE = 1024

_lock = threading.Lock()  # a fork waits for it, so that no child inherits half a kernel
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


@dataclass(frozen=True)
class Loaded:
    """A kernel's code is at `address` for as long as its `engine` lives."""

    address: int
    engine: Any


@cache
def obstacle() -> str | None:
    """Why no kernel can be compiled or run here, if none can."""
    try:
        import llvmlite.binding as llvm

        llvm.check_jit_execution()
    except (ImportError, OSError) as error:
        return f"LLVM cannot be used: {error}"
    return None if host().is_supported else f"there are no compiled kernels for {host().triple}"


def load(source: str, target: Target) -> Loaded:
    """An engine frees its kernels only all at once, and the system limits the regions of memory that they take.

    So a full one is left to the programs that use it, and a search over thousands of models does not run out.
    """
    import llvmlite.binding as llvm

    with _lock:
        if len(_newest_engine()[1]) >= _KERNELS_PER_ENGINE:
            _newest_engine.cache_clear()
        engine, addresses = _newest_engine()
        if (source, target) not in addresses:
            name, compiled = _object_file(source, target)
            engine.add_object_file(llvm.ObjectFileRef.from_data(compiled))
            engine.finalize_object()
            addresses[source, target] = engine.get_function_address(name)
        return Loaded(addresses[source, target], engine)


def _object_file(source: str, target: Target) -> tuple[str, bytes]:
    """With the name of its function. That follows from the key, so an entry under another's key lacks it."""
    import llvmlite.binding as llvm

    key = "cpu kernel", llvm.llvm_version_info, target, source
    name = f"hotloop_{hashlib.sha256(repr(key).encode()).hexdigest()[:32]}"
    compiled = disk.fetch(*key, section="cpu")
    if compiled is None or name.encode() not in compiled:
        compiled = compile_source(source.replace(f"@{ENTRY}(", f"@{name}("), target)
        disk.keep(compiled, *key, section="cpu")
    return name, compiled


def compile_source(source: str, target: Target) -> bytes:
    """An object file. The source has its vectors and its loops already, so it needs few of LLVM's passes."""
    import llvmlite.binding as llvm

    machine = _machine(target)
    module = llvm.parse_assembly(source, llvm.create_context())
    module.triple, module.data_layout = target.triple, str(machine.target_data)
    module.verify()
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()  # puts variables in registers
    passes.add_simplify_cfg_pass()
    passes.add_loop_rotate_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    return machine.emit_object(module)


def _new_machine(target: Target) -> Any:
    import llvmlite.binding as llvm

    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(target.triple).create_target_machine(
        target.processor, target.features, reloc="pic", codemodel="small"
    )


_machine = cache(_new_machine)


@cache
def _newest_engine() -> tuple[Any, dict[tuple[str, Target], int]]:
    """With the addresses of its kernels.

    Its memory manager, `use_lmm`, keeps a kernel's constants beside its code, as the small code model requires.
    """
    import llvmlite.binding as llvm

    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), _new_machine(host()), use_lmm=True), {}
