"""Threads that help with native calls, and the scratch memory that the calls work in."""

from __future__ import annotations

import ctypes
import os
import queue
import sys
import threading
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from catenary.graph.primitives import Array

_KEPT_BYTES = 2**27
_ALIGNMENT = 128

if sys.platform == "linux":
    _C_LIBRARY = ctypes.PyDLL(None)


class _Helpers:
    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        """Start afresh: threads do not survive a fork."""
        self.jobs: queue.SimpleQueue[tuple[Callable[[int], None], int]] = queue.SimpleQueue()
        self.lock = threading.Lock()
        self.threads: list[threading.Thread] = []
        self.cores: set[int] = set()

    def _serve(self) -> None:
        while True:
            job, me = self.jobs.get()
            job(me)
            del job  # let go of the call's arrays

    def _keep_off_this_core(self) -> None:
        """Linux likes to wake a thread on its waker's core, and takes milliseconds to move it."""
        if sys.platform != "linux":
            return
        permitted = os.sched_getaffinity(0)
        others = permitted - {_C_LIBRARY.sched_getcpu()} or permitted
        if others != self.cores:
            self.cores = others
            for helper in self.threads:
                with suppress(OSError):
                    os.sched_setaffinity(helper.native_id or 0, others)

    def run(self, job: Callable[[int], None], threads: int) -> None:
        # Where no more threads can be started, those that there are take all the parts.
        with self.lock, suppress(RuntimeError, OSError):
            while len(self.threads) < threads - 1:
                helper = threading.Thread(target=self._serve, name="catenary", daemon=True)
                helper.start()
                self.threads, self.cores = [*self.threads, helper], set()
            self._keep_off_this_core()
        for me in range(1, min(threads, len(self.threads) + 1)):
            self.jobs.put((job, me))
        job(0)


_helpers = _Helpers()
BELL = np.zeros(1, np.int64)  # counts native calls, for helpers that wait for the next
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_helpers.forget)


def run_together(job: Callable[[int], None], threads: int) -> None:
    """Call `job(0)` here and offer the other numbers to helpers.

    A helper may come after the work is done, so `job` must keep all of its memory alive.
    """
    _helpers.run(job, threads)


def aligned_bytes(size: int) -> Array:
    memory = np.zeros(size + _ALIGNMENT, np.uint8)
    return memory[-memory.ctypes.data % _ALIGNMENT :][:size]


_local = threading.local()


class Scratch:
    """A context of aligned bytes, kept for this thread's next call because fresh pages are slow.

    After an exception they are not kept: helpers may still be at work in them.
    """

    def __init__(self, size: int) -> None:
        memory: Array | None = _local.__dict__.pop("memory", None)
        self.memory = aligned_bytes(size) if memory is None or len(memory) < size else memory
        self.size = size

    def __enter__(self) -> Array:
        return self.memory[: self.size]

    def __exit__(self, error: object, *_: object) -> None:
        if error is None and len(self.memory) <= _KEPT_BYTES:
            _local.memory = self.memory
