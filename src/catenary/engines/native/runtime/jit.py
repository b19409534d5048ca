"""This process's CPU, and the way from LLVM's text to callable machine code."""

from __future__ import annotations

import ctypes
import functools
import itertools
import os
from typing import Any

import llvmlite.binding as llvm

from catenary.engines.guard import NativeCodeError, using_llvm
from catenary.engines.native.codegen.target import Processor
from catenary.engines.native.runtime.preflight import (
    check_executable_memory,
    check_llvmlite_release,
)

# Every object has this function. It is right only if constants and C functions were linked rightly.
_LINK_CHECK = """
@link_check.text = private constant [9 x i8] c"catenary\\00"
declare i64 @strlen(ptr)
define i64 @link_check() nounwind {
  %length = call i64 @strlen(ptr @link_check.text) nobuiltin
  ret i64 %length
}
"""


_LEVELS = {"avx2": "+avx,+avx2,+fma", "baseline": ""}


@functools.cache
def _host() -> Processor:
    with using_llvm():
        features = llvm.get_host_cpu_features().flatten()
        host = Processor(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)
        if not (host.is_x86 or host.is_arm):
            raise NativeCodeError(f"it is made for x86-64 and AArch64, and this is {host.triple}")
        check_executable_memory()
        check_llvmlite_release()
    return host


def current_target() -> Processor:
    """This machine's CPU, or the older x86-64 level that `CATENARY_CPU` names."""
    return _target_for(os.environ.get("CATENARY_CPU", ""))


@functools.cache
def _target_for(level: str) -> Processor:
    host = _host()
    if not level:
        return host
    if level not in _LEVELS:
        raise ValueError(f"CATENARY_CPU is {level!r}. Unset it, or use one of {list(_LEVELS)}.")
    features = _LEVELS[level]
    if not host.is_x86 or not all(host.has(name[1:]) for name in features.split(",") if name):
        raise ValueError(f"This CPU cannot run CATENARY_CPU={level}. Unset that variable.")
    return Processor(host.triple, "x86-64", features)


@functools.cache
def _machine(target: Processor, level: int) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    near = target.links_in_one_block
    reloc, model = ("pic", "small") if near else ("static", "jitdefault")  # large, and ELF
    return llvm.Target.from_triple(target.triple).create_target_machine(
        cpu=target.cpu, features=target.features, opt=level, reloc=reloc, codemodel=model
    )


def assemble(text: str, target: Processor, hasty: bool = False) -> bytes:
    """Object code for a module. The vectors are explicit, so no optimization pass is run.

    `hasty` code is made five times as quickly, and runs more slowly.
    """
    with (
        using_llvm(),
        llvm.create_context() as context,  # its own, since a context keeps every constant it sees
        llvm.parse_assembly(text + _LINK_CHECK, context) as module,
    ):
        module.triple = target.triple
        module.verify()
        return bytes(_machine(target, 0 if hasty else 2).emit_object(module))


@functools.cache
def _linker() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.create_lljit_compiler(use_jit_link=_host().links_in_one_block)


_library_numbers = itertools.count()


class LoadedCode:
    """Object code from `assemble`, loaded into this process for as long as this object lives."""

    def __init__(self, code: bytes, symbol: str) -> None:
        with using_llvm():
            check_executable_memory()  # a process can give up that right at any time
            builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
            builder.export_symbol(symbol).export_symbol("link_check")
            self._tracker = builder.link(_linker(), f"catenary{next(_library_numbers)}")
            self.address: int = self._tracker[symbol]
            check = self._tracker["link_check"]
            if not (self.address and check and ctypes.CFUNCTYPE(ctypes.c_int64)(check)() == 8):
                raise NativeCodeError("llvmlite's linker gave code that does not work")
