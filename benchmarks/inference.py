"""Prediction and Jacobians in float32, through `Model.predict` and `Model.jacobian`."""

import jax
import numpy as np
import onnxruntime
import torch
from onnx import TensorProto, helper, numpy_helper

from benchmarks import networks, peers
from benchmarks.timing import interleaved, report
from catenary.engines.cores import permitted_cores


def onnx_session(job, values, threads):
    """From `Gemm` nodes, as the usual exporters write it."""
    nodes, weights, name, layers = [], [], "x", len(job.sizes) - 1
    for k in range(layers):
        weights += [
            numpy_helper.from_array(values[f"{k}.{x}"].copy(), f"{k}.{x}")
            for x in ("weight", "bias")
        ]
        nodes.append(
            helper.make_node(
                "Gemm", [name, f"{k}.weight", f"{k}.bias"], [name := f"z{k}"], transB=1
            )
        )
        if k + 1 < layers:
            nodes.append(helper.make_node(job.activation.title(), [name], [name := f"a{k}"]))
    x, y = (
        helper.make_tensor_value_info(label, TensorProto.FLOAT, [None, size])
        for label, size in (("x", job.sizes[0]), (name, job.sizes[-1]))
    )
    graph = helper.make_graph(nodes, "network", [x], [y], weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def in_numpy(job, weights, x):
    for k in range(len(job.sizes) - 1):
        if k:
            x = np.tanh(x, out=x) if job.activation == "tanh" else np.maximum(x, 0, out=x)
        x = x @ weights[f"{k}.weight"]
        x += weights[f"{k}.bias"]
    return x


def compare(title, runs, target, repeats=1, flatten=np.asarray):
    expected = runs["catenary"]()
    for name, run in runs.items():
        result = run() if name == "catenary" else flatten(run())
        np.testing.assert_allclose(
            np.reshape(result, expected.shape), expected, atol=1e-4, err_msg=name
        )
    report(title, interleaved(runs, 7, repeats), target)


def problem(job, count):
    """The model, its parameters, the rows, and the parameters as JAX and PyTorch take them."""
    model = job.model()
    params = model.init(0).astype(np.float32)
    rows = np.random.default_rng(0).standard_normal((count, job.sizes[0]), np.float32)
    converted = (peers.converted(x, model, params) for x in (peers.Jax, peers.Torch))
    return model, params, rows, *converted


def predictions(job, count, threads, repeats, target=None):
    model, params, rows, on_jax, on_torch = problem(job, count)
    weights = {name: np.asarray(x) for name, x in on_jax.items()}
    jax_forward = jax.jit(lambda p, x: peers.forward(peers.Jax, job, p, x))
    session = onnx_session(job, model.unpack(params), threads)
    x_jax, x_torch = peers.Jax.array(rows), torch.tensor(rows)
    runs = {
        "catenary": lambda: model.predict(params, rows),
        "ONNX Runtime": lambda: session.run(None, {"x": rows})[0],
        "JAX": lambda: jax_forward(on_jax, x_jax).block_until_ready(),
        "PyTorch": lambda: peers.forward(peers.Torch, job, on_torch, x_torch),
        "NumPy": lambda: in_numpy(job, weights, rows),
    }
    compare(f"predict {count:,} row(s), {'-'.join(map(str, job.sizes))}", runs, target, repeats)


def jacobians(job):
    model, params, rows, on_jax, on_torch = problem(job, 10_000)
    shape = "-".join(map(str, job.sizes))
    x_jax, x_torch = peers.Jax.array(rows), torch.tensor(rows)

    def flat(slopes):
        if not isinstance(slopes, dict):
            return np.asarray(slopes)
        names = sorted(slopes, key=lambda name: (-int(name[0]), name.endswith("bias")))
        return np.concatenate(
            [np.asarray(slopes[name]).reshape(len(rows), -1) for name in names], axis=1
        )

    for wrt, argument, target in (("input", 1, 2), ("params", 0, 1.5)):

        def slopes(library, transforms, argument=argument):
            one = transforms.grad(
                lambda p, x: peers.forward(library, job, p, x)[0], argnums=argument
            )
            return transforms.vmap(one, (None, 0))

        by_jax, by_torch = jax.jit(slopes(peers.Jax, jax)), slopes(peers.Torch, torch.func)
        runs = {
            "catenary": lambda wrt=wrt: model.jacobian(params, rows, wrt),
            "JAX": lambda f=by_jax: jax.block_until_ready(f(on_jax, x_jax)),
            "PyTorch": lambda f=by_torch: f(on_torch, x_torch),
        }
        compare(
            f"Jacobians in the {wrt}, 10,000 rows, {shape}",
            runs,
            target,
            30 if wrt == "input" else 3,
            flat,
        )


def main():
    for job in list(networks.NAMED)[:2]:
        predictions(job, 1, 1, repeats=5000, target=3)
        predictions(job, 100, 1, repeats=1000)
        predictions(job, 200_000, permitted_cores(), repeats=10, target=3)
        jacobians(job)
