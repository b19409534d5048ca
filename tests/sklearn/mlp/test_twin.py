"""With the same arguments and seed, the estimators follow scikit-learn's to rounding."""

import inspect
import pickle
import warnings

import numpy as np
import pytest
from scipy import sparse
from sklearn import neural_network as theirs

import catenary as ct
from catenary import sklearn as ours

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

rng = np.random.default_rng(0)
X = rng.normal(size=(130, 5))
SIGNALS = X @ rng.normal(size=(5, 3)) + rng.normal(size=(130, 3))
WEIGHTS = rng.uniform(0, 3, 130)
TASKS = {
    "binary": ("MLPClassifier", np.where(SIGNALS[:, 0] > 0, "yes", "no"), {}),
    "multiclass": ("MLPClassifier", SIGNALS.argmax(axis=1) * 10 + 1, {}),
    "multilabel": ("MLPClassifier", (SIGNALS > 0).astype(int), {}),
    "regression": ("MLPRegressor", SIGNALS[:, 0], {}),
    "multioutput": ("MLPRegressor", SIGNALS, {}),
    "poisson": ("MLPRegressor", rng.poisson(np.exp(SIGNALS[:, :2] / 3)), {"loss": "poisson"}),
}
USUAL = {"hidden_layer_sizes": (7, 4), "batch_size": 50, "max_iter": 12, "alpha": 0.3}


def pair(task, **options):
    name, y, own = TASKS[task]
    options = {**USUAL, "learning_rate_init": 0.02, "random_state": 1, **own, **options}
    return getattr(ours, name)(**options), getattr(theirs, name)(**options), y


def assert_twins(mine, peer, tolerance=1e-9, X=X):
    fitted = {name for name in vars(peer) if name.endswith("_") and not name.startswith("_")}
    assert {name for name in vars(mine) if name.endswith("_")} == fitted
    for name in fitted:
        a, b = getattr(mine, name), getattr(peer, name)
        pairs = zip(a, b, strict=True) if name in ("coefs_", "intercepts_") else [(a, b)]
        for x, y in pairs:
            assert np.shape(x) == np.shape(y), name
            if np.asarray(y).dtype.kind == "f":
                np.testing.assert_allclose(x, y, rtol=tolerance, atol=tolerance, err_msg=name)
            else:
                assert np.array_equal(x, y), name
    for method in ("predict", "predict_proba", "predict_log_proba"):
        if hasattr(peer, method):
            a, b = getattr(mine, method)(X), getattr(peer, method)(X)
            assert (a.shape, a.dtype) == (b.shape, b.dtype)
            close = a.dtype.kind == "f" and np.allclose(a, b, tolerance, tolerance)
            assert close or np.array_equal(a, b), method


@pytest.mark.parametrize("name", ["MLPClassifier", "MLPRegressor"])
def test_every_argument_has_the_same_default_and_place(name):
    mine, peer = (inspect.signature(getattr(x, name)).parameters for x in (ours, theirs))
    for place, (key, argument) in enumerate(peer.items()):
        assert (mine[key].default, mine[key].kind) == (argument.default, argument.kind)
        assert argument.kind == argument.KEYWORD_ONLY or list(mine)[place] == key


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("solver", ["adam", "sgd"])
@pytest.mark.parametrize("early_stopping", [False, True])
@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["plain", "weighted"])
def test_stochastic_solvers(task, solver, early_stopping, weights):
    mine, peer, y = pair(task, solver=solver, early_stopping=early_stopping, n_iter_no_change=3)
    assert_twins(mine.fit(X, y, weights), peer.fit(X, y, weights))


@pytest.mark.parametrize(
    "options",
    [
        {"shuffle": False},
        {"activation": "logistic", "hidden_layer_sizes": 6},
        {"activation": "tanh", "batch_size": "auto"},
        {"activation": "identity", "hidden_layer_sizes": ()},
        {"beta_1": 0.5, "beta_2": 0.9, "epsilon": 0.1, "alpha": 0},
        {"learning_rate": "adaptive", "tol": 0.05, "n_iter_no_change": 2},
        {"tol": 9, "n_iter_no_change": np.inf},
        {"solver": "sgd", "nesterovs_momentum": False},
        {"solver": "sgd", "momentum": 0},
        {"solver": "sgd", "momentum": 1, "learning_rate_init": 0.001},
        {"solver": "sgd", "learning_rate": "invscaling", "power_t": 0.2},
        {
            "solver": "sgd",
            "learning_rate": "adaptive",
            "n_iter_no_change": 1,
            "tol": 0.05,
            "max_iter": 99,
        },
    ],
    ids=str,
)
def test_each_option(options):
    mine, peer, y = pair("multiclass", **options)
    assert_twins(mine.fit(X, y), peer.fit(X, y))


