"""Calls a user's function on traced values, and explains what goes wrong in it."""

from __future__ import annotations

import traceback
from collections.abc import Callable, Mapping
from typing import Any

from catenary.errors import TraceError
from catenary.graph.builder import Value
from catenary.graph.user_values import COST, FITTED, ROW, UserValue, plain

# Two tosses of a coin agree half the time, so code that names one of these is run more often.
_DRAWS = {
    *("random", "rand", "randn", "uniform", "normal", "standard_normal", "choice", "shuffle"),
    *("integers", "randint", "randrange", "permutation", "binomial", "poisson", "rvs"),
}
_REPEATS_WITH_DRAWS = 64
_MOST_REPEATED_NODES = 20_000


def result_of(function: Callable[..., Any], x: Value, params: Mapping[str, Value]) -> Value:
    """What a formula or a pointwise function returns, as one traced value."""
    return _repeated(
        function,
        x,
        lambda: function(
            UserValue(x, ROW), **{name: UserValue(value, FITTED) for name, value in params.items()}
        ),
    )


def cost_of(function: Callable[..., Any], prediction: Value, target: Value) -> Value:
    """What a cost returns. A vector of one entry may have been meant as all the rows."""

    def argument(vector: Value, sources: int) -> UserValue:
        return UserValue(vector, COST | ROW | sources, -1 if len(vector) == 1 else None)

    return _repeated(
        function, target, lambda: function(argument(prediction, FITTED), argument(target, 0))
    )


def _repeated(function: Callable[..., Any], x: Value, call: Callable[[], Any]) -> Value:
    """A builder keeps each distinct node once, so equal computations end at the same node."""
    name = getattr(function, "__name__", "The function")

    def traced() -> Value:
        try:
            result = call()
        except Exception as error:
            _explain(error)
            raise
        if result is None:
            raise TraceError(f"{name} returned nothing. End it with `return`.")
        return x.builder.lift(plain(result))

    first = traced()
    names = getattr(getattr(function, "__code__", None), "co_names", ())
    affordable = max(1, _MOST_REPEATED_NODES // len(x.builder.nodes))
    for _ in range(1 if _DRAWS.isdisjoint(names) else min(_REPEATS_WITH_DRAWS, affordable)):
        unsteady = TraceError(
            f"{name} computes something else each time it runs, and only one run would be kept. "
            "Draw random numbers, and read a clock, a counter or an iterator, outside the "
            "function; for noise in training, use ct.dropout."
        )
        try:
            again = traced()
        except Exception as error:
            raise unsteady from error
        if again.position != first.position:
            raise unsteady
    return first


def _explain(error: Exception) -> None:
    """Raise a `TraceError` in place of an error that would not tell the user what to do."""
    if called := _library_call(error):
        module, name = called
        remedy = (
            "write the closed form, or take a fixed number of steps from 0 to t in a Python loop"
            if module.startswith("scipy.integrate")
            else "write out its formula with NumPy, or apply it to the data outside the function"
        )
        raise TraceError(
            f"`{name}` from {module.split('.')[0]} cannot be traced, so {remedy}."
        ) from error
    if isinstance(error, AttributeError) and isinstance(error.obj, Value):
        raise TraceError(
            f"The function gets one row as plain numbers, so leave out `.{error.name}`, and write "
            "x[0], x[1] for columns."
        ) from None
    if isinstance(error, ValueError) and isinstance(error.__cause__, TraceError):
        raise error.__cause__ from None  # NumPy's wrapper says less


def _library_call(error: Exception) -> tuple[str, str] | None:
    """The module and name of the installed function that was given traced values and failed."""
    own = None  # the package of the user's function, which may be installed too
    for frame, _ in traceback.walk_tb(error.__traceback__):
        module, code = frame.f_globals.get("__name__", ""), frame.f_code
        package = module.split(".")[0]
        if package in ("catenary", "numpy") or "._lib." in module:  # SciPy's decorators are there
            continue
        own = package if own is None else own
        if package != own and "-packages" in code.co_filename:
            return module, code.co_name
    return None
