import pickle
import threading

import numpy as np
import pandas as pd
import polars as pl
import pytest
from exported import run_onnx_file
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.estimator_checks import parametrize_with_checks

import catenary as ct
from catenary.data.examples import Examples
from catenary.data.splits import folds
from catenary.errors import DataError, ModelFileError, UncertaintyError
from catenary.sklearn import TableClassifier, TableRegressor
from catenary.sklearn.table import training
from catenary.sklearn.table.rows import merged
from catenary.storage.files import save

SMALL = {"model": ct.dense(16) >> ct.relu, "members": 2}
NOISE = 0.5
TOWNS = {f"town {k}": 3 * np.sin(k) for k in range(30)}


def flats(rows, seed):
    """A table with every kind of column, and the mean and the noisy values of a target."""
    rng = np.random.default_rng(seed)
    area, town = rng.uniform(20, 120, rows), rng.choice(list(TOWNS), rows)
    lift, heating = rng.random(rows) < 0.5, rng.choice(["gas", "oil", "wood"], rows)
    days = rng.integers(0, 1000, rows)
    frame = pd.DataFrame(
        {
            "area": area,
            "floor": np.where(rng.random(rows) < 0.1, np.nan, rng.integers(0, 9, rows)),
            "town": town,
            "heating": heating,
            "lift": lift,
            "listed": np.datetime64("2020-01-01", "ms") + days.astype("m8[D]"),
        }
    )
    mean = area / 10 + frame["town"].map(TOWNS).to_numpy() + lift + (heating == "oil") + days / 500
    return frame, mean, mean + rng.normal(0, NOISE, rows)


FRAME, _, RENT = flats(1000, 0)
NEW, NEW_MEAN, NEW_RENT = flats(3000, 1)
X = np.random.default_rng(2).normal(size=(100, 2))
Y = X[:, 0] - X[:, 1]


def grade(rent):
    return np.array(["low", "fair", "high"])[np.digitize(rent, [7, 11])]


def rms(errors):
    return np.sqrt(np.mean(errors**2))


@pytest.fixture(scope="module")
def regressor():
    return TableRegressor().fit(FRAME, RENT)


@pytest.fixture(scope="module")
def classifier():
    return TableClassifier().fit(FRAME, grade(RENT))


@pytest.mark.slow
@parametrize_with_checks([TableClassifier(**SMALL), TableRegressor(**SMALL)])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_every_kind_of_column_is_learned(regressor, classifier):
    assert all(regressor.encoding_.counts)
    assert rms(regressor.predict(NEW) - NEW_MEAN) < NOISE  # less than any one column explains
    assert classifier.score(NEW, grade(NEW_MEAN)) > 0.9


@pytest.mark.parametrize("level", [0.5, 0.8, 0.95])
def test_intervals_cover_their_level(regressor, level):
    low, high = regressor.predict_interval(NEW, level)
    covered = np.mean((low <= NEW_RENT) & (high >= NEW_RENT))
    assert level - 0.03 < covered < level + 0.07


def test_an_interval_needs_a_level_that_the_rows_can_support():
    fitted = TableRegressor(**SMALL).fit(X, Y)
    with pytest.raises(UncertaintyError, match="100 distinct training rows are too few"):
        fitted.predict_interval(X, 0.999)
    with pytest.raises(ValueError, match="level"):
        fitted.predict_interval(X, 95)


def test_columns_are_matched_by_name_in_pandas_and_polars(regressor):
    expected = regressor.predict(NEW)
    shuffled = NEW[NEW.columns[::-1]].assign(extra=1)
    assert np.array_equal(regressor.predict(shuffled), expected)
    assert np.array_equal(regressor.predict(pl.from_pandas(shuffled)), expected)
    assert regressor.feature_names_in_.tolist() == list(FRAME)
    assert regressor.predict(NEW[:0]).shape == (0,)
    with pytest.raises(DataError, match="area"):
        regressor.predict(NEW.drop(columns="area"))


def test_polars_trains_as_pandas_does(classifier):
    twin = clone(classifier).fit(pl.from_pandas(FRAME), pl.Series(grade(RENT)))
    assert np.array_equal(twin.params_, classifier.params_)


def test_a_new_blank_is_the_median(regressor):
    blank, median = (NEW.assign(area=x) for x in (np.nan, FRAME["area"].median()))
    assert np.allclose(regressor.predict(blank), regressor.predict(median))


@pytest.mark.parametrize("column", ["town", "heating"])
def test_a_new_category_is_like_the_known_ones_on_average(regressor, column):
    known = [regressor.predict(NEW[:300].assign(**{column: x})) for x in set(FRAME[column])]
    unseen = regressor.predict(NEW[:300].assign(**{column: "unheard of"}))
    assert rms(unseen - np.mean(known, axis=0)) < 0.5 * np.std(known, axis=0).mean()


