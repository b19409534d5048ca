"""A function written for all rows at once gives NumPy's values, or is refused with the remedy."""

import itertools
import random
from collections import deque

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, interpolate, signal, special, stats

import catenary as ct
from catenary.data.row_arrays import check_cost_arrays, check_formula_arrays

T = np.linspace(0.1, 5, 60)
CENTRES = np.array([1.0, 2, 4])

ALONG_AXES = """sum mean max min amax std var prod size median ptp nanmax nansum average cumsum
    cumprod flip flipud sort argsort argmax gradient trapezoid unique"""
ACROSS_ROWS = {
    **{name: lambda u, name=name: u / getattr(np, name)(u) for name in ALONG_AXES.split()},
    "steps": lambda u: np.diff(np.append(0, u)),
    "lag": lambda u: np.hstack([0, u])[:-1],
    "lead": lambda u: np.append(u, 0)[1:],
    "methods": lambda u: u / u.sum() + u.max(),
    "a sum first": lambda u: (1 / u.sum()) * u,
    "axis": lambda u: u - u.mean(axis=0),
    "size attribute": lambda u: u / u.size,
    "len": lambda u: u / len(u),
    "shape": lambda u: u / u.shape[0],
    "np.shape": lambda u: u / np.shape(u)[-1],
    "norm": lambda u: u / np.linalg.norm(u),
    "roll": lambda u: np.roll(u, 1),
    "dot": lambda u: np.dot(u, u),
    "matmul": lambda u: u / (u @ u),
    "diff": lambda u: np.diff(u, prepend=0),
    "first": lambda u: u - u[0],
    "last": lambda u: u / u[-1],
    "reversed": lambda u: u[::-1],
    "shifted": lambda u: u[1:] - u[:-1],
    "any": lambda u: u * np.any(u > 1),
    "shifted mask": lambda u: np.roll(u > 1, 1),
    "count": lambda u: u / (u > 1).sum(),
    "ones": lambda u: np.cumsum(np.ones_like(u)),
    "accumulate": np.maximum.accumulate,
    "convolve": lambda u: np.convolve(u, [0.5, 0.5], "same"),
    "pad": lambda u: np.pad(u, 1),
    "percentile": lambda u: u / np.percentile(u, 90),
    "builtin sum": lambda u: u / sum(u),
    "columns": lambda u: (u[:, None] / (u[:, None] - CENTRES).max(axis=0)).sum(axis=1),
    "outer": lambda u: u / np.outer(u, CENTRES).max(),
    "stacked": lambda u: u / np.stack([u, u * u]).max(),
    "side by side": lambda u: u / np.hstack([u, u * u]).max(),
    "each of a stack": lambda u: ((s := np.stack([u, u * u])) / s.max(-1, keepdims=True))[0],
    "transposed": lambda u: ((s := np.stack([u, u * u]).T) - s.mean(axis=0)) @ CENTRES[:2],
    "new axis": lambda u: u / u[None].max(),
    "new axis alone": lambda u: u[None].max(),
    "sum alone": np.sum,
    "sum of a vector alone": lambda u: np.atleast_1d(u).sum(),
    "pairs of rows": lambda u: np.exp(-((u[:, None] - u) ** 2)).sum(axis=1),
    "size of a stack": lambda u: u / np.stack([u, u]).size,
    "length of a vector": lambda u: u / len(np.atleast_1d(u)),
    "shape as numbers": lambda u: u / np.prod(u.shape),
    "row numbers": lambda u: u * np.ones(u.shape).cumsum(),
    "entry of a join": lambda u: u * np.append(1, u)[1],
    "split": lambda u: u - np.split(np.stack([u, 2 * u]), 2)[1].mean(),
    "broadcast": lambda u: u / np.broadcast_to(u, (2, *u.shape)).max(),
    "loop over rows": lambda u: [k * x for k, x in enumerate(np.atleast_1d(u))],
    "only far out": lambda u: np.where(u > 1e9, u / np.stack([u, u]).max(), 0),
    "after a sum of peaks": lambda u: np.cumsum((u - CENTRES[:, None]).sum(axis=0)),
}
OPERANDS = {
    "input": (1, lambda t, a: t),
    "computed": (1, lambda t, a: np.exp(-((t - a) ** 2))),
    "column": (2, lambda x, a: np.log(x[0] + 1)),
    "product": (2, lambda x, a: x @ np.stack([a, a])),
    "vector": (1, lambda t, a: a * np.atleast_1d(t)),
    "flattened": (1, lambda t, a: t.ravel()),
}


