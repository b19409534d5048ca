"""The array evaluator: runs a graph with NumPy or another array library. It defines what is right.

Each primitive has a rule, which plans the library's calls for a node. Arrays of per-example values
have a leading axis of rows, and most rules leave out the axes of length 1.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from catenary.engines import noise
from catenary.engines.arrays.program import (
    CONTEXT,
    ROWS,
    ArrayPlace,
    CallList,
    Operand,
    Program,
    Rule,
    with_rows,
)
from catenary.graph.primitives import COMPARISONS, Array, Graph, Loop, Node, Shape, Sliding


@dataclass
class Context:
    """The library, type and device to compute with, and which examples these are."""

    xp: Any
    dtype: Any
    rows: int
    device: Any = None
    seed: int = 0
    step: int = 0
    first_row: int = 0

    def array(self, values: Any) -> Any:
        return self.xp.asarray(values, dtype=self.dtype, device=self.device)

    def broadcast(self, x: Any, shape: Shape) -> Any:
        shape = tuple([self.rows if n == ROWS else n for n in shape])
        return x if x.shape == shape else self.xp.broadcast_to(x, shape)


@np.errstate(all="ignore")
def evaluate(graph: Graph, arguments: Sequence[Any], context: Context) -> list[Any]:
    """The graph's outputs, with NumPy. Per-example arguments and outputs begin with the rows."""
    return program_of(graph)(context, arguments)


@functools.lru_cache(maxsize=256)
def program_of(graph: Graph) -> Program:
    return Program(graph, np, RULES)


def _long_axes(node: Node, *also: int) -> list[int]:
    return [axis for axis, n in enumerate(node.shape) if n != 1 or axis in also]


def _shape(node: Node, axes: Sequence[int]) -> Shape:
    """The array's shape with only these axes. A scalar constant has none, and broadcasts."""
    return with_rows(node, [node.shape[axis] for axis in axes if node.shape])


def _along(p: CallList, x: Operand, axes: Sequence[int]) -> ArrayPlace:
    return p.shaped(x.slot, _shape(x.node, axes))


def _aligned(p: CallList, x: Operand, axes: Sequence[int]) -> ArrayPlace:
    """As `_along`, but a single shared number gets no axes, since it broadcasts anyway."""
    return _along(p, x, axes if x.node.varying or x.node.size != 1 else ())


def _spread(p: CallList, x: ArrayPlace) -> ArrayPlace:
    """`x` with an axis of rows, even if it is the same for all of them."""
    shape = (ROWS, *x.shape)
    return x if ROWS in x.shape else p.call(shape, Context.broadcast, CONTEXT, x, shape)


def entrywise(function: Callable[..., Any]) -> Rule:
    """The rule for `function(context, *arrays)`, whose arrays broadcast."""
    return lambda p, node, *operands: _on_entries(p, node, operands, function, CONTEXT)


def _library(name: str) -> Rule:
    return lambda p, node, *operands: _on_entries(p, node, operands, getattr(p.xp, name))


def _on_entries(p: CallList, node: Node, operands: Sequence[Operand], *function: Any) -> ArrayPlace:
    axes = _long_axes(node)
    return p.call(_shape(node, axes), *function, *[_aligned(p, x, axes) for x in operands])


def _comparison(name: str) -> Rule:
    return entrywise(lambda c, a, b: c.xp.astype(getattr(c.xp, name)(a, b), c.dtype))


def _special(name: str) -> Rule:
    def function(c: Context, x: Any) -> Any:
        from scipy import special

        return getattr(special, name)(x)

    return entrywise(function)


def _zero_safe_multiply(c: Context, a: Any, b: Any) -> Any:
    product = a * b
    flat = product if product.ndim == 1 else product.ravel("K")
    if math.isnan(flat.dot(flat) if len(flat) < 1024 else flat.max()):
        return np.where((a == 0) | (b == 0), c.array(0), product)
    product += 0.0  # turns -0 into 0
    return product


def _constant(p: CallList, node: Node) -> ArrayPlace:
    array = node.array.squeeze()
    return p.call(array.shape, lambda c: c.array(array.copy()), CONTEXT)


def _broadcast(p: CallList, node: Node, x: Operand) -> ArrayPlace:
    axes = _long_axes(node)
    shape = _shape(node, axes)
    return p.call(shape, Context.broadcast, CONTEXT, _aligned(p, x, axes), shape)


