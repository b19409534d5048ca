"""Convolutions, pools and recurrences, against PyTorch and against the shorter sequences."""

import ctypes
import math

import numpy as np
import pytest
from exported import STRICT, gcc, run_c, run_onnx
from numpy.testing import assert_allclose

import catenary as ct
from catenary.export.models import export_c
from catenary.loops.memory import TileLayout
from catenary.loops.schedule import schedule
from catenary.tensors.sizes import size_of
from catenary.training.objective import gradient_and_cost, graph_of, objective_at

S = ct.Size


def close(found, expected):
    assert_allclose(found, expected, 1e-10, 1e-12)


def assert_as_pytorch(model, X, forward, seed):
    """`forward(x, *arrays)` gives the outputs with the channels last."""
    torch, rng = pytest.importorskip("torch"), np.random.default_rng(seed)
    params = rng.normal(size=model.param_size.dim) / 3
    arrays = {k: torch.tensor(x, requires_grad=True) for k, x in model.unpack(params).items()}
    expected = forward(torch.tensor(X), *arrays.values()).flatten(1)
    Y = rng.normal(size=expected.shape)
    (((expected - torch.tensor(Y)) ** 2).sum() / 2 / len(X)).backward()
    gradient = model.pack({name: x.grad.numpy() for name, x in arrays.items()})
    for engine in ("numpy", "native"):
        close(ct.squared_error.gradient(model, params, X, Y, engine=engine), gradient)
    close(model.predict(params, X, engine="numpy"), expected.detach())


