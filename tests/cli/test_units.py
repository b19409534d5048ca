"""Units must agree: a prediction's with training's, and errors' with those of their values."""

from pathlib import Path

import pytest
from command_line import run

FITS = {
    "formula": "--formula 'a * mass'",
    "groups": "--formula 'a * mass' --by batch",
    "table": "",
}


def write(name, header_unit, cell_unit):
    rows = [f"{k}{cell_unit},{2 * k + k % 3 / 10},{k % 2}" for k in range(1, 41)]
    units = [f"{header_unit},N,"] * bool(header_unit)
    Path(name).write_text("\n".join(["mass,force,batch", *units, *rows]), "utf-8")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "200")


@pytest.mark.parametrize("kind", FITS)
@pytest.mark.parametrize(
    ("trained", "accepted", "refused"),
    [
        (("", " kg"), [("", ""), ("kg", "")], [("", " g"), ("g", "")]),
        (("[µg]", ""), [("", ""), ("ug", ""), ("", " µg")], [("mg", ""), ("", " mg")]),
        (("%", ""), [("", ""), ("(%)", "")], [("", "%")]),
        (("stone", ""), [("stone", ""), ("-", "")], [("lbs", ""), ("kg", "")]),
    ],
    ids=["in the cells", "under the header", "percent", "unfamiliar"],
)
def test_only_the_units_of_training_are_taken(kind, trained, accepted, refused):
    write("old.csv", *trained)
    assert run(f"fit old.csv --target force {FITS[kind]} --output model.cat").code == 0

    def predictions(result):
        assert result.code == 0, result.err
        return [line.split(",")[-1] for line in result.out.splitlines()]

    expected = predictions(run("predict model.cat old.csv"))
    for units in accepted:
        write("new.csv", *units)
        assert predictions(run("predict model.cat new.csv")) == expected
    for units in refused:
        write("new.csv", *units)
        result = run("predict model.cat new.csv")
        assert result.code == 1 and "'mass' had the unit" in result.err


def write_errors(name, header, cells):
    """`header` and `cells` each have the units of the mass, the force and the error."""
    rows = [(k, 2 * k + k % 3 / 10, 0.1) for k in range(1, 21)]
    lines = [",".join(f"{x}{unit}" for x, unit in zip(row, cells, strict=True)) for row in rows]
    lines = ["mass,force,error", *[",".join(header)] * any(header), *lines]
    ends = [",batch", *[","] * any(header), *[",0", ",1"] * 10]
    Path(name).write_text("\n".join(map(str.__add__, lines, ends)), "utf-8")


BARE = "", "", ""


@pytest.mark.parametrize("kind", ["formula", "groups"])
@pytest.mark.parametrize(
    ("header", "cells", "agree"),
    [
        (("kg", "N", "N"), BARE, True),
        (("kg", "N", ""), BARE, True),
        (("kg", "mean", "SD"), BARE, True),
        (("kg", "g", ""), ("", "", " g"), True),
        (BARE, ("", "%", "%"), True),
        (("kg", "N", "mN"), BARE, False),
        (("kg", "", "%"), BARE, False),
        (BARE, ("", " kg", " g"), False),
        (BARE, ("", "", "%"), False),
        (("kg", "%", ""), ("", "", "%"), False),
        (("kg", "N", "uncertainty"), BARE, True),
        (("kg", "N", "Std. Dev."), BARE, True),
        (("[kg]", "[stone]", "[lbs]"), BARE, False),
        (("kg", "", "[% of reading]"), BARE, False),
    ],
)
def test_sigma_needs_the_targets_unit(kind, header, cells, agree):
    write_errors("data.csv", header, cells)
    result = run(f"fit data.csv --target force {FITS[kind]} --sigma error")
    assert result.code == (0 if agree else 1), result.err
    assert ("'error' is in" in result.err) != agree


@pytest.mark.parametrize(("unit", "agree"), [("kg", True), ("g", False)])
def test_x_sigma_needs_the_inputs_unit_and_weights_need_none(unit, agree):
    write_errors("data.csv", ("kg", "N", unit), BARE)
    command = f"fit data.csv --target force {FITS['formula']}"
    result = run(f"{command} --sigma 0.1 --x-sigma error")
    assert (result.code == 0, "the input is in kg" in result.err) == (agree, not agree)
    assert run(f"{command} --weights error").code == 0


@pytest.mark.parametrize("kind", ["formula", "groups"])
def test_the_sigma_of_new_rows_needs_the_unit_that_the_target_had(kind):
    write_errors("old.csv", ("kg", "N", "N"), BARE)
    write_errors("new.csv", ("kg", "mN", "mN"), BARE)
    run(f"fit old.csv --target force {FITS[kind]} --sigma error --output model.cat")
    assert run("predict model.cat old.csv --interval 0.95 --sigma error").code == 0
    result = run("predict model.cat new.csv --interval 0.95 --sigma error")
    assert result.code == 1 and "is in mN, but the target is in N" in result.err


@pytest.mark.parametrize(
    ("force", "error", "agree"),
    [
        ("force (µN)", "error [uN]", True),
        ("force (N)", "error (SD)", True),
        ("force (run 2)", "error (N)", True),
        ("force (N)", "error (mN)", False),
        ("force", "error %", False),
        ("force", "error (% of reading)", False),
    ],
)
def test_units_in_the_names_count_too(force, error, agree):
    write_errors("data.csv", BARE, BARE)
    path = Path("data.csv")
    path.write_text(path.read_text().replace("force,error", f"{force},{error}"), "utf-8")
    result = run(f"fit data.csv --target '{force}' {FITS['formula']} --sigma '{error}'")
    assert (result.code == 0, f"'{error}' is in" in result.err) == (agree, not agree)


def test_bare_errors_beside_percent_signs_may_be_on_either_scale():
    write_errors("data.csv", BARE, ("", "%", ""))
    result = run(f"fit data.csv --target force {FITS['formula']} --sigma error")
    assert result.code == 1 and "'error' has no unit, but the target is in %" in result.err
