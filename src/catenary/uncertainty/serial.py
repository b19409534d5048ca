"""Allows for noise that drifts: along a curve's one input, or along a signal's steps.

The noise is taken to be AR(1) plus an independent part. The terms of its cosine transform are
nearly independent, so a few dozen bands of frequency stand for any number of rows. Each of a grid
of spectra counts by its restricted likelihood (REML), which knows what the fit took from the
residuals. Their disagreement gives Student's degrees of freedom.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from scipy import fft

from catenary.graph.primitives import Array
from catenary.uncertainty.covariance import Minimum, root_of
from catenary.uncertainty.dispersion import excess
from catenary.uncertainty.ordering import Runs, in_order, summed_in_order
from catenary.uncertainty.residuals import Residuals

_EDGES = np.unique(np.ceil(1.2 ** np.arange(128)))  # of the bands, in half waves over all steps
_FULL_BAND = 32  # terms. More count for no more, or fast noise would hide the slow, which matters.
_ODDS = 4.0  # against independent noise, which gives them less than once in 100 fits
_LEAST_FREEDOM, _LEAST_WIDENING = 8, 1.1
_MORE_FREEDOM = 2  # by simulation: a spread of logarithms overstates Student's tails


class Drift(NamedTuple):
    stretch: Array  # of a root of the covariance, along the columns of `Minimum.inverse`
    freedom: float
    copies: float  # as in `Residuals`


def drift_of(minimum: Minimum, sample: Residuals, variances: Array, counts: Array) -> Drift | None:
    """None unless it is plain. The errors so far took the whitened targets to have `variances`.

    `counts` are those of each output's targets.
    """
    model, rows = minimum.objective.model, len(minimum.objective.examples)
    size, channels, found = minimum.inverse.shape[1], in_order(model, sample), []
    span = math.prod(model.output_shape[:-1]) if model.output_shape else rows
    if len(sample.X) == rows:  # of which those at one input are one step
        span = max(run.shape[1] for runs in channels for run in runs)
    sums = summed_in_order(minimum, sample, lambda x: np.array([_bands(y, span, size) for y in x]))
    # What the targets leave of the curvature is a penalty's, which does not drift.
    usual = wider = (rows * np.eye(size) - sums[..., :size, :size].sum((0, 1))) * variances.mean()
    for bands, runs, variance, count in zip(sums, channels, variances, counts, strict=False):
        bands = bands[bands[:, -1, -1] > 0]
        estimate = _spectrum(bands, unevenness := _unevenness(runs), _ODDS * len(channels))
        if estimate is None and not model.output_shape:
            estimate = _shared_at_ties(bands, unevenness, variance, count)
        spectrum = np.full(len(bands), variance) if estimate is None else estimate[0]
        usual = usual + variance * bands[:, :size, :size].sum(axis=0)
        wider = wider + np.tensordot(spectrum, bands[:, :size, :size], 1)
        found += [] if estimate is None else [estimate[1:]]
    inverse = np.linalg.pinv(root := root_of(usual))
    ratios, axes = np.linalg.eigh(inverse @ wider @ inverse.T)
    if not (found and ratios[-1] > _LEAST_WIDENING**2):
        return None
    added = root @ axes * (np.sqrt(np.maximum(ratios, 1)) - 1) @ axes.T @ inverse
    freedom, correlation = min(x for x, _ in found), max(x for _, x in found)
    square = correlation ** (2 if model.output_shape else 2 * rows // len(sample.X))
    return Drift(np.eye(size) + added, freedom, (1 + square) / (1 - square + 1e-9))


def _bands(runs: Runs, span: int, size: int) -> Array:
    """For each band, the products of the directions, the residuals, the frequencies and ones."""
    sums = np.zeros((np.searchsorted(_EDGES, span) + 1, size + 3, size + 3))
    for run in runs:
        shares, terms = np.arange(run.shape[1]) / run.shape[1], np.ones((*run.shape[:2], size + 3))
        terms[..., :-2] = fft.dct(run, norm="ortho", axis=1)
        terms[..., -2] = 2 * np.sin(shares * np.pi / 2)
        parts = np.split(terms, np.searchsorted(shares * span, _EDGES[: len(sums) - 1] - 1e-6), 1)
        sums += [(x := part.reshape(-1, size + 3)).T @ x for part in parts]
    return sums


def _unevenness(runs: Runs) -> float:
    """How many times more the likelihood varies by chance than it would with equal noise."""
    jumps = np.diff(np.concatenate([[0], *(x[..., -1].ravel() for x in runs)])) ** 2
    return float(np.fmax(jumps[2:] @ jumps[:-2] * len(jumps) / jumps.sum() ** 2, 1))


def _shared_at_ties(
    bands: Array, unevenness: float, variance: float, count: int
) -> tuple[Array, float, float] | None:
    """As `_spectrum`, if the `count` targets' means at each input scatter more than they should."""
    means, squares = bands[:, -1, -1].sum(), bands[:, -3, -3].sum()
    freedom = (means - np.linalg.matrix_rank(bands[:, :-3, :-3].sum(axis=0))) / unevenness
    ratio = excess(squares / variance / unevenness, freedom) ** 2 if means < count else 1
    if ratio == 1:
        return None
    return np.full(len(bands), variance * ratio), float(freedom), 1 - float(means / count)


