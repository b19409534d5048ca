"""The estimators as citizens of scikit-learn, and what they add to its own."""

import copy
import pickle
import tracemalloc

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.datasets import load_iris
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import catenary as ct
from catenary.sklearn import MLPClassifier, MLPRegressor
from catenary.storage.codec import encode
from catenary.storage.container import pack
from catenary.storage.schema import schema

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

rng = np.random.default_rng(0)
X = rng.normal(size=(120, 3))
NUMBERS = X @ [1, -2, 0.5] + rng.normal(size=120)
LABELS = np.array(["low", "mid", "top"])[np.digitize(NUMBERS, [-1, 2])]
QUICK = {"hidden_layer_sizes": 6, "max_iter": 15, "learning_rate_init": 0.05, "random_state": 0}


def same_weights(a, b):
    return all(np.allclose(x, y, 1e-9, 1e-9) for x, y in zip(a.coefs_, b.coefs_, strict=True))


@parametrize_with_checks(
    [
        kind(hidden_layer_sizes=10, max_iter=40, learning_rate_init=0.02)
        for kind in (MLPClassifier, MLPRegressor)
    ]
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_a_grid_search_over_a_pipeline_in_two_processes():
    pipeline = make_pipeline(StandardScaler(), MLPClassifier(**{**QUICK, "max_iter": 40}))
    grid = {"mlpclassifier__alpha": [1e4, 1e-3], "mlpclassifier__activation": [ct.elu(alpha=2)]}
    search = GridSearchCV(pipeline, grid, cv=3, n_jobs=2).fit(*load_iris(return_X_y=True))
    assert search.best_params_["mlpclassifier__alpha"] == 1e-3
    assert search.best_score_ > 0.9


@pytest.mark.parametrize("twin_of", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_goes_on_alike_and_apart(twin_of):
    mlp = MLPRegressor(**QUICK).fit(X, NUMBERS)
    twin = twin_of(mlp)
    assert same_weights(twin.partial_fit(X, NUMBERS), mlp.partial_fit(X, NUMBERS))
    twin, before = twin_of(mlp), mlp.predict(X)
    twin.intercepts_[-1] += 1
    np.testing.assert_allclose(twin.predict(X), before + 1)
    assert np.array_equal(mlp.predict(X), before)


def test_an_activation_by_name_stage_or_function():
    kinds = "silu", ct.silu, lambda x: x / (1 + np.exp(-x)), "relu"
    first, *others = (MLPRegressor(activation=x, **QUICK).fit(X, NUMBERS) for x in kinds)
    assert [same_weights(first, other) for other in others] == [True, True, False]


@pytest.mark.parametrize(
    ("kind", "y", "loss"),
    [
        (MLPRegressor, NUMBERS, lambda f, y: (f - y) ** 2 / 2),
        (MLPClassifier, LABELS, lambda p, y: -y * np.log(p)),
        (MLPClassifier, LABELS == "low", lambda p, y: -y * np.log(p) - (1 - y) * np.log(1 - p)),
    ],
)
def test_ones_own_loss_equals_the_built_in(kind, y, loss):
    assert same_weights(kind(loss=loss, **QUICK).fit(X, y), kind(**QUICK).fit(X, y))


@pytest.mark.parametrize("loss", ["absolute_error", "huber"])
def test_robust_losses_ignore_outliers(loss):
    y = np.where(np.arange(120) % 10, NUMBERS, 200)
    options = {**QUICK, "max_iter": 100}
    assert MLPRegressor(loss, **options).fit(X, y).score(X, NUMBERS) > 0.7
    assert MLPRegressor(**options).fit(X, y).score(X, NUMBERS) < 0


def test_quantiles_stop_early_by_their_own_loss():
    cost = ct.quantile([0.1, 0.9])
    mlp = MLPRegressor(cost, **{**QUICK, "max_iter": 150}).fit(X, NUMBERS, X_val=X, y_val=NUMBERS)
    residuals = NUMBERS[:, None] - mlp.predict(X)
    np.testing.assert_allclose((residuals < 0).mean(axis=0), [0.1, 0.9], atol=0.05)
    pinball = (residuals * (np.array([0.1, 0.9]) - (residuals < 0))).sum(axis=1).mean()
    assert mlp.best_validation_score_ == pytest.approx(-pinball)


def test_class_weights_are_sample_weights():
    _, codes, counts = np.unique(LABELS, return_inverse=True, return_counts=True)
    for given, weights in (("balanced", 40 / counts), ({"top": 5}, np.array([1, 1, 5]))):
        weighted = MLPClassifier(class_weight=given, **QUICK).fit(X, LABELS)
        assert same_weights(weighted, MLPClassifier(**QUICK).fit(X, LABELS, weights[codes]))


def test_a_batch_without_weight_is_harmless():
    weights = np.arange(120) >= 60
    mlp = MLPRegressor(batch_size=20, shuffle=False, **QUICK).fit(
        X, NUMBERS + 99 * ~weights, weights
    )
    assert mlp.score(X[60:], NUMBERS[60:]) > 0.7


def test_dropout_acts_only_in_training():
    mlp, again = (MLPRegressor(dropout=0.5, **QUICK).fit(X, NUMBERS) for _ in range(2))
    assert same_weights(mlp, again)
    assert mlp.loss_ > MLPRegressor(**QUICK).fit(X, NUMBERS).loss_
    hidden = np.maximum(X @ mlp.coefs_[0] + mlp.intercepts_[0], 0)
    np.testing.assert_allclose(mlp.predict(X), (hidden @ mlp.coefs_[1] + mlp.intercepts_[1])[:, 0])


def test_ones_own_validation_set_picks_the_best_epoch():
    mlp = MLPClassifier(**QUICK).fit(X[:80], LABELS[:80], X_val=X[80:], y_val=LABELS[80:])
    assert mlp.t_ == 80 * mlp.n_iter_
    assert mlp.score(X[80:], LABELS[80:]) == max(mlp.validation_scores_) > mlp.validation_scores_[0]


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("classes", [2, 3])
def test_early_stopping_loses_no_class(seed, classes):
    y = np.append(np.arange(19) % (classes - 1), 9)
    options = {**QUICK, "max_iter": 1, "learning_rate_init": 1, "alpha": 0, "random_state": seed}
    marked = np.column_stack(
        [X[:20], y == 9]
    )  # only the lone row can move the last column's weights
    mlp = MLPClassifier(early_stopping=True, validation_fraction=0.6, activation="tanh", **options)
    still = clone(mlp).set_params(learning_rate_init=1e-9)
    assert not np.allclose(mlp.fit(marked, y).coefs_[0][3], still.fit(marked, y).coefs_[0][3])


def test_sparse_input_is_not_made_dense():
    wide = sparse.random_array((20_000, 2_000), density=0.001, rng=0, format="csr")
    tracemalloc.start()
    MLPClassifier((2,), max_iter=1).fit(wide, np.arange(20_000) % 2).predict(wide)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20_000 * 2_000 * 8 / 4


def test_an_interrupt_keeps_the_last_epoch(monkeypatch):
    def interrupt(message):
        if message.startswith("Iteration 4,"):
            raise KeyboardInterrupt

    monkeypatch.setattr("builtins.print", interrupt)
    mlp = MLPRegressor(verbose=True, **QUICK)
    with pytest.raises(KeyboardInterrupt):
        mlp.fit(X, NUMBERS)
    assert same_weights(mlp, MLPRegressor(**{**QUICK, "max_iter": 3}).fit(X, NUMBERS))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"alpha": -1}, "alpha must be"),
        ({"solver": "newton"}, "solver is 'newton'"),
        ({"batch_size": 0}, "batch_size"),
        ({"hidden_layer_sizes": (4, 0)}, "hidden_layer_sizes"),
        ({"activation": "swish"}, "activation is 'swish'"),
        ({"activation": ct.layer_norm}, "no parameters"),
        ({"loss": "hinge"}, "loss is 'hinge'"),
        ({"loss": "poisson"}, "negative"),
        ({"dropout": 0.1, "solver": "lbfgs"}, "dropout needs"),
        ({"early_stopping": True, "validation_fraction": 0.001}, "too small"),
        ({"solver": "sgd", "learning_rate_init": 1e4}, "diverged"),
    ],
)
def test_a_mistake_is_named_and_leaves_no_model(options, message):
    mlp = MLPRegressor(**{**QUICK, **options})
    with pytest.raises(ValueError, match=message):
        mlp.fit(X, NUMBERS)
    with pytest.raises(NotFittedError):
        mlp.predict(X)