@pytest.mark.parametrize("seed", range(12))
def test_drawn_convolutions_and_pools_are_pytorchs(seed):
    F, rng = pytest.importorskip("torch").nn.functional, np.random.default_rng(seed)
    rank, padding, kind = (
        1 + seed % 2,
        ["valid", "same", "causal"][seed % 3],
        ["max", "avg"][seed % 4 // 2],
    )
    kernel, stride, dilation, window, hop = (
        rng.integers(1, n, rank).tolist() for n in (5, 4, 3, 4, 3)
    )
    inputs, middle, outputs = rng.integers(1, 11, 3).tolist()
    X = rng.normal(size=([1, 5, 19, 33][seed // 3], *rng.integers(13, 19, rank), inputs))
    pool = (ct.max_pool if kind == "max" else ct.mean_pool)(window, hop)
    model = ct.conv(middle, 1) >> ct.conv(outputs, kernel, stride, padding, dilation) >> ct.tanh
    margins = []
    for n, k, s, d in zip(X.shape[1:], kernel, stride, dilation, strict=False):
        same = max((math.ceil(n / s) - 1) * s + (k - 1) * d + 1 - n, 0)
        margins[:0] = {"same": (same // 2, same - same // 2), "causal": ((k - 1) * d, 0)}.get(
            padding, (0, 0)
        )

    def forward(x, *arrays):
        conv = getattr(F, f"conv{rank}d")
        x = conv(
            F.pad(conv(x.movedim(-1, 1), *arrays[:2]), margins), *arrays[2:], stride, 0, dilation
        )
        return getattr(F, f"{kind}_pool{rank}d")(x.tanh(), window, hop).movedim(1, -1)

    assert_as_pytorch((model >> pool)(size_of(X.shape[1:])), X, forward, seed)


@pytest.mark.parametrize("name", ["gru", "lstm"])
@pytest.mark.parametrize(("rows", "sequence"), [(3, True), (19, False)])
def test_recurrences_are_pytorchs(name, rows, sequence):
    torch = pytest.importorskip("torch")
    peer = getattr(torch.nn, name.upper())(3, 5, batch_first=True)

    def forward(x, *arrays):
        names = "weight_ih_l0", "weight_hh_l0", "bias_hh_l0", "bias_ih_l0"
        states = torch.func.functional_call(peer.double(), dict(zip(names, arrays, strict=True)), x)
        return states[0] if sequence else states[0][:, -1]

    X = np.random.default_rng(0).normal(size=(rows, 7, 3))
    assert_as_pytorch(getattr(ct, name)(5, sequence)(S(7) * 3), X, forward, rows)


PADDED = {
    "recurrences": ct.gru(3, sequence=True) >> ct.elu >> ct.lstm(2) >> ct.dense(1),
    "filters": ct.conv(3, 2)
    >> ct.relu
    >> ct.conv(2, 3, padding="same")
    >> ct.max_pool(2)
    >> ct.mean_pool(),
    "strides": ct.conv(2, 2, 2, "causal")
    >> ct.pointwise(lambda x: np.where(x > 0, x, 0))
    >> ct.max_pool(),
    "each step": ct.scan(ct.dense(2) >> ct.tanh, 2, True)
    >> ct.residual(ct.conv(2, 1))
    >> ct.gru(1),
}


def padded(lengths, channels=2):
    X = np.random.default_rng(0).normal(size=(len(lengths), max(lengths), channels))
    return np.where(np.arange(max(lengths))[:, None] < np.reshape(lengths, (-1, 1, 1)), X, np.nan)


@pytest.mark.parametrize("model", PADDED.values(), ids=PADDED)
def test_a_padded_sequence_is_as_the_shorter_one(model):
    X, whole = padded(lengths := [9, 4, 7]), model(S(9) * 2)
    params, Y = whole.init(1), np.ones((1, whole.output_size.dim))
    shorter = [(model(S(n) * 2), params, X[k, None, :n]) for k, n in enumerate(lengths)]
    values = np.concatenate([ct.Model.predict(*x, engine="numpy") for x in shorter])
    gradient = np.mean([ct.squared_error.gradient(*x, Y, engine="numpy") for x in shorter], axis=0)
    close(whole.predict(params, X), values)
    close(ct.squared_error.gradient(whole, params, X, Y.repeat(3, 0), engine="native"), gradient)
    close(run_c(whole, params, X, optimize="-O0"), values)
    close(run_onnx(whole, params, X), values)


def test_padded_tokens_go_through_an_embedding_and_a_layer_for_each_step():
    def tagger(steps):
        model = ct.each(steps, ct.embedding(5, 3)) >> ct.gru(2, True) >> ct.each(steps, ct.dense(1))
        assert eval(repr(model), vars(ct)) == model
        return model

    params = tagger(4).init()
    found = tagger(4).predict(params, [4, 1, np.nan, np.nan], engine="numpy")
    close(found, [*tagger(2).predict(params, [4, 1], engine="numpy"), np.nan, np.nan])
    with pytest.raises(ct.DataError, match="embedding of 5 rows"):
        tagger(4).predict(params, [4, 5, np.nan, np.nan])


def test_nan_is_refused_where_it_is_no_padding():
    X, y = padded([5, 3]), np.zeros(2)
    for model in (ct.conv(2, 2) >> ct.dense(1), ct.gru(2, True) >> ct.dense(1)):
        with pytest.raises(ct.DataError, match="has nan at row 1"):
            ct.fit(model, X, y)
    beside = (ct.gru(2)(S(4) * 2) | ct.identity(2)) >> ct.dense(1)
    with pytest.raises(ct.DataError, match="column 8"):
        beside.predict(beside.init(), X.reshape(2, -1))
    with pytest.raises(ct.DataError, match=r"Row 1 of X .* too few steps for output 3"):
        ct.fit(ct.gru(1, True), X, np.zeros((2, 5)))


@pytest.mark.parametrize(
    "model",
    [
        ct.conv(3, 3) >> ct.tanh >> ct.dropout(0.1) >> ct.mean_pool() >> ct.dense(1),
        ct.conv(3, 3, padding="causal") >> ct.relu >> ct.max_pool() >> ct.dense(1),
        ct.lstm(3) >> ct.dense(1),
        ct.scan(ct.dense(3) >> ct.dropout(0.1) >> ct.tanh, 3) >> ct.dense(1),
        ct.gru(3, True) >> ct.conv(1, 1),
    ],
    ids=repr,
)
def test_units_do_not_matter(model, tmp_path):
    X = padded([4, 5, 6] * 8)
    y = np.cumsum(X[..., :1], axis=1)
    y = y if model(S(6) * 2).output_shape else y[:, 3]
    options = {"trainer": ct.Adam(epochs=5, batch_size=8), "engine": "numpy"}
    X -= np.nanmean(X, axis=(0, 1))
    other = X * [1e-4, 300] + [5, -1e4]
    plain, raw = ct.fit(model, X, y, **options), ct.fit(model, other, 1e3 * y + 7e4, **options)
    raw.save(tmp_path / "fit.safetensors")
    found = ct.load(tmp_path / "fit.safetensors").predict(other, engine="numpy")
    assert_allclose((found - 7e4) / 1e3, plain.predict(X, engine="numpy"), 1e-5, 1e-6)


def test_levenberg_marquardt_finds_a_recurrence_from_one_record():
    cell = ct.formula(lambda x, a, b: a * x[0] + np.tanh(b * x[1]), {"a": 0.5, "b": 1}, inputs=2)
    model, rng = ct.scan(cell, 1, sequence=True), np.random.default_rng(0)
    u = rng.normal(size=(1, 300))
    y = model(300).predict([0.9, 2], u, engine="numpy") + 0.1 * rng.normal(size=u.shape)
    fit = ct.fit(model, u, y)
    jacobian = fit.jacobian(u, "params", engine="numpy")[0]
    assert_allclose(
        fit.standard_errors, 0.1 * np.diag(np.linalg.inv(jacobian.T @ jacobian)) ** 0.5, 0.1
    )
    assert (abs(fit.params - [0.9, 2]) < 3 * fit.standard_errors).all()


@pytest.mark.parametrize(
    "cell", [ct.dense(1), ct.affine(2, 1) + ct.formula(lambda x: x[0], inputs=2)]
)
def test_a_drawn_start_does_not_blow_up(cell):
    model = ct.scan(cell, 1)(1000)
    starts = (model.init(seed) for seed in range(8))
    assert max(abs(model.predict(x, np.ones(1000))) for x in starts) < 1000


def test_each_keeps_the_shapes_of_signals():
    frames = (ct.each(3, ct.conv(2, (3, 3)) >> ct.mean_pool()) >> ct.gru(4))(S(3) * 5 * 5 * 3)
    assert [x.shape for x in frames.unpack(frames.init()).values()][:3] == [
        (2, 3, 3, 3),
        (2,),
        (12, 2),
    ]
    assert (ct.gru(4, True) >> ct.each(7, ct.dense(2)) >> ct.tanh)(7).output_shape == (7, 2)


def test_a_signal_that_fits_worse_than_a_constant_is_reported():
    cell = ct.formula(lambda x, a: a * x[1], {"a": ct.Param(5, low=5)}, inputs=2)
    u = np.random.default_rng(0).normal(size=(1, 50))
    with pytest.warns(ct.ConvergenceWarning, match="worse than a constant"):
        ct.fit(ct.scan(cell, 1, True), u, -u, start=[6])


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (
            lambda: ct.conv(4, 3)(S(6) * 6 * 1) >> ct.conv(4, 5),
            r"shape \(5, 5\).*shape \(4, 4, 4\)",
        ),
        (lambda: ct.conv(4, 3)(S(6) * 2) >> ct.gru(2)(S(4) * 3), r"4 \* 4.*4 \* 3"),
        (lambda: ct.conv(4, (3, 3))(784), r"2 axes .* shape \(784,\)"),
        (lambda: ct.max_pool(2)(S(4) * 4 * 4 * 1), "a sequence .* or an image"),
        (lambda: (ct.conv(2, 1) & ct.conv(2, 1))(5) >> ct.gru(2), "several side by side"),
        (lambda: ct.scan(ct.dense(3), 2)(5), "gives size 3, but the state has size 2"),
        (lambda: ct.scan(ct.affine(4, 2), 2)(S(5) * 3), r"takes size 4, .* shape \(5, 3\)"),
        (
            lambda: ct.max_pool()(S(5) * 3).predict([], np.ones((2, 3, 5))),
            r"\(rows, 5, 3\).*\(2, 3, 5\)",
        ),
        (lambda: ct.conv(4, 3, padding=1), "'valid', 'same' or 'causal'"),
        (lambda: ct.conv(4, (3, 3, 3)), "a pair for images"),
        (lambda: ct.max_pool(0), "1 or more"),
    ],
)
def test_mistakes_name_both_shapes_or_the_remedy(mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake()


def test_shapes_show_and_a_repr_rebuilds():
    model = (
        ct.conv(4, (3, 2), 2, "same", fill=3) >> ct.relu >> ct.max_pool(2, 1) >> ct.lstm(3, True)
    )
    model >>= ct.scan(ct.dense(2), 2, initial=[1, 2], outputs=1)
    closed = model(S(8) * 6 * 1)
    assert [eval(repr(x), vars(ct)) for x in (model, closed)] == [model, closed]
    assert "?" in model.summary()
    for text in (closed.summary(), closed._repr_svg_()):
        assert all(x in text for x in ("8x6x1", "4x3x4", "3x2x4", "lstm(3, sequence=True)", "scan"))


def training_graph(model, shape):
    model = (model >> ct.dense(1))(size_of(shape))
    X = np.ones((2, *shape))
    objective, _ = objective_at(ct.squared_error, model, model.init(), X, [0, 1], None, "numpy")
    return graph_of(objective.form, gradient_and_cost)


def test_the_code_does_not_grow_with_the_length():
    model = ct.conv(2, 3) >> ct.gru(2)
    graphs = (training_graph(model, (n, 2)) for n in (40, 4000))
    assert len({len(schedule(x, TileLayout(16, 16, True)).nests) for x in graphs}) == 1


def test_no_window_is_copied():
    def scratch(kernel):
        model = ct.conv(4, 1) >> ct.conv(4, kernel, padding="same") >> ct.mean_pool()
        return schedule(training_graph(model, (500, 4)), TileLayout(16, 16, True)).scratch

    assert scratch(15) < 2 * scratch(3)


def test_exported_c_takes_one_step_at_a_time(tmp_path):
    front = ct.conv(3, 3, padding="causal", dilation=2, fill=[1, 2]) >> ct.tanh >> ct.lstm(2, True)
    model = front >> ct.scan(ct.dense(2) >> ct.tanh, 2, initial=[1, -1]) >> ct.dense(1)
    X, params = padded([8])[0], model(S(8) * 2).init()
    path = export_c(model(S(5) * 2), params, tmp_path / "filter.c")
    gcc(*STRICT, "-shared", "-fPIC", path, "-lm", "-o", tmp_path / "filter.so")
    library, state, y = ctypes.CDLL(tmp_path / "filter.so"), np.full(14, np.nan), np.empty(1)
    assert "#define FILTER_STATE 14" in path.with_suffix(".h").read_text()
    library.filter_reset(state.ctypes)
    for n, x in enumerate(X, 1):
        library.filter_step(x.ctypes, state.ctypes, y.ctypes)
        close(y, model(S(n) * 2).predict(params, X[None, :n], engine="numpy")[0])
    for other in (
        ct.conv(2, 2) >> ct.gru(2),
        ct.gru(2, True) >> ct.softmax,
        ct.gru(1) >> ct.gru(2),
    ):
        other = other(S(5) * 2)
        assert "_step" not in export_c(other, other.init(), tmp_path / "other.c").read_text()
