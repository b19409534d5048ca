"""Users' classes are never saved as ours, and their names have no effect on files."""

import enum
import pickle
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import catenary as ct
from catenary.sklearn import MLPClassifier, MLPRegressor, TableClassifier, TableRegressor

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X = np.random.default_rng(0).normal(size=(40, 2))
Y = (X[:, 0] > 0).astype(int)
TABLE, MLP = {"model": ct.dense(4), "members": 2}, {"hidden_layer_sizes": 4, "max_iter": 2}
OPTIONS = {TableRegressor: TABLE, TableClassifier: TABLE, MLPRegressor: MLP, MLPClassifier: MLP}


class Doubling:
    def predict(self, X):
        return 2 * super().predict(X)


@pytest.mark.parametrize("base", OPTIONS)
def test_an_estimator_with_its_own_behaviour_is_not_saved_or_exported(base, tmp_path):
    estimator = type(base.__name__, (Doubling, base), {})(**OPTIONS[base]).fit(X, Y)
    with pytest.raises(TypeError, match=r"without your predict\. Use pickle"):
        estimator.save(tmp_path / "model")
    for export in estimator.to_c, estimator.to_onnx:
        with pytest.raises(TypeError, match="predict would be lost"):
            export(tmp_path / "model.c")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["fit", "encode", "__getattr__", "threshold"])
def test_any_addition_counts(name, tmp_path):
    estimator = MLPRegressor(**MLP).fit(X, Y)
    estimator.__class__ = type("Own", (MLPRegressor,), {name: lambda *_: None})
    with pytest.raises(TypeError, match=f"without your {name}"):
        estimator.save(tmp_path / "model")


class Small(MLPRegressor):
    """Only its defaults are its own."""

    def __init__(self, max_iter=2):
        super().__init__(hidden_layer_sizes=3, max_iter=max_iter)


def test_a_subclass_that_only_sets_defaults_saves_as_its_base(tmp_path):
    pickle.dumps(Small())
    estimator = type("TableRegressor", (Small,), {})().fit(X, Y)
    estimator.save(tmp_path / "model")
    loaded = ct.load(tmp_path / "model")
    assert type(loaded) is MLPRegressor
    assert np.array_equal(loaded.predict(X), estimator.predict(X))


def as_subclass(value):
    fields = value.__getstate__()
    return type(type(value).__name__, (type(value),), {})(**fields)


@pytest.mark.parametrize("part", ["fit", "model", "stage", "cost", "trainer"])
def test_a_subclass_of_any_part_of_a_fit_is_not_saved(part, tmp_path):
    fit = ct.fit(ct.dense(1), X, Y, cost=ct.huber(), trainer=ct.Adam(epochs=1))
    if part == "stage":
        fit = replace(fit, model=as_subclass(fit.model) >> ct.tanh)
    elif part == "fit":
        fit = as_subclass(fit)
    else:
        fit = replace(fit, **{part: as_subclass(getattr(fit, part))})
    with pytest.raises(TypeError, match=r"only Catenary's own classes.*Use pickle"):
        fit.save(tmp_path / "model")
    assert not list(tmp_path.iterdir())


def test_classes_named_like_ours_have_no_effect(tmp_path):
    program = """
import sys, numpy as np, catenary as ct
from catenary.storage.names import RECORDS
for name, stored in RECORDS.items():
    for base in (object, ct.Cost, stored.kind):
        type(name, (base,), {})
ct.load(sys.argv[1])
fit = ct.fit(ct.dense(1), np.eye(3), [1, 2, 3], cost=ct.huber(), trainer=ct.Adam(epochs=1))
fit.save("model")
loaded = ct.load("model")
assert (loaded.model, loaded.cost, loaded.trainer) == (fit.model, fit.cost, fit.trainer)
"""
    old = Path(__file__).parent / "version_1" / "network.safetensors"
    subprocess.run([sys.executable, "-c", program, old], cwd=tmp_path, check=True)


def test_labels_of_an_enumeration_keep_their_text(tmp_path):
    labels = np.array(list(enum.Enum("Answer", {"NO": "no", "YES": "yes"}, type=str)), object)
    classifier = TableClassifier(**TABLE).fit(X, labels[Y])
    classifier.save(tmp_path / "model")
    assert ct.load(tmp_path / "model").classes_.tolist() == ["no", "yes"]
