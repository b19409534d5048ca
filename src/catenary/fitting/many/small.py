"""A small batch of plain arrays, for which the way to the kernel would take longer than the fits.

It runs the kernel that `fit_each` would, and declines unless that completes every record.
"""

from __future__ import annotations

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from catenary.data.labelled import Labels
from catenary.data.series import Block
from catenary.engines.choice import native_settings
from catenary.engines.inputs import FLOAT64
from catenary.fitting.many.job import Job
from catenary.fitting.many.result import Fits
from catenary.graph.primitives import Array, Shape
from catenary.models.costs import squared_error
from catenary.models.model import Model
from catenary.models.structure import structure_of
from catenary.record import FITS_ARRAYS
from catenary.training.lanes.solving import Round

_MOST_TARGETS = 2**16


class _Plan(NamedTuple):
    round: Round
    starts: Array
    labels: Labels


def fitted(model: Any, X: Any, y: Any) -> Fits | None:
    """For a call that leaves every option alone."""
    if not (type(X) is type(y) is np.ndarray and X.dtype == y.dtype == FLOAT64):
        return None
    if y.ndim < 2 or not 0 < y.size <= _MOST_TARGETS or not isinstance(model, Model):
        return None
    if np.count_nonzero(np.isfinite(y)) < y.size or (settings := native_settings()) is None:
        return None
    if (span := _span(X)) is None or (plan := _plan(model, X.shape, y.shape, settings)) is None:
        return None
    found = plan.round(plan.starts, (X.reshape(len(X), -1), y.reshape(-1, len(X), 1)))
    if np.count_nonzero(found["verdict"]):
        return None
    arrays = {name: found[name] for name in FITS_ARRAYS}
    return Fits(model, squared_error, plan.labels, arrays, {}, False, span=span)


def _span(X: Array) -> tuple[float, ...] | None:
    """As `span_of`. None unless the inputs are finite and, if there is one, in rising order."""
    if X.ndim != 1:
        return () if X.ndim == 2 and X.shape[1] > 1 and np.isfinite(X).all() else None
    is_ordered = np.count_nonzero(X[1:] >= X[:-1]) == len(X) - 1
    return (X.item(0), X.item(-1)) if is_ordered and math.isfinite(X.item(-1) - X.item(0)) else None


@functools.lru_cache(maxsize=32)
def _plan(model: Model, inputs: Shape, targets: Shape, settings: object) -> _Plan | None:
    """The kernel depends on the `settings`, so a plan is kept for each."""
    width, (*leading, points) = math.prod(inputs[1:]), targets
    if model.is_open or (inputs[0], width) != (points, model.input_size.dim):
        return None
    plain: dict[str, Any] = dict.fromkeys(("known_noise", "relative", "exact_start"), False)
    job = Job(
        model, squared_error, 0.0, **plain, dtype=FLOAT64, engine="auto", threads=None, seed=0
    )
    if (
        structure_of(model).link
        or model.input_names
        or not (job.suits_lanes and job.closing.wanted)
    ):
        return None
    count = math.prod(leading)
    blank = Block(slice(count), np.zeros((points, width)), np.zeros((count, points, 1)), None)
    first = Round(job.batch(blank)[0], closing=job.closing)
    return _Plan(first, np.tile(job.start, (count, 1)), Labels(tuple(leading)))
