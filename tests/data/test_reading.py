"""What `fit` takes as inputs, targets and weights, and what it refuses."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import catenary as ct

rng = np.random.default_rng(0)
X = np.c_[rng.normal(size=(60, 2)), rng.random(60) < 0.2]
y = X[:, 0] - X[:, 1] ** 2
KINDS = np.digitize(X[:, 0], [-0.5, 0.5])
NET = ct.dense(8) >> ct.tanh >> ct.dense(1)
CLASSIFIER = ct.dense(8) >> ct.tanh >> ct.dense(3) >> ct.softmax


def fitted(model, X, y, epochs=5, **options):
    return ct.fit(model, X, y, trainer=ct.Adam(0.1, epochs, 1000), engine="numpy", **options)


def spoilt(array, where, value):
    copy = np.array(array, float)
    copy[where] = value
    return copy


def test_flat_and_column_targets_give_one_fit():
    flat, column = fitted(NET, X, y), fitted(NET, X, y[:, None])
    assert_array_equal(flat.params, column.params)
    assert (flat.predict(X).shape, column.predict(X).shape) == ((60,), (60, 1))
    assert (flat.predict(X[0]).shape, flat.predict(X[:0]).shape) == ((), (0,))
    assert flat.jacobian(X).shape == (60, 1, 3)


@pytest.mark.parametrize(
    "form",
    [
        np.ndarray.tolist,
        np.asfortranarray,
        sparse.csr_array,
        sparse.csc_matrix,
        sparse.coo_array,
        pd.DataFrame,
        lambda X: pd.DataFrame(X).convert_dtypes(),
        pl.DataFrame,
    ],
)
@pytest.mark.parametrize("engine", ["numpy", "native"])
def test_every_form_of_input_gives_the_same_fit(form, engine):
    options = {"trainer": ct.Adam(epochs=3, batch_size=16), "validation": 0.2, "engine": engine}
    expected, fit = ct.fit(NET, X, y, **options), ct.fit(NET, form(X), pd.Series(y), **options)
    assert_allclose(fit.params, expected.params, 1e-10)
    assert_allclose(fit.predict(form(X)), expected.predict(X), 1e-10)


@pytest.mark.parametrize("library", [pd, pl])
def test_columns_are_matched_by_name(library):
    frame = library.DataFrame(dict(zip("abc", X.T, strict=True)))
    shuffled = frame[["c", "a", "b"]]
    fit = fitted(NET, frame, y, validation=(shuffled, y))
    assert fit.history == fitted(NET, X, y, validation=(X, y)).history
    assert_array_equal(fit.predict(shuffled), fit.predict(X))
    assert_array_equal(fit.jacobian(shuffled), fit.jacobian(X))
    assert_array_equal(fit.resume(shuffled, y).params, fit.resume(X, y).params)
    with pytest.raises(ct.DataError, match=r"lacks the columns \['a'\]"):
        fit.predict(frame[["b", "c"]])


@pytest.mark.parametrize(
    "labels",
    [
        np.array(["low", "mid", "high"])[KINDS],
        pd.Series(list("xyz"), dtype="category")[KINDS],
        KINDS,
        KINDS + 1,
        10.0 * KINDS - 10,
    ],
    ids=["text", "categories", "from 0", "from 1", "floats"],
)
def test_labels_come_back_as_they_were_given(labels):
    fit = fitted(CLASSIFIER, X, labels, 60, validation=0.2, patience=10)
    assert fit.cost == ct.cross_entropy
    assert fit.classes.tolist() == sorted(set(labels))
    assert np.mean(fit.classify(X) == np.asarray(labels)) > 0.9
    assert fit.classify(X[0]) == fit.classify(X)[0]


@pytest.mark.parametrize("names", [["no", "yes"], [False, True], [0, 1], [-1, 1]])
def test_one_logistic_output_tells_two_classes_apart(names):
    labels = np.array(names)[(X[:, 0] > 0).astype(int)]
    fit = fitted(NET >> ct.logistic >> ct.identity, X, labels, 100)
    assert fit.cost == ct.logistic_error
    assert_array_equal(fit.classify(X), labels, strict=True)


def test_several_logistic_outputs_are_separate_labels():
    fit = fitted(ct.dense(2) >> ct.logistic, X, X[:, :2] > 0, 300)
    assert np.mean(fit.classify(X) == (X[:, :2] > 0)) > 0.97


def test_missing_targets_are_left_out_and_counted():
    Y = np.c_[spoilt(X @ [1, 2, 3], slice(0, 20), np.nan), spoilt(y, slice(50, 60), np.nan)]
    trainer = ct.GradientDescent(0.5, tolerance=1e-12)
    fit = ct.fit(ct.dense(2), X, Y, trainer=trainer, engine="numpy")
    assert fit.missing == 30
    assert_allclose(fit.values["0.weight"][0], [1, 2, 3], 1e-8)
    expected = np.linalg.lstsq(np.c_[X, np.ones(60)][:50], y[:50])[0]
    assert_allclose(fit.values["0.weight"][1], expected[:3], 1e-8)


def test_a_blank_label_is_missing():
    labels = [None, *np.array(list("abc"))[KINDS[1:]]]
    fit = fitted(CLASSIFIER, X, labels)
    assert (fit.missing, fit.classes.tolist()) == (1, list("abc"))


@pytest.mark.parametrize("start", [None, NET(3).init(0)])
def test_a_weight_is_a_repeated_row(start):
    counts = np.where(X[:, 2], 9, np.arange(60) % 3)  # these make the rare value the usual one
    repeated = fitted(NET, X.repeat(counts, axis=0), y.repeat(counts), start=start)
    for options in ({"weights": counts}, {"weights": counts[:, None] / 7}):
        assert_allclose(fitted(NET, X, y, start=start, **options).params, repeated.params, 1e-9)


def test_sigma_weighs_by_the_inverse_variance():
    sigma = rng.uniform(1, 3, 60)
    assert_allclose(
        fitted(NET, X, y, sigma=sigma).params, fitted(NET, X, y, weights=sigma**-2).params
    )


def test_one_row_is_enough():
    assert_allclose(fitted(NET, X[:1], y[:1]).predict(X[:1]), y[:1], 1e-5)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"X": spoilt(X, (7, 1), np.nan)}, "X has nan at row 7, column 1"),
        ({"X": sparse.csr_array(spoilt(X, (7, 1), -np.inf))}, "X has -inf at row 7, column 1"),
        ({"X": spoilt(X, (7, 1), 1e60), "dtype": "float32"}, "too large for float32"),
        ({"X": X * [1, 1e200, 1]}, "Column 1 is too large"),
        ({"y": y * 1e-200}, "Column 0 is too small"),
        ({"X": X[:0], "y": y[:0]}, "no rows"),
        ({"X": X.astype(str)}, "real numbers"),
        ({"model": NET(3), "X": np.stack([X, X], axis=2)}, "must have shape"),
        ({"y": spoilt(y, 5, np.inf)}, "y has inf at row 5"),
        ({"y": y * np.nan}, "Every target"),
        ({"y": y[:1]}, "X has 60 rows"),
        ({"y": 1.0}, "X has 60 rows"),
        ({"y": np.c_[y, y]}, "need 1 target"),
        ({"y": ["a", "b"] * 30}, "end the model with softmax"),
        ({"model": CLASSIFIER, "y": spoilt(KINDS, 9, 3)}, "y has 3 at row 9, column 0"),
        ({"model": CLASSIFIER, "y": list("abcd") * 15}, r"dense\(4\) >> softmax"),
        ({"model": CLASSIFIER, "y": ["a", 1, 2] * 20}, "mix text and numbers"),
        (
            {"model": CLASSIFIER, "y": list("abc") * 20, "validation": (X[:2], ["a", "z"])},
            "In validation: y has 'z' at row 1",
        ),
        ({"model": ct.embedding(3, 1), "X": spoilt(KINDS, 4, 3)}, "row 4, column 0"),
        ({"model": ct.tanh}, "no parameters"),
        ({"weights": np.ones(59)}, r"shape \(60,\)"),
        ({"weights": np.zeros(60)}, "0 everywhere"),
        ({"weights": spoilt(np.ones(60), 3, -1)}, "-1 at row 3"),
        ({"weights": np.ones(60), "sigma": np.ones(60)}, "not both"),
        ({"sigma": np.zeros(60) + X[:, 2]}, "sigma is 0"),
        ({"validation": 1.5}, "validation must be"),
        ({"start": [1, 2]}, "41 parameters"),
        ({"start": {"0.wieght": 1}}, "0.wieght"),
        ({"dtype": "float16"}, "float32 or float64"),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_bad_data_is_refused_with_its_place(changes, message):
    with pytest.raises(ValueError, match=message):
        fitted(**{"model": NET, "X": X, "y": y, **changes})
