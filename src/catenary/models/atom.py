"""The base of stages that can take an input of any size."""

from __future__ import annotations

from typing import ClassVar

import numpy as np

from catenary.graph.primitives import Array
from catenary.models.model import Model, Sizes, size_text
from catenary.tensors.sizes import Size, SizeLike


class Atom(Model):
    """Open while `size` is None. By default it keeps that size and has no parameters."""

    size: Size | None

    # Whether it works entry by entry, and so keeps a sequence's padding.
    is_entrywise: ClassVar[bool] = False

    @property
    def is_open(self) -> bool:
        return self.size is None

    def close(self, size: Size) -> Model:
        return self.with_fields(size=size)

    def measure(self) -> Sizes:
        assert self.size is not None
        params, output = self.sizes_for(self.size)
        return params, self.size, output

    def sizes_for(self, size: Size) -> tuple[SizeLike, SizeLike]:
        """The sizes of the parameters and the output."""
        return 0, size

    def takes_padding(self, passed_on: bool) -> Array:
        return np.full(self.input_size.dim, passed_on and self.is_entrywise)

    def open_expression(self) -> str:
        raise NotImplementedError

    def expression(self, implied: bool) -> str:
        return self.open_expression() + (
            "" if implied or self.size is None else f"({size_text(self.size)})"
        )
