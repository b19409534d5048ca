"""Keeps BLAS on one thread while a trainer alternates it with native code.

After each small product, BLAS's idle threads spin on the cores that the kernels need.
"""

from __future__ import annotations

import contextlib
import functools
import sys
import threading
from collections.abc import Iterator
from typing import Any

from catenary.training.objective import Objective

_THREADED = 500  # parameters, past which a factorization gains from threads
_lock = threading.Lock()
_limits: list[Any] = []  # one for each fit in progress


@functools.cache
def _controller(scipy_is_loaded: bool) -> Any:
    """SciPy brings a BLAS of its own, so look again once it is there."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def would_hinder(objective: Objective) -> bool:
    """Whether BLAS would start threads, and should not, for work on this objective's curvature."""
    count = objective.model.param_size.dim
    tiny = count <= 16 and len(objective.examples) <= 1000
    return not tiny and (count <= _THREADED or objective.threads == 1)


def on_one_thread(needed: bool = True) -> contextlib.AbstractContextManager[None]:
    """The limit is the whole process's. Whichever fit ends last restores the first setting."""
    return _limited() if needed else contextlib.nullcontext()


@contextlib.contextmanager
def _limited() -> Iterator[None]:
    with _lock:
        controller = _controller("scipy.linalg" in sys.modules)
        _limits.append(controller.limit(limits=1, user_api="blas"))
    try:
        yield
    finally:
        with _lock:
            _limits.pop().restore_original_limits()
