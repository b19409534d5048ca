"""`fit` refuses a function that reads an array with an entry for each row."""

import numpy as np
import pytest

import catenary as ct

T = np.linspace(0.1, 5, 60)


@pytest.mark.parametrize("options", [{}, {"validation": 0.2}])
def test_a_cost_that_holds_weights_points_to_the_option(options):
    cost = ct.regularize(ct.cost(lambda p, y: T * (p - y) ** 2), 0.1)
    with pytest.raises(ct.SizeError, match="`weights=`"):
        ct.fit(ct.dense(1), T, T, cost=cost, **options)


@pytest.mark.parametrize("cost", [None, ct.cost(lambda p, y: (p - y) ** 2)])
def test_a_formula_that_holds_a_column_is_told_so(cost):
    with pytest.raises(ct.SizeError, match="Make that array a column of X"):
        ct.fit(ct.formula(lambda t, a: a * t + T, {"a": 1.0}), T, T, cost=cost)
