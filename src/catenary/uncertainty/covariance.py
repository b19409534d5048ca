"""The parameters' covariance and the targets' noise, from the curvature at the minimum."""

from __future__ import annotations

import math
import operator
from dataclasses import replace

import numpy as np

from catenary.graph.primitives import Array
from catenary.models.structure import as_affine
from catenary.training import curvature
from catenary.training.objective import Objective
from catenary.training.quadratic import (
    Factored,
    NormalEquations,
    Quadratic,
    can_factor,
    first_form,
    triangle,
)
from catenary.training.second_order.trust_region import free_positions
from catenary.uncertainty.record import AT_BOUND, ESTIMATED, FIXED, UNIDENTIFIED, Covariance, Noise
from catenary.uncertainty.targets import Targets

LEAST_FREEDOM = 3  # for an output to have a noise level of its own
WIDER = 1.25  # errors that are too small by this factor cover 88% in place of 95%


class Minimum:
    """An objective at fitted parameters. `inverse @ inverse.T` inverts its curvature."""

    def __init__(self, objective: Objective, params: Array, quadratic: Quadratic) -> None:
        self.objective, self.params, self.quadratic = objective, params, quadratic
        limits, self.standing = objective.limits, np.full(len(params), ESTIMATED)
        self.free: Array | slice = slice(None)
        if limits is not None:
            self.standing[(params <= limits.low) | (params >= limits.high)] = AT_BOUND
            self.standing[limits.fixed | (limits.low == limits.high)] = FIXED
            self.free = self.standing == ESTIMATED
        self.scale = quadratic.unit_scale
        self.spectrum = directions, curvatures, _, resolved = quadratic.spectrum(
            self.free, self.scale
        )
        self.axes = np.zeros((len(params), len(directions)))
        self.axes[self.free] = directions.T / self.scale[self.free, None]
        self.inverse = self.axes[:, resolved] / np.sqrt(curvatures[resolved])
        self.used = float(
            self.inverse.shape[1] if objective.penalty is None else self._uses().sum()
        )

    @staticmethod
    def at(objective: Objective, params: Array, exact: bool = False) -> Minimum | None:
        """For a trainer that has not found the curvature itself. None if it is not finite."""
        quadratic: Quadratic = (
            NormalEquations(objective, params, curvature.exact_hessian)
            if exact
            else first_form(objective)(objective, params)
        )
        if not quadratic.is_finite:
            return None
        found = Minimum(objective, params, quadratic)
        squared = isinstance(quadratic, NormalEquations) and can_factor(objective)
        if squared and found.spectrum.loses_digits:
            return Minimum(objective, params, Factored(objective, params))
        return found

    def _uses(self) -> Array:
        """The degrees of freedom that each parameter takes. A penalty takes its share."""
        uses = ((self.axes[:, self.spectrum.resolved] * self.scale[:, None]) ** 2).sum(axis=1)
        penalty = 0 if self.objective.penalty is None else self.objective.penalty
        return np.asarray(uses - penalty * (self.inverse**2).sum(axis=1))

    def _variance(self, root: Array) -> float:
        """About how many times the inverse curvature a covariance is."""
        return float((root * root).sum() / ((self.inverse**2).sum() or 1))

    def is_reached(self, root: Array) -> bool:
        """Whether Newton's step is within half a standard error, or else in the sixth digit."""
        gradient, limits = self.quadratic.gradient, self.objective.limits
        free = free_positions(self.params, -gradient, limits)
        directions, curvatures, derivatives, _ = self.quadratic.spectrum(free, self.scale)
        step = abs(derivatives / curvatures @ directions) / self.scale[free]
        near = derivatives @ (derivatives / curvatures) <= self._variance(root) / 4
        return bool(near or (step <= 1e-6 * abs(self.params[free])).all())

    def in_own_params(self, changes: Array) -> Array:
        """Columns of changes in the objective's coordinates, in the model's own."""
        units = self.objective.units
        return units.folded(self.objective.model, changes.T, False).T if units.stages else changes

    def stretched(self, root: Array, stretch: Array | None) -> Array:
        """A root in the model's own parameters, after a map along the columns of `inverse`."""
        if stretch is not None:
            axes = self.inverse * self.scale[:, None]  # which are orthogonal
            along = (axes / (axes * axes).sum(axis=0)).T @ (root * self.scale[:, None])
            root = root + self.inverse @ (stretch @ along - along)
        return self.in_own_params(root)

    def covariance(self, root: Array, freedom: float) -> Covariance:
        """In the model's own parameters, from a `root` in the objective's."""
        standing, blind = self.standing.copy(), self.axes[:, :0]
        if (hidden := ~self.spectrum.resolved).any():
            axes = self.in_own_params(self.axes)
            shares = np.linalg.norm(axes[:, hidden], axis=1) >= 1e-6 * np.linalg.norm(axes, axis=1)
            standing[shares & (standing == ESTIMATED)] = UNIDENTIFIED
            blind = axes[:, hidden] * math.sqrt(self._variance(root))
        return Covariance(self.in_own_params(root), blind, standing, freedom)

    def unknown(self) -> Covariance:
        """Without errors. It still says which parameters the data determine."""
        return self.covariance(self.axes[:, :0], 0.0)


