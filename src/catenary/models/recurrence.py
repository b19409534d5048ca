"""`scan`, which runs a model along a sequence, and the cells of `gru` and `lstm`."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from catenary.engines.inputs import as_numbers
from catenary.errors import SizeError
from catenary.graph import control, ops
from catenary.graph.builder import Value
from catenary.graph.primitives import Array, Graph, Node, Shape
from catenary.models.atom import Atom
from catenary.models.layers import uniform_start
from catenary.models.model import Mode, Model, Sizes, as_model, brief, size_text
from catenary.models.parameters import ParameterArray, split
from catenary.models.signals import as_padded, filled, present, signal_shape
from catenary.models.term import whole
from catenary.models.wrappers import Wrapper
from catenary.tensors.sizes import Size, SizeLike, size_of

_SHRINKINGS, _MOST_FOR_EIGENVALUES = 30, 256


class Scan(Wrapper):
    """The state begins as `initial`. Only its first `outputs` entries leave the stage."""

    size: Size | None
    initial: tuple[float, ...]
    outputs: int
    sequence: bool

    is_signal: ClassVar[bool] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        state, cell = len(self.initial), self.inner
        self._require(0 < self.outputs <= state and all(map(math.isfinite, self.initial)))
        if not cell.is_open and cell.output_size.dim != state:
            raise SizeError(
                f"The cell {brief(cell)} gives size {cell.output_size}, but the state has size "
                f"{state}. A cell maps the state and a step to the next state."
            )
        if self.size is not None and cell.input_size.dim != state + math.prod(self.shape[1:]):
            raise SizeError(
                f"The cell {brief(cell)} takes size {cell.input_size}, but the state has size "
                f"{state} and each step of shape {self.shape} has {math.prod(self.shape[1:])}. "
                "A cell takes the state and then one step."
            )

    @property
    def shape(self) -> Shape:
        assert self.size is not None
        return signal_shape("scan", self.size)

    @property
    def is_open(self) -> bool:
        return self.size is None

    @property
    def input_names(self) -> tuple[str, ...]:
        return ()  # a cell's inputs are not columns of the data

    def close(self, size: Size) -> Model:
        both = len(self.initial) + size_of(signal_shape("scan", size)[1:])
        cell = self.inner(both) if self.inner.is_open else self.inner
        return self.with_fields(inner=cell, size=size)

    def measure(self) -> Sizes:
        assert self.size is not None
        outputs = Size(self.shape[0]) * self.outputs if self.sequence else self.outputs
        return self.inner.param_size, self.size, outputs

    def takes_padding(self, passed_on: bool) -> Array:
        return np.full(self.input_size.dim, passed_on or not self.sequence)

    def initial_params(self, rng: np.random.Generator, gain: float | None) -> Array:
        """Shrinks the cell's random weights until its gradients cannot explode over the steps."""
        cell, state = self.inner, len(self.initial)
        params, drawn = cell.initial_params(rng, 0.5), np.zeros(cell.param_size.dim, bool)
        for array, positions in cell.param_layout.arrays.values():
            drawn[positions] = not array.start
        if isinstance(cell, _Gated) or not drawn.any() or state > _MOST_FOR_EIGENVALUES:
            return params

        def growth(params: Array) -> float:
            jacobian = cell.jacobian(params, np.zeros(cell.input_size.dim), engine="numpy")
            return float(abs(np.linalg.eigvals(np.nan_to_num(jacobian[:, :state]))).max())

        tries = (np.where(drawn, params * 0.7**k, params) for k in range(_SHRINKINGS))
        return next((x for x in tries if growth(x) <= 2 ** (1 / self.shape[0])), params)

    def apply(self, params: Value, x: Any, mode: Mode) -> Any:
        if mode.carry is not None:
            before = np.concatenate([mode.carry.take(self.initial, x, self.shape), x])
            mode.carry.following.append(after := self.inner.apply(params, before, Mode()))
            return after[: self.outputs]
        cell = self.inner.traced(mode.of_one_step(), x.builder.rewriting)
        steps = x.reshape(self.shape[0], -1)
        given = [filled(steps), present(steps)] if mode.padded else [steps]
        # A loop cannot draw random numbers, so those of a cell's dropout are drawn before it.
        noisy = [node for node in cell.nodes if node.op == "random"]
        likes = [ops.full(x.builder, (len(steps), *node.shape), 0) for node in noisy]
        noise = [ops.random_like(a, *b.attrs) for a, b in zip(likes, noisy, strict=True)]

        def step(states: list[Value], items: list[Value]) -> tuple[list[Value], list[Value]]:
            drawn = dict(zip(noisy, items[len(given) :], strict=True))
            after, *taps = _with_noise(cell, drawn, params, ops.concatenate([*states, items[0]]))
            after = ops.select(items[1], after, *states) if mode.padded else after
            return [after], [after[: self.outputs], *taps]

        (last,), stacks = control.loop(step, [self.initial], [*given, *noise])
        outputs, *taps = (as_padded(given[1], stack) if mode.padded else stack for stack in stacks)
        mode.taps += taps
        return outputs.ravel() if self.sequence else last[: self.outputs]

    @property
    def is_built_in(self) -> bool:
        """Whether `gru` or `lstm` gives just this."""
        cell = self.inner
        return isinstance(cell, _Gated) and cell.width == self.outputs and not any(self.initial)

    def expression(self, implied: bool) -> str:
        state, cell = len(self.initial), self.inner
        if isinstance(cell, _Gated) and self.is_built_in:
            text = f"{cell.name}({cell.width}" + ", sequence=True" * self.sequence
        else:
            text = f"scan({cell.expression(False)}, {state}" + ", sequence=True" * self.sequence
            text += f", initial={list(self.initial)}" * any(self.initial)
            text += f", outputs={self.outputs}" * (self.outputs < state)
        return f"{text})" + ("" if implied or self.size is None else f"({size_text(self.size)})")


