"""Adaptive steps through rising times, as traced code without branches."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from catenary.graph import control, ops
from catenary.graph.builder import Value
from catenary.graph.primitives import MAX_TABLE_ROWS
from catenary.graph.tracing import call
from catenary.models.differential import methods
from catenary.models.differential.methods import Step
from catenary.models.differential.system import System

_LOCAL = 0.25  # the share of the tolerance that one step may use
_DERIVATIVES = 30  # how much looser it is for derivatives
# In units of the fastest rate's time: how far explicit steps go before a stiff one is tried, and
# how long stiff steps must be to go on.
_PATIENCE, _LONG = 40, 3
_FEWEST_STEPS = 30  # if the rates depend on the time, so that no pulse lies between two stages
# For a state far below its peak: how much looser the tolerance is, and the least share that counts.
_FAINT, _EXTINCT = 100, 1e-40


class Limits(NamedTuple):
    """The most trial `steps`, and the precision's `epsilon` and a `tiny` number of its.

    If what is observed `magnifies` small states, as a logarithm does, they keep their own digits.
    """

    tolerance: float
    steps: int
    epsilon: float
    tiny: float
    magnifies: bool


class Progress(NamedTuple):
    """All that passes from one trial step to the next.

    Attributes:
        peak: Each state's greatest size so far.
        wish: The length that accuracy allows the next step.
        stiffness: It grows with steps that are long beside the fastest rate's time.
        knots: How many have been passed.
        due: The time of the next dose, and `dose` is its number.
        beyond: A time before which some switch flips. `misses` trials have crossed that switch,
            and `aim` is the length with which the next should just reach it.
        jumped: Whether the state has been set since the last step.
        began: When the last step did. It took the state `start` on by these `terms`.
    """

    running: Any
    time: Any
    wish: Any
    trials: Any
    stiffness: Any
    knots: Any
    due: Any
    dose: Any
    beyond: Any
    misses: Any
    aim: Any
    jumped: Any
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


class Stepper:
    """For one set of traced parameters, from the time `first` to `last`."""

    def __init__(
        self, system: System, params: Value, first: float, last: Value, limits: Limits
    ) -> None:
        self.system, self.params, self.first, self.last = system, params, first, last
        self.epsilon, self.tiny, self.never = limits.epsilon, limits.tiny, 1 / limits.tiny
        self.tolerance = max(_LOCAL * limits.tolerance, 20 * self.epsilon)
        self.knots = np.append(system.knots[system.knots > first], self.never)
        self.dose_times: Any = call(system.dose_times, params)[0] if system.dose_times else None
        if self.dose_times is not None:  # an output at 0.3 includes a dose at 3 * 0.1
            self.dose_times = self.dose_times - 2 * self.epsilon * (self.dose_times - first)
        self.follows_faint = limits.magnifies or not system.is_linear
        doses = 0 if self.dose_times is None else len(self.dose_times)
        self.trials = limits.steps + len(self.knots) + doses
        # A step so short that nothing much can happen in it.
        self.brief = np.clip(1e-6 * (last - first), self.tiny**0.5, 1e-3)

    def begun(self) -> Progress:
        (state,), (due, dose) = call(self.system.initial, self.params), (self.never, 0)
        if self.dose_times is not None:
            state = ops.select((self.dose_times >= self.first).all(), state, np.nan)
            due, dose = self._next_dose(-self.never, 0)
        wish = ops.hold(np.maximum(self.brief, 1e3 * self.epsilon * abs(self.first)))
        numbers = 0, self.first, wish, 0, 0, 0, due, dose, self.never, 0, self.never, 1, 0
        zeros = np.zeros((methods.TERMS, len(state)))
        return Progress(*numbers, state, zeros[0], zeros[0], zeros)

    def advanced(self, last: Progress, target: Value) -> tuple[Progress, Any]:
        """The progress just past `target`, and the state there: NaN if it was not reached."""

        def is_short(now: Progress) -> Any:
            return (now.time < target) | (now.due <= target)

        def judged(now: Progress) -> Progress:
            # A shorter step, once rejected, might be rounded to the same length again.
            moves = now.wish > 16 * self.epsilon * abs(now.time) + self.tiny
            return now._replace(running=is_short(now) & moves & (now.trials < self.trials))

        steps = min(self.trials, MAX_TABLE_ROWS)
        now = control.while_loop(
            lambda x: judged(self._tried(self._dosed(x), target)), judged(last), steps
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
        return now._replace(due=due, dose=dose, state=state, jumped=now.jumped | wanted)

    def _tried(self, now: Progress, target: Value) -> Progress:
        """After one trial step, whether or not that is accepted."""
        system, time = self.system, now.time
        knot = (
            self.never
            if len(self.knots) == 1
            else ops.take(time.builder.lift(self.knots), now.knots)
        )
        reach = np.minimum(now.wish, now.aim)
        if not system.is_autonomous:
            span = np.minimum(self.last - self.first, 3 * (target - self.first))
            reach = np.minimum(reach, span / _FEWEST_STEPS + self.brief)
        stop = np.minimum(np.minimum(self.last, knot), np.minimum(now.due, now.beyond))
        end = ops.hold(np.minimum(time + reach, stop))
        # The rates at a knot are already those after it.
        length, late = end - time, end - (end >= knot) * (self.epsilon * abs(end) + self.tiny)
        step = self._step(now, length, late)
        state, peak = now.state + step.terms[0], np.maximum(now.peak, abs(now.state))
        jacobian = system.own_jacobian(self.params, late, state)
        rate = _fastest_rate(jacobian)
        error = self._error(now._replace(peak=peak), step, state, length, jacobian)
        factor = 0.85 * error ** np.where(now.is_stiff, -1 / 5, -1 / 8)
        factor = np.where(error < np.inf, np.clip(factor, 0.2, 10), 0.2)
        good = error <= 1
        wish = np.where(good & (reach < now.wish) | good & (end >= stop), now.wish, 0)
        wish = np.where(length > 0, np.maximum(wish, length * factor), now.wish)
        after = now._replace(wish=wish, peak=peak, trials=now.trials + 1)
        if system.switches:
            after, good, state = self._at_switches(now, after, good, end, late, state)
        moved = good & (length > 0)

        # The stiff method is tried after enough long steps, and left as soon as its own are short.
        pace = np.where(length * rate > 1, length * rate, -1) / _PATIENCE
        trend = np.maximum(now.stiffness + np.where(moved, pace, 0), 0)
        stiffness = np.where(now.is_stiff, after.wish * rate > _LONG, trend)
        new = {"time": end, "began": time, "jumped": 0, "knots": now.knots + (end >= knot)}
        new |= {"state": state, "start": now.state, "terms": step.terms}
        return after._replace(
            stiffness=stiffness,
            **{name: ops.select(moved, x, getattr(now, name)) for name, x in new.items()},
        )

    def _step(self, now: Progress, length: Value, late: Value) -> Step:
        def rates_from(time: Value, length: Value, late: Value) -> methods.Rates:
            def rates(share: float, state: Value) -> Value:
                moment = late if share == 1 else time + share * length
                return call(self.system.rates, self.params, moment, state)[0]

            return rates

        def explicit(time: Value, length: Value, late: Value, state: Value, slope: Value) -> Step:
            return methods.explicit_step(rates_from(time, length, late), state, slope, length)

        def stiff(time: Value, length: Value, late: Value, state: Value, slope: Value) -> Step:
            linear = self.system.linearized(self.params, time, state)
            return methods.stiff_step(rates_from(time, length, late), state, slope, length, *linear)

        (slope,) = call(self.system.rates, self.params, now.time, now.state)
        given = now.time, length, late, now.state, slope
        found = when(now.running & ~now.is_stiff, explicit, given, [slope, now.terms])
        return Step(*when(now.running & now.is_stiff, stiff, given, found))

    def _error(self, now: Progress, step: Step, state: Any, length: Value, jacobian: Value) -> Any:
        """The greatest, in units of the tolerance. It is not finite unless the step is.

        A state is measured against its own size, down to a small share of its peak. A derivative
        is measured against its peak, or against what would move the state by very little.
        """
        columns, varied, tolerance = self.system.columns, self.system.varied, self.tolerance
        floor = min(100 * max(tolerance, self.epsilon / tolerance), 1)
        least = np.tile([floor] + [1] * len(varied), len(columns(state))) * now.peak
        sizes = np.maximum(np.maximum(abs(now.state), abs(state)), least) + self.tiny**0.5
        # What rises from 0 as a high power of the time is never right to its own size, however
        # short the step. It may begin with a brief step, after which it has a size.
        brief = np.minimum(self.brief, 1e-3 / _fastest_rate(jacobian))
        brief += 1e3 * self.epsilon * abs(now.time)
        begins = (length <= 2 * brief) & (100 * now.peak < abs(state))
        errors = columns(np.where(begins & (step.error < 1e3 * sizes), 0, step.error) + 0 * state)
        sizes = columns(sizes)
        if varied:
            sized = np.concatenate([[0], *(abs(self.params[k : k + 1]) for k in varied)])
            shares = np.where(sized > 0, 0.01 / sized, 0)
            sizes = sizes * np.r_[1, [_DERIVATIVES] * len(varied)] + sizes[:, :1] * shares
        error = (errors / sizes).max()
        if self.follows_faint:
            faint = self._faint_error(now, step, state, floor * length * abs(jacobian))
            matters = (length > 2 * brief) & (now.trials < self.trials / 2)
            error = np.where(matters & (faint > error), faint, error)
        return ops.hold(error * (1 / tolerance))

    def _faint_error(self, now: Progress, step: Step, state: Value, blur: Value) -> Any:
        """What has all but died out may grow back, as a virus does, and its error with it.

        So it keeps some digits of its own, unless rounding hides them: that of the states that
        feed it, by way of `blur`, or that of its rate, which shows in a step that hardly moves it.
        """
        own = self.system.own
        size = np.maximum(abs(own(now.state)), abs(own(state)))
        moves = own(abs(step.terms).sum(axis=0)) > 0.1 * size
        size = _FAINT * size + blur @ size + _EXTINCT * own(now.peak) + self.tiny**0.5
        return np.where(moves & (size < np.inf), own(step.error) / size, 0).max()

    def _at_switches(
        self, now: Progress, after: Progress, good: Any, end: Value, late: Value, state: Any
    ) -> tuple[Progress, Any, Any]:
        """A switch is crossed only by a step too short to matter. Others close in on it."""
        system, time, length = self.system, now.time, end - now.time
        assert system.switches and system.crossed
        levels, sides = system.sides(self.params, time, now.state)
        reached, later = system.sides(self.params, late, state)
        flips = (sides < later) | (sides > later)
        crosses = flips.any() & ((0 * state).sum() == 0)
        # A switch in time is found to the last bits. One in the state widens if rounding hides it.
        age = np.maximum(time - self.first, self.brief)
        share = 0.05 * self.tolerance * (1 + (now.misses / 50) ** 8)
        width = age * np.where((flips & system.switches.of_state).any(), share, self.epsilon)
        width = np.maximum(width, 8 * self.epsilon * abs(time))
        passes, misses = crosses & (length <= 2 * width), crosses & (length > 2 * width)
        good, wish = np.where(crosses, passes, good), np.where(crosses, now.wish, after.wish)
        if (curved := system.switches.may_return).any():
            # A level may cross 0 and come back within a step. A parabola does if `bend` is twice
            # the `room`. Slopes show the bend even if the step spans many periods of a wave.
            slopes = (system.level_speeds(self.params, x, state) for x in (time, late))
            bend = sum(abs(x * length - (reached - levels)) for x in slopes)
            room = (np.sqrt(abs(levels)) + np.sqrt(abs(reached))) ** 2
            risk = ops.hold(np.where(curved & (bend > 0), bend / room, 0).max())
            checked = ~crosses & (length > self.brief + 1e3 * self.epsilon * abs(time))
            safe = length * np.maximum(0.8 / np.sqrt(risk), 0.2)
            good = good & ~(checked & (risk > 1))
            wish = np.where(checked & (safe < wish), safe, wish)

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
