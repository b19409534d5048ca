"""Columns by name, and times and durations, as a formula's inputs."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import catenary as ct

COLUMNS = {"well": list("abcabcab"), "time": np.arange(8.0), "dose": np.arange(8.0) % 3 + 1}
Y = 2 * COLUMNS["dose"] * np.exp(-0.3 * COLUMNS["time"])


def response(time, a, dose, k):
    return a * dose * np.exp(-k * time)


def records(columns):
    return np.rec.fromarrays(list(columns.values()), names=list(columns)).view(np.ndarray)


@pytest.mark.parametrize("make", [ct.formula, ct.untraced])
@pytest.mark.parametrize("table", [dict, pd.DataFrame, pl.DataFrame, pa.table, records])
def test_columns_go_by_name(make, table):
    model = make(response, {"k": 0.1}, ["dose", "time"]) + ct.formula(lambda x, c: c, inputs=2)
    start = None if table is dict else {"a": 1, "k": 0.1, "c": 0}  # one search is enough
    fit = ct.fit(model, table(COLUMNS), Y, start=start)
    assert_allclose([fit.values[x] for x in "akc"], [2, 0.3, 0], atol=1e-8)
    assert_allclose(fit.predict(table(COLUMNS)), Y)
    assert_allclose(fit.predict({"time": 0, "dose": [1, 2]}), [2, 4])
    assert_allclose(fit.predict([3, 0]), 6)
    assert_allclose(model.predict(fit.params, table(COLUMNS))[:, 0], Y)
    with pytest.raises(ct.DataError, match=r"lacks the columns .'dose'"):
        fit.predict(table({"time": [1.0], "Dose": [1.0]}))


def test_names_that_are_no_arguments_go_in_order():
    model = ct.formula(lambda d, t, a: a * d + t, inputs=["Dose (mg)", "Time (h)"])
    assert model.predict([2.0], {"Time (h)": 1, "Dose (mg)": 10}) == 21
    with pytest.raises(TypeError, match="Name an argument after each"):
        ct.formula(lambda time, d, a: a * d, inputs=["dose", "time"])
    with pytest.raises(ct.SizeError, match="same `inputs=`"):
        model + ct.formula(response, inputs=["dose", "time"])


LINE = ct.formula(lambda t, a, b: a + b * t)
STEPS = np.array([3, 0, 1, 7, 5, 9])
FORMS = [np.asarray, pd.Series, pd.Index, pl.Series, pa.array, lambda x: list(pd.Series(x))]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("step", "unit"), [(1, "nanoseconds"), (3600 * 10**9, "hours")])
@pytest.mark.parametrize("origin", [np.datetime64("2024-03-01T12:00:00.999999998"), 0])
def test_times_keep_every_digit(form, step, unit, origin, tmp_path):
    times = origin + (STEPS * step).astype("m8[ns]")
    ct.fit(LINE, form(times), 1 + 2 * STEPS).save(tmp_path / "fit")
    fit = ct.load(tmp_path / "fit")
    assert_allclose(fit.params, [1, 2], 1e-12)
    assert f"is in {unit}{f' since {origin}' if origin else ''}." in fit.summary()
    assert_allclose(fit.predict(form(times[3:])), 1 + 2 * STEPS[3:], 1e-12)
    assert_allclose([fit.predict(times[0]), fit.predict(3.0), *fit.interval(times[0])], 7, 1e-9)
    assert_allclose(fit.resume(form(times[2:]), 1 + 2 * STEPS[2:]).params, [1, 2], 1e-12)


def test_zones_dates_and_mistakes():
    when = pd.date_range("2024-03-28", periods=8, freq="24h", tz="Europe/Paris")
    frame = pd.DataFrame({**COLUMNS, "time": when})
    fit = ct.fit(ct.formula(response, {"k": 0.1}, ["dose", "time"]), frame, Y)
    assert_allclose(fit.values["k"], 0.3)
    assert "'time' is in days since 2024-03-27T23:00 UTC." in fit.summary()
    for same in (when.tz_convert("Asia/Tokyo"), when.to_pydatetime(), pl.from_pandas(frame.time)):
        assert_allclose(fit.predict({"dose": COLUMNS["dose"], "time": same}), Y)
    for wrong, remedy in ((when.tz_localize(None), "time zone"), (when - when[0], "durations")):
        with pytest.raises(ct.DataError, match=remedy):
            fit.predict(frame.assign(time=wrong))
    with pytest.raises(ct.DataError, match="row 0"):
        fit.predict(frame.assign(time=frame.time.shift()))
    days = [datetime.date(1500, 1, 1) + datetime.timedelta(int(k)) for k in STEPS]
    assert_allclose(ct.fit(LINE, days, STEPS).predict(np.datetime64("1500-02")), 31)
    assert_allclose(ct.fit(LINE, days, STEPS).predict("1500-01-03T12"), 2.5)
