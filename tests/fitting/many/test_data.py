"""The shapes and containers that series come in, bad series, and what is done with the results."""

import pickle
import threading
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from curves import DECAY, T, decay, drawn, quietly
from numpy.testing import assert_allclose, assert_array_equal

import catenary as ct
from catenary.fitting.many import fit_each, job, small
from catenary.training.lanes import solving

_, CUBE = drawn(5, 14)
FLAT = CUBE.reshape(-1, 32)


@pytest.fixture(scope="module")
def fits():
    return ct.fit_each(DECAY, T, CUBE)


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(fit_each, "_BLOCK_WORK", 1)


def assert_same(found, expected, rows=slice(None)):
    for name, array in expected.arrays.items():
        assert_array_equal(found.arrays[name][rows], array, name)


def test_results_have_the_leading_shape(fits):
    assert fits.values["k"].shape == fits.errors["a"].shape == fits.status.shape == (5, 14)
    assert fits.cost.shape == fits.predict(1.0).shape == fits.shape == (5, 14)
    assert fits[4, -1].values["k"] == fits.values["k"][4, 13]
    assert_allclose(fits.cost, np.mean((fits.predict(T) - CUBE) ** 2, axis=2) / 2)
    assert_allclose(fits.predict(np.broadcast_to(T, CUBE.shape)), fits.predict(T))
    lone = ct.fit_each(DECAY, T, CUBE[1, 2])
    assert (lone.values["k"], lone.status) == (fits.values["k"][1, 2], "converged")
    assert ct.fit_each(DECAY, T, CUBE[:0]).values["k"].shape == (0, 14)
    with pytest.raises(IndexError, match="for each axis"):
        fits[0]


@pytest.mark.parametrize("threads", [1, 3])
def test_neither_order_nor_threads_nor_blocks_change_a_bit(fits, small_blocks, threads):
    series, points = (np.random.default_rng(0).permutation(n) for n in FLAT.shape)
    shuffled = ct.fit_each(DECAY, T[points], FLAT[series][:, points], threads=threads)
    assert_same(shuffled, fits, np.argsort(series))


@pytest.mark.parametrize("sigma", [None, 0.05])
def test_the_kernel_completes_a_record_as_python_would(sigma, monkeypatch):
    closed = ct.fit_each(DECAY, T, FLAT, sigma=sigma)
    monkeypatch.setattr(job.Job, "closing", property(lambda _: solving.Closing()))
    for name, array in ct.fit_each(DECAY, T, FLAT, sigma=sigma, threads=1).arrays.items():
        assert_allclose(closed.arrays[name], array, 1e-14, err_msg=name)


def test_the_short_way_for_small_batches_changes_nothing(fits):
    assert small.fitted(DECAY, T, CUBE) is not None
    usual = ct.fit_each(DECAY, T, CUBE, progress=False)
    assert_same(fits, usual)
    assert (fits.span, fits.labels, fits.columns) == (usual.span, usual.labels, usual.columns)
    holed, flat = np.where(T[3] == T, np.nan, FLAT), np.vstack([FLAT, 0 * T])
    for X, y in [(T[::-1], FLAT), (T[1:], FLAT), (T + np.inf, FLAT), (T, holed), (T, flat)]:
        assert small.fitted(DECAY, X, y) is None


def test_the_short_way_follows_the_environment(fits, monkeypatch):
    monkeypatch.setenv("CATENARY_CPU", "abacus")
    with pytest.raises(ValueError, match="CATENARY_CPU"):
        ct.fit_each(DECAY, T, CUBE)


def test_an_interruption_ends_the_threads_even_while_its_traceback_lives(small_blocks, monkeypatch):
    def show(bar, done, figures):
        if done > 64:
            workers.extend(x for x in threading.enumerate() if x.name.startswith("catenary_"))
            raise KeyboardInterrupt

    workers = []
    monkeypatch.setattr(fit_each.ProgressBar, "show", show)
    with pytest.raises(KeyboardInterrupt) as caught:
        ct.fit_each(DECAY, T, np.tile(FLAT, (4, 1)), threads=2)
    for worker in workers:
        worker.join(5)
    assert caught.tb and workers and not any(x.is_alive() for x in workers)


def test_bad_series_get_a_status_and_change_no_other(fits):
    bad = {
        "empty": np.full(32, np.nan),
        "constant": np.zeros(32),
        "too few points": np.where(T < 0.2, 1 + T, np.nan),
        "invalid": np.where(T > 4, np.inf, T),
        "undefined": np.where(T > 4, 1e300, T),
    }
    with pytest.warns(
        ct.ConvergenceWarning, match="Of 76 series, 1 had no points; 1 had"
    ) as caught:
        found = ct.fit_each(DECAY, T, np.vstack([*bad.values(), np.full(32, 3.7), FLAT]))
    assert len(caught) == 1
    assert found.status[:6].tolist() == [*bad, "constant"]
    for array in (found.values["k"], found.errors["k"], found.cost, found.predict(T)):
        assert np.isnan(array[:6]).all()
    assert_same(found, fits, slice(6, None))
    with pytest.raises(ct.DataError, match="no fit, since it had no points"):
        found[0]


