import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from random_models import random_inputs, random_model, random_params
from scipy.special import expit

import catenary as ct
from catenary.engines.arrays.evaluator import Context, evaluate
from catenary.graph import ops
from catenary.graph.batching import call_batched
from catenary.graph.derivatives import total_gradient
from catenary.graph.tracing import per_example, shared, trace
from catenary.models.model import Mode

ORDERS = list(itertools.permutations(range(3)))
FAR = np.array([-800.0, -40, 0, 40, 800])
SOFTPLUS, LOGISTIC = np.logaddexp(0, FAR), expit(FAR)


def run(graph, *arguments):
    return evaluate(graph, arguments, Context(np, np.float64, len(arguments[-1])))[0]


def value_and_slope(model, x):
    return model.predict([], x, engine="numpy"), model.jacobian([], x, engine="numpy")


@pytest.mark.parametrize(
    ("function", "values", "slopes"),
    [
        (lambda x: np.log(np.exp(x)), FAR, np.ones(5)),
        (lambda x: np.log(1 + np.exp(x)), SOFTPLUS, LOGISTIC),
        (lambda x: np.log(np.exp(x) + 1), SOFTPLUS, LOGISTIC),
        (lambda x: np.log1p(np.exp(x)), SOFTPLUS, LOGISTIC),
        (lambda x: -np.log(expit(-x)), SOFTPLUS, LOGISTIC),
        (lambda x: -np.log(1 - expit(x)), SOFTPLUS, LOGISTIC),
        (lambda x: -np.log1p(-expit(x)), SOFTPLUS, LOGISTIC),
        (lambda x: -np.log(1 / (1 + np.exp(x))), SOFTPLUS, LOGISTIC),
        (lambda x: -np.log(1 - expit(x)[::-1])[::-1], SOFTPLUS, LOGISTIC),
        (lambda x: [-np.log(1 - p) for p in expit(x)], SOFTPLUS, LOGISTIC),
        (lambda x: -np.log(1 - np.hstack([expit(x[:2]), expit(x[2:])])), SOFTPLUS, LOGISTIC),
        (lambda x: 1 / (1 + np.exp(-x)), LOGISTIC, LOGISTIC * (1 - LOGISTIC)),
        (lambda x: np.exp(x) / (np.exp(x) + 1), LOGISTIC, LOGISTIC * (1 - LOGISTIC)),
    ],
)
def test_textbook_formulas_are_stable(function, values, slopes):
    found, jacobian = value_and_slope(ct.formula(function, inputs=5), FAR)
    assert_allclose(found, values, 1e-14)
    assert_allclose(jacobian, np.diag(slopes), 1e-14)


def test_the_logarithm_of_a_softmax_is_stable():
    found, jacobian = value_and_slope(ct.softmax(3) >> ct.pointwise(np.log), [-900, 900, 0])
    assert_array_equal(found, [-1800, 0, -900])
    assert_array_equal(jacobian, np.eye(3) - [0, 1, 0])


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.where(x > 0, np.sqrt(x), 0),
        lambda x: np.where(x > 0, np.exp(np.log(x) / 2), 0),
        lambda x: np.where(x > 0, np.sqrt(x[0] * x[0] / x[0]) * np.ones(2) @ [0.5, 0.5], 0),
    ],
)
def test_the_unselected_side_spreads_no_nan(function):
    model = ct.formula(lambda x: function(x[None]))
    assert_allclose(model.jacobian([], [-1, 0, 4], engine="numpy").ravel(), [0, 0, 0.25])


STEPS = [
    *(np.exp, np.log, np.log1p, np.negative, expit, np.transpose),
    lambda a: 1 - a,
    lambda a: 2 - a,
    lambda a: 1 + a,
    lambda a: np.exp(a) + 1,
    lambda a: np.exp(a) + 2,
    lambda a: 0 + a,
    lambda a: 0 - a,
    lambda a: -1 * a,
    lambda a: 1 / a,
    lambda a: a[::-1],
    lambda a: a[:1],
    lambda a: a[:, 1:] if a.shape[1] > 1 else a,
    lambda a: a.reshape(1, -1),
    lambda a: np.ones_like(a) * a,
    lambda a: np.zeros_like(a) + a[:1],
    lambda a: np.broadcast_to(a[:1], a.shape),
    lambda a: np.vstack([a, a[:0], expit(a)]),
    lambda a: np.hstack([expit(a), expit(-a)]),
    lambda a: a.T @ a,
    lambda a: a + -a[0],
    lambda a: np.exp(a) / (1 + np.exp(a[0])),
    lambda a: np.exp(a) / np.exp(a).sum(axis=0),
    lambda a: ops.zero_safe_multiply(a, 0) + ops.zero_safe_multiply(2, a),
]


