"""The graphs that a solver needs of an equation, and those of its sensitivity equations."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from catenary.graph import control, ops
from catenary.graph.batching import call_batched
from catenary.graph.builder import Value
from catenary.graph.derivatives import jacobian, push_forward
from catenary.graph.primitives import Array, Graph
from catenary.graph.tracing import Input, call, inputs_of, like, shared, trace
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
    """

    initial: Graph
    rates: Graph
    dose_times: Graph | None
    dosed: Graph | None
    knots: Array
    switches: Switches | None
    crossed: Graph | None
    base: System | None = None
    varied: tuple[int, ...] = ()

    @property
    def is_autonomous(self) -> bool:
        return TIME not in self.rates.ancestors(self.rates.outputs)

    def columns(self, state: Value) -> Value:
        """A column for the base's states, and one for their derivatives in each parameter."""
        return state.reshape(-1, 1 + len(self.varied))

    def sides(self, params: Value, time: Value, state: Value) -> list[Value]:
        """The switches' levels and sides."""
        if self.base:
            return self.base.sides(params, time, self.columns(state)[:, 0])
        assert self.switches
        return call(self.switches.graph, params, time, state)

    def fastest_rate(self, params: Value, time: Value, state: Value) -> Any:
        """A bound on the Jacobian's real eigenvalues, in whatever units. 0 if it is not finite."""
        if self.base:
            return self.base.fastest_rate(params, time, self.columns(state)[:, 0])
        matrix = jacobian(self.rates, [params, time, state], STATE)
        square = abs(ops.zero_safe_multiply(matrix, matrix.T)).sum()
        return np.sqrt(np.where(square < np.inf, square, 0))

    def linearized(
        self, params: Value, time: Value, state: Value
    ) -> tuple[Any, Callable[..., Any]]:
        """The `drift` and the `solver` of `stiff_step`.

        The Jacobian is block triangular, with the base's for each block on the diagonal. So only
        that is inverted, and only the derivatives in the base's states are needed.
        """
        (count, width), lift = self.columns(state).shape, params.builder.lift

        def rates(params: Value, time: Value, own: Value, others: Value) -> Value:
            return call(self.rates, params, time, _joined(own, others))[0]

        given = [params, time, self.columns(state)[:, 0], self.columns(state)[:, 1:]]
        graph = trace(rates, *map(like, given))
        drift = 0 if self.is_autonomous else push_forward(graph, given, _only(TIME, lift(1)))[0]
        along = trace(
            lambda *x: push_forward(graph, x[:-1], _only(STATE, x[-1]))[0],
            *inputs_of(graph),
            shared(count),
        )
        (changes,) = call_batched(along, given, [lift(np.eye(count))])
        matrix = changes.reshape(count, count, width)[:, :, 0].T
        couplings = np.where(np.arange(count * width) % width, changes, 0)

        def solver(shift: Value) -> Callable[[Value], Any]:
            inverse = _inverse(shift * np.eye(count) - matrix)

            def solved(right: Value) -> Any:
                if width > 1:
                    right = right + (inverse @ self.columns(right)[:, 0]) @ couplings
                return (inverse @ self.columns(right)).ravel()

            return solved

        return drift, solver


def _only(place: int, tangent: Value) -> list[Value | None]:
    return [tangent if k == place else None for k in range(4)]


def _joined(own: Value, derivatives: Value) -> Value:
    return ops.concatenate([own[:, None], derivatives], 1).ravel()


def _inverse(matrix: Value) -> Value:
    """By Gauss and Jordan. Each step moves its pivot's row and column to the end.

    Without a search for pivots, units do not matter. A small pivot shows as the error of the step,
    and a shorter step makes the diagonal dominant.
    """

    def eliminated(states: list[Value], _: object) -> tuple[list[Value], tuple[()]]:
        (before,) = states
        pivot = 1 / before[:1, :1]
        row, column = before[:1, 1:] * pivot, before[1:, :1]
        rows = [before[1:, 1:] - column * row, -column * pivot], [row, pivot]
        return [ops.concatenate([ops.concatenate(x, 1) for x in rows])], ()

    return control.loop(eliminated, [matrix], count=len(matrix))[0][0]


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
    slopes = [call(rates, params, time, x)[0] for x in (state, after)]
    return _delayed(after, slopes[0], slopes[1], dose[0])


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
        return _joined(own, derivatives.T)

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
