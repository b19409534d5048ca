"""Steps in which threads own shards of the parameters equal the array evaluator's."""

import numpy as np
import pytest
from scipy import sparse

import catenary as ct
from catenary.engines import cores, work
from catenary.engines.native.codegen import by_shards, shards
from catenary.engines.native.runtime import kernel
from catenary.training.objective import graph_of, objective_at, training_step

TIED = ct.formula(lambda x, w: w.T @ np.tanh(w @ x), {"w": np.eye(9, 7) + 0.1}, inputs=7)
TWICE = ct.formula(lambda x, a, b: (a + b) @ x, dict.fromkeys("ab", np.eye(5, 7)), inputs=7)
MODELS = {
    "layers": ct.mlp(7, [37, 2, 21], 5, ct.tanh),
    "dropout": ct.affine(7, 19) >> ct.relu >> ct.dropout(0.3) >> ct.dense(1),
    "residual": ct.affine(7, 18) >> ct.residual(ct.dense(11) >> ct.gelu >> ct.dense(18)),
    "branched": ct.branch(ct.affine(7, 17), ct.affine(7, 4) >> ct.elu) >> ct.dense(3),
    "embedding": (ct.embedding(4, 6) | ct.identity(6)) >> ct.dense(9) >> ct.relu >> ct.dense(2),
    "tied weights": TIED,
    "one gradient for two matrices": TWICE,
}


@pytest.fixture
def plans(monkeypatch):
    """Shard every matrix, into several pieces, and collect the plans."""
    made = []
    monkeypatch.setattr(kernel, "team_for_steps", lambda _, __, limit: cores.Team(limit, True))
    monkeypatch.setattr(work, "_LARGE_MATRIX", 8)
    monkeypatch.setattr(shards, "_PIECE_ENTRIES", 1)
    monkeypatch.setattr(shards, "_FEWEST_PIECE_ROWS", 3)
    monkeypatch.setattr(by_shards, "shard", lambda *x: made.append(shards.shard(*x)) or made[-1])
    yield made
    work.work_of.cache_clear()


def trained(model, batch, **options):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(45, model.input_size.dim)), rng.normal(size=(45, model.output_size.dim))
    X[:, 0] = rng.integers(4, size=45)
    trainer, cost = ct.Adam(0.01, 3, batch, weight_decay=0.1), ct.regularize(ct.squared_error, 0.1)
    return ct.fit(model, X, y, trainer=trainer, cost=cost, **{"engine": "native", **options})


def assert_as_with_numpy(model, batch, threads):
    expected, found = trained(model, batch, engine="numpy"), trained(model, batch, threads=threads)
    np.testing.assert_allclose(found.params, expected.params, atol=1e-10)
    np.testing.assert_allclose(found.history["cost"], expected.history["cost"], rtol=1e-10)


@pytest.mark.parametrize("name", MODELS)
def test_each_kind_of_model(name, plans, layout):
    assert_as_with_numpy(MODELS[name], 19, 2)
    (plan,) = plans
    assert any(isinstance(phase, shards.Cut) for phase in plan.phases)
    assert bool(plan.gradients) == (MODELS[name] not in (TIED, TWICE))


@pytest.mark.parametrize(("batch", "threads"), [(1, 2), (2, 5), (45, 3), (8, 64)])
def test_batches_and_thread_counts(batch, threads, plans, layout):
    assert_as_with_numpy(MODELS["layers"], batch, threads)
    assert len(plans[0].gradients) == 4


def test_the_result_is_the_same_if_no_helper_turns_up(plans, layout, monkeypatch):
    together = trained(MODELS["layers"], 19, threads=3)
    monkeypatch.setattr(kernel, "run_together", lambda job, threads: job(0))
    np.testing.assert_array_equal(trained(MODELS["layers"], 19, threads=3).params, together.params)


def test_a_batch_larger_than_the_kernel_was_made_for_is_shared_by_rows(plans, layout, monkeypatch):
    made = kernel.native_kernel
    monkeypatch.setattr(kernel, "native_kernel", lambda *x: made(*x[:3], 4, *x[4:]))
    assert_as_with_numpy(MODELS["layers"], 19, 2)
    assert not plans


WORDS = 331  # three parts of 111 leave a last piece of one column
SPARSE_MODELS = {
    "layers": ct.mlp(WORDS, [11], 2, ct.tanh),
    "one output": ct.affine(WORDS, 1),
    "branched": ct.branch(ct.affine(WORDS, 3), ct.affine(WORDS, 9) >> ct.elu) >> ct.dense(1),
    "transposed": ct.formula(lambda x, w: w @ x, {"w": np.zeros((7, WORDS))}, inputs=WORDS),
}


@pytest.mark.parametrize(
    ("name", "batch", "threads", "standardized"),
    [
        *((name, 19, 2, False) for name in SPARSE_MODELS),
        ("layers", 1, 3, False),
        ("layers", 19, 3, True),
    ],
)
def test_sparse_rows(name, batch, threads, standardized, plans, layout, monkeypatch):
    monkeypatch.setattr(shards, "_SPARSE_ROW_ENTRIES", -16)
    rng, model = np.random.default_rng(0), SPARSE_MODELS[name]
    X = rng.normal(size=(45, WORDS)) * (rng.random((45, WORDS)) < 0.02)
    X[3], X[4] = 0, 1
    y = rng.normal(size=(45, model.output_size.dim))
    options = {"trainer": ct.Adam(0.01, 3, batch, epsilon=1e-4), "threads": threads}
    options["start"] = None if standardized else rng.normal(size=model.param_size.dim) / 9
    expected = ct.fit(model, X, y, engine="numpy", **options)
    found = ct.fit(model, sparse.csr_array(X), y, engine="native", **options)
    np.testing.assert_allclose(found.params, expected.params, atol=1e-10)
    (plan,) = plans
    cuts = [phase for phase in plan.phases if isinstance(phase, shards.Cut)]
    assert any(cut.whole.sparse_axis is not None for cut in cuts)
    assert any(x.cut.whole.sparse_axis is not None for x in plan.gradients) != standardized


def test_wide_layers_are_sharded_for_small_batches_only():
    model, cost = ct.mlp(300, [400], 10, ct.relu), ct.squared_error
    objective, _ = objective_at(cost, model, model.init(), [[0] * 300], [[0] * 10], None, "numpy")
    counts = work.work_of(graph_of(objective.form, training_step))
    assert [sorted(shape) for shape in counts.matrices] == [[300, 400]]
    assert cores.team_for_steps(counts, 4, 2) == (2, True)
    assert cores.team_for_steps(counts, 1000, 2) == (2, False)
    assert cores.team_for_steps(counts, 4, 1) == (1, False)
    assert_as_with_numpy(model, 4, 2)
