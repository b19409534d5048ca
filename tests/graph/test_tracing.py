import math

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import catenary as ct
from catenary.checks import dual_interpreter
from catenary.engines.arrays import evaluator
from catenary.graph import batching, builder, derivative_rules
from catenary.graph.primitives import ENTRYWISE, PRIMITIVES, TOTALS


def assigns(x):
    x[0] = 1
    return x


def fills(x):
    out = np.zeros(3)
    out[0] = x[0]
    return out


def accumulates(x):
    out = np.zeros(3)
    out += x
    return out


@pytest.mark.parametrize(
    ("function", "advice"),
    [
        (lambda x: x if x[0] > 0 else -x, "np.where"),
        (lambda x: max(x[0], 0), "np.maximum"),
        (lambda x: math.exp(x[0]), "np.exp for math.exp"),
        (lambda x: round(x[0]), "not a Python number"),
        (lambda x: np.vectorize(abs)(x), "leave out np.asarray and np.vectorize"),
        (np.sort, "`sort` cannot be traced, so write it with arithmetic"),
        (lambda x: x.argmax(), "`argmax` cannot be traced"),
        (np.add.reduce, "`add.reduce` cannot be traced"),
        (lambda x: np.sum(x, initial=1), "'initial'"),
        (lambda x: x[x > 0], r"np.where\(mask, x, 0\)"),
        (lambda x: np.where(x > 0), "both branches"),
        (lambda x: x.astype(bool), "comparison"),
        (lambda x: x.ravel("F"), "Only C order"),
        (lambda x: x ^ 2, r"write `\*\*`"),
        (lambda x: x[0] ^ x[1], r"write `\*\*`"),
        (lambda x: x[:, 0], "sees one example"),
        (lambda x: x[0][0], "`inputs=`"),
        (lambda x: x * np.array("a"), "real numbers"),
        (lambda x: None, "`return`"),
        (assigns, "np.where, np.stack"),
        (fills, "return a list"),
        (accumulates, "`a = a \\+ b`"),
    ],
)
def test_what_cannot_be_traced_says_what_to_write(function, advice):
    with pytest.raises(ct.TraceError, match=advice):
        ct.formula(function, inputs=3)


@pytest.mark.parametrize(
    "function",
    [lambda x: x + x[:2], lambda x: x @ np.ones(2), lambda x: x[0] @ x, lambda x: [x, x[0]]],
)
def test_shapes_that_do_not_fit(function):
    with pytest.raises(ct.SizeError):
        ct.formula(function, inputs=3)


def test_a_value_cannot_leak_into_another_function():
    kept = []
    ct.pointwise(lambda x: kept.append(x) or x)
    with pytest.raises(ct.TraceError, match="Pass it as an argument"):
        ct.pointwise(lambda x: x + kept[0])


def test_augmented_assignment_means_what_it_does_in_numpy():
    def function(x):
        alias, copy, first, mask = x, x.flatten(), x[0], x > 1
        before = first
        alias *= 2
        copy += 1
        first += 10
        mask &= x < 5
        return np.hstack([x, copy, first, before, mask])

    found = ct.formula(function, inputs=3).predict([], [1, 2, 3], engine="numpy")
    assert_array_equal(found, function(np.array([1.0, 2, 3])))


def test_an_endless_loop_is_refused(monkeypatch):
    def endless(x):
        while True:
            x = np.sin(x)

    monkeypatch.setattr(builder, "MAX_NODES", 1000)
    with pytest.raises(ct.SizeError, match="more than 1,000 operations"):
        ct.pointwise(endless)


def test_each_interpreter_covers_every_primitive():
    computed = set(PRIMITIVES) - {"input"}
    of_one_example = computed - {"constant", *TOTALS}
    assert evaluator.RULES.keys() == computed
    assert batching.RULES.keys() | {"loop"} == of_one_example
    apart = {"slice", "concatenate", "loop"}
    assert derivative_rules.RULES.keys() | apart == {*of_one_example, *TOTALS}
    assert all(len(derivative_rules.RULES[op]) == count for op, count in ENTRYWISE.items())
    on_duals = {op for op in ENTRYWISE if op in dual_interpreter._ON_DUALS or hasattr(ct.Dual, op)}
    assert dual_interpreter.RULES.keys() | on_duals == of_one_example - {
        "random",
        "solve",
        "untraced",
    }


def test_adding_comparisons_means_what_it_does_in_numpy():
    def steps(x):
        return np.stack([(x > 0) + (x > 1), (x > 0).astype(float) + (x > 1)])

    x = np.array([-1, 0.5, 2])
    np.testing.assert_array_equal(ct.formula(steps).predict([], x), steps(x).T)


VIEWS = [
    lambda x: x[:2],
    lambda x: x.reshape(3, 1),
    lambda x: x.ravel(),
    lambda x: x[None][0],
    np.flip,
]


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("changed", [0, 1])
def test_a_change_through_shared_memory_is_refused(view, changed):
    def function(x, read):
        both = [x, view(x)]
        both[changed] += 1
        return both[read]

    with pytest.raises(ct.TraceError, match="a = a \\+ b"):
        ct.formula(lambda x: function(x, 1 - changed), inputs=3)
    found = ct.formula(lambda x: function(x, changed), inputs=3).predict([], [1, 2, 3])
    assert_array_equal(found, function(np.array([1.0, 2, 3]), changed).ravel())
