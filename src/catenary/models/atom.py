"""The base of stages that can take an input of any size."""

from __future__ import annotations

from catenary.models.model import Model, size_text
from catenary.tensors.sizes import Size, SizeLike


class Atom(Model):
    """Open while `size` is None. By default it keeps that size and has no parameters."""

    size: Size | None

    @property
    def is_open(self) -> bool:
        return self.size is None

    def _close(self, size: Size) -> Model:
        closed: Model = self._with(size=size)
        return closed

    def _measure(self) -> tuple[SizeLike, SizeLike, SizeLike]:
        assert self.size is not None
        params, output = self._sizes_for(self.size)
        return params, self.size, output

    def _sizes_for(self, size: Size) -> tuple[SizeLike, SizeLike]:
        """The sizes of the parameters and the output."""
        return 0, size

    def _open_text(self) -> str:
        raise NotImplementedError

    def _text(self, implied: bool) -> str:
        return self._open_text() + (
            "" if implied or self.size is None else f"({size_text(self.size)})"
        )
