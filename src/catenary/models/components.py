"""The terms of a sum, each by itself."""

from __future__ import annotations

import math
from collections import Counter
from typing import Any

from catenary.graph.primitives import Array
from catenary.models.combinators import Product, Scaled, Sum
from catenary.models.model import Model, brief
from catenary.models.wrappers import Named


def components(model: Model, params: Array, X: Any) -> dict[str, Any]:
    """Predictions that add up to the model's. Terms of one name are numbered from 0."""
    terms = _terms(model, params, X)
    uses = Counter(name for name, _ in terms)
    return {f"{k}.{name}" if uses[name] > 1 else name: x for k, (name, x) in enumerate(terms)}


def _terms(model: Model, params: Array, X: Any) -> list[tuple[str, Any]]:
    """A factor is multiplied into the terms of a sum. A named part of the sum stays whole."""
    if not isinstance(model, Sum | Scaled | Product | Named):
        return [(getattr(model, "name", None) or brief(model), model.predict(params, X))]
    parts = [_terms(x, params[at : at + x.param_size.dim], X) for x, at in model.placed_children]
    if isinstance(model, Named):
        return [(model.name, parts[0][0][1])] if len(parts[0]) == 1 else parts[0]
    if isinstance(model, Scaled):
        return [(name, model.factor * x) for name, x in parts[0]]
    wholes = [sum(x for _, x in terms) for terms in parts]
    if isinstance(model, Sum):
        found = []
        for part, terms, whole, subtracted in zip(
            model.parts, parts, wholes, (False, *model.subtracted), strict=True
        ):
            terms = [(part.name, whole)] if isinstance(part, Named) else terms
            found += [(name, -x if subtracted else x) for name, x in terms]
        return found
    if len(sums := [k for k, terms in enumerate(parts) if len(terms) > 1]) != 1:
        return [(" * ".join("+".join(name for name, _ in x) for x in parts), math.prod(wholes))]
    factor = math.prod(x for k, x in enumerate(wholes) if k != sums[0])
    return [(name, factor * x) for name, x in parts[sums[0]]]
