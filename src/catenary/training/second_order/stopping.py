"""Policies for when a search ends: on a network's plateau, or only at a minimum."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator

import numpy as np

from catenary.graph.primitives import Array
from catenary.models.structure import has_kinks
from catenary.training.second_order.convergence import STUCK, Plateau, is_perfect, separation
from catenary.training.second_order.rules import length
from catenary.training.second_order.search import Search


class AtPlateau:
    """For networks, whose cost creeps down for ever."""

    def __init__(self, search: Search) -> None:
        self.search, self._plateau = search, Plateau(search.objective)

    def after_step(self) -> str | None:
        """None to go on. Otherwise the obstacle, which is empty if the search has converged."""
        return "" if self._plateau.reached(self.search.quadratic.cost) else None

    def after_halt(self) -> str | None:
        """The same, when no step is left."""
        search = self.search
        return STUCK if search.cornered and not search.is_at_a_minimum() else ""


class AtMinimum:
    """For formulas and linear models.

    The scale and the radius carry history, which can bring the steps to a halt anywhere. So a halt
    is judged afresh, and the search ends only if neither that nor its `alternatives` gain anything.
    """

    def __init__(self, search: Search, alternatives: Callable[[], Iterator[Array]]) -> None:
        self.search, self._restarts = search, _restarts(search, alternatives)

    def after_step(self) -> str | None:
        return separation(self.search.objective) if self._is_separated() else None

    def after_halt(self) -> str | None:
        return None if next(self._restarts, False) else STUCK * self._is_stuck()

    def _is_stuck(self) -> bool:
        """Whether the point is no minimum. At a kink, one row's gradient may be left over."""
        search, objective = self.search, self.search.objective
        if (flat := self._is_flat()) or search.is_at_a_minimum():
            return flat
        share = search.region.decrement / abs(search.quadratic.cost)
        at_a_kink = has_kinks(objective.model, objective.cost) and not search.cornered
        return not (at_a_kink and share <= min(0.5, 10 / len(objective.examples)))

    def _is_flat(self) -> bool:
        """Whether the Jacobian is numerically zero, as that of a misplaced peak is."""
        region = self.search.region
        cost, norms = region.quadratic.cost, region.quadratic.norms
        free = not isinstance(region.free, np.ndarray) or region.free.all()
        curved = free and not self.search.objective.structure.is_linear
        faint = length(region.params * norms) < 1e-10 * math.sqrt(abs(cost))
        return bool(curved and ((faint and region.params.all()) or (cost and not norms.any())))

    def _is_separated(self) -> bool:
        """Whether the way downhill leads on and on, where all curvature has died away."""
        search, objective = self.search, self.search.objective
        if not objective.cost.link or not objective.structure.is_linear:
            return False
        if is_perfect(objective, search.quadratic.cost):
            return True
        if search.region.decrement > 1e-10 * abs(search.first.cost):
            return False
        move = search.region.move()[0]
        return search.quadratic.curvature_along(move) < 1e-8 * search.first.curvature_along(move)


def _restarts(search: Search, alternatives: Callable[[], Iterator[Array]]) -> Iterator[bool]:
    """Each time that it is resumed, sets the search going again, until nothing more helps."""
    while True:
        before, params = search.quadratic.cost, search.region.params
        search.forget_scale()
        if not search.is_at_a_minimum():
            search.begin(search.quadratic, params)
            yield True
            # A parameter at the edge of its domain holds the rest back, unless it is damped.
            params, size = search.region.params, math.sqrt(abs(search.quadratic.cost))
            search.begin(search.quadratic, params, np.where(params, size / abs(params), 1e-300))
            yield True
            if search.gains(before, search.quadratic.cost):
                continue
            search.forget_scale()
        if not any(map(search.move_to, alternatives())):
            return
        yield True
