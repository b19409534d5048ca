"""A prediction is refused if its file has other units than training's had."""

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
