"""The addresses of arrays' data."""

from __future__ import annotations

import ctypes
from collections.abc import Iterable

from catenary.engines.native.codegen.conventions import DATA
from catenary.engines.sparse import SparseRows
from catenary.graph.primitives import Array

_word_at = ctypes.c_int64.from_address


def addresses_of(arrays: Iterable[Array | SparseRows | None]) -> list[int]:
    """Each one's `ctypes.data`, in a fraction of the time, and 0 for None."""
    return [
        0 if x is None else _word_at(id(x.table if type(x) is SparseRows else x) + DATA).value
        for x in arrays
    ]