def _with_noise(graph: Graph, drawn: dict[Node, Value], *arguments: Value) -> list[Value]:
    def rule(node: Node, *operands: Value) -> Value:
        return drawn[node] if node.op == "random" else arguments[0].builder.repeat(node, *operands)

    return graph.interpret(rule, arguments)


def scan(
    cell: Model,
    state: SizeLike,
    sequence: bool = False,
    *,
    initial: ArrayLike = 0.0,
    outputs: int | None = None,
) -> Model:
    """Runs `cell` along the first axis of the input, with one set of parameters.

    `cell` is any model from the state and one step, end to end, to the next state, which has size
    `state` and begins as `initial`. The result is the last state, or with `sequence` the state
    after each step. `outputs` keeps only so many of its first entries. A step with NaN is padding:
    it leaves the state as it was, and gives NaN in a sequence.

    >>> from catenary import formula
    >>> leaky = formula(lambda x, keep: keep * x[0] + x[1], {"keep": 0.5}, inputs=2)
    >>> scan(leaky, 1, sequence=True)(4).predict([0.5], [8, 0, 1, np.nan])
    array([ 8.,  4.,  3., nan])
    """
    count, start = whole("The size of the state", Size(state).dim), as_numbers(initial, "initial")
    if start.shape not in ((), (count,)) or not np.isfinite(start).all():
        raise ValueError(f"initial is {initial!r}. Give a finite number, or {count} of them.")
    if (shown := count if outputs is None else whole("outputs", outputs)) > count:
        raise ValueError(f"outputs is {outputs}, but the state has only {count} entries.")
    if not isinstance(sequence, bool | np.bool_):
        raise TypeError(f"sequence is True or False, not {sequence!r}.")
    first = tuple(np.broadcast_to(start, count).astype(float).tolist())
    return Scan(as_model(cell), None, first, shown, bool(sequence))