def _permuted(p: CallList, x: ArrayPlace, order: Sequence[int]) -> ArrayPlace:
    if list(order) == sorted(order):
        return x
    return p.call(tuple(x.shape[axis] for axis in order), p.xp.permute_dims, x, tuple(order))


def _transpose(p: CallList, node: Node, x: Operand) -> ArrayPlace:
    axes = _long_axes(x.node)
    order = [node.varying + axes.index(axis) for axis in node.attrs[0] if axis in axes]
    return _permuted(p, _along(p, x, axes), [0] * node.varying + order)


def _slice(p: CallList, node: Node, x: Operand) -> ArrayPlace:
    axis, start, stop = node.attrs
    axes = _long_axes(x.node, axis)
    before = [slice(None)] * (node.varying + axes.index(axis))
    key = (*before, start if stop - start == 1 else slice(start, stop), ...)
    return p.call(_shape(node, _long_axes(node)), operator.getitem, _along(p, x, axes), key)


def _concatenate(p: CallList, node: Node, *parts: Operand) -> ArrayPlace:
    axes = _long_axes(node, *node.attrs)
    slots = [_spread(p, _along(p, x, axes)) if node.varying else _along(p, x, axes) for x in parts]
    concat, axis = p.xp.concat, node.varying + axes.index(*node.attrs)
    return p.call(_shape(node, axes), lambda *arrays: concat(arrays, axis=axis), *slots)


def _reduce(p: CallList, node: Node, x: Operand) -> ArrayPlace:
    axes = _long_axes(x.node, *node.attrs[0])
    reduced = tuple(node.varying + axes.index(axis) for axis in node.attrs[0])
    function = functools.partial(getattr(p.xp, node.op), axis=reduced)
    return p.call(_shape(node, _long_axes(node)), function, _along(p, x, axes))


def _total(p: CallList, node: Node, x: Operand) -> ArrayPlace:
    rows = _spread(p, x.slot)
    return p.call(rows.shape[1:], functools.partial(p.xp.sum, axis=0), rows)


def _contract(p: CallList, node: Node, a: Operand, b: Operand) -> ArrayPlace:
    """One `matmul`, in which the examples are just another label."""
    lengths, slots, labels = {ROWS: ROWS}, [], []
    for x, given in zip((a, b), node.attrs, strict=False):
        axes = _long_axes(x.node)
        lengths.update({given[axis]: x.node.shape[axis] for axis in axes})
        slot = _along(p, x, axes)
        slots.append(_spread(p, slot) if node.op == "total_contract" else slot)
        labels.append([ROWS] * (ROWS in slots[-1].shape) + [given[axis] for axis in axes])
    left, right = labels
    out = [ROWS] * node.varying + [label for label in node.attrs[2] if label in lengths]
    depth = [label for label in left if label not in out]

    def shape(groups: list[list[int]]) -> Shape:
        return tuple(max(math.prod(lengths[label] for label in group), ROWS) for group in groups)

    def grouped(k: int, groups: list[list[int]]) -> ArrayPlace:
        order = [labels[k].index(label) for group in groups for label in group]
        return p.shaped(_permuted(p, slots[k], order), shape(groups))

    if not depth:  # nothing is summed, so it is entry-wise
        factors = [grouped(k, [[x] * (x in labels[k]) for x in out]) for k in range(2)]
        return p.call(shape([[x] for x in out]), operator.mul, *factors)
    stack = [label for label in out if label in left and label in right]
    rows = [label for label in out if label not in right]
    columns = [label for label in out if label not in left]
    layouts = [stack, rows, depth], [stack, depth, columns], [stack, rows, columns]
    of_a, of_b, of_product = (x if stack else list(filter(None, x)) for x in layouts)
    product = p.call(shape(of_product), operator.matmul, grouped(0, of_a), grouped(1, of_b))
    order = stack + rows + columns
    product = p.shaped(product, shape([[x] for x in order]))
    return _permuted(p, product, [order.index(label) for label in out])


def repeated(loop: Loop, c: Context, step: Any, states: Any, sequences: Any, zeros: Any) -> Any:
    """The last states, and the outputs stacked on a new first axis, with `zeros` after the end."""
    outputs = {}
    for k in range(loop.count)[:: -1 if loop.reverse else 1]:
        if loop.conditional and not c.xp.any(states[0] != 0):
            break
        states, outputs[k] = step(states, [x[k] for x in sequences])
    steps = (outputs.get(k, zeros) for k in range(loop.count if zeros else 0))
    return states, [c.xp.stack(stack) for stack in zip(*steps, strict=True)]


