"""How much work a graph is. The choices of engine, threads and block size follow from it."""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

from catenary.graph.primitives import TOTALS, Graph, Shape
from catenary.graph.sparsity import sparse_values

_LARGE_MATRIX = 2**14  # entries, from which sharing out its work is worth a meeting of threads
# In dense products: to find the row that a stored entry picks, and to use one number of it.
_SPARSE_ENTRY, _SPARSE_PRODUCT = 50, 10
_MOVES = ("reshape", "transpose", "concatenate")


def is_large_matrix(entries: int) -> bool:
    return entries >= _LARGE_MATRIX


class Work(NamedTuple):
    """Counts for one example, except `sums`: the entries of the outputs summed over examples.

    `matrices` has the shapes of the large products that go straight into those outputs.
    `revisits` are the entries that loops compute again, in memory that they have used before.
    `copies` are those of windows, which only NumPy stores. `weights` are the `products`, but
    without the repeats of a weight at each step or window. `inputs` are the numbers that an example
    brings, and `skipped` are the rows of the `matrices` that its sparse input does not pick.
    """

    products: int
    other: int
    entries: int
    operations: int
    sums: int
    matrices: tuple[Shape, ...] = ()
    revisits: int = 0
    copies: int = 0
    weights: int = 0
    inputs: int = 0
    skipped: int = 0

    @property
    def product_seconds(self) -> float:
        return self.products / 50e9

    @property
    def native_seconds(self) -> float:
        """A rough time per example on one core. Fixed figures keep choices reproducible."""
        return 2e-9 + self.product_seconds + self.other / 20e9

    def numpy_seconds(self, rows: int) -> float:
        each = self.products / 20e9 + (self.entries + self.revisits + self.copies) / 1e9
        return (self.operations + 20) * 3e-6 + rows * each + self.sums / 2e8


@functools.lru_cache(maxsize=256)
def work_of(graph: Graph) -> Work:
    products = other = entries = operations = revisits = copies = weights = 0
    sparse = sparse_values(graph)
    for position, node in enumerate(graph.nodes):
        operands = [graph.nodes[position] for position in node.args]
        if node.op == "loop":
            step, count = work_of(node.attrs[0].body_for(operands)), node.attrs[0].usual_count
            products, other = products + count * step.products, other + count * step.other
            entries, operations = entries + step.entries, operations + count * step.operations
            revisits += (count - 1) * step.entries + count * step.revisits
            copies, weights = copies + step.copies, weights + step.weights
        if position in sparse or not (node.varying or node.op in TOTALS):
            continue
        weight = node.primitive.cost
        if node.args and node.args[0] in sparse:
            across = node.size // operands[0].size if node.op in TOTALS else node.size
            products += sparse[node.args[0]] * (_SPARSE_ENTRY + _SPARSE_PRODUCT * across)
        elif node.op.endswith("contract"):
            labels = node.attrs[0] + node.attrs[1]
            lengths = dict(zip(labels, operands[0].shape + operands[1].shape, strict=True))
            products += math.prod(lengths.values())
            weights += sum(x.size for x in (node, *operands) if not x.varying)
        elif node.op in ("sum", "max", "total", "total_scatter", "overlap_add"):
            other += weight * operands[0].size
        else:
            other += weight * node.size
        entries += node.size if node.varying and weight else 0
        if node.op == "overlap_add" and operands[0].primitive.cost:  # its terms are not stored
            entries, copies = (
                entries - operands[0].size * node.varying,
                copies + 3 * operands[0].size,
            )
        copies += node.size if node.op == "window" else 0
    sums = sum(node.size for node in graph.results if not node.varying)
    worked_on = {x for node in graph.nodes if node.op not in _MOVES for x in node.args}
    large = [
        node
        for position, node in enumerate(graph.nodes)
        if node.op == "total_contract" and is_large_matrix(node.size) and position not in worked_on
    ]
    if operations or copies:  # shards cut plain nests, and not loops or windows
        large = []
    else:
        weights = products
    operations += len(graph.nodes)
    inputs = sum(
        2 * sparse[k] if k in sparse else x.size for k, x in enumerate(graph.inputs) if x.varying
    )
    picked = [node.args[0] for node in large if node.args[0] in sparse]
    skipped = sum(graph.nodes[x].size - sparse[x] for x in picked)
    matrices, counts = tuple(x.shape for x in large), (revisits, copies, weights, inputs, skipped)
    return Work(products, other, entries, operations, sums, matrices, *counts)