@pytest.mark.parametrize("task", ["binary", "multiclass", "multilabel", "regression", "poisson"])
@pytest.mark.parametrize("options", [{}, {"max_fun": 5}, {"tol": 0.05, "max_iter": 30}], ids=str)
def test_lbfgs(task, options):
    mine, peer, y = pair(task, solver="lbfgs", activation="tanh", **options)
    assert_twins(mine.fit(X, y, WEIGHTS), peer.fit(X, y, WEIGHTS), 1e-7)


@pytest.mark.parametrize("options", [{}, {"early_stopping": True}, {"solver": "lbfgs"}], ids=str)
def test_warm_start_on_the_native_engine(options):
    mine, peer, y = pair("multiclass", warm_start=True, max_iter=3, **options)
    for _ in range(3):
        assert_twins(mine.fit(X, y), peer.fit(X, y))
        assert mine.n_iter_ == 3


@pytest.mark.parametrize("options", [{}, {"solver": "sgd", "learning_rate": "invscaling"}], ids=str)
def test_partial_fit_keeps_the_solvers_state(options):
    mine, peer, y = pair("multiclass", **options)
    for rows in (np.flatnonzero(y != 1)[:60], slice(60), slice(60, 120)):
        for mlp in (mine, peer):
            mlp.partial_fit(X[rows], y[rows], WEIGHTS[rows], classes=[21, 1, 11])
        assert_twins(mine, peer)


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("options", [{}, {"solver": "sgd", "learning_rate": "invscaling"}], ids=str)
def test_a_stream_of_like_batches_follows_every_change_between_them(task, options):
    mine, peer, y = pair(task, batch_size="auto", **options)
    changes = {
        3: lambda mlp: mlp.coefs_[0].fill(0.1),
        5: lambda mlp: mlp.intercepts_.__setitem__(1, np.ones(4)),
        7: lambda mlp: mlp.set_params(alpha=0.01),
        9: lambda mlp: mlp.set_params(activation="tanh"),
        11: lambda mlp: mlp.partial_fit(X[:20], y[:20], WEIGHTS[:20]),
        13: lambda mlp: mlp.partial_fit(X[:21], y[:21]),
        15: lambda mlp: mlp.fit(X, y),
    }
    mine, peer, earlier = mine.fit(X, y), peer.fit(X, y), []
    for k in range(18):
        for mlp in (mine, peer):
            changes.get(k, id)(mlp)
            mlp.partial_fit(X[6 * k : 6 * k + 20], y[6 * k : 6 * k + 20])
        assert_twins(mine, peer)
        earlier.append((mine.coefs_[1], mine.coefs_[1].copy()))
    assert all(np.array_equal(*x) for x in earlier)
    copy = pickle.loads(pickle.dumps(mine))
    assert_twins(copy.partial_fit(X[:20], y[:20]), mine.partial_fit(X[:20], y[:20]))


def test_a_stream_shares_a_generator_and_outlives_bad_batches():
    mine, peer, y = pair("poisson", batch_size="auto")
    for mlp in (mine, peer):
        mlp.set_params(random_state=np.random.RandomState(0))
    for k in range(4):
        assert_twins(*(mlp.partial_fit(X[k : k + 9], y[k : k + 9]) for mlp in (mine, peer)))
        for rows, targets in [(X[:9] * np.nan, y[:9]), (X[:9], -1 - y[:9])] * (k == 2):
            with pytest.raises(ValueError, match=r"NaN|negative"):
                mine.partial_fit(rows, targets)
    assert mine.random_state.rand() == peer.random_state.rand()


def test_partial_fit_goes_on_from_fit_and_from_edited_weights():
    mine, peer, y = pair("regression")
    for mlp in (mine, peer):
        mlp.fit(X, y).coefs_[0][2] = 0
    assert_twins(mine, peer)
    for mlp in (mine, peer):
        mlp.intercepts_[1] = np.ones(4)
    assert_twins(mine, peer)
    assert_twins(mine.partial_fit(X, y), peer.partial_fit(X, y))


@pytest.mark.parametrize("form", [sparse.csr_array, sparse.csc_matrix, sparse.coo_array])
def test_sparse_input(form):
    mine, peer, y = pair("binary", early_stopping=True)
    thin = form(np.where(abs(X) > 1, X, 0))
    assert_twins(mine.fit(thin, y), peer.fit(thin, y), X=thin)


def test_float32_stays_float32():
    mine, peer, y = pair("multiclass")
    single = X.astype(np.float32)
    assert_twins(mine.fit(single, y), peer.fit(single, y), 1e-4, X=single)
    assert_twins(mine, peer, 1e-4)
    assert mine.coefs_[0].dtype == np.float32