def looping(repeat: Callable[..., Any]) -> Rule:
    """The rule for a loop, given a function like `repeated`."""

    def run(node: Node, body: Graph, program: Program, c: Context, *arrays: Any) -> Any:
        (loop,), xp, lead = node.attrs, c.xp, (c.rows,) * node.varying
        states, sequences, constants = loop.split(arrays)
        shapes = [(*lead, *x.shape) for x in body.results]

        def step(before: list[Any], items: list[Any]) -> tuple[list[Any], list[Any]]:
            results = list(map(c.broadcast, program(c, [*before, *items, *constants]), shapes))
            return results[: loop.states], results[loop.states :]

        pairs = zip(sequences, loop.split(body.inputs)[1], strict=True)
        by_step = [xp.moveaxis(x, int(item.varying), 0) for x, item in pairs]
        zeros = [c.broadcast(c.array(0), shape) for shape in shapes[loop.states :]]
        last, stacks = repeat(loop, c, step, [*map(c.broadcast, states, shapes)], by_step, zeros)
        results = [*last, *(xp.moveaxis(x, 0, len(lead)) for x in stacks)]
        spans = zip(results, loop.spans, strict=True)
        flat = [xp.reshape(x, (*lead, stop - start)) for x, (start, stop) in spans]
        return xp.concat(flat, axis=-1)

    def rule(p: CallList, node: Node, *operands: Operand) -> ArrayPlace:
        body = node.attrs[0].body_for([x.node for x in operands])
        arrays = [p.shaped(x.slot, with_rows(x.node)) for x in operands]
        planned = functools.partial(run, node, body, Program(body, p.xp, p.rules))
        return p.call(with_rows(node), planned, CONTEXT, *arrays)

    return rule


def on_whole_arrays(function: Callable[..., Any]) -> Rule:
    """The rule for `function(context, node, *arrays)`, whose arrays have all their axes.

    Even shared ones have an axis of rows, of length 1.
    """

    def whole(node: Node) -> Shape:
        return (ROWS if node.varying else 1, *node.shape)

    def rule(p: CallList, node: Node, *operands: Operand) -> ArrayPlace:
        arrays = [p.shaped(x.slot, whole(x.node)) for x in operands]
        return p.shaped(p.call(whole(node), function, CONTEXT, node, *arrays), with_rows(node))

    return rule


def _random(c: Context, node: Node, like: Any) -> Any:
    key = noise.step_key(*np.array([[c.seed], [c.step]]).astype(np.uint32))
    counter = np.arange(c.first_row * node.size, (c.first_row + c.rows) * node.size)
    bits = noise.draw(key, node.attrs[0], counter.astype(np.uint32))
    return c.array(bits.reshape(c.rows, *node.shape) * noise.UNIT)


def _untraced(c: Context, node: Node, params: Any, x: Any) -> Any:
    (params,) = params
    return c.array(node.attrs[0](np.asarray(params, float), np.asarray(x, float)))


def _solve(c: Context, node: Node, params: Any, times: Any) -> Any:
    """One solve serves all the rows, unless each has parameters of its own."""
    (solver,), params, times = node.attrs, np.asarray(params, float), np.asarray(times, float)
    if len(params) == 1:
        return c.array(solver(params[0], times.ravel()).reshape(len(times), *node.shape))
    pairs = zip(params, c.broadcast(times, (len(params), *times.shape[1:])), strict=True)
    return c.array([solver(own, x.ravel()) for own, x in pairs]).reshape(c.rows, *node.shape)


def _places(c: Context, index: Any, count: int, tables: int) -> tuple[Any, Any]:
    """Which indices are valid, and their rows in `tables` tables laid end to end."""
    xp = c.xp
    valid = (index >= 0) & (index < count) & (index == xp.floor(index))
    starts = xp.arange(tables, device=c.device) * count
    places = xp.astype(xp.where(valid, index, c.array(0)), starts.dtype)
    return valid, places + xp.reshape(starts, (tables,) + (1,) * (index.ndim - 1))


def _take(c: Context, node: Node, table: Any, index: Any) -> Any:
    xp, (tables, count, *rest) = c.xp, table.shape
    valid, places = _places(c, index, count, tables)
    taken = xp.take(xp.reshape(table, (tables * count, *rest)), xp.reshape(places, (-1,)), axis=0)
    valid = xp.reshape(valid, (*valid.shape, *[1] * len(rest)))
    return xp.where(valid, xp.reshape(taken, (*places.shape, *rest)), c.array(np.nan))


