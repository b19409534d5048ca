import io
import sys

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot

import catenary as ct

rng = np.random.default_rng(0)
X = rng.uniform(0, 3, size=(60, 3))
x = X[:, 0]
y = 1 + 2 * x + 0.3 * rng.normal(size=60)
LABELS = np.array(["_a", r"$\frac{$", "c"])[np.digitize(y, [3, 5])]
BRIEFLY = {"trainer": ct.Adam(0.1, epochs=20), "engine": "numpy"}


@pytest.fixture(autouse=True)
def no_windows():
    matplotlib.use("agg")
    yield
    pyplot.close("all")


def panels(figure):
    if not figure.axes[0].get_title():  # a curve, for print
        return dict(zip(("Fit", "Residuals"), figure.axes, strict=False))
    return {axes.get_title().split()[0]: axes for axes in figure.axes}


def points(axes):
    return np.asarray(axes.collections[0].get_offsets()).T


def legend(axes):
    return [text.get_text() for text in axes.get_legend().get_texts()]


def test_a_curve_has_its_data_line_band_and_residuals():
    fit = ct.fit(ct.dense(1), x, y)
    shown = panels(fit.plot())
    assert len(shown) == 2
    trained = ct.fit(ct.dense(1), x, y, **BRIEFLY)
    learning = panels(trained.plot())["Learning"]
    np.testing.assert_array_equal(learning.lines[0].get_ydata(), trained.history["cost"])
    np.testing.assert_array_equal(points(shown["Fit"]), [x, y])
    grid, line = shown["Fit"].lines[0].get_data()
    np.testing.assert_allclose(line, np.polyval(np.polyfit(x, y, 1), grid))
    assert (grid[0], grid[-1]) == (x.min(), x.max())
    band = shown["Fit"].collections[1].get_paths()[0].vertices[:, 1]
    ends = np.sort(fit.interval(grid, kind="mean"), None)[[0, -1]]
    np.testing.assert_allclose([band.min(), band.max()], ends)
    np.testing.assert_allclose(points(shown["Residuals"]), [x, y - fit.predict(x)])


def peaks(t, height, width):
    return sum(height * np.exp(-(((t - m) / width) ** 2)) for m in (123.45, 500.37, 871.11))


@pytest.mark.parametrize(
    ("count", "width", "order"), [(20_000, 0.1, "sorted"), (300_000, 0.01, "shuffled")]
)
def test_narrow_peaks_have_their_height_in_the_curve_and_the_rows(count, width, order):
    rng, t = np.random.default_rng(1), np.linspace(0, 1000, count)
    t = t if order == "sorted" else rng.permutation(t)
    signal = peaks(t, 5, width) + 0.01 * rng.normal(size=count)
    fit = ct.fit(ct.formula(peaks, {"height": 4.0, "width": width}), t, signal, engine="numpy")
    for figure in (fit.plot(), fit.plot(t, signal)):
        shown = panels(figure)
        (grid, line), (dots, heights) = shown["Fit"].lines[0].get_data(), points(shown["Fit"])
        for m in (123.45, 500.37, 871.11):
            assert line[abs(grid - m) < 1].max() == pytest.approx(5, abs=0.03)
            assert heights[abs(dots - m) < 1].max() == signal[abs(t - m) < 1].max()
        near_zero = np.mean(abs(points(shown["Residuals"])[1]) < 0.01)
        assert near_zero == pytest.approx(0.683, abs=0.02)  # the residuals still look normal
        assert len(dots) < 33_000 and ("stand out" in figure.get_suptitle()) == (count > 33_000)


def test_a_pole_does_not_flatten_the_data():
    t = np.r_[0:2:20j, 3:5:20j]
    fit = ct.fit(ct.formula(lambda t, a: a / (t - 2.4), {"a": 1.0}), t, 2 / (t - 2.4))
    assert np.abs(panels(fit.plot())["Fit"].get_ylim()).max() < 20


def test_after_validation_the_held_out_rows_are_shown_and_scored():
    fit = ct.fit(ct.dense(1), x[:45], y[:45], validation=(x[45:], y[45:] + 1))
    shown = panels(figure := fit.plot())
    np.testing.assert_array_equal(points(shown["Fit"]), [x[45:], y[45:] + 1])
    error = np.mean((y[45:] + 1 - fit.predict(x[45:])) ** 2) ** 0.5
    assert shown["Residuals"].get_title() == f"Residuals (RMS {error:.3g})"
    assert "15 held-out rows" in figure.get_suptitle()
    assert "60 training rows" in fit.resume(x, y).plot().get_suptitle()
    figure = ct.fit(ct.dense(3) >> ct.softmax, X, LABELS, validation=0.2, **BRIEFLY).plot()
    assert "12 held-out rows" in figure.get_suptitle()
    assert "of 12 right" in panels(figure)["Confusion"].get_title()