@pytest.mark.parametrize("name", ACROSS_ROWS)
def test_work_across_rows_is_refused(name):
    for inputs, operand in OPERANDS.values():
        with pytest.raises(ct.TraceError, match=r"one row at a time.*outside the function"):
            ct.formula(lambda x, a, u=operand: ACROSS_ROWS[name](u(x, a)), {"a": 1.0}, inputs)


@pytest.mark.parametrize("unit", [1, 1j])
def test_a_change_that_only_a_column_would_see_is_refused(unit):
    def add_line(y, t):
        y += t

    def function(t, a):
        y = unit * a * t
        add_line(y, t)
        return y

    with pytest.raises(ct.TraceError, match=r"`\+=`.*whole columns.*`a = a \+ b`"):
        ct.formula(function)


def test_only_a_doubtful_function_is_run_on_columns_and_never_on_numbers():
    def kinds_seen(function, inputs=1):
        seen = []
        ct.formula(lambda x, a: seen.append(x) or function(x, a), inputs=inputs)
        assert not any(isinstance(x, np.ndarray) for x in seen)
        return [x.ndim for x in seen]

    assert kinds_seen(with_zeros) == kinds_seen(lambda t, a: np.polyval([a, 1], t)) == [0, 0]
    assert kinds_seen(lambda x, a: a * x[0] + np.sum(x * CENTRES), 3) == [1, 1]
    assert kinds_seen(lambda t, a: np.stack([t, a * t])) == [0, 0, 1]


def with_zeros(t, a):
    y = np.zeros_like(t)
    y += a * t
    return y


@pytest.mark.parametrize(
    "function",
    [
        with_zeros,
        lambda t, a: a * np.ones(t.shape) + np.full_like(t, a) + np.ones(np.shape(t)),
        lambda t, a: np.sum(np.exp(-a * (t[:, None] - CENTRES) ** 2), axis=1) + t,
        lambda t, a: np.exp(-a * (t[None, :] - CENTRES[:, None]) ** 2).max(axis=0) + t,
        lambda t, a: np.exp(-a * (t - CENTRES[:, None]) ** 2).mean(axis=0) * t,
        lambda t, a: np.exp(-a * (t[:, None] - CENTRES[:1]) ** 2).sum(axis=1) + t,
        lambda t, a: np.exp(-a * np.outer(t, CENTRES)) @ CENTRES + t,
        lambda t, a: np.cumsum(a * t.reshape(-1, 1) * CENTRES, axis=1)[:, ::-1][:, 1] + t,
        lambda t, a: np.column_stack([t, t * t]) @ np.stack([a, 2 * a]) + t,
        lambda t, a: np.vstack([t, a * t * t]).max(axis=0) + t,
        lambda t, a: np.sum(np.stack(deque([t, a * t])), axis=0) + t,
        lambda t, a: np.squeeze(a * np.atleast_1d(t)) + t.T + t[:] + t[...],
        lambda t, a: np.polyval([a, 1, 2], t) + np.dot(a, t) + np.sinc(t),
        lambda t, a: t * np.sum(a) * np.max(a * CENTRES) / np.size(a),
        lambda t, a: a * (((t > 1) & (t < 4)) + (t > 2) + (t > 3)),
        lambda t, a: a * (~(t > 1) + np.isfinite(t)) + sum([t > 1, t > 2]),
        lambda t, a: a * np.stack([t > 1, t > 2]).sum(axis=0) + ((t > 1) ^ (t > 2)),
        lambda t, a: a * (np.where(t > 1, t > 2, True) + (t > 3) * (t > 4)),
    ],
)
def test_work_within_rows_gives_what_numpy_gives_for_all_rows(function):
    found = ct.formula(function, {"a": 1.5}).predict([1.5], T, engine="numpy")
    assert_allclose(found[:, 0], function(T, 1.5), 1e-13)


def sine_series(t, a):
    term = total = t  # on a column, this would overwrite the data
    for k in (2, 4):
        term = -term * t * t / (k * (k + 1))
        total += term
    return a * total


