"""The pacer, on made-up clocks."""

import numpy as np
import pytest

import catenary as ct
from catenary.engines import cores
from catenary.engines.native.runtime import kernel
from catenary.engines.native.runtime.pacing import Pacer


def seconds_taken(pacer, step_seconds, steps):
    total = 0
    while steps:
        threads, count = pacer.next_call(steps)
        assert 1 <= threads <= pacer.most and 1 <= count <= steps
        pacer.record(threads, count, seconds := count * step_seconds(threads))
        steps, total = steps - count, total + seconds
    return total


@pytest.mark.parametrize("step", [1e-6, 1e-2])
@pytest.mark.parametrize(("most", "best"), [(1, 1), (2, 1), (2, 2), (5, 3), (64, 8), (64, 64)])
def test_it_comes_within_a_few_percent_of_the_best_team(most, best, step):
    def step_seconds(threads):
        return step * max(threads / best, best / threads)

    pacer, steps = Pacer(most), int(max(step, 5e-4) * 10_000 / step)
    assert seconds_taken(pacer, step_seconds, steps) < 1.06 * steps * step
    assert pacer.threads == best


def test_it_lets_a_helper_go_and_takes_it_back():
    pacer = Pacer(2)
    for shared in (0.6, 1.5, 0.6):
        seconds_taken(pacer, {1: 1e-5, 2: shared * 1e-5}.get, 30_000)
        assert pacer.threads == (2 if shared < 1 else 1)


def test_results_do_not_depend_on_it(monkeypatch):
    rng = np.random.default_rng(0)

    class Fickle(Pacer):
        def next_call(self, steps):
            return int(rng.integers(self.most)) + 1, int(rng.integers(min(steps, 3))) + 1

    def trained():
        model, trainer = ct.affine(4, 9) >> ct.dropout(0.2) >> ct.dense(1), ct.Adam(0.01, 3, 40)
        return ct.fit(model, X, X[:, 0], trainer=trainer, engine="native").params

    X = rng.normal(size=(300, 4))
    monkeypatch.setattr(kernel, "team_for_steps", lambda *_: cores.Team(3))
    expected = trained()
    monkeypatch.setattr(kernel, "pacer_of", lambda code, batch, most: Fickle(most))
    np.testing.assert_array_equal(trained(), expected)