def test_a_wild_number_gives_a_tame_prediction(regressor):
    predicted = regressor.predict(NEW.assign(area=1e300))
    assert abs(predicted - RENT.mean()).max() < 3 * np.ptp(RENT)


@pytest.mark.parametrize(("factor", "shift"), [(1e-4, 0), (1000, 1e6), (1e200, 0)])
def test_units_do_not_matter(factor, shift):
    plain = TableRegressor(**SMALL).fit(X, Y).predict(X)
    moved = X * [factor, 1] + [shift, shift]
    predicted = TableRegressor(**SMALL).fit(moved, Y * factor + shift).predict(moved)
    assert np.allclose((predicted - shift) / factor, plain, atol=1e-3)
    assert rms(plain - Y) < 0.2


def test_a_constant_target_is_predicted_exactly():
    assert set(TableRegressor(**SMALL).fit(X, np.full(100, 0.1)).predict(X)) == {0.1}


def test_several_targets_have_their_own_units_and_intervals():
    targets = np.column_stack([Y, 1e6 * X[:, 0]])
    fitted = TableRegressor(**SMALL).fit(X, targets)
    low, high = fitted.predict_interval(X)
    assert fitted.score(X, targets) > 0.95
    assert low.shape == (100, 2)
    assert np.mean((high - low)[:, 1]) > 1e5 * np.mean((high - low)[:, 0])


@pytest.mark.parametrize(
    "labels",
    [
        np.array([" Yes", "yes"]),
        np.array(["1", "01"], object),
        np.array([True, False]),
        np.array([-1, 2**62 + 1]),
        np.array([3, 7], object),
        np.array([2.0, 5.0], np.float32),
        pd.array([4, 9], "Int64"),
        pd.Categorical(["b", "a"]),
    ],
    ids=repr,
)
def test_labels_come_back_as_they_were_given(labels, tmp_path):
    y = labels[(X[:, 0] > 0).astype(int)]
    fitted = TableClassifier(**SMALL).fit(X, y)
    fitted.save(tmp_path / "model")
    for estimator in fitted, ct.load(tmp_path / "model"):
        predicted = estimator.predict([[-2, 0], [2, 0]])
        assert predicted.dtype == np.asarray(labels).dtype
        assert predicted.tolist() == labels.tolist()


def test_ten_rows_with_a_class_of_one_row_lose_no_class():
    y = ["a"] * 5 + ["b"] * 4 + ["c"]
    assert TableClassifier().fit(X[:10], y).predict(X[:10]).tolist() == y


def test_a_table_of_few_distinct_rows_is_learned():
    cells = np.array([["a", "x"], ["a", "y"], ["b", "x"], ["b", "y"]])
    fitted = TableClassifier(**SMALL).fit(np.repeat(cells, 200, 0), np.repeat([0, 1, 1, 0], 200))
    assert fitted.predict(cells).tolist() == [0, 1, 1, 0]


def test_weights_move_the_fit():
    twice, y = np.vstack([X, X]), np.repeat([0.0, 1.0], 100)
    fitted = TableRegressor(**SMALL).fit(twice, y, sample_weight=1e307 * (1 + 8 * y))
    assert abs(fitted.predict(X).mean() - 0.9) < 0.05


def test_copies_merge_into_bundles_and_weightless_rows_go():
    values = np.array([2.0, 1, 3, 1] + [4] * 7)[:, None]
    rows, _ = merged(Examples(values, 0 * values, np.array([1, 2, 0, 3] + [1] * 7)[:, None]))
    assert rows.X.ravel().tolist() == [1, 2, 4, 4]
    assert rows.weights.ravel().tolist() == [5, 1, 5, 2]


def test_folds_are_even_in_each_stratum():
    strata = np.repeat([0, 1, 2], [10, 1, 5])
    fold = folds(strata, 5, np.random.default_rng(0))
    assert [np.bincount(fold[strata == k]).tolist() for k in (0, 2)] == [[2] * 5, [1] * 5]
    assert fold[10] == -1


def test_the_seed_decides_the_fit_and_threads_and_row_order_do_not():
    def params(order, **options):
        return TableRegressor(**SMALL, **options).fit(X[::order], Y[::order]).params_

    assert np.array_equal(params(1, threads=1), params(-1, threads=3))
    assert not np.array_equal(params(1), params(1, random_state=1))


