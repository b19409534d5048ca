"""Calls a user's function on traced values, and explains what goes wrong in it."""

from __future__ import annotations

import traceback
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

from catenary.errors import TraceError
from catenary.graph import ops
from catenary.graph.builder import Value
from catenary.graph.complex_values import is_complex_call, part_of
from catenary.graph.readings import readings_of, refuse_ambiguous
from catenary.graph.redirection import redirected
from catenary.graph.user_values import COST, FITTED, ROW, UserValue, plain

# Two tosses of a coin agree half the time, so code that names one of these is run more often.
_DRAWS = {
    *("random", "rand", "randn", "uniform", "normal", "standard_normal", "choice", "shuffle"),
    *("integers", "randint", "randrange", "permutation", "binomial", "poisson", "rvs"),
}
_REPEATS_WITH_DRAWS = 64
_MOST_REPEATED_NODES = 20_000

Caller: TypeAlias = Callable[[Callable[..., Any], Any, dict[str, Any]], Any]


class Outputs(NamedTuple):
    """Complex ones have a last axis for their real and imaginary parts."""

    value: Value
    is_complex: bool


def result_of(
    function: Callable[..., Any], x: Value, params: Mapping[str, Value], call: Caller | None = None
) -> Value:
    """What a function of real values returns, as one traced value."""
    return _real(function, outputs_of(function, x, params, call))


def outputs_of(
    function: Callable[..., Any], x: Value, params: Mapping[str, Value], call: Caller | None = None
) -> Outputs:
    """What `function(x, **params)` returns, or else `call(function, x, params)`."""

    def run(given: Callable[..., Any]) -> Any:
        row = UserValue(x, ROW, readings=readings_of(x.shape))
        values = {k: UserValue(v, FITTED) for k, v in params.items()}
        return call(given, row, values) if call else given(row, **values)

    return _repeated(function, x, run)


def _real(function: Callable[..., Any], outputs: Outputs) -> Value:
    if outputs.is_complex:
        raise TraceError(
            f"{getattr(function, '__name__', 'The function')} must return real numbers. Take "
            "`.real`, `.imag` or `abs` of its result."
        )
    return outputs.value


def cost_of(function: Callable[..., Any], prediction: Value, target: Value) -> Value:
    """What a cost returns. A vector of one entry may have been meant as all the rows."""

    def argument(vector: Value, sources: int) -> UserValue:
        row_axis, (table, _) = -1 if len(vector) == 1 else None, readings_of(vector.shape)
        return UserValue(vector, COST | ROW | sources, row_axis, (table,))

    def run(given: Callable[..., Any]) -> Any:
        return given(argument(prediction, FITTED), argument(target, 0))

    return _real(function, _repeated(function, target, run))


def _repeated(function: Callable[..., Any], x: Value, call: Callable[[Any], Any]) -> Outputs:
    """A builder keeps each distinct node once, so equal computations end at the same node."""
    name = getattr(function, "__name__", "The function")

    versions = [function]

    def called() -> Any:
        try:
            return call(versions[-1])
        except (TypeError, ValueError) as error:
            causes = (error, error.__cause__, error.__context__)
            if len(versions) > 1 or not any(isinstance(x, TraceError) for x in causes):
                raise
        versions.append(redirected(function, {}))
        return called()

    def traced() -> Outputs:
        try:
            result = called()
        except Exception as error:
            _explain(error)
            raise
        if result is None:
            raise TraceError(f"{name} returned nothing. End it with `return`.")
        if not is_complex_call("", [result], {}):
            refuse_ambiguous(result)
            return Outputs(x.builder.lift(plain(result)), False)
        refuse_ambiguous(parts := [part_of(result, k) for k in (0, 1)])
        real, imag = (x.builder.lift(plain(part))[..., None] for part in parts)
        return Outputs(ops.concatenate([real, imag], real.ndim - 1), True)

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
        if again.value.position != first.value.position:
            raise unsteady
    return first


def _explain(error: Exception) -> None:
    """Raise a `TraceError` in place of an error that would not tell the user what to do."""
    if (called := _library_call(error)) and called[1] not in ("lambertw", "logsumexp"):
        module, name = called
        remedy = (
            "use ct.ode for a differential equation, and a closed form or a sum for an integral"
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
