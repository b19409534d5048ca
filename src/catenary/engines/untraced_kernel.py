"""Runs a graph that calls Python: those calls on all rows, and the rest on the rows asked for."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from catenary.engines.arrays.evaluator import Context, evaluate
from catenary.engines.kernel import Kernel, NoiseKey, NumpyKernel, Rows
from catenary.engines.tied_rows import tied
from catenary.graph.builder import Value
from catenary.graph.primitives import Array, Graph, Node
from catenary.graph.tracing import Input, inputs_of, trace
from catenary.graph.untraced_calls import untraced_positions

_REMEMBERED = 4


@functools.lru_cache(maxsize=64)
def _split(graph: Graph) -> tuple[Graph, Graph]:
    """The graph of the calls, and the whole graph with their results as further inputs."""
    calls, count = graph.pruned(positions := untraced_positions(graph)), len(graph.inputs)

    def rest(*inputs: Value) -> tuple[Value, ...]:
        given = dict(zip([graph.nodes[k] for k in positions], inputs[count:], strict=True))

        def step(node: Node, *operands: Value) -> Value:
            return given[node] if node in given else inputs[0].builder.repeat(node, *operands)

        return tuple(graph.interpret(step, inputs[:count]))

    return calls, trace(
        rest, *inputs_of(graph), *(Input(x.shape, x.varying) for x in calls.results)
    )


class UntracedKernel(NumpyKernel):
    """The graph's second input is the model's. `prepare` makes the kernel for the traced part."""

    def __init__(
        self,
        graph: Graph,
        dtype: np.dtype[Any],
        update: Graph | None,
        prepare: Callable[[Graph], Kernel],
    ) -> None:
        super().__init__(graph, dtype, update)
        self._calls, rest = _split(graph)
        self._rest = prepare(rest)

    def __call__(
        self, arguments: Sequence[Rows], order: Array | None = None, noise: NoiseKey | None = None
    ) -> list[Array]:
        rows, pairs = tied(arguments[1]), zip(self.graph.inputs, arguments, strict=True)
        given = [None if node.varying else np.asarray(x, float) for node, x in pairs]
        key = (self._calls, *(x.tobytes() for x in given if x is not None))
        if key not in rows.results:
            if len(rows.results) >= _REMEMBERED:
                del rows.results[next(iter(rows.results))]
            assert rows.whole is not None
            given[1], context = rows.whole, Context(np, np.dtype(float), len(rows.whole))
            rows.results[key] = evaluate(self._calls, given, context)
        results = zip(self._calls.results, rows.results[key], strict=True)
        picked = [x[rows.places] if node.varying else x for node, x in results]
        return self._rest([arguments[0], np.asarray(rows), *arguments[2:], *picked], order, noise)

    def of_params(
        self, others: Sequence[Rows], order: Array | None = None
    ) -> Callable[[Array], list[Array]]:
        return lambda params: self([params, *others], order)
