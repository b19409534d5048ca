"""The primitive that solves a differential equation once for the times of all rows.

Its operands are the parameters and any array of times, and its result has a last axis of states.
The solver stays out of sight, so that graphs remain small while they are transformed, and all the
graphs of a fit share its compiled code. Where it must be part of a kernel or of an export,
`tracing.with_solvers` writes it out as loops.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Protocol

import numpy as np

from catenary.graph import ops
from catenary.graph.builder import Builder, Value
from catenary.graph.primitives import Array, Graph, Node


class Solver(Protocol):
    """What the primitive needs of its attribute."""

    @property
    def size(self) -> int:
        """The number of states."""

    @property
    def varied(self) -> tuple[int, ...]:
        """The positions of the parameters that it has derivatives in."""

    @property
    def is_rough(self) -> bool:
        """Whether it serves a search for starts, whose solves differ too much to share vectors."""

    def differentiated(self) -> Solver:
        """The solver in which each state is followed by its derivatives."""

    def __call__(self, params: Array, times: Array, strict: bool = False) -> Array:
        """A row for each time. Where the solve fails it has NaN, or if `strict`, it raises."""

    def traced(
        self, params: Value, times: Value, dtype: np.dtype[np.floating], alone: bool
    ) -> Value:
        """The same, as loops. It is `alone` if no other example shares its SIMD vectors."""

    def rates(self, params: Value, times: Value, states: Value) -> Value:
        """The derivatives in time."""


def solve(params: Value, times: Value, solver: Solver) -> Value:
    return params.builder.emit("solve", [params, times], solver)


def _jacobian(y: Value) -> tuple[Value, Array | None]:
    """In the varied parameters, and the matrix that picks those, unless they are all."""
    (solver,), count = y.node.attrs, y.operands[0].size
    both = y.builder.emit("solve", y.operands, solver.differentiated()).reshape(*y.shape, -1)
    picks = None if len(solver.varied) == count else np.eye(count)[list(solver.varied)]
    return both[..., 1:], picks


def _rates(y: Value) -> Value:
    rates: Value = y.node.attrs[0].rates(*y.operands, y)
    return rates


def cotangent(k: int, g: Value, y: Value, *operands: Value) -> Value:
    if k:
        return ops.zero_safe_multiply(g, _rates(y)).sum(axis=-1)
    (jacobian, picks), axes = _jacobian(y), range(y.ndim)
    found = ops.contract(ops.broadcast(g, y.shape), jacobian, axes, [*axes, y.ndim], [y.ndim])
    return found if picks is None else found @ picks


def tangent(k: int, given: Value, y: Value) -> Value:
    if k:
        return ops.zero_safe_multiply(given[..., None], _rates(y))
    jacobian, picks = _jacobian(y)
    found: Value = jacobian @ (given if picks is None else picks @ given)
    return found


def merged(builder: Builder, graph: Graph, inputs: Sequence[Value]) -> list[Value]:
    """The outputs, without any solve that another repeats with further derivatives."""
    present = {(node.args, node.attrs[0]) for node in graph.nodes if node.op == "solve"}

    def rule(node: Node, *operands: Value) -> Value:
        if node.op == "solve" and (node.args, wider := node.attrs[0].differentiated()) in present:
            both = rule(node._replace(attrs=(wider,)), *operands)
            return both.reshape(*operands[1].shape, node.attrs[0].size, -1)[..., 0]
        return builder.repeat(node, *operands)

    return graph.interpret(rule, inputs)


@functools.lru_cache(maxsize=256)
def solves_in(graph: Graph) -> tuple[Node, ...]:
    """Also those in loops."""
    return tuple(node for node in graph.all_nodes() if node.op == "solve")