def peaks(x, heights, centres):
    return np.sum(heights * np.exp(-((x - centres) ** 2)))


@pytest.mark.parametrize(
    ("function", "start"),
    [
        (lambda t, a: peaks(t, a, a) + t, [1.5]),
        (lambda t, a: peaks(np.atleast_1d(t), a, a) + t, [1.5]),
        (lambda t, a: np.prod(1 + t / a) * np.max(a * t) * np.linalg.norm(t - a) + t, [1.5]),
        (lambda t, a: np.atleast_1d(t) @ a + t / len(a) / a.size, [1.5]),
        (lambda t, a: a * np.atleast_1d(t)[0], 1.5),
        (lambda t, a: np.diff(np.hstack([0, np.tanh(a * t), 1])), 1.5),
        (
            lambda t, a: np.append(1, t) @ a + np.append(1, t)[1] * len(np.append(1, t)) + t,
            [1.5, 2],
        ),
        (lambda t, a: np.sum(np.append(1, t) * a) + t, [1.5, 2]),
        (lambda t, a: a * np.append(t, 1).max(), 1.5),
        (lambda t, a: [a * u for u in np.atleast_1d(t)], 1.5),
        (lambda t, a: np.exp(-np.outer(t, a)).sum(), [1.5, 2]),
        (lambda t, a: np.hstack([1, t, t * t]) @ a + np.repeat(t, 3).sum(), [1.5, 2, 3]),
        (lambda t, a: np.max(np.stack([a, t])) + np.max(np.vstack([t, a])), 1.5),
        (lambda t, a: np.stack([a * t, t * t]).max() + a, 1.5),
        (lambda t, a: np.stack([a * t]).sum(), 1.5),
        (lambda t, a: np.where(np.array([True, False]), [t, a], [a, t]) * t, 1.5),
        (lambda t, a: np.exp(-np.outer(t, a)).sum(), [1.5]),
        (lambda t, a: np.stack([a, t])[1] * t, 1.5),
        (lambda t, a: a * (v := np.append(1, t))[0] + v[1] / v.size, 1.5),
        (lambda t, a: (s := np.stack([t, a * t]))[s.size - 1] * t, 1.5),
        (lambda t, a: np.stack([t, a * t])[(t > 2).astype(int)] * t, 1.5),
        (lambda t, a: np.sum(a * t) + t, np.linspace(1, 2, 53)),
        (lambda t, a: (np.sum(a * t) if np.ndim(t) == 0 else np.outer(t, a) @ [1, 1]) + t, [1, 2]),
        (sine_series, 1.5),
        (lambda t, a: (e := np.exp((z := np.stack([t, a * t])) - z.max())) / e.sum(), 1.5),
        (lambda t, a: (w := np.stack([1, a * t, t * t]))[1] / w.sum(), 1.5),
        (lambda t, a: np.sum(a * np.stack([t, t * t])) + t, [1.5, 2]),
        (lambda t, a: np.concatenate([t[None], a]) @ np.ones(3) + t, [1.5, 2]),
    ],
)
def test_code_for_one_row_still_works(function, start):
    model = ct.formula(function, {"a": start})
    expected = [np.ravel(function(t, np.array(start))) for t in T]
    assert_allclose(model.predict(model.init(), T, engine="numpy"), expected, 1e-13)


X = np.column_stack([T, np.sin(T), 1 / T])


