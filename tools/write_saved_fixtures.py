"""Writes the model files that every later release must still open, and what they must give.

Run it once for each new format version, and keep the folders of the earlier ones:

    python tools/write_saved_fixtures.py tests/storage/version_2
"""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd

import catenary as ct
from catenary import sklearn as estimators
from catenary.models.activations import DEFINITIONS
from catenary.storage.names import ESTIMATORS, PRIMITIVES
from catenary.storage.schema import schema


def mish(x):
    return x * np.tanh(np.log1p(np.exp(x)))


def log_cosh(prediction, target):
    return np.log(np.cosh(prediction - target))


def decay(t, a, k):
    return a * np.exp(-k * t)


def examples():
    """Each name, with what is saved, its rows and targets, and the methods to record."""
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 3, size=(60, 2)).round(3)
    y = (decay(X[:, 0], 3, 0.7) + 0.05 * rng.normal(size=60)).round(3)
    labels = np.array(["low", "middling", "high"])[np.digitize(y, [0.8, 1.6])]

    curve = ct.formula(decay, {"a": 1.0, "k": ct.Param(0.1, low=0)})
    yield "formula", ct.fit(curve, X[:, :1], y), X[:, :1], y, ["predict", "interval"]

    network = ct.dense(4) >> ct.pointwise(mish) >> ct.dense(1)
    adam = ct.Adam(0.05, epochs=5, batch_size=60, schedule="constant")
    yield "network", ct.fit(network, X, y, cost=ct.cost(log_cosh), trainer=adam), X, y, ["predict"]

    line = ct.shapes.exponential * ct.shapes.polynomial(0).with_params(c=ct.Param([2], fixed=True))
    yield "shapes", ct.fit(line, X[:, :1], y), X[:, :1], y, ["predict", "interval"]
    yield "Fits", ct.fit_each(curve, X[:, :1], [y, 2 * y]), X[:, :1], y, ["predict"]
    solved = ct.ode(lambda t, y, k: [-k * y[0]], [3.0], {"k": 1.0})
    yield "ode", ct.fit(solved, X[:, :1], y), X[:, :1], y, ["predict"]

    signals = rng.normal(size=(60, 8, 2)).round(3)
    stages = ct.conv(2, 3) >> ct.max_pool(2) >> ct.gru(2) >> ct.dense(1)
    yield "signals", ct.fit(stages, signals, y, trainer=adam), signals, y, ["predict"]

    frame = pd.DataFrame({"time": X[:, 0], "site": np.where(X[:, 1] > 1, "north", "south")})
    for task, targets, methods in (
        ("Regressor", y, ["predict"]),
        ("Classifier", labels, ["predict", "predict_proba"]),
    ):
        mlp = getattr(estimators, f"MLP{task}")(hidden_layer_sizes=4, random_state=0, tol=0.01)
        yield f"MLP{task}", mlp.fit(X, targets), X, targets, methods
        table = getattr(estimators, f"Table{task}")(ct.dense(4) >> ct.tanh, members=2)
        yield f"Table{task}", table.fit(frame, targets), frame, targets, methods

    t = X[:, :1]
    noisy = decay(t[:, 0], 3, 1.5) * rng.normal(1, 0.1, 60)
    yield "unequal", ct.fit(curve, t, noisy, weights=X[:, 1] + 1), t, noisy, ["interval"]


def written_fields(kind):
    """The annotations as the source spells them, which no version of NumPy or Python changes."""
    spelled = {}
    for base in reversed(kind.__mro__):
        spelled |= getattr(base, "__annotations__", {})
    return {name: getattr(x, "__forward_arg__", x) for name, x in spelled.items()}


def vocabulary():
    """Every name that a file may hold, with the types of the records' fields."""
    lines = [f"kind {kind}" for kind in ("Fit", "Fits", *ESTIMATORS)]
    lines += [f"primitive {name}" for name in PRIMITIVES]
    for name, (function, _) in DEFINITIONS.items():
        lines.append(f"activation {name} {function.__kwdefaults__ or ''}".strip())
    for name, (kind, _, attributes) in schema().items():
        lines.append(f"record {name}")
        lines += [f"record {name}.{x}: {written_fields(kind)[y]}" for x, y in attributes.items()]
    return set(lines)


def main(folder):
    folder.mkdir()
    (folder / "schema.txt").write_text("\n".join(sorted(vocabulary())) + "\n")
    expected = {}
    for name, saved, X, y, methods in examples():
        saved.save(folder / f"{name}.safetensors")
        X, y = X[:6], y[:6]
        results = {method: np.array(getattr(saved, method)(X)).tolist() for method in methods}
        expected[name] = {"X": X.to_dict("list") if hasattr(X, "columns") else X.tolist()}
        expected[name] |= {"y": y.tolist(), "results": results}
        if name == "network":
            expected[name]["resumed"] = saved.resume(X, y, 3).predict(X).tolist()
    lines = [f"{json.dumps(name)}: {json.dumps(case)}" for name, case in expected.items()]
    (folder / "expected.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
