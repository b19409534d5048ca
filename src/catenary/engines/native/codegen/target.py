"""The instruction set that code is written for."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Processor:
    """An instruction set, in LLVM's terms."""

    triple: str
    cpu: str
    features: str = ""

    def __post_init__(self) -> None:
        # LLVM starts from what the CPU's name implies, and a feature turns on those that it needs,
        # so what the system lacks must come last. Kernels have no use for Arm's optional SVE.
        listed = {*filter(None, self.features.split(",")), *(["-sve"] if self.is_arm else [])}
        object.__setattr__(self, "features", ",".join(sorted(listed)))  # "+" sorts before "-"

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def is_arm(self) -> bool:
        return self.triple.startswith(("aarch64", "arm64"))

    @property
    def links_in_one_block(self) -> bool:
        """Whether llvmlite has JITLink here, which keeps an object's code beside its constants.

        The older linker maps each section anywhere, and aborts the process if two land further
        apart than the small code model reaches.
        """
        return "windows" not in self.triple

    @property
    def vector_bytes(self) -> int:
        return 64 if self.has("avx512f") else 32 if self.has("avx2") else 16

    @property
    def registers(self) -> int:
        return 32 if self.has("avx512f") or self.is_arm else 16
