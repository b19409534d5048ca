"""The primitive that calls a Python function on all rows at once, and its numerical derivatives.

Its operands are the parameters and the input. Each derivative adds a last axis to its result.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from catenary.graph import ops
from catenary.graph.builder import Value
from catenary.graph.primitives import Array, Graph, Shape

_EPSILON = float(np.finfo(float).eps)
_TRIALS = 8
_NOISIEST = 1e-6  # as a share of a function's values
_GOOD_ENOUGH, _USELESS = 1e-8, 0.1  # a derivative's estimated relative error


class PythonCall(NamedTuple):
    """`function(params, rows)` gives `(len(rows), outputs)`. It is never called out of `limits`.

    `wrt` lists the operands that it has been differentiated in.
    """

    function: Callable[[Array, Array], Array]
    outputs: int
    limits: tuple[tuple[float, float], ...] = ()
    wrt: tuple[int, ...] = ()

    def shape(self, *operands: Shape) -> Shape:
        return (self.outputs, *(operands[k][0] for k in self.wrt))

    def __call__(self, params: Array, rows: Array) -> Array:
        if not self.wrt:
            return self.function(params, rows)
        inner = self._replace(wrt=self.wrt[:-1])
        centre, noise = inner(params, rows), _EPSILON ** ((2 / 3) ** len(inner.wrt))

        def in_parameter(k: int) -> Array:
            def moved(step: float) -> Array:
                return inner(np.where(np.arange(len(params)) == k, params + step, params), rows)

            return _derivative(moved, centre, noise, params[k], *self.limits[k])

        def in_input(k: int) -> Array:
            def moved(step: float) -> Array:  # all rows move together
                return inner(params, rows + step * (np.arange(rows.shape[1]) == k))

            return _derivative(moved, centre, noise, abs(rows[:, k]).max(), -math.inf, math.inf)

        along, count = (in_input, rows.shape[1]) if self.wrt[-1] else (in_parameter, len(params))
        return np.stack([along(k) for k in range(count)], axis=-1)


class _Difference(NamedTuple):
    """The greatest first and second differences show how far `derivative` can be trusted."""

    derivative: Array
    first: float
    second: float


def _difference(
    moved: Callable[[float], Array], centre: Array, step: float, below: float, above: float
) -> _Difference:
    """Central if there is room `below` and `above`, and else to one side, of the same order."""
    if step <= min(below, above):
        low, high = moved(-step), moved(step)
        first, second = (high - low) / 2, high - 2 * centre + low
        lost = [(np.isfinite(centre) & ~np.isfinite(x)).any() for x in (low, high)]
        if lost[0] == lost[1] or 2 * step > (above if lost[0] else below):
            return _measured(first, second, centre, step)
        below, above = (0, above) if lost[0] else (below, 0)  # the function's domain ends there
    step = step if above >= below else -step
    near, far = moved(step), moved(2 * step)
    second = far - 2 * near + centre
    return _measured(near - centre - second / 2, second, centre, step)


def _measured(first: Array, second: Array, centre: Array, step: float) -> _Difference:
    sizes = (float(abs(x[np.isfinite(centre)]).max(initial=0)) for x in (first, second))
    return _Difference(first / step, *sizes)


def _errors(first: float, second: float, noise: float) -> tuple[float, float]:
    """A difference's relative errors, from rounding and from the function's bend."""
    if not (first > 0 and math.isfinite(first + second)):
        return math.inf, math.inf
    return noise / first, min(max(second - 4 * noise, 0) / first, 1e3) ** 2 / 4


def _derivative(
    moved: Callable[[float], Array], centre: Array, noise: float, at: float, low: float, high: float
) -> Array:
    """The usual step, a share of the value, fails near 0 and for a position far from 0. So the
    step grows while rounding swamps the difference, and shrinks while the function bends within it.
    """
    below, above = at - low, high - at
    if not (room := max(below, above) / 2.5):
        return np.zeros_like(centre)
    size = float(abs(centre[np.isfinite(centre)]).max(initial=0))
    step, short, long = noise ** (1 / 3) * (abs(at) or 1), 0.0, math.inf
    trials: list[tuple[float, Array]] = []
    last_step = last_second = 0.0
    for _ in range(_TRIALS):
        step = min(step, room)
        step = max((abs(at) + step) - abs(at), 2 * math.ulp(at))  # so that the move is exact
        found, first, second = _difference(moved, centre, step, below, above)
        rounding, bending = _errors(first, second, noise * size)
        if (
            step < last_step
            and 0 < last_second < _NOISIEST * size
            and rounding + bending > trials[-1][0]
        ):
            # A shorter step did worse, so that was no bend but noise, as from float32 or a solver.
            noise = max(noise, last_second / size / 2)
            step, short, long, last_step = last_step * 100, last_step, math.inf, 0
            trials[-1] = (math.sqrt(trials[-1][0]), trials[-1][1])
            continue
        trials.append((error := rounding + bending, found))
        last_step, last_second = step, second
        if error < max(_GOOD_ENOUGH, 3 * noise ** (2 / 3)):
            break
        if error < 1e-3:  # one falls with the step, and the other grows with its square
            factor = min(max((rounding / (2 * bending or 1e-300)) ** (1 / 3), 1e-3), 1e3)
        else:
            factor = 1e4 if first + second <= 30 * math.sqrt(noise) * size else 1e-4
        short, long = (step, long) if factor > 1 else (short, step)
        if 0.5 < factor < 2 or long < 4 * short or short > 0.99 * room:
            break
        step = step * factor if short < step * factor < long else math.sqrt(short) * math.sqrt(long)
    error, best = min(trials, key=lambda trial: trial[0])
    return best if error < _USELESS else trials[0][1]


def call_untraced(params: Value, x: Value, call: PythonCall) -> Value:
    return params.builder.emit("untraced", [params, x], call)


def _jacobian(y: Value, k: int) -> Value:
    (call,) = y.node.attrs
    return y.builder.emit("untraced", y.operands, call._replace(wrt=(*call.wrt, k)))


def cotangent(k: int, g: Value, y: Value, *operands: Value) -> Value:
    products = ops.zero_safe_multiply(g[..., None], _jacobian(y, k))
    return ops.reduce("sum", products, range(y.ndim)).ravel()


def tangent(k: int, given: Value, y: Value) -> Value:
    return ops.zero_safe_multiply(given, _jacobian(y, k)).sum(axis=-1)


@functools.lru_cache(maxsize=256)
def untraced_positions(graph: Graph) -> tuple[int, ...]:
    return tuple(k for k, node in enumerate(graph.nodes) if node.op == "untraced")


def refuse_untraced(graph: Graph, what: str) -> None:
    if untraced_positions(graph):
        raise TypeError(
            f"A model from ct.untraced calls a Python function, so it cannot {what}. Write the "
            "function so that ct.formula traces it."
        )
