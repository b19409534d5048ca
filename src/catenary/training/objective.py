"""A cost of one model on one set of examples, as a function of the parameters alone."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from catenary.data.blocks import SplitExamples, count_missing, in_precision, over_parts
from catenary.data.checking import (
    check_outputs,
    checked_inputs,
    checked_targets,
    checked_weights,
)
from catenary.data.complex_targets import target_parts, weight_parts
from catenary.data.examples import Examples
from catenary.data.labels import text_classes
from catenary.data.pairing import headers_of, paired
from catenary.data.row_arrays import check_cost_arrays
from catenary.engines.choice import Engine, prepare
from catenary.engines.dask_arrays import Summary
from catenary.engines.inference import EXPECTED_CALLS
from catenary.engines.inputs import as_params, has_nan
from catenary.engines.kernel import Kernel
from catenary.errors import SizeError
from catenary.graph import ops
from catenary.graph.builder import Value
from catenary.graph.derivatives import pull_back, total_gradient
from catenary.graph.primitives import Array, Graph
from catenary.graph.tracing import Input, trace
from catenary.models.costs import Cost, as_cost
from catenary.models.model import Mode, Model, as_model
from catenary.models.parameters import Limits
from catenary.models.structure import Structure, structure_of
from catenary.training.units import ScaledStages, Units, rescaled


class Form(NamedTuple):
    """All that decides an objective's graphs. `inputs` names the arguments after the parameters."""

    model: Model
    cost: Cost
    inputs: tuple[tuple[str, Input], ...]
    missing: bool
    layout: ScaledStages
    padded: bool = False

    def prediction(
        self, params: Value, row: dict[str, Any], mode: Mode, body: Model | None = None
    ) -> Any:
        """The output for one row, of the model or of `body`, the model without its link."""
        mode.padded, mode.fitting = self.padded, True
        return rescaled(body or self.model, self.layout)(params, row.get("units"), row["x"], mode)

    def target(self, row: dict[str, Any]) -> Any:
        """The row's targets, with 0 for missing ones."""
        y = row["y"]
        return ops.select(y == y, y, 0) if self.missing else y

    def weighted(self, terms: Any, row: dict[str, Any]) -> Any:
        """Terms for each target, times their weights, with 0 for missing targets."""
        factors = [row[name] for name in ("weights", "target_weights") if name in row]
        if any(len(x) not in (1, len(terms)) for x in factors) or (
            self.missing and len(row["y"]) not in (1, len(terms))
        ):
            raise SizeError(
                f"{self.cost} gives {len(terms)} number(s) for {len(row['y'])} targets, so single "
                "targets cannot be weighted or missing. Return one cost per target, unsummed."
            )
        for factor in factors:
            terms = ops.zero_safe_multiply(factor, terms)
        return ops.select(row["y"] == row["y"], terms, 0) if self.missing else terms

    def row_cost(self, params: Value, row: dict[str, Any], mode: Mode) -> Any:
        terms = self.cost.terms(self.prediction(params, row, mode), self.target(row))
        return self.weighted(terms, row).sum()


Recipe = Callable[[Form, Value, dict[str, Any]], Any]


@functools.lru_cache(maxsize=128)
def graph_of(form: Form, recipe: Recipe, rewrite: bool = True) -> Graph:
    """Trace `recipe(form, params, row)`."""
    names, inputs = zip(*form.inputs, strict=True)
    return trace(
        lambda params, *rest: recipe(form, params, dict(zip(names, rest, strict=True))),
        Input((form.model.param_size.dim,)),
        *inputs,
        rewrite=rewrite,
    )


def row_costs(form: Form, params: Value, row: dict[str, Any]) -> Value:
    return ops.spread(form.row_cost(params, row, Mode()))


def row_gradients(form: Form, params: Value, row: dict[str, Any]) -> Value:
    cost = form.row_cost(params, row, Mode())
    return ops.spread(pull_back(cost, cost.builder.lift(1), [params])[0])


def total_cost(form: Form, params: Value, row: dict[str, Any]) -> Value:
    return ops.total(form.row_cost(params, row, Mode()))


def gradient_and_cost(
    form: Form, params: Value, row: dict[str, Any], training: bool = False
) -> Any:
    cost = form.row_cost(params, row, Mode(training))
    return total_gradient(cost, params), ops.total(cost)


def training_step(form: Form, params: Value, row: dict[str, Any]) -> Any:
    return gradient_and_cost(form, params, row, training=True)