def test_a_lone_spike_and_a_straight_line_have_no_minimum():
    fits = quietly(ct.fit_each, DECAY, T, [np.r_[9, -0.1, 0 * T[2:]], 2 * T])
    assert "converged" not in fits.status


def test_bad_weights_and_counts_spoil_only_their_series():
    sigma = np.full((3, 32), 0.05)
    sigma[0, 3], sigma[1, 4] = 0, np.nan
    targets = np.where(np.isnan(sigma), np.nan, FLAT[:3])
    found = quietly(ct.fit_each, DECAY, T, targets, sigma=sigma)
    assert found.status.tolist() == ["invalid", "converged", "converged"]
    counts = np.round(10 * FLAT[:2]) * [[1], [-1]]
    found = quietly(ct.fit_each, DECAY, T, counts, cost=ct.poisson)
    assert found.status.tolist() == ["converged", "invalid"]


def test_sigma_for_each_point_or_series(fits):
    by_series = np.linspace(1, 2, 70).reshape(5, 14)
    plain, *others = (
        ct.fit_each(DECAY, T, CUBE, sigma=x).errors["k"]
        for x in (np.ones(CUBE.shape), 1, np.ones(32), by_series, by_series[..., None])
    )
    for errors, factor in zip(others, (1, 1, by_series, by_series), strict=True):
        assert_allclose(errors, plain * factor, 1e-6)


def test_inputs_of_its_own_for_each_series():
    X = np.random.default_rng(0).uniform(0, 5, (4, 32))
    Y = decay(X, 5, np.arange(1, 5)[:, None] / 2, 1)
    X[1, :5] = np.nan
    assert_allclose(ct.fit_each(DECAY, X, Y).values["k"], [0.5, 1, 1.5, 2])


def long_table():
    rows = pd.DataFrame({"well": np.repeat(list("cab"), 32), "plate": np.repeat([2, 1, 1], 32)})
    rows = rows.assign(t=np.tile(T, 3), y=FLAT[:3].ravel(), w=1 + np.tile(T, 3))
    return rows.iloc[9:-20].sample(frac=1, random_state=0)


@pytest.mark.parametrize("weighted", [False, True])
def test_groups_of_different_lengths(weighted):
    table = long_table()
    weights = (lambda x: x.w) if weighted else (lambda x: None)
    backwards = table[::-1].set_axis(table.index[::-1])
    found = ct.fit_each(DECAY, table.t, backwards.y, by=table.well, weights=weights(table))
    assert found.keys.tolist() == [*found] == ["a", "b", "c"]
    for key, group in table.groupby("well"):
        fit = ct.fit(DECAY, group.t, group.y, weights=weights(group))
        row = found.to_frame().loc[key]
        expected = [*fit.params, *fit.standard_errors, fit.history["cost"][-1]]
        assert_allclose(
            [*found[key].params, row.a_error, row.k_error, row.c_error, row.cost], expected, 1e-6
        )
    assert found.to_frame().index.name == "well"
    with pytest.raises(KeyError, match="not one of the keys"):
        found["d"]


def test_groups_by_several_columns_with_starts_by_key(tmp_path):
    table = long_table()
    found = ct.fit_each(DECAY, table.t, table.y, by=table[["plate", "well"]])
    frame = found.to_frame()
    assert frame.index.tolist() == [(1, "a"), (1, "b"), (2, "c")]
    again = ct.fit_each(
        DECAY, table.t, table.y, by=table[["plate", "well"]], start=frame[["a", "k", "c"]][::-1]
    )
    assert again.arrays["steps"].max() == 0
    found.save(tmp_path / "fits")
    assert ct.load(tmp_path / "fits")[1, "b"].values == found[1, "b"].values


def test_a_frame_with_a_series_in_each_row_keeps_its_index(fits):
    found = ct.fit_each(DECAY, T, pd.DataFrame(FLAT[:2], ["x", "w"]))
    assert found["w"].values == fits[0, 1].values


