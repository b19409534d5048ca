"""Memory maps and Dask arrays, against the same rows held in memory."""

import os
import signal
import tracemalloc
import warnings

import numpy as np
import pandas as pd
import pytest

import catenary as ct

RNG = np.random.default_rng(0)
X = RNG.normal(size=(600, 3)) * [1, 50, 0.1] + [0, 1e4, 0]
SIGNAL, NOISE = X[:, 0] + 5 * X[:, 2], RNG.normal(size=(600, 2))
Y = np.column_stack([SIGNAL, 100 * X[:, 0]]) + NOISE
WEIGHTS = RNG.random(600) * (np.arange(600) >= 250)  # none at all in the first block
GAPS = np.where(np.arange(600)[:, None] < [250, 300], np.nan, Y)
CLASS = np.digitize(Y[:, 0], [-1, 1])
CURVE = ct.formula(lambda x, a, k: a * np.tanh(k * x[0]), {"a": 1.0, "k": 1.0}, inputs=3)
BENT = 3 * np.tanh(2 * X[:, 0]) + NOISE[:, 0]
SOFTMAX = ct.dense(3) >> ct.softmax
PENALIZED = ct.regularize(ct.cross_entropy, 0.01)

CASES = {
    "line": (ct.dense(1), Y[:, 0], {"weights": WEIGHTS}),
    "gaps": (ct.dense(2), GAPS, {"sigma": 1 + abs(NOISE)}),
    "curve": (CURVE, BENT, {"sigma": 2.0}),
    "text": (SOFTMAX, np.array(["low", "mid", "top"], object)[CLASS], {"cost": PENALIZED}),
    "names": (ct.dense(1) >> ct.logistic, np.sign(Y[:, 0]), {"weights": WEIGHTS}),
    "counts": (ct.dense(1) >> ct.exp, RNG.poisson(np.exp(SIGNAL / 2)), {}),
    "huber": (ct.dense(1), Y[:, 0], {"cost": ct.huber(1), "weights": WEIGHTS}),
    "own cost": (ct.dense(1), Y[:, 0], {"cost": ct.cost(lambda f, y: np.log(np.cosh(f - y)))}),
    "network": (ct.mlp(3, [2], 2, ct.tanh), Y, {"trainer": ct.LevenbergMarquardt(3)}),
    "lbfgs": (ct.mlp(3, [4], 1, ct.tanh), Y[:, 0], {"trainer": ct.LBFGS(5)}),
}


@pytest.fixture
def blocks():
    """Splits an array unevenly, with an empty block and one of a single row."""
    array = pytest.importorskip("dask.array")
    with pytest.importorskip("dask").config.set(scheduler="synchronous"):
        yield lambda x: array.from_array(x, ((250, 0, 1, 349), *[2] * (x.ndim - 1)))


def fit_quietly(*arguments, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ct.ConvergenceWarning)
        return ct.fit(*arguments, **options)


def assert_same(found, expected):
    np.testing.assert_allclose(found.params, expected.params, 1e-8, 1e-10)
    np.testing.assert_array_equal(found.classes, expected.classes)
    assert (found.status, found.missing) == (expected.status, expected.missing)
    assert found.uncertainty.reason == expected.uncertainty.reason
    if expected.uncertainty.covariance is not None:
        np.testing.assert_allclose(found.standard_errors, expected.standard_errors, 1e-7)
        assert dict(found.uncertainty.goodness) == pytest.approx(
            dict(expected.uncertainty.goodness)
        )


@pytest.mark.parametrize("name", CASES)
def test_a_fit_on_blocks_equals_the_local_one(blocks, name):
    model, y, options = CASES[name]
    split = {k: blocks(x) if isinstance(x, np.ndarray) else x for k, x in options.items()}
    found = fit_quietly(model, blocks(X), blocks(y), **split)
    assert_same(found, fit_quietly(model, X, y, **options))


def test_validation_resuming_and_local_targets(blocks):
    def twice(rows):
        model, options = ct.mlp(3, [2], 1, ct.tanh), {"validation": (rows, Y[:, 0], WEIGHTS)}
        first = ct.fit(model, rows, Y[:, 0], trainer=ct.LBFGS(2), **options)
        return first.resume(rows, list(Y[:, 0]), **options)

    with pytest.warns(ct.ConvergenceWarning):
        found, expected = twice(blocks(X)), twice(X)
    assert_same(found, expected)
    np.testing.assert_allclose(found.history["validation"], expected.history["validation"], 1e-8)


