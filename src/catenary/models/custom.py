"""Stages from users' own NumPy code. It is traced, and only its graph is kept."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from catenary.errors import SizeError, TraceError
from catenary.graph import ops
from catenary.graph.batching import call_batched
from catenary.graph.builder import Value
from catenary.graph.primitives import Array, Graph
from catenary.graph.tracing import call, has_signature, per_example, shared, trace_user_code
from catenary.graph.untraced_calls import call_untraced
from catenary.graph.user_calls import outputs_of, result_of
from catenary.models.atom import Atom
from catenary.models.model import Mode, Model
from catenary.models.parameters import Owner, Param, ParameterArray, split
from catenary.models.signatures import Signature
from catenary.tensors.sizes import Size, SizeLike


def name_of(function: Callable[..., Any]) -> str:
    if not callable(function) or isinstance(function, Model):
        raise TypeError(f"Expected a function written with NumPy, but got {function!r}.")
    return str(getattr(function, "__name__", type(function).__name__))


class Pointwise(Atom):
    name: str
    function: Graph

    is_entrywise: ClassVar[bool] = True

    def __post_init__(self) -> None:
        self._require(has_signature(self.function, [per_example()], rank=0))

    def apply(self, params: Value, x: Any, mode: Mode) -> Any:
        (y,) = call_batched(self.function, [], [x])
        return ops.select(x == x, y, x) if mode.padded else y

    @property
    def gain(self) -> float:
        return 1

    def open_expression(self) -> str:
        return f"pointwise({self.name})"


def pointwise(fn: Callable[[Any], Any], derivative: Callable[[Any], Any] | None = None) -> Model:
    """An open stage that applies `fn`, NumPy code for one number, to each entry.

    The derivative is worked out from `fn`, unless `derivative` gives it as a function of the same
    number. `check_gradient` tells whether such a derivative is right.

    >>> mish = pointwise(lambda x: x * np.tanh(np.log1p(np.exp(x))))
    >>> mish(2).predict([], [[0.0, 1.0], [2.0, 800.0]]).round(3).tolist()
    [[0.0, 0.865], [1.944, 800.0]]
    """

    def entry(x: Value) -> Value:
        results = [result_of(f, x, {}) for f in (fn, derivative) if f is not None]
        if any(result.size != 1 for result in results):
            raise SizeError("A pointwise function gives one number. For several, use ct.formula.")
        value, *given = (result.reshape(()) for result in results)
        return ops.entrywise("custom", x, value, *given) if given else value

    return Pointwise(None, name_of(fn), trace_user_code(entry, per_example()))


class Formula(Model):
    name: str
    function: Graph
    arrays: tuple[ParameterArray, ...]
    inputs: Size
    input_names: tuple[str, ...] = ()
    is_complex: bool = False

    def __post_init__(self) -> None:
        inputs = [shared(sum(x.size for x in self.arrays)), per_example(self.inputs.dim)]
        self._require(
            has_signature(self.function, inputs, rank=1)
            and all(array.has_valid_start for array in self.arrays)
            and len({array.name for array in self.arrays}) == len(self.arrays)
            and len(set(self.input_names)) == len(self.input_names) in (0, self.inputs.dim)
            and not (self.is_complex and self.function.results[0].size % 2)
        )

    @property
    def is_untraced(self) -> bool:
        return self.function.results[0].op == "untraced"

    @property
    def has_layers(self) -> bool:
        """Whether a network is among its terms."""
        return False

    def measure(self) -> tuple[SizeLike, SizeLike, SizeLike]:
        sizes = [functools.reduce(operator.mul, map(Size, x.shape or (1,))) for x in self.arrays]
        return (
            functools.reduce(operator.add, sizes or [Size(0)]),
            self.inputs,
            self.function.results[0].size,
        )

    def owners(self) -> list[Owner]:
        return [Owner(self.arrays, 0, bare=True)] if self.arrays else []

    def apply(self, params: Value, x: Any, mode: Mode) -> Any:
        if not self.is_untraced:
            return call(self.function, params, x)[0]
        ends = ((a.start, a.start) if a.fixed else (a.low, a.high) for a in self.arrays)
        limits = tuple(pair for low, high in ends for pair in zip(low, high, strict=True))
        return call_untraced(params, x, self.function.results[0].attrs[0]._replace(limits=limits))

    def initial_params(self, rng: np.random.Generator, gain: float | None) -> Array:
        return self.init()

    def init(self, seed: int | np.random.Generator | None = 0) -> Array:
        """The start that it was given. It needs no generator, which is slow to import and make."""
        return np.array([number for array in self.arrays for number in array.start], float)

    def expression(self, implied: bool) -> str:
        names = ", ".join([self.name, *(array.name for array in self.arrays)])
        return f"{'untraced' if self.is_untraced else 'formula'}({names})"


def formula(
    fn: Callable[..., Any],
    params: Mapping[str, Param | ArrayLike | None] | None = None,
    inputs: SizeLike | Sequence[str] = 1,
) -> Model:
    """A model from `fn(x, **params)`, ordinary NumPy code for one example.

    `x` is a scalar when `inputs` is 1, and otherwise has shape `(inputs,)`. If `inputs` lists the
    names of columns, each is an argument of its own. `fn` returns a scalar, a vector or a list, of
    real or complex numbers.

    The parameters are its other arguments that have no default, and any that
    `params` names. That gives a start, a number or an array, or a `Param` with bounds. They are
    stored in the order of `params` if it names them all, and otherwise in that of the arguments.

    >>> decay = formula(lambda t, a, k: a * np.exp(-k * t), {"a": 2.0, "k": Param(0.0, low=0)})
    >>> decay.predict(decay.init(), [0.0, 1.0])
    array([[2.],
           [2.]])
    """
    name, complex_results = name_of(fn), []
    arrays, size, columns, *_ = signature = Signature.of(fn, name, params, inputs)

    def example(flat: Value, x: Value) -> Value:
        values = {a.name: value for a, value in zip(arrays, split(flat, arrays), strict=True)}
        found, is_complex = outputs_of(fn, x[0] if size.dim == 1 else x, values, signature.call)
        complex_results.append(is_complex)
        return found.ravel()

    count = sum(array.size for array in arrays)
    try:
        graph = trace_user_code(example, shared(count), per_example(size.dim))
    except SizeError as error:
        raise SizeError(
            f"In {name}: {error} An array with an entry for each row must be a column of X."
        ) from error
    except TraceError as error:
        error.args = (f"{error} Or use ct.untraced.",)
        raise
    return Formula(name, graph, arrays, size, columns, any(complex_results))
