import numpy as np
import pandas as pd
import pytest
from scipy import stats

import catenary as ct
from catenary.errors import DataError, UncertaintyError
from catenary.sklearn import TableClassifier, TableRegressor

SMALL = {"model": ct.dense(16) >> ct.relu, "members": 2}
rng = np.random.default_rng(0)
X = rng.uniform(-1, 1, (2000, 3))
SKEWED = 5000 + 2000 * X[:, 0] + 1000 * rng.exponential(size=2000)


def pinball(prediction, target):
    return np.maximum(0.2 * (target - prediction), -0.8 * (target - prediction))


def beyond_500(prediction, target):
    """Least where the prediction is 500 above the mean, if it sees the target's own units."""
    return (prediction - target - 500) ** 2


@pytest.mark.parametrize(
    ("loss", "offset"),
    [
        ("absolute_error", stats.expon.ppf(0.5)),
        ("poisson", 1),
        (ct.quantile(0.9), stats.expon.ppf(0.9)),
        (pinball, stats.expon.ppf(0.2)),
        (beyond_500, 1.5),
    ],
)
def test_each_loss_finds_its_own_statistic(loss, offset, tmp_path):
    TableRegressor(loss=loss, **SMALL).fit(X, SKEWED).save(tmp_path / "model")
    errors = ct.load(tmp_path / "model").predict(X) - (5000 + 2000 * X[:, 0] + 1000 * offset)
    assert abs(errors.mean()) < 120 and errors.std() < 250


@pytest.mark.parametrize("loss", ["absolute_error", "huber"])
def test_a_robust_loss_withstands_wild_targets(loss):
    y = X[:500, 0] + 1e6 * (np.arange(500) % 40 == 0)
    assert TableRegressor(loss=loss, **SMALL).fit(X[:500], y).score(X, X[:, 0]) > 0.95


@pytest.mark.parametrize(
    "y", [SKEWED, 2000 * X[:, 0] + np.random.default_rng(3).gumbel(0, 900, 2000)]
)
def test_several_quantiles_get_a_column_each(y):
    fitted = TableRegressor(loss=ct.quantile([0.1, 0.9]), **SMALL).fit(X, y)
    np.testing.assert_allclose((y[:, None] < fitted.predict(X)).mean(axis=0), [0.1, 0.9], atol=0.04)
    with pytest.raises(UncertaintyError, match="several quantiles"):
        fitted.predict_interval(X)


def test_class_weights_act_as_a_prior():
    y = np.where(rng.random(2000) < 0.1, "rare", "usual")
    for class_weight, share in (None, 0.1), ("balanced", 0.5), ({"rare": 3}, 0.25):
        fitted = TableClassifier(class_weight=class_weight, **SMALL).fit(X, y)
        assert abs(fitted.predict_proba(X)[:, 0].mean() - share) < 0.05


def test_a_classifier_descends_your_own_loss():
    def wary_of_the_last(p, one_hot):
        return -one_hot * np.log(p) * np.array([1, 1, 4])

    fitted = TableClassifier(loss=wary_of_the_last, **SMALL).fit(X, np.arange(2000) % 3)
    np.testing.assert_allclose(
        fitted.predict_proba(X).mean(axis=0), [1 / 6, 1 / 6, 4 / 6], atol=0.05
    )


def test_a_loss_that_does_not_suit_is_refused():
    with pytest.raises(DataError, match="targets of 0 or more"):
        TableRegressor(loss="poisson").fit(X, X[:, 0])
    with pytest.raises(ValueError, match=r"ct.quantile\(0.9\)"):
        TableRegressor(loss="quantile").fit(X, SKEWED)


FRAME = pd.DataFrame(X, columns=["a", "b", "idle"]).assign(
    id=range(2000), town=rng.choice(list("pqr"), 2000)
)
TERMS = np.column_stack([3 * FRAME.a, np.sin(3 * FRAME.b), 0 * X[:, :2], 2.0 * (FRAME.town == "q")])


def test_importances_and_contributions_recover_the_terms_of_a_sum():
    fitted = TableRegressor().fit(FRAME, TERMS.sum(axis=1) + rng.normal(0, 0.1, 2000))
    variances = TERMS.var(axis=0)
    np.testing.assert_allclose(fitted.feature_importances_, variances / variances.sum(), atol=0.04)
    parts = fitted.explain(FRAME[:200])
    np.testing.assert_allclose(parts, (TERMS - TERMS.mean(axis=0))[:200], atol=0.2)
    np.testing.assert_allclose(fitted.baseline_ + parts.sum(axis=1), fitted.predict(FRAME[:200]))
    np.testing.assert_allclose(fitted.explain(FRAME.iloc[7].to_dict()), parts[7:8], atol=1e-9)
    assert fitted.explain(FRAME[:0]).shape == (0, 5)


@pytest.mark.parametrize("columns", [["a"], ["a", "b", "town"]])
def test_contributions_add_up_to_the_probabilities(columns):
    fitted = TableClassifier(**SMALL).fit(
        FRAME[columns][:300], np.digitize(TERMS.sum(axis=1), [0, 2])[:300]
    )
    total = fitted.baseline_ + fitted.explain(FRAME[columns][:20]).sum(axis=1)
    np.testing.assert_allclose(total, fitted.predict_proba(FRAME[columns][:20]), atol=1e-12)


def test_a_first_column_that_counts_may_decide_the_target():
    frame = pd.DataFrame({"tenure": np.arange(1, 301), "b": X[:300, 0], "c": X[:300, 1]})
    y = 2 * frame.tenure + 10 * X[:300, 2]
    assert TableRegressor().fit(frame, y).score(frame, y) > 0.99


def test_a_pure_interaction_is_found_among_idle_columns():
    wide = np.random.default_rng(1).normal(size=(1600, 20))
    y = wide[:, 3] * wide[:, 11] > 0
    fitted = TableClassifier().fit(wide[:600], y[:600])
    assert fitted.score(wide[600:], y[600:]) > 0.9
    assert fitted.feature_importances_[[3, 11]].sum() > 0.95


def test_rows_that_repeat_are_remembered():
    rng = np.random.default_rng(2)
    rows, grades = rng.integers(400, size=1200), rng.integers(6, size=400)
    fitted = TableRegressor().fit(X[rows[:800]], grades[rows[:800]])
    assert fitted.score(X[rows[800:]], grades[rows[800:]]) > 0.5  # where new rows would give 0


@pytest.mark.parametrize(("scale", "offset"), [(1e20, 0), (1e-25, 0), (1, 1e9)])
def test_an_own_loss_takes_targets_beyond_float32(scale, offset):
    X = np.random.default_rng(0).normal(size=(150, 2))
    y = scale * X[:, 0] + offset
    regressor = TableRegressor(loss=lambda p, t: (p - t) ** 2, **SMALL, threads=1)
    assert regressor.fit(X, y).score(X, y) > 0.95


def test_an_own_loss_that_overflows_float64_is_named():
    X = np.random.default_rng(0).normal(size=(150, 2))
    with pytest.raises(ct.DataError, match=r"The loss .* overflows"):
        TableRegressor(loss=lambda p, t: np.exp(p - t) - (p - t)).fit(X, 1e4 * X[:, 0])
