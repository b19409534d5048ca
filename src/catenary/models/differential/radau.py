"""One step of the implicit method: Radau IIA with 7 stages, of order 13 (Hairer and Wanner, 1999).

The step is the polynomial that meets the equation at 7 nodes. An eighth point probes by how much
it misses elsewhere. The points lie along the last axis, so one SIMD vector holds them all.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import legendre

from catenary.graph import control, ops
from catenary.graph.builder import Value
from catenary.graph.primitives import Array
from catenary.models.differential.methods import TERMS, Step, weights_and_derivatives

_NODES = np.append(legendre.legroots([0] * (TERMS - 1) + [-1, 1])[:-1] / 2 + 0.5, 1)
POINTS = np.append(_NODES, 0.665)  # the probe lies where interpolation errs most
MIDDLE, END = 3, 6
_AT_START = 0.1  # the weight of the miss there, which alone shows a kink before the first node
_PROBED = 0.4  # errors within a step do not add up, since those at its end are far smaller
_ITERATIONS = 10
_LEFT = 0.1  # the share of the allowed error that Newton's iteration may leave


class _Tables(NamedTuple):
    """In the eigenvectors of the method's matrix, Newton's equations fall apart into one real and
    three complex systems with these `shifts`. The probe is the imaginary part of the real one.

    Attributes:
        of_rates: From the rates at the points to the systems' right sides, real parts first.
        of_changes: The same, from the changes of state.
        back: From the systems' solutions to the changes.
        terms: From the changes to the terms of the dense output.
    """

    shifts: Array
    of_rates: Array
    of_changes: Array
    back: Array
    terms: Array


@functools.cache
def _tables() -> _Tables:
    weights, derivatives = weights_and_derivatives(POINTS)
    terms = np.linalg.inv(weights[:, :-1])
    terms[:, 0] = _NODES == 1
    derivatives = terms @ derivatives[:, :-1]
    shifts, vectors = np.linalg.eig(derivatives)
    kept = np.argsort(-shifts.imag)[:4]
    forth, back = vectors[:, kept], np.linalg.inv(vectors)[kept] * [[2], [2], [2], [1]]
    of_rates, of_changes = np.zeros((2, 8, 8))
    of_rates[:-1] = np.hstack([forth.real, forth.imag])
    of_changes[:-1] = -derivatives @ of_rates[:-1]
    # The polynomial's derivatives are those that the rates at the nodes interpolate.
    powers = np.vander([POINTS[-1], 0], TERMS) @ np.linalg.inv(np.vander(_NODES))
    of_rates[:, -1] = np.append(-powers[0] - _AT_START * powers[1], 1)
    back = np.vstack([back.real, -back.imag[:3], np.zeros(TERMS)]) @ terms @ weights
    return _Tables(shifts[kept], of_rates, of_changes, back, terms)


class _Iteration(NamedTuple):
    running: Any
    norm: Any
    changes: Any
    solved: Any


def implicit_step(
    rates: Callable[[Any], Any],
    derivative: Any,
    length: Any,
    jacobian: Any,
    guess: Any,
    allowed: Any,
) -> Step:
    """`rates` takes the changes of state at the `POINTS`, of which `guess` is the first.

    `jacobian` need not be exact. It is that of the equation's own states, and serves for their
    derivatives too. Each state is iterated until it is well within its `allowed` error.
    """
    tables, count, lift = _tables(), len(jacobian), derivative.builder.lift
    diagonal = np.eye(count)[..., None] * tables.shifts
    real, imag = _inverse(diagonal.real - length * jacobian[..., None], lift(diagonal.imag))
    inverse = np.stack([np.stack([real, imag], 2), np.stack([-imag, real], 2)], 1)
    forth = np.concatenate([length * tables.of_rates, tables.of_changes])
    start = (_AT_START * length) * derivative[:, None] * np.eye(8)[-1]
    weights = 1 / allowed[:, None]

    def iterated(last: _Iteration) -> _Iteration:
        right = np.concatenate([rates(last.changes), last.changes], 1) @ forth + start
        solved = np.einsum("iajbk,jwak->iwbk", inverse, right.reshape(count, -1, 2, 4))
        solved = solved.reshape(-1, 8)
        update = solved @ tables.back
        norm = ops.hold(np.sqrt(np.square(update * weights).sum() * 0.25))
        # If it goes on shrinking as it just has, norm² / (last - norm) is left.
        is_far = (norm * norm > _LEFT * (last.norm - norm)) | (norm > 30 * _LEFT)
        running = is_far & (norm > _LEFT / 10)
        return _Iteration(running, norm, last.changes + update, solved)

    first = _Iteration(1, 0, lift(guess), np.zeros(guess.shape))
    last = control.while_loop(iterated, first, _ITERATIONS)
    unsettled = np.where(last.running, 10 * abs(last.solved @ tables.back[:, END]), 0)
    terms = np.einsum("ik,kt->ti", last.changes[:, :-1], tables.terms)
    return Step(np.maximum(_PROBED * abs(last.solved[:, -1]), unsettled), terms)


def _inverse(real: Value, imag: Value) -> list[Any]:
    """Of complex matrices along the last axis, by Gauss and Jordan.

    Each step moves its pivot's row and column to the end. Without a search for pivots, units do
    not matter. A small pivot only slows the iteration, and a shorter step cures it.
    """

    def times(a: Any, b: Any) -> list[Any]:
        return [a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]]

    def eliminated(parts: list[Any], _: object) -> tuple[list[Value], tuple[()]]:
        a, b = (x[:1, :1] for x in parts)
        scale = 1 / (a * a + b * b)
        pivot, column = [a * scale, -b * scale], [-x[1:, :1] for x in parts]
        row = times([x[:1, 1:] for x in parts], pivot)
        rest = [x[1:, 1:] + y for x, y in zip(parts, times(column, row), strict=True)]
        blocks = zip(rest, times(column, pivot), row, pivot, strict=True)
        return [
            ops.concatenate([ops.concatenate(x[:2], 1), ops.concatenate(x[2:], 1)]) for x in blocks
        ], ()

    return control.loop(eliminated, [real, imag], count=len(real))[0]