def test_a_failure_loses_nothing():
    mlp = MLPRegressor(solver="sgd", batch_size=10, **{**QUICK, "learning_rate_init": 0.01})
    before = mlp.fit(X, NUMBERS).predict(X)
    for train in (mlp.fit, mlp.partial_fit):
        with pytest.raises(ct.DivergenceError):
            train(X * 1e30, NUMBERS)
        assert np.array_equal(mlp.predict(X), before)
    assert mlp.partial_fit(X, NUMBERS).score(X, NUMBERS) > 0.7


def test_mistakes_in_the_data():
    mlp = MLPClassifier(warm_start=True, **QUICK).fit(X, LABELS)
    before, holed = mlp.predict_proba(X), X.copy()
    holed[7, 2] = np.nan
    for call, message in [
        (lambda: mlp.predict(holed), "row 7, column 2"),
        (lambda: mlp.fit(X, LABELS == "low"), "same classes"),
        (lambda: mlp.partial_fit(X[:2], ["low", "new"]), "'new' at row 1"),
        (lambda: mlp.partial_fit(X[:2], [1, 2]), "not in classes_"),
        (lambda: mlp.fit(X, LABELS, X_val=X), "both X_val and y_val"),
        (lambda: mlp.fit(X, LABELS, X_val=holed, y_val=LABELS), "In X_val"),
        (lambda: mlp.fit(X, LABELS, -np.ones(120)), "not negative"),
        (lambda: mlp.set_params(class_weight={"Low": 2}).fit(X, LABELS), "class_weight has"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    assert np.array_equal(mlp.predict_proba(X), before)


def test_a_saved_estimator_predicts_and_trains_on(tmp_path):
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    own = {"activation": lambda x: np.sin(x), "loss": lambda p, y: (p - y) ** 2}
    mlp = MLPClassifier(**own, **QUICK).fit(frame, LABELS)
    mlp.save(tmp_path / "mlp.cat")
    loaded = ct.load(tmp_path / "mlp.cat")
    assert type(loaded) is MLPClassifier
    assert np.array_equal(loaded.predict(frame), mlp.predict(frame))
    assert same_weights(loaded.partial_fit(frame, LABELS), mlp.partial_fit(frame, LABELS))
    with pytest.raises(ValueError, match="same order"):
        loaded.predict(frame[["b", "a", "c"]])


@pytest.mark.parametrize(
    "spoil",
    [
        lambda fields: fields["coefs_"][0].fill(np.nan),
        lambda fields: fields["intercepts_"][1].fill(np.inf),
        lambda fields: fields.update(classes_=fields["classes_"][:1]),
        *(lambda fields, x=x: fields.pop(x) for x in ("classes_", "_multilabel", "t_", "n_iter_")),
    ],
)
def test_a_file_with_unusable_fitted_state_is_refused(tmp_path, spoil):
    fields = MLPClassifier(**QUICK).fit(X, LABELS)._saved_fields()
    spoil(fields)
    (tmp_path / "mlp.cat").write_bytes(pack(encode(["MLPClassifier", fields], schema())))
    with pytest.raises(ct.ModelFileError, match="not a valid model"):
        ct.load(tmp_path / "mlp.cat")


@pytest.mark.parametrize("y", [LABELS, LABELS == "low", np.column_stack([X > 0])[:, :2]])
def test_exports_give_the_probabilities_of_the_classes(tmp_path, y):
    mlp = MLPClassifier(dropout=0.1, **QUICK).fit(X.astype(np.float32), y)
    session = onnxruntime.InferenceSession(str(mlp.to_onnx(tmp_path / "mlp.onnx")))
    (exported,) = session.run(None, {"x": mlp.encode(X)})
    np.testing.assert_allclose(exported, mlp.predict_proba(X), atol=1e-5)
    header = mlp.to_c(tmp_path / "mlp.c").with_suffix(".h").read_text()
    assert f"y[1]: the probability of {mlp.classes_.tolist()[1]!r}" in header