@pytest.mark.parametrize(
    "function",
    [
        lambda x, w: (x - x.mean(axis=0)) @ w,
        lambda x, w: (w * x / np.std(x, 0)).sum(axis=-1),
        lambda x, w: w * (x - x.min(axis=0)),
        lambda x, w: np.cumsum(np.tanh(x), axis=0) @ w,
        lambda x, w: ((x - w[:, None]) ** 2).sum(axis=0),
        lambda x, w: (w[:2, None] * np.stack([x[0], x[1]])).sum(axis=0),
        lambda x, w: (z := np.exp(1j * x[0])) / np.stack([z, x[1]]).sum(),
        lambda x, w: x[0] / np.max([x[0], x[1]]),
    ],
)
def test_inputs_taken_for_a_matrix_are_refused(function):
    with pytest.raises(ct.TraceError, match="something else for whole columns"):
        ct.formula(function, {"w": CENTRES}, inputs=3)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, w: (x - x.mean()) @ w / x.std() + x[0] / x.sum(),
        lambda x, w: w @ (x - x.mean(axis=-1, keepdims=True)),
        lambda x, w: w @ (x / x.sum(axis=0)) + x[0] * x.max(axis=0),
        lambda x, w: np.sum(w * x, axis=0),
        lambda x, w: (np.ones_like(np.atleast_1d(x[0])) * (x @ w))[0],
        lambda x, w: (x[::-1] - x[0]) @ w + np.cumsum(x) @ w,
        lambda x, w: abs(x[:, None] - x).sum(axis=0) @ w,
        lambda x, w: np.linalg.norm(np.stack([x[0] - w[0], x[1] - w[1]])),
    ],
)
def test_work_along_the_inputs_of_one_row(function):
    model = ct.formula(function, {"w": CENTRES}, inputs=3)
    found = model.predict(CENTRES, X, engine="numpy")[:, 0]
    assert_allclose(found, [function(x, CENTRES) for x in X], 1e-12)


def test_a_cost_cannot_scale_several_targets_by_their_columns():
    cost = ct.cost(lambda p, y: np.mean(abs(p - y)) + np.mean(((p - y) / y.std(axis=0)) ** 2))
    with pytest.raises(ct.TraceError, match="something else for whole columns"):
        cost.bound_to(3, 3)
    ct.cost(lambda p, y: np.sum((p / p.sum() - y) ** 2, axis=0)).bound_to(3, 3)


STEPS = """u[None]; u[:, None]; u[..., 0]; u[0]; u[-1]; u[::-1]; u.T; u.ravel(); np.sin(u); u + t
    u * w[:, None]; u @ w; w @ u; np.outer(u, w); np.tile(u, 2); np.roll(u, 1); u * v; u - v
    np.diff(u, axis=0); np.stack([u, v]); np.stack([u, v], -1); np.vstack([u, v]); u.reshape(2, -1)
    np.column_stack([u, v]); np.hstack([u, v]); np.append(1, u); np.split(u, 2)[1]; u.sum(); u.max()
    u.mean(axis=0); u.sum(axis=-1); u.max(axis=1); np.cumsum(u, axis=-1); v / u.size; v / len(u)
    v * sum(u.shape); np.ones(u.shape) * v; np.broadcast_to(u, (2, *u.shape)); abs(u + 1j * v)
    np.take(u, (v > 1).astype(int)); np.where(u > 1, v, 0.5)"""


@pytest.mark.parametrize(
    ("columns", "first"),
    [(T, lambda x: (x, x)), (X.T, lambda x: (x[0], x[2])), (X, lambda x: (x @ CENTRES, x[..., 0]))],
    ids=["one input", "rows last", "table"],
)
def test_random_curves_give_what_numpy_gives_for_whole_columns_or_are_refused(columns, first):
    rng, steps = random.Random(columns.shape[0] + columns.ndim), STEPS.replace("\n", ";").split(";")
    steps = {step.strip(): eval(f"lambda t, w, u, v: {step}") for step in steps}
    w, rows, outcomes = CENTRES[:2], T if columns is T else X, []
    while len(outcomes) < 150:
        program = rng.choices(list(steps), k=rng.randint(2, 4))

        def function(x, w, program=program):
            t, v = first(x)
            u = np.exp(-w[0] * t)
            for step in program:
                u, v = steps[step](t, w, u, v), u
            return u + t

        try:
            expected = function(columns, w)
        except (TypeError, ValueError, IndexError, RuntimeWarning):
            continue
        if expected.shape == T.shape:
            try:
                model = ct.formula(function, {"w": w}, rows[0].size)
            except (ct.TraceError, ct.SizeError):
                outcomes.append(False)
            else:
                found = model.predict(w, rows, engine="numpy")
                assert_allclose(found, expected[:, None], 1e-12, 1e-14, err_msg=str(program))
                outcomes.append(True)
    assert sum(outcomes) > 15


def cost_on_one_output(function):
    return ct.cost(function).value(ct.affine(1, 1), [2, 1], T, T, engine="numpy")


