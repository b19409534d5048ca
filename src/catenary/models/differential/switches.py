"""Finds, in the graph of the rates, the places where they jump or have a kink."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from catenary.graph import control, ops
from catenary.graph.builder import Value
from catenary.graph.derivative_rules import differentiable_operands
from catenary.graph.interpolation import knots_of
from catenary.graph.primitives import Array, Graph
from catenary.graph.tracing import inputs_of, trace

TIME, STATE = 1, 2  # among the inputs of the rates, after the parameters
_JUMPS = ("less", "less_equal", "sign", "floor", "fmod")
_KINKS = ("abs", "maximum", "minimum")


class Switches(NamedTuple):
    """`graph` takes what the rates take, and gives each switch's level and its side.

    The side changes where the level crosses 0, or if it is `periodic`, any whole number.
    """

    graph: Graph
    periodic: Array
    of_state: Array  # whether the level depends on that, and not on the time alone


def _timed_knots(rates: Graph) -> set[int]:
    """The positions of constant knots at which nothing but the time is interpolated."""
    pairs = knots_of(rates)
    constant = {knots for _, knots in pairs if rates.nodes[knots].op == "constant"}
    return constant - {knots for x, knots in pairs if x != TIME}


def knots_in_time(rates: Graph) -> Array:
    return np.unique(np.concatenate([[], *(rates.nodes[k].array for k in _timed_knots(rates))]))


def switches_of(rates: Graph) -> Switches | None:
    """All but `knots_in_time`, and the kinks that move with the state, which do no harm."""
    nodes, knots = rates.nodes, _timed_knots(rates)
    searches = rates.ancestors(x.args[1] for x in nodes if x.op == "take" and x.args[0] in knots)
    moving = control.reached(rates, [TIME, STATE], differentiable_operands)
    of_state = control.reached(rates, [STATE])
    positions = [
        k
        for k, node in enumerate(nodes)
        if (node.op in _JUMPS or (node.op in _KINKS and k not in of_state))
        and k not in searches
        and not moving.isdisjoint(node.args)
    ]

    def levels_and_sides(*inputs: Value) -> tuple[Value, ...]:
        values = rates.values(inputs[0].builder.repeat, inputs)
        found = [
            _switch(nodes[k].op, values[k], *[values[x] for x in nodes[k].args]) for k in positions
        ]
        return tuple(map(control.joined, zip(*found, strict=True)))

    if not positions:
        return None
    kinds = [(nodes[k].op in ("floor", "fmod"), k in of_state) for k in positions]
    flags = np.repeat(kinds, [nodes[k].size for k in positions], axis=0)
    return Switches(trace(levels_and_sides, *inputs_of(rates)), *flags.T)


def _switch(op: str, result: Value, a: Value, b: Value | None = None) -> tuple[Value, Value]:
    """A jump's side comes from its own result, so that it agrees with the rates to the last bit."""
    if op == "fmod":
        return a / b, ops.nearest_whole((a - result) / b)
    level = a if b is None else a - b
    return level, level > 0 if op in _KINKS else result
