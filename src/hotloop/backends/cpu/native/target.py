"""The processor that kernels are compiled for."""

from dataclasses import dataclass
from functools import cache

# Of each architecture that kernels are written for, the processor whose instructions all others have.
_OLDEST = {"x86_64": "x86-64", "aarch64": "generic"}


@dataclass(frozen=True)
class Target:
    """In LLVM's names. Compiled code is kept on disk under all three.

    triple: the architecture and the operating system.
    features: each instruction set, as in "+avx2,-avx512f".
    """

    triple: str
    processor: str
    features: str = ""

    @property
    def architecture(self) -> str:
        return self.triple.partition("-")[0].replace("arm64", "aarch64")

    @property
    def is_supported(self) -> bool:
        return self.architecture in _OLDEST and "windows" not in self.triple

    @property
    def register_lanes(self) -> int:
        """The fp32 numbers in a vector register."""
        features = self.features.split(",")
        return 16 if "+avx512f" in features else 8 if "+avx2" in features else 4

    @property
    def lanes(self) -> int:
        """The numbers that a kernel takes at once. Two registers make two chains, each filling the other's waits."""
        return 2 * self.register_lanes

    def portable(self) -> "Target":
        """What every processor of this architecture can run."""
        return Target(self.triple, _OLDEST[self.architecture])


@cache
def host() -> Target:
    import llvmlite.binding as llvm

    try:
        features = llvm.get_host_cpu_features().flatten()
    except RuntimeError:  # the system does not say, so the processor's name decides
        features = ""
    return Target(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)
