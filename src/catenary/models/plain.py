"""The atoms without parameters, other than the activations."""

from __future__ import annotations

import math
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from catenary.engines.inputs import as_numbers
from catenary.errors import SizeError
from catenary.graph import ops
from catenary.graph.builder import Value
from catenary.models.atom import Atom
from catenary.models.model import Link, Mode, Model, Sizes, size_text
from catenary.models.signals import in_its_shape
from catenary.models.term import real
from catenary.tensors.isomorphism import isomorphism
from catenary.tensors.sizes import Size, SizeLike


class Identity(Atom):
    is_entrywise: ClassVar[bool] = True

    def apply(self, params: Value, x: Any, mode: Mode) -> Any:
        return x

    def open_expression(self) -> str:
        return "identity"


identity: Model = Identity(None)
"""The input, unchanged: the unit of `>>`."""


class Softmax(Atom):
    def apply(self, params: Value, x: Any, mode: Mode) -> Any:
        powers = np.exp(x - ops.hold(x.max()))  # the shift cancels, so it needs no derivative
        return powers / powers.sum()

    def split_link(self) -> tuple[Model | None, Link | None]:
        return None, "softmax"

    def open_expression(self) -> str:
        return "softmax"


softmax: Model = Softmax(None)
"""`exp(x) / sum(exp(x))`: probabilities from logits."""


class Constant(Atom):
    values: tuple[float, ...]

    def __post_init__(self) -> None:
        self._require(all(map(math.isfinite, self.values)))

    def sizes_for(self, size: Size) -> tuple[SizeLike, SizeLike]:
        return 0, len(self.values)

    def apply(self, params: Value, x: Any, mode: Mode) -> Any:
        return params.builder.lift(self.values)

    def open_expression(self) -> str:
        return f"constant({list(self.values)})"


def constant(values: ArrayLike) -> Model:
    """A stage that ignores its input and gives `values`."""
    array = as_numbers(values, "A constant")
    if array.ndim > 1 or not np.isfinite(array).all():
        raise ValueError("A constant is a finite number or a flat list of them.")
    return Constant(None, tuple(array.astype(float).ravel().tolist()))


class Dropout(Atom):
    share: float

    is_entrywise: ClassVar[bool] = True

    def __post_init__(self) -> None:
        vars(self).update(share=real("The share that dropout drops", self.share, 0, 1, "[)"))

    def apply(self, params: Value, x: Any, mode: Mode) -> Any:
        if not mode.training or not self.share:
            return x

        def thinned(x: Value) -> Any:
            kept = ops.random_like(x, next(mode.streams)) >= self.share
            kept = kept | (x != x) if mode.padded else kept
            return np.where(kept, x * (1 / (1 - self.share)), 0)

        return in_its_shape(thinned, x)

    def open_expression(self) -> str:
        return f"dropout({self.share})"


def dropout(p: float) -> Model:
    """In the steps of gradient descent and Adam, zeroes each entry with probability `p`.

    The rest are divided by `1 - p`. Everywhere else it is the identity.
    """
    return Dropout(None, p)


class Rearrange(Model):
    source: Size
    target: Size

    def __post_init__(self) -> None:
        if not self.source.equivalent(self.target):
            raise SizeError(f"Sizes {self.source} and {self.target} are not equivalent.")

    def measure(self) -> Sizes:
        return 0, self.source, self.target

    def apply(self, params: Value, x: Any, mode: Mode) -> Any:
        return x[np.argsort(isomorphism(self.source, self.target))] if len(x) else x

    def expression(self, implied: bool) -> str:
        return f"rearrange({size_text(self.source)}, {size_text(self.target)})"


def rearrange(source: SizeLike, target: SizeLike) -> Model:
    """Moves entries by the isomorphism between two equivalent sizes."""
    return Rearrange(Size(source), Size(target))
