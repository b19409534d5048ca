import numpy as np
import pytest

import catenary as ct
from catenary.engines import cores
from catenary.engines.choice import prepare
from catenary.engines.kernel import NoiseKey, Steps
from catenary.engines.native.runtime import kernel
from catenary.engines.shuffling import MOST_ROWS, Shuffles
from catenary.graph import ops
from catenary.graph.tracing import per_example, shared, trace


def orders(count, epochs, seed=5):
    places = np.arange(count * len(epochs))
    return Shuffles.of(count, seed, epochs).at(places).reshape(len(epochs), count)


@pytest.mark.parametrize("count", [1, 2, 3, 97, 127, 128, 129, 2**16 + 1])
def test_each_epoch_has_every_row_once_however_the_run_is_cut_up(count):
    whole = orders(count, range(20 if count < 1000 else 3))
    assert (np.sort(whole) == np.arange(count)).all()
    for epoch, order in enumerate(whole):
        np.testing.assert_array_equal(orders(count, range(epoch, epoch + 1))[0], order)


def test_batches_mix_from_one_epoch_to_the_next():
    count, batch = 1024, 32
    batches = np.argsort(orders(count, range(40), seed=0)) // batch
    together = batches[:, :, None] == batches[:, None, :]
    again = (together[1:] & together[:-1]).sum(axis=(1, 2)) - count
    by_chance = count * (batch - 1) ** 2 / (count - 1)
    assert np.median(again) == pytest.approx(by_chance, rel=0.1)


@pytest.mark.parametrize("count", [1024, 1200, 1600, 1800, 2047])
def test_batches_of_sorted_or_periodic_rows_vary_as_random_samples_do(count):
    batch, rows = 32, np.arange(count)
    batches = orders(count, range(200))[:, : count // batch * batch].reshape(-1, batch)
    for values in (rows, rows < count / 4, rows % 2, rows % 10 == 0, rows % 64 < 32):
        by_chance = values.var() / batch * (count - batch) / (count - 1)
        assert values[batches].mean(axis=1).var() == pytest.approx(by_chance, rel=0.1)


def test_the_most_rows_are_shuffled_without_overflow_and_more_are_refused():
    places = np.r_[:1000, MOST_ROWS - 1000 : MOST_ROWS]
    rows = Shuffles.of(MOST_ROWS, 0, range(1)).at(places)
    assert len(set(rows)) == len(places) and rows.min() >= 0 and rows.max() < MOST_ROWS
    assert rows.mean() == pytest.approx(MOST_ROWS / 2, rel=0.05)
    with pytest.raises(ct.SizeError, match="can be shuffled"):
        Shuffles.of(MOST_ROWS + 1, 0, range(1))


@pytest.mark.parametrize("listed", [False, True])
@pytest.mark.parametrize(
    ("batch", "threads", "size"),
    [
        (1, 1, 700),
        (7, 1, 700),
        (90, 3, 700),
        (300, 2, 700),
        (90, 1, 2**20 + 6),
        (900, 2, 2**20 + 6),
    ],
)
def test_native_steps_take_the_rows_that_numpy_lists(batch, threads, size, listed, monkeypatch):
    """On the most rows, each tile also looks ahead to the next."""
    monkeypatch.setattr(kernel, "team_for_steps", lambda *_: cores.Team(threads))
    graph = trace(lambda p, x: (ops.total(p * x), ops.total(x)), shared(1), per_example())
    update = trace(lambda gradient, params: params, per_example(), per_example())
    made = prepare(graph, np.dtype(float), batch, engine="native", update=update)
    values = np.random.default_rng(0).integers(10**9, size=size).astype(float)
    order = np.arange(0, size, 2) if listed else None
    count = size // 2 if listed else size
    starts = np.arange(0, count, batch)
    counts = np.tile(np.minimum(batch, count - starts), 2)
    starts, table = np.r_[starts, starts + count], np.empty((len(counts), 0))
    # The second call begins at places that the first has just shuffled with other keys.
    for seed, some in enumerate([slice(None), slice(-1, None)]):
        shuffles = Shuffles.of(count, seed, range(2))
        steps = Steps(order, starts[some], counts[some], table[some], NoiseKey(), shuffles)
        rows, firsts, *_ = steps.listed()
        sums = made.training([values], [np.ones(1)], [])(steps)
        np.testing.assert_array_equal(sums, np.add.reduceat(values[rows], firsts))
