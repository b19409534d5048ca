"""The operators that combine models. Each keeps its operands in one flat tuple."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from catenary.errors import SizeError
from catenary.graph import complex_functions, ops
from catenary.graph.builder import Value
from catenary.graph.primitives import Array, Shape
from catenary.models.activations import relu
from catenary.models.atom import Atom
from catenary.models.layers import affine, dense
from catenary.models.model import Link, Mode, Model, Sizes, as_model, brief
from catenary.models.parameters import Param, ParameterArray
from catenary.models.plain import Identity, identity
from catenary.models.stages import stages_of, with_stages
from catenary.models.term import real
from catenary.models.wrappers import Each, Frozen, Named, Residual
from catenary.tensors.sizes import Size, SizeLike


def _sum(sizes: Iterable[Size]) -> Size:
    return functools.reduce(operator.add, sizes)


class Combination(Model):
    parts: tuple[Model, ...]
    symbol: ClassVar[str]

    @property
    def is_open(self) -> bool:
        return self.parts[0].is_open

    @property
    def children(self) -> tuple[Model, ...]:
        return self.parts

    def _with_params(self, params: Value) -> list[tuple[Model, Value]]:
        return [
            (part, ops.cut(params, at, at + part.param_size.dim))
            for part, at in self.placed_children
        ]

    def _operand_text(self, part: Model, implied: bool) -> str:
        text = part.expression(implied)
        return f"({text})" if isinstance(part, Combination) else text


class Chain(Combination):
    symbol: ClassVar[str] = ">>"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require(len(self.parts) > 1)
        for a, b in itertools.pairwise(self.parts):
            if not (a.is_open or a.sizes[2] is b.sizes[1] or a.output_size.joins(b.input_size)):
                raise _mismatch(a, b)

    @cached_property
    def is_complex(self) -> bool:
        return next((x.is_complex for x in self.parts[::-1] if not isinstance(x, Identity)), False)

    def close(self, size: Size) -> Model:
        return chain(self.parts[0](size), *self.parts[1:])

    def measure(self) -> Sizes:
        sizes = (part.param_size for part in self.parts)
        params = functools.reduce(lambda earlier, later: later + earlier, sizes)
        return params, self.parts[0].input_size, self.parts[-1].output_size

    @cached_property
    def placed_children(self) -> list[tuple[Model, int]]:
        ends = itertools.accumulate(part.param_size.dim for part in self.parts)
        offsets = (self.param_size.dim - end for end in ends)
        return list(zip(self.parts, offsets, strict=True))

    def apply(self, params: Value, x: Any, mode: Mode) -> Any:
        for part, own in self._with_params(params):
            x = part.apply(own, x, mode)
        return x

    @cached_property
    def output_shape(self) -> Shape:
        last = _last_shaping(self.parts)
        if self.signal_stages and isinstance(last, Each) and not last.interleaved:
            return last.count.dim, last.inner.output_size.dim
        return self.signal_shape(self.output_size)

    def takes_padding(self, passed_on: bool) -> Array:
        for part in self.parts[:0:-1]:
            passed_on = bool(part.takes_padding(passed_on).all())
        return self.parts[0].takes_padding(passed_on)

    def initial_params(self, rng: np.random.Generator, gain: float | None) -> Array:
        gains = [part.gain for part in self.parts[1:]] + [gain]
        starts = [x.initial_params(rng, after) for x, after in zip(self.parts, gains, strict=True)]
        return np.concatenate(starts[::-1])

    def split_link(self) -> tuple[Model | None, Link | None]:
        k = max((k for k, x in enumerate(self.parts) if not isinstance(x, Identity)), default=0)
        last, link = self.parts[k].split_link()
        body = [*self.parts[:k], *filter(None, [last])]
        return (chain(*body) if body else None, link) if link else (self, None)

    def expression(self, implied: bool) -> str:
        known = [implied and not isinstance(self.parts[0], Identity)] + [
            not a.is_open and not b.is_open and a.output_size == b.input_size
            for a, b in itertools.pairwise(self.parts)
        ]
        return " >> ".join(map(self._operand_text, self.parts, known))


def chain(*models: Model) -> Model:
    """`f >> g >> ...`: each model on the output of the one before. Later parameters come first.

    >>> chain(affine(4, 16), relu, dense(1))
    affine(4, 16) >> relu >> dense(1)
    """
    parts: list[Model] = []
    for model in map(as_model, models):
        if len(parts) == 1 and parts[0] == identity:  # else it would leave a closed model open
            parts = []
        if parts and not parts[-1].is_open:
            size, bridge = parts[-1].output_size, _between_each_and_signal(parts, model)
            size = bridge[-1].output_size if len(bridge) > 1 else size
            model = model(size) if model.is_open else model
            parts += bridge
        parts += model.parts if isinstance(model, Chain) else [model]
    return Chain(tuple(parts)) if len(parts) > 1 else parts[0] if parts else identity


def _between_each_and_signal(parts: list[Model], following: Model) -> list[Model]:
    """Identities that turn blocks into steps, or steps into blocks. No entry moves.

    The size of `each` is `block * count`, whereas that of a sequence is `steps * channels`.
    """
    size, first = parts[-1].output_size, following
    if size.operator != "*":
        return []
    while first.children and not (first.is_signal or isinstance(first, Each)):
        first = next((x for x in first.children if not _is_entrywise(x)), first.children[0])
    last = _last_shaping(parts)
    if isinstance(last, Each) and first.is_signal and size == last.output_size:
        return [identity(size.dim), identity(size.operands[1] * size.operands[0])]
    return [identity(size.dim)] if isinstance(first, Each) and last.signal_shape(size) else []


def _last_shaping(parts: Sequence[Model]) -> Model:
    """The stage that gives a chain's output its size."""
    last = next((x for x in reversed(parts) if not _is_entrywise(x)), parts[0])
    if isinstance(last, Chain | Named | Frozen | Residual):
        return _last_shaping(last.children)
    return last


