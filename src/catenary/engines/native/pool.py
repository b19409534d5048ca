"""Threads that help with native calls, and the scratch memory that the calls work in."""

from __future__ import annotations

import os
import queue
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from catenary.graph.primitives import Array

_KEPT_BYTES = 2**27
_ALIGNMENT = 128


class _Helpers:
    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        """Start afresh: threads do not survive a fork."""
        self.jobs: queue.SimpleQueue[tuple[Callable[[int], None], int]] = queue.SimpleQueue()
        self.lock = threading.Lock()
        self.count = 0

    def _serve(self) -> None:
        while True:
            job, me = self.jobs.get()
            job(me)
            del job  # let go of the call's arrays

    def run(self, job: Callable[[int], None], threads: int) -> None:
        with self.lock:
            while self.count < threads - 1:
                threading.Thread(target=self._serve, name="catenary", daemon=True).start()
                self.count += 1
        for me in range(1, threads):
            self.jobs.put((job, me))
        job(0)


_helpers = _Helpers()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_helpers.forget)


def run_together(job: Callable[[int], None], threads: int) -> None:
    """Call `job(0)` here and offer the other numbers to helpers.

    A helper may come after the work is done, so `job` must keep all of its memory alive.
    """
    if threads == 1:
        job(0)
    else:
        _helpers.run(job, threads)


def aligned_bytes(size: int) -> Array:
    memory = np.zeros(size + _ALIGNMENT, np.uint8)
    return memory[-memory.ctypes.data % _ALIGNMENT :][:size]


_local = threading.local()


@contextmanager
def scratch_memory(size: int) -> Iterator[Array]:
    """Aligned bytes, kept for this thread's next call because fresh pages are slow.

    After an exception they are not kept: helpers may still be at work in them.
    """
    memory = _local.__dict__.pop("memory", None)
    if memory is None or len(memory) < size:
        memory = aligned_bytes(size)
    yield memory[:size]
    if len(memory) <= _KEPT_BYTES:
        _local.memory = memory
