"""Regressions on rows enough to begin from a sample. It may change the time, not the answer."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import catenary as ct
from catenary.training.second_order import head_start

ROWS, SPACING = 20_000, 8
LOGISTIC = ct.dense(1) >> ct.logistic
SAMPLED = np.arange(ROWS) % SPACING == 0


@pytest.fixture(autouse=True)
def on_small_tables(monkeypatch):
    monkeypatch.setattr(head_start, "_FEWEST_PARAMETERS", 1)
    monkeypatch.setattr(head_start, "_FEWEST_ENTRIES", 1)


def table(bias=0.0):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(ROWS, 4))
    z = X @ [0.8, -0.5, 0.3, 0] + bias
    return X * [1, 100, 0.01, 1] + [0, 500, 1, 0], z, 1.0 * (rng.logistic(size=ROWS) < z), rng


def assert_equals_statsmodels(X, y, link="logistic", **options):
    peer = (sm.Poisson if link == "exp" else sm.Logit)(y, sm.add_constant(X, prepend=False))
    peer = peer.fit(disp=0, tol=1e-9, maxiter=200)  # on its last step; rounding exceeds 1e-12
    fit = ct.fit(ct.dense(1) >> getattr(ct, link), X, y, **options)
    assert fit.status == "converged"
    assert_allclose(fit.params, peer.params, rtol=1e-10)
    assert_allclose(fit.standard_errors, peer.bse, rtol=1e-7)
    return len(fit.history["cost"])


@pytest.mark.parametrize("engine", ["auto", "numpy"])
@pytest.mark.parametrize("sort", [False, True])
def test_little_is_left_to_do(sort, engine):
    X, z, y, _ = table()
    order = np.lexsort([z, y]) if sort else np.arange(ROWS)
    assert assert_equals_statsmodels(X[order], y[order], engine=engine) <= 1
    assert assert_equals_statsmodels(X, y, start=np.zeros(5)) > 3


@pytest.mark.parametrize("bias", [-5, -6.5, -8])
def test_rare_classes(bias):
    X, _, y, _ = table(bias)
    assert_equals_statsmodels(X, y)


@pytest.mark.parametrize("kind", ["separable", "of one class", "opposite"])
def test_a_sample_that_misleads(kind):
    X, z, y, _ = table()
    sampled = {"separable": z > 0, "of one class": 0, "opposite": 1 - y}[kind]
    assert_equals_statsmodels(X, np.where(SAMPLED, sampled, y))


def test_a_column_that_the_sample_never_sees():
    X, _, y, _ = table()
    X[:, 3] = np.arange(ROWS) % 400 == 1
    assert_equals_statsmodels(X, y)
    with pytest.warns(ct.ConvergenceWarning, match="separate the classes"):
        ct.fit(LOGISTIC, X, np.maximum(y, X[:, 3]))


def test_counts_with_a_row_at_which_the_samples_fit_overflows():
    X, z, _, rng = table()
    y = rng.poisson(np.exp(z))
    assert assert_equals_statsmodels(X, y, "exp") <= 2
    X[1, 0] = 2000
    fit, plain = (ct.fit(ct.dense(1) >> ct.exp, X, y, start=x) for x in (None, np.zeros(5)))
    assert_allclose(fit.params, plain.params, rtol=1e-7)


def test_softmax():
    X, z, _, rng = table()
    y = (np.outer(z, [1, 0, -1]) + rng.gumbel(size=(ROWS, 3))).argmax(axis=1)
    fit = ct.fit(ct.dense(3) >> ct.softmax, X[:, :1], y)
    peer = sm.MNLogit(y, sm.add_constant(X[:, 0])).fit(disp=0, tol=1e-12)
    assert len(fit.history["cost"]) <= 1
    assert_allclose(fit.predict(X[:, :1]), peer.predict(), atol=1e-8)


@pytest.mark.parametrize("weights", [1.0 * ~SAMPLED, np.arange(ROWS) % 3], ids=["unsampled", "0-2"])
def test_weights_a_penalty_and_missing_targets(weights):
    X, _, y, _ = table()
    y[::5] = np.nan
    options = {"weights": weights, "cost": ct.regularize(ct.logistic_error, 1e-3)}
    fit, plain = (ct.fit(LOGISTIC, X, y, start=x, **options) for x in (None, np.zeros(5)))
    assert_allclose(fit.params, plain.params, rtol=1e-7)
    assert_allclose(fit.standard_errors, plain.standard_errors, rtol=1e-7)
