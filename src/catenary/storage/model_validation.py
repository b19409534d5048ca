"""Checks on terms that were read from a file, and so did not come through the constructors."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from catenary.graph.primitives import Graph
from catenary.graph.tracing import Input, inputs_of, per_example, shared
from catenary.models import activations, combinators, costs, custom, layers, plain, wrappers
from catenary.models.model import Model
from catenary.models.parameters import ParameterArray
from catenary.storage.container import require
from catenary.tensors.sizes import Size

# What any file may ask for, and how much more for each byte that it has.
FREE_ENTRIES, ENTRIES_PER_BYTE = 2**24, 8
FREE_OPERATIONS, OPERATIONS_PER_BYTE = 100_000, 1

_ATOM_OPERATIONS = 4
_DERIVATIVE_GROWTH = 3
_SCANS_PER_OPERATION = 100


class Auditor:
    """Refuses terms that are inconsistent, or that ask for far more work than the file is long.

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
        """Comparing sizes may multiply them out."""
        terms: list[int] = []
        for part in size.parts():
            operands = [terms.pop() for _ in part.operands]
            count = sum(operands) if part.operator == "+" else math.prod(operands)
            terms.append(min(count, 2**62))
        self.spend(operations=terms[0] - 1)
        return size

    def graph(self, graph: Graph) -> Graph:
        """Simplifying a slice may look through all parts of a join that comes before it."""
        joins: list[int] = []
        for node in graph.nodes:
            earlier = self._widest_join if node.op == "input" and node.varying else 0
            joins.append(max(earlier, len(node.args), *(joins[k] for k in node.args)))
        self._widest_join = max(joins, default=0)
        scans = sum(n for n, node in zip(joins, graph.nodes, strict=True) if node.op == "slice")
        self.spend(_entries(graph), len(graph.nodes) + scans // _SCANS_PER_OPERATION)
        return graph

    def record(self, record: Any) -> None:
        """Check what has just been put together. Its parts have been checked already."""
        sound = next((test for kind, test in _RULES.items() if isinstance(record, kind)), None)
        require(not sound or sound(record), f"The fields of a {type(record).__name__} disagree.")
        if isinstance(record, wrappers.Each | wrappers.WithDerivative):  # these trace again
            self.spend(operations=_operations(record))
        if isinstance(record, Model) and not record.is_open:
            width = record.input_size.dim + record.output_size.dim
            self.spend(entries=width + (0 if record._parts else record.param_size.dim))
            for part in record._parts:
                self._outermost.pop(id(part), None)
            self._outermost[id(record)] = record

    def finish(self) -> None:
        """Trace every whole model, now that all of their parts are known to be affordable."""
        for model in self._outermost.values():
            shape = model._graph.results[0].shape
            require(shape == (model.output_size.dim,), "A model's output has the wrong size.")
            self.spend(_entries(model._graph))


def _entries(graph: Graph) -> int:
    return sum(node.size for node in graph.nodes)


def _operations(model: Model) -> int:
    """About how many nodes the model's graph has."""
    own = len(model.graph.nodes) if hasattr(model, "graph") else _ATOM_OPERATIONS
    inside = sum(map(_operations, model._parts))
    return own + inside * (_DERIVATIVE_GROWTH if isinstance(model, wrappers.WithDerivative) else 1)


def _maps(graph: Graph, inputs: list[Input], rank: int) -> bool:
    return inputs_of(graph) == inputs and [len(node.shape) for node in graph.results] == [rank]


def _formula(f: custom.Formula) -> bool:
    count = sum(array.size for array in f.arrays)
    return (
        _maps(f.graph, [shared(count), per_example(f.inputs.dim)], rank=1)
        and all(len(array.start) == array.size for array in f.arrays)
        and len({array.name for array in f.arrays}) == len(f.arrays)
    )


def _parameter_array(array: ParameterArray) -> bool:
    start, low, high = (np.array(x, float) for x in (array.start, array.low, array.high))
    return (
        len(array.shape) <= 64  # NumPy's most
        and min(array.shape, default=0) >= 0
        and len(start) == len(low) == len(high) == array.size
        and bool((np.isfinite(start) & (low <= start) & (start <= high)).all())
    )


def _activation(f: activations.Activation) -> bool:
    known = f.name in activations.DEFINITIONS
    return known and f._with(options=())(**dict(f.options)) == f


def _chain(f: combinators.Chain) -> bool:
    return len(f.parts) > 1 and all(
        a.is_open or a.output_size.joins(b.input_size) for a, b in itertools.pairwise(f.parts)
    )


def _shared_input(f: combinators.SharedInput) -> bool:
    return all(
        part.is_open if f.is_open else part.input_size.dim == f.input_size.dim for part in f.parts
    )


def _frozen(f: wrappers.Frozen) -> bool:
    values = np.frombuffer(f.values, "<f8")
    return len(values) == f.inner.param_size.dim and bool(np.isfinite(values).all())


def _traced_cost(cost: costs.TracedCost) -> bool:
    f, y = cost.graph.inputs
    return _maps(cost.graph, [per_example(f.size), per_example(y.size)], rank=1)


# For the kinds whose constructors check more than their classes do. Those raise by themselves.
_RULES: dict[type, Callable[[Any], object]] = {
    ParameterArray: _parameter_array,
    activations.Activation: _activation,
    layers.Embedding: lambda f: layers.embedding(f.count, f.width),
    plain.Constant: lambda f: plain.constant(f.values),
    plain.Dropout: lambda f: plain.dropout(f.share),
    custom.Pointwise: lambda f: _maps(f.graph, [per_example()], rank=0),
    custom.Formula: _formula,
    combinators.Chain: _chain,
    combinators.Parallel: lambda f: len(f.parts) > 1 and f.input_size is not None,
    combinators.Sum: lambda f: len(f.parts) == len(f.subtracted) + 1 and _shared_input(f),
    combinators.Scaled: lambda f: len(f.parts) == 1 and math.isfinite(f.factor),
    combinators.SharedInput: lambda f: f.parts and _shared_input(f),
    wrappers.Frozen: _frozen,
    costs.Regularized: lambda cost: costs.regularize(cost.cost, cost.strength) == cost,
    costs.TracedCost: _traced_cost,
}
