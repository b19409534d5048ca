"""A formula from any Python function, which is called on all rows at once and never traced."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from catenary.errors import DataError, SizeError
from catenary.graph.primitives import Array
from catenary.graph.tracing import per_example, shared, trace
from catenary.graph.untraced_calls import PythonCall, call_untraced, untraced_positions
from catenary.models.custom import Formula, name_of
from catenary.models.model import Model, brief
from catenary.models.parameters import Owner, Param, ParameterLayout
from catenary.models.signatures import Signature
from catenary.models.stages import stages_of, with_stages
from catenary.models.term import whole
from catenary.tensors.sizes import SizeLike


@dataclass(frozen=True, eq=False)
class _OnRows:
    """The user's function, from flat parameters and a matrix of rows to a matrix of outputs."""

    function: Callable[..., Any]
    signature: Signature
    outputs: int
    is_complex: bool

    def __call__(self, params: Array, rows: Array) -> Array:
        layout = ParameterLayout([Owner(self.signature.arrays, 0, bare=True)], len(params))
        columns = rows.T.copy()  # the function may write into it
        x = columns[0] if len(columns) == 1 else columns
        try:
            found = self.signature.call(self.function, x, layout.unpack(params))
        except (ArithmeticError, ValueError) as error:
            # Where NumPy gives NaN, `math` raises. A trial step must be able to back off.
            if isinstance(error, ValueError) and not str(error).startswith(_OUT_OF_DOMAIN):
                raise
            found = complex(np.nan, np.nan) if self.is_complex else np.nan
        return self._as_matrix(found, len(rows))

    def _as_matrix(self, found: Any, count: int) -> Array:
        name, wanted = name_of(self.function), (count, self.outputs)
        if isinstance(found, list | tuple) and self.outputs == len(found) > 1:
            found = np.broadcast_arrays(*found, np.empty(count))[:-1]  # some may be constants
        array = np.asarray(found)
        if array.dtype.kind not in "biufc":
            raise TypeError(f"{name} must return numbers, but returned {found!r:.100}.")
        if array.dtype.kind == "c" and not self.is_complex:
            raise DataError(
                f"{name} returned complex numbers. Give ct.untraced `is_complex=True`, or return "
                "`.real` or `abs` of them."
            )
        array = array[None] if array.ndim == 1 else array
        is_by_output = isinstance(found, list | tuple) or array.shape != wanted
        array = array.T if is_by_output and array.shape == wanted[::-1] else array
        if array.ndim and array.shape != wanted:
            raise SizeError(
                f"{name} was given {count} rows and returned shape {np.shape(found)}, where "
                f"{wanted} is needed. Return a value for each row; for several, give ct.untraced "
                "their number as `outputs=`."
            )
        dtype = complex if self.is_complex else float
        return np.array(np.broadcast_to(array, wanted), dtype, order="C").view(float)


_OUT_OF_DOMAIN = ("math domain", "expected a ")


def _formula(on_rows: _OnRows) -> Formula:
    arrays, size, columns = on_rows.signature[:3]
    call = PythonCall(on_rows, on_rows.outputs * (1 + on_rows.is_complex))
    inputs = shared(sum(array.size for array in arrays)), per_example(size.dim)
    graph = trace(lambda params, x: call_untraced(params, x, call), *inputs)
    return Formula(name_of(on_rows.function), graph, arrays, size, columns, on_rows.is_complex)


def untraced(
    fn: Callable[..., Any],
    params: Mapping[str, Param | ArrayLike | None] | None = None,
    inputs: SizeLike | Sequence[str] = 1,
    *,
    outputs: int = 1,
    is_complex: bool = False,
) -> Model:
    """A model from any Python function, which is called on all rows at once, as by `curve_fit`.

    `x` has shape `(rows,)` for one input, and `(inputs, rows)` for several. `params` and `inputs`
    are as for `formula`. Derivatives are numerical, and the model cannot be saved or exported.
    If it is the whole model, `fit` takes `outputs` and `is_complex` from the targets.

    >>> running = untraced(lambda t, a: a * np.cumsum(t), {"a": 2.0})
    >>> running.predict([2.0], [1.0, 2.0, 3.0])[:, 0]
    array([ 2.,  6., 12.])
    """
    signature = Signature.of(fn, name_of(fn), params, inputs)
    return _formula(_OnRows(fn, signature, whole("outputs", outputs), bool(is_complex)))


def suited_to_targets(model: Model, y: Any) -> Model:
    """A model with untraced stages, checked for fitting. A lone one gets the outputs of `y`."""
    graph = model.graph
    if any(0 in graph.ancestors(graph.nodes[k].args[1:]) for k in untraced_positions(graph)):
        raise ValueError(
            f"In {brief(model)}, an untraced function follows a stage with parameters. It may mix "
            "rows, so no derivative can pass through its input. Move that stage into the function."
        )
    (stage, _), *others = stages_of(model)
    is_lone = not others and model.output_size.dim == 1
    if not (is_lone and isinstance(stage, Formula) and stage.is_untraced):
        return model
    on_rows, shape = stage.function.results[0].attrs[0].function, np.shape(y)
    outputs, is_complex = shape[1] if len(shape) == 2 else 1, np.iscomplexobj(y)
    if outputs == 1 and not is_complex:
        return model
    suited = _formula(replace(on_rows, outputs=outputs, is_complex=is_complex))
    return with_stages(model, lambda *_: suited.with_fields(arrays=stage.arrays))
