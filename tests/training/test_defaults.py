"""Ordinary jobs, with nothing but the defaults."""

import numpy as np
import pytest
from sklearn import datasets
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.metrics import log_loss, r2_score
from sklearn.model_selection import train_test_split

import catenary as ct


@pytest.mark.parametrize(("load", "classes"), [(datasets.load_digits, 10), (datasets.load_wine, 3)])
def test_classification_from_raw_columns(load, classes):
    X, X_new, y, y_new = train_test_split(*load(return_X_y=True), random_state=0)
    fit = ct.fit(ct.dense(32) >> ct.relu >> ct.dense(classes) >> ct.softmax, X, y)
    assert isinstance(fit.trainer, ct.Adam)
    assert np.mean(fit.classify(X_new) == y_new) >= 0.96
    assert log_loss(y_new, fit.predict(X_new)) < 0.15
    assert fit.history["cost"][-1] < 0.01  # a softmax applied twice could not get near 0


def test_a_smooth_regression_beats_boosted_trees():
    X, X_new, y, y_new = train_test_split(
        *datasets.make_friedman1(2000, random_state=0), random_state=0
    )
    peer = HistGradientBoostingRegressor(random_state=0).fit(X, y).score(X_new, y_new)
    assert r2_score(y_new, ct.fit(ct.mlp(10, [32, 32], 1), X, y).predict(X_new)) > peer


def test_large_counts():
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 100, (1000, 2))
    rate = 5000 * np.exp(np.sin(X[:, 0] / 20))
    fit = ct.fit(ct.mlp(2, [16], 1, ct.tanh) >> ct.exp, X, rng.poisson(rate))
    assert fit.cost == ct.poisson
    assert r2_score(rate, fit.predict(X)) > 0.99
