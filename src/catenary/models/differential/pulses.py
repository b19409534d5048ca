"""Keeps steps short enough that no narrow pulse lies unseen between two stages.

A pulse may be 0 at every stage, but what it is made from is not: the argument of the exponential in
`exp(-((t - 50) / 0.05)**2)` shows from any distance where the peak lies. So the argument of each
function that can make a narrow feature is sampled along the step, and must change gently. By
induction from the time itself, those samples then miss nothing either.
"""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import numpy as np

from catenary.graph import control, ops
from catenary.graph.batching import call_batched
from catenary.graph.builder import Value
from catenary.graph.derivative_rules import differentiable_operands
from catenary.graph.derivatives import push_forward
from catenary.graph.primitives import Graph
from catenary.graph.tracing import call, inputs_of, trace
from catenary.models.differential.switches import (
    JUMPS,
    PERIODIC,
    STATE,
    TIME,
    levels_of,
    switch_positions,
)

SHARES = (1 - np.cos(np.linspace(0, np.pi, 8))) / 2  # of the step, at which it is sampled
# From the samples to their heights above the chord, and to their derivatives at the two ends.
_BULGES = np.eye(8) - np.outer(1 - SHARES, np.eye(8)[0]) - np.outer(SHARES, np.eye(8)[-1])
_END_SLOPES = (
    np.array([np.eye(8)[1], np.arange(8)]) @ np.linalg.inv(np.vander(SHARES, 8, True)) @ _BULGES
)

# These turn where their argument is within a few units of 0, and level off or vanish far from it.
_TURNING = {
    *("exp", "exp2", "expm1", "sinh", "cosh", "tanh", "logistic", "softplus"),
    *("erf", "erfc", "arctan", "arcsinh"),
}
_SINGULAR = {"sqrt", "cbrt", "log", "log2", "log10"}  # at 0, and so sharp wherever they come near
_AMPLIFIED = 100  # how much the derivatives at the ends magnify errors in the samples
_OVERFLOW = 710  # the logarithm of the greatest number
_FARTHEST = float(np.arcsinh(745 / 4))  # beyond which an exponential is 0


class Pulses(NamedTuple):
    """`graph` takes what the rates take, and gives four vectors.

    They are the arguments of turning functions, those of singular ones, and the levels
    that might cross 0, or a whole number, and come back.
    """

    graph: Graph

    def risk(self, params: Value, times: Any, states: Any, errors: Any) -> Value:
        """How many times too long the step is. NaN lies in an unused branch, and is passed over.

        Whatever the states' `errors` could explain does not count.
        """
        found: list[Any] = call_batched(self.graph, [params], [times, states])
        turning, singular, levels, periodic = found
        uneven = errors * np.sqrt(np.arange(2, 2 + len(errors)))  # so that they do not cancel
        exact, moved = (
            call(self.graph, params, times[0], x) for x in (states[0], states[0] + uneven)
        )
        blurs = [_AMPLIFIED * abs(a - b) for a, b in zip(exact, moved, strict=True)]
        # On these scales, steps close in on a feature geometrically.
        turning = np.clip(np.arcsinh(turning * 0.25), -_OVERFLOW, _OVERFLOW)
        near = np.clip(turning, -_FARTHEST, _FARTHEST)
        dips = _BULGES @ np.clip(np.log(abs(singular) + blurs[1]), -_OVERFLOW, _OVERFLOW)
        squares = [(near.max(axis=0) - near.min(axis=0)) ** 2, 2 * abs(_BULGES @ turning)]
        squares.append(np.maximum(-2 * dips, 0.8 * dips))

        # A parabola crosses 0 and comes back if its `bend` is twice the `room`.
        levels = np.concatenate([levels, periodic - ops.nearest_whole(periodic[3])], 1)
        rises = levels - levels[0]
        bend = np.maximum(
            abs(_END_SLOPES @ rises).sum(axis=0), 8 * abs(_BULGES @ rises).max(axis=0)
        )
        bend = bend - np.concatenate(blurs[2:])
        squares.append(bend / (np.sqrt(abs(levels[0])) + np.sqrt(abs(levels[-1]))) ** 2)
        greatest = [np.where(x > 0, x, 0).max() for x in squares if x.size]
        return ops.hold(np.sqrt(functools.reduce(np.maximum, greatest)))


def pulses_of(rates: Graph) -> Pulses | None:
    """Singularities and kinks count only if they move with the time.

    Those of the state alone lie at 0 as a rule, where a spent state would hover for ever.
    """
    timed, moving = (
        control.reached(rates, x, differentiable_operands) for x in ([TIME], [TIME, STATE])
    )
    of_state = control.reached(rates, [STATE])
    nodes = {k: rates.nodes[k] for k in switch_positions(rates)}
    switches = _curved(
        rates, [k for k, x in nodes.items() if x.op in JUMPS or not timed.isdisjoint(x.args)]
    )

    def watched(*inputs: Value) -> tuple[Value, ...]:
        values = rates.values(inputs[0].builder.repeat, inputs)
        turning, singular, levels, periodic = ([inputs[0][:0]] for _ in range(4))
        for node in rates.nodes:
            moves = [x in timed for x in node.args]
            operands: list[Any] = [values[x] for x in node.args]
            if node.op in _TURNING and node.args[0] in moving:
                turning.append(operands[0])
            elif (node.op in _SINGULAR and moves[0]) or (node.op == "divide" and moves[1]):
                singular.append(operands[-1])
            elif node.op == "power" and any(moves):
                base, exponent = operands
                turning += [exponent * np.log(abs(base))] * (node.args[0] not in of_state)
                singular.append(ops.select(exponent < 0, base, 1))
        for k, (level, _) in zip(switches, levels_of(rates, switches, *inputs), strict=True):
            (periodic if rates.nodes[k].op in PERIODIC else levels).append(level)
        return tuple(map(control.joined, (turning, singular, levels, periodic)))

    graph = trace(watched, *inputs_of(rates))
    return Pulses(graph) if any(x.size for x in graph.results) else None


def _curved(rates: Graph, switches: list[int]) -> list[int]:
    """Those whose levels are not linear in the time and the state."""
    if not switches:
        return []
    inputs = inputs_of(rates)
    levels = trace(lambda *x: tuple(y for y, _ in levels_of(rates, switches, *x)), *inputs)
    speeds = trace(
        lambda *x: tuple(push_forward(levels, x[:3], [None, *x[3:]])), *inputs, *inputs[1:]
    )
    changing = control.reached(speeds, [TIME, STATE])
    return [k for k, speed in zip(switches, speeds.outputs, strict=True) if speed in changing]