def test_the_band_says_what_it_is_and_is_absent_if_it_cannot_be_trusted():
    def labels(model, **options):
        return legend(panels(ct.fit(model, x, y, **options).plot())["Fit"])

    assert labels(ct.dense(1)) == ["data", "fit", "95% band of the curve"]
    assert labels(ct.mlp(1, 1, 1, ct.tanh), **BRIEFLY) == ["data", "fit", "95% of new rows"]
    assert labels(ct.mlp(1, 16, 1), **BRIEFLY) == ["data", "fit"]


def test_each_target_has_a_row_without_its_missing_entries():
    Y = np.column_stack([y, np.where(x > 2, np.nan, -y)])
    fit = ct.fit(ct.dense(2), X, Y)
    second = [axes for axes in fit.plot().axes if axes.get_title() == "Fit"][1]
    np.testing.assert_allclose(points(second), [fit.predict(X)[x <= 2, 1], -y[x <= 2]])


def test_only_the_first_of_many_targets_are_shown():
    figure = ct.fit(ct.dense(9), X, np.outer(y, np.arange(1, 10))).plot()
    assert len(figure.axes) == 8 and "first 4 of 9 targets" in figure.get_suptitle()


@pytest.mark.parametrize("rows", [x, X])
def test_quantiles_are_compared_with_their_levels(rows):
    Y = np.column_stack([-y, y])
    fit = ct.fit(ct.dense(4), rows, Y, cost=ct.quantile([0.2, 0.8]), **BRIEFLY)
    shown = panels(fit.plot())  # the last row, for the second target
    below = (y[:, None] <= fit.predict(rows)[:, 2:]).mean(axis=0)
    np.testing.assert_allclose(points(shown["Coverage"]), [[0.2, 0.8], below])
    assert legend(shown["Fit"]) == ["quantile 0.2", "quantile 0.8"]


@pytest.mark.parametrize(("inputs", "other"), [(1, "Fit"), (2, "Fit"), (3, "Confidence")])
def test_a_classifier_has_a_confusion_matrix_and_its_labels_stay_text(inputs, other):
    from sklearn.metrics import confusion_matrix

    frame = pd.DataFrame(X[:, :inputs], columns=[r"$\sqrt{$", "b", "c"][:inputs])
    fit = ct.fit(ct.dense(3) >> ct.softmax, frame, LABELS, **BRIEFLY)
    figure = fit.plot(frame.iloc[:40, ::-1], LABELS[:40])
    figure.savefig(io.BytesIO(), dpi=20)  # fails on text that is read as mathematics
    expected = confusion_matrix(LABELS[:40], fit.classify(frame[:40]), normalize="true")
    np.testing.assert_allclose(panels(figure)["Confusion"].images[0].get_array(), expected)
    assert other == "Confidence" or "_a" in legend(panels(figure)[other])
    assert panels(figure).keys() == {"Learning", "Confusion", other}


def test_regions_have_the_colour_of_the_likeliest_class():
    fit = ct.fit(ct.dense(1) >> ct.logistic, X[:, :2], x > 1.5, **BRIEFLY)
    image = panels(fit.plot())["Fit"].images[0].get_array()
    sides = [matplotlib.colors.to_rgb(colour) for colour in ("C0", "C1")]
    np.testing.assert_allclose(image[100, [0, -1], :3], sides)


def spread_cost(f, y):
    return f[1] + (y[0] - f[0]) ** 2 * np.exp(-2 * f[1]) / 2


@pytest.mark.parametrize(
    ("model", "rows", "targets", "cost", "titles"),
    [
        (ct.dense(2), X, y, ct.cost(spread_cost), {"Fit"}),
        (ct.dense(1) >> ct.logistic, x, y / 10, None, {"Fit", "Residuals"}),
        (ct.dense(2) >> ct.logistic, X, 1.0 * (X[:, :2] > 1), None, {"Confusion", "Confidence"}),
        (ct.dense(2) >> ct.softmax, x, np.c_[x, 3 - x] / 3, None, {"Fit", "Confusion"}),
        (ct.embedding(3, 1), x.astype(int), y, None, {"Fit", "Residuals"}),
        (ct.dense(1), x[:1], y[:1], None, {"Fit", "Residuals"}),
        (ct.dense(2), x, np.c_[y, y * np.nan], ct.squared_error, {"Fit", "Residuals"}),
    ],
    ids=["own cost", "shares", "multilabel", "soft labels", "embedding", "one row", "no targets"],
)
def test_other_fits_get_the_panels_that_make_sense(model, rows, targets, cost, titles):
    fit = ct.fit(
        model, rows, targets, cost=cost, start=model(1 + 2 * (rows is X)).init(), **BRIEFLY
    )
    assert panels(fit.plot()).keys() == {"Learning", *titles}


