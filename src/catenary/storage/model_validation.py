"""Limits the work that the models in a file may ask for. Their constructors check the rest."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from catenary.graph.primitives import Graph, Node
from catenary.models import wrappers
from catenary.models.model import Model
from catenary.storage.container import require
from catenary.tensors.canonical import expansion
from catenary.tensors.sizes import Size

# What any file may ask for, and how much more for each byte that it has.
FREE_ENTRIES, ENTRIES_PER_BYTE = 2**24, 8
FREE_OPERATIONS, OPERATIONS_PER_BYTE = 100_000, 1
MAX_LOOPED_ENTRIES = 2**34  # that one example's loops compute, if each takes its most steps

_ATOM_OPERATIONS = 4
_DERIVATIVE_GROWTH = 3
_SCANS_PER_OPERATION = 100


class Auditor:
    """Refuses terms that ask for far more work than the file is long.

    *Entries* stand for memory, and *operations* for the time that tracing takes. Both are spent
    before the work is done.
    """

    def __init__(self, file_bytes: int) -> None:
        self._entries = FREE_ENTRIES + ENTRIES_PER_BYTE * file_bytes
        self._operations = FREE_OPERATIONS + OPERATIONS_PER_BYTE * file_bytes
        self._widest_join = 0
        self._outermost: dict[int, Model] = {}  # the closed models that no other contains so far

    def spend(self, entries: int = 0, operations: int = 0) -> None:
        self._entries -= entries
        self._operations -= operations
        require(
            self._entries >= 0 and self._operations >= 0,
            f"One example would take more than {FREE_ENTRIES:,} numbers or {FREE_OPERATIONS:,} "
            "operations beyond what the file's length allows. Use fewer or smaller parts.",
        )

    def size(self, size: Size) -> Size:
        """Charge for each term of the size multiplied out, which a comparison may do."""
        terms, _ = expansion(size)
        self.spend(operations=terms - 1)
        return size

    def graph(self, graph: Graph) -> Graph:
        self._spend_on_nodes(graph)
        _check_loops(graph)
        return graph

    def _spend_on_nodes(self, graph: Graph, passes: int = 0) -> None:
        """Charge for the nodes, and for two kinds of scan over them.

        Simplifying a slice may scan all the operands of a concatenation before it, and a loop's
        dependencies may take `passes` over its body, one for each state.
        """
        for loop in (node.attrs[0] for node in graph.nodes if node.op == "loop"):
            self._spend_on_nodes(loop.body, max(passes, 1) * (loop.states + 1))
        joins: list[int] = []
        for node in graph.nodes:
            earlier = self._widest_join if node.op == "input" and node.varying else 0
            joins.append(max(earlier, len(node.args), *(joins[k] for k in node.args)))
        self._widest_join = max(joins, default=0)
        scans = sum(n for n, node in zip(joins, graph.nodes, strict=True) if node.op == "slice")
        scans += passes * len(graph.nodes)
        self.spend(_entries(graph.nodes), len(graph.nodes) + scans // _SCANS_PER_OPERATION)

    def record(self, record: Any) -> None:
        """Charge for what has just been put together. Its parts have been paid for already."""
        if isinstance(record, wrappers.Each | wrappers.WithDerivative):  # these trace again
            self.spend(operations=_operations(record))
        if isinstance(record, Model) and not record.is_open:
            width = record.input_size.dim + record.output_size.dim
            self.spend(entries=width + (0 if record.children else record.param_size.dim))
            for part in record.children:
                self._outermost.pop(id(part), None)
            self._outermost[id(record)] = record

    def finish(self) -> None:
        """Trace every whole model, now that all of their parts are known to be affordable."""
        for model in self._outermost.values():
            shape = model.graph.results[0].shape
            require(shape == (model.output_size.dim,), "A model's output has the wrong size.")
            self.spend(_entries(model.graph.all_nodes()))
            _check_loops(model.graph)


def _entries(nodes: Iterable[Node]) -> int:
    return sum(node.size for node in nodes)


def _check_loops(graph: Graph) -> None:
    def looped(part: Graph) -> int:
        loops = [node.attrs[0] for node in part.nodes if node.op == "loop"]
        total = sum(x.count * (1 + _entries(x.body.nodes) + looped(x.body)) for x in loops)
        for solver in (node.attrs[0] for node in part.nodes if node.op == "solve"):
            computed = (node for node in solver.equations.nodes if node.args)  # and not its tables
            total += solver.max_steps * (_entries(computed) + looped(solver.equations))
        return int(total)

    require(
        looped(graph) <= MAX_LOOPED_ENTRIES,
        f"One example's loops could compute more than {MAX_LOOPED_ENTRIES:,} numbers. "
        "Use fewer steps, or smaller ones.",
    )


def _operations(model: Model) -> int:
    """About how many nodes the model's graph has."""
    graphs = [getattr(model, name) for name in ("function", "rates") if hasattr(model, name)]
    own = sum(len([*graph.all_nodes()]) for graph in graphs) or _ATOM_OPERATIONS
    inside = sum(map(_operations, model.children))
    return own + inside * (_DERIVATIVE_GROWTH if isinstance(model, wrappers.WithDerivative) else 1)
