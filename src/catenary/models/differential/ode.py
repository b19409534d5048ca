"""`ode`: a model from time to what is observed of a differential equation's solution."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from catenary.errors import SizeError, TraceError
from catenary.graph import ops, solves
from catenary.graph.builder import Value
from catenary.graph.primitives import MAX_TABLE_ROWS, Array, Graph
from catenary.graph.tracing import call, has_signature, inputs_of, shared, trace_user_code
from catenary.graph.user_calls import result_of
from catenary.models.custom import Formula, name_of
from catenary.models.differential.solver import Solver
from catenary.models.model import Mode, Model, brief
from catenary.models.parameters import Param, ParameterArray, split
from catenary.models.term import real, whole
from catenary.tensors.sizes import Size

MAX_STATES, MAX_PARAMETERS = 200, 2000  # a step's work grows as their cube and their square
_TOLERANCES = 1e-13, 1e-2
_ROUGH_TOLERANCE, _ROUGH_STEPS = 1e-5, 500
_FIRST_GAIN = 0.1  # a network's term starts small, so that the first solve does not run away


class Ode(Formula):
    """Its `function` observes a state. See `system_of` for the other graphs.

    The parameters of a `network`, which is part of the rates, come first.
    """

    _: KW_ONLY
    initial: Graph
    rates: Graph
    doses: Graph | None
    t0: float
    tolerance: float
    max_steps: int
    network: Model | None

    def __post_init__(self) -> None:
        vars(self).update(
            t0=real("t0", self.t0),
            tolerance=real("tolerance", self.tolerance, *_TOLERANCES),
            max_steps=whole("max_steps", self.max_steps),
        )
        if self.max_steps > MAX_TABLE_ROWS:
            raise ValueError(f"max_steps is at most {MAX_TABLE_ROWS:,}. Raise the tolerance.")
        params = shared(sum(x.size for x in self.arrays))
        self._require(has_signature(self.initial, [params], rank=1))
        state = shared(count := self.initial.results[0].size)
        self._require(
            0 < count <= MAX_STATES
            and params.shape[0] <= MAX_PARAMETERS
            and has_signature(self.rates, [params, shared(), state], rank=1)
            and self.rates.results[0].size == count
            and has_signature(self.function, [params, state], rank=1)
            and (not self.doses or has_signature(self.doses, [params], rank=2))
            and (not self.doses or self.doses.results[0].shape[1] == 1 + count)
            and (not self.doses or self.doses.results[0].size > 0)
            and all(array.has_valid_start for array in self.arrays)
            and len({array.name for array in self.arrays}) == len(self.arrays)
            and (self.inputs.dim, self.input_names, self.is_complex) == (1, (), False)
            and (not self.network or self.network.param_size.dim <= params.shape[0])
        )

    @property
    def has_layers(self) -> bool:
        return self.network is not None

    @cached_property
    def _solved_with(self) -> Array:
        """Which parameters the solution depends on. Others serve only to observe it."""
        graphs = filter(None, (self.initial, self.rates, self.doses))
        return np.asarray(np.any([_read(graph, 0) for graph in graphs], axis=0))

    def solver(self, fitting: bool) -> Solver:
        used, limits = self._solved_with, self.param_layout.limits
        # A subject's doses are fixed parameters, and there may be many.
        varied = used & ~limits.fixed if limits and fitting else used
        return Solver(
            *(self.initial, self.rates, self.doses, self.t0, self.tolerance, self.max_steps),
            tuple(np.flatnonzero(varied).tolist()),
            tuple(_read(self.function, 1).tolist()),
            isinstance(self, _RoughOde),
        )

    def apply(self, params: Value, x: Any, mode: Mode) -> Any:
        used, solver = self._solved_with, self.solver(mode.fitting)
        runs = np.split(np.arange(len(used)), np.flatnonzero(np.diff(used)) + 1)
        parts = [params[k[0] : k[-1] + 1] if used[k].any() else 0.0 * k for k in runs]
        own = ops.concatenate([params.builder.lift(part) for part in parts])
        state = solves.solve(own if solver.varied else ops.hold(own), x[0], solver)
        return call(self.function, params, state)[0]

    def initial_params(self, rng: np.random.Generator, gain: float | None) -> Array:
        start = super().init()
        if self.network:
            for array, at in self.network.param_layout.arrays.values():
                if not array.start:
                    start[at] = self.network.initial_params(rng, _FIRST_GAIN)[at]
        limits = self.param_layout.limits
        if limits is None:
            return start
        return np.where(limits.fixed, super().init(), np.clip(start, limits.low, limits.high))

    def init(self, seed: int | np.random.Generator | None = 0) -> Array:
        return Model.init(self, seed) if self.network else super().init()

    def roughly(self) -> Model:
        tolerance = max(self.tolerance, _ROUGH_TOLERANCE)
        steps = min(self.max_steps, max(_ROUGH_STEPS, self.max_steps // 200))
        return _RoughOde(**self._fields()).with_fields(tolerance=tolerance, max_steps=steps)

    def expression(self, implied: bool) -> str:
        names = [] if self.network else [array.name for array in self.arrays]
        return f"ode({', '.join([self.name, *names])})"


class _RoughOde(Ode):
    """For the search for starts."""


def _read(graph: Graph, place: int) -> Array:
    """Which entries of that input the graph may read."""
    used = np.full(graph.inputs[place].size, place in graph.outputs)
    for node in (x for x in graph.nodes if place in x.args):
        used[slice(*node.attrs[1:]) if node.op == "slice" else ...] = True
    return used


class _Function(NamedTuple):
    """One of the user's. It takes the parameters that it `names`, or if that is None, all."""

    function: Callable[..., Any]
    names: list[str] | None
    required: list[str]

    @staticmethod
    def of(given: Any, title: str, *leading: str) -> _Function:
        if not callable(given) or isinstance(given, np.ufunc):
            return _Function(given if callable(given) else lambda: given, [], [])
        try:
            signature = inspect.signature(given)
            taken = signature.bind_partial(*leading).arguments
        except (TypeError, ValueError):
            raise TypeError(
                f"{title} must take {''.join(f'{x}, ' for x in leading)}then parameters by name."
            ) from None
        rest = [x for x in signature.parameters.values() if x.name not in taken]
        named = [x for x in rest if x.kind not in (x.VAR_POSITIONAL, x.VAR_KEYWORD)]
        takes_all = any(x.kind == x.VAR_KEYWORD for x in rest)
        required = [x.name for x in named if x.default is x.empty]
        return _Function(given, None if takes_all else [x.name for x in named], required)

    def traced(
        self, params: Mapping[str, Value], anchor: Value, *leading: Value, shaped: Any = None
    ) -> Value:
        """It sees one trajectory and no rows, so all its arguments pass as parameters do."""
        own = {k: x for k, x in params.items() if self.names is None or k in self.names}
        numbered = {f" {k}": x for k, x in enumerate(leading)}

        def called(function: Callable[..., Any], _: object, given: dict[str, Any]) -> Any:
            found = function(*[given[k] for k in numbered], **{k: given[k] for k in own})
            return shaped(found) if shaped else found

        try:
            return result_of(self.function, anchor, numbered | own, called)
        except SizeError as error:  # its advice is about a formula's rows
            cause, rows, _ = str(error).partition(" The function sees one row")
            raise SizeError(
                cause + " Give `initial` an entry for each state." * bool(rows)
            ) from None


