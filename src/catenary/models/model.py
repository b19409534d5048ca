"""`Model`: what every stage and every combination of stages is."""

from __future__ import annotations

import itertools
import math
import numbers
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar, Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from catenary.engines.choice import Engine
from catenary.engines.inference import Predictor, Wrt
from catenary.engines.inputs import Signal
from catenary.errors import SizeError
from catenary.graph import ops
from catenary.graph.builder import Value
from catenary.graph.primitives import MAX_ENTRIES, Array, Graph, Shape
from catenary.graph.tracing import per_example, shared, trace
from catenary.models.parameters import Owner, ParameterArray, ParameterLayout
from catenary.models.term import Term
from catenary.tensors.sizes import Size, SizeLike, shape_of

MAX_STAGES = 20_000
MAX_NESTING = 50

Link: TypeAlias = Literal["logistic", "softmax", "exp"]
Sizes: TypeAlias = tuple[SizeLike, ...]  # of the parameters, the input and the output


class Mode:
    """How a model is being traced: whether for training, and which random streams are unused.

    A stage may add values to `taps`, which become further outputs of the model's graph. With
    `padded`, a step with NaN is padding. With `carry`, the input is one step of a sequence.
    """

    def __init__(
        self, training: bool = False, padded: bool = False, carry: Carry | None = None
    ) -> None:
        self.training, self.padded, self.carry = training, padded, carry
        self.fitting = False  # whether the derivatives in fixed parameters may be left out
        self.streams = itertools.count()
        self.taps: list[Value] = []

    def of_one_step(self) -> Mode:
        """For a model that is applied to each step of a sequence, and never sees the padding."""
        inner = Mode(self.training)
        inner.streams = self.streams
        return inner


class Carry:
    """The state of a model that runs one step at a time. Each stage takes a slice of it."""

    def __init__(self, state: Value, steps: int) -> None:
        self.state, self.steps, self.initial = state, steps, list[float]()
        self.following: list[Value] = []

    def take(self, initial: Sequence[float], x: Value, shape: Shape) -> Value:
        """The next slice, for a stage whose input `x` is one step of a signal of `shape`.

        Its first value is `initial`. The stage must append its next value to `following`.
        """
        if (self.steps, len(x)) != (shape[0], math.prod(shape[1:])):
            raise SizeError(f"A signal of shape {shape} does not come in the input's steps.")
        self.initial += initial
        return ops.cut(self.state, len(self.initial) - len(initial), len(self.initial))