def test_rewrites_keep_the_values_of_random_expressions():
    compared = 0
    for seed in range(600):
        rng = np.random.default_rng(seed)
        steps = [STEPS[k] for k in rng.integers(len(STEPS), size=4)]

        def function(a, steps=steps):
            for step in steps:
                a = step(a)
            return a + np.log(a) if len(a) % 2 else np.log(a)

        x = rng.uniform(0.1, 0.9, (3, 2, 3))
        written, rewritten = (
            run(trace(function, per_example(2, 3), rewrite=flag), x) for flag in (False, True)
        )
        assert written.shape == rewritten.shape
        sound = abs(written) < 15  # beyond, the written form has lost digits
        assert_allclose(rewritten[sound], written[sound], 1e-8, 1e-8, err_msg=f"seed {seed}")
        compared += sound.any()
    assert compared > 300


@pytest.mark.parametrize("seed", range(20))
def test_rewrites_keep_the_values_of_random_models(seed):
    model, rng = random_model(seed), np.random.default_rng(seed)
    arguments = random_params(model, rng), random_inputs(model, rng, 3)
    written = run(model.traced(Mode(), rewrite=False), *arguments)
    assert_allclose(run(model.graph, *arguments), written, 1e-12, 1e-13)


def gradient_graph(model):
    return trace(
        lambda params, x: total_gradient((model.apply(params, x, Mode()) ** 2).sum(), params),
        shared(model.param_size.dim),
        per_example(model.input_size.dim),
    )


@pytest.mark.parametrize(
    "model",
    [
        ct.mlp(50, [60], 40),
        ct.embedding(1000, 8) >> ct.dense(1),
        ct.each(3, ct.affine(50, 60)),
        ct.residual(ct.layer_norm(50) >> ct.dense(50)),
    ],
    ids=repr,
)
def test_nothing_of_parameter_size_is_built_for_each_example(model):
    assert max(node.size for node in gradient_graph(model).nodes if node.varying) <= 180


def test_a_gradient_costs_a_few_evaluations_at_any_depth():
    def entries(graph):
        return sum(node.size for node in graph.nodes)

    for depth in (5, 50, 300):
        model = ct.mlp(4, [4] * depth, 1, ct.tanh)
        gradient = gradient_graph(model)
        assert len(gradient.nodes) < 3 * len(model.graph.nodes)
        assert entries(gradient) < 3 * entries(model.graph)


@pytest.mark.parametrize("first", ORDERS)
def test_transpositions_merge_with_each_other_and_with_products(first):
    x = np.random.default_rng(0).normal(size=(1, 3, 3, 3))
    turned = x[0].transpose(first)
    for second in ORDERS:
        graph = trace(lambda a, k=second: a.transpose(first).transpose(k), per_example(3, 3, 3))
        assert_array_equal(run(graph, x)[0], turned.transpose(second))
    graph = trace(lambda a: a.transpose(first) @ a[0], per_example(3, 3, 3))
    assert_allclose(run(graph, x)[0], turned @ x[0, 0], 1e-12)


def test_entries_that_tie_for_the_maximum_share_its_slope():
    assert_array_equal(value_and_slope(ct.formula(np.max, inputs=3), [2, 1, 2])[1], [[0.5, 0, 0.5]])


def test_a_bad_index_does_not_reach_the_next_table_of_a_batch():
    look_up = trace(ops.take, per_example(3), per_example())
    graph = trace(
        lambda *both: call_batched(look_up, [], both)[0], per_example(4, 3), per_example(4)
    )
    found = run(graph, np.arange(12.0).reshape(1, 4, 3), np.array([[3.0, -1, 2, 0]]))
    assert_array_equal(found, [[np.nan, np.nan, 8, 9]])


def test_slices_that_overlap_in_any_way_add_their_slopes():
    spans = list(itertools.combinations(range(5), 2))
    for first, second in itertools.product(spans, repeat=2):

        def total(x, first=first, second=second):
            return x[slice(*first)].sum() + 2 * x[slice(*second)].sum()

        slopes = value_and_slope(ct.formula(total, inputs=4), np.ones(4))[1]
        assert_array_equal(slopes, [[total(x) for x in np.eye(4)]])