@dataclass(frozen=True)
class Objective:
    """The mean cost plus the penalty, divided by `units.cost`, in the coordinates of `units`.

    `cost` has no penalty of its own; `strength` is that. `target_weights` multiply each column's
    terms. Kernels expect to be called about `calls` times.
    """

    model: Model
    cost: Cost
    strength: float
    examples: Examples
    dtype: np.dtype[Any]
    units: Units = field(default_factory=Units)
    target_weights: Array | None = None
    engine: Engine = "auto"
    threads: int | None = None
    calls: int = 1
    whole_mean_weight: float | None = None  # where `examples` are one block of many
    extras: dict[str, Array] = field(default_factory=dict)  # vectors that a recipe reads by name

    def changed(self, **changes: Any) -> Objective:
        """As `dataclasses.replace`, in a fifth of the time. What is cached is left behind."""
        other, own = object.__new__(Objective), vars(self)
        vars(other).update({name: own[name] for name in self.__dataclass_fields__}, **changes)
        return other

    @cached_property
    def structure(self) -> Structure:
        return structure_of(self.model)

    @property
    def limits(self) -> Limits | None:
        return self.model.param_layout.limits

    @cached_property
    def arguments(self) -> dict[str, Any]:
        """What a graph takes after the parameters. The weights average 1."""
        examples, named = self.examples, dict[str, Any]()
        if examples.weights is not None:
            named["weights"] = examples.weights / self._mean_weight
        if self.target_weights is not None or self.units.cost != 1:
            given = np.ones(1) if self.target_weights is None else self.target_weights
            named["target_weights"] = given / self.units.cost
        if self.units.stages:
            named["units"] = self.units.flat
        named |= self.extras
        converted = {name: x.astype(self.dtype) for name, x in named.items()}
        return {"x": examples.X, "y": in_precision(examples.Y, self.dtype), **converted}

    @cached_property
    def _mean_weight(self) -> float:
        if self.whole_mean_weight is not None or self.examples.weights is None:
            return self.whole_mean_weight or 1.0
        weights = self.examples.counted(self.examples.weights)
        return float(weights.sum()) / weights.size

    def over_workers(
        self,
        summarize: Callable[[Objective, int], Summary],
        merge: Callable[[Summary, Summary], Summary],
    ) -> Summary:
        """Merge `summarize(objective, first_row)` for each Dask block, or for all rows."""
        if not isinstance(self.examples, SplitExamples):
            return summarize(self, 0)
        blank = replace(
            self,
            examples=Examples(None, np.empty((0, 0))),
            threads=self.threads or 1,  # Dask runs blocks side by side
            calls=self.calls * self.examples.X.numblocks[0],
            whole_mean_weight=self._mean_weight,
        )
        return over_parts(
            self.examples,
            lambda part, start: summarize(replace(blank, examples=part), start),
            merge,
        )

    @cached_property
    def padded(self) -> bool:
        """Whether any sequence may be padded. The graphs are faster if none is."""
        if self.model.padding_columns is None:
            return False
        return isinstance(self.examples, SplitExamples) or has_nan(self.examples.X)

    @cached_property
    def form(self) -> Form:
        inputs = [(name, Input(x.shape[-1:], x.ndim == 2)) for name, x in self.arguments.items()]
        missing = bool(count_missing(self.examples))
        return Form(self.model, self.cost, tuple(inputs), missing, self.units.layout, self.padded)

    @cached_property
    def penalty(self) -> Array | None:
        """The penalty is half the sum of these times the squared parameters."""
        count = np.count_nonzero(self.model.param_layout.penalized) if self.strength else 0
        if not count:
            return None
        factors: Array = self.units.weight_factors(self.model) ** 2
        return factors * (2 * self.strength / count / self.units.cost)

    def penalty_at(self, params: Array) -> float:
        if self.penalty is None:
            return 0.0
        with np.errstate(over="ignore", invalid="ignore"):
            return float((self.penalty * params * params).sum()) / 2

    def _kernel(self, recipe: Recipe) -> Kernel:
        graph, rows = graph_of(self.form, recipe), len(self.examples)
        return prepare(
            graph,
            self.dtype,
            rows,
            calls=self.calls,
            engine=self.engine,
            threads=self.threads,
            inputs=self.examples.X,
        )

    @cached_property
    def _functions(self) -> dict[Recipe, Callable[[Array], list[Array]]]:
        return {}

    def run(self, recipe: Recipe, params: Array, rows: Array | None = None) -> Sequence[Array]:
        """The outputs of a recipe's graph on `rows`, or else on all the rows that count."""
        if isinstance(self.examples, SplitExamples):
            assert rows is None
            return self.over_workers(lambda block, _: block._sums(recipe, params), _added)
        if rows is not None:
            return self._kernel(recipe)([params, *self.arguments.values()], rows)
        if recipe not in self._functions:
            data = list(self.arguments.values())
            self._functions[recipe] = self._kernel(recipe).of_params(data, self.examples.rows)
        return self._functions[recipe](params)

    def _sums(self, recipe: Recipe, params: Array) -> Sequence[Array]:
        by_row = any(node.varying for node in graph_of(self.form, recipe).results)
        assert not by_row, "Summarize each block's rows where they are, with `over_workers`."
        return self.run(recipe, params)

    def value(self, params: Array) -> float:
        return float(self.run(total_cost, params)[0]) / len(self.examples) + self.penalty_at(params)

    def value_and_gradient(self, params: Array) -> tuple[float, Array]:
        gradient, cost = (x / len(self.examples) for x in self.run(gradient_and_cost, params))
        if self.penalty is not None:
            gradient += self.penalty * params
        return float(cost) + self.penalty_at(params), gradient


def _added(first: Sequence[Array], second: Sequence[Array]) -> Sequence[Array]:
    return [a + b for a, b in zip(first, second, strict=True)]


def objective_at(
    cost: Cost, model: Model, params: Any, X: Any, y: Any, weights: Any, engine: Engine
) -> tuple[Objective, Array]:
    """The objective for a cost's `value` and `gradient`, and the checked parameters."""
    flat = as_params(params, as_model(model).param_size.dim)
    base, strength = as_cost(cost).split_penalty()
    headers = headers_of(X, y, weights)._replace(inputs=model.input_names or None)
    X, y, weights, _ = paired(headers, X, y, weights, load=True)
    rows, outputs = checked_inputs(model, X, flat.dtype), model.output_size.dim
    y, weights = target_parts(model, y), weight_parts(model, weights, rows.shape[0])
    Y = checked_targets(base, outputs, y, rows.shape[0], flat.dtype, text_classes(base, outputs, y))
    examples = Examples(rows, Y, None if weights is None else checked_weights(weights, Y))
    check_outputs(base, model, flat, rows)
    bound = base.bound_to(outputs, Y.shape[1])
    check_cost_arrays(bound, len(Y))
    return Objective(
        model, bound, strength, examples, flat.dtype, engine=engine, calls=EXPECTED_CALLS
    ), flat
