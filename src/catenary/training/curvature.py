"""Recipes for the gradient and the curvature of one example's cost, and a pass in blocks."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from catenary.data.blocks import SplitExamples, over_slices
from catenary.engines.dask_arrays import Summary
from catenary.graph import derivatives, ops
from catenary.graph.builder import Value
from catenary.graph.primitives import Array, Graph
from catenary.graph.tracing import call, like, trace
from catenary.models.activations import exp, logistic
from catenary.models.layers import Affine
from catenary.models.model import Mode, Model
from catenary.models.plain import softmax
from catenary.models.structure import as_affine
from catenary.training.objective import Form, Objective, Recipe, gradient_and_cost, row_gradients
from catenary.training.units import Scaling, scalings_in

Row = dict[str, Any]

LINKS: dict[str, Model] = {"logistic": logistic, "softmax": softmax, "exp": exp}
_BLOCK_ENTRIES = 2**17


def _graph(function: Callable[[Value, Row], Any], first: Value, row: Row) -> Graph:
    """`function` as a graph of its own, so that it can be differentiated in `first`."""
    return trace(
        lambda x, *rest: function(x, dict(zip(row, rest, strict=True))),
        *map(like, (first, *row.values())),
    )


class _Split(NamedTuple):
    """The model up to where the cost is convex, and the link that the cost takes over."""

    form: Form
    body: Model
    link: Model | None

    @staticmethod
    def of(form: Form) -> _Split:
        body, link = form.model.split_link()
        if body is None or link is None or link != form.cost.link:
            return _Split(form, form.model, None)
        return _Split(form, body, LINKS[link])

    def outputs(self, params: Value, row: Row) -> Any:
        return ops.spread(self.form.prediction(params, row, Mode(), self.body))

    def jacobian(self, params: Value, row: Row) -> Value:
        z = self.outputs(params, row)
        if len(z) == 1:  # a plain gradient has fewer operations than a batch of one
            return ops.spread(
                derivatives.pull_back(z, ops.full(z.builder, (1,), 1), [params])[0][None]
            )
        graph = _graph(self.outputs, params, row)
        return ops.spread(derivatives.jacobian(graph, [params, *row.values()], 0))

    def cost(self, z: Value, row: Row, target: Any = None) -> Any:
        f = z if self.link is None else self.link.apply(z, z, Mode())
        terms = self.form.cost.terms(f, self.form.target(row) if target is None else target)
        return self.form.weighted(terms, row).sum()

    def gradient(self, z: Value, row: Row) -> Value:
        return call(_graph(self._gradient, z, row), z, *row.values())[0]

    def _gradient(self, z: Value, row: Row) -> Value:
        cost = self.cost(z, row, row.get("expected"))
        return derivatives.pull_back(cost, z.builder.lift(1), [z])[0]

    def curvature(self, z: Value, row: Row) -> Value:
        """The cost's Hessian in `z`, or just its diagonal if the outputs do not interact."""
        if self.form.cost.link and self.link is None:
            # Fisher scoring: the observed curvature vanishes wherever a count or a label is 0.
            row = {**row, "expected": z}
        if not self.form.cost.entrywise and len(z) > 1:
            return derivatives.jacobian(_graph(self._gradient, z, row), [z, *row.values()], 0)

        def diagonal(z: Value, row: Row) -> Value:
            ones = ops.full(z.builder, z.shape, 1)
            return derivatives.pull_back(self._gradient(z, row), ones, [z])[0]

        return call(_graph(diagonal, z, row), z, *row.values())[0]


def _total_product(a: Value, b: Value) -> Value:
    """The sum over the examples of `aᵀ b`."""
    return ops.total(ops.contract(ops.spread(a), ops.spread(b), (0, 1), (0, 2), (1, 2)))