def ode(
    rates: Callable[..., Any] | Model,
    initial: ArrayLike | Callable[..., Any],
    params: Mapping[str, Param | ArrayLike | None] | None = None,
    *,
    observe: Callable[..., Any] | None = None,
    t0: float = 0.0,
    doses: Sequence[tuple[float, int, float]] | Callable[..., Any] | None = None,
    tolerance: float = 1e-8,
    max_steps: int = 100_000,
) -> Model:
    """A model from time to the observed values of the solution of `dy/dt = rates(t, y, **params)`.

    It chooses between an explicit and a stiff method as it goes, and has exact derivatives.

    Args:
        rates: NumPy code that returns a rate for each state. Measured inputs enter through
            `np.interp`. Or else a model from the state to its rates, such as a formula plus a
            network.
        initial: The state at `t0`, or a function that takes parameters by name and returns it.
        params: Starts or `Param`s, as for `formula`. Each argument of these functions that has
            no default is a parameter, whether or not it is listed here.
        observe: `observe(y, **params)` gives the outputs. By default they are the whole state.
        t0: The time of the initial state. No time may be earlier.
        doses: A list of `(time, state, amount)`, or a function of parameters that returns one.
            Each adds its amount to the state of that number. An output at its time includes it.
        tolerance: The error that is sought, relative to each state's own size.
        max_steps: A solve that needs more steps fails.

    >>> decay = ode(lambda t, y, k: -k * y, 8.0, {"k": np.log(2)}, doses=[(2, 0, 10)])
    >>> decay.predict(decay.init(), [1.0, 2.0, 3.0]).round(6).ravel()
    array([ 4., 12.,  6.])
    """
    name = brief(rates) if isinstance(rates, Model) else name_of(rates)
    if observe is not None and (isinstance(observe, Model) or not callable(observe)):
        raise TypeError(f"observe is a function, such as lambda y: y[1], not {observe!r}.")
    of_rates = _Function.of(None if isinstance(rates, Model) else rates, name, "t", "y")
    of_initial, of_doses = _Function.of(initial, "initial"), _Function.of(doses, "doses")
    of_state = _Function.of(observe or (lambda y: y), "observe", "y")
    described = _described(params, [of_rates, of_initial, of_doses, of_state], rates)
    if isinstance(rates, Model) and rates.is_open:
        rates = rates(_closing_size(of_initial, described))
    arrays = _arrays(rates, described)
    every = shared(sum(array.size for array in arrays))
    if every.shape[0] > MAX_PARAMETERS:
        raise SizeError(f"An equation has at most {MAX_PARAMETERS:,} parameters. Use fewer.")

    def named(flat: Value) -> dict[str, Value]:
        return {x.name: value for x, value in zip(arrays, split(flat, arrays), strict=True)}

    first = trace_user_code(lambda x: of_initial.traced(named(x), x), every)
    shape, count = first.results[0].shape, first.results[0].size
    if len(shape) > 1 or not 0 < count <= MAX_STATES:
        raise SizeError(f"initial has shape {shape}. Give a flat list of 1 to {MAX_STATES} states.")
    if any(not np.isfinite(x.array).all() for x in first.results if x.op == "constant"):
        raise ValueError(f"initial is {initial!r}. Give finite numbers.")
    if isinstance(rates, Model) and {rates.input_size.dim, rates.output_size.dim} != {count}:
        raise SizeError(
            f"{name} takes size {rates.input_size} and gives size {rates.output_size}, but it must "
            f"map the {count} states to their rates."
        )

    def derivative(flat: Value, t: Value, y: Value) -> Value:
        if isinstance(rates, Model):
            return rates.apply(flat[: rates.param_size.dim], y, Mode())  # type: ignore[no-any-return]
        found = of_rates.traced(named(flat), flat, t, y, shaped=_flattened)
        if found.size != count:
            raise SizeError(f"{name} gives {found.size} rates, but initial has {count} states.")
        return found.ravel()

    def dose_table(flat: Value) -> Value:
        return of_doses.traced(named(flat), flat, shaped=lambda x: _dose_rows(x, count, t0))

    t0, table = real("t0", t0), None if doses is None else trace_user_code(dose_table, every)
    observed = trace_user_code(
        lambda x, y: of_state.traced(named(x), x, y, shaped=_flattened).ravel(),
        every,
        shared(count),
    )
    has_layers = isinstance(rates, Model) and any(
        not array.start for array, _ in rates.param_layout.arrays.values()
    )
    return Ode(
        *(name, observed, arrays, Size(1)),
        initial=trace_user_code(lambda x: call(first, x)[0].ravel(), *inputs_of(first)),
        rates=trace_user_code(derivative, every, shared(), shared(count)),
        doses=table if table and table.results[0].size else None,
        t0=t0,
        tolerance=tolerance,
        max_steps=max_steps,
        network=rates if isinstance(rates, Model) and has_layers else None,
    )