def test_an_interrupt_stops_the_other_members(monkeypatch):
    epochs, judge, busy = [], training._EarlyStopping.__call__, threading.Event()

    def watched(self, epoch, *rest):
        if threading.current_thread() is not threading.main_thread():
            epochs.append(epoch)
            if not busy.is_set():
                busy.set()
                raise KeyboardInterrupt
            self.cancelled.wait(5)
        return judge(self, epoch, *rest)

    monkeypatch.setattr(training._EarlyStopping, "__call__", watched)
    estimator = TableRegressor(**SMALL, threads=1)
    with pytest.raises(KeyboardInterrupt):
        estimator.fit(X, Y)
    assert set(epochs) == {1}
    assert not hasattr(estimator, "model_")


def test_any_open_stage_can_be_the_body():
    body = ct.dense(8) >> ct.layer_norm >> ct.residual(ct.tanh >> ct.dropout(0.1) >> ct.dense(8))
    fitted = TableRegressor(body, members=2).fit(X, Y)
    assert fitted.score(X, Y) > 0.9
    assert "layer_norm" in repr(fitted.model_)


def test_options_for_reading_reach_the_columns():
    frame = pd.DataFrame({"a": X[:, 0], "shop": np.arange(100) % 3, "b": [-999, 1, 2, 3] * 25})
    fitted = TableRegressor(**SMALL, categorical=["shop"], missing=[-999]).fit(frame, Y)
    assert fitted.encoding_.counts == (2, 4, 0)


def test_a_grid_search_over_a_pipeline():
    pipeline = make_pipeline(FunctionTransformer(), TableRegressor(members=2))
    bodies = [ct.constant([1.0]), SMALL["model"]]
    search = GridSearchCV(pipeline, {"tableregressor__model": bodies}, cv=2).fit(X, Y)
    assert search.best_params_ == {"tableregressor__model": SMALL["model"]}


def test_saving_and_pickling_keep_everything(regressor, tmp_path):
    regressor.save(tmp_path / "model")
    for copy in ct.load(tmp_path / "model"), pickle.loads(pickle.dumps(regressor)):
        assert type(copy) is TableRegressor
        assert copy.get_params() == regressor.get_params()
        assert np.array_equal(copy.predict_interval(NEW), regressor.predict_interval(NEW))


@pytest.mark.parametrize(
    "change", [{"classes_": np.arange(2)}, {"params_": np.zeros(3)}, {"encoding_": "{}"}]
)
def test_a_file_whose_parts_disagree_is_refused(classifier, change, tmp_path):
    with pytest.raises(ModelFileError):
        save(tmp_path / "model", "TableClassifier", classifier._saved_fields() | change)


def test_exports_take_the_encoded_rows(classifier, tmp_path):
    found = run_onnx_file(classifier.to_onnx(tmp_path / "model.onnx"), classifier.encode(NEW[:50]))
    assert np.allclose(found, classifier.predict_proba(NEW[:50]), rtol=0, atol=1e-9)
    classifier.to_c(tmp_path / "model.c")
    header = (tmp_path / "model.h").read_text()
    assert "x[0]: 'area'" in header
    assert "y[0]: the probability of 'fair'" in header


@pytest.mark.parametrize(
    ("estimator", "y", "message"),
    [
        (TableClassifier(), ["a"] * 100, "one class"),
        (TableClassifier(), ["a", "b", None, "a"] * 25, "blank .* at row 2"),
        (TableClassifier(), ["a", "b", "a", np.nan] * 25, "blank .* at row 3"),
        (TableClassifier(), ["a", 1] * 50, "mix text and numbers"),
        (TableClassifier(), Y, "Use TableRegressor"),
        (TableRegressor(), np.r_[Y[:7], np.nan, Y[8:]], "blank .* at row 7"),
        (TableRegressor(), ["a", "b"] * 50, "TableClassifier"),
        (TableRegressor(), Y[:99], "100 rows, but y has 99"),
        (TableRegressor(members=1), Y, "members"),
        (TableRegressor(threads=0), Y, "threads"),
        (TableRegressor(ct.affine(3, 4)), Y, "open stage"),
        (TableRegressor("relu"), Y, "Expected a model"),
    ],
)
def test_mistakes_are_named(estimator, y, message):
    with pytest.raises((ValueError, TypeError), match=message):
        estimator.fit(X, y)


@pytest.mark.parametrize(("lowest", "epochs"), [(0.5, 7), (0.002, 20)])
def test_only_a_noisy_run_is_stopped_when_its_error_rises(lowest, epochs):
    errors = iter([2 * lowest, lowest, *[1.5 * lowest] * 18])
    run = [training.Checkpoint(0, 1.2, np.zeros(1))]
    stopping = training._EarlyStopping(run, lambda _: next(errors), 20, 0.25, 1, threading.Event())
    assert next(k for k in range(1, 21) if stopping(k, np.zeros(1), None)) == epochs
