"""Quantities that follow from a fit's parameters, with errors by the delta method."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from catenary.graph.primitives import Array
from catenary.graph.untraced_calls import PythonCall
from catenary.uncertainty.intervals import Assessed, covariance_of, critical_value
from catenary.uncertainty.record import AT_BOUND, FIXED, UNIDENTIFIED, Covariance


class Estimate(NamedTuple):
    """A number or an array, with its standard error and the ends of its confidence interval."""

    value: Any
    error: Any
    low: Any
    high: Any

    def texts(self) -> list[str]:
        """The four of a number, each with the digits that its error calls for."""
        value, low, high = (with_digits_for(x, self.error) for x in (self.value, *self[2:]))
        return [value, f"{self.error:.4g}", low, high]

    def __str__(self) -> str:
        if np.ndim(self.value) or np.iscomplexobj(self.value):
            return repr(self)
        value, low, high = (with_digits_for(x, self.error, 2) for x in (self.value, *self[2:]))
        return f"{value} ± {self.error:.3g} ({low} to {high})"


def with_digits_for(value: float, error: float, least: int = 7) -> str:
    """The `least` digits, or as many as reach two past the first of the error."""
    known = 0 < abs(value) < math.inf and 0 < error < math.inf
    digits = math.log10(abs(value) / error) + 3 if known else 7
    return f"{value:.{int(min(max(digits, least), 15))}g}"


def derive(fit: Assessed, function: Callable[..., Any], level: float) -> Estimate:
    layout, params = fit.model.param_layout, fit.params.astype(float)
    moves, arguments = covariance_of(fit).standing != FIXED, _arguments(function, [*layout.arrays])
    used = np.zeros(len(params), bool)
    for meaning in arguments.values():
        for name in [meaning] if isinstance(meaning, str) else meaning.values():
            used[layout.arrays[name].positions] = moves[layout.arrays[name].positions]

    def called(flat: Array) -> Array:
        values = layout.unpack(flat)
        given = {
            key: values[x] if isinstance(x, str) else _namespace(x, values)
            for key, x in arguments.items()
        }
        return np.asarray(function(**given))

    if (value := called(params)).dtype.kind not in "biufc":
        raise TypeError(f"The function must return a number or an array, but gave {value!r:.100}.")
    kind = complex if value.dtype.kind == "c" else float
    centre = value.astype(kind).ravel().view(float)

    def nearby(own: Array, _: Array) -> Array:
        flat = params.copy()
        flat[used] = own
        try:
            return called(flat).astype(kind).ravel().view(float)[None]
        except (ArithmeticError, ValueError):  # a step has left the function's domain
            return np.full((1, len(centre)), np.nan)

    gradients = np.zeros((len(centre), len(params)))
    if used.any():
        ends = layout.limits[:2] if layout.limits else np.outer([-np.inf, np.inf], used + 1)
        call = PythonCall(nearby, len(centre), tuple(np.transpose(ends)[used]), wrt=(0,))
        with np.errstate(all="ignore"):
            gradients[:, used] = call(params[used], np.empty((1, 0)))[0]
    found = propagated(fit, centre, gradients, level)
    return Estimate(*(x.view(kind).reshape(value.shape)[()] for x in found))


def _arguments(function: Callable[..., Any], names: list[str]) -> dict[str, Any]:
    """For each argument: a parameter's name, or those of a group by what follows its prefix."""
    found: dict[str, Any] = {}
    for key, argument in inspect.signature(function).parameters.items():
        spelled = [x for x in names if x == key] or [x for x in names if x.replace(".", "_") == key]
        group = {x.removeprefix(f"{key}."): x for x in names if x.startswith(f"{key}.")}
        if argument.kind is argument.VAR_KEYWORD:
            found |= {x: x for x in names if x not in found.values()}
        elif spelled or group:
            found[key] = spelled[0] if spelled else group
        elif len(endings := [x for x in names if x.endswith(f".{key}")]) == 1:
            found[key] = endings[0]
        elif argument.default is argument.empty:
            raise TypeError(
                f"The function takes {key!r}, but the parameters are {names[:30]}. Name its "
                "arguments after them, with _ for a dot, or take them all as **values."
            )
    return found


def _namespace(group: Mapping[str, str], values: Mapping[str, Any]) -> SimpleNamespace:
    return SimpleNamespace(**{key.replace(".", "_"): values[x] for key, x in group.items()})


@np.errstate(all="ignore")
def propagated(
    fit: Assessed, values: Array, gradients: Array, level: float, noise: Any = 0.0
) -> Estimate:
    """`gradients` has a row for each value. `noise` adds to the parameters' errors."""
    usual, found = covariance_of(fit), fit.uncertainty
    errors = np.hypot(_errors(usual, gradients), noise)
    covering = found.covering or usual
    wider = np.hypot(_errors(covering, gradients), noise * found.excess)
    reach = critical_value(level, covering.freedom) * wider
    return Estimate(values, errors, values - reach, values + reach)


def _errors(covariance: Covariance, gradients: Array) -> Array:
    """NaN for what the data leave open. A parameter on its bound counts as held there."""
    root, blind, standing, _ = covariance
    gradients = np.where(standing == FIXED, 0, gradients)
    free = np.where(standing == AT_BOUND, 0, gradients)
    seen, unseen = (_lengths(free @ x) for x in (root, blind))
    is_open: Any = unseen > 1e-5 * _lengths(abs(free) @ abs(blind))
    if not blind.size:
        is_open = free[:, standing == UNIDENTIFIED].any(axis=1)
    is_open |= gradients.any(axis=1) & ~(free.any(axis=1) & bool(root.size))
    return np.where(is_open, np.nan, seen)


def _lengths(rows: Array) -> Array:
    """Without squares, which overflow or vanish in extreme units."""
    return np.asarray(np.hypot.reduce(rows, axis=1, initial=0))
