"""`fit_each`: checks the arguments, settles the defaults, and gathers the results."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from catenary.data.columns import column_names
from catenary.data.groups import Grouped, grouped
from catenary.data.indexes import aligned_rows, pandas_index
from catenary.data.labelled import Labels, is_labelled, unlabelled
from catenary.data.plot_sample import span_of
from catenary.data.series import (
    Stacked,
    as_inputs,
    complex_parts,
    headers_for,
)
from catenary.engines.choice import Engine, check_options
from catenary.errors import ConvergenceWarning
from catenary.fitting.fit import as_seed
from catenary.fitting.many import small
from catenary.fitting.many.blocks import global_fit, independent_fits
from catenary.fitting.many.job import Job, job_of
from catenary.fitting.many.result import Fits
from catenary.fitting.many.starts import starts_for
from catenary.graph.primitives import Array
from catenary.models.costs import Cost, regularize
from catenary.models.model import Model, as_model, brief
from catenary.models.structure import structure_of
from catenary.record import FITS_ARRAYS
from catenary.training import defaults, symptoms
from catenary.training.lanes.verdicts import MEANINGS, Verdict
from catenary.training.progress import ProgressBar
from catenary.training.second_order.levenberg_marquardt import LevenbergMarquardt

_TRAINER = LevenbergMarquardt()
_BLOCK_WORK = 2**21  # points times parameters, which take some milliseconds


def fit_each(
    model: Model,
    X: Any,
    y: Any,
    *,
    by: Any = None,
    shared: Sequence[str] = (),
    dim: str | None = None,
    cost: Cost | None = None,
    start: Any = None,
    weights: ArrayLike | None = None,
    sigma: ArrayLike | None = None,
    seed: int | None = 0,
    dtype: DTypeLike | None = None,
    threads: int | None = None,
    engine: Engine = "auto",
    progress: bool | None = None,
) -> Fits:
    """Fit `model` to each of many series, by Levenberg-Marquardt, with one in each vector lane.

    A series that cannot be fitted gets NaN and a status, and one warning counts such series.

    Args:
        model: A formula, or any other small model.
        X: The inputs of the points: `(n,)` or `(n, A)` for all series, or with the leading axes.
        y: `(..., n)`, or `(..., n, B)` for several outputs, with NaN for missing points. It may be
            a memory map, a Dask array or an xarray `DataArray`. With `by`, a target for each row.
        by: For data in long format, each row's group. A frame of several columns will do too.
        shared: The names of parameters that have one value for all series: a global fit.
        dim: For a `DataArray`, the points' dimension. `X` may then be None, for its coordinate.
        cost: As in `fit`. It needs curvature, as squared error, Poisson and Huber's have.
        start: Flat or by name, for all series or with the leading axes, or an earlier `Fits`. Each
            fit then begins exactly there, and no other start is searched for.
        weights: Relative weights, for each point, each target or each series.
        sigma: Known standard deviations, in place of `weights`.
        seed: Decides the search for starts, and a network's start.
        dtype: float64, or float32 for about five digits at twice the speed. A series that loses
            them is fitted again in float64.
        threads: The most to use. No result depends on it.
        engine: "numpy" does without native code.
        progress: Whether to show a bar. By default, on a screen and after a second.

    >>> import catenary as ct
    >>> decay = ct.formula(lambda t, a, k: a * np.exp(-k * t), {"a": 1.0, "k": 0.5})
    >>> fit_each(decay, [0, 1, 2], [[8, 4, 2], [9, 3, 1]]).values["k"].round(4)
    array([0.6931, 1.0986])
    """
    options = by, dim, cost, start, weights, sigma, dtype, threads, progress
    shared = [shared] if isinstance(shared, str) else list(shared)
    is_plain = all(x is None for x in options) and (shared, seed, engine) == ([], 0, "auto")
    if is_plain and (quick := small.fitted(model, X, y)) is not None:
        return quick
    check_options(engine, threads)
    if weights is not None and sigma is not None:
        raise ValueError(
            "Give either weights, which are relative, or sigma, which is known; not both."
        )
    model = _closed(as_model(model), X, y, by)
    outputs, link = model.output_size.dim, structure_of(model).link
    base, strength = defaults.cost_for(model, cost, sigma is not None).split_penalty()
    base = base.bound_to(outputs, targets := base.target_count(outputs) or outputs)
    if not (base.curved or base.partly_curved):
        raise ValueError(
            f"fit_each needs a cost with curvature, and {base} has none. Use ct.huber(delta)."
        )
    parts = 1 + model.is_complex
    spreads, name = (weights, "weights") if sigma is None else (sigma, "sigma")
    X, y, spreads, labels, codes = _labelled(X, y, spreads, by, dim, targets // parts)
    headers = headers_for(X, model.input_names, model.input_size.dim)
    y = complex_parts(y, targets > 2) if model.is_complex else y
    given = as_inputs(X, headers), y, spreads, model.input_size.dim, targets, name
    series = Stacked(*given) if codes is None else Grouped(*given, codes)
    labels = labels or Labels(series.shape)
    per_target = series.spreads is not None and series.spreads.shape[-1] > 1
    relative = cost is None and not link and sigma is None and targets > parts and not per_target
    job = job_of(
        *(model, base, strength, sigma is not None, relative, start is not None),
        *(
            defaults.precision_for(dtype, _TRAINER, None),
            engine,
            threads,
            as_seed(seed),
        ),
    )
    entries, common = _BLOCK_WORK // ((model.param_size.dim + 2) * targets), _shared(job, shared)
    bar = ProgressBar(len(series), progress, "series")
    try:
        starts = starts_for(job, series, labels, start, entries)
        if np.count_nonzero(common) and len(series):
            found, values = global_fit(job, series, starts, entries, common, bar)
        else:
            found, values = independent_fits(job, series, starts, entries, targets, bar), {}
    finally:
        bar.close(len(series), {})
    if job.scans:
        found["errors"][:, job.scanned] = np.nan
    if np.count_nonzero(found["verdict"]):
        _blank_what_failed(found)
        _warn(found["verdict"])
    arrays, whole = (
        {x: found[x] for x in FITS_ARRAYS},
        regularize(base, strength) if strength else base,
    )
    inputs = headers.inputs, headers.clocks, span_of(series.X)
    return Fits(model, whole, labels, arrays, values, sigma is not None, *inputs)


def _closed(model: Model, X: Any, y: Any, by: Any) -> Model:
    if model.is_open:
        shape, targets = np.shape(X), np.shape(y)
        is_scalar = len(shape) < 2 or (by is None and shape == targets[: len(shape)])
        model = model(1 if is_scalar else shape[-1])
    if not model.param_size.dim:
        raise ValueError(f"{brief(model)} has no parameters to fit. Add a stage such as dense(1).")
    return model


def _labelled(
    X: Any, y: Any, spreads: Any, by: Any, dim: str | None, targets: int
) -> tuple[Any, Any, Any, Labels | None, Array | None]:
    """The data paired by their labels, the series' labels, and with `by` each row's series."""
    if by is not None:
        X, y, spreads, by = aligned_rows(X=X, y=y, weights=spreads, by=by)
        keys, codes = grouped(by)
        names = column_names(by) or ([] if getattr(by, "name", None) is None else [str(by.name)])
        return X, y, spreads, Labels(keys.shape, tuple(names), keys), codes
    if is_labelled(y):
        return *unlabelled(X, y, spreads, dim, targets), None
    if dim is not None:
        raise ValueError("dim names a dimension of an xarray DataArray, and y is not one.")
    if (index := pandas_index(y)) is None or y.ndim != 2 or targets > 1:
        return X, y, spreads, None, None
    if pandas_index(spreads) is not None and len(spreads) == len(y):
        y, spreads = aligned_rows(y=y, weights=spreads)
    names = [str(x) for x in index.names] if any(index.names) or index.nlevels > 1 else []
    return X, y, spreads, Labels((len(y),), tuple(names), np.asarray(index)), None


def _shared(job: Job, names: Sequence[str]) -> Array:
    layout, mask = job.model.param_layout, np.zeros(job.model.param_size.dim, bool)
    for name in names:
        if name not in layout.arrays:
            raise ValueError(
                f"The model has no {name!r} to share. Use its names: {list(layout.arrays)}."
            )
        mask[layout.arrays[name].positions] = True
    if np.count_nonzero(mask) and (
        job.penalty is not None or not job.suits_lanes or structure_of(job.model).is_network
    ):
        raise ValueError(
            "A global fit takes a traced formula or a linear model of up to 100 parameters, with "
            "an output for each target and no penalty. Leave out `shared`, or change the model."
        )
    return mask


def _blank_what_failed(found: Array) -> None:
    """NaN for the values of a series that has none, and for errors that would not hold."""
    series = np.flatnonzero(found["verdict"] >= Verdict.LIMIT)
    verdict, explained = found["verdict"][series], found["explained"][series]
    unsure = series[(verdict != Verdict.UNDETERMINED) | (explained < symptoms.NOTHING)]
    failed = series[verdict >= Verdict.EMPTY]
    found["errors"][unsure] = found["factor"][unsure] = np.nan
    found["params"][failed] = found["cost"][failed] = np.nan


def _warn(verdicts: Array) -> None:
    counts = enumerate(np.bincount(verdicts.astype(int)))
    faults = [f"{count:,} {MEANINGS[Verdict(k)][1]}" for k, count in counts if k and count]
    message = f"Of {len(verdicts):,} series, {'; '.join(faults)}. `status` says which."
    warnings.warn(message, ConvergenceWarning, stacklevel=3)
