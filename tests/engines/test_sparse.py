"""Native code on a sparse matrix's stored entries equals NumPy on the dense array."""

import numpy as np
import pytest
from pairs import each_pair
from random_graphs import LAYOUTS
from scipy import sparse

import catenary as ct
from catenary.data import moments
from catenary.data.examples import Examples
from catenary.engines import choice
from catenary.engines.native.runtime import kernel
from catenary.engines.sparse import suited_to

WIDTH = 700
NETWORK = ct.affine(WIDTH, 11) >> ct.tanh >> ct.dense(2)
MODELS = {
    "network": NETWORK,
    "one output": ct.affine(WIDTH, 1),
    "no bias": ct.affine(WIDTH, 3, bias=False),
    "branches": (ct.affine(WIDTH, 3) & (ct.affine(WIDTH, 9) >> ct.relu)) >> ct.dense(1),
}


def ragged():
    """With empty and long rows, a stored zero, a repeated entry and a full column far from 0."""
    rng = np.random.default_rng(0)
    counts = np.r_[0, rng.integers(3, 30, 58), WIDTH]
    starts = np.r_[0, np.cumsum(counts)]
    columns, values = rng.integers(1, WIDTH, starts[-1]), rng.normal(size=starts[-1])
    columns[starts[1:-1]], values[starts[1:-1]] = 0, 2000 + rng.normal(size=59)
    columns[2], values[4] = columns[1], 0
    return sparse.csr_array((values, columns, starts), (60, WIDTH))


X = ragged()


@pytest.fixture
def rewritten(monkeypatch):
    """For each native kernel that was made, whether it takes the stored entries."""
    made = []

    def watched(graph, rows):
        made.append((suited := suited_to(graph, rows)) is not graph)
        return suited

    monkeypatch.setattr(choice, "suited_to", watched)
    return made


@each_pair(name=MODELS, standardized=[True, False], layout=LAYOUTS, indirect=["layout"])
def test_training(name, standardized, rewritten, layout):
    model, rng = MODELS[name], np.random.default_rng(1)
    y, weights = rng.normal(size=(60, model.output_size.dim)), rng.random(60)
    options = {"trainer": ct.Adam(1e-3, 3, 32, epsilon=1e-4), "weights": weights, "validation": 0.2}
    options["start"] = None if standardized else model.init(0) / 100
    expected = ct.fit(model, X.toarray(), y, engine="numpy", **options)
    found = ct.fit(model, X, y, engine="native", **options)
    assert rewritten and all(rewritten)
    np.testing.assert_allclose(found.params, expected.params, atol=1e-9)
    np.testing.assert_allclose(found.history["validation"], expected.history["validation"], 1e-9)


@pytest.mark.parametrize("kind", [sparse.csr_matrix, sparse.csc_array, sparse.coo_array])
@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int8, bool])
def test_predictions_and_gradients(kind, dtype, rewritten):
    dense = np.tile(np.clip(X.toarray(), -3, 3), (40, 1)).astype(dtype)
    params, y = NETWORK.init(0), np.ones((len(dense), 2))
    expected = NETWORK.predict(params, dense, engine="numpy")
    np.testing.assert_allclose(NETWORK.predict(params, kind(dense)), expected, atol=1e-12)
    np.testing.assert_allclose(
        ct.squared_error.gradient(NETWORK, params, kind(dense), y, engine="native"),
        ct.squared_error.gradient(NETWORK, params, dense, y, engine="numpy"),
        atol=1e-12,
    )
    assert rewritten == [True, True]


@pytest.mark.parametrize(
    "model", [ct.tanh(WIDTH) >> ct.dense(2), ct.residual(ct.affine(WIDTH, WIDTH)) >> ct.dense(2)]
)
def test_a_model_that_needs_every_entry_gets_dense_rows(model, rewritten):
    params, y = model.init(0) / 100, np.ones((60, 2))
    found = ct.squared_error.gradient(model, params, X, y, engine="native")
    expected = ct.squared_error.gradient(model, params, X.toarray(), y, engine="numpy")
    np.testing.assert_allclose(found, expected, atol=1e-8)
    assert rewritten == [False]


