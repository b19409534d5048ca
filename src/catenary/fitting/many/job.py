"""What the fits of one call of `fit_each` have in common, and the way from data to a batch."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from catenary.data.series import Block
from catenary.engines.choice import Engine
from catenary.graph.primitives import Array
from catenary.models.costs import Cost, SquaredError
from catenary.models.linearity import free_positions, stepped_positions
from catenary.models.model import Model
from catenary.models.structure import is_of_residuals, structure_of
from catenary.training.lanes.batch import Batch
from catenary.training.lanes.solving import Closing
from catenary.training.search.policy import can_search, is_naive

NO_SERIES = np.empty(0, int)


@dataclass(frozen=True)
class Job:
    """`cost` has no penalty of its own; `strength` is that.

    Attributes:
        known_noise: Whether the blocks have sigma, and not weights.
        relative: Whether it is left to us how several outputs compare.
        exact_start: Whether the user gave `start`, so that no other is searched for.
    """

    model: Model
    cost: Cost
    strength: float
    known_noise: bool
    relative: bool
    exact_start: bool
    dtype: np.dtype[Any]
    engine: Engine
    threads: int | None
    seed: int

    @cached_property
    def searches(self) -> bool:
        return not self.exact_start and can_search(self.model, self.cost)

    @cached_property
    def lacks_starts(self) -> bool:
        return self.searches and bool(self.model.param_layout.unknown.any())

    @cached_property
    def is_naive(self) -> bool:
        return self.lacks_starts or is_naive(self.model)

    @cached_property
    def scanned(self) -> Array:
        """The parameters that only the search moves."""
        return stepped_positions(self.model) & self.searches

    @cached_property
    def scans(self) -> bool:
        return bool(self.scanned.any())

    @cached_property
    def penalty(self) -> Array | None:
        penalized = self.model.param_layout.penalized
        return (
            penalized * (2 * self.strength / penalized.sum())
            if self.strength and penalized.any()
            else None
        )

    @cached_property
    def suits_lanes(self) -> bool:
        """Each lane has a whole Gauss-Newton matrix, and needs an output for each target."""
        small = np.count_nonzero(free_positions(self.model)) and self.model.param_size.dim <= 100
        matches = self.cost.link in ("exp", "logistic") or is_of_residuals(self.cost)
        return bool(small and matches and not structure_of(self.model).is_untraced)

    @cached_property
    def closing(self) -> Closing:
        plain = isinstance(self.cost, SquaredError) and self.model.output_size.dim == 1
        special = self.lacks_starts or self.scans or self.penalty is not None
        wanted = plain and not (special or structure_of(self.model).is_network)
        return Closing(wanted, self.known_noise, self.searches)

    @cached_property
    def start(self) -> Array:
        return self.model.init(self.seed)

    @np.errstate(all="ignore")
    def batch(self, block: Block) -> tuple[Batch, Array]:
        """Second come the series that have numbers out of range. All their targets are left out."""
        X, Y, weights = block.X, np.asarray(block.Y, self.dtype), block.spreads
        missing, wrong = not math.isfinite(Y.sum()), list[Array]()
        if missing:
            wrong.append(np.isinf(Y))
        if self.cost.link:
            wrong.append((Y < 0) | ((np.inf if self.cost.link == "exp" else 1) < Y))
        if X.ndim == 3 and not np.isfinite(X.sum(dtype=float)):
            # The model is still evaluated at a missing point, so that takes another's input.
            usable = np.isfinite(X).all(axis=2, keepdims=True)
            wrong.append(np.isinf(X) & (Y == Y).any(axis=2, keepdims=True))
            first = np.take_along_axis(X, usable.argmax(axis=1)[..., None], axis=1)
            X, Y, missing = (
                np.where(usable, X, np.nan_to_num(first)),
                np.where(usable, Y, np.nan),
                True,
            )
        arguments = {"x": X, "y": Y}
        if weights is not None:
            weights = (
                np.where(weights > 0, weights.astype(float) ** -2, np.nan)
                if self.known_noise
                else weights
            )
            if (faulty := ~((weights >= 0) & (weights < np.inf))).any():
                wrong.append(faulty & (Y == Y))
                weights = np.where(faulty, 0, weights)
            if block.lengths is not None:
                weights = weights * (np.arange(Y.shape[1]) < block.lengths)[..., None]
            arguments["weights"] = weights
        invalid = (
            np.flatnonzero(sum(x.any(axis=(1, 2)) for x in wrong if x.any()))
            if wrong
            else NO_SERIES
        )
        if len(invalid):
            Y = arguments["y"] = Y.copy()
            Y[invalid], missing = np.nan, True
        if block.lengths is not None:
            arguments["rows"] = block.lengths
        if self.penalty is not None:
            arguments["penalty"] = self.penalty
        suspicious = self.searches and self.is_naive
        options = self.model, self.cost, arguments, missing, self.dtype, self.engine, self.threads
        return Batch(*options, suspicious=suspicious), invalid


job_of = functools.lru_cache(maxsize=64)(Job)  # a loop of calls works its properties out once
