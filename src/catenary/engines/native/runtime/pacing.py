"""Finds by trial how many threads take a kernel's steps quickest.

The parts are fixed by the job's sizes, and results do not depend on who runs them. Whether a helper
pays depends on the moment: on other work, and on whether its core shares a cache with this one.
"""

from __future__ import annotations

import functools
import math

_TRIAL_SECONDS = 5e-4  # long beside the waking of a thread
_SPACING = 30  # trials' lengths from one to the next
_LOST_SHARE = 0.005  # of the time, at most, on trials that keep failing
_FIRST_STEPS = 16


class Pacer:
    """Keeps to the quickest number of `threads`, and now and then tries half or twice as many."""

    def __init__(self, most: int) -> None:
        self.most = self.threads = most
        self._step_seconds = _TRIAL_SECONDS * _SPACING / _FIRST_STEPS  # until a call has been timed
        self._steps, self._seconds = 0, 0.0  # since the last trial
        self._fewer_next, self._is_due, self._lost = True, False, 0.0

    def next_call(self, steps: int) -> tuple[int, int]:
        """How many threads are to take how many of the `steps`."""
        if self.most == 1:
            return 1, steps
        trial_seconds = max(_TRIAL_SECONDS, self._step_seconds)
        threads = self.threads
        seconds = max(_SPACING * trial_seconds, self._lost / _LOST_SHARE) - self._seconds
        if seconds <= 0 or self._is_due:
            fewer = threads == self.most or (threads > 1 and self._fewer_next)
            threads = -(-threads // 2) if fewer else min(2 * threads, self.most)
            self._fewer_next, self._is_due = not fewer, False
            self._steps, self._seconds, seconds = 0, 0.0, 0.0
        return threads, min(steps, math.ceil(max(seconds, trial_seconds) / self._step_seconds))

    def record(self, threads: int, steps: int, seconds: float) -> None:
        if threads == self.threads:
            steps, seconds = steps + self._steps, seconds + self._seconds
            self._steps, self._seconds = steps, seconds
        elif seconds / steps < self._step_seconds:
            self._fewer_next, self._is_due = threads < self.threads, 1 < threads < self.most
            self._lost = 0.0
        else:
            self._lost = min(seconds - steps * self._step_seconds, 4 * steps * self._step_seconds)
            return
        self.threads, self._step_seconds = threads, max(seconds / steps, 1e-9)


@functools.lru_cache(maxsize=128)
def pacer_of(code: int, batch: int, most: int) -> Pacer:
    """A fit begins with what the last one learnt of the `code` at this address."""
    return Pacer(most)
