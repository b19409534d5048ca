import importlib.metadata
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from command_line import run
from scipy.optimize import curve_fit

import catenary as ct
from catenary.sklearn import MLPClassifier

rng = np.random.default_rng(0)
T = np.arange(0, 4000, 50.0)
DATA = pd.DataFrame(
    {
        "id": np.arange(80) + 101,
        "t": T,
        "Dose (mg)": rng.uniform(1, 2, 80).round(2),
        "[red]site": rng.choice(["=cmd", "[/b]\x1b[2J"], 80, p=[0.8, 0.2]),
        "count": (500 * np.exp(-0.001 * T) + rng.normal(0, 3, 80)).round(2),
        "phase": np.where(T < 1500, "@early", "late"),
    }
)
DECAY = "fit data.csv --target count --formula 'a * exp(-k * t)'"


@pytest.fixture(autouse=True, scope="module")
def folder(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("cli"))
        patch.setenv("COLUMNS", "200")
        DATA.to_csv("data.csv", index=False)
        assert run(f"{DECAY} --output decay.cat").code == 0
        yield


def test_the_demo_reaches_its_accuracy():
    code, out, _ = run("demo")
    assert code == 0
    estimate, error, truth = map(float, re.search(r"lifetime((?: +[\d.]+){3})", out)[1].split())
    assert abs(estimate - truth) < 3 * error < 0.1 * truth
    assert "10,000 converged" in out and 93 <= int(re.search(r"(\d+)% of the life", out)[1]) <= 97
    assert float(re.search(r"accuracy: ([\d.]+)%", out)[1]) >= 96


def test_the_version_is_that_of_the_installed_package():
    assert run("--version")[:2] == (0, f"catenary {importlib.metadata.version('catenary')}\n")


def test_help_loads_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "catenary.cli", "fit", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--date-order" in done.stdout
    assert not re.findall(r"\| +(sklearn|scipy|pandas|llvmlite)$", done.stderr, re.MULTILINE)


def test_a_classifier_from_table_to_export():
    holed = DATA.assign(phase=DATA["phase"].mask(DATA.index == 3))
    holed.to_csv("holed.csv", index=False, sep=";", decimal=",")
    code, out, _ = run("fit holed.csv --target PHASE --drop count --output phase.cat")
    assert code == 0
    assert re.search(r"id +left out", out)
    assert "Left out 1 row with no target" in out
    model, baseline = map(float, re.findall(r"([\d.]+)%", out.split("Score")[1]))
    assert model > 85 > baseline
    for text in (out, run("show phase.cat").out):
        assert "[red]site" in text
        assert "\x1b" not in text

    frame, saved = run("predict phase.cat data.csv").frame, ct.load("phase.cat")
    assert (frame["prediction"] == frame["phase"]).mean() > 0.9
    assert set(frame["prediction"]) == {"'@early", "late"}
    np.testing.assert_allclose(frame.iloc[:, -2:], saved.predict_proba(DATA), atol=1e-6)

    assert run("export phase.cat phase.onnx --float32").code == 0
    session = onnxruntime.InferenceSession("phase.onnx")
    (exported,) = session.run(None, {"x": saved.encode(DATA).astype(np.float32)})
    np.testing.assert_allclose(exported, frame.iloc[:, -2:], atol=1e-4)


def test_a_regressor_beats_the_mean_and_gives_intervals():
    code, out, _ = run("fit data.csv --target count --output count.cat")
    assert code == 0
    model, baseline = (float(re.search(rf"{x} +([\d.]+)", out)[1]) for x in ("model", "the mean"))
    assert model < baseline / 3
    frame = run("predict count.cat data.csv --interval 0.8").frame
    assert frame["count"].between(frame["low"], frame["high"]).mean() >= 0.8


def test_a_formula_without_starts_finds_scipys_fit():
    values, covariance = curve_fit(
        lambda t, a, k: a * np.exp(-k * t), T, DATA["count"], [500, 0.001]
    )
    fit = ct.load("decay.cat")
    np.testing.assert_allclose(fit.params, values, rtol=1e-6)
    np.testing.assert_allclose(fit.covariance, covariance, rtol=1e-4)
    assert f"{values[0]:.5g}"[:-1] in run("show decay.cat").out


def test_guesses_far_from_a_narrow_peak_end_and_find_it():
    x = np.linspace(400, 500, 41)
    pd.DataFrame({"x": x, "y": 0.4 * np.exp(-0.5 * ((x - 451) / 4) ** 2)}).to_csv("peak.csv")
    formula = "--formula 'a / w * exp(-0.5 * ((x - m) / w)^2)'"
    assert run(f"fit peak.csv --target y {formula} --output peak.cat").code == 0
    np.testing.assert_allclose(abs(ct.load("peak.cat").params), [1.6, 4, 451])


