"""Looks for the failures that LLVM would answer by aborting the process."""

from __future__ import annotations

import ctypes
import functools
import mmap
import os
import re
import sys

import llvmlite

from catenary.engines.guard import NativeCodeError
from catenary.engines.native.runtime import cache

NEWEST_TESTED_LLVMLITE = (0, 50)
_TRIAL_SECONDS = 60
_TRIAL = f"""
import sys
sys.path[:] = sys.argv[1:]
from {__package__} import jit
jit.check_llvmlite_release = lambda: None
jit.LoadedCode(jit.assemble("define void @run() {{ ret void }}", jit._host()), "run")
"""


@functools.cache
def _c_library() -> ctypes.CDLL:
    return ctypes.CDLL(None, use_errno=True)


def check_executable_memory() -> None:
    """Do as LLVM will: map a page for writing, and then make it executable."""
    if sys.platform == "win32":
        return
    with mmap.mmap(-1, mmap.PAGESIZE, mmap.MAP_PRIVATE) as page:
        address = ctypes.c_void_p(ctypes.addressof(ctypes.c_char.from_buffer(page)))
        if _c_library().mprotect(address, ctypes.c_size_t(1), mmap.PROT_READ | mmap.PROT_EXEC):
            reason = os.strerror(ctypes.get_errno())
            raise NativeCodeError(f"the system forbids executable memory: {reason}")


def check_llvmlite_release() -> None:
    """llvmlite does not test the linker that we use, so try a new release's in another process."""
    release = tuple(map(int, re.findall(r"\d+", llvmlite.__version__)[:2]))
    # In a frozen app or an embedding server, the executable is not an interpreter.
    has_python = os.path.basename(sys.executable or "").lower().startswith("python")
    if release > NEWEST_TESTED_LLVMLITE and has_python and not hasattr(sys, "frozen"):
        cache.remembered("a trial of the linker", _link_in_another_process)


def _link_in_another_process() -> bytes:
    import subprocess

    command = [sys.executable, "-c", _TRIAL, *map(str, sys.path)]
    try:
        subprocess.run(command, capture_output=True, check=True, timeout=_TRIAL_SECONDS)
    except subprocess.SubprocessError:
        raise NativeCodeError(f"llvmlite {llvmlite.__version__} failed a trial") from None
    return b"passed"
