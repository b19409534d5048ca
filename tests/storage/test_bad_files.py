import json
import pickle
import subprocess
import sys
from pathlib import Path

import fuzz_files
import numpy as np
import pytest
from safetensors.numpy import save_file
from saved_files import find, fitted, rewrite

import catenary as ct
from catenary.storage import container, model_validation


@pytest.fixture
def saved(tmp_path):
    def save(name):
        fitted(name)[0].save(tmp_path / name)
        return tmp_path / name

    return save


def refused(path, message=None):
    with pytest.raises(ct.ModelFileError, match=message) as caught:
        ct.load(path)
    assert str(path) in str(caught.value) and len(str(caught.value)) < 700


def test_a_file_cut_anywhere_is_refused(saved):
    path = saved("network")
    data = path.read_bytes()
    for length in [*range(1, 12), *range(12, len(data), 37), len(data) - 1]:
        path.write_bytes(data[:length])
        refused(path, "cut short")


def test_a_flipped_bit_anywhere_is_refused(saved):
    path = saved("network")
    data = path.read_bytes()
    for place in range(0, len(data), 5):
        path.write_bytes(data[:place] + bytes([data[place] ^ 1 << place % 8]) + data[place + 1 :])
        refused(path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: b"", "empty"),
        (lambda data: data + b"\0", "after its end"),
        (lambda data: data.replace(b'"epochs":5', b'"epochs":6'), "altered"),
        (lambda data: data.replace(b'"F32"', b'"I32"', 1), "altered"),
        (lambda data: data.replace(b'format":"2"', b'format":"3"'), "version 3.*Upgrade"),
        (lambda data: pickle.dumps({"a": 1}), "not a saved Catenary model"),
        (lambda data: b"x,y\n1,2\n3,4\n", "not a saved Catenary model"),
        (lambda data: (10**5).to_bytes(8, "little") + b"[" * 10**5, "not a saved Catenary model"),
    ],
)
def test_damage_is_named(change, message, saved):
    path = saved("network")
    path.write_bytes(change(path.read_bytes()))
    refused(path, message)


def test_other_safetensors_files_are_refused(tmp_path):
    save_file({"weight": np.ones(3)}, tmp_path / "other")
    refused(tmp_path / "other", "not a saved Catenary model")


@pytest.mark.parametrize("limit", ["MAX_FILE_BYTES", "MAX_JSON_BYTES"])
def test_a_file_past_a_limit_is_neither_read_nor_written(limit, saved, monkeypatch):
    path = saved("network")
    monkeypatch.setattr(container, limit, 1000)
    refused(path, "past the limit of 1,000")
    with pytest.raises(ct.ModelFileError, match="was not written"):
        fitted("network")[0].save(path)


def setting(record, **fields):
    return lambda content, arrays: find(content, record).update(fields)


def array(record, field, change):
    def edit(content, arrays):
        position = find(find(content, record)[field], "array")
        arrays[position] = change(arrays[position])

    return edit


def last_node(*node):
    return lambda content, arrays: find(content, "nodes").__setitem__(-1, list(node))


def size(*tokens):
    return {"size": list(tokens)}


def nested(depth, wrap, core):
    for _ in range(depth):
        core = wrap(core)
    return core


def one_more_stage(stage):
    return lambda content, arrays: find(content, "Chain")["parts"]["tuple"].append(stage)


IDENTITY = {"Identity": {"size": size(1)}}

INCONSISTENT = [
    ("formula", last_node("add", [0, 999]), "not been computed"),
    ("formula", last_node("exp", [-1]), "not been computed"),
    ("formula", last_node("total", [1]), "cannot hold the operation 'total'"),
    ("formula", last_node("random", [1], 0), "cannot hold the operation 'random'"),
    ("formula", last_node("system", [1]), "cannot hold the operation"),
    ("formula", last_node("slice", [1], 0, 3, 4), "outside shape"),
    ("formula", last_node("input", [], 2, [1], True), "inputs must come first"),
    ("formula", last_node("constant", [], [5]), "do not fill"),
    ("formula", setting("Formula", inputs=size(4)), "Formula disagree"),
    ("formula", setting("ParameterArray", low={"tuple": [9.0] * 6}), "Formula disagree"),
    ("formula", array("State", "memory", lambda x: np.ones(3)), "trainer's arrays"),
    ("formula", array("State", "memory", lambda x: x * np.inf), "trainer's arrays"),
    ("quantiles", setting("LBFGS", memory=2**28), "memory must be"),
    ("network", array("Fit", "params", lambda x: x[1:]), "params must be floats of shape"),
    ("network", array("Fit", "params", lambda x: x.astype(int)), "params must be floats"),
    ("network", array("Fit", "params", lambda x: x * np.nan), "params must be finite"),
    ("network", array("State", "params", lambda x: x[1:]), "trainer's params"),
    ("network", array("State", "memory", lambda x: x[:1]), "trainer's arrays"),
    ("network", array("State", "memory", lambda x: x.astype(float)), "trainer's arrays"),
    ("network", array("Scaling", "factor", lambda x: x[1:]), "scaling"),
    ("network", setting("Pointwise", size=size(5)), "gives size 6, but .* takes size 5"),
    ("network", setting("Dropout", share=1.0), "share that dropout drops"),
    ("network", setting("Adam", rate=-1.0), "rate must be"),
    ("network", setting("State", seed=-1), "seed"),
    ("network", setting("Fit", status="fine"), "Fit.status has the wrong type"),
    ("network", setting("Fit", plot_sample=None), "no field 'plot_sample'"),
    ("network", setting("Fit", columns={"tuple": ["a"]}), "3 distinct columns"),
    ("network", setting("Fit", target_weights={"array": 0}), "used twice"),
    ("network", one_more_stage({"Model": {}}), "unknown 'Model'"),
    ("network", lambda content, arrays: content.__setitem__(0, "os.system"), "no fit or estimator"),
    ("network", lambda content, arrays: arrays.append(np.ones(1)), "nothing uses"),
    ("classifier", setting("Activation", name="swish"), "Activation disagree"),
    ("classifier", setting("Fit", classes={"labels": ["U", [2], ["a", "b"]]}), "3 distinct"),
    ("quantiles", setting("Sum", subtracted={"tuple": []}), "Sum disagree"),
    ("quantiles", setting("Quantile", levels={"tuple": [0.1, 0.5, 0.9]}), "for each level"),
    ("line", array("Covariance", "root", lambda x: x[1:]), "covariance"),
    ("line", array("Noise", "variance", lambda x: x[1:]), "noise"),
]


