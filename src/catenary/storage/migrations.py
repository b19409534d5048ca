"""Reads files of earlier format versions as today's records."""

from __future__ import annotations

import functools
import itertools
from typing import Any, NamedTuple

from catenary.models.combinators import Branch, Chain, Parallel, Scaled, SharedInput
from catenary.models.layers import Affine
from catenary.models.model import Model
from catenary.models.plain import Identity
from catenary.models.stages import stages_of
from catenary.models.wrappers import Named, WithDerivative
from catenary.storage.container import require
from catenary.storage.schema import Record, Schema
from catenary.training.units import Scaling, StageUnits, Units


class _ColumnUnits(NamedTuple):
    """Version 1 scaled the model's own inputs and outputs, and not each stage's."""

    inputs: Scaling | None = None
    outputs: Scaling | None = None
    cost: float = 1.0


def schema_for(version: int, current: Schema) -> Schema:
    if version > 1:
        return current
    units = {"inputs": Scaling | None, "outputs": Scaling | None, "cost": float}
    fit = current["Fit"]
    return current | {
        "Units": Record(_ColumnUnits, units, {name: name for name in units}),
        "Fit": fit._replace(
            kind=functools.partial(_fit_of_version_1, fit.kind),
            fields=fit.fields | {"units": _ColumnUnits},
        ),
    }


def _fit_of_version_1(kind: Any, model: Model, units: _ColumnUnits, **fields: Any) -> Any:
    inner, found = model.inner if isinstance(model, WithDerivative) else model, dict[int, Any]()
    for side, (scaling, size) in enumerate(zip(units[:2], model.sizes[1:], strict=True)):
        if scaling is None:
            continue
        ends = _ends(inner, side)
        require(ends and {x.shape for x in scaling} == {(size.dim,)}, "A scaling does not suit it.")
        for number, columns, share in ends:
            centre, factor = (x[columns.start : columns.stop] for x in scaling)
            found.setdefault(number, [None, None])[side] = Scaling(centre * share**side, factor)
    stages = tuple(StageUnits(number, *found[number]) for number in sorted(found))
    return kind(model=model, units=Units(stages, units.cost), **fields)


def _ends(model: Model, side: int) -> list[tuple[int, range, float]]:
    """The affine stages that absorbed the scaling of the input (0) or the output (1).

    Each comes with its number, its columns, and the share of the outputs' centre that it added.
    """
    parts, width = model.children, model.sizes[1 + side].dim
    if not isinstance(model, Chain | Parallel | SharedInput | Named):
        return [(0, range(width), 1.0)] if isinstance(model, Affine) else []
    ends = [_ends(part, side) for part in parts]
    starts, shares = [0] * len(parts), [1.0] * len(parts)
    if isinstance(model, Chain):
        working = [k for k, part in enumerate(parts) if not isinstance(part, Identity)] or [0]
        ends = [x if k == working[-side] else [] for k, x in enumerate(ends)]
    elif isinstance(model, Parallel) or (isinstance(model, Branch) and side):
        starts = [0, *itertools.accumulate(part.sizes[1 + side].dim for part in parts)]
    elif isinstance(model, Scaled):
        ends, shares = ends * bool(model.factor), [1 / (model.factor or 1)]
    elif len({frozenset(k for _, columns, _ in x for k in columns) for x in ends}) > 1:
        return []  # a column could be rescaled only if every operand could absorb it
    else:
        shares[1:] = [0.0] * (len(parts) - 1)
    firsts = itertools.accumulate((len(stages_of(part)) for part in parts), initial=0)
    return [
        (first + number, range(start + columns.start, start + columns.stop), share * own)
        for first, start, share, found in zip(firsts, starts, shares, ends, strict=False)
        for number, columns, own in found
    ]
