"""A newcomer's slips are refused, with what to write instead."""

import numpy as np
import pytest

import catenary as ct

X, LABELS = np.eye(3), np.arange(3)
LINE = ct.affine(3, 1)


@pytest.mark.parametrize(
    ("slip", "advice"),
    [
        (lambda: ct.dense(3, 4), r"affine\(inputs, outputs\)"),
        (lambda: ct.dense(16, ct.relu), ">> relu"),
        (lambda: ct.affine(3, 16, "relu"), ">> relu"),
        (lambda: ct.leaky_relu(0.2), r"leaky_relu\(slope=0.2\)"),
        (lambda: ct.mlp(3, [4], 1, activation="tanh"), "ct.tanh"),
        (lambda: LINE + 1, "ct.constant"),
        (lambda: LINE.pack({"0.weight": np.ones((1, 3))}), r"lack \['0.bias'\]"),
        (lambda: ct.fit(LINE, X, LABELS, start={"bias": 0}), r"no \['bias'\].*'0.bias'"),
        (lambda: ct.fit(ct.affine(3, 3), X, LABELS), "end the model with softmax"),
        (lambda: ct.fit(LINE >> ct.logistic, X, LABELS), "end the model with softmax"),
        (lambda: ct.fit(ct.dense(3) >> ct.softmax, X, 5 * LABELS), r"y.astype\(str\)"),
        (lambda: ct.fit(LINE, X, LABELS, start=ct.fit(LINE, X, LABELS)), "fit.params"),
        (lambda: ct.formula(np.add, {"a": ct.Param([1, 2], fixed=[True, False])}), "Split it"),
        (lambda: ct.formula(np.add, {"a": ct.Param(1, low=None)}), "Leave it out"),
        (lambda: ct.formula(lambda t: t - np.mean(t)), "outside the function"),
        (lambda: ct.pointwise(lambda x: x / x.max()), "outside the function"),
        (lambda: ct.Adam(betas=0.9), "Give a pair"),
    ],
)
def test_the_error_gives_the_remedy(slip, advice):
    with pytest.raises((TypeError, ValueError, ct.TraceError), match=advice):
        slip()