def whitening_of(objective: Objective, targets: Targets) -> Array:
    """For each output, the objective's weight on a target whose own weight is 1."""
    given = 1 if objective.target_weights is None else objective.target_weights
    return np.full(len(targets.counts), given / objective.units.cost / targets.mean_weight)


def of_squared_error(minimum: Minimum, targets: Targets, known: bool) -> tuple[Array, Noise]:
    """The covariance's root, and the noise. Variances here are of whitened residuals."""
    objective, rows = minimum.objective, len(minimum.objective.examples)
    whitening = whitening_of(objective, targets)
    if len(targets.counts) > 1 and not (known and objective.target_weights is None):
        root, variance, freedom = _of_several(minimum, targets, whitening if known else None)
        return root, Noise(variance / whitening, freedom)
    freedom = np.zeros(len(whitening)) if known else targets.counts - minimum.used
    squares = 2 * rows * max(minimum.quadratic.cost - objective.penalty_at(minimum.params), 0)
    variance = whitening if known else squares / freedom
    return minimum.inverse * math.sqrt(variance[0] / rows), Noise(variance / whitening, freedom)


def _of_several(
    minimum: Minimum, targets: Targets, known: Array | None
) -> tuple[Array, Array, Array]:
    """The outputs' weights need not match their noise, so the covariance is a sandwich."""
    objective, params, inverse = minimum.objective, minimum.params, minimum.inverse
    rows, count = len(objective.examples), len(targets.counts)
    outputs = (objective.model.output_shape or (count,))[-1]  # a signal's steps share their noise
    apart = bool(as_affine(objective.model))  # each output then has parameters of its own

    def products(weights: Array, errors: Array) -> Array:
        whitened = np.where(weights > 0, errors * np.sqrt(weights), 0).reshape(-1, outputs)
        return np.asarray(whitened.T @ whitened)

    def directions(whitened: Array) -> Array:
        return np.asarray(whitened.reshape(-1, outputs, len(params) + 1)[..., :-1] @ inverse)

    def leverages(whitened: Array) -> Array:
        return np.asarray((directions(whitened) ** 2).sum(axis=(0, 2)) / rows)

    if known is not None:
        noise, freedom = np.diag(known[:outputs]), np.zeros(outputs)
    else:
        noise = curvature.summarize_rows(
            objective, curvature.residuals, params, products, operator.add
        )
        freedom = targets.counts.reshape(-1, outputs).sum(axis=0) - (
            minimum._uses().reshape(-1, outputs).sum(axis=0)
            if apart
            else curvature.summarize_rows(
                objective, curvature.whitened_rows, params, leverages, operator.add
            )
        )
        least = 1e-6 if apart else LEAST_FREEDOM
        noise, freedom = noise_of_outputs(noise, freedom, least, objective.model.is_complex)
    deviations = np.sqrt(noise.diagonal())
    if apart:
        root = inverse * np.resize(deviations, len(params))[:, None] / math.sqrt(rows)
        return root, deviations**2, freedom
    sizes = np.where(deviations > 0, deviations, 1)
    mixing = root_of(noise / sizes / sizes[:, None]).T * sizes

    def spread(whitened: Array) -> Array:
        return triangle(np.concatenate(mixing @ directions(whitened)) / rows)

    middle = curvature.summarize_rows(objective, curvature.whitened_rows, params, spread, triangle)
    if objective.penalty is not None:
        prior = np.sqrt(objective.penalty * noise.diagonal().mean() / rows)
        middle = triangle(middle, prior[:, None] * inverse)
    return inverse @ middle.T, np.resize(deviations**2, count), np.resize(freedom, count)