class Model(Term):
    """A map from parameters and one example's input to its output, with static sizes.

    A model is immutable and holds no trainable values. An *open* one, such as `tanh` or
    `dense(16)`, does not know its input size yet: call it with a size, compose it after a model,
    or fit it to data.

    Python binds `*`, then `+` and `-`, then `>>`, then `&`, then `|`.
    """

    __array_ufunc__: ClassVar[None] = None  # so that `np.float64(2) * model` comes to `__rmul__`

    # What a kind of stage defines.

    # Whether its parameters can absorb any scale of each input, and of each output.
    scales_inputs: ClassVar[bool] = False
    scales_outputs: ClassVar[bool] = False
    # Whether it reads a product size as the shape of a signal, with the channels last.
    is_signal: ClassVar[bool] = False

    @property
    def is_open(self) -> bool:
        """Whether the input size is still unknown."""
        return any(part.is_open for part in self.children)

    def close(self, size: Size) -> Model:
        raise NotImplementedError

    def measure(self) -> Sizes:
        """The sizes of the parameters, the input and the output."""
        raise NotImplementedError

    def apply(self, params: Value, x: Any, mode: Mode) -> Any:
        """The mathematics, in NumPy, for one example's flat vectors."""
        raise NotImplementedError

    def expression(self, implied: bool) -> str:
        """The expression. If the input size is `implied` by what comes before, it is left out."""
        raise NotImplementedError

    @property
    def parameter_arrays(self) -> tuple[ParameterArray, ...]:
        """An atom's own parameters."""
        return ()

    @property
    def children(self) -> tuple[Model, ...]:
        """A combinator's operands, from the input to the output."""
        return ()

    @cached_property
    def placed_children(self) -> list[tuple[Model, int]]:
        """The operands whose parameters are this model's too, and where those begin."""
        counts = [part.param_size.dim for part in self.children]
        return list(zip(self.children, itertools.accumulate(counts, initial=0), strict=False))

    def owners(self) -> list[Owner]:
        if self.parameter_arrays:
            return [Owner(self.parameter_arrays, 0)]
        return [
            owner._replace(offset=owner.offset + offset)
            for part, offset in self.placed_children
            for owner in part.owners()
        ]

    def initial_params(self, rng: np.random.Generator, gain: float | None) -> Array:
        """Random parameters. `gain` is that of the activation that follows, if one does."""
        start = np.empty(self.param_size.dim)
        for part, offset in self.placed_children:
            start[offset : offset + part.param_size.dim] = part.initial_params(rng, gain)
        return start

    @property
    def shift(self) -> ParameterArray | None:
        """The array that can absorb a shift of the data, as a bias does: by default the last."""
        return self.parameter_arrays[-1] if self.parameter_arrays else None

    @property
    def gain(self) -> float | None:
        """For an activation, the factor on the weights before it that keeps the signal's size."""
        return None

    def roughly(self) -> Model:
        """A stage that is quicker and less exact, for the search for starts."""
        return self

    def split_link(self) -> tuple[Model | None, Link | None]:
        """The model without a last logistic, softmax or exp, and which that was.

        The first is None for a link that stands alone.
        """
        return self, None

    @cached_property
    def is_complex(self) -> bool:
        """Whether the outputs are the real and imaginary parts of complex numbers, in turn."""
        return any(part.is_complex for part in self.children)

    @property
    def input_names(self) -> tuple[str, ...]:
        """The columns that its formulas take from a frame or a dict, if they name any."""
        return next((part.input_names for part in self.children), ())

    @property
    def columns(self) -> tuple[int, int]:
        """How many inputs and outputs have units of their own. A signal's channels do."""
        return self.input_size.dim, self.output_size.dim

    @property
    def fan_in(self) -> int:
        """How many inputs one output depends on."""
        return self.input_size.dim

    def weighed(self, x: Any) -> Any:
        """The inputs that its weight matrix multiplies, along the last axis."""
        return x

    def apply_scaled(self, params: Value, x: Any, mode: Mode, scale: Callable[[Any], Any]) -> Any:
        """`apply`, with the `weighed` inputs passed through `scale` first."""
        return self.apply(params, scale(x), mode)

    def takes_padding(self, passed_on: bool) -> Array:
        """Which inputs may be NaN, as padding. `passed_on` says whether the outputs may be."""
        return np.zeros(self.input_size.dim, bool)

    # Sizes and parameters.

    def __post_init__(self) -> None:
        if self._extent[0] > MAX_STAGES or self._extent[1] > MAX_NESTING:
            raise SizeError(
                f"A model has at most {MAX_STAGES:,} stages, in combinators nested at most "
                f"{MAX_NESTING} deep. Use `each` for a repeated part, or a smaller model."
            )

    @cached_property
    def _extent(self) -> tuple[int, int]:
        """How many stages there are, and how deep they nest."""
        counts, depths = zip((0, 0), *[part._extent for part in self.children], strict=True)
        return sum(counts) or 1, max(depths) + 1

    @cached_property
    def sizes(self) -> tuple[Size, ...]:
        if self.is_open:
            raise SizeError(
                f"{brief(self)} does not know its input size yet. Call it with a size, compose it "
                "after a model, or fit it to data."
            )
        sizes = tuple(map(Size, self.measure()))
        if max(size.dim for size in sizes) > MAX_ENTRIES:
            raise SizeError(
                f"{brief(self)} is past the limit of {MAX_ENTRIES:,} parameters, inputs or "
                "outputs. Use narrower stages."
            )
        return sizes

    @property
    def param_size(self) -> Size:
        """The size of the parameters. In `f >> g`, those of `g` come first."""
        return self.sizes[0]

    @property
    def input_size(self) -> Size:
        """The size of one example's input."""
        return self.sizes[1]

    @property
    def output_size(self) -> Size:
        """The size of one example's output."""
        return self.sizes[2]

    @cached_property
    def signal_stages(self) -> tuple[Model, ...]:
        """The outermost stages that read their input as a sequence or an image."""
        return (self,) if self.is_signal else sum((x.signal_stages for x in self.children), ())

    @cached_property
    def input_shape(self) -> Shape:
        """The shape of one input, with the channels last, or `()` if it is just a vector."""
        return self.signal_shape(self.input_size)

    @cached_property
    def output_shape(self) -> Shape:
        """The shape of one output, which `predict` gives flat, or `()` if it is just a vector."""
        return self.signal_shape(self.output_size)

    def signal_shape(self, size: Size) -> Shape:
        is_signal = size.operator == "*" and any(size in x.sizes[1:] for x in self.signal_stages)
        return shape_of(size) if is_signal else ()

    @cached_property
    def padding_columns(self) -> Array | None:
        """The inputs in which NaN is a sequence's padding, if there are any."""
        found = self.takes_padding(True) if self.signal_stages else None
        return found if found is not None and found.any() else None

    @cached_property
    def param_layout(self) -> ParameterLayout:
        count = self.param_size.dim
        return ParameterLayout(self.owners() if count else [], count)

    @property
    def penalized(self) -> list[int]:
        """The sorted flat positions that `regularize` and weight decay act on."""
        positions: list[int] = np.flatnonzero(self.param_layout.penalized).tolist()
        return positions

    def init(self, seed: int | np.random.Generator | None = 0) -> Array:
        """A good random start, as a flat vector. A formula starts where it was told to."""
        return self.initial_params(np.random.default_rng(seed), None)

    def unpack(self, params: ArrayLike) -> dict[str, Any]:
        """A flat vector as arrays in their natural shapes, by name.

        The names are a formula's own, or "0.weight", "0.bias" and so on, where the stages that
        have parameters are numbered from the input to the output.
        """
        return self.param_layout.unpack(params)

    def pack(self, values: Mapping[str, ArrayLike]) -> Array:
        """The inverse of `unpack`."""
        return self.param_layout.pack(values)

    # Values and Jacobians.

    def traced(self, mode: Mode, rewrite: bool = True) -> Graph:
        """The graph from the flat parameters and one input to the output."""

        def outputs(params: Value, x: Value) -> tuple[Value, ...]:
            earlier, mode.taps = mode.taps, []
            found = self.apply(params, x, mode), *mode.taps
            mode.taps = earlier
            return tuple(map(ops.spread, found))

        inputs = shared(self.param_size.dim), per_example(self.input_size.dim)
        return trace(outputs, *inputs, rewrite=rewrite)

    @cached_property
    def graph(self) -> Graph:
        return self.traced(Mode(padded=self.padding_columns is not None))

    @cached_property
    def predictor(self) -> Predictor:
        if self.padding_columns is None:
            return Predictor(self.graph, Signal(self.input_shape))
        padding = self.padding_columns.tobytes()
        return Predictor(self.graph, Signal(self.input_shape, padding), self.traced(Mode()))

    def predict(
        self, params: Any, x: Any, *, engine: Engine = "auto", threads: int | None = None
    ) -> Any:
        """The output: `(B,)` for one example `(A,)`, and `(n, B)` for rows `(n, A)`.

        When `A` is 1, a scalar is one example and a 1-D array is rows. The precision is that of
        `params`, or of `x` if there are none. A complex formula gives complex numbers.
        """
        x = x if type(x) is np.ndarray and x.dtype.names is None else self._by_name(x)
        out = self.predictor.value(params, x, engine, threads)
        return as_complex(out) if self.is_complex else out

    def real_outputs(self, params: Any, x: Any, *, engine: Engine = "auto") -> Any:
        """As `predict`, with the real and imaginary parts of a complex output in two columns."""
        return self.predictor.value(params, x, engine, None)

    def _by_name(self, x: Any) -> Any:
        if not (names := self.input_names):
            return x
        from catenary.data.named_inputs import read_inputs

        return read_inputs(x, names)

    def jacobian(
        self,
        params: Any,
        x: Any,
        wrt: Wrt = "input",
        *,
        engine: Engine = "auto",
        threads: int | None = None,
    ) -> Any:
        """The exact derivatives of the outputs: `(B, A)` for one example, and `(n, B, A)` for rows.

        `wrt="params"` gives `P` columns, and `wrt="all"` gives those and then the input's.
        """
        return self.predictor.jacobian(wrt)(params, self._by_name(x), engine, threads)

    # The algebra.

    def __call__(self, size: SizeLike) -> Model:
        """This stage, closed on an input of `size`."""
        if not isinstance(size, Size | numbers.Number) or isinstance(size, float):
            raise TypeError(
                "Calling a stage gives it an input size, which is a whole number. To compute an "
                "output, write model.predict(params, x); to compose stages, write f >> g."
            )
        if self.is_open:
            return self.close(Size(size))
        if not Size(size).joins(self.input_size):
            raise SizeError(f"{brief(self)} takes an input of size {self.input_size}, not {size}.")
        return self

    def __rshift__(self, other: Model) -> Model:
        return _combined("chain", self, other)

    def __or__(self, other: Model) -> Model:
        return _combined("parallel", self, other)

    def __and__(self, other: Model) -> Model:
        return _combined("branch", self, other)

    def __add__(self, other: Model) -> Model:
        return _combined("add", self, other)

    def __sub__(self, other: Model) -> Model:
        return _combined("subtract", self, other)

    def __mul__(self, factor: Model | float) -> Model:
        return _combined("multiply", self, factor)

    __rmul__ = __mul__

    def __neg__(self) -> Model:
        return self * -1

    def named(self, name: str) -> Model:
        """The same model, whose parameters go by `name` in place of their number."""
        return _combined("named", self, name)

    def with_params(self, described: Mapping[str, Any] | None = None, /, **named: Any) -> Model:
        """The same model, with some of its formulas' parameters described anew.

        Each gets a start or a `Param`, in place of its old start and bounds. A name with a dot,
        such as "left.center", goes in a dict. Without its prefix, it means each of that name.
        """
        return _combined("with_params", self, {**(described or {}), **named})

    def leaves(self) -> Iterator[Model]:
        """The atoms, from the input to the output."""
        if not self.children:
            yield self
        for part in self.children:
            yield from part.leaves()

    def __repr__(self) -> str:
        return self.expression(False)

    def summary(self) -> str:
        """A table of the stages, with their sizes and parameter counts."""
        from catenary.display.model_summary import summary

        return summary(self)

    def _repr_svg_(self) -> str | None:
        from catenary.display.diagram import diagram

        return diagram(self)


def _combined(combinator: str, *operands: object) -> Model:
    """Combinators are models too, so they are imported only now."""
    from catenary.models import combinators

    model: Model = getattr(combinators, combinator)(*operands)
    return model


def as_complex(parts: Any) -> Any:
    """From real and imaginary parts that take turns along the last axis."""
    if isinstance(parts, np.ndarray):
        return np.ascontiguousarray(parts).view(np.result_type(parts, 1j))
    return parts[..., 0::2] + 1j * parts[..., 1::2]


def brief(model: Model) -> str:
    """The model's expression, cut to a length that suits a message."""
    text = repr(model)
    return text if len(text) <= 160 else f"{text[:75]} ... {text[-75:]}"


def as_model(thing: object) -> Model:
    if isinstance(thing, Model):
        return thing
    remedy = "Models are built from stages, such as ct.dense(16), ct.tanh and ct.constant(1.0)."
    if callable(thing):
        remedy = (
            "Wrap a function in ct.pointwise or ct.formula, and call dense(n) or dropout(p) first."
        )
    raise TypeError(f"Expected a model, but got {thing!r:.100}. {remedy}")


def size_text(size: Size) -> str:
    return str(size.dim) if size.is_number else repr(size)
