"""When a sparse matrix is worked on without its zeros, and how native code is given its rows."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from catenary.errors import DataError
from catenary.graph.primitives import Array, Graph
from catenary.graph.sparsity import SPARSE_ROW, on_stored_entries

_FEWEST_ENTRIES = 16
_COLUMNS_PER_ENTRY = 4  # with fewer, a dense product is quicker than picking rows


def is_sparse(x: Any) -> bool:
    sparse = sys.modules.get("scipy.sparse")
    return sparse is not None and bool(sparse.issparse(x))


def suited_to(graph: Graph, rows: Any) -> Graph:
    """The graph for these `rows` of its second input, which is another only if that pays."""
    if not is_sparse(rows):
        return graph
    mean = max(rows.nnz // max(rows.shape[0], 1), _FEWEST_ENTRIES)
    entries = 1 << mean.bit_length() - 1  # few counts, so that like matrices share their code
    pays = mean * _COLUMNS_PER_ENTRY <= rows.shape[1]
    return (on_stored_entries(graph, entries) if pays else None) or graph


class SparseRows:
    """Some rows of a CSR `matrix`, checked, for native code to read where they lie.

    Each row of `table` begins with three 64-bit words: the address of that row's columns, the
    address of its values, and their count. It is valid for as long as this object lives.
    """

    matrix: Any

    def __init__(self, matrix: Any, which: slice | Array, dtype: np.dtype[Any]) -> None:
        matrix = matrix.matrix if isinstance(matrix, SparseRows) else matrix
        count, width = matrix.shape
        is_whole = isinstance(which, slice) and which.indices(count) == (0, count, 1)
        self.matrix = matrix = matrix if is_whole else matrix[which]
        self.shape = matrix.shape
        starts = matrix.indptr.astype(np.int64)
        lengths, columns = np.diff(starts), matrix.indices[: starts[-1]]
        if not (
            starts[0] == 0 <= lengths.min(initial=0)
            and starts[-1] == len(columns) <= len(matrix.data)
            and 0 <= columns.min(initial=0) <= columns.max(initial=0) < width
        ):
            raise DataError("X is a damaged sparse matrix. `X.check_format()` says how.")
        self._arrays = [
            np.require(x, kind, ["C", "A"])
            for x, kind in ((columns, np.int32), (matrix.data, dtype))
        ]
        self.table = np.zeros((self.shape[0], SPARSE_ROW), dtype)
        addresses = [x.ctypes.data + starts[:-1] * x.itemsize for x in self._arrays]
        self.table.view(np.int64)[:, :3] = np.column_stack([*addresses, lengths])

    def __getitem__(self, which: slice | Array) -> Any:
        return self.matrix[which]
