"""Chooses the default Adam's weight decay, where a network has room to learn the noise.

Decay is chosen, not the number of epochs, because it scores better: a short run leaves the signal
unlearnt too, while a long one with decay settles on the simplest network that fits.
"""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from catenary.data.splits import held_out
from catenary.errors import DataError
from catenary.graph.primitives import Array
from catenary.training.first_order.optimizers import Adam
from catenary.training.objective import Objective, row_costs
from catenary.training.trainer import State

# The first is as good as none. With 0 itself, a second kernel would have to be compiled.
_DECAYS = (1e-4, 0.1, 0.3, 1.0, 3.0)
_HELD_SHARE = 0.25
_HASTE = 4  # times the rate, for that fraction of the epochs: as far to travel, and as much decay
_FEWEST_ROWS = 50  # below this, the held-out rows would choose by luck
_MOST_ROWS = 20_000  # past this, the default run sees each row only about 20 times
_ROWS_PER_PARAMETER = 10


def with_decay(adam: Adam, objective: Objective, start: Array, by_class: bool, seed: int) -> Adam:
    """`adam`, with the decay whose short fit on most of the rows does best on the others."""
    model, examples = objective.model, objective.examples
    if objective.strength or not model.param_layout.penalized.any() or len(examples) > _MOST_ROWS:
        return adam
    counts = ~np.isnan(examples.Y) & (True if examples.weights is None else examples.weights > 0)
    rows = np.flatnonzero(counts.any(axis=1))
    if not _FEWEST_ROWS <= len(rows) < _ROWS_PER_PARAMETER * model.param_size.dim:
        return adam
    try:
        kept, held = held_out(examples.subset(rows), _HELD_SHARE, by_class, seed)
    except DataError:  # no class has a row to spare
        return adam
    epochs, batch = adam.epoch_limit(objective), adam.batch_rows(objective)
    # The whole run's batch and steps lead to the whole run's engine and kernel.
    training = replace(objective, examples=kept, calls=epochs * math.ceil(len(examples) / batch))
    judging = replace(objective, examples=held, engine="numpy")
    hasty = replace(adam, rate=_HASTE * adam.learning_rate(objective), batch_size=batch)

    def held_out_costs(decay: float) -> Array:
        state = State(start.astype(objective.dtype), seed)
        for _ in replace(hasty, weight_decay=decay).run(training, state, epochs // _HASTE, False):
            pass
        return judging.run(row_costs, state.params)[0]

    # A classifier's overconfidence shows in a few rows, so any gain counts. For a curve, a gain
    # that rests on a few rows is more often the luck of a gap in the data.
    doubt = 0.0 if by_class else 1.0
    return replace(adam, weight_decay=_DECAYS[_best([*map(held_out_costs, _DECAYS)], doubt)])


def _best(costs: list[Array], doubt: float) -> int:
    """The best trial, if any beats the first by `doubt` standard errors; else the first."""
    with np.errstate(all="ignore"):  # a trial that diverged gains NaN, and is passed over
        gains = costs[0] - np.array(costs, float)
        means, errors = gains.mean(axis=1), gains.std(axis=1) / math.sqrt(gains.shape[1])
        return int(np.nanargmax(means)) if (means > doubt * errors).any() else 0