def _is_entrywise(model: Model) -> bool:
    return isinstance(model, Atom) and model.is_entrywise


def _mismatch(left: Model, right: Model) -> SizeError:
    given, wanted = left.output_size, right.input_size
    remedy = "Change one of them, or let dense(n) take its input size from the stage before."
    if given.dim == wanted.dim:
        remedy = f"Put identity({given.dim}) between them to keep the entries' order."
        if given.equivalent(wanted):
            remedy = f"Put rearrange({given!r}, {wanted!r}) between them to match the entries up."
    return SizeError(
        f"{brief(left)} gives size {given}, but {brief(right)} takes size {wanted}. {remedy}"
    )


class Parallel(Combination):
    symbol: ClassVar[str] = "|"

    @cached_property
    def is_complex(self) -> bool:
        return all(part.is_complex for part in self.parts)

    @property
    def input_names(self) -> tuple[str, ...]:
        names = tuple(name for part in self.parts for name in part.input_names)
        return names if len(set(names)) == self.input_size.dim else ()

    def __post_init__(self) -> None:
        super().__post_init__()
        for part in self.parts:
            if part.is_open:
                raise SizeError(
                    f"`|` cannot tell how much of the input is for {brief(part)}. Call that with "
                    "its input size, as in tanh(3) | identity(2)."
                )

    def measure(self) -> Sizes:
        params, inputs, outputs = zip(*(part.sizes for part in self.parts), strict=True)
        return _sum(params), _sum(inputs), _sum(outputs)

    def apply(self, params: Value, x: Any, mode: Mode) -> Any:
        outputs, start = [], 0
        for part, own in self._with_params(params):
            outputs.append(part.apply(own, ops.cut(x, start, start + part.input_size.dim), mode))
            start += part.input_size.dim
        return ops.concatenate(outputs)

    def takes_padding(self, passed_on: bool) -> Array:
        return np.concatenate([part.takes_padding(passed_on) for part in self.parts])

    def expression(self, implied: bool) -> str:
        return " | ".join(self._operand_text(part, False) for part in self.parts)


def _spliced(kind: type[Combination], models: Sequence[Model]) -> tuple[Model, ...]:
    """The operands of `(a op b) op c`. Brackets on the right stay, as they do in the sizes."""
    if not models:
        raise ValueError(f"`{kind.symbol}` needs at least one model.")
    first, *rest = map(as_model, models)
    return (*first.parts, *rest) if type(first) is kind else (first, *rest)


