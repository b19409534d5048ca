import dataclasses
import os
import pickle
import stat
import subprocess
import sys
import types
import warnings

import numpy as np
import pytest
from random_models import random_inputs, random_model
from safetensors import safe_open
from saved_files import JOBS, X, Y, fitted, opened

import catenary as ct
from catenary.storage import files, names

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions and links")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "fit.safetensors"


@pytest.fixture
def through_file(path, monkeypatch):
    """Saves and loads any value, as the field of an estimator."""
    box = types.SimpleNamespace(_from_saved=lambda x: x["value"])
    monkeypatch.setitem(names.ESTIMATORS, "Box", types.SimpleNamespace(kind=box))

    def go(value):
        files.save(path, "Box", {"value": value})
        return ct.load(path)

    return go


def resumed(fit, rows, y, **options):
    with warnings.catch_warnings(action="ignore", category=ct.ConvergenceWarning):
        return fit.resume(rows, y, 5, **options)


@pytest.mark.parametrize("name", JOBS)
def test_a_loaded_fit_is_the_one_that_was_saved(name, path):
    fit, rows, _ = fitted(name)
    fit.save(path)
    loaded, first = ct.load(str(path)), path.read_bytes()
    for field in ("model", "cost", "trainer", "history", "status", "columns", "flat_target"):
        assert getattr(loaded, field) == getattr(fit, field)
    np.testing.assert_array_equal(loaded.predict(rows), fit.predict(rows), strict=True)
    np.testing.assert_array_equal(loaded.classes, fit.classes, strict=True)
    assert loaded.summary() == fit.summary()
    loaded.save(path)
    assert path.read_bytes() == first


@pytest.mark.parametrize(
    ("name", "engine"), [*((name, "numpy") for name in JOBS), ("network", "native")]
)
def test_resuming_from_a_file_equals_resuming_without_it(name, engine, path):
    fit, rows, y = fitted(name)
    fit.save(path)
    direct, loaded = (resumed(x, rows, y, engine=engine) for x in (fit, ct.load(path)))
    np.testing.assert_array_equal(loaded.params, direct.params, strict=True)
    assert loaded.history == direct.history
    assert name == "line" or not np.array_equal(direct.params, fit.params)


def test_intervals_need_no_data_after_loading(path):
    plain, rows, y = fitted("line")
    for fit in (plain, plain.calibrate(rows, y)):
        fit.save(path)
        np.testing.assert_array_equal(ct.load(path).interval(rows), fit.interval(rows))
        np.testing.assert_array_equal(ct.load(path).covariance, fit.covariance)


