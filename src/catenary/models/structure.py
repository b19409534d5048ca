"""What kind of model this is. The default trainer, the damping and the error bars depend on it."""

from __future__ import annotations

import functools

import numpy as np

from catenary.engines.arrays.evaluator import Context, evaluate
from catenary.engines.inputs import FLOAT64
from catenary.graph import control
from catenary.graph.primitives import Graph, Node
from catenary.models.combinators import Chain
from catenary.models.costs import Cost, TracedCost
from catenary.models.custom import Formula
from catenary.models.layers import Affine
from catenary.models.model import Model
from catenary.models.plain import Identity
from catenary.models.stages import stages_of
from catenary.models.wrappers import Named

_PARTIAL = {
    "sqrt",
    "power",
    "log",
    "log2",
    "log10",
    "log1p",
    "arcsin",
    "arccos",
    "arccosh",
    "arctanh",
}
_OPAQUE = {"loop", "solve", "untraced", "custom"}


def as_affine(model: Model | None) -> Affine | None:
    """The affine stage that `model` is, apart from names and identities."""
    if isinstance(model, Named):
        return as_affine(model.inner)
    if isinstance(model, Chain):
        parts = [part for part in model.parts if not isinstance(part, Identity)]
        return as_affine(parts[0]) if len(parts) == 1 else None
    return model if isinstance(model, Affine) else None


class Structure:
    """`body` is the model without its `link`, and `affine` is that if it is one affine stage."""

    def __init__(self, model: Model) -> None:
        body, self.link = model.split_link()
        self.body, self.affine = body or model, as_affine(body)
        stages = [stage for stage, _ in stages_of(model) if stage.param_size.dim]
        others = [stage for stage in stages if not isinstance(stage, Formula)]
        narrow = all(as_affine(x) and x.output_size.dim <= model.output_size.dim for x in others)
        self.is_formula = not others
        # Formulas with at most one affine stage, such as a baseline or a gain.
        self.has_formula = narrow and len(others) < min(2, len(stages))
        self.has_formula &= not any(isinstance(x, Formula) and x.has_layers for x in stages)

    @functools.cached_property
    def tolerance(self) -> float:
        """The relative error of its solvers of differential equations, or 0 if it has none."""
        return max((getattr(x, "tolerance", 0.0) for x in self.body.leaves()), default=0.0)

    @functools.cached_property
    def is_equation(self) -> bool:
        """Whether it is one differential equation, without a network."""
        return isinstance(self.body, Formula) and self.has_formula and bool(self.tolerance)

    @functools.cached_property
    def is_untraced(self) -> bool:
        """Whether it calls a Python function, which takes one series and one set of parameters."""
        return any(isinstance(x, Formula) and x.is_untraced for x in self.body.leaves())

    @functools.cached_property
    def is_linear(self) -> bool:
        """Whether the body is linear in its parameters. A polynomial is."""
        return self.body.graph.interpret(_degree, [1, 0])[0] < 2

    @property
    def is_network(self) -> bool:
        """Whether only the predictions matter, and single parameters mean nothing."""
        return not self.has_formula and not self.is_linear

    def is_curve(self, cost: Cost) -> bool:
        """Whether the parameters mean something, and the cost may have several minima."""
        return not self.is_network and not (self.is_linear and self.link in (None, cost.link))


structure_of = functools.lru_cache(maxsize=128)(Structure)


def _degree(node: Node, *given: int) -> int:
    """A node's degree as a polynomial in the parameters. 2 or more means nonlinear."""
    match node.primitive.linear:
        case "all":
            return max(given)
        case "each":
            return sum(given)
        case "first":
            return given[0] + 2 * given[1]
    return max(2 * given[0], *given[1:]) if node.op == "select" else 2 * any(given)


@functools.lru_cache(maxsize=128)
def is_of_residuals(cost: Cost) -> bool:
    """Whether the cost depends on a prediction and its target only through their difference."""
    if not isinstance(cost, TracedCost):
        return cost.of_residuals
    outputs, targets = (node.size for node in cost.graph.inputs)
    if outputs != targets:
        return False
    # These sums are exact, so such a cost gives the very same numbers after the shift.
    sizes = 2.0 ** np.arange(-60, 40, 4)[:, None]
    f, y, shift = np.random.default_rng(0).integers(1, 2**12, (3, len(sizes), outputs)) * sizes
    context = Context(np, FLOAT64, len(f))
    before, after = (evaluate(cost.graph, [f + x, y + x], context)[0] for x in (0, shift))
    varies = len(np.unique(before[np.isfinite(before)])) > 1
    return varies and np.allclose(before, after, rtol=1e-12, atol=0, equal_nan=True)


@functools.lru_cache(maxsize=128)
def has_edges(model: Model, cost: Cost) -> bool:
    """Whether the least change in the parameters might leave the model's domain, or the cost's."""
    if not (cost.of_residuals or (cost.link and cost.link == structure_of(model).link)):
        return True
    moving = control.reached(model.graph, [0])
    return any(
        node.op in _OPAQUE or (node.op in _PARTIAL and node.args[0] in moving)
        for node in model.graph.nodes
    )


@functools.lru_cache(maxsize=128)
def has_kinks(model: Model, cost: Cost) -> bool:
    """Whether the cost's gradient may jump. Huber's does not, though it is made of pieces."""
    graphs = [model.graph, *([cost.graph] if isinstance(cost, TracedCost) else [])]
    smooth = cost.curved or cost.partly_curved
    return not smooth or any(_has_kinks(graph, [0]) for graph in graphs)


def _has_kinks(graph: Graph, sources: list[int]) -> bool:
    """Whether a kink moves with the inputs `sources`. A branch on the data alone is no kink.

    Nor is one in a conditional loop, which is assumed to converge to a smooth result.
    """
    moving = control.reached(graph, sources)
    for node in graph.nodes:
        deciding = node.args[:1] if node.op == "select" else node.args
        if node.primitive.kinked and not moving.isdisjoint(deciding):
            return True
        if node.op == "loop" and not node.attrs[0].conditional:
            inputs, _ = control.reached_in(node.attrs[0], [x in moving for x in node.args])
            if _has_kinks(node.attrs[0].body, [k for k, x in enumerate(inputs) if x]):
                return True
    return False
