"""Ordinary jobs, with nothing but the defaults."""

import numpy as np
import pytest
from sklearn import datasets
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression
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
    # A softmax applied twice could not get near 0. Nor need a fit whose trials chose a large decay.
    assert ct.fit(fit.model, X, y, trainer=ct.Adam()).history["cost"][-1] < 0.01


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


def test_a_network_does_not_learn_the_noise_of_a_small_table():
    X, X_new, y, y_new = train_test_split(*datasets.load_diabetes(return_X_y=True), random_state=1)
    model = ct.mlp(10, [32, 32], 1)
    linear = LinearRegression().fit(X, y).score(X_new, y_new)
    assert r2_score(y_new, ct.fit(model, X, y).predict(X_new)) > linear - 0.05
    assert r2_score(y_new, ct.fit(model, X, y, trainer=ct.Adam()).predict(X_new)) < linear - 0.2


def test_a_classifier_is_not_overconfident_on_noisy_labels():
    X, y = datasets.make_classification(2000, n_informative=6, flip_y=0.2, random_state=0)
    fit = ct.fit(ct.mlp(20, [32], 1) >> ct.logistic, X[:500], y[:500])
    linear = LogisticRegression().fit(X[:500], y[:500]).predict_proba(X[500:])
    assert log_loss(y[500:], fit.predict(X[500:])) < log_loss(y[500:], linear) + 0.02


@pytest.mark.parametrize("points", [15, 60, 200])
def test_a_curve_without_noise_is_not_smoothed(points):
    x = np.linspace(-3, 3, points)
    model = ct.mlp(1, [32, 32], 1, ct.tanh)
    fit, plain = (ct.fit(model, x, np.sinc(x), trainer=trainer) for trainer in (None, ct.Adam()))
    assert fit.history["cost"][-1] < 1.1 * plain.history["cost"][-1]


def test_the_chosen_trainer_repeats_the_fit_in_any_units_and_its_trials_go_unseen():
    (X, y), model, seen = datasets.load_diabetes(return_X_y=True), ct.mlp(10, [32], 1), []
    fit = ct.fit(model, X, y, callback=lambda epoch, params, history: seen.append(epoch))
    assert fit.trainer != ct.Adam()
    assert seen == list(range(1, len(fit.history["cost"]) + 1))
    assert np.array_equal(ct.fit(model, X, y, trainer=fit.trainer).params, fit.params)
    assert ct.fit(model, 1e3 * X + 1e6, 1e-4 * y).trainer == fit.trainer


@pytest.mark.parametrize(
    "options",
    [
        {"trainer": ct.Adam()},
        {"start": {}},
        {"validation": 0.2},
        {"cost": ct.regularize(ct.squared_error, 0.1)},
        {"weights": np.arange(442) < 3},
    ],
    ids=lambda options: next(iter(options)),
)
def test_no_decay_is_chosen_against_the_users_word_or_from_too_few_rows(options):
    X, y = datasets.load_diabetes(return_X_y=True)
    assert ct.fit(ct.mlp(10, [32], 1), X, y, **options).trainer == ct.Adam()


def test_classes_of_one_row_are_learnt():
    X, y = np.random.default_rng(0).normal(size=(60, 8)), np.arange(60)
    assert np.array_equal(ct.fit(ct.mlp(8, [32], 60) >> ct.softmax, X, y).classify(X), y)


@pytest.mark.parametrize("dressed", [lambda f: f >> ct.identity, lambda f: f.named("line")])
def test_a_name_or_an_identity_changes_nothing_in_a_linear_fit(dressed):
    X, y = np.split(np.random.default_rng(0).normal(size=(5000, 7)), [3], axis=1)
    plain, found = (ct.fit(model, X, y) for model in (ct.affine(3, 4), dressed(ct.affine(3, 4))))
    assert isinstance(found.trainer, ct.LevenbergMarquardt)
    np.testing.assert_array_equal(found.params, plain.params)
    np.testing.assert_array_equal(found.covariance, plain.covariance)