def test_a_formula_predicts_by_column_name_and_leaves_blanks():
    line = """fit data.csv --target count --formula 'a*exp(-t/lambda) + c*"dose (mg)"^2'"""
    assert run(f"{line} --start lambda=900 --bounds c=2: --output two.cat").code == 0
    a, tau, c = ct.load("two.cat").params
    assert c == 2
    Path("new.csv").write_text("prediction;Dose (mg);t\nA;1,5;100\nB;?;200\n")
    result = run("predict two.cat new.csv")
    expected = [a * np.exp(-100 / tau) + c * 2.25, np.nan]
    np.testing.assert_allclose(result.frame["new prediction"], expected)
    assert "line 3" in result.err


@pytest.mark.parametrize("name", ["data.tsv", "data.xlsx", "data.parquet", "german.csv"])
def test_every_format_gives_the_same_fit(name):
    frame = DATA[["t", "count"]]
    {
        "data.tsv": lambda: frame.to_csv(name, sep="\t", index=False, encoding="utf-16"),
        "data.xlsx": lambda: frame.to_excel(name, index=False, startrow=2),
        "data.parquet": lambda: frame.to_parquet(name),
        "german.csv": lambda: frame.to_csv(name, sep=";", decimal=",", index=False),
    }[name]()
    starts = "--start a=400 --start k=0.002"
    assert run(f"{DECAY.replace('data.csv', name)} {starts} --output same.cat").code == 0
    np.testing.assert_allclose(ct.load("same.cat").params, ct.load("decay.cat").params, rtol=1e-7)


def test_models_that_python_saved():
    X, y = DATA[["t", "Dose (mg)"]] / [1000, 1], np.where(DATA["Dose (mg)"] > 1.9, "high", "low")
    y[::7] = "high"
    X.to_csv("scaled.csv", index=False)
    mlp = MLPClassifier(3, tol=1, random_state=0).fit(X, y)
    fit = ct.fit(ct.dense(1) >> ct.logistic, X.to_numpy(), y)
    for saved, expected in ((mlp, mlp.predict_proba(X)[:, 1]), (fit, fit.predict(X.to_numpy()))):
        saved.save("python.cat")
        assert run("predict python.cat scaled.csv --output out.csv").code == 0
        np.testing.assert_allclose(pd.read_csv("out.csv")["probability of low"], expected)
        assert "high" in run("show python.cat").out
        assert "no prediction intervals" in run("predict python.cat scaled.csv --interval .9").err
    assert "without names" in run("predict python.cat data.csv").err


def test_export_to_c():
    assert run("export decay.cat decay.c --name curve --jacobian").code == 0
    assert "curve_jacobian(" in Path("decay.h").read_text()


FORMULA = "fit data.csv --target count --formula"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit absent.csv --target count", "Cannot read absent.csv"),
        ("fit decay.cat --target count", "rror"),
        ("fit data.csv --target '[/x]'", "no column '[/x]'"),
        ("fit data.csv --target count --drop Count", "cannot be dropped"),
        ("fit data.csv --target count --task classification", "too many"),
        ("fit data.csv --target phase --task regression", "must hold numbers"),
        ("fit data.csv --target count --output data.csv", "destroy an input"),
        ("fit data.csv --target count --output no/where.cat", "folder that exists"),
        ("fit data.csv --target count --decimal x", "decimal mark"),
        ("fit data.csv --target count --encoding klingon", "klingon"),
        ("fit data.csv --target count --header 999", "999"),
        ("fit data.csv --target count --start a=1", "--formula"),
        (f"{FORMULA} 'a * x'", "none of the table's columns"),
        (f"{FORMULA} 'a * T'", "could mean the column 't'"),
        (f"{FORMULA} 'a * e^t'", "could mean exp"),
        (f"{FORMULA} 'a * count'", "uses the target"),
        (f"{FORMULA} 'a * phase'", "must hold numbers"),
        (f"{FORMULA} 'pi * t'", "nothing to fit"),
        (f"{FORMULA} 'a * log(t)' --start a=1", "no finite value on line 2"),
        (f"{FORMULA} 'a * t' --start b=1", "has no 'b'"),
        (f"{FORMULA} 'a * t' --start a=1,5", "not a number"),
        (f"{FORMULA} 'a * t' --start a=nan", "finite start"),
        (f"{FORMULA} 'a * t' --start a", "one name and its value"),
        (f"{FORMULA} 'a * t' --bounds a=2:1", "LOW:HIGH"),
        (f"{FORMULA} 'a * t' --bounds a=2:3 --start a=1", "within its bounds"),
        ("predict data.csv decay.cat", "Cannot load data.csv"),
        ("predict absent.cat data.csv", "absent.cat: No such file"),
        ("predict decay.cat data.csv --separator tab", "no column 't'"),
        ("predict decay.cat data.csv --interval 95", "such as 0.95"),
        ("predict decay.cat data.csv --output decay.cat", "destroy an input"),
        ("predict decay.cat data.csv --output out.xlsx", "out.csv"),
        ("show .", "Is a directory"),
        ("export decay.cat decay.py", "Name a .c file"),
    ],
)
def test_a_mistake_gets_one_line(line, message):
    code, _, err = run(line)
    assert code == 1
    assert re.fullmatch(r"Error: .*\n", err)
    assert message in err
