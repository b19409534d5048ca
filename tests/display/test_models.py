import math
import re
from xml.etree import ElementTree

import numpy as np
import pytest
from catalogue import STAGES
from random_models import random_model

import catenary as ct

SVG = "{http://www.w3.org/2000/svg}"
HOSTILE = '</text><script>alert("&")</script>\x1b[2J\n\x00\ud800'


def cells(model):
    """The table's rows, cut at the columns of its rule."""
    lines = model.summary().splitlines()
    spans = [match.span() for match in re.finditer("-+", lines[1])]
    rule = lines.index(lines[1], 2)
    rows = [*lines[2:rule], lines[rule + 1]]
    return [[row[a:b].rstrip() if a == 0 else row[a:b].strip() for a, b in spans] for row in rows]


def count(text):
    return math.prod(map(int, text.replace(",", "").split("x")))


def texts(model):
    return [x.text for x in ElementTree.fromstring(model._repr_svg_()).iter(SVG + "text")]


def boxes(element, x=0.0, y=0.0):
    """Each filled rectangle's left, top, right and bottom on the page."""
    dx, dy = map(float, re.findall(r"-?[\d.]+", element.get("transform", "0 0")))
    x, y = x + dx, y + dy
    if element.tag == SVG + "rect" and element.get("fill"):
        left = x + float(element.get("x"))
        yield left, y, left + float(element.get("width")), y + float(element.get("height"))
    for child in element:
        yield from boxes(child, x, y)


def many(depth):
    return ct.affine(2, 2) if not depth else (many(depth - 1) + many(depth - 1)) >> many(depth - 1)


LARGE = {
    "long": ct.chain(ct.affine(4, 4), *[ct.tanh, ct.dense(4)] * 1000),
    "wide": ct.parallel(*[ct.affine(1, 2)] * 2000),
    "bushy": many(7),
}
MODELS = {
    **{name: stage.model for name, stage in STAGES.items()},
    **{f"random{seed}": random_model(seed) for seed in range(15)},
    **LARGE,
}


@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
def test_the_rows_add_up_to_the_model(model):
    *rows, total = cells(model)
    sizes = model.input_size, model.output_size, model.param_size
    assert list(map(count, total[1:4])) == [size.dim for size in sizes]
    assert sum(count(row[3]) for row in rows if row[0][0] != " ") == model.param_size.dim
    assert len(rows) < 200


@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
def test_boxes_stay_inside_the_diagram_and_apart(model):
    root = ElementTree.fromstring(model._repr_svg_())
    x, y, width, height = map(float, root.get("viewBox").split())
    left, top, right, bottom = np.array(list(boxes(root))).T
    assert x < left.min() and right.max() < x + width
    assert y < top.min() and bottom.max() < y + height
    overlap = (left < right[:, None]) & (top < bottom[:, None])
    assert np.count_nonzero(overlap & overlap.T) == len(left) < 400


def test_names_are_those_of_unpack():
    decay = ct.formula(lambda t, a, k: a * np.exp(-k * t), {"a": 1, "k": ct.Param(1, fixed=True)})
    fixed = ct.frozen(ct.affine(1, 1), [1, 2])
    model = fixed >> (decay & ct.dense(2).named("side")) >> ct.layer_norm
    names = [name for row in cells(model) if row[4] for name in row[4].split(", ")]
    assert names == list(model.unpack(model.init()))
    assert "1 fixed parameter " in model.summary()


def test_an_open_model_shows_what_is_known():
    model = ct.tanh >> ct.dense(16) >> ct.residual(ct.dense(16)) >> ct.dense(1)
    assert [row[:4] for row in cells(model)] == [
        ["tanh", "?", "?", "0"],
        ["dense(16)", "?", "16", "?"],
        ["residual", "16", "16", "272"],
        ["  dense(16)", "16", "16", "272"],
        ["dense(1)", "16", "1", "17"],
        ["total", "?", "1", "?"],
    ]
    assert texts(model)[:3] == ["?", "tanh", "?"]
    assert "each of 3" in texts(ct.dense(4) >> ct.each(3, ct.tanh))  # it can never be closed


def test_a_bare_summary_reads_as_it_prints():
    summary = ct.mlp(2, 3, 1).summary()
    assert isinstance(summary, str) and repr(summary) == str(summary)


def test_a_long_chain_keeps_its_ends():
    rows = cells(LARGE["long"])
    assert rows[0][4].startswith("0.weight") and rows[-2][4].startswith("1000.weight")
    (gap,) = (row[0] for row in rows if "more stages" in row[0])
    assert count(gap.split()[1]) + len(rows) - 2 == 2001


def test_wires_carry_the_sizes():
    model = (ct.tanh(2) | ct.affine(3, 4)) >> (ct.identity - 2 * ct.relu)
    assert texts(model) == [
        *("5", "2", "tanh", "2", "3", "dense(4)", "16 parameters", "4", "split", "join", "6"),
        *("identity", "relu", "6", "times 2", "−", "+", "6"),
    ]


def test_names_stay_text():
    model = ct.affine(1, 1).named(HOSTILE)
    root = ElementTree.fromstring(model._repr_svg_().encode())
    assert not list(root.iter(SVG + "script"))
    assert any(text.startswith("named </text><script>") for text in texts(model))
    summary = ct.affine(1, 1).named(HOSTILE[-7:]).summary()
    assert all(line.isprintable() for line in summary.split("\n")) and summary.count("\n") == 5


def test_a_stage_with_empty_arrays_does_not_shift_the_names_of_later_ones():
    model = ct.affine(2, 0) >> ct.dense(1)
    row = next(x for x in model.summary().splitlines() if x.startswith("dense(1)"))
    assert row.endswith("1.weight, 1.bias") and model.unpack([5.0])["1.bias"] == [5.0]
