"""Random numbers that depend only on a seed, a step, a stream, a row and an entry.

These functions take NumPy's `uint32` arrays or LLVM's `i32` values, so both engines agree.
"""

from __future__ import annotations

from typing import Any

UNIT = 2.0**-24


def _mix(bits: Any) -> Any:
    bits = (bits ^ (bits >> 16)) * 0x7FEB352D
    bits = (bits ^ (bits >> 15)) * 0x846CA68B
    return bits ^ (bits >> 16)


def step_key(seed: Any, step: Any) -> Any:
    return _mix(_mix(seed) + step)


def draw(key: Any, stream: int, counter: Any) -> Any:
    """Whole numbers below 1 / UNIT. `counter` numbers the entries of a batch, row by row."""
    return _mix(_mix(counter + key) ^ _mix(key + (stream + 1) % 2**32)) >> 8
