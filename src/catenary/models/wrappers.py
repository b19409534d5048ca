"""The combinators that make a new model of one other."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from catenary.engines.inputs import as_params
from catenary.errors import SizeError
from catenary.graph import derivatives
from catenary.graph.batching import call_batched
from catenary.graph.builder import Value
from catenary.graph.primitives import Array
from catenary.graph.tracing import call
from catenary.models.model import Link, Mode, Model, Sizes, as_model, brief, size_text
from catenary.models.parameters import Owner
from catenary.models.signals import as_padded, filled, present
from catenary.tensors.sizes import Size, SizeLike, shape_of, size_of


class Wrapper(Model):
    """By default, it has the sizes of the model inside."""

    inner: Model

    @property
    def children(self) -> tuple[Model, ...]:
        return (self.inner,)

    def close(self, size: Size) -> Model:
        return self.with_fields(inner=self.inner(size))

    def measure(self) -> Sizes:
        return self.inner.sizes

    def takes_padding(self, passed_on: bool) -> Array:
        return self.inner.takes_padding(passed_on)


class Named(Wrapper):
    name: str

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.name, str) or not self.name or self.name[0].isdigit():
            raise ValueError(f"A name is text that does not begin with a digit, not {self.name!r}.")

    def apply(self, params: Value, x: Any, mode: Mode) -> Any:
        return self.inner.apply(params, x, mode)

    def owners(self) -> list[Owner]:
        owners = self.inner.owners()
        inside = [x.label or (str(k) if len(owners) > 1 else None) for k, x in enumerate(owners)]
        labels = [f"{self.name}.{label}" if label else self.name for label in inside]
        return [owner._replace(label=label) for owner, label in zip(owners, labels, strict=True)]

    @property
    def gain(self) -> float | None:
        return self.inner.gain

    def split_link(self) -> tuple[Model | None, Link | None]:
        body, link = self.inner.split_link()
        return body and body.named(self.name), link

    def expression(self, implied: bool) -> str:
        text = self.inner.expression(implied)
        return f"{f'({text})' if hasattr(self.inner, 'symbol') else text}.named({self.name!r})"


class Residual(Wrapper):
    def __post_init__(self) -> None:
        super().__post_init__()
        inner = self.inner
        if not inner.is_open and not inner.output_size.joins(inner.input_size):
            raise SizeError(
                f"{brief(inner)} takes size {inner.input_size} and gives size {inner.output_size}. "
                f"A residual needs them equal: end it with dense({inner.input_size.dim})."
            )

    def measure(self) -> Sizes:
        return self.inner.param_size, self.inner.input_size, self.inner.input_size

    def apply(self, params: Value, x: Any, mode: Mode) -> Any:
        return x + self.inner.apply(params, x, mode)

    def takes_padding(self, passed_on: bool) -> Array:
        return self.inner.takes_padding(passed_on) & passed_on

    def initial_params(self, rng: np.random.Generator, gain: float | None) -> Array:
        # Start near the identity, or each block would double the variance.
        return self.inner.initial_params(rng, 0.25)

    def expression(self, implied: bool) -> str:
        return f"residual({self.inner.expression(implied)})"


def residual(f: Model) -> Model:
    """`x + f(x)`."""
    return Residual(as_model(f))


class Each(Wrapper):
    count: Size
    interleaved: bool

    @cached_property
    def is_complex(self) -> bool:
        return self.inner.is_complex and not self.interleaved

    @property
    def input_names(self) -> tuple[str, ...]:
        return ()

    def close(self, size: Size) -> Model:
        first, *rest = shape_of(size)
        if rest and first == self.count.dim and self.inner.signal_stages and not self.interleaved:
            return super().close(size_of(rest))  # each block is a signal
        if size.operator == "*" and size.operands[not self.interleaved] == self.count:
            return super().close(size.operands[self.interleaved])
        if not self.count.dim or size.dim % self.count.dim:
            raise SizeError(
                f"{brief(self)} cannot split size {size} into {self.count} equal parts."
            )
        return super().close(Size(size.dim // self.count.dim))

    def measure(self) -> Sizes:
        params, inputs, outputs = self.inner.sizes
        if self.interleaved:
            return params, self.count * inputs, self.count * outputs
        return params, inputs * self.count, outputs * self.count

    def apply(self, params: Value, x: Any, mode: Mode) -> Any:
        width = self.inner.input_size.dim
        count = self.count.dim if mode.carry is None else len(x) // max(width, 1)
        blocks = x.reshape(width, count).T if self.interleaved else x.reshape(count, width)
        graph = self.inner.traced(mode.of_one_step(), x.builder.rewriting)
        padded = mode.padded and not self.interleaved
        found = call_batched(graph, [params], [filled(blocks) if padded else blocks])
        outputs, *taps = (as_padded(present(blocks), y) if padded else y for y in found)
        mode.taps += taps
        return (outputs.T if self.interleaved else outputs).ravel()

    def takes_padding(self, passed_on: bool) -> Array:
        """A block with NaN is a step of padding."""
        return np.full(self.input_size.dim, passed_on and not self.interleaved)

    @cached_property
    def signal_stages(self) -> tuple[Model, ...]:
        return ()  # its own sizes count blocks, and are not shapes

    def expression(self, implied: bool) -> str:
        option = ", interleaved=True" * self.interleaved
        return f"each({size_text(self.count)}, {self.inner.expression(False)}{option})"


def each(n: SizeLike, f: Model, interleaved: bool = False) -> Model:
    """`f`, with one set of parameters, on each of `n` consecutive blocks of the input.

    With `interleaved`, block `k` is instead the entries `k`, `k + n`, `k + 2n` and so on, of both
    the input and the output.
    """
    return Each(as_model(f), Size(n), bool(interleaved))


class Frozen(Wrapper):
    values: bytes  # little-endian float64

    def __post_init__(self) -> None:
        super().__post_init__()
        as_params(self._params, self.inner.param_size.dim)

    @property
    def _params(self) -> Array:
        return np.frombuffer(self.values, "<f8")

    def measure(self) -> Sizes:
        return 0, self.inner.input_size, self.inner.output_size

    @cached_property
    def placed_children(self) -> list[tuple[Model, int]]:
        return []

    def apply(self, params: Value, x: Any, mode: Mode) -> Any:
        return self.inner.apply(params.builder.lift(self._params), x, mode)

    def split_link(self) -> tuple[Model | None, Link | None]:
        body, link = self.inner.split_link()
        return body and self.with_fields(inner=body), link

    def expression(self, implied: bool) -> str:
        return f"frozen({self.inner.expression(False)}, {self._params.tolist()})"


def frozen(f: Model, params: ArrayLike | Mapping[str, ArrayLike]) -> Model:
    """`f` at the given parameters, flat or by name. The result has none of its own."""
    flat = as_model(f).pack(params) if isinstance(params, Mapping) else params
    return Frozen(f, as_params(flat, as_model(f).param_size.dim).astype("<f8").tobytes())


class WithDerivative(Wrapper):
    @cached_property
    def is_complex(self) -> bool:
        return self.inner.is_complex and self.input_size.dim == 1

    def measure(self) -> Sizes:
        params, inputs, outputs = self.inner.sizes
        return params, inputs, outputs + inputs * outputs

    def apply(self, params: Value, x: Any, mode: Mode) -> Any:
        graph = self.inner.traced(mode)
        jacobian = derivatives.jacobian(graph, [params, x], 1)
        value, *taps = call(graph, params, x)
        mode.taps += taps
        return np.concatenate([value, jacobian.ravel()])

    def takes_padding(self, passed_on: bool) -> Array:
        return np.zeros(self.input_size.dim, bool)

    def expression(self, implied: bool) -> str:
        return f"with_derivative({self.inner.expression(implied)})"


def with_derivative(f: Model) -> Model:
    """The value of `f`, and then its input Jacobian row by row, so that both can be fitted."""
    return WithDerivative(as_model(f))
