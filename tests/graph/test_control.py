"""Loops, against the same steps in Python."""

from typing import Any, NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_allclose

import catenary as ct
from catenary.engines.choice import prepare
from catenary.graph import ops
from catenary.graph.batching import call_on_rows
from catenary.graph.control import loop, while_loop
from catenary.graph.tracing import per_example, shared, trace

engines = pytest.mark.parametrize("engine", ["numpy", "native"])
row_counts = pytest.mark.parametrize("rows", [1, 3, 37])


def run(graph, engine, *arguments):
    return prepare(graph, np.dtype(float), len(arguments[-1]), engine=engine)(arguments)


@engines
@row_counts
@pytest.mark.parametrize("reverse", [False, True])
def test_states_that_swap_with_shared_and_own_sequences(engine, rows, reverse):
    def step(matrix, a, b, gain, x):
        return (b, np.tanh(matrix @ a + gain * x)), (a.sum(), gain)

    def function(matrix, gains, xs):
        first = np.ones(5), xs[0]
        both = loop(lambda s, x: step(matrix, *s, *x), first, [gains, xs], reverse=reverse)
        return tuple(map(ops.spread, (*both[0], *both[1])))

    rng = np.random.default_rng(rows)
    matrix, gains, X = (rng.normal(size=shape) for shape in ((5, 5), 7, (rows, 7, 5)))
    graph = trace(function, shared(5, 5), shared(7), per_example(7, 5))
    for row, *found in zip(X, *run(graph, engine, matrix, gains, X), strict=True):
        states, outputs = (np.ones(5), row[0]), np.zeros((2, 7))
        for k in range(7)[:: -1 if reverse else 1]:
            states, outputs[:, k] = step(matrix, *states, gains[k], row[k])
        assert_allclose(np.concatenate(found), np.concatenate([*states, *outputs]), 1e-12)


class Collatz(NamedTuple):
    running: Any
    n: Any
    steps: Any


def collatz(state):
    n = np.where(state.n % 2, 3 * state.n + 1, state.n / 2)
    return Collatz(n != 1, n, state.steps + 1)


def steps_to_one(n, limit):
    state = Collatz(n != 1, n, 0)
    while state.running and state.steps < limit:
        state = collatz(state)
    return state.steps


@engines
@row_counts
def test_each_example_takes_its_own_count_within_a_fixed_loop(engine, rows):
    def counts(numbers):
        def step(_, items):
            return (), [while_loop(collatz, Collatz(items[0] != 1, items[0], 0), 50).steps]

        return loop(step, (), [numbers])[1][0]

    numbers = np.arange(1.0, 3 * rows + 1).reshape(rows, 3)
    (found,) = run(trace(counts, per_example(3)), engine, numbers)
    assert found.tolist() == [[steps_to_one(n, 50) for n in row] for row in numbers]


@engines
def test_a_shared_loop_outputs_zeros_once_it_has_ended(engine):
    def function(limit, x):
        def step(states, _):
            return (states[1] * 2 < limit, states[1] * 2), [states[1]]

        return x * loop(step, [limit > 0, 1], count=6, conditional=True)[1][0]

    (found,) = run(trace(function, shared(), per_example()), engine, np.array(7.0), np.ones(2))
    assert found.tolist() == [[1, 2, 4, 0, 0, 0]] * 2


def test_the_graph_does_not_grow_with_the_count():
    def sizes(count):
        graph = trace(
            lambda x: loop(lambda s, _: ([np.sin(s[0])], ()), [x], (), count)[0][0], shared()
        )
        return [len(node.attrs[0].body.nodes) if node.op == "loop" else 1 for node in graph.nodes]

    assert sizes(3) == sizes(30_000)


def test_a_step_must_keep_the_shapes_of_the_states():
    with pytest.raises(ct.SizeError, match="cannot be broadcast"):
        trace(lambda x: loop(lambda s, _: ([s[0][:2]], ()), [x], count=2)[0][0], shared(3))


@engines
def test_the_rows_of_a_graph_become_an_axis_of_one_example(engine):
    def sums(w, x, k):
        y = np.tanh(w * x)
        terms = y, ops.spread(w), ops.contract(y, x, [0], [1], [0, 1]), ops.scatter(y, k, 2)
        return y, *map(ops.total, terms)

    rng = np.random.default_rng(0)
    graph = trace(sums, shared(3), per_example(3), per_example())
    data = rng.normal(size=(11, 3)), rng.normal(size=(11, 6, 3)), rng.integers(2, size=(11, 6))
    inputs = [per_example(*x.shape[1:]) for x in data]
    found = run(trace(lambda *x: tuple(call_on_rows(graph, x, 6)), *inputs), engine, *data)
    for k in range(11):
        for ours, theirs in zip(found, run(graph, "numpy", *(x[k] for x in data)), strict=True):
            assert_allclose(ours[k], theirs, 1e-12, 1e-14)
