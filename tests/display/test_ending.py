"""A summary's iterations are only the last ones, if a search came before them."""

import numpy as np

import catenary as ct


def test_a_search_for_starts_is_named(tmp_path):
    t = np.linspace(0, 5, 40)
    y = 3 * np.exp(-0.7 * t) + np.random.default_rng(0).normal(0, 0.05, 40)
    model = ct.formula(lambda t, a, k: a * np.exp(-k * t))
    ct.fit(model, t, y).save(tmp_path / "fit")
    assert "converged after a search for starts and " in ct.load(tmp_path / "fit").summary()
    assert "search" not in ct.fit(model, t, y, start=[2, 1]).summary()
