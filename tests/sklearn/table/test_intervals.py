import numpy as np
import pandas as pd
import pytest

from catenary.data.splits import cross_validation
from catenary.errors import DataError, ModelFileError
from catenary.sklearn import TableClassifier, TableRegressor
from catenary.storage.files import save


def covered(fitted, X, y, level=0.9):
    low, high = fitted.predict_interval(X, level)
    return (low <= y) & (y <= high)


def drawn(rows, seed):
    return (rng := np.random.default_rng(seed)), rng.normal(size=(rows, 3))


@pytest.mark.slow
def test_intervals_follow_noise_that_grows_with_the_price():
    # One fit's coverage of the cheapest fifth scatters by 3%, and moves with the CPU's rounding.
    shares = []
    for seed in range(4):
        rng, X = drawn(9000, seed)
        typical = 2e5 * np.exp(0.7 * X[:, 0] + 0.3 * X[:, 1])
        y = typical * np.exp(rng.normal(0, 0.25, len(X)))
        fitted = TableRegressor().fit(X[:3000], y[:3000])
        hits = covered(fitted, X[3000:], y[3000:])
        shares.append(hits[np.argsort(typical[3000:])].reshape(5, -1).mean(axis=1))
    assert np.all(abs(np.mean(shares, axis=0) - 0.9) < 0.04)
    assert fitted.predict_interval(5 * X, 0.999)[0].min() >= 0


def test_intervals_follow_noise_that_leaves_the_mean_alone():
    rng, X = drawn(6000, 1)
    y = X[:, 0] + np.where(X[:, 2] > 0, 1, 0.2) * rng.normal(size=len(X))
    hits = covered(TableRegressor().fit(X[:2000], y[:2000]), X[2000:], y[2000:])
    for side in (X[2000:, 2] > 0, X[2000:, 2] < 0):
        assert 0.85 < hits[side].mean() < 0.95


@pytest.fixture(scope="module")
def line():
    rng = np.random.default_rng(2)
    frame = pd.DataFrame({"x": rng.uniform(0, 10, 500), "idle": rng.random(500)})
    frame["shop"] = rng.choice(["a", "b", "c"], 500)
    return TableRegressor().fit(
        frame, 3 * frame.x + 4 * (frame.shop == "a") + rng.normal(0, 0.1, 500)
    )


@pytest.mark.parametrize(
    ("change", "truths"),
    [({"x": 100}, [300]), ({"x": 14}, [42]), ({"x": None}, [4, 26]), ({"shop": "new"}, [15, 18])],
)
def test_intervals_admit_what_training_did_not_show(line, change, truths):
    usual = {"x": 5, "idle": 0.5, "shop": "b"}
    assert np.ptp(line.predict_interval(usual, 0.9)) < 1
    assert covered(line, usual | change, np.array(truths)).all()


def test_an_unknown_that_does_not_matter_adds_little(line):
    assert np.ptp(line.predict_interval({"x": 5, "idle": None, "shop": "b"}, 0.9)) < 1
    assert not np.isnan(line.predict_interval({"x": 1e308, "idle": -1e308, "shop": "b"})).any()


def test_counts_get_positive_predictions_and_shares_stay_shares():
    rng, X = drawn(1000, 3)
    counts, shares = rng.poisson(np.exp(1.5 * X[:, 0] - 1)), rng.beta(np.exp(X[:, 1]), 1)
    fitted = TableRegressor().fit(X, np.column_stack([counts, shares]))
    (low, high), predicted = fitted.predict_interval(3 * X), fitted.predict(3 * X)
    assert predicted.min() > 0 and low.min() == 0 and high[:, 1].max() == 1
    assert np.all((low <= predicted) & (predicted <= high))


def visits(patients, seed):
    rng, traits = drawn(patients, seed)
    who = np.repeat(np.arange(patients), 10)
    frame = pd.DataFrame(traits[who], columns=["age", "mass", "dose"])
    y = frame.age + rng.normal(size=patients)[who] + rng.normal(0, 0.2, len(who))
    return frame.assign(patient=[f"p{seed}-{k}" for k in who]), y


@pytest.mark.parametrize("by_name", [True, False])
def test_groups_make_intervals_hold_for_new_patients(by_name):
    (X, y), (new, new_y) = visits(80, 4), visits(400, 5)
    fitted = TableRegressor().fit(X, y, groups="patient" if by_name else X.patient)
    assert list(fitted.encoding_.left_out) == ["patient"]
    assert 0.82 < covered(fitted, new.drop(columns="patient"), new_y).mean() < 0.97