def parallel(*models: Model) -> Model:
    """`f | g | ...`: each model on its own part of the input. They must know their input sizes."""
    parts = _spliced(Parallel, models)
    return Parallel(parts) if len(parts) > 1 else parts[0]


class SharedInput(Combination):
    """Operands that all read the whole input."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require(len({None if x.is_open else x.input_size.dim for x in self.parts}) == 1)
        if len(names := {x.input_names for x in self.parts} - {()}) > 1:
            raise SizeError(
                f"The parts share one input, but name its columns {sorted(map(list, names))}. List "
                "the same `inputs=` for each."
            )

    @property
    def input_names(self) -> tuple[str, ...]:
        return max(part.input_names for part in self.parts)

    def close(self, size: Size) -> Model:
        return self.with_fields(parts=tuple(part(size) for part in self.parts))

    def takes_padding(self, passed_on: bool) -> Array:
        return np.asarray(np.all([part.takes_padding(passed_on) for part in self.parts], axis=0))

    def _operand_texts(self, implied: bool) -> list[str]:
        same = self.is_open or all(part.input_size == self.input_size for part in self.parts)
        return [self._operand_text(part, implied and same) for part in self.parts]

    def expression(self, implied: bool) -> str:
        return f" {self.symbol} ".join(self._operand_texts(implied))


def _on_one_input(parts: tuple[Model, ...]) -> tuple[Model, ...]:
    known = next((part for part in parts if not part.is_open), None)
    if known is None:
        return parts
    for part in parts:
        if not part.is_open and not known.input_size.joins(part.input_size):
            raise SizeError(
                f"{brief(known)} takes size {known.input_size}, but {brief(part)} takes size "
                f"{part.input_size}. They must share one input; use `|` to give each its own."
            )
    return tuple(part(known.input_size) if part.is_open else part for part in parts)


class Branch(SharedInput):
    symbol: ClassVar[str] = "&"

    @cached_property
    def is_complex(self) -> bool:
        return all(part.is_complex for part in self.parts)

    def measure(self) -> Sizes:
        params, inputs, outputs = zip(*(part.sizes for part in self.parts), strict=True)
        return _sum(params), inputs[0], _sum(outputs)

    def apply(self, params: Value, x: Any, mode: Mode) -> Any:
        outputs = [part.apply(own, x, mode) for part, own in self._with_params(params)]
        return ops.concatenate(outputs)


def branch(*models: Model) -> Model:
    """`f & g & ...`: all models on one input, with their outputs side by side."""
    parts = _on_one_input(_spliced(Branch, models))
    return Branch(parts) if len(parts) > 1 else parts[0]


class Entrywise(SharedInput):
    """Operands whose outputs are combined entry by entry."""

    def __post_init__(self) -> None:
        super().__post_init__()
        first, sign = self._leader, self.symbol
        for part in () if self.is_open else self.parts:
            if not (first.output_size.joins(part.output_size) or self._lacks_imaginary(part)):
                verb, done = ("add to", "added") if sign == "+" else ("multiply", "multiplied")
                raise SizeError(
                    f"{brief(first)} gives size {first.output_size}, but {brief(part)} gives size "
                    f"{part.output_size}, so they cannot be {done}. Python binds `{sign}` "
                    f"before `>>`: write (f >> g) {sign} h to {verb} a chain."
                )

    def measure(self) -> Sizes:
        return _sum(part.param_size for part in self.parts), *self._leader.sizes[1:]

    @cached_property
    def _leader(self) -> Model:
        """The operand that gives the output its size: a complex one, if there is any."""
        return next((part for part in self.parts if part.is_complex), self.parts[0])

    def _lacks_imaginary(self, part: Model) -> bool:
        is_real = self.is_complex and not part.is_complex
        return is_real and 2 * part.output_size.dim == self._leader.output_size.dim

    def _outputs(self, params: Value, x: Any, mode: Mode) -> Iterator[Any]:
        for part, own in self._with_params(params):
            y = part.apply(own, x, mode)
            yield np.stack([y, np.zeros_like(y)], -1).ravel() if self._lacks_imaginary(part) else y


class Product(Entrywise):
    symbol: ClassVar[str] = "*"

    def apply(self, params: Value, x: Any, mode: Mode) -> Any:
        factors = self._outputs(params, x, mode)
        if not self.is_complex:
            return functools.reduce(operator.mul, factors)
        pairs = (complex_functions.Parts(*x.reshape(-1, 2).T) for x in factors)
        return np.stack(functools.reduce(complex_functions.multiply, pairs), axis=-1).ravel()


class Sum(Entrywise):
    subtracted: tuple[bool, ...]  # for each operand after the first
    symbol: ClassVar[str] = "+"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require(len(self.parts) == len(self.subtracted) + 1)

    def apply(self, params: Value, x: Any, mode: Mode) -> Any:
        total, *terms = self._outputs(params, x, mode)
        for term, subtracted in zip(terms, self.subtracted, strict=True):
            total = total - term if subtracted else total + term
        return total

    def expression(self, implied: bool) -> str:
        text, *terms = self._operand_texts(implied)
        for k, (term, subtracted) in enumerate(zip(terms, self.subtracted, strict=True)):
            text = f"({text})" if k and subtracted != self.subtracted[k - 1] else text
            text += f" {'+-'[subtracted]} {term}"
        return text


def add(f: Model, g: Model, subtracted: bool = False) -> Model:
    signs = (*f.subtracted, subtracted) if isinstance(f, Sum) else (subtracted,)
    return Sum(_on_one_input(_spliced(Sum, [f, g])), signs)


def subtract(f: Model, g: Model) -> Model:
    return add(f, g, subtracted=True)


class Scaled(SharedInput):
    factor: float
    symbol: ClassVar[str] = "*"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require(len(self.parts) == 1)
        vars(self).update(factor=real("The factor on a model", self.factor))

    def measure(self) -> Sizes:
        return self.parts[0].measure()

    def apply(self, params: Value, x: Any, mode: Mode) -> Any:
        return self.factor * self.parts[0].apply(params, x, mode)

    def expression(self, implied: bool) -> str:
        return f"{self.factor} * {self._operand_text(self.parts[0], implied)}"


def multiply(f: Model, factor: Model | float) -> Model:
    if isinstance(factor, Model):
        return Product(_on_one_input(_spliced(Product, [f, factor])))
    return Scaled((f,), factor)


def with_params(model: Model, described: Mapping[str, Any]) -> Model:
    """A name may leave out its prefix, as `center` for `left.center`, and then means all such."""
    arrays, chosen = model.param_layout.arrays, {}
    for name, given in sorted(described.items(), key=lambda item: item[0].count(".")):
        found = [x for key, x in arrays.items() if name == key or key.endswith(f".{name}")]
        if not found:
            raise ValueError(f"The model has no {name!r}. Use its names: {list(arrays)}.")
        for array, positions in found:
            if not array.start and array.size:
                raise ValueError(f"{name!r} is a layer's. Only a formula's can be described anew.")
            param = given if isinstance(given, Param) else Param(given)
            new = ParameterArray.of(array.name, replace(param, shape=array.shape))
            if new.shape != array.shape:
                raise SizeError(f"{name!r} must have shape {array.shape}, not {new.shape}.")
            chosen[positions.start, array.name] = new

    def swap(number: int, stage: Any) -> Any:
        if not (owners := stage.owners()) or not hasattr(stage, "arrays"):
            return stage
        own = owners[0].arrays
        starts = itertools.accumulate((x.size for x in own), initial=stages_of(model)[number][1])
        pairs = zip(starts, own, strict=False)
        return stage.with_fields(arrays=tuple(chosen.get((at, x.name), x) for at, x in pairs))

    return with_stages(model, swap)


def named(f: Model, name: str) -> Model:
    return Named(f, name)


def mlp(
    inputs: SizeLike,
    hidden: SizeLike | Iterable[SizeLike],
    outputs: SizeLike,
    activation: Model = relu,
) -> Model:
    """Affine stages through the `hidden` widths, with `activation` between them.

    >>> mlp(8, [16, 16], 1)
    affine(8, 16) >> relu >> dense(16) >> relu >> dense(1)
    """
    first, *rest = [*(hidden if isinstance(hidden, Iterable) else [hidden]), outputs]
    return chain(affine(inputs, first), *(x for width in rest for x in (activation, dense(width))))
