"""What the `solve` primitive runs: the steps as part of a graph, or compiled by themselves."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from catenary.engines.choice import permitted, prepare, prepare_direct
from catenary.engines.inputs import FLOAT64
from catenary.errors import DataError, IntegrationError
from catenary.graph import control, ops
from catenary.graph.batching import call_batched
from catenary.graph.builder import Value
from catenary.graph.primitives import Array, Graph
from catenary.graph.tracing import call, per_example, shared, trace
from catenary.models.differential.methods import TERMS
from catenary.models.differential.stepping import Limits, Progress, Stepper, when
from catenary.models.differential.system import System, system_of

_TIMES = 64  # in one call of the compiled code, which goes on where the last call ended
_HEAD = 6  # numbers before the times: see `_compiled`
_NUMBERS, _VECTORS = Progress._fields.index("state"), 3 + TERMS  # in the progress


@dataclass(frozen=True)
class Solver:
    """See `graph.solves.Solver`, and `system_of` for the graphs."""

    initial: Graph
    equations: Graph
    doses: Graph | None
    t0: float
    tolerance: float
    max_steps: int
    varied: tuple[int, ...]
    observed: tuple[bool, ...]
    is_rough: bool
    order: int = 0

    @functools.cached_property
    def size(self) -> int:
        return int(self.initial.results[0].size * (1 + len(self.varied)) ** self.order)

    @property
    def system(self) -> System:
        varied = self.varied if self.order else ()
        return system_of(self.initial, self.equations, self.doses, varied, self.order)

    def differentiated(self) -> Solver:
        return replace(self, order=self.order + 1)

    def rates(self, params: Value, times: Value, states: Value) -> Value:
        if not times.ndim:
            return call(self.system.rates, params, times, states)[0]
        flat = [times.ravel(), states.reshape(-1, self.size)]
        return call_batched(self.system.rates, [params], flat)[0].reshape(states.shape)

    def _stepper(
        self, params: Value, last: Value, dtype: np.dtype[Any], alone: bool, *limits: Any
    ) -> Stepper:
        """`limits` are the tolerance, the most steps, and whether it is rough."""
        epsilon, tiny = float(np.finfo(dtype).eps), 1e-300 if dtype == FLOAT64 else 1e-36
        given = Limits(limits[0], limits[1], limits[2], epsilon, tiny, self.observed, alone)
        return Stepper(self.system, params, self.t0, ops.hold(last), given)

    @functools.cached_property
    def _without_limits(self) -> Solver:
        """The key to its compiled code, which takes them as arguments."""
        return replace(self, tolerance=0, max_steps=0, is_rough=False)

    def traced(self, params: Value, times: Value, dtype: np.dtype[Any], alone: bool) -> Value:
        limits = self.tolerance, self.max_steps, self.is_rough
        stepper = self._stepper(params, times.max(), dtype, alone, *limits)
        flat = times.ravel()
        if len(flat) == 1:
            return ops.reshape(
                stepper.advanced(stepper.begun(), flat[0])[1], (*times.shape, self.size)
            )
        ranks = _ranks(flat)

        def step(before: list[Value], items: list[Value]) -> tuple[Progress, list[Value]]:
            after, state = stepper.advanced(Progress(*before), items[0])
            return after, [state]

        _, (states,) = control.loop(step, stepper.begun(), [ops.scatter(flat, ranks, len(flat))])
        return ops.take(states, ranks).reshape(*times.shape, self.size)

    def __call__(self, params: Array, times: Array, strict: bool = False) -> Array:
        if np.count_nonzero(times[1:] >= times[:-1]) < len(times) - 1:
            order, found = np.argsort(times), np.full((len(times), self.size), np.nan)
            order = order[: np.searchsorted(times[order], math.inf)]
            found[order] = self(params, times[order], strict)
            return found
        found = np.full((len(times), self.size), np.nan)
        if len(times) and math.isfinite(times.item(0) + times.item(-1)):
            solve = self.through(times, found)
            last = solve(np.ascontiguousarray(params), self.tolerance)
            if strict and np.isnan(found).any():
                raise self._failure(Progress(*last[: len(Progress._fields)]), times)
        return found

    def through(self, times: Array, found: Array) -> Callable[[Array, float], Array]:
        """A function of the parameters and a tolerance, which gives the numbers of the progress.

        It writes the states at these finite, rising times to `found`, or NaN where it fails.
        """
        run = _compiled(self._without_limits, permitted("native"))
        carried, last = _NUMBERS + _VECTORS * self.size, times.item(-1)
        given, out = np.zeros(carried + _HEAD + _TIMES), np.empty(carried + _TIMES * self.size)
        head, states = given[carried:], out[carried:].reshape(_TIMES, -1)
        head[2], head[4] = last, self.max_steps

        def solve(params: Array, tolerance: float) -> Array:
            head[3], head[5] = tolerance, self.is_rough or tolerance > self.tolerance
            for start in range(0, len(times), _TIMES):
                if start:
                    given[:carried] = out[:carried]
                head[0], head[1] = start, (count := min(len(times) - start, _TIMES))
                head[_HEAD : _HEAD + count] = times[start : start + count]
                run(params, given, out)
                found[start : start + count] = states[:count]
                if math.isnan(states[count - 1, -1]) and times[start + count - 1] >= self.t0:
                    found[start + count :] = np.nan
                    break
            return out

        return solve

    def _failure(self, last: Progress, times: Array) -> Exception:
        if times[0] < self.t0:
            return DataError(
                f"The time {times[0]:.10g} lies before the initial state, at t0 = {self.t0:.10g}. "
                "Give an earlier t0, or leave that time out."
            )
        if last.trials >= self.max_steps:
            return IntegrationError(
                f"The solver had reached only t = {last.time:.10g} of {times[-1]:.10g} after "
                f"{self.max_steps:,} steps. Raise max_steps or the tolerance, and smooth any rate "
                "that switches back and forth."
            )
        cause = "the solution blows up there, or leaves the domain of the rates"
        if last.time == self.t0:
            cause = "the initial state, its rates or a derivative of theirs is not finite"
            cause += ", or a dose comes before t0" * (self.doses is not None)
        return IntegrationError(
            f"The solver cannot get past t = {last.time:.10g}: {cause}. Check the parameters, and "
            "guard a root or a logarithm with np.maximum."
        )


def _ranks(times: Value) -> Value:
    """Each time's place among the sorted. Finding them is quadratic, but they are seldom needed."""
    places = np.arange(len(times))

    def counted(times: Value) -> list[Value]:
        def rank(_: object, items: list[Value]) -> tuple[tuple[()], list[Any]]:
            return (), [((times < items[0]) | ((times == items[0]) & (places < items[1]))).sum()]

        return control.loop(rank, [], [times, times.builder.lift(places)])[1]

    return ops.hold(when((times[1:] < times[:-1]).any(), counted, [times], [places])[0])


