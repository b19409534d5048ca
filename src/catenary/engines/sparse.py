"""A sparse matrix as the short, dense rows that `graph/sparsity.py` rewrites a graph for."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from catenary.graph.primitives import Array, Graph
from catenary.graph.sparsity import on_stored_entries

_FEWEST_ENTRIES = 16
_MANY_ROWS = 2**10
_COLUMNS_PER_ENTRY = 20  # with fewer, a dense product is quicker than picking rows


def is_sparse(x: Any) -> bool:
    sparse = sys.modules.get("scipy.sparse")
    return sparse is not None and bool(sparse.issparse(x))


def suited_to(graph: Graph, rows: Any) -> Graph:
    """The graph for these `rows` of its second input, which is another only if that pays."""
    if not is_sparse(rows):
        return graph
    fullest = max(int(np.diff(rows.indptr).max(initial=0)), _FEWEST_ENTRIES)
    # Few counts, so that like matrices share their code, and fewer still for a stream of batches.
    step = 1 << (fullest - 1).bit_length() - (3 if rows.shape[0] >= _MANY_ROWS else 0)
    count = -(-fullest // step) * step
    pays = count * _COLUMNS_PER_ENTRY <= rows.shape[1]
    return (on_stored_entries(graph, count) if pays else None) or graph


class StoredEntries:
    """Each row of a CSR `matrix` as `count` columns over their values."""

    def __init__(self, matrix: Any, count: int) -> None:
        self.matrix, self.shape = matrix, (matrix.shape[0], 2, count)

    def __getitem__(self, which: slice | Array) -> Array:
        block = self.matrix[which]
        is_stored = np.arange(self.shape[2]) < np.diff(block.indptr)[:, None]
        rows = np.zeros((block.shape[0], *self.shape[1:]), np.result_type(block.dtype, np.float32))
        rows[:, 0][is_stored], rows[:, 1][is_stored] = block.indices, block.data
        return rows
