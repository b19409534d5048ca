"""If a test here fails, old files may no longer open. Read docs/file-format.md first."""

import dataclasses
import inspect
import json
import re
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from catalogue import kinds_of

import catenary as ct
from catenary.graph import primitives
from catenary.models.term import Term
from catenary.storage.names import ENCODINGS, ESTIMATORS, PRIMITIVES, RECORDS
from catenary.storage.schema import schema

HERE = Path(__file__).parent
EXPECTED = {
    (file.parent.name, name): case
    for file in sorted(HERE.glob("version_*/expected.json"))
    for name, case in json.loads(file.read_text()).items()
}
vocabulary = runpy.run_path(HERE.parents[1] / "tools" / "write_saved_fixtures.py")["vocabulary"]


def has_default(kind, name):
    if not dataclasses.is_dataclass(kind):
        return name in kind._field_defaults
    field = kind.__dataclass_fields__[name]
    return field.default is not field.default_factory  # both are MISSING otherwise


MIGRATED = {"record Units.inputs", "record Units.outputs"}
PINNED = set((HERE / "version_1" / "schema.txt").read_text().splitlines())


def test_no_name_or_type_of_version_1_has_changed():
    assert {x.split(":")[0] for x in PINNED - vocabulary()} == MIGRATED


def test_no_name_or_type_of_version_2_has_changed():
    assert set((HERE / "version_2" / "schema.txt").read_text().splitlines()) <= vocabulary()


def test_everything_that_can_be_saved_has_a_stored_name():
    stored = {x.kind: x.attributes.values() for x in (RECORDS | ENCODINGS).values()}
    assert {kind.__name__ for kind in kinds_of(Term) - stored.keys()} == {"OpenCost"}
    for kind, attributes in stored.items():
        assert set(inspect.signature(kind).parameters) - {"plot_sample"} == set(attributes)
    assert {*PRIMITIVES.values(), *primitives.TOTALS, "random", "solve", "untraced"} == set(
        primitives.PRIMITIVES
    )


def test_fields_that_version_1_lacks_have_defaults():
    for line in vocabulary() - PINNED:
        if (match := re.match(r"record (\w+)\.(\w+)", line)) and f"record {match[1]}" in PINNED:
            assert has_default(schema()[match[1]].kind, match[2]), line


@pytest.mark.filterwarnings("ignore:The fit is worse than a constant")  # of three rows
@pytest.mark.parametrize(("version", "name"), EXPECTED)
def test_old_files_give_what_they_gave(version, name):
    case, saved = EXPECTED[version, name], ct.load(HERE / version / f"{name}.safetensors")
    assert type(saved).__name__ == (name if name in (*ESTIMATORS, "Fits") else "Fit")
    X = pd.DataFrame(case["X"]) if isinstance(case["X"], dict) else np.array(case["X"])
    for method, expected in case["results"].items():
        result = np.array(getattr(saved, method)(X))
        if result.dtype.kind == "f":
            np.testing.assert_allclose(result, expected, rtol=1e-9)
        else:
            assert result.tolist() == expected
    if "resumed" in case:
        resumed = saved.resume(X, case["y"], 3)
        np.testing.assert_allclose(resumed.predict(X), case["resumed"], rtol=1e-9)
