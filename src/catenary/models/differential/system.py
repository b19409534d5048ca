"""The graphs that a solver needs of an equation, and those of its sensitivity equations."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import numpy as np

from catenary.graph import ops
from catenary.graph.batching import call_batched
from catenary.graph.builder import Value
from catenary.graph.derivatives import jacobian, push_forward
from catenary.graph.primitives import Array, Graph
from catenary.graph.tracing import Input, call, inputs_of, shared, trace
from catenary.models.differential.pulses import Pulses, pulses_of
from catenary.models.differential.switches import STATE, TIME, Switches, knots_in_time, switches_of


class System(NamedTuple):
    """Each graph takes the parameters first, and any states last.

    With a `base`, each state of that is followed by its derivatives in the `varied` parameters.

    Attributes:
        initial: Gives the first state.
        rates: From the time and the state.
        dose_times: Gives those, if there are doses.
        dosed: From the time, a dose's number and the state, to the state after that dose.
        crossed: From the times and the states just before and after a switch, to the latter.
        kinks: The switches that are not stepped to.
        is_linear: Whether the rates' Jacobian is the same at all times and states.
    """

    initial: Graph
    rates: Graph
    dose_times: Graph | None
    dosed: Graph | None
    knots: Array
    switches: Switches | None
    crossed: Graph | None
    kinks: Switches | None
    pulses: Pulses | None
    is_linear: bool
    base: System | None = None
    varied: tuple[int, ...] = ()

    @property
    def is_autonomous(self) -> bool:
        return TIME not in self.rates.ancestors(self.rates.outputs)

    def columns(self, state: Value) -> Value:
        """A column for the base's states, and one for their derivatives in each parameter."""
        return state.reshape(-1, 1 + len(self.varied))

    def own(self, state: Value) -> Any:
        """Along the last axis, the equation's own states without their derivatives of any order."""
        if not self.base:
            return state
        return self.base.own(state.reshape(*state.shape[:-1], -1, 1 + len(self.varied))[..., 0])

    def flips(self, switches: Switches, params: Value, *ends: tuple[Value, Value]) -> list[Any]:
        """Which switches differ between two times and states, and their levels at each."""
        (first, before), (last, after) = (
            call(switches.graph, params, time, self.own(state)) for time, state in ends
        )
        return [(before < after) | (before > after), first, last]

    def own_jacobian(self, params: Value, time: Value, state: Value) -> Value:
        if self.base:
            return self.base.own_jacobian(params, time, self.columns(state)[:, 0])
        return jacobian(self.rates, [params, time, state], STATE)


def _is_linear(rates: Graph) -> bool:
    inputs = inputs_of(rates)
    change = trace(
        lambda *x: push_forward(rates, x[:-1], [None, None, x[-1]])[0], *inputs, inputs[-1]
    )
    return {TIME, STATE}.isdisjoint(change.ancestors(change.outputs))


@functools.lru_cache(maxsize=64)
def system_of(
    initial: Graph, rates: Graph, doses: Graph | None, varied: tuple[int, ...], order: int
) -> System:
    """`doses` gives a row for each: its time, and then what it adds to each state."""
    if order:
        base = system_of(initial, rates, doses, varied, order - 1)
        changes: dict[str, Any] = {
            name: _with_derivatives(graph, varied, states)
            for name, states in (("initial", 0), ("rates", 1), ("dosed", 1), ("crossed", 2))
            if (graph := getattr(base, name))
        }
        return base._replace(base=base, varied=varied, **changes)
    params, time, state = inputs_of(rates)
    switches = switches_of(rates)
    return System(
        initial,
        rates,
        doses and trace(lambda x: call(doses, x)[0][:, 0], params),
        doses and trace(functools.partial(_dosed, rates, doses), params, time, time, state),
        knots_in_time(rates),
        switches,
        switches
        and trace(functools.partial(_crossed, rates, switches), params, time, time, state, state),
        switches_of(rates, kinks=True),
        pulses_of(rates),
        _is_linear(rates),
    )


def _delayed(state: Value, before: Value, after: Value, moment: Value) -> Value:
    """The state itself, but with the derivative that it has if the rates jump at that `moment`."""
    found: Value = state + ops.zero_safe_multiply(
        ops.hold(before - after), moment - ops.hold(moment)
    )
    return found


def _dosed(
    rates: Graph, doses: Graph, params: Value, time: Value, number: Value, state: Value
) -> Value:
    dose = ops.take(call(doses, params)[0], number)
    after = state + dose[1:]
    if 0 not in doses.ancestors(doses.outputs):
        return after  # type: ignore[no-any-return]
    derivatives = [call(rates, params, time, x)[0] for x in (state, after)]
    return _delayed(after, derivatives[0], derivatives[1], dose[0])


def _crossed(
    rates: Graph, switches: Switches, params: Value, time: Value, end: Value, *states: Value
) -> Value:
    points = [params, time, states[0]], [params, end, states[1]]
    before, after = (call(rates, *x)[0] for x in points)
    (levels, sides), (_, later) = (call(switches.graph, *x) for x in points)
    speeds = push_forward(switches.graph, points[0], [None, params.builder.lift(1), before])[0]
    # Switches that follow from the first one flip with it.
    places = np.arange(len(levels))
    is_first = places == np.where((sides != later) & (speeds != 0), places, len(places)).min()
    moment = np.where(is_first, -levels / ops.hold(speeds), 0).sum()
    return _delayed(states[1], before, after, moment)


def _with_derivatives(graph: Graph, varied: tuple[int, ...], states: int) -> Graph:
    """The same map, where its last inputs and its output are followed by their derivatives."""
    inputs = inputs_of(graph)
    others, count = len(inputs) - states, graph.results[0].size

    def tangents(*given: Value) -> Value:
        direction, *of_states = given[len(inputs) :]
        seeds = [direction, *[None] * (others - 1), *of_states]
        return push_forward(graph, given[: len(inputs)], seeds)[0]

    linear = trace(tangents, *inputs, inputs[0], *inputs[others:])
    directions = np.eye(inputs[0].shape[0])[list(varied)]

    def both(*given: Value) -> Value:
        *given, seeds = given  # type: ignore[assignment]
        columns = [x.reshape(count, -1) for x in given[others:]]
        values = [*given[:others], *(x[:, 0] for x in columns)]
        (own,) = call(graph, *values)
        (derivatives,) = call_batched(linear, values, [seeds, *(x[:, 1:].T for x in columns)])
        return ops.concatenate([own[:, None], derivatives.T], 1).ravel()

    wider = [*inputs[:others], *[shared(count * (1 + len(varied)))] * states]
    found = _values_first(trace(both, *wider, Input(directions.shape)))
    return trace(lambda *x: call(found, *x, x[0].builder.lift(directions))[0], *wider)


def _values_first(graph: Graph) -> Graph:
    """With single numbers before all that has the axis of parameters, so that each kind fuses."""
    late = set[int]()
    for position, node in enumerate(graph.nodes):
        if node.args and (
            not late.isdisjoint(node.args) or (node.primitive.cost and node.size > 1)
        ):
            late.add(position)
    order = sorted(range(len(graph.nodes)), key=late.__contains__)
    moved = {position: place for place, position in enumerate(order)}
    nodes = (graph.nodes[k] for k in order)
    return Graph(
        tuple(node._replace(args=tuple(moved[x] for x in node.args)) for node in nodes),
        tuple(moved[x] for x in graph.outputs),
    )
