"""Walks over the stages that a model is made of."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator

from catenary.graph.primitives import Array
from catenary.models.model import Model


def arrays_of(stage: Model, flat: Array) -> list[Array]:
    """Views of a stage's arrays in their natural shapes, from the start of `flat`'s last axis."""
    views, start = [], 0
    for array in stage.parameter_arrays:
        view = flat[..., start : start + array.size].reshape(*flat.shape[:-1], *array.shape[::-1])
        own = range(flat.ndim - 1, view.ndim)
        views.append(view.transpose(*range(own.start), *own[::-1]))
        start += array.size
    return views


@functools.lru_cache(maxsize=128)
def stages_of(model: Model) -> list[tuple[Model, int]]:
    """The innermost stages, from the input on, each with the offset of its parameters."""

    def within(model: Model, offset: int) -> Iterator[tuple[Model, int]]:
        if not model.placed_children:
            yield model, offset
        for part, start in model.placed_children:
            yield from within(part, offset + start)

    return list(within(model, 0))


def with_stages(model: Model, swap: Callable[[int, Model], Model]) -> Model:
    """`model`, with `swap(number, stage)` in place of each of its `stages_of`."""
    numbers = itertools.count()

    def rebuilt(model: Model) -> Model:
        if not model.placed_children:
            return swap(next(numbers), model)
        parts = tuple(map(rebuilt, model.children))
        changes = {"parts": parts} if hasattr(model, "parts") else {"inner": parts[0]}
        return model.with_fields(**changes)

    return rebuilt(model)