def _spectrum(bands: Array, unevenness: float, odds: float) -> tuple[Array, float, float] | None:
    """One output's variance in each band, that estimate's freedom, and its correlation."""
    counts, squares, seen = bands[:, -1, -1], bands[:, -3, -3], bands[:, :-3, :-3].sum(axis=0)
    frequencies, shares = bands[:, -2, -2] / counts, np.minimum(_FULL_BAND / counts, 1)
    sizes, axes = np.linalg.eigh(seen)
    own = sizes > 1e-10 * sizes[-1]  # the directions in which this output moves
    if (freedom := shares @ counts - own.sum()) < _LEAST_FREEDOM or not squares.sum() > 0:
        return None
    basis = np.zeros((bands.shape[1], own.sum() + 1))
    basis[:-3, :-1], basis[-3, -1] = axes[:, own] / np.sqrt(sizes[own]), squares.sum() ** -0.5
    products = basis.T @ bands @ basis
    # A spectrum falls from one knee to a second, which AR(1) lacks. The last one is flat.
    knees = np.r_[np.geomspace(1 / counts.sum(), 3, min(32, 4096 // len(seen))), np.inf]
    first, second = (np.r_[x, -1] for x in np.triu_indices(len(knees), 1))
    falls = 1 + frequencies / knees[:, None] ** 2
    spectra = falls[second] / falls[first]
    weighted = np.tensordot(shares / spectra, products, 1)
    weighted += 1e-13 * weighted * np.eye(basis.shape[1])
    pivots = np.linalg.cholesky(weighted).diagonal(axis1=1, axis2=2) ** 2
    misfits = np.log(spectra) @ (shares * counts) + np.log(pivots[:, :-1]).sum(axis=1)
    misfits += freedom * np.log(pivots[:, -1])
    priors = np.where(second[:-1] == len(knees) - 1, 1 / len(knees), 2 / len(knees) ** 2) / 2
    if not priors @ np.exp((misfits[-1] - misfits[:-1]) / 2 / unevenness) > odds:
        return None
    chances = priors * np.exp((misfits[:-1].min() - misfits[:-1]) / 2 / unevenness)
    spectra = (spectra * pivots[:, -1:] * squares.sum() / freedom)[:-1]
    totals = spectra @ np.trace(products[:, :-1, :-1], axis1=1, axis2=2)
    doubt = np.cov(np.log(totals), aweights=chances, ddof=0) + 2 * unevenness / freedom
    correlation = 1 - frequencies @ squares / squares.sum() / 2
    return (
        np.average(spectra, 0, chances / totals),
        float(2 / doubt + _MORE_FREEDOM),
        max(float(correlation), 0),
    )
