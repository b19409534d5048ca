"""`fit`'s search for starts: up front if there are none, and otherwise if the fit is in doubt."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from catenary.data.samples import sample_of
from catenary.engines.inputs import FLOAT64
from catenary.errors import DataError
from catenary.fitting.run import Attempt
from catenary.graph.primitives import Array
from catenary.models.linearity import stepped_positions
from catenary.training import curvature
from catenary.training.objective import Objective
from catenary.training.search import policy
from catenary.training.units import Units

if TYPE_CHECKING:
    from catenary.fitting.lowest import Found

_MOST_ROWS = 2**16  # on which two minima are compared


def attempted(
    objective: Objective,
    start: Array,
    attempt: Callable[[Objective, Array], Attempt],
    seed: int,
    reconsiders: bool,
) -> Attempt:
    """`attempt` trains from a start in the objective's coordinates. A search has the model's own.

    Unless it `reconsiders`, starts that were given are final.
    """
    unknown = objective.model.param_layout.unknown
    plain, own = replace(objective, units=Units()), objective.units.folded(objective.model, start)
    if unknown.any():
        kept = ~unknown if _has_starts(objective) else None
        found = _searched(plain, own, seed, kept)
        first = _with_rival(attempt(plain, found.params), found)
        if kept is None or not (reconsiders and first.diagnosis.doubtful):
            return first
    else:
        try:
            first = attempt(objective, start)
        except DataError as error:  # the model may be undefined at the start, and not elsewhere
            if not reconsiders or "start" not in str(error).lower():
                raise
            found = _searched(plain, own, seed)
            return _noted(_with_rival(attempt(plain, found.params), found), "is not finite")
        if not (reconsiders and first.diagnosis.doubtful):
            return first
    return _reconsidered(plain, first, _searched(plain, own, seed), attempt)


def _searched(objective: Objective, start: Array, seed: int, kept: Array | None = None) -> Found:
    from catenary.fitting.lowest import searched  # which most fits never need

    return searched(objective, start, seed, kept)


def _has_starts(objective: Objective) -> bool:
    arrays = [array for array, _ in objective.model.param_layout.arrays.values()]
    return any(x.start and not x.unknown and not x.fixed for x in arrays)


@np.errstate(all="ignore")
def _reconsidered(
    plain: Objective, first: Attempt, found: Found, attempt: Callable[[Objective, Array], Attempt]
) -> Attempt:
    exact = replace(plain, dtype=FLOAT64)
    ours, lowest = exact.value(first.params), exact.value(found.params)
    margin = 1e-6 * abs(ours) * (1 if first.outcome.status == "converged" else -1)
    if not lowest < ours - margin:
        return first
    second = _with_rival(attempt(plain, found.params), found)
    if not exact.value(second.params) < ours - 1e-6 * abs(ours) and second.message:
        return first
    is_minimum = first.outcome.quadratic is not None and first.diagnosis.is_minimum
    stays = is_minimum and _is_another_feature(exact, first.params, second.params)
    failed = first.outcome.status != "converged" or stepped_positions(plain.model).any()
    if not stays and (failed or not second.diagnosis.cause):
        return _noted(second, "is poor")
    message = (
        f"This is the minimum near the given start, but there is a lower one at "
        f"{_described(plain, second.params)}. Start there, or leave out the starts, to get it."
    )
    outcome = first.outcome._replace(status="converged", obstacle="")
    return first._replace(outcome=outcome, message=message)


def _is_another_feature(objective: Objective, *minima: Array) -> bool:
    sample = replace(objective, examples=sample_of(objective.examples, _MOST_ROWS))
    if sample.examples.Y.shape[1] != objective.model.output_size.dim:
        return False
    errors = (sample.run(curvature.residuals, x)[1][None] for x in minima)
    return bool(policy.is_another_feature(sample.examples.Y[None], *errors)[0])


def _noted(attempt: Attempt, fault: str) -> Attempt:
    note = f"The fit from the given start {fault}, so this one comes from a search for others."
    return attempt._replace(notes=(*attempt.notes, note))


def _with_rival(attempt: Attempt, found: Found) -> Attempt:
    attempt = attempt._replace(before=attempt.before.changed(searched=True))
    if found.rival is None or attempt.message:
        return attempt
    there = _described(attempt.objective, found.rival)
    remedy = "Give starts or bounds to choose between them."
    return attempt._replace(message=f"A different minimum fits as well, at {there}. {remedy}")


def _described(objective: Objective, params: Array) -> str:
    label = objective.model.param_layout.label
    listed = [f"{label(k)} = {x:.6g}" for k, x in enumerate(params[:12])]
    return ", ".join(listed + ["..."] * (len(params) > 12))
