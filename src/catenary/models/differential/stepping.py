"""Adaptive steps through rising times, as traced code without branches."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from catenary.graph import control, ops
from catenary.graph.batching import call_batched
from catenary.graph.builder import Value
from catenary.graph.primitives import MAX_TABLE_ROWS
from catenary.graph.tracing import call
from catenary.models.differential import methods, pulses, radau
from catenary.models.differential.accuracy import Accuracy, Move
from catenary.models.differential.methods import Step
from catenary.models.differential.system import System

_FIRST_SHARE = 0.002  # of the whole span, that the first step tries
_SAFETY, _MOST_GROWTH = 0.88, 10
_NARROWEST = 1e-10  # the share of the span that a pulse may be, and still be found
_AT_KINKS = 1000  # by how much an error there may exceed its estimate
_MOST_HEADROOM = 1e5  # by how much a steeply rising state's size may be anticipated
_FARTHEST_GUESS = 4  # in lengths of the last step
# A system so small, with its derivatives, leaves most of a vector idle in an explicit step.
_FEW_STATES, _FEW_ENTRIES = 4, 24


class Limits(NamedTuple):
    """The most trial `steps`, and the precision's `epsilon` and a `tiny` number of its.

    `observed` says which states are read. A trajectory is `alone` if no other shares its vectors.
    A `rough` one only guides a fit, so it may overlook what is over soon after a jump.
    """

    tolerance: Any
    steps: Any
    rough: Any
    epsilon: float
    tiny: float
    observed: tuple[bool, ...]
    alone: bool


class Progress(NamedTuple):
    """All that passes from one trial step to the next.

    Attributes:
        peak: Each state's greatest size so far.
        wish: The length that accuracy allows the next step.
        ideal: The length that would have suited the last step.
        stiffness: It grows with steps that are long beside the fastest rate's time.
        knots: How many have been passed.
        due: The time of the next dose, and `dose` is its number.
        beyond: A time before which some switch flips. `misses` trials have crossed that switch,
            and `aim` is the length with which the next should just reach it.
        jumped: Whether the state has been set since the last step. It last was at `origin`.
        began: When the last step did. It took the state `start` on by these `terms`.
    """

    running: Any
    time: Any
    wish: Any
    trials: Any
    ideal: Any
    stiffness: Any
    knots: Any
    due: Any
    dose: Any
    beyond: Any
    misses: Any
    aim: Any
    jumped: Any
    origin: Any
    began: Any
    state: Any
    peak: Any
    start: Any
    terms: Any

    @property
    def is_stiff(self) -> Any:
        return self.stiffness >= 1


def when(
    condition: Any, work: Callable[..., Sequence[Any]], given: Sequence[Value], otherwise: Any
) -> list[Any]:
    """`work(*given)` where the condition holds. It is skipped if no lane wants it."""
    return control.loop(
        lambda _, items: ([0, *work(*items)], ()),
        [condition, *otherwise],
        [x[None] for x in given],
        conditional=True,
    )[0][1:]


def _fastest_rate(jacobian: Any) -> Any:
    """A bound on the real eigenvalues, in whatever units. 0 if it is not finite."""
    square = abs(ops.zero_safe_multiply(jacobian, jacobian.T)).sum()
    rate: Any = np.sqrt(np.where(square < np.inf, square, 0))
    return ops.hold(rate)


def _dilution(move: Move, age: Any, horizon: Any) -> Any:
    """The share of each error that will be left at the `horizon`, beside its state.

    The far end of a chain rises from 0 as a high power of its `age`, which would take dozens of
    steps a decade to follow. What outruns the 4th or the 8th power is taken to go on doing so.
    """
    growth, left = (
        (age / (age + move.length)) ** 4,
        np.minimum((age + move.length) / horizon, 1) ** 4,
    )
    found: Any = 1
    earlier = abs(move.end) * growth
    for share in (left, left * left):
        found = np.where(earlier > move.peak, np.maximum(share, 1 / _MOST_HEADROOM), found)
        earlier = earlier * growth
    return ops.hold(found)


class Stepper:
    """For one set of traced parameters, from the time `first` to `last`."""

    def __init__(
        self, system: System, params: Value, first: float, last: Value, limits: Limits
    ) -> None:
        self.system, self.params, self.first, self.last = system, params, first, last
        self.epsilon, self.tiny, self.never = limits.epsilon, limits.tiny, 1 / limits.tiny
        self.accuracy = Accuracy(
            system, params, limits.tolerance, limits.observed, self.epsilon, self.tiny
        )
        count, size = len(limits.observed), system.initial.results[0].size
        self.is_implicit = limits.alone and count <= _FEW_STATES and size <= _FEW_ENTRIES
        # How long implicit steps must be to pay off, in units of the fastest rate's time.
        self.worthwhile = (2 + count / 2) * (1 if limits.alone else 3)
        self.knots = np.append(system.knots[system.knots > first], self.never)
        self.dose_times: Any = call(system.dose_times, params)[0] if system.dose_times else None
        if self.dose_times is not None:  # an output at 0.3 includes a dose at 3 * 0.1
            self.dose_times = self.dose_times - 2 * self.epsilon * (self.dose_times - first)
        doses = 0 if self.dose_times is None else len(self.dose_times)
        self.trials = limits.steps + len(self.knots) + doses
        self.is_rough = limits.rough
        self.narrowest = _NARROWEST * (last - first)
        # A step so short that nothing much can happen in it.
        self.brief = np.clip(1e-6 * (last - first), self.tiny**0.5, 1e-3)

    def begun(self) -> Progress:
        (state,), (due, dose) = call(self.system.initial, self.params), (self.never, 0)
        if self.dose_times is not None:
            state = ops.select((self.dose_times >= self.first).all(), state, np.nan)
            due, dose = self._next_dose(-self.never, 0)
        least = self.brief + 1e3 * self.epsilon * abs(self.first)
        wish = ops.hold(np.maximum(_FIRST_SHARE * (self.last - self.first), least))
        numbers = 0, self.first, wish, 0, 0, 0, 0, due, dose, self.never, 0, self.never
        zeros = np.zeros((methods.TERMS, len(state)))
        return Progress(*numbers, 1, self.first, 0, state, zeros[0], zeros[0], zeros)

    def advanced(self, last: Progress, target: Value) -> tuple[Progress, Any]:
        """The progress just past `target`, and the state there: NaN if it was not reached."""

        def is_short(now: Progress) -> Any:
            return (now.time < target) | (now.due <= target)

        def judged(now: Progress) -> Progress:
            # A shorter step, once rejected, might be rounded to the same length again.
            moves = now.wish > 16 * self.epsilon * abs(now.time) + self.tiny
            return now._replace(running=is_short(now) & moves & (now.trials < self.trials))

        now = control.while_loop(
            lambda x: judged(self._tried(self._dosed(x), target)), judged(last), MAX_TABLE_ROWS
        )
        share = (target - now.began) / (now.time - now.began)
        within = now.start + methods.change_within(share, now.terms)
        found = np.where(now.jumped, now.state, within)
        return now, np.where(is_short(now) | ~(target >= self.first), np.nan, found)

    def _next_dose(self, due: Any, dose: Any) -> tuple[Any, Any]:
        times, numbers = ops.hold(self.dose_times), np.arange(len(self.dose_times))
        later = (times > due) | ((times == due) & (numbers > dose))
        due = np.where(later, times, self.never).min()
        return due, np.where(later & (times == due), numbers, len(numbers)).min()

    def _dosed(self, now: Progress) -> Progress:
        if self.dose_times is None:
            return now

        def give(states: list[Value], _: object) -> tuple[list[Any], tuple[()]]:
            assert self.system.dosed
            _, due, dose, state = states
            (state,) = call(self.system.dosed, self.params, due, dose, state)
            due, dose = self._next_dose(due, dose)
            return [due <= now.time, due, dose, state], ()

        first = [wanted := now.running & (now.due <= now.time), now.due, now.dose, now.state]
        (_, due, dose, state), _ = control.loop(
            give, first, count=len(self.dose_times), conditional=True
        )
        jumped, origin = now.jumped | wanted, np.where(wanted, now.time, now.origin)
        return now._replace(due=due, dose=dose, state=state, jumped=jumped, origin=origin)

    def _tried(self, now: Progress, target: Value) -> Progress:
        """After one trial step, whether or not that is accepted."""
        system, time = self.system, now.time
        knot = (
            self.never
            if len(self.knots) == 1
            else ops.take(time.builder.lift(self.knots), now.knots)
        )
        reach = np.minimum(now.wish, now.aim)
        stop = np.minimum(np.minimum(self.last, knot), np.minimum(now.due, now.beyond))
        end = ops.hold(np.minimum(time + reach, stop))
        # The rates at a knot are already those after it.
        length, late = end - time, end - (end >= knot) * (self.epsilon * abs(end) + self.tiny)
        now = now._replace(peak=np.maximum(now.peak, abs(now.state)))
        step = self._step(now, length, late)
        state = now.state + step.terms[0]
        jacobian = system.own_jacobian(self.params, late, state)
        rate = _fastest_rate(jacobian)
        move = Move(now.state, state, now.peak, length, jacobian)
        # How long after the last jump the state is read, or feedback may change its course.
        horizon = np.minimum(np.minimum(target, now.due) - now.origin, 1 / rate)
        excess = self._excess(now, step, move, late, ops.hold(horizon))
        good = excess <= 1
        ideal = length / np.where(excess < 10, np.maximum(excess, _SAFETY / _MOST_GROWTH), 10)
        # Where the ideal length is falling, it is expected to fall further.
        trend = np.where(good & (ideal < now.ideal), np.maximum(ideal / now.ideal, 0.5), 1)
        is_cut = good & ((reach < now.wish) | (end >= stop))
        wish = np.maximum(np.where(is_cut, now.wish, 0), _SAFETY * ideal * (0.3 + 0.7 * trend))
        after = now._replace(wish=np.where(length > 0, wish, now.wish), trials=now.trials + 1)
        if system.switches:
            after, good, state = self._at_switches(now, after, good, end, late, state)
        moved = good & (length > 0)

        # The implicit method is tried after enough long steps, and left if its own stay short.
        pace = np.where(length * rate > 1, length * rate, -1) * (1 / (5 * self.worthwhile))
        grown = np.maximum(now.stiffness + np.where(moved, pace, 0), 0)
        pays = (after.wish * rate > self.worthwhile) | (after.wish > 1.3 * length)
        new = {"time": end, "began": time, "jumped": 0, "knots": now.knots + (end >= knot)}
        new |= {"ideal": np.where(is_cut, 0, ideal), "state": state}
        new |= {"start": now.state, "terms": step.terms}
        return after._replace(
            stiffness=0 if self.is_implicit else np.where(now.is_stiff, pays, grown),
            **{name: ops.select(moved, x, getattr(now, name)) for name, x in new.items()},
        )

    def _excess(self, now: Progress, step: Step, move: Move, late: Value, horizon: Any) -> Any:
        """How many times too long the step is."""
        system, length, rounding = self.system, move.length, self.epsilon * abs(now.time)
        brief = np.minimum(self.brief, 1e-3 * horizon) + 1e3 * rounding
        if system.is_autonomous and not (system.switches or system.kinks or system.pulses):
            age = now.time - now.origin
            step = step._replace(error=step.error * _dilution(move, age, horizon))
            brief = brief + (age == 0) * self.is_rough * 0.02 * horizon
        is_brief, risk = length <= 2 * brief, None
        if system.pulses:
            risk = self._risk(now, step, length, late)
            is_brief = is_brief & ((risk < 0.1) | (length < 2 * self.narrowest))
        if not system.is_autonomous:  # no step can be more exact than its times
            jitter = 4 * rounding / length * abs(step.terms[0])
            step = step._replace(error=np.where(step.error < jitter, 0, step.error))
        error = self.accuracy.error(move, step, is_brief, now.trials < self.trials / 2)
        if system.kinks:
            ends = (now.time, move.start), (late, move.end)
            flips, *_ = system.flips(system.kinks, self.params, *ends)
            error = np.where(flips.any(), _AT_KINKS * error, error)
        # Both methods' errors grow as the 8th power of the length.
        excess = np.sqrt(np.sqrt(np.sqrt(error)))
        return excess if risk is None else np.maximum(excess, risk)

    def _step(self, now: Progress, length: Value, late: Value) -> Step:
        (derivative,) = call(self.system.rates, self.params, now.time, now.state)
        if self.is_implicit:
            return self._implicit_step(length, late, derivative, *now)
        given: Any = length, late, derivative, now.time, now.state
        found = when(
            now.running & ~now.is_stiff, self._explicit_step, given, [derivative, now.terms]
        )
        given = length, late, derivative, *now
        return Step(*when(now.running & now.is_stiff, self._implicit_step, given, found))

    def _explicit_step(
        self, length: Any, late: Value, derivative: Value, time: Any, state: Any
    ) -> Step:
        def rates(share: float, state: Value) -> Value:
            moment = late if share == 1 else time + share * length
            return call(self.system.rates, self.params, moment, state)[0]

        return methods.explicit_step(rates, state, derivative, length)

    def _implicit_step(self, length: Any, late: Value, derivative: Value, *progress: Any) -> Step:
        system, params, now = self.system, self.params, Progress(*progress)
        times: Any = np.where(radau.POINTS == 1, late, now.time + radau.POINTS * length)

        def rates(changes: Any) -> Value:
            states = (now.state[:, None] + changes).T
            return call_batched(system.rates, [params], [times, states])[0].T

        # The last step's polynomial is the first guess.
        ratio = length / (now.time - now.began)
        weights = methods.weights_at(1 + ratio * radau.POINTS) - methods.weights_at(np.ones(1))
        guess = now.terms.T @ weights
        guess = ops.hold(ops.select((ratio < _FARTHEST_GUESS) & (now.jumped == 0), guess, 0))
        middle, end = (now.state + guess[:, k] for k in (radau.MIDDLE, radau.END))
        jacobian = ops.hold(system.own_jacobian(params, times[radau.MIDDLE], middle))
        jacobian = ops.select(abs(jacobian) < np.inf, jacobian, 0)  # a root's is infinite at 0
        allowed = self.accuracy.allowed(Move(now.state, end, now.peak, length, jacobian))
        step = radau.implicit_step(rates, derivative, length, jacobian, guess, allowed)

        # Where that Jacobian is far too large, the iteration stands still and seems to be done.
        ends = (now.time, now.state), (late, now.state + step.terms[0])
        least = np.minimum(*(abs(system.own_jacobian(params, *x)) for x in ends))
        is_blind = (np.eye(len(least)) * (length * (abs(jacobian) - 5 * least) > 50)).any()
        return step._replace(error=np.where(is_blind, np.inf, step.error))

    def _risk(self, now: Progress, step: Step, length: Value, late: Value) -> Any:
        """How many times too long the step is to show each pulse."""
        assert self.system.pulses
        own, shares = self.system.own, pulses.SHARES
        times = np.where(shares == 1, late, now.time + shares * length)
        states = own(now.state) + methods.weights_at(shares).T @ own(step.terms)
        # Steps must get past a pole, and past a level that only touches 0.
        least = self.narrowest + 100 * self.epsilon * abs(now.time)
        errors = self.accuracy.tolerance * own(now.peak)
        return np.minimum(
            self.system.pulses.risk(self.params, times, states, errors), length / least
        )

    def _at_switches(
        self, now: Progress, after: Progress, good: Any, end: Value, late: Value, state: Any
    ) -> tuple[Progress, Any, Any]:
        """A switch is crossed only by a step too short to matter. Others close in on it."""
        system, time, length = self.system, now.time, end - now.time
        assert system.switches and system.crossed
        flips, levels, reached = system.flips(
            system.switches, self.params, (time, now.state), (late, state)
        )
        crosses = flips.any() & ((0 * state).sum() == 0)
        # A switch in time is found to the last bits. One in the state widens if rounding hides it.
        age = np.maximum(time - self.first, self.brief)
        share = 0.05 * self.accuracy.tolerance * (1 + (now.misses / 50) ** 8)
        width = age * np.where((flips & system.switches.of_state).any(), share, self.epsilon)
        width = np.maximum(width, 8 * self.epsilon * abs(time))
        passes, misses = crosses & (length <= 2 * width), crosses & (length > 2 * width)
        good, wish = np.where(crosses, passes, good), np.where(crosses, now.wish, after.wish)
        edges = np.where(system.switches.periodic, np.floor(levels) + (reached > levels), 0)
        share = np.where(flips, (edges - levels) / (reached - levels), 1).min()
        # The secant is exact for a switch in time. Where it fails, every second trial bisects.
        trusted = (share >= 0) & (share <= 1) & ((now.misses < 2) | (np.fmod(now.misses, 2) == 1))
        aim = np.maximum(np.where(trusted, share, 0.5) * length - width / 2, width)
        ended = good & (crosses | (end >= now.beyond))
        after = after._replace(
            wish=wish,
            beyond=np.where(misses, end, np.where(ended, self.never, now.beyond)),
            misses=np.where(passes | good & (now.beyond == self.never), 0, now.misses + misses),
            aim=ops.hold(ops.select(misses, aim, self.never)),
        )
        crossed, given = system.crossed, (time, late, now.state, state)
        (state,) = when(passes, lambda *x: call(crossed, self.params, *x), given, [state])
        return after, good, state
