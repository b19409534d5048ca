"""Calls a user's function on traced values, and explains what goes wrong in it."""

from __future__ import annotations

import operator
import traceback
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

from catenary.errors import TraceError
from catenary.graph import ops
from catenary.graph.builder import Builder, Value
from catenary.graph.complex_values import is_complex_call, part_of
from catenary.graph.redirection import redirected
from catenary.graph.user_values import COST, FITTED, INPUTS, NO_AXES, ROW, Trail, UserValue, plain
from catenary.graph.whole_columns import Run, Step, refuse_ambiguous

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

    def apply(given: Callable[..., Any], row: Value, *values: Value) -> Any:
        named = dict(zip(params, values, strict=True))
        return call(given, row, named) if call else given(row, **named)

    return _repeated(function, [x, *params.values()], [ROW] + [FITTED] * len(params), apply)


def _real(function: Callable[..., Any], outputs: Outputs) -> Value:
    if outputs.is_complex:
        raise TraceError(
            f"{getattr(function, '__name__', 'The function')} must return real numbers. Take "
            "`.real`, `.imag` or `abs` of its result."
        )
    return outputs.value


def cost_of(function: Callable[..., Any], prediction: Value, target: Value) -> Value:
    """What a cost returns."""
    sources = [COST | ROW | FITTED, COST | ROW]
    return _real(function, _repeated(function, [prediction, target], sources, operator.call))


def _for_user(x: Value, sources: int, steps: list[Step], is_whole: bool = False) -> UserValue:
    """Whole columns have the rows on an ordinary axis, so nothing on them is refused."""
    trail = Trail(steps, INPUTS if x.ndim else NO_AXES) if sources & ROW else None
    # A cost's vector of one entry may have been meant as all the rows.
    row_axis = -1 if sources & COST and x.shape == (1,) else None
    return UserValue(x, 0 if is_whole else sources, row_axis, trail)


def _lifted(builder: Builder, result: Any) -> Outputs:
    if not is_complex_call("", [result], {}):
        return Outputs(builder.lift(plain(result)), False)
    real, imag = (builder.lift(plain(part_of(result, k)))[..., None] for k in (0, 1))
    return Outputs(ops.concatenate([real, imag], real.ndim - 1), True)


def _repeated(
    function: Callable[..., Any],
    arguments: list[Value],
    sources: list[int],
    call: Callable[..., Any],
) -> Outputs:
    """A builder keeps each distinct node once, so equal computations end at the same node."""
    name, builder = getattr(function, "__name__", "The function"), arguments[0].builder
    versions, steps = [function], list[Step]()

    def called() -> Any:
        steps.clear()
        try:
            given = [_for_user(*x, steps) for x in zip(arguments, sources, strict=True)]
            return call(versions[-1], *given)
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
        return _lifted(builder, result)

    def on_columns(columns: list[Value]) -> Run:
        run = Run(columns, [])
        given = [_for_user(*x, run.steps, True) for x in zip(columns, sources, strict=True)]
        try:
            result = call(versions[-1], *given)
            value = _lifted(columns[0].builder, result).value
        except Exception:  # so it was written for one row
            return run
        if given[0].writes[0]:  # and so was code that would overwrite the data
            return run
        return run._replace(result=value, is_list=isinstance(result, list | tuple))

    first = traced()
    names = getattr(getattr(function, "__code__", None), "co_names", ())
    affordable = max(1, _MOST_REPEATED_NODES // len(builder.nodes))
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
    refuse_ambiguous(Run(arguments, steps, first.value), on_columns, bool(sources[0] & COST))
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
