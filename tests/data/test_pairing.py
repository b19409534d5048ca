"""Rows pair by index label and columns by name, so reordering them changes no answer."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose, assert_array_equal

import catenary as ct

rng = np.random.default_rng(0)
X = rng.normal(size=(40, 3))
SLOPES = np.array([[2, 3, -1], [10, 0, 40], [-5, 1, 0]])
SIGMA = rng.uniform(0.5, 2, (40, 3)) * [0.01, 0.1, 1]
Y = X @ SLOPES.T + SIGMA * rng.normal(size=(40, 3))
NAMES = {
    "text": ["a", "b", "c"],
    "integers": [400, 500, 600],
    "default": [0, 1, 2],
    "small integers": [2, 0, 1],
    "floats": [0.5, 2.0, np.nan],
    "tuples": pd.MultiIndex.from_tuples([("a", 1), ("a", 2), ("b", 1)]),
    "mixed": [1, "1", None],
    "truth values": [True, False, "c"],
    "dates": pd.date_range("2020-01-01", periods=3),
}
ORDERS = [[1, 2, 0], [0, 2, 1], [2, 0, 1]]


def frames(names, library=pd.DataFrame):
    return lambda values, order=(0, 1, 2): library(
        pd.DataFrame(values, columns=names).iloc[:, list(order)]
    )


def drawn(figure):
    pyplot.close(figure)
    return [np.asarray(axes.collections[0].get_offsets()) for axes in figure.axes[1:]]


def answers(fit, X, Y, sigma):
    """What each entry point makes of these rows."""
    resumed = fit.resume(X, Y, sigma=sigma, validation=(X, Y, sigma))
    return [
        fit.predict(X),
        fit.jacobian(X, "params"),
        fit.interval(X, sigma=sigma),
        fit.calibrate(X, Y, sigma=sigma).uncertainty.scores,
        resumed.params,
        resumed.history["validation"],
        drawn(fit.plot(X, Y)),
    ]


def assert_same(found, expected):
    for a, b in zip(found, expected, strict=True):
        assert_allclose(a, b, 1e-7, 1e-9)


@pytest.fixture(scope="module")
def expected():
    pyplot.switch_backend("agg")
    fit = ct.fit(ct.dense(3), X, Y, sigma=SIGMA)
    assert_allclose(fit.values["0.weight"], SLOPES, atol=0.5)
    return answers(fit, X, Y, SIGMA)


@pytest.mark.parametrize(
    ("kind", "library"),
    [
        *((kind, pd.DataFrame) for kind in NAMES),
        ("text", lambda x: pl.DataFrame(x.to_dict("list"))),
        ("integers", pa.Table.from_pandas),
    ],
)
def test_the_order_of_named_columns_changes_nothing(kind, library, expected, tmp_path):
    frame = frames(NAMES[kind], library)
    ct.fit(ct.dense(3), frame(X), frame(Y), sigma=frame(SIGMA, ORDERS[0])).save(tmp_path / "fit")
    fit = ct.load(tmp_path / "fit")
    assert_same(answers(fit, *map(frame, (X, Y, SIGMA), ORDERS)), expected)
    assert_allclose(fit.predict(frames(NAMES[kind])(X, ORDERS[0]).iloc[3]), expected[0][3])


def test_sigma_goes_by_its_own_names_or_else_with_y(expected):
    frame, errors = frames(NAMES["text"]), frames(["da", "db", "dc"])
    fit = ct.fit(ct.dense(3), X, frame(Y), sigma=errors(SIGMA))
    assert_same(answers(fit, X, frame(Y, ORDERS[0]), errors(SIGMA, ORDERS[1])), expected)
    beside = fit.resume(X, frame(Y, ORDERS[0]), sigma=SIGMA[:, ORDERS[0]])
    assert_allclose(beside.params, fit.params, 1e-7)


def test_default_names_go_by_position_beside_real_ones(expected):
    named, default = frames(NAMES["integers"]), pd.DataFrame
    for first, later in ((named, default), (default, named)):
        fit = ct.fit(ct.dense(3), first(X), first(Y), sigma=later(SIGMA))
        assert_same(answers(fit, later(X), later(Y), later(SIGMA)), expected)
    assert fit.columns is None
    with pytest.raises(ct.SizeError):
        fit.predict(default(np.c_[X, X]))


def test_classes_follow_named_columns():
    frame, labels = frames(NAMES["integers"]), np.where(Y[:, 0] > X[:, 0] ** 3, "up", "down")
    fit = ct.fit(ct.dense(1) >> ct.logistic, frame(X), labels, trainer=ct.Adam(0.1, 20))
    assert fit.columns == ("400", "500", "600")
    assert_array_equal(fit.classify(frames([400.0, 500.0, 600.0])(X, ORDERS[0])), fit.classify(X))


def test_absent_and_repeated_names():
    frame = frames(NAMES["integers"])
    fit = ct.fit(ct.dense(3), frame(X), frame(Y))
    with pytest.raises(ct.DataError, match=r"X lacks the columns \['600'\]"):
        fit.predict(frames([400, 500, 700])(X))
    with pytest.raises(ct.DataError, match=r"y lacks the columns \['600'\]"):
        fit.calibrate(X, frames([400, 500, 700])(Y))
    with pytest.raises(ct.DataError, match="several columns named 400"):
        fit.predict(frame(X, [0, 0, 1, 2]))
    twins = frames(["a", "a", "b"])
    fit = ct.fit(ct.dense(1), twins(X), pd.DataFrame({"y": Y[:, 0]}))
    assert_array_equal(fit.predict(twins(X, [2, 0, 1])), fit.predict(X))
    assert_allclose(fit.resume(X, pd.DataFrame({"other": Y[:, 0]})).params, fit.params)


@pytest.mark.parametrize(
    "index",
    [
        np.arange(40) * 3 + 1,
        [f"row {k}" for k in range(39)] + [None],
        pd.MultiIndex.from_product([range(4), list("abcdefghij")]),
        pd.date_range("2020-01-01", periods=40, tz="UTC"),
    ],
    ids=["integers", "text", "tuples", "dates"],
)
def test_the_order_of_labelled_rows_changes_nothing(index, expected):
    rows = pd.DataFrame(X, index)
    y, sigma = (
        pd.DataFrame(x, index).sample(frac=1, random_state=k) for k, x in enumerate((Y, SIGMA))
    )
    fit = ct.fit(ct.dense(3), rows, y, sigma=sigma)
    assert_same(answers(fit, rows, y, sigma), expected)
    for method in (ct.squared_error.value, ct.squared_error.gradient):
        found = method(fit.model, 0 * fit.params, rows, y, weights=sigma.iloc[:, ::-1])
        assert_allclose(found, method(fit.model, 0 * fit.params, X, Y, weights=SIGMA))


def test_orders_that_could_mean_two_things_are_refused():
    y, twice, own = pd.Series(Y[:, 0]), np.arange(40) // 2, np.arange(40) + 7
    for rows, targets, weights in [
        (pd.DataFrame(X), y[::-1], None),
        (pd.DataFrame(X)[::-1], y, None),
        (pd.DataFrame(X, twice), y.set_axis(twice)[::-1], None),
        (X, y.set_axis(own), y.set_axis(own).abs()[::-1]),
    ]:
        with pytest.raises(ct.DataError, match="same index labels in different orders"):
            ct.fit(ct.dense(1), rows, targets, weights=weights)


@pytest.mark.parametrize(
    "indexes",
    [
        (np.arange(40) * 2, None),
        (np.arange(40)[::-1] // 2,) * 2,
        (np.arange(40), np.arange(40) + 1),
        (pd.date_range("2020-01-01", periods=40), None),
        (NAMES["tuples"][np.arange(40) % 3], None),
    ],
    ids=["filtered", "duplicates", "shifted", "dates", "tuples"],
)
def test_other_indexes_pair_by_position(indexes):
    fit = ct.fit(ct.dense(1), pd.DataFrame(X, indexes[0]), pd.Series(Y[:, 0], indexes[1]))
    assert_allclose(fit.params, ct.fit(ct.dense(1), X, Y[:, 0]).params)


HIDDEN = np.arange(40) % 5 == 0


def masked(values, under):
    mask = np.broadcast_to(HIDDEN, values.T.shape).T
    return np.ma.array(np.where(mask, under, values), mask=mask)


@pytest.mark.parametrize("form", [np.ma.array, list])
@pytest.mark.parametrize("names", [["no", "yes"], [b"no", b"yes"], [False, True], [3, 4], [0, 1]])
def test_masked_labels_are_missing(names, form):
    labels, model = np.array(names)[(Y[:, 2] % 1 > 0.5).astype(int)], ct.dense(1) >> ct.logistic
    y = form(masked(labels, names[0]))
    fit, rest = ct.fit(model, X, y), ct.fit(model, X[~HIDDEN], labels[~HIDDEN])
    assert (fit.missing, fit.classes.tolist()) == (8, names)
    assert_allclose(fit.params, rest.params, 1e-6)
    costs = [ct.logistic_error.value(fit.model, fit.params, X, y)] if names[0] != 3 else []
    assert all(x == pytest.approx(rest.history["cost"][-1] * 32 / 40) for x in costs)


@pytest.mark.parametrize("form", [np.ma.array, list])
def test_masked_numbers_are_missing_or_refused(form):
    y, rest = (
        form(masked(Y, 1e6)),
        ct.fit(ct.dense(3), X[~HIDDEN], Y[~HIDDEN], sigma=SIGMA[~HIDDEN]),
    )
    fit = ct.fit(ct.dense(3), X, y, sigma=form(masked(SIGMA, 1)))
    assert_allclose(fit.params, rest.params, 1e-7)
    assert len(fit.calibrate(X, y, sigma=1).uncertainty.scores[0]) == 32
    rows = form(masked(X, 0))
    for attempt in (
        lambda: ct.fit(ct.dense(3), rows, Y),
        lambda: ct.fit(ct.dense(3), X, Y, weights=form(masked(SIGMA, 1))),
        lambda: ct.fit(ct.dense(3), X, Y, sigma=np.ma.array(1.0, mask=True)),
        lambda: ct.fit(ct.dense(3), X, Y, validation=(rows, Y)),
        lambda: fit.predict(rows),
    ):
        with pytest.raises(ct.DataError, match="nan at row 0"):
            attempt()


def test_a_series_of_weights_keeps_its_index_when_the_targets_columns_move():
    frame, index = frames(NAMES["text"]), [f"r{k}" for k in range(len(X))]
    inputs, weights = pd.DataFrame(X, index), pd.Series(np.arange(1.0, 41), index)
    fit = ct.fit(ct.dense(3), inputs, frame(Y).set_axis(index), weights=weights)
    moved = fit.resume(inputs, frame(Y, ORDERS[0]).set_axis(index), weights=weights[::-1])
    assert_allclose(moved.params, fit.params, 1e-7)