def _added_at(table: Any, rows: Any, values: Any) -> Any:
    np.add.at(table, rows, values)
    return table


def scatter(
    c: Context, node: Node, values: Any, index: Any, added_at: Callable[..., Any] = _added_at
) -> Any:
    xp, (count, *rest) = c.xp, node.shape
    tables = c.rows if node.varying else 1
    rows = c.rows if node.op == "total_scatter" else tables
    valid, places = _places(c, c.broadcast(index, (rows, *index.shape[1:])), count, tables)
    values = xp.where(xp.reshape(valid, (*valid.shape, *[1] * len(rest))), values, c.array(0))
    table = xp.zeros((tables * count, *rest), dtype=c.dtype, device=c.device)
    picks = math.prod(places.shape)
    table = added_at(table, xp.reshape(places, (picks,)), xp.reshape(values, (picks, *rest)))
    return xp.reshape(table, (tables, *node.shape))


def _picked(c: Context, node: Node, x: Any, places: Array, rest: Shape) -> Any:
    """The entries at `places` of the axes that lie between those before a window and `rest`."""
    lead = x.shape[: 1 + node.attrs[0]]
    flat = c.xp.reshape(x, (*lead, math.prod(x.shape[len(lead) : x.ndim - len(rest)]), *rest))
    taken = c.xp.take(flat, c.xp.asarray(places.ravel(), device=c.device), axis=len(lead))
    return c.xp.reshape(taken, (*lead, *places.shape, *rest))


def _window(c: Context, node: Node, x: Any) -> Any:
    sliding = Sliding(*node.attrs)
    return _picked(c, node, x, sliding.places(), sliding.split(node.shape, windowed=True)[1])


def _overlap_add(c: Context, node: Node, windows: Any) -> Any:
    sliding, xp = Sliding(*node.attrs), c.xp
    lead, (_, rest) = windows.shape[: 1 + sliding.axis], sliding.split(node.shape)
    flat = xp.reshape(windows, (*lead, math.prod(sliding.counts + sliding.taps), *rest))
    zero = xp.zeros((*lead, 1, *rest), dtype=c.dtype, device=c.device)
    terms = _picked(c, node, xp.concat([flat, zero], axis=len(lead)), sliding.sources(), rest)
    return xp.sum(terms, axis=len(lead))


_STANDARD = (
    *("negative", "abs", "sign", "sqrt", "floor", "exp", "expm1", "log", "log2", "log10", "log1p"),
    *("sin", "cos", "tan", "sinh", "cosh", "tanh", "cbrt", "exp2"),
    *("add", "subtract", "multiply", "divide", "fmod", "maximum", "minimum"),
)
_INVERSES = ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")

RULES: dict[str, Rule] = {
    **{op: _library(op) for op in _STANDARD},
    **{f"arc{name}": _library(f"a{name}") for name in _INVERSES},
    **{op: _comparison(op) for op in COMPARISONS},
    "power": _library("pow"),
    "erf": _special("erf"),
    "erfc": _special("erfc"),
    "logistic": entrywise(lambda c, x: np.exp(np.minimum(x, 0.0)) / (1.0 + np.exp(-abs(x)))),
    "softplus": entrywise(lambda c, x: np.maximum(x, 0.0) + np.log1p(np.exp(-abs(x)))),
    "zero_safe_multiply": entrywise(_zero_safe_multiply),
    "select": entrywise(lambda c, condition, a, b: c.xp.where(condition != 0, a, b)),
    "custom": entrywise(lambda c, *operands: np.broadcast_arrays(*operands)[1]),
    **dict.fromkeys(("hold", "reshape"), lambda p, node, x: x.slot),
    "spread": lambda p, node, x: _spread(p, x.slot),
    "constant": _constant,
    "broadcast": _broadcast,
    "transpose": _transpose,
    "slice": _slice,
    "concatenate": _concatenate,
    **dict.fromkeys(("sum", "max"), _reduce),
    "total": _total,
    "loop": looping(repeated),
    **dict.fromkeys(("contract", "total_contract"), _contract),
    "random": on_whole_arrays(_random),
    "solve": on_whole_arrays(_solve),
    "untraced": on_whole_arrays(_untraced),
    "window": on_whole_arrays(_window),
    "overlap_add": on_whole_arrays(_overlap_add),
    "take": on_whole_arrays(_take),
    **dict.fromkeys(("scatter", "total_scatter"), on_whole_arrays(scatter)),
}
