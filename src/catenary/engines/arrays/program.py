"""A graph as a flat list of calls on arrays, planned once so that a run decides nothing.

On small arrays the time goes to the calls, not the arithmetic. So a value is held in whatever shape
it was made in, and is reshaped only for a call that needs another.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from catenary.graph.primitives import Graph, Node, Shape

ROWS = -1  # in a shape, the number of examples, or a multiple of it


class ArrayPlace(NamedTuple):
    """The place of an array among a run's values, and the shape that it has there."""

    place: int
    shape: Shape = ()


class Operand(NamedTuple):
    """A node, and the array that has its entries in C order, example by example."""

    node: Node
    slot: ArrayPlace


CONTEXT = ArrayPlace(0)  # what a run is given beside its arguments

Rule: TypeAlias = Callable[..., ArrayPlace]
# A function, and the places of its arguments and its result.
_Planned: TypeAlias = tuple[Callable[..., Any], list[int], int]
# A function, what fetches its arguments, the place of its result, and the places that it frees.
_Call: TypeAlias = tuple[Callable[..., Any], Callable[[list[Any]], Any], int, tuple[int, ...]]


def with_rows(node: Node, shape: Sequence[int] | None = None) -> Shape:
    """The node's shape, or `shape`, after an axis of rows if the node varies."""
    return (ROWS,) * node.varying + tuple(node.shape if shape is None else shape)


def _reshape(x: Any, shape: Shape) -> Any:
    return x.reshape(shape)  # every library has the method, and NumPy's function is slow


class CallList:
    """Collects the calls to the library `xp` that rules ask for."""

    def __init__(self, xp: Any, rules: Mapping[str, Rule], inputs: int) -> None:
        self.xp, self.rules = xp, rules
        self.values: list[Any] = [None] * (1 + inputs)
        self.calls: list[_Planned] = []
        self._reshaped: dict[tuple[int, Shape], ArrayPlace] = {}

    def _place(self, value: Any = None) -> int:
        self.values.append(value)
        return len(self.values) - 1

    def call(self, shape: Shape, function: Callable[..., Any], *arguments: Any) -> ArrayPlace:
        """The result, of `shape`. Arguments that are not places are passed as they are."""
        places = [x.place if isinstance(x, ArrayPlace) else self._place(x) for x in arguments]
        self.calls.append((function, places, result := self._place()))
        return ArrayPlace(result, shape)

    def shaped(self, x: ArrayPlace, shape: Shape) -> ArrayPlace:
        if x.shape != shape and (x.place, shape) not in self._reshaped:
            self._reshaped[x.place, shape] = self.call(shape, _reshape, x, shape)
        return x if x.shape == shape else self._reshaped[x.place, shape]


class Program:
    """`rules[op](plan, node, *operands)` plans one node, and returns the place of its value."""

    def __init__(self, graph: Graph, xp: Any, rules: Mapping[str, Rule]) -> None:
        plan = CallList(xp, rules, len(graph.inputs))
        inputs = [Operand(x, ArrayPlace(k, with_rows(x))) for k, x in enumerate(graph.inputs, 1)]
        results = graph.interpret(
            lambda node, *operands: Operand(node, rules[node.op](plan, node, *operands)), inputs
        )
        self._outputs = [plan.shaped(slot, with_rows(node)).place for node, slot in results]
        self._values = plan.values

        moving = {1}  # the places that the first input reaches
        for _, places, result in plan.calls:
            if not moving.isdisjoint(places):
                moving.add(result)
        self._calls = _with_lifetimes(plan.calls, self._outputs)
        staged = sorted(plan.calls, key=lambda call: call[2] in moving)
        calls = _with_lifetimes(staged, self._outputs)
        self._once = [call for call in calls if call[2] not in moving]
        self._each_time = calls[len(self._once) :]

    def __call__(self, context: Any, arguments: Sequence[Any]) -> list[Any]:
        values = [context, *arguments, *self._values[1 + len(arguments) :]]
        _run(self._calls, values)
        return [values[place] for place in self._outputs]

    def of_first(self, context: Any, others: Sequence[Any]) -> Callable[[Any], list[Any]]:
        """The outputs as a function of the first input. Work that does not need it is done now."""
        known = [context, None, *others, *self._values[2 + len(others) :]]
        _run(self._once, known)

        def outputs(first: Any) -> list[Any]:
            values = known.copy()
            values[1] = first
            _run(self._each_time, values)
            return [values[place] for place in self._outputs]

        return outputs


def _with_lifetimes(calls: Sequence[_Planned], outputs: Sequence[int]) -> list[_Call]:
    """Each call frees the arguments that no later one reads."""
    needed, ready = set(outputs), list[_Call]()
    for function, places, result in reversed(calls):
        # Given one place, an itemgetter would not return a sequence.
        keys = places if len(places) > 1 else [slice(places[0], places[0] + 1)]
        ready.append((function, operator.itemgetter(*keys), result, tuple(set(places) - needed)))
        needed.update(places)
    return ready[::-1]


def _run(calls: list[_Call], values: list[Any]) -> None:
    for function, fetch, result, finished in calls:
        values[result] = function(*fetch(values))
        for place in finished:
            values[place] = None