def test_another_process_needs_no_source_pickle_or_scikit_learn(path, tmp_path):
    fit, rows, y = fitted("network")
    fit.save(path)
    np.savez(tmp_path / "rows.npz", rows, y)
    script = """
import sys, numpy as np, catenary as ct
rows, y = np.load("rows.npz").values()
ct.load("fit.safetensors")  # this one imports what it needs, which runs code of ours
events = []
sys.addaudithook(lambda event, _: events.append(event))
fit = ct.load("fit.safetensors")
assert not {"exec", "compile", "import", "pickle.find_class"} & set(events), events
assert not {"sklearn", "pandas", "llvmlite", "saved_files"} & set(sys.modules)
later = fit.resume(rows, y, 5, engine="numpy")
np.savez("out.npz", fit.predict(rows, engine="numpy"), later.params)
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    with np.load(tmp_path / "out.npz") as out:
        predictions, params = out.values()
    np.testing.assert_array_equal(predictions, fit.predict(rows, engine="numpy"))
    np.testing.assert_array_equal(params, resumed(fit, rows, y, engine="numpy").params)


@pytest.mark.parametrize("name", JOBS)
def test_models_and_fits_pickle_after_use(name):
    fit, rows, y = fitted(name)
    expected = fit.predict(rows)
    again = pickle.loads(pickle.dumps(fit))
    assert again.model == fit.model == pickle.loads(pickle.dumps(fit.model))
    assert again.plot_sample is None
    np.testing.assert_array_equal(again.predict(rows), expected)
    ours, theirs = (resumed(x, rows, y, engine="numpy").params for x in (fit, again))
    np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize(
    "names",
    [
        {"target_columns": ("u", "u")},
        {"target_columns": ("u", "v", "w")},
        {"weight_columns": ("u",)},
        {"numbered_columns": True, "columns": ("a", "b")},
    ],
)
def test_column_names_that_do_not_suit_the_model_are_refused(names, path):
    fit = ct.fit(ct.dense(2), np.eye(4, 2), np.eye(4, 2))
    with pytest.raises(ct.ModelFileError, match=r"[Cc]olumns"):
        dataclasses.replace(fit, **names).save(path)


def test_no_training_row_is_saved(path):
    fit, rows, y = fitted("formula")
    fit.save(path)
    assert fit.plot_sample is not None and ct.load(path).plot_sample is None
    assert not any(x.tobytes() in path.read_bytes() for x in [*rows.ravel(), *y])


def test_other_readers_of_safetensors_open_the_file(path):
    fit = fitted("network")[0]
    fit.save(path)
    with safe_open(path, "numpy") as file:
        assert file.metadata() == {"catenary_format": "2"}
        position = opened(path).content[1]["Fit"]["params"]["array"]
        np.testing.assert_array_equal(file.get_tensor(str(position)), fit.params)


@pytest.mark.parametrize("seed", range(25))
def test_random_models_come_back_equal(seed, through_file):
    model = random_model(seed)
    rows = random_inputs(model, np.random.default_rng(seed), 8)
    fit = ct.fit(
        model,
        rows,
        np.ones((8, model.output_size.dim)),
        cost=ct.squared_error,
        trainer=ct.Adam(epochs=1),
        engine="numpy",
    )
    assert through_file(fit).model == model


def test_models_at_the_limits_of_depth_and_length(through_file):
    deep = ct.affine(1, 1)
    for _ in range(49):
        deep = 2 * deep
    long = ct.chain(ct.affine(2, 2), *[ct.tanh, ct.dense(2)] * 1000)
    assert through_file([deep, long]) == [deep, long]


@pytest.mark.parametrize(
    "value",
    [
        [None, True, 2**63, -0.0, 1e-320, float("inf"), "é\ud800\0", b"\xff"],
        {"tuple": (1, [2, (3,)]), 4: {"array": 0}, (5, None): {}},
        [[0.1] * 100, (float("-inf"),) * 100, [1] * 100],
        [ct.tanh, ct.dense(3) >> ct.elu(alpha=2), ct.huber(2), ct.Adam(), ct.Size(2) * 3 + 1],
    ],
)
def test_plain_values_and_open_terms_keep_their_types(value, through_file):
    assert repr(through_file(value)) == repr(value)


@pytest.mark.parametrize(
    "array",
    [
        np.arange(12.0).reshape(3, 4).T,
        np.arange(12, dtype=np.int8)[::-2],
        np.array(1.5, np.float32),
        np.zeros((0, 3)),
        np.array([True, False]),
        np.array([["a", "模型"], ["", "ccc"]]),
        np.array([b"a", b"\xff"]),
        np.array(["a", "bb"], "T"),
        np.array(["a", None, 2, 0.5], object),
        np.array(["2020-01-01", "NaT"], "datetime64[D]"),
    ],
    ids=lambda array: str(array.dtype),
)
def test_arrays_keep_their_shape_and_type(array, through_file):
    np.testing.assert_array_equal(through_file(array), array, strict=True)


def test_big_endian_arrays_keep_their_values(through_file):
    assert through_file(np.array([1.5, -2], ">f8")).tolist() == [1.5, -2]


@pytest.mark.parametrize("value", [len, ct.cost(lambda f, y: f - y), {1}, np.array([1j])])
def test_code_and_foreign_objects_are_not_saved(value, through_file, path):
    with pytest.raises(TypeError, match="cannot be saved"):
        through_file(value)
    assert not path.exists()


@pytest.mark.parametrize(
    "model", [ct.tanh(2**27), ct.each(2**16, ct.affine(1, 2**10) >> ct.dense(1))]
)
def test_what_could_not_be_loaded_is_not_saved(model, through_file, path):
    through_file("old")
    with pytest.raises(ct.ModelFileError, match="was not written"):
        through_file(model)
    assert ct.load(path) == "old"


@pytest.mark.parametrize("failure", [OSError(28, "No space left"), KeyboardInterrupt()])
def test_a_failed_save_leaves_the_old_file_and_no_other(failure, path, monkeypatch):
    def fail(_):
        raise failure

    fit = fitted("line")[0]
    fit.save(path)
    path.write_bytes(old := path.read_bytes() + b"old")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(type(failure)):
        fit.save(path)
    assert path.read_bytes() == old
    assert list(path.parent.iterdir()) == [path]


def test_errors_name_the_path_that_was_given(tmp_path):
    with pytest.raises(FileNotFoundError, match="wanted"):
        fitted("line")[0].save(tmp_path / "absent" / "wanted")
    with pytest.raises(IsADirectoryError):
        fitted("line")[0].save(tmp_path)
    with pytest.raises(FileNotFoundError):
        ct.load(tmp_path / "absent")


@posix
def test_permissions_and_links_are_those_of_an_ordinary_write(path, tmp_path):
    fit, plain, link = fitted("line")[0], tmp_path / "plain", tmp_path / "link"
    plain.touch()
    fit.save(path)
    assert path.stat().st_mode == plain.stat().st_mode
    path.chmod(0o640)
    link.symlink_to(path)
    fitted("network")[0].save(link)
    assert link.is_symlink() and stat.S_IMODE(path.stat().st_mode) == 0o640
    assert ct.load(path).model == fitted("network")[0].model


def test_columns_are_still_matched_by_name(path):
    import pandas as pd

    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    fit = ct.fit(ct.dense(1), frame, Y)
    fit.save(path)
    np.testing.assert_array_equal(ct.load(path).predict(frame[["c", "a", "b"]]), fit.predict(X))