def _described(params: Any, functions: list[_Function], rates: Any) -> dict[str, Any]:
    """In the order of `params` if that names them all, and otherwise in that of the arguments."""
    params = {} if params is None else params
    if not isinstance(params, Mapping) or not all(isinstance(key, str) for key in params):
        raise TypeError("params gives each parameter's start by name, as in {'a': 1.0, 'k': 0.1}.")
    if not isinstance(rates, Model) and all(x.names is not None for x in functions):
        taken = {name for x in functions for name in x.names or ()}
        if unused := [name for name in params if name not in taken]:
            raise TypeError(
                f"No function takes the parameters {unused}. Write rates(t, y, ...), "
                "initial(...) or observe(y, ...) with arguments of those names."
            )
    required = dict.fromkeys(name for x in functions for name in x.required)
    return dict(params) if required.keys() <= params.keys() else required | dict(params)


def _closing_size(initial: _Function, described: dict[str, Any]) -> int:
    arrays = [ParameterArray.of(*item) for item in described.items()]

    def state(flat: Value) -> Value:
        return initial.traced(dict(zip(described, split(flat, arrays), strict=True)), flat)

    return trace_user_code(state, shared(sum(x.size for x in arrays))).results[0].size


def _arrays(rates: Any, described: dict[str, Any]) -> tuple[ParameterArray, ...]:
    """Those of a model come first, under its names. A layer's get a start, as a formula's have."""
    arrays = {}
    if isinstance(rates, Model):
        anew = {k: x for k, x in described.items() if k in rates.param_layout.arrays}
        rates = rates.with_params({k: x for k, x in anew.items() if x is not None})
        start, placed = rates.init(), rates.param_layout.arrays.items()
        for name, (array, at) in sorted(placed, key=lambda item: item[1].positions.start):
            given = Param(start[at].reshape(array.shape, order="F"), penalized=array.penalized)
            arrays[name] = (
                array.with_fields(name=name) if array.start else ParameterArray.of(name, given)
            )
    others = (ParameterArray.of(name, x) for name, x in described.items() if name not in arrays)
    return *arrays.values(), *others


def _flattened(found: Any) -> Any:
    """A list may mix numbers with vectors, as `[y[1], -k * y[:1]]` does."""
    if not isinstance(found, list | tuple) or not any(
        np.ndim(x) for x in found if isinstance(x, Value)
    ):
        return found
    return np.concatenate([np.ravel(x) for x in found])


def _dose_rows(doses: Any, count: int, t0: float) -> Any:
    """For each dose, its time and then what it adds to each state."""
    rows = []
    for dose in doses if np.iterable(doses) else [doses]:
        if not np.iterable(dose) or len(list(dose)) != 3:
            raise ValueError(f"doses lists (time, state, amount), but it has {dose!r}.")
        time, state, amount = dose
        if isinstance(state, Value):
            raise TraceError("A dose's state is a number, and cannot depend on parameters.")
        if state not in range(count):
            raise ValueError(f"A dose goes to state {state!r}, but they are 0 to {count - 1}.")
        time = time if isinstance(time, Value) else real("A dose's time", time, low=t0)
        amount = amount if isinstance(amount, Value) else real("A dose's amount", amount)
        rows.append([time, *(amount if k == state else 0.0 for k in range(count))])
    return rows or np.empty((0, 1 + count))
