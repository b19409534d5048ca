"""Formulas on the command line: starts, errors, dates, groups and figures."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from command_line import run
from numpy.testing import assert_allclose
from scipy.optimize import curve_fit

import catenary as ct

rng = np.random.default_rng(0)
T = np.linspace(0, 6, 20)
ERRORS = 0.05 + 0.02 * T
WELLS = pd.concat(
    pd.DataFrame({"well": well, "t": T, "y": rng.normal(a * np.exp(-0.7 * T), ERRORS), "e": ERRORS})
    for well, a in (("10", 5), ("2", 3), ("=B", 8))
)
ONE = WELLS[:20]
DECAY = "--target y --formula 'a * exp(-k * t)'"


def decay(t, a, k):
    return a * np.exp(-k * t)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "200")
    ONE.to_csv("one.csv", index=False)
    bad = "short,1,2,0.1\nblank,1,,0.1\nzero,0,3,0\nzero,1,2,1\nzero,2,1,1\n,1,1,1\n2,,1,1\n"
    Path("wells.csv").write_text(WELLS.to_csv(index=False) + bad)


def fitted(line):
    result = run(f"{line} --output out.cat")
    assert result.code == 0, result.err
    return ct.load("out.cat")


def test_a_frequency_needs_no_start():
    x = np.linspace(0, 10, 10_000)
    y = 2 * np.sin(2 * np.pi * 24.5 * x + 0.4) + 1 + rng.normal(0, 0.5, len(x))
    pd.DataFrame({"x": x, "y": y}).to_csv("wave.csv", index=False)
    fit = fitted("fit wave.csv --target y --formula 'a*sin(2*pi*f*x + p) + o'")
    assert fit.values["f"] == pytest.approx(24.5, abs=1e-3)


def test_sigma_weights_and_derived_quantities():
    values, covariance = curve_fit(decay, T, ONE.y, [5, 1], ERRORS, True)
    assert_allclose(fitted(f"fit one.csv {DECAY} --sigma E").covariance, covariance, 1e-4)
    assert "pass --sigma" in run("predict out.cat one.csv --interval 0.9").err
    frame = run("predict out.cat one.csv --interval 0.9 --sigma e").frame
    assert_allclose(frame[["low", "high"]].T, ct.load("out.cat").interval(T, 0.9, sigma=ERRORS))
    out = run(f"fit one.csv {DECAY} --sigma e --derive 'tau = 1/k' --derive a*pi").out
    tau = list(map(float, re.search(r"tau +(\S+) +(\S+)", out).groups()))
    assert_allclose(tau, [1 / values[1], covariance[1, 1] ** 0.5 / values[1] ** 2], 1e-3)
    assert "a*pi" in out
    relative = curve_fit(decay, T, ONE.y, [5, 1], ERRORS**-0.5)[1]
    assert_allclose(fitted(f"fit one.csv {DECAY} --weights e").covariance, relative, 1e-4)
    both = ct.fit(ct.formula(decay), T, ONE.y, sigma=0.1, x_sigma=ERRORS)
    assert_allclose(fitted(f"fit one.csv {DECAY} --sigma 0.1 --x-sigma e").params, both.params)


def test_a_shapes_parameters_may_have_the_names_of_columns():
    pd.DataFrame({"width": T, "height": 1 + 3 * np.exp(-2 * (T - 4) ** 2)}).to_csv("peak.csv")
    fit = fitted("fit peak.csv --target height --formula 'gaussian(width) + c'")
    assert fit.values == pytest.approx({"height": 3, "center": 4, "width": 0.5, "c": 1})
    assert fit.model.param_layout.limits.low[2] == 0


@pytest.mark.parametrize("form", ["%Y-%m-%d", "%d.%m.%Y", "%b %d, %Y", "%Y-%m-%dT02:00+02:00"])
def test_dates_count_from_the_first(form):
    days = pd.date_range("2024-02-20", periods=20)
    pd.DataFrame({"day": days.strftime(form), "y": 3 + 0.5 * np.arange(20)}).to_csv("d.csv")
    line = "fit d.csv --target y --formula 'a + b * day'"
    assert "days since 2024-02-20" in run(line).out
    assert_allclose(fitted(line).params, [3, 0.5])
    Path("new.csv").write_text(f'id,day\n1,"{pd.Timestamp("2024-03-21"):{form}}"\n2,\n')
    assert_allclose(run("predict out.cat new.csv").frame["prediction"], [18, np.nan])
    Path("new.csv").write_text("day\n1\n2\n")
    assert "must hold dates" in run("predict out.cat new.csv").err


def test_each_group_gets_a_row_whatever_the_others_do():
    result = run(f"fit wells.csv {DECAY} --by WELL --sigma e --derive tau=1/k")
    table = result.frame.set_index("well")
    assert list(table.index) == ["10", "2", "'=B", "short", "blank", "zero"]
    assert list(table.status) == ["converged"] * 3 + ["too few points", "empty", "invalid"]
    assert list(table.points[:3]) == [20] * 3 and "1 row with no group" in result.err
    for name, (_, rows) in zip(table.index, WELLS.groupby("well", sort=False), strict=False):
        values, covariance = curve_fit(decay, T, rows.y, [5, 1], ERRORS, True)
        expected = [*values, *np.sqrt(covariance.diagonal()), 1 / values[1]]
        found = table.loc[name, ["a", "k", "a_error", "k_error", "tau"]]
        assert_allclose(found.astype(float), expected, 1e-4)
    for _ in range(2):
        assert run(f"fit wells.csv {DECAY} --by well --shared k --output k.csv")[:2] == (0, "")
    assert pd.read_csv("k.csv").k[:3].nunique() == 1
    assert (
        "not a table of estimates" in run(f"fit wells.csv {DECAY} --by well --output one.csv").err
    )


def test_infinity_spoils_only_its_group_and_a_doubtful_spelling_is_pointed_out():
    Path("odd.csv").write_text(WELLS.to_csv(index=False) + "2,7,inf,1\n=b,1,1,1\n")
    result = run(f"fit odd.csv {DECAY} --by well")
    assert list(result.frame.status) == ["converged", "invalid", "converged", "too few points"]
    assert "count as two groups" in result.err


def test_saved_groups_show_and_predict():
    fits = fitted(f"fit wells.csv {DECAY} --by well")
    assert "6 fits" in run("show out.cat").out
    Path("new.csv").write_text("t,well\n1,2.0\n1,other\n2,10\n1,short\n")
    result = run("predict out.cat new.csv --interval 0.9")
    expected = [fits["2"].predict(1.0), np.nan, fits["10"].predict(2.0), np.nan]
    assert_allclose(result.frame["prediction"], expected)
    assert result.frame["low"][0] == pytest.approx(fits["2"].interval(1.0, 0.9)[0])
    assert "2 rows whose group has no fit" in result.err
    assert "many fits" in run("export out.cat out.c").err
    ct.fit_each(ct.formula(decay), ONE[["t"]], [ONE.y, ONE.y]).save("cube.cat")
    assert "no column says which" in run("predict cube.cat one.csv").err


def test_groups_by_two_columns():
    WELLS.assign(half=np.arange(60) % 2).to_csv("two.csv", index=False)
    table = run(f"fit two.csv {DECAY} --by well --by half --output out.cat").frame
    assert list(table.half) == [0, 1] * 3 and set(table.points) == {10}
    frame = run("predict out.cat two.csv").frame
    assert frame["prediction"][21] == pytest.approx(decay(T[1], table.a[3], table.k[3]))


@pytest.mark.parametrize(
    ("options", "name", "start"),
    [
        ("one.csv", "a.png", b"\x89PNG"),
        ("one.csv", "a.pdf", b"%PDF"),
        ("wells.csv --by well", "a.svg", b"<?xml"),
    ],
)
def test_a_figure_replaces_only_a_figure(options, name, start):
    line = f"fit {options} {DECAY} --plot {name}"
    Path(name).write_bytes(start + b" of my own")
    assert "not a figure that Catenary drew" in run(line).err
    Path(name).unlink()
    assert run(line).code == 0 and Path(name).read_bytes().startswith(start)
    ct.atomic.require_replaceable(name, "figure")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"{DECAY} --sigma t", "--sigma is 0 on line 2"),
        (f"{DECAY} --sigma absent", "no column 'absent'"),
        (f"{DECAY} --sigma e --weights e", "not both"),
        (f"{DECAY} --x-sigma e", "needs the target's errors"),
        (f"{DECAY} --shared k", "--by"),
        (f"{DECAY} --by well --shared q", "no 'q' to share"),
        (f"{DECAY} --by y", "is the target"),
        (f"{DECAY} --by well --output x.xlsx", "x.csv"),
        (f"{DECAY} --derive q=1/t", "'t', which is not a parameter"),
        (f"{DECAY} --derive k=1/k", "a name of its own"),
        (f"{DECAY} --plot x.bmp", "PNG, PDF or SVG"),
        (f"{DECAY} --by t", "No group's fit converged"),
        ("--target y --by well", "--by is for a --formula"),
    ],
)
def test_mistakes(line, message):
    code, _, err = run(f"fit one.csv {line}")
    assert code == 1 and message in err.splitlines()[-1]


def test_bad_sigmas_are_cited_by_line():
    table = WELLS.reset_index(drop=True).astype({"e": object})
    table.loc[[3, 25], "e"] = "OVER", 0
    table.to_csv("bad.csv", index=False)
    result = run(f"fit bad.csv {DECAY} --by well --sigma e")
    assert list(result.frame.status) == ["converged", "invalid", "converged"]
    for text in "'OVER' (line 5)", "column of the fit: line 5.", "--sigma is 0 on line 27":
        assert text in result.err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--formula 'a * exp(-k * time) + c * e'", "could mean the column 'Time (s)'"),
        ("--formula 'a * e' --by well --derive status=2*a", "already has a column 'status'"),
        ("--formula 'a * e' --by well --derive a_error=2*a", "already has a column 'a_error'"),
        ("--formula 'a * e' --sigma 5%", "or one number"),
    ],
)
def test_names_and_numbers_in_doubt_are_refused(options, message):
    WELLS.rename(columns={"t": "Time (s)"}).to_csv("units.csv", index=False)
    result = run(f"fit units.csv --target y {options}")
    assert result.code == 1 and message in result.err


def test_a_derived_quantity_may_use_an_earlier_one():
    WELLS.to_csv("chain.csv", index=False)
    table = run(f"fit chain.csv {DECAY} --by well --derive tau=1/k --derive r=2/tau").frame
    assert_allclose(table[["r", "r_error"]], 2 * table[["k", "k_error"]], rtol=1e-6)