class _Gated(Atom):
    """A cell with PyTorch's arrays: those of its `gates` lie one below another."""

    width: int

    scales_inputs: ClassVar[bool] = True
    name: ClassVar[str]
    gates: ClassVar[int]
    vectors: ClassVar[int]  # in the state

    def __post_init__(self) -> None:
        vars(self).update(width=whole("width", self.width))
        self._require(self.size is None or self.size.dim > self.state)

    @property
    def state(self) -> int:
        return self.vectors * self.width

    @property
    def columns(self) -> tuple[int, int]:
        assert self.size is not None
        return self.size.dim - self.state, self.state

    @property
    def fan_in(self) -> int:
        return self.columns[0] + self.width

    def sizes_for(self, size: Size) -> tuple[SizeLike, SizeLike]:
        first, *rest = (size_of(array.shape) for array in self.parameter_arrays)
        return sum(rest, first), self.state

    @property
    def parameter_arrays(self) -> tuple[ParameterArray, ...]:
        rows = self.gates * self.width
        return (
            ParameterArray("weight", (rows, self.columns[0]), penalized=True),
            ParameterArray("recurrent_weight", (rows, self.width), penalized=True),
            ParameterArray("recurrent_bias", (rows,)),
            ParameterArray("bias", (rows,)),
        )

    def initial_params(self, rng: np.random.Generator, gain: float | None) -> Array:
        """The second gate keeps the state. Its biases give memories of 2 to about 50 steps."""
        rows = self.gates * self.width
        weight, _ = uniform_start(rng, self.columns[0], rows, None)
        recurrent, bias = uniform_start(rng, self.width, rows, None)
        bias[self.width : 2 * self.width] = rng.uniform(0, 4, self.width)
        return np.concatenate([weight, recurrent / 2, np.zeros(rows), bias])

    def weighed(self, x: Any) -> Any:
        return x[self.state :]

    def apply(self, params: Value, x: Any, mode: Mode) -> Any:
        return self.apply_scaled(params, x, mode, lambda x: x)

    def apply_scaled(self, params: Value, x: Any, mode: Mode, scale: Callable[[Any], Any]) -> Any:
        arrays = split(params, self.parameter_arrays)
        return self.following(x[: self.state], scale(self.weighed(x)), *arrays)

    def following(self, state: Any, x: Any, *arrays: Any) -> Any:
        raise NotImplementedError

    def open_expression(self) -> str:
        return f"{self.name}({self.width}).inner"


_logistic = functools.partial(ops.entrywise, "logistic")


class GruCell(_Gated):
    name: ClassVar[str] = "gru"
    gates: ClassVar[int] = 3
    vectors: ClassVar[int] = 1

    def following(self, state: Any, x: Any, *arrays: Any) -> Any:
        (W, U, c, b), n = arrays, self.width
        gates = _logistic(U[: 2 * n] @ state + (W[: 2 * n] @ x + (b + c)[: 2 * n]))
        recalled = U[2 * n :] @ state + c[2 * n :]
        new = np.tanh(W[2 * n :] @ x + b[2 * n :] + gates[:n] * recalled)
        return new + gates[n:] * (state - new)


class LstmCell(_Gated):
    name: ClassVar[str] = "lstm"
    gates: ClassVar[int] = 4
    vectors: ClassVar[int] = 2

    def following(self, state: Any, x: Any, *arrays: Any) -> Any:
        (W, U, c, b), n = arrays, self.width
        sums = U @ state[:n] + (W @ x + (b + c))
        entry, keep, new, reveal = (sums[k * n : k * n + n] for k in range(4))
        memory = _logistic(keep) * state[n:] + _logistic(entry) * np.tanh(new)
        return np.concatenate([_logistic(reveal) * np.tanh(memory), memory])


def gru(width: int, sequence: bool = False) -> Model:
    """A gated recurrent unit: the last of its `width` states, or with `sequence` all of them.

    `weight`, `recurrent_weight`, `bias` and `recurrent_bias` are PyTorch's `weight_ih`,
    `weight_hh`, `bias_ih` and `bias_hh`.
    """
    return scan(GruCell(None, width), width, sequence)


def lstm(width: int, sequence: bool = False) -> Model:
    """As `gru`, for a long short-term memory. It gives the hidden state, and not the cell state."""
    return scan(LstmCell(None, width), 2 * width, sequence, outputs=width)
