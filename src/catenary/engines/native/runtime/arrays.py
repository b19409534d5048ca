"""Where an array's fields lie, as NumPy's C interface lays them out (`PyArrayObject_fields`)."""

from __future__ import annotations

import ctypes

from catenary.graph.primitives import Array

HEADER = object.__basicsize__  # an object's type is the last word of its header
DATA, RANK, SHAPE, DTYPE, FLAGS = (HEADER + 8 * word for word in (0, 1, 2, 5, 6))

_word_at = ctypes.c_int64.from_address


def address_of(array: Array) -> int:
    """`array.ctypes.data`, in a fraction of the time."""
    return _word_at(id(array) + DATA).value
