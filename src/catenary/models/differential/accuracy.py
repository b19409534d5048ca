"""What a step's errors are measured against: each state's own size, so that units do not matter."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from catenary.graph import ops
from catenary.graph.builder import Value
from catenary.models.differential.methods import Step
from catenary.models.differential.system import System

_LOCAL = 0.25  # the share of the tolerance that one step may use
_DERIVATIVES = 30  # how much looser it is for derivatives
# For a state far below its peak: how much looser the tolerance is, and the least share that counts.
_FAINT, _EXTINCT = 100, 1e-40


class Move(NamedTuple):
    """A step of this `length` from `start` to `end`, with each state's `peak` size before it."""

    start: Any
    end: Any
    peak: Any
    length: Any
    jacobian: Any


class Accuracy:
    """For a precision with this `epsilon` and this `tiny` number."""

    def __init__(
        self,
        system: System,
        params: Value,
        tolerance: Any,
        observed: tuple[bool, ...],
        epsilon: float,
        tiny: float,
    ) -> None:
        self.system, self.params, self.least = system, params, tiny**0.5
        self.tolerance = np.maximum(_LOCAL * tolerance, 20 * epsilon)
        self.floor = np.minimum(100 * np.maximum(self.tolerance, epsilon / self.tolerance), 1)
        # What has all but died out may meet a logarithm, or grow back as a virus does.
        self.followed = np.logical_or(observed, not system.is_linear)

    def allowed(self, move: Move) -> Any:
        """The error in each entry."""
        sizes = self._sizes(move).reshape(len(self.followed), -1)
        faint = np.where(self.followed, self._faint_sizes(move), np.inf)[:, None]
        is_own = np.arange(sizes.shape[1]) == 0
        return self.tolerance * np.where(is_own & (faint < sizes), faint, sizes).ravel()

    def error(self, move: Move, step: Step, is_brief: Any, may_follow: Any) -> Any:
        """The greatest, in units of what is allowed. It is not finite unless the step is."""
        own, sizes = self.system.own, self._sizes(move)
        # What rises from 0 as a high power of the time is never right to its own size, however
        # short the step. It may begin with a brief step, after which it has a size.
        begins = is_brief & (100 * move.peak < abs(move.end)) & (step.error < 1e3 * sizes)
        error = ((np.where(begins, 0, step.error) + 0 * move.end) / sizes).max()

        # A faint state that a step hardly moves has met the rounding of its rate.
        moves = own(abs(step.terms).sum(axis=0)) > 0.1 * self._own_sizes(move)
        sizes = self._faint_sizes(move)
        faint = np.where(self.followed & moves & (sizes < np.inf), own(step.error) / sizes, 0).max()
        error = np.where(may_follow & ~is_brief & (faint > error), faint, error)
        return ops.hold(error * (1 / self.tolerance))

    def _sizes(self, move: Move) -> Any:
        """For a state that is its own size, down to a small share of its peak. For a derivative it
        is its peak, or what would move the state by very little.
        """
        columns, varied = self.system.columns, self.system.varied
        least = np.where(np.arange(len(move.peak)) % (1 + len(varied)), 1, self.floor) * move.peak
        sizes = np.maximum(np.maximum(abs(move.start), abs(move.end)), least) + self.least
        if not varied:
            return sizes
        sized = np.concatenate([[0], *(abs(self.params[k : k + 1]) for k in varied)])
        shares, sizes = np.where(sized > 0, 0.01 / sized, 0), columns(sizes)
        return (sizes * np.r_[1, [_DERIVATIVES] * len(varied)] + sizes[:, :1] * shares).ravel()

    def _own_sizes(self, move: Move) -> Any:
        return np.maximum(abs(self.system.own(move.start)), abs(self.system.own(move.end)))

    def _faint_sizes(self, move: Move) -> Any:
        """It keeps some digits of its own, but for the rounding of the states that feed it."""
        sizes = self._own_sizes(move)
        blur = self.floor * move.length * (abs(move.jacobian) @ sizes)
        return _FAINT * sizes + blur + _EXTINCT * self.system.own(move.peak) + self.least