@pytest.mark.parametrize(("name", "change", "message"), INCONSISTENT)
def test_a_valid_checksum_does_not_excuse_the_content(name, change, message, saved):
    path = saved(name)
    rewrite(path, change)
    refused(path, message)


def wide_graph(content, arrays):
    graph = find(content, "graph")["graph"]
    end = len(graph["nodes"])
    graph["nodes"] += [["broadcast", [end - 1], [2**28]], ["sum", [end], [0]]]
    graph["outputs"] = [end + 1]


def long_graph(content, arrays):
    find(content, "nodes").extend([["exp", [0]]] * 200_000)


def many_cuts_of_a_wide_join(content, arrays):
    nodes = find(content, "nodes")
    end = len(nodes)
    nodes += [
        ["concatenate", [1] * 20_000, 0],
        *(["slice", [end], 0, k, k + 1] for k in range(999)),
    ]


def model(stage):
    return setting("Fit", model=stage)


SWAP = {"source": size(2**26, 2**25, "+"), "target": size(2**25, 2**26, "+")}
SUMS = [1, 1, "+", *[1, 1, "+", "*"] * 18]
PADDED = ["U", [20_001], ["x" * 20_000, *[""] * 20_000]]

GREEDY = [
    (wide_graph, "beyond what the file's length allows"),
    (long_graph, "more than 200,000 operations"),
    (many_cuts_of_a_wide_join, "length allows"),
    (model({"Rearrange": SWAP}), "length allows"),
    (model({"Rearrange": {"source": size(*SUMS), "target": size(*SUMS)}}), "length allows"),
    (model({"Each": {"inner": IDENTITY, "count": size(2**27), "interleaved": False}}), "allows"),
    (model({"Embedding": {"count": 2**24, "width": size(16)}}), "length allows"),
    (model(nested(30, lambda f: {"WithDerivative": {"inner": f}}, IDENTITY)), "length allows"),
    (model(nested(60, lambda f: {"Residual": {"inner": f}}, IDENTITY)), "nested at most 50"),
    (model(nested(300, lambda x: [x], 0)), "nest more than 128"),
    (setting("Fit", classes={"labels": PADDED}), "length allows"),
]


@pytest.mark.parametrize(("change", "message"), GREEDY)
def test_a_small_file_cannot_ask_for_much_work(change, message, saved):
    path = saved("formula")
    rewrite(path, change)
    refused(path, message)


def test_the_steps_of_an_equation_count_as_a_loop(saved):
    def costly(content, arrays):
        find(content, "Ode")["max_steps"] = 2**24
        graph = find(find(content, "rates"), "graph")
        graph["nodes"] += [["reshape", [1], [1]], ["broadcast", [len(graph["nodes"])], [2**20]]]

    rewrite(path := saved("equation"), costly)
    refused(path, "loops could compute more than")


def test_an_equations_rates_count_in_its_derivatives(saved):
    def nested_derivatives(content, arrays):
        find(find(content, "rates"), "nodes").extend([["exp", [1]]] * 5000)
        fit = find(content, "Fit")
        fit["model"] = nested(4, lambda f: {"WithDerivative": {"inner": f}}, fit["model"])

    rewrite(path := saved("equation"), nested_derivatives)
    refused(path, "length allows")


def test_the_allowance_grows_with_the_file(saved, monkeypatch):
    path = saved("network")
    monkeypatch.setattr(model_validation, "FREE_ENTRIES", 0)
    monkeypatch.setattr(model_validation, "FREE_OPERATIONS", 0)
    assert ct.load(path).model == fitted("network")[0].model


@pytest.mark.slow
def test_fuzzed_content_is_refused_or_usable():
    command = [sys.executable, Path(fuzz_files.__file__), "0", "500", "0.03"]
    report = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    assert report["failures"] == {}
    assert report["outcomes"].keys() == {"refused", "used", "used natively"}
