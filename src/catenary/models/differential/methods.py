"""One step of an explicit method of order 8, and the dense output that both methods give."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from catenary.models.differential import coefficients as table

Rates = Callable[[Any, Any], Any]  # from the share of the step that has passed, and a state

TERMS = 7


class Step(NamedTuple):
    """The size of each state's `error`, and the `terms` of `change_within`.

    The first of those is the whole change.
    """

    error: Any
    terms: Any


def change_within(share: Any, terms: Any) -> Any:
    """The change in the state over a share of the step."""
    found = 0
    for k in reversed(range(len(terms))):
        found = (found + terms[k]) * (1 - share if k % 2 else share)
    return found


def weights_at(shares: Any) -> Any:
    """Each term's weight, along the first axis, at a vector of shares."""
    return change_within(shares, np.eye(TERMS)[..., None])


def weights_and_derivatives(shares: Any) -> tuple[Any, Any]:
    """Those for constant shares, and their derivatives, which a complex step gives."""
    found = weights_at(np.atleast_1d(shares) + 1e-100j)
    return found.real, found.imag * 1e100


def _combined(weights: Sequence[float], terms: Sequence[Any]) -> Any:
    pairs = zip(weights, terms, strict=False)
    return functools.reduce(operator.add, [weight * x for weight, x in pairs if weight])


def _defect(rates: Rates, state: Any, length: Any, terms: list[Any], share: float) -> Any:
    """By how much the dense output misses the equation, times the step's length."""
    weights, derivatives = (x.ravel().tolist() for x in weights_and_derivatives(share))
    return length * rates(share, state + _combined(weights, terms)) - _combined(derivatives, terms)


def explicit_step(rates: Rates, state: Any, first: Any, length: Any) -> Step:
    """`first` is the rates at the beginning."""
    stages = [first]
    for node, weights in zip(table.NODES, table.STAGES, strict=True):
        stages.append(rates(node, state + length * _combined(weights, stages)))
    change = length * _combined(table.STAGES[11], stages)
    terms = [change, length * first - change, 2 * change - length * (first + stages[12])]
    terms += [length * _combined(weights, stages) for weights in table.DENSE]
    defect = _defect(rates, state, length, terms, 0.3)
    fifth = abs(length * _combined(table.FIFTH_ORDER_ERROR, stages))
    third = abs(length * _combined(table.THIRD_ORDER_ERROR, stages))
    error = fifth * np.where(fifth > 0, fifth / (fifth + 0.1 * third), 0)
    return Step(np.maximum(error, 0.2 * abs(defect)), np.stack(terms))