def test_frames_and_unknown_lengths(blocks):
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    frame["label"] = np.array(["x", "y", "z"])[CLASS]
    split = pytest.importorskip("dask.dataframe").from_pandas(frame, npartitions=2)
    found, expected = (
        ct.fit(SOFTMAX, kept[["a", "b", "c"]], kept["label"], cost=PENALIZED)
        for kept in (split[split.a > -1], frame[frame.a > -1])
    )
    assert_same(found, expected)
    labels = found.classify(split[["c", "a", "b"]]).compute()
    np.testing.assert_array_equal(labels, expected.classify(X))


def test_predictions_are_lazy_and_keep_their_blocks(blocks):
    fit = ct.fit(ct.dense(1), X, Y[:, 0])
    for method in (fit.predict, fit.jacobian):
        lazy, expected = method(blocks(X)), method(X)
        assert (lazy.chunks[0], lazy.shape) == ((250, 1, 349), expected.shape)
        np.testing.assert_allclose(lazy.compute(), expected, 1e-12, 1e-12, strict=True)
    assert fit.predict(blocks(X)[3]).compute() == pytest.approx(fit.predict(X[3]))
    np.testing.assert_allclose(ct.tanh(1).predict([], blocks(X[:, 0])), np.tanh(X[:, :1]))


def test_a_fault_is_reported_with_its_row_in_the_whole(blocks):
    def spoilt(values, by):
        values = values.astype(float)
        values[[400, 500]] = by
        return blocks(values)

    rows, root = blocks(X), ct.formula(lambda x, a: a * np.sqrt(x), {"a": 1.0})
    for attempt, message in [
        (lambda: ct.fit(ct.dense(2), spoilt(X, np.nan), Y), "X has nan at row 400, column 0"),
        (lambda: ct.fit(SOFTMAX, rows, spoilt(CLASS, 7)), "y has 7 at row 400"),
        (lambda: ct.fit(ct.dense(2), rows, Y, weights=spoilt(WEIGHTS, -1)), "-1 at row 400"),
        (lambda: ct.fit(ct.dense(2), rows, Y, weights=0 * WEIGHTS), "0 everywhere"),
        (lambda: ct.fit(ct.dense(2), rows, Y * np.nan), "Every target"),
        (lambda: ct.fit(ct.dense(2), rows, Y[1:]), "X has 600 rows"),
        (lambda: ct.fit(ct.dense(2), rows[:0], Y[:0]), "no rows"),
        (lambda: ct.fit(root, spoilt(WEIGHTS + 1, -1), Y[:, 0]), "cost of row 400"),
        (
            lambda: ct.fit(root, spoilt(WEIGHTS, 4), CLASS > 0, cost=ct.logistic_error),
            "2 at row 400",
        ),
        (lambda: ct.tanh(3).predict([], spoilt(X, np.inf)).compute(), "inf at row 400"),
        (lambda: ct.fit(ct.dense(2), rows, Y, trainer=ct.Adam()), r"Use trainer=ct.LBFGS\(\)"),
        (lambda: ct.fit(ct.dense(2), rows, Y, validation=0.2), "as a pair"),
    ]:
        with pytest.raises(ValueError, match=message):
            attempt()


def test_calibrating_and_plotting_take_blocks(blocks):
    fit, rows, y = ct.fit(ct.dense(1), X, Y[:, 0]), blocks(X), blocks(Y[:, 0])
    expected = fit.calibrate(X, Y[:, 0]).interval(X)
    np.testing.assert_array_equal(fit.calibrate(rows, y).interval(rows), expected)
    pytest.importorskip("matplotlib")
    assert len(fit.plot(rows, y).axes) == len(fit.plot(X, Y[:, 0]).axes)


def test_a_network_on_blocks_takes_lbfgs_by_default(blocks):
    fit = ct.fit(ct.mlp(3, [2], 2), blocks(X), Y, callback=lambda *_: True)
    assert fit.trainer == ct.LBFGS()