@functools.lru_cache(maxsize=64)
def _compiled(solver: Solver, engine: str) -> Callable[[Array, Array, Array], None]:
    """From the progress, whether there is any, how many times follow, the last time of all, the
    `Limits` that vary, and those times.
    """
    carried = _NUMBERS + _VECTORS * solver.size

    def resumed(params: Value, given: Any) -> Value:
        resumes, wanted, last, *limits = given[carried:-_TIMES]
        stepper = solver._stepper(params, last, FLOAT64, True, *limits)
        vectors = given[_NUMBERS:carried].reshape(_VECTORS, -1)
        kept = [*given[:_NUMBERS], *vectors[:-TERMS], vectors[-TERMS:]]
        pairs = zip(kept, stepper.begun(), strict=True)
        first = Progress(*(ops.select(resumes, *pair) for pair in pairs))

        def step(before: list[Value], items: list[Value]) -> tuple[list[Any], list[Value]]:
            after, state = stepper.advanced(Progress(*before[2:]), items[0])
            return [before[1] > 1, before[1] - 1, *after], [state]

        ends, states = control.loop(step, [1, wanted, *first], [given[-_TIMES:]], conditional=True)
        return control.joined([*ends[2:], *states])

    count = solver.initial.inputs[0].size
    graph = trace(resumed, shared(count), per_example(carried + _HEAD + _TIMES), alone=True)
    direct = prepare_direct(graph, FLOAT64, 1)

    def run(params: Array, given: Array, out: Array) -> None:
        out[0] = -1  # which it never gives, and so shows whether it has run
        if not (direct and (direct(params, given, out) or out[0] != -1)):
            kernel = prepare(graph, FLOAT64, 1, engine="native", threads=1)
            out[:] = kernel([params, given[None]])[0][0]

    return run
