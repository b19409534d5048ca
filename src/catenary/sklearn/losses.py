"""The arguments `loss` and `class_weight`, which all the estimators read alike."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.utils.class_weight import compute_class_weight

from catenary.data.examples import Examples
from catenary.data.samples import row_weights
from catenary.graph.primitives import Array
from catenary.models import costs
from catenary.models.costs import Cost
from catenary.models.term import real


def as_loss(loss: Any, named: dict[str, Cost]) -> Cost:
    if isinstance(loss, str) and loss in named:
        return named[loss]
    if isinstance(loss, Cost) or callable(loss):
        return loss if isinstance(loss, Cost) else costs.cost(loss)
    raise ValueError(
        f"loss is {loss!r}. Use one of {list(named)}, a cost such as ct.quantile(0.9), or a "
        "function of one example's prediction and target."
    )


def class_weighted(
    examples: Examples, class_weight: Any, classes: Array, training: Examples
) -> Examples:
    """The weights times those of the classes. "balanced" goes by the `training` rows."""
    if class_weight is None:
        return examples
    if isinstance(class_weight, Mapping):
        labels = np.asarray(classes).tolist()
        unknown = [x for x in class_weight if x not in labels]
        if unknown and not all(x in class_weight for x in labels):  # a fold may lack some
            raise ValueError(f"class_weight has {unknown}, but the classes are {labels}.")
        factors = np.array([real("A class's weight", class_weight.get(x, 1), 0) for x in labels])
    else:
        factors = compute_class_weight(
            class_weight,
            classes=np.arange(len(classes)),
            y=training.Y[:, 0],
            sample_weight=row_weights(training),
        )
    weights = factors[examples.Y]
    if examples.weights is not None:
        weights = np.where(examples.weights > 0, weights, 0) * examples.weights
    return replace(examples, weights=weights)