def peak_bytes(function):
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.fixture(scope="module")
def client():
    distributed = pytest.importorskip("distributed")
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    # The scheduler serves HTTP even without a dashboard, by default on a port that may be taken.
    options["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}
    with (
        pytest.importorskip("dask").config.set({"distributed.worker.profile.enabled": False}),
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def on_cluster(client):
    with client.as_current(), pytest.importorskip("dask").config.set(scheduler="dask.distributed"):
        yield pytest.importorskip("dask.array")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["text", "lbfgs"])
def test_workers_compile_and_give_the_local_fit(client, on_cluster, name):
    model, y, options = CASES[name]
    rows = client.persist(on_cluster.from_array(X, (300, 3)))
    found = fit_quietly(model, rows, y, engine="native", **options)
    assert_same(found, fit_quietly(model, X, y, **options))
    np.testing.assert_allclose(found.predict(rows).compute(), found.predict(X), 1e-12, 1e-12)
    loaded = client.run(
        lambda: "catenary.engines.native.runtime.kernel" in __import__("sys").modules
    )
    assert all(loaded.values())


def split(frame, parts=3, **options):
    return pytest.importorskip("dask.dataframe").from_pandas(frame, npartitions=parts, **options)


TABLE = pd.DataFrame({"a": X[:, 0], "b": X[:, 2], "s": 1 + abs(NOISE[:, 1]), "id": range(600)})
TABLE = TABLE.assign(y=2 * TABLE.a + 3 * TABLE.b + 0.01 * NOISE[:, 0], group=TABLE.id % 7)
REORDERINGS = {
    "merge": lambda x: x.drop(columns="b").merge(x[["id", "b"]], on="id", broadcast=False),
    "set_index": lambda x: x.set_index("group"),
    "shuffle": lambda x: x.shuffle("group"),
    "groupby": lambda x: x.groupby("id").mean(split_out=3),
    "own function": lambda x: x.map_partitions(pd.DataFrame.sample, frac=1),  # never the same order
}


@pytest.mark.parametrize("name", REORDERINGS)
def test_rows_stay_paired_in_a_frame_without_a_fixed_order(name):
    def results(frame):
        rows, y, s = frame[["a", "b"]], frame.y, frame.s
        fit = ct.fit(ct.dense(1), rows, y, sigma=s, validation=(rows, y, s))
        low, high = fit.interval(rows, sigma=s)
        return [
            *fit.params,
            *fit.standard_errors,
            min(fit.history["validation"]),
            np.std(fit.plot_sample.Y[:, 0] - fit.predict(fit.plot_sample.X)),
            fit.calibrate(rows, y, sigma=s).uncertainty.scores[0].mean(),
            ct.squared_error.value(fit.model, fit.params, rows, y, weights=s),
            low @ high**2,
        ]

    found = results(REORDERINGS[name](split(TABLE)))
    np.testing.assert_allclose(found[:2], [2, 3], atol=0.02)
    np.testing.assert_allclose(found, results(TABLE), 1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["merge", "set_index", "own function"])
def test_rows_stay_paired_on_a_cluster(on_cluster, name):
    """Its workers may keep the targets and weights, while the rows are computed again."""
    found, expected = (
        ct.fit(ct.dense(1), frame[["a", "b"]], frame.y, sigma=frame.s)
        for frame in (REORDERINGS[name](split(TABLE, 2)), TABLE)
    )
    assert_same(found, expected)


@pytest.mark.slow
@pytest.mark.parametrize("where", ["blocks", "on_cluster"])
@pytest.mark.parametrize("name", ["merge", "shuffle"])
def test_rows_that_were_shuffled_apart_are_refused(request, where, name):
    request.getfixturevalue(where)
    frame = REORDERINGS[name](split(TABLE))
    rows = frame[["a", "b"]]
    for pair in [(rows.values, frame.y.values), (rows, TABLE.y.values), (X[:, :2], frame.y)]:
        with pytest.raises(ct.DataError, match=r"cannot be paired.*persist\(\)"):
            ct.fit(ct.dense(1), *pair)
    kept = frame.persist()
    fit = ct.fit(ct.dense(1), kept[["a", "b"]].values, kept.y.values)
    np.testing.assert_allclose(fit.params[:2], [2, 3], atol=0.02)


def test_a_frames_index_is_checked_and_a_sorted_one_fixes_the_order(blocks, tmp_path):
    backwards = TABLE[::-1]
    with pytest.raises(ct.DataError, match="different orders"):  # from_pandas sorts the rows
        ct.fit(ct.dense(1), split(backwards[["a", "b"]]), backwards.y)
    split(TABLE).to_parquet(tmp_path)
    stored = pytest.importorskip("dask.dataframe").read_parquet(tmp_path)
    by_id = split(backwards, sort=False).set_index("id")
    for rows, y in [(by_id, TABLE.y.values), (stored, stored.y), (split(TABLE), TABLE.y)]:
        fit = ct.fit(ct.dense(1), rows[["a", "b"]], y)
        np.testing.assert_allclose(fit.params[:2], [2, 3], atol=0.02)


def test_masks_count_beside_blocks_and_in_them(blocks):
    labels = np.array(["x", "y", "z"])[CLASS]
    y = np.ma.array(np.where(WEIGHTS > 0, labels, "?"), mask=WEIGHTS == 0)
    expected = ct.fit(SOFTMAX, X[250:], labels[250:])
    for rows, targets in [(blocks(X), y), (blocks(X), blocks(y)), (X, blocks(y))]:
        fit = ct.fit(SOFTMAX, rows, targets)
        assert (fit.missing, fit.classes.tolist()) == (250, ["x", "y", "z"])
        np.testing.assert_allclose(fit.predict(X), expected.predict(X), atol=1e-6)


@pytest.mark.slow
def test_the_clients_memory_does_not_grow_with_the_rows(client, on_cluster):
    def fit(count):
        rows = on_cluster.random.default_rng(0).normal(size=(count, 2), chunks=(count // 4, 2))
        rows = client.persist(rows)
        y, weights = rows[:, 0] > 3 * rows[:, 1] ** 3 % 1, abs(rows[:, 1])
        fit_quietly(
            ct.dense(1) >> ct.logistic, rows, y, weights=weights, trainer=ct.LevenbergMarquardt(1)
        )

    fit(4000)  # imports and caches
    few, many = (peak_bytes(lambda n=n: fit(n)) for n in (4000, 1_000_000))
    assert many < few + 1_000_000  # a byte a row


@pytest.mark.slow
def test_a_worker_is_killed_midway(client, on_cluster):
    rows, y = (client.persist(on_cluster.from_array(x, 100)) for x in (X, BENT))
    killed = []

    def kill(epoch, params, history):
        if epoch == 2:
            busiest = max(client.has_what().items(), key=lambda pair: len(pair[1]))[0]
            killed.append(client.run(os.getpid, workers=[busiest])[busiest])
            os.kill(killed[0], signal.SIGTERM if os.name == "nt" else signal.SIGKILL)

    found = ct.fit(CURVE, rows, y, callback=kill)
    assert len(found.history["cost"]) > 2 and killed[0] not in client.run(os.getpid).values()
    assert_same(found, ct.fit(CURVE, X, BENT))


@pytest.fixture(scope="module")
def mapped(tmp_path_factory):
    """Float32 inputs, float32 targets and integer labels, in read-only files."""
    rng, folder = np.random.default_rng(1), tmp_path_factory.mktemp("maps")
    rows = rng.standard_normal((3_000_000, 2), np.float32)
    y = rows[:, 0] + rng.standard_normal(len(rows), np.float32)
    arrays = {"rows": rows, "y": y, "labels": (y > 0).astype(np.int32)}
    for name, array in arrays.items():
        np.save(folder / name, array)
    return {name: np.load(folder / f"{name}.npy", mmap_mode="r") for name in arrays}


@pytest.mark.parametrize(
    "target, model", [("y", ct.dense(1)), ("labels", ct.dense(1) >> ct.logistic)]
)
def test_memory_maps_are_not_copied(mapped, target, model):
    fits = []

    def fit(count):
        fits.append(ct.fit(model, mapped["rows"][:count], mapped[target][:count], engine="native"))

    fit(1_000_000)
    # By two million rows, the blocks that are converted to float64 have their full size.
    few, many = (peak_bytes(lambda n=n: fit(n)) for n in (2_000_000, 3_000_000))
    assert many < few + 500_000  # half a byte a row
    held = (np.array(mapped[name][:1_000_000], float) for name in ("rows", target))
    assert_same(fits[0], ct.fit(model, *held))


def test_predicting_on_a_memory_map_takes_little_beyond_the_output(mapped):
    model, rows = ct.affine(2, 1), mapped["rows"]
    model.predict([1, 1, 0], rows[:1_000_000])
    few, many = (
        peak_bytes(lambda n=n: model.predict([1, 1, 0], rows[:n])) for n in (2_000_000, None)
    )
    assert many - few < 9 * 1_000_000


def test_adam_renamed_labels_and_faults_on_memory_maps(mapped, tmp_path):
    rows, labels = mapped["rows"][:150_000], mapped["labels"][:150_000]
    model, options = ct.dense(2) >> ct.softmax, {"trainer": ct.Adam(epochs=1)}
    expected = ct.fit(model, np.array(rows), np.array(labels), **options)
    np.testing.assert_array_equal(ct.fit(model, rows, labels, **options).params, expected.params)
    names = np.memmap(tmp_path / "names", np.int8, "w+", shape=labels.shape)
    names[:] = labels + 5
    fit = ct.fit(model, rows, names, **options)
    np.testing.assert_array_equal(fit.params, expected.params)
    assert fit.classes.tolist() == [5, 6]
    names[:] = np.where(np.arange(150_000) == 140_000, 9, labels)
    with pytest.raises(ct.DataError, match="9 at row 140000"):
        ct.fit(model, rows, names, **options)