def test_full_rows_stay_dense():
    assert suited_to(NETWORK.graph, X) is not NETWORK.graph
    assert suited_to(NETWORK.graph, sparse.csr_array(np.ones((2, WIDTH)))) is NETWORK.graph


def test_blocks_of_rows_give_what_the_whole_matrix_gives(rewritten, monkeypatch):
    def results():
        fit = ct.fit(NETWORK, X, np.eye(60, 2), trainer=ct.Adam(1e-3, 2, 7), engine="native")
        return fit.params, fit.predict(X)

    expected = results()
    monkeypatch.setattr(kernel, "BLOCK_BYTES", 8000)
    np.testing.assert_equal(results(), expected)
    assert all(rewritten)


@pytest.mark.parametrize(
    ("name", "place", "value"),
    [("indices", 9, WIDTH), ("indices", 9, -1), ("indptr", 9, 0), ("indptr", -1, 10**6)],
)
def test_a_damaged_matrix_does_not_reach_native_code(name, place, value):
    spoilt = ragged()
    getattr(spoilt, name)[place] = value
    native = choice.prepare(NETWORK.graph, X.dtype, 60, engine="native", inputs=X)
    with pytest.raises(ct.DataError, match="damaged sparse matrix"):
        native([NETWORK.init(0), spoilt])


def test_dense_rows_do_not_reach_code_for_sparse_ones():
    native = choice.prepare(NETWORK.graph, X.dtype, 60, engine="native", inputs=X)
    with pytest.raises(ct.SizeError, match="dense rows"):
        native([NETWORK.init(0), X.toarray()])


def test_a_stored_nan_is_refused_by_its_place():
    spoilt = sparse.lil_array(np.tile(X.toarray(), (40, 1)))
    spoilt[77, 5] = np.nan
    with pytest.raises(ct.DataError, match="row 77, column 5"):
        NETWORK.predict(NETWORK.init(0), spoilt)


def test_the_matrix_is_left_as_it_was():
    given = ragged()
    ct.fit(NETWORK, given, np.ones((60, 2)), trainer=ct.Adam(epochs=1), engine="native")
    for name in ("data", "indices", "indptr"):
        np.testing.assert_array_equal(getattr(given, name), getattr(ragged(), name))


def test_a_sparse_vector_is_one_example(rewritten):
    model, x = ct.affine(20_000, 600), sparse.csr_array(np.eye(1, 20_000, 3)[0])
    params = np.arange(model.param_size.dim, dtype=np.float32) % 7
    values = model.unpack(params)
    np.testing.assert_array_equal(
        model.predict(params, x), values["0.weight"][:, 3] + values["0.bias"]
    )
    assert rewritten == [True]
    params[-1] = np.inf
    with pytest.raises(ct.DataError, match="must be finite"):
        model.predict(params, x)


@pytest.mark.parametrize("block", [100, 10**6])
@pytest.mark.parametrize("seed", range(10))  # a sum's rounding errs on the harmful side in some
def test_full_columns_are_standardized_as_dense_ones_under_any_weights(seed, block, monkeypatch):
    monkeypatch.setattr(moments, "_SPARSE_ENTRIES", block)
    rng = np.random.default_rng(seed)
    dense = np.c_[
        np.ones(500), 1.7e9 + rng.normal(size=500), rng.random((500, 3)).round(), [0] * 500
    ]
    weights = rng.random((500, 1)) * (rng.random((500, 1)) < 0.9)
    expected, found = (
        moments.spread_of(x, Examples(x, dense[:, :1], weights))
        for x in (dense, sparse.csr_array(dense))
    )
    np.testing.assert_allclose(found, expected, rtol=1e-12)
