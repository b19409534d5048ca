"""The events that a density is fitted to, and their histogram."""

from __future__ import annotations

from typing import Any

import numpy as np

from catenary.data.pairing import Headers
from catenary.data.plot_sample import PlotSample
from catenary.engines.inputs import as_numbers
from catenary.errors import DataError, SizeError
from catenary.graph.primitives import Array


def read_events(x: Any, headers: Headers, span: tuple[float, ...]) -> tuple[Array, int]:
    """The events within the span in rising order, and how many are not."""
    given = as_numbers(headers.read(x), "x").astype(float)
    if given.shape[1:] not in ((), (1,)) or not given.ndim:
        raise SizeError(f"x must have one number for each event, but it has shape {given.shape}.")
    events = np.sort(given[(span[0] <= given) & (given <= span[1]) & np.isfinite(given)])
    if len(events) < 2 or events[0] == events[-1]:
        raise DataError(
            f"x has fewer than two different values between {span[0]:g} and {span[1]:g}. Give the "
            "events themselves, and a span that holds them."
        )
    return events, given.size - len(events)


def histogram_of(events: Array, span: tuple[float, ...]) -> PlotSample:
    """The centres and the counts of equal bins, from sorted events."""
    low, high = np.where(np.isfinite(span), span, events[[0, -1]])
    if high - low > 3 * (events[-1] - events[0]):
        low, high = events[[0, -1]]
    first, last = np.quantile(events, [0.05, 0.95])
    if high - low > 6 * (last - first) > 0:  # far tails would leave the rest in a few bins
        low, high = max(low, 2 * first - last), min(high, 2 * last - first)
    bins = min(max(round(3 * len(events) ** (1 / 3)), 10), 100)
    counts, edges = np.histogram(events, bins, (low, high))
    return PlotSample((edges[1:, None] + edges[:-1, None]) / 2, 1.0 * counts[:, None], len(events))
