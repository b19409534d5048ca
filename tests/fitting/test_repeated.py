"""A small fit that is made often becomes one native call, and stays the same fit."""

import pickle

import numpy as np
import pandas as pd
import pytest
from curves import BOUNDED, DECAY, T, drawn, quietly
from numpy.testing import assert_allclose

import catenary as ct
from catenary.fitting import repeated

_, Y = drawn(4)


@pytest.fixture(autouse=True)
def at_once(monkeypatch):
    monkeypatch.setattr(repeated, "CALLS_BEFORE_COMPILING", 0)


def is_quick(fit):
    return "message" not in vars(fit)  # it leaves the fields that have defaults alone


@pytest.mark.parametrize(
    "options", [{}, {"sigma": 0.05}, {"weights": 1 + T[:29]}, {"start": {"k": 1.0}}], ids=str
)
@pytest.mark.parametrize("model", [DECAY, BOUNDED], ids=["free", "bounded"])
def test_it_is_the_same_fit(model, options, tmp_path):
    t = T[:29][::-1]
    for y in Y[:, :29][:, ::-1]:
        quick, fit = (ct.fit(model, t, y, engine=x, **options) for x in ("auto", "numpy"))
        assert is_quick(quick) and not is_quick(fit)
        assert_allclose(quick.params, fit.params, 1e-7)
        assert_allclose(quick.standard_errors, fit.standard_errors, 1e-6)
        assert_allclose(quick.history["cost"][-1], fit.history["cost"][-1], 1e-12)
    quick.save(tmp_path / "fit")
    for copy in (pickle.loads(pickle.dumps(quick)), ct.load(tmp_path / "fit"), quick):
        assert_allclose(copy.interval(T, kind="mean"), fit.interval(T, kind="mean"), 1e-6)


@pytest.mark.parametrize("options", [{}, {"sigma": 0.05}, {"weights": 1 + T}], ids=list)
def test_series_with_gaps_keep_their_names(options):
    t, y = pd.Series(T, name="t"), pd.Series(np.where(T > 4, np.nan, Y[0]), name="y")
    options = {name: pd.Series(x, t.index) for name, x in options.items()}
    quick, fit = (ct.fit(DECAY, t, y, engine=x, **options) for x in ("auto", "numpy"))
    assert is_quick(quick) and (quick.missing, quick.plot_sample.names) == (7, ("t", "y"))
    assert quick.headers == fit.headers
    assert_allclose(quick.history["cost"][-1], fit.history["cost"][-1], 1e-12)
    assert_allclose(quick.standard_errors, fit.standard_errors, 1e-6)
    assert_allclose(quick.to_frame(), fit.to_frame(), 1e-6)
    with pytest.raises(ct.DataError, match="different orders"):
        ct.fit(DECAY, t, y[::-1])


def test_an_equations_outputs_with_gaps_are_weighted_by_their_noise():
    model = ct.ode(lambda t, y, a, b: [-a * y[0], a * y[0] - b * y[1]], [5, 0], {"a": 1, "b": 0.4})
    rng = np.random.default_rng(0)
    y = model.predict([1.2, 0.5], T) + rng.normal(size=(len(T), 2)) * [0.01, 0.1]
    y = pd.DataFrame(np.where(rng.random(y.shape) < 0.2, np.nan, y), columns=["gut", "blood"])
    quick, fit = (ct.fit(model, T, y, engine=x) for x in ("auto", "numpy"))
    assert is_quick(quick) and (quick.missing, quick.headers) == (fit.missing, fit.headers)
    assert (abs(quick.params - fit.params) < 0.01 * fit.standard_errors).all()
    assert_allclose(quick.standard_errors, fit.standard_errors, 0.01)
    assert_allclose(quick.history["cost"][-1], quick.resume(T, y).history["cost"][-1], 0.01)


def test_what_is_asked_for_later_does_not_see_later_changes_to_the_data():
    y = Y[0].copy()
    quick = ct.fit(DECAY, T, y)
    y[:] = 0
    assert_allclose(quick.covariance, ct.fit(DECAY, T, Y[0], engine="numpy").covariance, 1e-6)


def test_anything_unusual_takes_the_ordinary_way():
    assert not is_quick(quietly(ct.fit, DECAY, T, np.sin(3 * T)))
    for X, y, options in [(T[1:], Y[0], {}), (T + np.inf, Y[0], {}), (T, Y[0], {"sigma": -1.0})]:
        with pytest.raises(ValueError, match=r"rows|row 0"):
            ct.fit(DECAY, X, y, **options)
