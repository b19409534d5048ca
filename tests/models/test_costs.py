import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import catenary as ct

LINE = ct.affine(2, 2)
PARAMS, X = [0.5, -1, 2, 0.3, 0.1, -0.2], np.array([[1.0, 2], [0, -1], [0.5, 0.5]])
Y = np.array([[1.0, 0], [0.2, 1], [0, 0.7]])
SEPARABLE = [
    (ct.squared_error, ct.identity),
    (ct.absolute_error, ct.identity),
    (ct.huber(0.5), ct.identity),
    (ct.quantile(0.3), ct.identity),
    (ct.logistic_error, ct.logistic),
    (ct.poisson, ct.exp),
    (ct.cost(lambda f, y: np.cosh(f - y)), ct.identity),
]


def both(cost, *arguments, **options):
    return np.r_[cost.value(*arguments, **options), cost.gradient(*arguments, **options)]


@pytest.mark.parametrize(("cost", "link"), SEPARABLE, ids=repr)
def test_a_weight_of_two_is_a_repeated_row(cost, link):
    weighted = both(cost, LINE >> link, PARAMS, X, Y, weights=[20, 0, 10])
    assert_allclose(weighted, both(cost, LINE >> link, PARAMS, X[[0, 0, 2]], Y[[0, 0, 2]]))


@pytest.mark.parametrize(("cost", "link"), SEPARABLE, ids=repr)
def test_a_missing_target_adds_nothing(cost, link):
    missing = np.array([[True, False], [False, False], [True, True]])
    parts = [
        both(cost, LINE >> link, PARAMS, X, np.where(m, np.nan, Y)) for m in (missing, ~missing)
    ]
    assert_allclose(sum(parts), both(cost, LINE >> link, PARAMS, X, Y), atol=1e-15)
    nothing = both(cost, LINE >> link, PARAMS, X, np.full_like(Y, np.nan))
    assert not nothing.any()


def test_labels_and_one_hot_rows_cost_the_same():
    model, labels = LINE >> ct.softmax, [1, 0, 1]
    expected = both(ct.cross_entropy, model, PARAMS, X, np.eye(2)[labels])
    assert_allclose(both(ct.cross_entropy, model, PARAMS, X, labels), expected)
    for same in (["b", "a", "b"], sparse.csr_array(np.eye(2)[labels])):
        assert_allclose(both(ct.cross_entropy, model, PARAMS, X, same), expected)


def test_far_logits_and_log_rates_are_not_clipped():
    arguments = ct.affine(1, 2) >> ct.softmax, [900, -900, 0, 0], [1]
    assert_allclose(both(ct.cross_entropy, *arguments, [1]), [1800, 1, -1, 1, -1])
    arguments = ct.affine(1, 1) >> ct.exp, [-900, 0], [1], [2]
    assert_allclose(both(ct.poisson, *arguments), [1800, -2, -2])


def test_probabilities_need_no_link():
    assert ct.logistic_error.value(ct.identity(1), [], [0.25, 1], [1, 1]) == pytest.approx(
        np.log(2)
    )
    assert ct.cross_entropy.value(ct.identity(2), [], [[0, 1]], [[0, 1]]) == 0


@pytest.mark.parametrize(
    ("cost", "stage"),
    [(ct.cross_entropy, "softmax"), (ct.logistic_error, "logistic"), (ct.poisson, "exp")],
)
def test_outputs_outside_the_domain_say_which_stage_to_add(cost, stage):
    targets = np.eye(2)[[0, 1, 0]]
    with pytest.raises(ct.DataError, match=f"model >> ct.{stage}"):
        cost.value(LINE, PARAMS, X, targets)
    with pytest.raises(ct.DataError, match=f"model >> ct.{stage}"):
        ct.fit(LINE, X, targets, cost=cost)


@pytest.mark.parametrize(
    ("cost", "link", "y", "message"),
    [
        (ct.cross_entropy, ct.softmax, [0, 2, 1], "2 at row 1, column 0"),
        (ct.cross_entropy, ct.softmax, [0, 1, 0.5], "0.5 at row 2"),
        (ct.cross_entropy, ct.softmax, Y, "Row 1 of y does not add up"),
        (ct.logistic_error, ct.logistic, 2 * Y, "2 at row 0, column 0"),
        (ct.poisson, ct.exp, -Y, "cannot be negative"),
        (ct.squared_error, ct.identity, Y + np.inf, "inf at row 0"),
        (ct.squared_error, ct.identity, Y[:, 0], "need 2 targets"),
        (ct.squared_error, ct.identity, Y[:1], "X has 3 rows"),
        (ct.quantile([0.1, 0.5, 0.9]), ct.identity, Y[:, 0], r"dense\(3\)"),
        (ct.cost(lambda f, y: (f - y) @ (f - y)), ct.identity, Y * [1, np.nan], "per target"),
    ],
)
def test_targets_that_do_not_suit(cost, link, y, message):
    with pytest.raises((ct.DataError, ct.SizeError), match=message):
        cost.value(LINE >> link, PARAMS, X, y)


@pytest.mark.parametrize(
    "build",
    [
        lambda: ct.huber(0),
        lambda: ct.quantile([]),
        lambda: ct.quantile(1),
        lambda: ct.regularize(ct.poisson, -1),
    ],
)
def test_options_out_of_range(build):
    with pytest.raises(ValueError, match=r"must be|at least one"):
        build()


def test_quantiles_of_several_targets_come_target_by_target():
    model, cost = ct.affine(1, 4, bias=False), ct.quantile([0.25, 0.5])
    value = cost.value(model, [1, 2, 30, 40], [1], [[0, 50]])
    assert value == 0.75 * 1 + 0.5 * 2 + 0.25 * 20 + 0.5 * 10