def test_a_list_of_names_groups_the_rows_that_agree_in_all():
    X, y = visits(24, 4)
    who = np.arange(240) // 10
    table = X.drop(columns="patient").assign(site=who // 8, bed=who % 8)
    fitted = TableRegressor(members=2).fit(table, y, groups=["site", "bed"])
    assert list(fitted.encoding_.left_out) == ["site", "bed"]
    alone = TableRegressor(members=2).fit(X.drop(columns="patient"), y, groups=10 + who)
    assert np.array_equal(fitted.params_, alone.params_)


@pytest.mark.slow
def test_order_makes_intervals_hold_for_later_rows():
    shares = []
    for seed in range(10):  # one series' share runs from 0.65 to 1
        rng, X = drawn(1000, seed)
        t = np.arange(1000)
        y = (
            X[:, 0]
            + t / 400
            + np.sin(t / 15 + rng.normal(0, 0.1, 1000).cumsum())
            + rng.normal(0, 0.2, 1000)
        )
        frame = pd.DataFrame({"x": X[:, 0], "day": np.datetime64("2000-01-01") + t})
        mixed = rng.permutation(800)
        fitted = TableRegressor().fit(frame.iloc[mixed], y[mixed], order="day")
        shares.append(covered(fitted, frame[800:], y[800:]).mean())
    assert 0.84 < np.mean(shares) < 0.97


def test_your_own_validation_rows_set_the_intervals_and_are_not_trained_on():
    rng, X = drawn(3000, 6)
    y = X[:, 0] + rng.normal(size=3000) * np.where(np.arange(3000) < 500, 0.1, 1)
    fitted = TableRegressor().fit(X[:500], y[:500], X_val=X[500:1000], y_val=y[500:1000])
    assert 0.86 < covered(fitted, X[1000:], y[1000:]).mean() < 0.94
    shifted = TableRegressor().fit(X[:500], y[:500], X_val=X[:500], y_val=y[:500] + 0.5)
    assert abs(np.mean(shifted.predict(X) - X[:, 0])) < 0.15


def test_splits_never_leak_a_group_or_the_future():
    rng = np.random.default_rng(0)
    groups, order, strata = (rng.integers(count, size=600) for count in (40, 30, 3))
    for keys in ({"groups": groups}, {"order": order}, {"groups": groups, "order": order}):
        splits = cross_validation(strata, 5, rng, **keys)
        assert len(splits) >= 2
        for train, held in splits:
            assert "groups" not in keys or set(groups[train]).isdisjoint(groups[held])
            assert "order" not in keys or order[train].max() < order[held].min()


def test_a_file_whose_intervals_are_damaged_is_refused(line, tmp_path):
    fields = line._saved_fields()
    fields["_calibration"][2]["weights"] = np.zeros(3)
    with pytest.raises(ModelFileError):
        save(tmp_path / "model", "TableRegressor", fields)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"groups": "ward"}, "no column 'ward'"),
        ({"groups": ["patient", "ward"]}, "no column 'ward'"),
        ({"groups": []}, "40 rows, but groups has 0"),
        ({"groups": [1, 2]}, "40 rows, but groups has 2"),
        ({"groups": [1] * 40}, "has one value"),
        ({"groups": ["a", None] * 20}, r"each row a group, but has a blank \(row 1\)"),
        ({"order": "patient"}, "each row a date or number"),
        ({"y_val": [0, 1]}, "both X_val and y_val"),
        ({"X_val": visits(1, 0)[0], "y_val": [7] * 10}, "7, a class that training lacks"),
    ],
)
def test_mistakes_in_the_held_out_rows_are_named(options, message):
    estimator = TableClassifier()
    with pytest.raises((DataError, ValueError), match=message):
        estimator.fit(visits(4, 0)[0], [0, 1] * 20, **options)
    assert not hasattr(estimator, "encoding_")


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("seed", range(3))
def test_intervals_take_in_a_pile_of_zeros(seed, sign):
    rng, X = drawn(2600, seed)
    y = sign * (rng.random(len(X)) < 0.05) * rng.exponential(1e4, len(X))
    fitted = TableRegressor().fit(X[:600], y[:600])
    assert covered(fitted, X[600:], y[600:]).mean() > 0.87