def summed_in_pairs(x: Array) -> Array:
    return np.asarray((x[..., ::2] + x[..., 1::2]).repeat(2, axis=-1))


def noise_of_outputs(
    products: Array, freedom: Array, least: float, in_pairs: bool
) -> tuple[Array, Array]:
    """The outputs' noise covariance and each one's freedom, with any leading axes.

    `products` sums those of the residuals. An output with under the `least` freedom of its own
    borrows the noise of all. Outputs `in_pairs` are the parts of complex numbers, with one noise.
    """
    if in_pairs:
        squares, freedom = map(summed_in_pairs, (products.diagonal(axis1=-2, axis2=-1), freedom))
        products = squares[..., None] * np.eye(freedom.shape[-1])
    starved = freedom < least
    pooled = starved * np.trace(products, axis1=-2, axis2=-1)[..., None]
    alone = pooled[..., None] * np.eye(freedom.shape[-1])
    noise = np.where(starved[..., None] | starved[..., None, :], alone, products)
    freedom = np.where(starved, freedom.sum(axis=-1, keepdims=True), freedom)
    return noise / np.sqrt(freedom[..., None] * freedom[..., None, :]), freedom


def of_likelihood(minimum: Minimum, targets: Targets, trials: bool) -> Array:
    """The root of the inverse Fisher information.

    Unless the weights count `trials`, each row is one observation, however it is weighted.
    """
    objective, inverse = (
        minimum.objective,
        minimum.inverse / math.sqrt(minimum.objective.units.cost),
    )
    weights, rows = objective.examples.weights, len(objective.examples)
    if weights is None or trials:
        return inverse / math.sqrt(rows * targets.mean_weight)
    relative = (weights / targets.mean_weight) ** 2
    squared = replace(objective, examples=replace(objective.examples, weights=relative))
    information = NormalEquations(squared, minimum.params).matrix * objective.units.cost
    middle = inverse.T @ information @ inverse * float(objective.examples.counted(relative).mean())
    return inverse @ root_of(middle / rows)


def sandwich(minimum: Minimum, targets: Targets, leveraged: bool) -> Array:
    """The root of Huber's sandwich, which takes the gradients' spread from the rows."""
    objective, count = minimum.objective, targets.counts.max()
    inverse = minimum.inverse / math.sqrt(len(objective.examples))
    if not inverse.size:
        return inverse
    extras = {"inverse": inverse.ravel()}
    if leveraged:
        extras["mean_leverage"] = np.array([minimum.used / targets.counts.sum()])
    objective = replace(objective, extras=extras, calls=1)
    products, *lone = objective.run(curvature.gradient_products, minimum.params)
    if leveraged:  # those rows take the others' mean dispersion
        pooled = products.trace() / max(len(products) - lone[0].trace(), 0.05)
        return inverse @ root_of(products + pooled * lone[0])
    return inverse @ root_of(products * count / (count - minimum.used))


def widened(minimum: Minimum, targets: Targets, root: Array) -> Array | None:
    """A root nowhere narrower than `root` or the sandwich, or None if that adds next to nothing."""
    other = sandwich(minimum, targets, leveraged=True)
    if not (np.isfinite(other).all() and np.isfinite(root).all() and root.any()):
        return None
    scale = minimum.scale[:, None]
    relative = np.linalg.lstsq(root * scale, other * scale, rcond=1e-15)[0]
    directions, ratios, _ = np.linalg.svd(relative, full_matrices=False)
    return root @ directions * np.maximum(ratios, 1) if ratios[0] > WIDER else None


def root_of(matrix: Array) -> Array:
    if not np.isfinite(matrix).all():
        return matrix
    values, vectors = np.linalg.eigh(matrix)
    return np.asarray(vectors * np.sqrt(np.maximum(values, 0)))