def normal_equations(form: Form, params: Value, row: Row, height: int = 12) -> tuple[Value, ...]:
    """The sums of the cost, its gradient and its generalized Gauss-Newton matrix.

    The matrix is symmetric, so it comes as strips of rows, `height` or more each, that begin at
    the diagonal.
    """
    split = _Split.of(form)
    z = split.outputs(params, row)
    cost, dz, hessian = split.cost(z, row), split.gradient(z, row), split.curvature(z, row)
    if (stage := as_affine(split.body)) and len(z) > 1:
        return ops.total(cost), *_affine_sums(stage, form, row, dz, hessian)
    jacobian = split.jacobian(params, row)
    weighted = hessian[:, None] * jacobian if hessian.ndim == 1 else hessian @ jacobian
    gradient = _total_product(dz[:, None], jacobian).ravel()
    height = max(height, -(-len(params) // 8))
    strips = [
        _total_product(weighted[:, k : k + height], jacobian[:, k:])
        for k in range(0, len(params), height)
    ]
    return ops.total(cost), gradient, *strips


def symmetric(strips: list[Any]) -> Any:
    """The matrix, or stack of them, whose rows from the diagonal on are in these strips."""
    *earlier, corner = strips
    for strip in reversed(earlier):
        beside = strip[..., strip.shape[-2] :]
        axes = (*range(beside.ndim - 2), -1, -2)
        corner = np.concatenate([strip, np.concatenate([beside.transpose(axes), corner], -1)], -2)
    return corner


def _affine_sums(
    stage: Affine, form: Form, row: Row, dz: Value, hessian: Value
) -> tuple[Value, Value]:
    """The matrix of one affine stage is `x xᵀ ⊗ hessian`, which saves a factor of the outputs."""
    x, outputs = _affine_inputs(stage, form, row)
    hessian = hessian if hessian.ndim == 2 else hessian * np.eye(len(hessian))
    if outputs is not None:
        dz, hessian = dz * outputs.factor, hessian * outputs.factor * outputs.factor[:, None]
    width, count = len(x), len(dz)
    sums = _total_product((x[:, None] * x).reshape(1, -1), hessian.reshape(1, -1))
    matrix = ops.transpose(sums.reshape(width, width, count, count), (0, 2, 1, 3))
    return _total_product(x[None], dz[None]).ravel(), matrix.reshape(width * count, -1)


def _affine_inputs(stage: Affine, form: Form, row: Row) -> tuple[Value, Scaling | None]:
    """What the stage's parameters multiply, and the scaling of its outputs."""
    inputs, outputs = scalings_in(
        row.get("units"), stage, *(form.layout or [(0, False, False)])[0][1:]
    )
    x = row["x"] if inputs is None else (row["x"] - inputs.centre) * inputs.factor
    return ops.concatenate([x, ops.full(x.builder, (1,), 1)]) if stage.bias else x, outputs


def class_blocks(form: Form, params: Value, row: Row) -> Value:
    """For softmax regression: the summed curvature in each class's own parameters."""
    split = _Split.of(form)
    stage, z = as_affine(split.body), split.outputs(params, row)
    assert stage is not None
    (x, _), p = _affine_inputs(stage, form, row), softmax.apply(z, z, Mode())
    shares = form.target(row) if len(row["y"]) > 1 else ops.full(z.builder, (1,), 1)
    doubt = p * (1 - p) * form.weighted(shares, row).sum()
    sums = _total_product(doubt[None], (x[:, None] * x).reshape(1, -1))
    return sums.reshape(len(z), len(x), len(x))


def exact_hessian(form: Form, params: Value, row: Row) -> tuple[Value, ...]:
    """As `normal_equations`, with the model's own second derivatives in the matrix."""
    graph = _graph(functools.partial(row_gradients, form), params, row)
    hessian = ops.spread(derivatives.jacobian(graph, [params, *row.values()], 0))
    return *gradient_and_cost(form, params, row)[::-1], ops.total(hessian)


def gradient_products(form: Form, params: Value, row: Row) -> tuple[Value, ...]:
    """The sum of each example's gradient times itself, along the columns of `row["inverse"]`.

    With `row["mean_leverage"]`, each is first enlarged by its leverage, which a fit takes from its
    own rows' residuals. That is the HC4 of Cribari-Neto (2004). A row that the fit follows
    anywhere has no residual to go by, so the sum of such rows' curvatures comes second.
    """
    split = _Split.of(form)
    z = split.outputs(params, row)
    jacobian = split.jacobian(params, row) @ row["inverse"].reshape(len(params), -1)
    dz, hessian = split.gradient(z, row), split.curvature(z, row)
    lone = []
    if "mean_leverage" in row:
        weighted = hessian[:, None] * jacobian if hessian.ndim == 1 else hessian @ jacobian
        leverage = np.clip((weighted * jacobian).sum(axis=1), 0, 0.95)
        dz = dz * (1 - leverage) ** (np.clip(leverage / row["mean_leverage"], 1, 4) / -2)
        lone = [_total_product((leverage == 0.95)[:, None] * weighted, jacobian)]
    gradient = dz[None] @ jacobian
    return _total_product(gradient, gradient), *lone


def pearson_sums(form: Form, params: Value, row: Row) -> Value:
    """For counts and shares: the sum of the squared residuals over their variances, and that of
    the variances' reciprocals. Weights are trials if there is a `row["trials"]`, their mean.
    """
    f, y = form.prediction(params, row, Mode()), form.target(row)
    weights = row.get("weights", 1) * ops.full(params.builder, y.shape, 1)
    trials = weights * row["trials"] if "trials" in row else weights > 0
    variance = f * (1 - f) if form.cost.link == "logistic" else f
    terms = np.stack([trials * (f - y) ** 2 / variance, np.minimum(1 / (trials * variance), 1e3)])
    counted = (row["y"] == row["y"]) & (weights > 0) & (variance > 0)
    return ops.total(ops.spread(ops.select(counted, terms, 0).sum(axis=1)))


def curvature_moments(form: Form, params: Value, row: Row) -> Value:
    """The sums of the size of each example's curvature, of its square, of its product with the
    cost, and of the squared gradient that such a product should match.
    """
    split = _Split.of(form)
    z = split.outputs(params, row)
    size, dz = abs(split.curvature(z, row)).sum(), split.gradient(z, row)
    terms = [size, size * size, size * abs(split.cost(z, row)), (dz * dz).sum()]
    return ops.total(ops.spread(z.builder.lift(terms)))


def sensitivities(objective: Objective, params: Array) -> Array:
    """The root mean square of the outputs' derivative in each parameter."""
    (squares,) = replace(objective, calls=1).run(squared_derivatives, params)
    return np.sqrt(squares / len(objective.examples))


def squared_derivatives(form: Form, params: Value, row: Row) -> Value:
    jacobian = jacobian_rows(form, params, row)
    return ops.total((jacobian * jacobian).sum(axis=0))


def jacobian_rows(form: Form, params: Value, row: Row) -> Value:
    """The Jacobian, times the roots of the weights if each output has a target."""
    return _whitened(form, _Split.of(form).jacobian(params, row), row)


def weighted_outputs(form: Form, params: Value, row: Row) -> Value:
    """The outputs whose Jacobian that is."""
    return _whitened(form, _Split.of(form).outputs(params, row)[:, None], row).ravel()


def _whitened(form: Form, rows: Value, row: Row) -> Value:
    weighted = form.missing or "weights" in row or "target_weights" in row
    if not weighted or len(rows) != len(row["y"]):
        return rows
    weights = form.weighted(ops.full(rows.builder, (len(rows),), 1), row)
    return ops.spread(ops.zero_safe_multiply(np.sqrt(weights)[:, None], rows))


def residuals(form: Form, params: Value, row: Row) -> tuple[Value, Value]:
    """Each target's weight, which is 0 where it is missing, and its residual."""
    errors = ops.spread(form.prediction(params, row, Mode()) - form.target(row))
    return ops.spread(form.weighted(ops.full(params.builder, errors.shape, 1), row)), errors


def whitened_rows(form: Form, params: Value, row: Row) -> Value:
    """For squared error: the Jacobian and, last, the residuals, times the roots of the weights."""
    errors = residuals(form, params, row)[1]
    both = ops.concatenate([_Split.of(form).jacobian(params, row), errors[:, None]], axis=1)
    return _whitened(form, both, row)


def along_axes(form: Form, params: Value, row: Row) -> tuple[Any, Any]:
    """That Jacobian along the columns of `row["inverse"]`, and those residuals."""
    both = whitened_rows(form, params, row)
    return both[:, :-1] @ row["inverse"].reshape(len(params), -1), both[:, -1]


def output_sums(form: Form, params: Value, row: Row) -> tuple[Value, Value]:
    """The sums of the products of those residuals, and of each output's leverage."""
    directions, errors = along_axes(form, params, row)
    return ops.total(errors[:, None] * errors), ops.total((directions**2).sum(axis=1))


def summarize_rows(
    objective: Objective,
    recipe: Recipe,
    params: Array,
    summarize: Callable[..., Summary],
    merge: Callable[[Summary, Summary], Summary],
) -> Summary:
    """Summarize a recipe's per-row outputs a block at a time, and merge the summaries."""
    if isinstance(objective.examples, SplitExamples):
        return objective.over_workers(
            lambda block, _: summarize_rows(block, recipe, params, summarize, merge), merge
        )
    count, rows = len(objective.examples), objective.examples.rows
    size = max(_BLOCK_ENTRIES // len(params), 4 * len(params))
    size = max(1, size // objective.model.output_size.dim)
    if count <= size:
        return summarize(*objective.run(recipe, params))

    def block(these: slice) -> Summary:
        which = np.arange(these.start, these.stop) if rows is None else rows[these]
        return summarize(*objective.run(recipe, params, which))

    return over_slices(count, block, merge, size)
