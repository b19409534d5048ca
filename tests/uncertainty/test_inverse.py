"""`invert` calls a function on rows of its own, which an untraced one may not allow."""

import numpy as np
import pytest

import catenary as ct

T = np.linspace(0, 5, 50)
Y = 3 * np.exp(-T) + np.random.default_rng(0).normal(0, 0.01, 50)


@pytest.mark.parametrize(
    "function",
    [
        lambda t, a, k: a * np.exp(-k * (t - t[0])),
        lambda t, a, k: a * np.exp(-k * t) / np.exp(-k * t).max(),
    ],
)
def test_a_function_that_mixes_rows_is_refused(function):
    fit = ct.fit(ct.untraced(function, {"a": 2.0, "k": 2.0}), T, Y)
    with pytest.raises(ct.DataError, match="depends on the other rows"):
        fit.invert(1.5)


def test_one_that_does_not_is_inverted():
    fit = ct.fit(ct.untraced(lambda t, a, k: a * np.exp(-k * t), {"a": 2.0, "k": 2.0}), T, Y)
    assert fit.invert(1.5).value == pytest.approx(np.log(2), rel=0.01)
