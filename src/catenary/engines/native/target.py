"""The CPU that code is made for, and the way from LLVM's text to callable machine code."""

from __future__ import annotations

import functools
import itertools
import os
from dataclasses import dataclass
from typing import Any

import llvmlite.binding as llvm


@dataclass(frozen=True)
class Target:
    """An instruction set, in LLVM's terms."""

    triple: str
    cpu: str
    features: str = ""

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


_LEVELS = {"avx2": "+avx,+avx2,+fma", "baseline": ""}


@functools.cache
def _host() -> Target:
    features = llvm.get_host_cpu_features().flatten()
    return Target(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)


def current_target() -> Target:
    """This machine's CPU, or the older x86-64 level that `CATENARY_CPU` names."""
    return _target_for(os.environ.get("CATENARY_CPU", ""))


@functools.cache
def _target_for(level: str) -> Target:
    host = _host()
    if not level:
        return host
    if level not in _LEVELS:
        raise ValueError(f"CATENARY_CPU is {level!r}. Unset it, or use one of {list(_LEVELS)}.")
    features = _LEVELS[level]
    if not host.is_x86 or not all(host.has(name[1:]) for name in features.split(",") if name):
        raise ValueError(f"This CPU cannot run CATENARY_CPU={level}. Unset that variable.")
    return Target(host.triple, "x86-64", features)


@functools.cache
def _machine(target: Target) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    near = target.links_in_one_block
    reloc, model = ("pic", "small") if near else ("static", "jitdefault")  # large, and ELF
    return llvm.Target.from_triple(target.triple).create_target_machine(
        cpu=target.cpu, features=target.features, opt=2, reloc=reloc, codemodel=model
    )


def assemble(text: str, target: Target) -> bytes:
    """Object code for a module. The vectors are explicit, so no optimization pass is run."""
    # A context keeps every constant that it has seen, so each module gets its own.
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        module.triple = target.triple
        module.verify()
        return bytes(_machine(target).emit_object(module))


@functools.cache
def _linker() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.create_lljit_compiler(use_jit_link=_host().links_in_one_block)


_library_numbers = itertools.count()


class Library:
    """Object code, loaded into this process for as long as this object lives."""

    def __init__(self, code: bytes, symbol: str) -> None:
        builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
        name = f"catenary{next(_library_numbers)}"
        self._tracker = builder.export_symbol(symbol).link(_linker(), name)
        self.address: int = self._tracker[symbol]
