"""The estimators never pair rows or columns wrongly, merge labels, or fit what a mask hides."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import catenary as ct
from catenary.errors import DataError
from catenary.sklearn import MLPClassifier, MLPRegressor, TableClassifier, TableRegressor

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

rng = np.random.default_rng(0)
X = rng.normal(size=(60, 2))
Y = (X[:, 0] > 0).astype(int)
WEIGHTS = rng.uniform(1, 2, 60)
INDEX = rng.permutation(60) + 100
HIDDEN = np.arange(60) == 7
TABLE = {"model": ct.dense(8) >> ct.relu, "members": 2}
MLP = {"hidden_layer_sizes": 4, "max_iter": 3, "random_state": 0}
TABLES = [TableRegressor(**TABLE), TableClassifier(**TABLE)]
MLPS = [MLPRegressor(**MLP), MLPClassifier(**MLP)]


def each(estimators):
    return pytest.mark.parametrize("estimator", estimators, ids=lambda x: type(x).__name__)


def outputs(estimator, rows):
    return getattr(estimator, "predict_proba", estimator.predict)(rows)


def masked(values):
    return np.ma.array(values, mask=np.broadcast_to(HIDDEN, values.T.shape).T)


@each(TABLES + MLPS)
@pytest.mark.parametrize("form", [lambda x: x, list], ids=["array", "list"])
def test_masked_targets_and_weights_are_refused(estimator, form):
    fitted = clone(estimator).fit(X, Y)
    for method in filter(None, (getattr(fitted, x, None) for x in ("fit", "score", "partial_fit"))):
        for y in (Y, Y.astype(str), Y.astype("M8[D]"), Y[:, None]):
            with pytest.raises(DataError, match="y is masked at row 7"):
                method(X, form(masked(y)))
        with pytest.raises(DataError, match="sample_weight is masked at row 7"):
            method(X, Y, form(masked(WEIGHTS)))


@each(MLPS)
@pytest.mark.parametrize("rows", [masked(X), list(masked(X))], ids=["array", "list"])
def test_a_perceptron_refuses_masked_inputs(estimator, rows):
    fitted = clone(estimator).fit(X, Y)
    for call in (
        lambda: fitted.fit(rows, Y),
        lambda: fitted.partial_fit(rows, Y),
        lambda: fitted.fit(X, Y, X_val=rows, y_val=Y),
        lambda: fitted.predict(rows),
        lambda: fitted.encode(rows),
    ):
        with pytest.raises(DataError, match="X is masked at row 7"):
            call()


@each(TABLES)
@pytest.mark.parametrize("rows", [masked(X), list(masked(X))], ids=["array", "list"])
def test_a_masked_cell_of_a_table_is_a_blank(estimator, rows):
    blanked = masked(X).filled(np.nan)
    expected = outputs(clone(estimator).fit(blanked, Y), blanked)
    assert np.array_equal(outputs(clone(estimator).fit(rows, Y), rows), expected)


@each(TABLES + MLPS)
def test_a_mask_that_hides_nothing_changes_nothing(estimator):
    fitted = clone(estimator).fit(*map(np.ma.array, (X, Y, WEIGHTS)))
    expected = outputs(clone(estimator).fit(X, Y, WEIGHTS), X)
    assert np.array_equal(outputs(fitted, np.ma.array(X)), expected)


@each(TABLES + MLPS)
def test_rows_are_paired_by_their_index_labels(estimator):
    frame, y, weights = pd.DataFrame(X, INDEX), pd.Series(Y, INDEX), pd.Series(WEIGHTS, INDEX)
    plain = clone(estimator).fit(frame, Y, WEIGHTS)
    fitted = clone(estimator).fit(frame, y.sort_index(), weights[::-1])
    assert np.array_equal(outputs(fitted, frame), outputs(plain, frame))
    assert fitted.score(frame, y.sort_index(), weights[::-1]) == plain.score(frame, Y, WEIGHTS)
    with pytest.raises(DataError, match="same index labels in different orders"):
        fitted.fit(pd.DataFrame(X), pd.Series(Y)[::-1])


@each(TABLES[:1] + MLPS[:1])
@pytest.mark.parametrize(
    "names",
    [
        [400, 500],
        [0, 1],
        [1, 0],
        [0.5, 1.5],
        pd.MultiIndex.from_tuples([("a", 1), ("a", 2)]),
        pd.date_range("2024-01-01", periods=2),
    ],
    ids=["whole", "default", "reversed", "fractions", "tuples", "dates"],
)
def test_columns_whose_names_are_not_text_are_matched(estimator, names, tmp_path):
    frame = pd.DataFrame(X, columns=names)
    fitted = clone(estimator).fit(frame, Y)
    fitted.save(tmp_path / "model")
    for copy in (fitted, ct.load(tmp_path / "model")):
        assert np.array_equal(copy.predict(frame.iloc[:, ::-1]), fitted.predict(X))


@each(TABLES[:1] + MLPS[:1])
def test_a_whole_name_matches_as_an_integer_or_a_float(estimator):
    fitted = clone(estimator).fit(pd.DataFrame(X, columns=[400, 500]), Y)
    swapped = pd.DataFrame(X[:, ::-1], columns=[500.0, 400.0])
    assert np.array_equal(fitted.predict(swapped), fitted.predict(X))


@each(TABLES[:1] + MLPS[:1])
def test_the_columns_of_several_targets_are_matched_by_name(estimator, tmp_path):
    targets = pd.DataFrame({"a": X[:, 0], "b": 9 * X[:, 1]})
    fitted = clone(estimator).fit(X, targets)
    fitted.save(tmp_path / "model")
    loaded, swapped = ct.load(tmp_path / "model"), targets[["b", "a"]]
    assert loaded.score(X, swapped) == fitted.score(X, targets.to_numpy())
    if hasattr(fitted, "partial_fit"):
        expected = fitted.partial_fit(X, targets.to_numpy()).predict(X)
        assert np.array_equal(loaded.partial_fit(X, swapped).predict(X), expected)


@pytest.mark.parametrize("labels", [["AABB", "aabb", "AaBb"], ["1.1", "1.10", "1.2"]])
def test_similar_categories_and_classes_are_learned_apart(labels):
    frame = pd.DataFrame({"a": labels * 30})
    fitted = TableClassifier(**TABLE).fit(frame, ["Co", "CO", "co"] * 30)
    assert fitted.predict(frame[:3]).tolist() == ["Co", "CO", "co"]


def test_a_shuffled_dask_frame_keeps_its_rows_together():
    dd = pytest.importorskip("dask.dataframe")
    rng = np.random.default_rng(1)
    a, b = (pd.DataFrame({"key": rng.permutation(4000), x: rng.normal(size=4000)}) for x in "ab")
    frame = dd.from_pandas(a, 8).merge(dd.from_pandas(b, 8), on="key")
    frame["y"] = 2 * frame.a + 3 * frame.b
    line = MLPRegressor(hidden_layer_sizes=(), solver="lbfgs", random_state=0)
    line.fit(frame[["a", "b"]], frame.y)
    np.testing.assert_allclose(line.coefs_[0][:, 0], [2, 3], atol=1e-3)
    assert line.score(frame[["b", "a"]], frame.y) > 0.999
