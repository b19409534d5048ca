"""The primitives as ONNX operators. Per-example tensors have a leading axis for the batch."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

from catenary.graph.primitives import Array, Graph, Loop, Node, Shape, Sliding


class Batch(NamedTuple):
    """A per-example value, and its shape for one example. A comparison stays a mask if it can."""

    name: str
    shape: Shape
    is_mask: bool = False


Operand: TypeAlias = Batch | Array


class Writer:
    """Collects the nodes and initializers of a bound graph, from `x` to `y`."""

    def __init__(self, graph: Graph, dtype: np.dtype[Any]) -> None:
        self.dtype, self.element = dtype, helper.np_dtype_to_tensor_dtype(dtype)
        self.nodes: list[NodeProto] = []
        self.initializers: list[TensorProto] = []
        self._names: dict[Any, str] = {}
        self._weights: dict[Any, str] = {}
        self._numbers = itertools.count()
        (output,) = self.call(graph, [Batch("x", graph.inputs[0].shape)])
        result = self.number(self.spread(output))
        self.nodes.append(helper.make_node("Identity", [result], ["y"]))

    def call(self, graph: Graph, inputs: Sequence[Operand]) -> list[Operand]:
        return graph.interpret(lambda node, *xs: RULES[node.op](self, node, *xs), inputs)

    def fresh(self, kind: str) -> str:
        return f"{kind}{next(self._numbers)}"

    def subgraph(self, write: Callable[[], list[str]]) -> tuple[list[NodeProto], list[str]]:
        """The nodes that `write` emits, and its outputs. They may read all that came before."""
        outer = self.nodes, self._names
        self.nodes, self._names = [], dict(self._names)
        results = write()
        names = [self.fresh("result") for _ in results]
        pairs = zip(results, names, strict=True)
        nodes = self.nodes + [helper.make_node("Identity", [x], [name]) for x, name in pairs]
        self.nodes, self._names = outer
        return nodes, names

    def emit(self, operator: str, *inputs: str, **attributes: Any) -> str:
        key = (operator, inputs, repr(attributes))
        if key not in self._names:
            name = self._names[key] = self.fresh(operator.lower())
            self.nodes.append(helper.make_node(operator, inputs, [name], name, **attributes))
        return self._names[key]

    def constant(self, array: Array) -> str:
        key = (array.dtype, array.shape, array.tobytes())
        if key not in self._weights:
            name = self._weights[key] = f"w{len(self.initializers)}"
            self.initializers.append(numpy_helper.from_array(array, name))
        return self._weights[key]

    def integers(self, *numbers: int) -> str:
        return self.constant(np.array(numbers, np.int64))

    def number(self, x: Operand) -> str:
        if not isinstance(x, Batch):
            return self.constant(x.astype(self.dtype))
        return self.emit("Cast", x.name, to=self.element) if x.is_mask else x.name

    def mask(self, x: Operand) -> str:
        if not isinstance(x, Batch):
            return self.constant(np.asarray(x != 0))
        return x.name if x.is_mask else self.emit("Cast", x.name, to=TensorProto.BOOL)

    def indices(self, x: Operand) -> str:
        return self.emit("Cast", self.number(x), to=TensorProto.INT64)

    def expanded(self, name: str, shape: Shape) -> Batch:
        """Broadcast to `shape` for every example."""
        batch = self.emit("Shape", "x", end=1)
        whole = self.emit("Concat", batch, self.integers(*shape), axis=0) if shape else batch
        return Batch(self.emit("Expand", name, whole), shape)

    def spread(self, x: Operand) -> Batch:
        return x if isinstance(x, Batch) else self.expanded(self.number(x), x.shape)

    def reshaped(self, x: Batch, shape: Shape) -> Batch:
        if x.shape == shape:
            return x
        return Batch(self.emit("Reshape", x.name, self.integers(-1, *shape)), shape, x.is_mask)

    def transposed(self, x: Batch, axes: Sequence[int]) -> Batch:
        if list(axes) == sorted(axes):
            return x
        name = self.emit("Transpose", self.number(x), perm=[0, *(axis + 1 for axis in axes)])
        return Batch(name, tuple(x.shape[axis] for axis in axes))


def _operator(name: str, is_mask: bool = False) -> Callable[..., Batch]:
    return lambda w, node, *xs: Batch(w.emit(name, *map(w.number, xs)), node.shape, is_mask)


def _arithmetic(name: str, neutral: int) -> Callable[..., Batch]:
    """ONNX Runtime drops an operator whose constant is `neutral` after rounding to float32.

    Such a one gets a form with negated operands, which has the same value to the last bit.
    """

    def seems_neutral(x: Operand) -> bool:
        return not isinstance(x, Batch) and x.size == 1 and bool(x.astype(np.float32) == neutral)

    def rule(w: Writer, node: Node, a: Operand, b: Operand) -> Batch:
        if name in ("Add", "Mul") and seems_neutral(a):
            a, b = b, a
        if isinstance(b, Batch) or not seems_neutral(b):
            return _operator(name)(w, node, a, b)
        negated, constant = w.emit("Neg", w.number(a)), w.number(b if name == "Add" else -b)
        operands = (name, negated, constant) if neutral else ("Sub", constant, negated)
        return Batch(w.emit(*operands), node.shape)

    return rule


def _not_equal(w: Writer, node: Node, a: Operand, b: Operand) -> Batch:
    return Batch(w.emit("Not", w.emit("Equal", w.number(a), w.number(b))), node.shape, True)


def _select(w: Writer, node: Node, condition: Operand, a: Operand, b: Operand) -> Batch:
    return Batch(w.emit("Where", w.mask(condition), w.number(a), w.number(b)), node.shape)


def _slice(w: Writer, node: Node, x: Batch) -> Batch:
    axis, start, stop = node.attrs
    bounds = map(w.integers, (start, stop, axis + 1))
    return Batch(w.emit("Slice", w.number(x), *bounds), node.shape)


def _concatenate(w: Writer, node: Node, *parts: Operand) -> Batch:
    names = [w.number(w.spread(part)) for part in parts]
    return Batch(w.emit("Concat", *names, axis=node.attrs[0] + 1), node.shape)


def _reduction(name: str) -> Callable[..., Batch]:
    return lambda w, node, x: Batch(
        w.emit(name, w.number(x), w.integers(*(axis + 1 for axis in node.attrs[0]))), node.shape
    )


def _contract(w: Writer, node: Node, a: Operand, b: Operand) -> Batch:
    """One MatMul. Einsum would be shorter, but on an empty batch it can crash ONNX Runtime."""
    left, right, out = node.attrs
    if not isinstance(a, Batch):
        a, b, left, right = b, a, right, left
    lengths = dict(zip(left + right, a.shape + b.shape, strict=True))
    stack = [k for k in out if k in left and k in right]
    rows, columns = ([k for k in out if k not in other] for other in (right, left))
    inner = [k for k in left if k not in out]

    def joined(*groups: list[int]) -> Shape:
        return tuple(math.prod(lengths[k] for k in group) for group in groups)

    def grouped(x: Operand, labels: Shape, *groups: list[int]) -> str:
        axes = [labels.index(k) for group in groups for k in group]
        if isinstance(x, Batch):
            return w.number(w.reshaped(w.transposed(x, axes), joined(*groups)))
        return w.number(x.transpose(axes).reshape(joined(*groups)))

    of_a, of_b = [stack, rows], [stack]
    if not stack and not isinstance(b, Batch):  # one matrix of weights serves the whole batch
        of_a, of_b = [rows] if rows else [], []
    factors = grouped(a, left, *of_a, inner), grouped(b, right, *of_b, inner, columns)
    name = w.emit("MatMul", *factors)
    order = stack + rows + columns
    product = w.reshaped(Batch(name, joined(*of_a, columns)), tuple(lengths[k] for k in order))
    return w.transposed(product, [order.index(k) for k in out])


def _row_for_each_entry(w: Writer, index: Operand, width: int) -> Batch:
    """Indices as GatherElements and ScatterElements take them."""
    picks = math.prod(index.shape)
    return w.expanded(w.indices(w.reshaped(w.spread(index), (picks, 1))), (picks, width))


def _take(w: Writer, node: Node, table: Operand, index: Operand) -> Batch:
    if not (isinstance(table, Batch) and isinstance(index, Batch)):
        axis = int(isinstance(table, Batch))
        return Batch(w.emit("Gather", w.number(table), w.indices(index), axis=axis), node.shape)
    table = w.reshaped(table, (table.shape[0], math.prod(table.shape[1:])))
    rows = _row_for_each_entry(w, index, table.shape[1])
    name = w.emit("GatherElements", w.number(table), rows.name, axis=1)
    return w.reshaped(Batch(name, rows.shape), node.shape)


def _scatter(w: Writer, node: Node, values: Operand, index: Operand) -> Batch:
    zeros = w.expanded(w.number(np.zeros(())), (node.shape[0], math.prod(node.shape[1:])))
    rows = _row_for_each_entry(w, index, zeros.shape[1])
    updates = w.number(w.reshaped(w.spread(values), rows.shape))
    name = w.emit("ScatterElements", zeros.name, rows.name, updates, axis=1, reduction="add")
    return w.reshaped(Batch(name, zeros.shape), node.shape)


def _window(w: Writer, node: Node, x: Batch) -> Batch:
    sliding = Sliding(*node.attrs)
    before, after = sliding.split(x.shape)
    flat = w.number(w.reshaped(x, (*before, math.prod(sliding.lengths), *after)))
    places = w.constant(sliding.places().astype(np.int32))
    return Batch(w.emit("Gather", flat, places, axis=1 + len(before)), node.shape)


def _overlap_add(w: Writer, node: Node, windows: Batch) -> Batch:
    sliding = Sliding(*node.attrs)
    (before, after), axis = sliding.split(node.shape), 1 + sliding.axis
    flat = w.reshaped(windows, (*before, math.prod(sliding.counts + sliding.taps), *after))
    padded = w.emit("Pad", w.number(flat), w.integers(0, 1), "", w.integers(axis))
    terms = w.emit("Gather", padded, w.constant(sliding.sources().astype(np.int32)), axis=axis)
    return Batch(w.emit("ReduceSum", terms, w.integers(axis), keepdims=0), node.shape)


def _loop(w: Writer, node: Node, *operands: Operand) -> Batch:
    """A Loop stacks its outputs on a new first axis, in the order of its steps."""
    (loop,), declare = node.attrs, helper.make_tensor_value_info
    states, sequences, constants = loop.split(operands)
    first, scanned = ([w.number(w.spread(x)) for x in part] for part in (states, sequences))
    counter, going, *carried = (w.fresh("state") for _ in range(2 + len(states)))
    last = w.constant(np.array(loop.count - 1, np.int64))

    def step() -> list[str]:
        at = w.emit("Sub", last, counter) if loop.reverse else counter
        names = carried + [w.emit("Gather", x, at, axis=1) for x in scanned]
        inputs = [Batch(name, x.shape) for name, x in zip(names, loop.body.inputs, strict=False)]
        found = [w.number(w.spread(x)) for x in w.call(loop.body, [*inputs, *constants])]
        if not loop.conditional:
            return [going, *found]
        return [w.mask(Batch(w.emit("ReduceSum", found[0], keepdims=0), ())), *found]

    nodes, (goes_on, *results) = w.subgraph(step)
    shapes = [[None, *x.shape] for x in loop.body.results]
    taken, given = (
        [declare(name, w.element, shape) for name, shape in zip(names, shapes, strict=False)]
        for names in (carried, results)
    )
    controls = [declare(counter, TensorProto.INT64, []), declare(going, TensorProto.BOOL, [])]
    given.insert(0, declare(goes_on, TensorProto.BOOL, []))
    body = helper.make_graph(nodes, w.fresh("body"), controls + taken, given)
    # It always takes a first step, which is harmless, so that its stacks have their shapes.
    limits = [w.constant(x) for x in (np.array(loop.count, np.int64), np.array(True))]
    names = [w.fresh("loop") for _ in results]
    w.nodes.append(helper.make_node("Loop", limits + first, names, body=body))
    parts = []
    for k, (name, shape) in enumerate(zip(names, loop.result_shapes, strict=True)):
        part = Batch(name if k < loop.states else _stack(w, loop, name, len(shape)), shape)
        parts.append(w.reshaped(part, (math.prod(shape),)).name)
    return Batch(w.emit("Concat", *parts, axis=1), node.shape)


def _stack(w: Writer, loop: Loop, name: str, rank: int) -> str:
    """With zeros for the steps not taken, in the order of the items, and with the batch first."""
    if loop.conditional:
        missing = w.emit("Sub", w.integers(loop.count), w.emit("Shape", name, end=1))
        pads = w.emit("Concat", w.integers(0), missing, axis=0)
        name = w.emit("Pad", name, pads, "", w.integers(0))
    if loop.reverse:
        name = w.emit("Slice", name, *map(w.integers, (-1, -loop.count - 1, 0, -1)))
    return w.emit("Transpose", name, perm=[1, 0, *range(2, rank + 1)])


_SAME_NAME = ("abs", "sign", "sqrt", "floor", "exp", "log", "erf")
_ANGLES = ("sin", "cos", "tan", "sinh", "cosh", "tanh")

RULES: dict[str, Callable[..., Operand]] = {
    **{op: _operator(op.title()) for op in (*_SAME_NAME, *_ANGLES)},
    **{f"arc{op}": _operator(f"A{op}") for op in _ANGLES},
    "negative": _operator("Neg"),
    "add": _arithmetic("Add", 0),
    "subtract": _arithmetic("Sub", 0),
    "multiply": _arithmetic("Mul", 1),
    "divide": _arithmetic("Div", 1),
    "fmod": lambda w, node, *xs: Batch(w.emit("Mod", *map(w.number, xs), fmod=1), node.shape),
    "power": _operator("Pow"),
    "maximum": _operator("Max"),
    "minimum": _operator("Min"),
    "less": _operator("Less", is_mask=True),
    "less_equal": _operator("LessOrEqual", is_mask=True),
    "equal": _operator("Equal", is_mask=True),
    "not_equal": _not_equal,
    "select": _select,
    "constant": lambda w, node: node.array,
    "spread": lambda w, node, x: w.spread(x),
    "broadcast": lambda w, node, x: w.expanded(w.number(x), node.shape),
    "reshape": lambda w, node, x: w.reshaped(x, node.shape),
    "transpose": lambda w, node, x: w.transposed(x, *node.attrs),
    "slice": _slice,
    "concatenate": _concatenate,
    "sum": _reduction("ReduceSum"),
    "max": _reduction("ReduceMax"),
    "contract": _contract,
    "window": _window,
    "overlap_add": _overlap_add,
    "loop": _loop,
    "take": _take,
    "scatter": _scatter,
}