@pytest.mark.parametrize(
    "options",
    [{}, {"tol": 9, "n_iter_no_change": 1}, {"solver": "lbfgs"}, {"batch_size": 999}],
    ids=str,
)
def test_the_same_kinds_of_warning(options):
    *mlps, y = pair("binary", **options)
    kinds = []
    for mlp in mlps:
        with warnings.catch_warnings(record=True, action="always") as caught:
            mlp.fit(X, y[:, None])
        kinds.append([each.category for each in caught])
    assert kinds[0] == kinds[1]


def _end_at_the_first_hidden_layer(mlp):
    mlp.n_layers_, mlp.out_activation_ = 2, "relu"


def _add_a_layer(mlp):
    width = mlp.n_outputs_
    mlp.coefs_.append(2 * np.eye(width))
    mlp.intercepts_.append(np.ones(width))


EDITS = {
    "activation": lambda mlp: mlp.set_params(activation="tanh"),
    "activation, as an attribute": lambda mlp: setattr(mlp, "activation", "logistic"),
    **{
        f"{name} output": lambda mlp, name=name: setattr(mlp, "out_activation_", name)
        for name in ("identity", "logistic", "softmax", "tanh", "exp")
    },
    "new matrices": lambda mlp: setattr(mlp, "coefs_", [-x for x in mlp.coefs_]),
    "a bias of one number": lambda mlp: mlp.intercepts_.__setitem__(0, 0.5),
    "a layer past n_layers_": _add_a_layer,
    "training's arguments": lambda mlp: mlp.set_params(hidden_layer_sizes=(2,), alpha=9),
}


def assert_same_predictions(mine, peer, methods=("predict", "predict_proba")):
    for method in methods:
        for rows in (X, X[:1]) if hasattr(peer, method) else ():
            a, b = getattr(mine, method)(rows), getattr(peer, method)(rows)
            if b.dtype.kind == "f":
                np.testing.assert_allclose(a, b, 1e-9, 1e-9, strict=True)
            else:
                assert a.tolist() == b.tolist()


@pytest.mark.parametrize("task", ["binary", "multiclass", "multilabel", "regression"])
@pytest.mark.parametrize("edit", EDITS)
def test_edits_to_a_fitted_estimator_are_followed(task, edit, tmp_path):
    mine, peer, y = pair(task, max_iter=3)
    for mlp in (mine, peer):
        mlp.fit(X, y).predict(X[:1])
        EDITS[edit](mlp)
    mine.save(tmp_path / "mlp")
    for copy in (mine, pickle.loads(pickle.dumps(mine)), ct.load(tmp_path / "mlp")):
        assert_same_predictions(copy, peer)
    for mlp in (mine, peer):
        mlp.coefs_[0][1] = 0
    assert_same_predictions(mine, peer)


def test_a_lower_n_layers_gives_a_hidden_layer_and_can_be_undone():
    mine, peer, y = pair("regression")
    for mlp in (mine, peer):
        _end_at_the_first_hidden_layer(mlp.fit(X, y))
    assert_same_predictions(mine, peer)
    mine = pickle.loads(pickle.dumps(mine))
    for mlp in (mine, peer):
        mlp.n_layers_, mlp.out_activation_ = 4, "identity"
    assert_twins(mine, peer)


def test_training_goes_on_with_a_new_activation():
    mine, peer, y = pair("multiclass")
    for mlp in (mine, peer):
        mlp.fit(X, y).set_params(activation="tanh").partial_fit(X, y)
    assert_twins(mine, peer)


def test_training_never_undoes_a_new_output_activation():
    regressor, _, y = pair("regression")
    regressor.fit(X, y).out_activation_ = "tanh"
    assert abs(regressor.partial_fit(X, y).predict(X)).max() <= 1
    classifier, _, y = pair("multiclass")
    classifier.fit(X, y).out_activation_ = "identity"
    with pytest.raises(ValueError, match="needs out_activation_='softmax'"):
        classifier.partial_fit(X, y)


def test_renamed_classes_keep_their_outputs():
    mine, peer, y = pair("multiclass", warm_start=True)
    for mlp in (mine, peer):
        mlp.fit(X, y).classes_[:] = [30, 10, 20]
    assert_same_predictions(mine, peer)
    plain = pair("multiclass", warm_start=True)[0].fit(X, y).fit(X, y)
    mine.classes_ = ["z", "x", "y"]
    mine.fit(X, np.array(mine.classes_)[y // 10])
    assert np.array_equal(mine.predict_proba(X), plain.predict_proba(X))
    assert mine.predict(X).tolist() == [mine.classes_[k // 10] for k in plain.predict(X)]
