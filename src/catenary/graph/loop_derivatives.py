"""Forward and reverse mode for a loop, given those for its body. None stands for zeros."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

from catenary.graph import control, ops
from catenary.graph.batching import call_on_rows
from catenary.graph.builder import Value
from catenary.graph.derivative_rules import differentiable_operands
from catenary.graph.primitives import Graph, Loop
from catenary.graph.tracing import call, inputs_of, per_example, trace

Pair: TypeAlias = tuple[Value, Value | None]  # a value and its tangent

_DEAR = 6  # multiply-adds for one entry, from which storing a value beats computing it again


def or_zeros(x: Value, derivative: Value | None) -> Value:
    return ops.full(x.builder, x.shape, 0) if derivative is None else derivative


def forward(
    loop: Loop, pairs: Sequence[Pair], push: Callable[[Graph, list[Pair]], list[Pair]]
) -> Pair:
    """One loop carries the values and the tangents."""
    given = [tangent is not None for _, tangent in pairs]
    inputs, results = control.reached_in(loop, given, differentiable_operands)
    states, sequences, constants = loop.split(pairs)
    of_states, of_items, _ = loop.split(inputs)
    of_outputs = results[loop.states :]

    def step(before: list[Value], items: list[Value]) -> tuple[list[Value], list[Value]]:
        found = push(loop.body, _paired(before, of_states) + _paired(items, of_items) + constants)
        return _flat(found[: loop.states], of_states), _flat(found[loop.states :], of_outputs)

    operands = _flat(states, of_states), _flat(sequences, of_items)
    last, stacks = control.loop_like(pairs[0][0].builder, loop, step, *operands)
    found = _paired(last, of_states) + _paired(stacks, of_outputs)
    return control.joined(x for x, _ in found), control.joined(or_zeros(*pair) for pair in found)


def _flat(pairs: list[Pair], active: list[bool]) -> list[Value]:
    """The values, and then the tangents of those that are active."""
    return [x for x, _ in pairs] + [or_zeros(*x) for x, y in zip(pairs, active, strict=True) if y]


def _paired(flat: list[Value], active: list[bool]) -> list[Pair]:
    tangents = iter(flat[len(active) :])
    return [(x, next(tangents) if y else None) for x, y in zip(flat, active, strict=False)]


def backward(
    loop: Loop,
    operands: list[Value],
    active: list[bool],
    cotangents: list[Value | None],
    pull: Callable[..., list[Value]],
) -> dict[int, Value]:
    """The cotangents of the `active` operands of a loop of fixed count, by place.

    The loop runs again and stacks what the derivative needs of each step. A second loop runs the
    other way, and does only what the states' cotangents need. All else, such as the gradient of
    a weight, is done afterwards for all steps at once, as large products.
    """
    builder, count = operands[0].builder, len(operands)
    inputs, results = control.reached_in(loop, active, differentiable_operands)
    places = [place for place in range(count) if inputs[place]]
    carried = [place for place in places if place < loop.states]
    given = {k: g for k, g in enumerate(cotangents) if g is not None and results[k]}
    seeded = carried + [k for k in given if k >= loop.states]
    graph, in_body = _step_back(loop, places, seeded, pull)
    stored = _worth_storing(graph, in_body)

    states, sequences, constants = loop.split(range(count))
    extra = (*states, *(in_body[position] for position in stored))
    again = loop._replace(body=Graph(loop.body.nodes, loop.body.outputs + extra))
    found = control.results_of(builder.emit("loop", operands, again), again)
    stacks = dict(zip(states + stored, found[len(cotangents) :], strict=True))
    stacks |= {place: operands[place] for place in sequences}
    stacks |= {count + n: given[k] for n, k in enumerate(seeded) if k >= loop.states}
    fixed, moving = [operands[k] for k in constants], list(range(count, count + len(carried)))

    following, others = graph.outputs[: len(carried)], graph.outputs[len(carried) :]
    known = {*stacks, *constants}
    recurrent = graph.ancestors([*following, *moving], known) & control.reached(graph, moving)
    handed = sorted(graph.ancestors(others, known | recurrent) & recurrent)
    taken = [*moving, *stacks, *constants]
    recurrence = graph.between(taken, [*following, *handed], [False] * len(taken))

    def step(before: list[Value], items: list[Value]) -> tuple[list[Value], list[Value]]:
        found = call(recurrence, *before, *items, *fixed)
        return found[: len(before)], found[len(before) :]

    last = [or_zeros(operands[place], given.get(place)) for place in carried]
    back = loop._replace(reverse=not loop.reverse)
    first, more = control.loop_like(builder, back, step, last, [*stacks.values()])
    stacks |= zip(handed, more, strict=True)
    rest = graph.between([*stacks, *constants], others, [True] * len(stacks) + [False] * len(fixed))
    found = first + call_on_rows(rest, [*stacks.values(), *fixed], loop.count)
    pairs = zip(places, found, strict=True)
    return {k: ops.broadcast(g, operands[k].shape) for k, g in pairs if active[k]}


def _step_back(
    loop: Loop, places: list[int], seeded: list[int], pull: Callable[..., list[Value]]
) -> tuple[Graph, dict[int, int]]:
    """From the body's inputs and its `seeded` outputs' cotangents to those of the inputs `places`.

    The steps stand for examples, so a constant's cotangent is a total. It also tells, for each of
    its positions that repeats a value of the body, the position there.
    """
    body, count = loop.body, len(loop.body.inputs)
    marked = [k for k, node in enumerate(body.nodes) if node.op != "loop"]

    def back(*arguments: Value) -> tuple[Value, ...]:
        values = body.values(arguments[0].builder.repeat, arguments[:count])
        outputs = [ops.spread(values[body.outputs[k]]) for k in seeded]
        seeds = list(zip(outputs, arguments[count:], strict=True))
        return *pull(seeds, [arguments[k] for k in places], True), *(values[k] for k in marked)

    cotangents = [per_example(*body.results[k].shape) for k in seeded]
    graph = trace(back, *inputs_of(loop.by_step), *cotangents)
    in_body = dict(zip(graph.outputs[len(places) :], marked, strict=True))
    return Graph(graph.nodes, graph.outputs[: len(places)]), in_body


def _worth_storing(graph: Graph, in_body: dict[int, int]) -> list[int]:
    """The body's values that the derivative reads, but for those that follow cheaply from them."""
    read, at_hand, stored = graph.ancestors(graph.outputs, in_body), set[int](), []
    for position, node in enumerate(graph.nodes):
        cheap = node.primitive.cost < _DEAR and node.op not in ("contract", "loop")
        if not node.varying or (cheap and at_hand.issuperset(node.args)):
            at_hand.add(position)
        elif position in read and position in in_body:
            at_hand.add(position)
            stored.append(position)
    return stored