def test_a_loaded_fit_shows_its_history_until_it_is_given_data(tmp_path):
    ct.fit(ct.dense(1), x, y, validation=0.3, **BRIEFLY).save(tmp_path / "fit")
    fit = ct.load(tmp_path / "fit")
    (learning,) = (figure := fit.plot()).axes
    assert legend(learning) == ["training", "validation"] and "plot(X, y)" in figure.get_suptitle()
    assert panels(fit.plot(x, y)).keys() == {"Learning", "Fit", "Residuals"}


def bars(axes):
    """The half lengths of each set of error bars."""
    return [np.ptp(x.get_segments(), axis=1).max(axis=1) / 2 for x in axes.containers[0][2]]


def test_errors_give_bars_and_weigh_the_residuals():
    sigma, data = 0.1 + x / 10, pd.DataFrame({"dose ($)": x, "response": y})
    fit = ct.fit(ct.dense(1), data["dose ($)"], data["response"], sigma=sigma, x_sigma=0.05)
    for figure in (fit.plot(), fit.plot(*data.T.iloc, sigma=sigma, x_sigma=0.05)):
        top, bottom = figure.axes
        np.testing.assert_allclose(bars(top), [0.05 + 0 * x, sigma])
        pulls = (y - fit.predict(x)) / np.hypot(sigma, 0.05 * fit.params[0])
        np.testing.assert_allclose(points(bottom)[1], pulls)
        assert (bottom.get_xlabel(), top.get_ylabel()) == (r"dose (\$)", "response")


def test_it_draws_on_the_axes_that_it_is_given():
    model, t = ct.shapes.gaussian.named("peak") + ct.shapes.polynomial(0), np.linspace(0, 9, 50)
    signal = 1 + np.exp(-((t - 4) ** 2)) + 0.01 * np.cos(40 * t)
    fit = ct.fit(model, t, signal, start=[1, 4, 1, 1])
    _, pair = pyplot.subplots(2)
    assert fit.plot(ax=pair) is pair and len(pyplot.get_fignums()) == 1
    assert legend(pair[0])[-2:] == ["peak", "polynomial"] and len(points(pair[1])[0]) == 50
    grid, line = pair[0].lines[1].get_data()
    np.testing.assert_allclose(line, fit.components(grid)["peak"])
    with pytest.raises(TypeError, match="matplotlib axes"):
        fit.plot(ax=pair[0].figure)


@pytest.mark.parametrize(
    ("t", "power", "scales"),
    [
        (np.geomspace(1, 1e4, 30), 1, ("log", "log")),
        (np.linspace(1, 1e4, 30), 1, ("linear", "linear")),
        (np.r_[0, np.geomspace(1e-9, 1e-5, 9)], 0.1, ("symlog", "linear")),
    ],
)
def test_axes_are_logarithmic_where_the_data_are(t, power, scales):
    signal = t**power * (1 + 0.01 * np.cos(np.arange(len(t))))
    top, bottom = ct.fit(ct.shapes.power_law, t, signal, start=[1, power]).plot().axes
    assert (bottom.get_xscale(), top.get_yscale()) == scales


def test_complex_data_get_the_plane_size_and_phase():
    z = 3 / (1 + 2j * x) + 0.01 * np.exp(50j * x)
    model = ct.formula(lambda x, a, b: a / (1 + 1j * b * x), {"a": 3, "b": 2})
    shown = {axes.get_ylabel(): axes for axes in ct.fit(model, x, z).plot().axes}
    np.testing.assert_allclose(points(shown["−Im y"]), [z.real, -z.imag])
    np.testing.assert_allclose(points(shown["|y|"]), [x, abs(z)])
    np.testing.assert_allclose(points(shown["phase (°)"]), [x, np.angle(z, deg=True)])


def test_a_density_is_drawn_in_events_for_each_bin(tmp_path):
    model = ct.formula(lambda t, tau: np.exp(-t / tau))
    fit = ct.fit_density(model, x, (0, 3), start=[-5.0])
    for figure in (fit.plot(), fit.plot(x)):
        (centres, counts), (grid, line) = points(figure.axes[0]), figure.axes[0].lines[0].get_data()
        np.testing.assert_array_equal(counts, np.histogram(x, len(counts), (0, 3))[0])
        np.testing.assert_allclose(line, fit.predict(grid) * 60 * (centres[1] - centres[0]))


def test_a_curve_without_rows_is_drawn_over_its_span():
    (axes,) = ct.fit_each(ct.dense(1), x, [y, y])[0].plot().axes
    assert legend(axes) == ["fit", "95% band of the curve"]
    assert axes.lines[0].get_xdata()[[0, -1]].tolist() == [x.min(), x.max()]


def test_bad_requests_are_explained_and_leave_no_figure(monkeypatch):
    fit = ct.fit(ct.dense(1), x, y)
    with pytest.raises(ValueError, match="both X and y"):
        fit.plot(x)
    with pytest.raises(ct.SizeError, match="takes 1 input"):
        fit.plot(X, y)
    assert not pyplot.get_fignums()
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(ImportError, match="pip install matplotlib"):
        fit.plot()