def test_xarray_in_and_out(fits, tmp_path):
    coordinates = {"time": T, "row": list("abcde"), "x": np.arange(14) / 2}
    cube = xr.DataArray(np.moveaxis(CUBE, 2, 0), coordinates, ("time", "row", "x"))
    ct.fit_each(DECAY, None, cube, dim="time").save(tmp_path / "fits")
    for found in (ct.fit_each(DECAY, cube.time, cube), ct.load(tmp_path / "fits")):
        assert found.values["k"].equals(cube.isel(time=0, drop=True).copy(data=fits.values["k"]))
        assert found[{"row": "b", "x": 1.5}].values == fits[1, 3].values
        assert abs(found.predict(cube.time) - cube).max() < 0.3
        assert found.to_frame().loc["b", 1.5].k == fits.values["k"][1, 3]
    sigma = xr.DataArray([1.0, 2, 3, 4, 5], {"row": list("edcba")})
    errors = ct.fit_each(DECAY, "time", cube, sigma=sigma, start={"k": found.values["k"].T}).errors[
        "k"
    ]
    assert_allclose(
        errors, ct.fit_each(DECAY, T, CUBE, sigma=np.arange(5.0, 0, -1)[:, None]).errors["k"], 1e-6
    )
    with pytest.raises(ValueError, match="dim="):
        ct.fit_each(DECAY, T, cube)


def test_dask_arrays_by_blocks(fits):
    blocks = pytest.importorskip("dask.array").from_array(CUBE, (2, 5, 20))
    assert_same(ct.fit_each(DECAY, T, blocks), fits)


def test_a_memory_map_is_not_read_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(fit_each, "_BLOCK_WORK", 2**16)
    t = np.linspace(0, 5, 256)
    np.save(tmp_path / "frames", (1000 * drawn(100, 100, t=t)[1].T).astype(np.uint16))
    cube = np.load(tmp_path / "frames.npy", mmap_mode="r").T
    model = DECAY.with_params(a=4000.0, c=500.0)
    ct.fit_each(model, t, cube[:2])
    tracemalloc.start()
    found = ct.fit_each(model, t, cube)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < cube.nbytes and (found.status == "converged").all()


def test_saving_and_pickling(fits, tmp_path):
    fits.save(tmp_path / "fits")
    for copy in (ct.load(tmp_path / "fits"), pickle.loads(pickle.dumps(fits))):
        assert_same(copy, fits)
        assert copy.summary() == fits.summary() and copy[1, 1].summary() == fits[1, 1].summary()


def test_maps_for_an_image_and_histograms_otherwise(fits):
    pyplot = pytest.importorskip("matplotlib.pyplot")
    maps = [x for x in fits.plot().axes if x.images]
    assert [x.get_title() for x in maps] == ["a", "k", "c"]
    assert_array_equal(maps[1].images[0].get_array(), fits.values["k"])
    (histogram,) = ct.fit_each(DECAY, T, FLAT).plot("k").axes
    assert sum(bar.get_height() for bar in histogram.patches) == 70
    pyplot.close("all")


@pytest.mark.parametrize(
    ("arguments", "options", "advice"),
    [
        ((T, CUBE.T), {}, "along the last axis of y"),
        ((np.where(T > 1, T, np.nan), CUBE), {}, "X has nan at row 0"),
        ((T, CUBE), {"sigma": np.ones(7)}, r"\(32,\) for the points"),
        ((T, CUBE), {"start": np.ones((70, 3))}, r"\(5, 14, 3\) for each"),
        ((T, CUBE), {"shared": ["q"]}, "no 'q' to share"),
        ((T, CUBE), {"cost": ct.absolute_error}, "with curvature"),
        ((T, T), {"by": [1, None] * 16}, "blank at row 1"),
        ((T, T), {"by": [1, 2]}, "by has 2 rows"),
    ],
)
def test_mistakes(arguments, options, advice):
    with pytest.raises(ValueError, match=advice):
        ct.fit_each(DECAY, *arguments, **options)


def test_earlier_fits_are_paired_by_their_keys():
    t, groups = np.tile(T, 3), np.repeat(["a", "b", "c"], 32)
    earlier = ct.fit_each(DECAY, t, FLAT[:3].ravel(), by=groups)
    held = DECAY.with_params(k=ct.Param(1, fixed=True))
    later = ct.fit_each(held, t[32:], FLAT[1:3].ravel(), by=groups[32:], start=earlier)
    assert_array_equal(later.values["k"], earlier.values["k"][1:])
    with pytest.raises(ct.DataError, match=r"lack \['z'\]"):
        ct.fit_each(held, T, FLAT[0], by=["z"] * 32, start=earlier)


def test_a_plain_sigma_has_the_axes_of_a_square_data_array():
    data, sigma = xr.DataArray(FLAT[:32].T, {"t": T}, ("t", "well")), np.geomspace(0.02, 0.5, 32)
    fits = ct.fit_each(DECAY, None, data, dim="t", sigma=np.tile(sigma[:, None], 32))
    assert_allclose(fits.errors["k"], ct.fit_each(DECAY, T, FLAT[:32], sigma=sigma).errors["k"])