@pytest.mark.parametrize(
    "function",
    [
        lambda p, y: np.sum((p - y) ** 2) / len(y) / y.size / y.shape[0],
        lambda p, y: np.mean((p - y) ** 2),
        lambda p, y: np.mean((p[0] - y[0]) ** 2) + np.sum(0 * p[0]) + 0 * y,
        lambda p, y: (p - y) @ (p - y),
        lambda p, y: np.linalg.norm(p[:1] - y) ** 2,
        lambda p, y: np.max(np.stack([p - y, y - p])) ** 2,
    ],
)
def test_a_cost_may_sum_over_its_one_target(function):
    assert_allclose(cost_on_one_output(function), np.mean((T + 1) ** 2))


@pytest.mark.parametrize(
    "function",
    [
        lambda p, y: (p - y) ** 2 / y.var(),
        lambda p, y: ((p - y) / y.mean()) ** 2,
        lambda p, y: ((p[0] - y[0]) / y[0].max()) ** 2,
        lambda p, y: np.max(abs(p - y)),
        lambda p, y: np.median(abs(p - y)),
        lambda p, y: (p - y) ** 2 + np.sum(np.diff(p) ** 2),
    ],
)
def test_a_cost_cannot_reach_other_rows(function):
    with pytest.raises(ct.TraceError, match="one row at a time"):
        cost_on_one_output(function)


@pytest.mark.parametrize(
    "w", [T, T[:, None], list(T), pd.Series(T)], ids=lambda w: type(w).__name__
)
@pytest.mark.parametrize("total", [np.positive, np.sum, np.mean])
def test_a_cost_that_holds_the_rows_weights_points_to_the_option(w, total):
    with pytest.raises(ct.SizeError, match="`weights=`"):
        check_cost_arrays(ct.cost(lambda p, y: total(w * (p - y) ** 2)).bound_to(1, 1), len(T))


def test_weights_that_do_not_fit_the_outputs_point_to_the_option():
    with pytest.raises(ct.SizeError, match="`weights=`"):
        ct.fit(ct.dense(2), T, np.ones((60, 2)), cost=ct.cost(lambda p, y: T * (p - y) ** 2))


def test_a_formula_that_holds_a_column_is_told_so():
    model = ct.formula(lambda t, a: a * t + T, {"a": 1.0})
    with pytest.raises(ct.SizeError, match="Make that array a column of X"):
        check_formula_arrays(model, T, T)
    with pytest.raises(ct.SizeError, match="must be a column of X"):
        ct.formula(lambda x: x + T, inputs=2)
    check_formula_arrays(model, T, np.ones((60, 60)))  # each row has 60 targets
    check_formula_arrays(model, [0.0], T)  # and so has this one row


@pytest.mark.parametrize(
    ("function", "outputs", "rows", "targets"),
    [
        (lambda p, y: CENTRES * (p - y) ** 2, 3, 3, 3),
        (lambda p, y: -CENTRES * (np.arange(3) == y) * np.log(p), 3, 3, 1),
        (lambda p, y: np.maximum(CENTRES / 5 * (y - p), (CENTRES / 5 - 1) * (y - p)), 1, 60, 1),
    ],
)
def test_a_cost_may_hold_a_number_for_each_output_or_level(function, outputs, rows, targets):
    cost = ct.cost(function)
    check_cost_arrays(cost.bound_to(outputs, targets), rows)
    p, y = np.full(outputs, 0.5), np.ones(targets)
    found = cost.value(ct.identity(outputs), [], [p] * rows, [y] * rows, engine="numpy")
    assert_allclose(found, function(p, y).sum())


def test_a_function_that_differs_between_runs_is_refused():
    rng, count, once = np.random.default_rng(0), itertools.count(), iter([1])
    for function in (
        lambda t: t + np.random.normal(),  # noqa: NPY002
        lambda t: t + rng.normal(size=t.shape),
        lambda t: t + np.random.default_rng().normal(),
        lambda t: t + random.gauss(0, 1),
        lambda t: t + stats.norm.rvs(),
        lambda t: t + next(count),
        lambda t: t + next(once),
        *[lambda t: t if rng.integers(2) else -t] * 20,
    ):
        with pytest.raises(ct.TraceError, match="Draw random numbers"):
            ct.formula(function)
    with pytest.raises(ct.TraceError, match="Draw random numbers"):
        ct.pointwise(lambda x: x * rng.random())
    with pytest.raises(ct.TraceError, match="Draw random numbers"):
        cost_on_one_output(lambda p, y: (p - y + rng.normal()) ** 2)


