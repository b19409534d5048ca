"""Keeps LLVM's failures, forks and the interpreter's exit from ending or hanging a process."""

from __future__ import annotations

import atexit
import contextlib
import functools
import os
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from catenary.errors import NativeCodeWarning

Made = TypeVar("Made")

_llvm_lock = threading.RLock()
_exiting = threading.Event()
_given_up = threading.Lock()  # taken at the first failure of native code, and never released
_held_over_fork = contextlib.ExitStack()


class NativeCodeError(Exception):
    """Native code cannot be made or loaded. Users never see it: the array evaluator takes over."""


@contextlib.contextmanager
def using_llvm() -> Iterator[None]:
    """Around each import or use of llvmlite. A fork or an exit waits for the block to end."""
    with _llvm_lock:
        if _exiting.is_set():
            raise NativeCodeError("the interpreter is exiting")
        try:
            yield
        except NativeCodeError:
            raise
        except Exception as error:
            raise NativeCodeError(f"{type(error).__name__}: {error}") from error


def is_exiting() -> bool:
    return _exiting.is_set()


@atexit.register
def _leave_llvm() -> None:
    """An exit destroys LLVM's globals, which would crash a daemon thread that is compiling."""
    _exiting.set()
    with _llvm_lock:
        pass


def _before_fork() -> None:
    """A lock that another thread holds would stay locked in the child for ever."""
    _llvm_lock.acquire()
    _held_over_fork.callback(_llvm_lock.release)
    # Finalizers take llvmlite's own lock outside `using_llvm`, and so does Numba. Its public hook,
    # `register_lock_callback`, runs once that lock is held, which is too late to wait for a fork.
    with contextlib.suppress(KeyError, AttributeError):
        _held_over_fork.enter_context(sys.modules["llvmlite.binding.ffi"].lib._lock)


def _after_fork() -> None:
    _held_over_fork.pop_all().close()


def _unlock_cached_properties() -> None:
    """In Python 3.11, each has a lock for all instances, which is held while a graph is traced."""
    package = __name__.partition(".")[0]
    modules = [x for name, x in list(sys.modules.items()) if name.partition(".")[0] == package]
    for kind in {x for module in modules for x in vars(module).values() if isinstance(x, type)}:
        for member in vars(kind).values():
            if isinstance(member, functools.cached_property):
                vars(member)["lock"] = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork
    )
    if sys.version_info < (3, 12):
        os.register_at_fork(after_in_child=_unlock_cached_properties)


def natively(make: Callable[..., Made], *arguments: Any) -> Made | None:
    """The result of `make`, or None if native code cannot run. Only the first failure warns."""
    if _given_up.locked():
        return None
    try:
        return make(*arguments)
    except NativeCodeError as error:
        if _given_up.acquire(blocking=False) and not is_exiting():
            message = (
                f"Native code cannot run here ({error}), so NumPy does the work, more slowly. "
                "Set CATENARY_ENGINE=numpy to choose that without this warning."
            )
            warnings.warn(message, NativeCodeWarning, stacklevel=2)
        return None
