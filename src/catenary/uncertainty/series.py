"""Standard errors for many series at once, by the rules that `assessment` has for one."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from catenary.graph import ops
from catenary.graph.builder import Value
from catenary.graph.primitives import Array
from catenary.models.costs import Cost, SquaredError, TracedCost
from catenary.training import curvature
from catenary.training.curvature import Row
from catenary.training.objective import Form, Recipe
from catenary.uncertainty import covariance, dispersion
from catenary.uncertainty.assessment import ROWS_PER_PARAMETER

_ALL = slice(None)


@dataclass(frozen=True)
class Minima:
    """Series at their minima, with the records of `solving.record_type`.

    Attributes:
        run: `run(recipe, series, extras)` gives a recipe's outputs for some series. A global fit is
            only ever asked for all.
        shared: In a global fit, which parameters are. Its roots then have columns for those too.
    """

    found: Array
    cost: Cost
    is_complex: bool
    weighted: bool
    run: Callable[[Recipe, Any, dict[str, Array]], list[Array]]
    shared: Array | None = None

    def pooled(self, sums: Array) -> Array:
        """A global fit has one noise, unless its series show otherwise."""
        return sums if self.shared is None else np.broadcast_to(sums.sum(axis=0), sums.shape)

    def _with_inverse(self, recipe: Recipe, series: Any = _ALL, **extras: Array) -> list[Array]:
        inverse = self.found["root"].reshape(len(self.found), -1)
        return self.run(recipe, series, {"inverse": inverse, **extras})

    def output_noise(self) -> tuple[Array, Array]:
        """The covariance of each series' whitened residuals, and each output's freedom."""
        products, leverages = map(self.pooled, self._with_inverse(curvature.output_sums))
        freedom = self.pooled(self.found["counts"]) - leverages
        return covariance.noise_of_outputs(
            products, freedom, covariance.LEAST_FREEDOM, self.is_complex
        )

    @np.errstate(all="ignore")
    def assess(
        self, known: bool, scales: Array | float = 1.0, penalty: Array | float = 0.0
    ) -> None:
        """Fill in the errors and the noise. `scales` are the outputs' weights, and `penalty` the
        part of each mean cost that is not the residuals'.
        """
        found = self.found
        count, used = self.pooled(found["counts"].sum(axis=1)), self.pooled(found["used"])
        freedom = np.where(count - used > 1e-6, count - used, np.nan)
        found["factor"], found["variance"], found["freedom"] = 1, np.nan, freedom[:, None]
        if not isinstance(self.cost, SquaredError):
            self._of_other_costs(count, used, freedom)
        elif known:
            found["variance"], found["freedom"] = 1, 0
        elif found["counts"].shape[1] == 1:
            squares = 2 * found["weight"] * np.maximum(found["cost"] - penalty, 0)
            found["factor"] = self.pooled(squares) / freedom
            found["variance"] = found["factor"][:, None] / scales
            if self.shared is not None:
                self._allow_for_own_noise(squares)
        else:
            noise, found["freedom"] = self.output_noise()
            found["variance"] = noise.diagonal(axis1=1, axis2=2) / scales
            self._widen(_ALL, *self._with_inverse(_spread, noise=noise.reshape(len(found), -1)))
            found["factor"] = 1 + 0 * freedom
        errors = found["errors"]
        errors *= np.where(errors == 0, 1, np.sqrt(found["factor"])[:, None])

    def _allow_for_own_noise(self, squares: Array) -> None:
        """In a global fit, give each series its own noise if they differ."""
        found, (_, _, *strips) = self.found, self.run(curvature.normal_equations, _ALL, {})
        leverages = found["root"].mT @ curvature.symmetric(strips) @ found["root"]
        freedom = found["counts"][:, 0] - np.trace(leverages, axis1=1, axis2=2)
        told = freedom > 0.5
        if dispersion.variances_differ(squares[told], freedom[told]):
            found["variance"][told, 0] = (squares / freedom)[told]
            found["freedom"][told, 0], found["factor"] = freedom[told], 1
            self._widen(_ALL, leverages * found["variance"][..., None])

    def _of_other_costs(self, count: Array, used: Array, freedom: Array) -> None:
        found, counted = self.found, np.zeros(len(count), bool)
        if self.cost.link:
            counted, by_rows = self._counting(count, freedom)
            found["freedom"][counted] = 0
            if self.weighted and len(series := np.flatnonzero(counted & by_rows)):
                _, _, *strips = self.run(_squared_weights, series, {})
                root = found["root"][series]
                self._widen(series, root.mT @ curvature.symmetric(strips) @ root)
        else:
            total, squares, *_ = self.pooled(self.run(curvature.curvature_moments, _ALL, {})[0]).T
            rows = count / found["counts"].shape[1]
            found["factor"][dispersion.rests_on_few_rows(total, squares, rows, used)] = np.nan
        found["factor"][~counted & np.isnan(freedom)] = np.nan
        plain = isinstance(self.cost, TracedCost) & (freedom >= ROWS_PER_PARAMETER * used)
        if len(series := np.flatnonzero(plain & ~counted)):
            (products,) = self._with_inverse(curvature.gradient_products, series)
            rows = self.pooled(found["counts"].max(axis=1))
            self._widen(series, products * (rows / (rows - used))[series, None, None])
        if len(series := np.flatnonzero(~plain & ~counted)):
            mean = (used / count)[:, None]
            products, lone = self._with_inverse(
                curvature.gradient_products, series, mean_leverage=mean
            )
            spread, taken = (self.pooled(np.trace(x, axis1=1, axis2=2)) for x in (products, lone))
            usual = spread / np.maximum(used[series] - taken, 0.05)
            self._widen(series, products + usual[:, None, None] * lone)

    def _counting(self, count: Array, freedom: Array) -> tuple[Array, Array]:
        """As `dispersion.counting`: where the information can be counted, and where by rows."""
        fractions, by_rows, by_trials = map(self.pooled, self.run(_count_sums, _ALL, {}))
        whole, is_rate = fractions[:, 0] == 0, self.cost.link == "exp"
        possible = whole | (self.weighted & ((fractions[:, 1] == 0) | (not is_rate)))
        sums = np.where(whole[:, None], by_rows, by_trials).T
        scattered = dispersion.is_overdispersed(sums[0], sums[1], count, freedom)
        return possible & ~(scattered & (is_rate | ~whole)), whole

    def _widen(self, series: Any, middle: Array) -> None:
        """Make sandwiches of the inverse curvature, with these middles between its roots."""
        if self.shared is not None:
            both = np.outer(self.shared, self.shared)
            middle = np.where(both, self.pooled(middle), middle)
        spoilt: Any = ~np.isfinite(middle).all(axis=(1, 2))
        middle = np.where(spoilt[:, None, None], 0, middle)
        least = 1e-13 * np.trace(middle, axis1=1, axis2=2) + 1e-300
        least = np.maximum(least, 1e-13 * abs(middle).max(axis=(1, 2)))
        factors = _roots(middle + least[:, None, None] * np.eye(middle.shape[1]))
        root = self.found["root"][series] = self.found["root"][series] @ factors
        lengths = np.where(spoilt[:, None], np.nan, np.sqrt((root * root).sum(axis=2)))
        self.found["errors"][series] = lengths + 0 * self.found["errors"][series]


def _roots(matrices: Array) -> Array:
    try:
        return np.linalg.cholesky(matrices)
    except np.linalg.LinAlgError:  # float32's rounding can make a singular one indefinite
        values, vectors = np.linalg.eigh(matrices)
        return np.asarray(vectors * np.sqrt(np.maximum(values, 0))[:, None])


def _spread(form: Form, params: Value, row: Row) -> Value:
    directions, _ = curvature.along_axes(form, params, row)
    return ops.total(directions.T @ (row["noise"].reshape(len(directions), -1) @ directions))


def _squared_weights(form: Form, params: Value, row: Row) -> tuple[Value, ...]:
    return curvature.normal_equations(form, params, row | {"weights": row["weights"] ** 2})


def _count_sums(form: Form, params: Value, row: Row) -> tuple[Value, ...]:
    """How many targets are fractions, alone and times their weights; then Pearson's sums, with
    each row as one observation, and with its weight as its trials.
    """
    y = form.target(row)
    fractions = [dispersion.is_fraction(x).sum() for x in (y, y * row.get("weights", 1))]
    pearson = (curvature.pearson_sums(form, params, row | x) for x in ({}, {"trials": 1.0}))
    return ops.total(np.stack(fractions)), *pearson  # type: ignore[arg-type]