def test_side_effects_and_seeded_numbers_are_harmless():
    log = []

    def function(t):
        log.append(random.random())
        return t + np.random.default_rng(0).normal()

    assert_allclose(ct.formula(function).predict([], T)[:, 0], function(T))


@pytest.mark.parametrize(
    ("function", "advice"),
    [
        (lambda t, k: integrate.odeint(lambda y, _: -k * y, 1, t), "`odeint`.*closed form"),
        (lambda t, k: integrate.odeint(lambda y, _: -k * y, 1, [0, t]), "`odeint`.*closed form"),
        (
            lambda t, k: integrate.solve_ivp(lambda _, y: -k * y, (0, 5), [1], t_eval=t),
            "`solve_ivp`.*closed form",
        ),
        (lambda t, k: integrate.quad(np.exp, 0, t), "`quad`.*closed form"),
        (lambda t, k: integrate.cumulative_trapezoid(k * t, t), "`cumulative_trapezoid`"),
        (lambda t, k: stats.norm.pdf(t, k), "`pdf` from scipy.*write out its formula"),
        (lambda t, k: signal.savgol_filter(t, 5, 2), "`savgol_filter`.*outside the function"),
        (lambda t, k: interpolate.CubicSpline(T, T)(t), "scipy.*outside the function"),
        (lambda t, k: k * t["conc"], r"x\[0\], x\[1\] for columns"),
        (lambda t, k: k * t.conc, r"x\[0\], x\[1\] for columns"),
        (lambda t, k: k * t.values, "leave out `.values`"),
        (lambda t, k: np.interp(t - k, t, k * t), "other rows"),
        (lambda t, k: np.interp(t, T[::-1], T), "must rise"),
        (lambda t, k: np.pad(k * t, 1), "other rows"),
        (lambda t, k: np.pad(k * CENTRES, 1, "mean"), "np.concatenate"),
        (lambda t, k: np.convolve(k * t, [1, 2, 1]), "other rows"),
        (lambda t, k: np.convolve(k * t, [1, 2, 1], "same"), "other rows"),
        (lambda t, k: np.convolve(k * t, T, "same"), "other rows"),
        (lambda t, k: np.convolve(k * t, T, "valid"), "other rows"),
        (lambda t, k: (g := np.asarray(k * t)) / g.max(), "other rows"),
        (lambda t, k: k * t - special.logsumexp(k * t), "other rows"),
        (lambda t, k: np.einsum("i,i", t, t) * t, "other rows"),
        (lambda t, k: (z := np.exp(1j * k * t)) / z.sum(), "other rows"),
        (lambda t, k: (z := np.exp(1j * k * t)) / abs(z).max(), "other rows"),
        (lambda t, k: np.cumsum(1j * k * t), "other rows"),
        (lambda t, k: np.maximum(1j * t, k), "`.real`"),
        (lambda t, k: special.lambertw(t, 1), "real branches"),
        (lambda t, k: T[t.astype(int)], r"np.take\(table, k\)"),
        (lambda t, k: np.round(t), r"np.floor\(x \+ 0.5\)"),
        (lambda t, k: t[t > k], r"np.where\(mask, x, 0\)"),
        (lambda t, k: k[0] * t, "give an array as its start"),
    ],
)
def test_a_refusal_is_short_and_has_the_remedy(function, advice):
    with pytest.raises(ct.TraceError, match=advice) as caught:
        ct.formula(function, {"k": 1.0})
    assert len(str(caught.value)) < 330 and "ct.untraced" in str(caught.value)


@pytest.mark.parametrize("function", [lambda x: x.sum(axis=1), lambda x: x[2]])
def test_an_axis_or_an_index_that_one_row_lacks(function):
    with pytest.raises(ct.SizeError, match="leave out the axis of rows, and check `inputs=`"):
        ct.formula(function, inputs=2)


def test_a_refused_call_writes_nothing(tmp_path):
    kept = np.zeros(53)
    for function in (lambda t: np.savetxt(tmp_path / "t", t), lambda t: np.cumsum(t, out=kept)):
        with pytest.raises(ct.TraceError):
            ct.formula(function)
    assert not kept.any() and not list(tmp_path.iterdir())
