import re

import numpy as np
import pandas as pd
import pytest
from command_line import run
from sklearn.metrics import confusion_matrix, roc_auc_score

import catenary as ct

rng = np.random.default_rng(0)
DAYS = np.arange(300)
DATA = pd.DataFrame({"date": np.datetime64("2024-01-01") + DAYS, "heat": rng.normal(size=300)})
DATA["sales"] = 100 + 5 * DATA.heat + (DAYS / 30) ** 2 + rng.normal(size=300)
DATA["shop"] = DAYS % 20
DATA["busy"] = np.where(DATA.heat + rng.normal(size=300) > 1, "full", "calm")
SALES = "fit data.csv --target sales --drop busy"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "200")
    DATA.to_csv("data.csv", index=False)


def test_rows_in_date_order_are_also_scored_on_the_latest():
    code, out, _ = run(SALES)
    random, latest = map(float, re.findall(r"model +([\d.]+)", out))
    assert code == 0 and "the latest 60 of the 300 rows" in out and latest > 3 * random
    assert re.search(r"mattered.*\s+date +0.9", out)
    DATA.sample(frac=1, random_state=0).to_csv("data.csv", index=False)
    assert "latest" not in run(SALES).out


def test_options_reach_the_estimator_and_contributions_add_up():
    out = run(f"{SALES} --groups SHOP --order date --loss quantile=0.8 --output m.cat").out
    assert "latest" in out and "whole groups" in out and "quantile loss" in out
    assert ct.load("m.cat").loss == ct.quantile(0.8)
    frame = run("predict m.cat data.csv --explain").frame
    parts = frame[["baseline", "contribution of date", "contribution of heat"]]
    np.testing.assert_allclose(parts.sum(axis=1), frame["prediction"])


def test_classes_get_an_auc_and_a_confusion_matrix():
    held = DATA[200:]
    DATA[:200].to_csv("early.csv", index=False)
    held.to_csv("late.csv", index=False)
    options = "--drop sales --validation late.csv --class-weight full=2 --output m.cat"
    out, saved = run(f"fit early.csv --target busy {options}").out, ct.load("m.cat")
    assert saved.class_weight == {"full": 2}
    assert f"{roc_auc_score(held.busy, saved.predict_proba(held)[:, 1]):.3f}" in out
    for name, (a, b) in zip(
        saved.classes_, confusion_matrix(held.busy, saved.predict(held)), strict=True
    ):
        assert re.search(rf"{name} +{a} +{b}\s", out)
    frame = run("predict m.cat late.csv --explain").frame
    total = frame.filter(regex="baseline|contribution").sum(axis=1)
    np.testing.assert_allclose(total, frame.filter(like="probability").max(axis=1))


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (f"{SALES} --loss hinge", "Use squared_error"),
        (f"{SALES} --loss quantile=high", "quantile=0.9"),
        (f"{SALES} --class-weight balanced", "is for classes"),
        (f"{SALES} --order sales", "is the target"),
        (f"{SALES} --groups shop --formula 'a * heat'", "not for a --formula"),
        ("fit data.csv --target busy --class-weight packed=2", "no label"),
    ],
)
def test_mistakes_are_named(command, message):
    code, _, err = run(command)
    assert code == 1 and message in err
