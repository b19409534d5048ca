"""The settings under which a table estimator's members train, and how they follow the rows."""

from __future__ import annotations

import math
from typing import NamedTuple

_FEW_ROWS = 1300  # up to which a recipe holds as it is written
_FEWEST_STEPS = 100


class Recipe(NamedTuple):
    """How fine the detail that a member can learn, how strongly it is regularized, and how long.

    Waves of higher frequency start and learn less, by the power `falloff`. `scale_rate` is high so
    that useful columns outgrow the rest before noise is learned. A lasso is a share of Adam's
    largest step, so a parameter stays at 0 unless its gradient is that consistent. `length`
    multiplies the steps, and early stopping waits for the share `patience` of them.
    """

    rate: float
    top_frequency: float
    falloff: float
    mixing_start: float
    mixing_rate: float
    scale_rate: float
    weight_decay: float
    scale_lasso: float
    weight_lasso: float
    length: float = 1
    patience: float = 0.25

    def towards(self, other: Recipe, share: float) -> Recipe:
        """A geometric interpolation."""
        return Recipe(*(a * (b / a) ** share for a, b in zip(self, other, strict=True)))

    def for_rows(self, count: int) -> Recipe:
        """More rows need weaker penalties, and can support finer detail."""
        scarcity = min(1, _FEW_ROWS / count)
        penalty = math.sqrt(scarcity)
        return self._replace(
            falloff=self.falloff * math.cbrt(scarcity),
            weight_decay=self.weight_decay * penalty,
            scale_lasso=self.scale_lasso * penalty,
            weight_lasso=self.weight_lasso * penalty,
        )

    def steps(self, rows: int) -> float:
        return self.length * max(min(2.5 * rows, 700 + 24 * math.sqrt(rows)), _FEWEST_STEPS)


RECIPES = {
    "smooth": Recipe(0.065, 12, 0.8, 0.15, 0.2, 10, 0.75, 0.075, 0.075),
    "detailed": Recipe(0.06, 80, 0.5, 0.12, 0.36, 4, 0.3, 0.03, 0.0075),
}
