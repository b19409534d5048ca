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


def measure(job):
    model, shape = job.model(), "-".join(map(str, job.sizes))
    params = model.init(0).astype(np.float32)
    X = np.random.default_rng(0).standard_normal((200_000, job.sizes[0]), np.float32)
    on_jax, on_torch = (peers.converted(x, model, params) for x in (peers.Jax, peers.Torch))
    weights = {name: np.asarray(x) for name, x in on_jax.items()}
    jax_forward = jax.jit(lambda p, x: peers.forward(peers.Jax, job, p, x))

    for rows, threads, repeats in (
        (X[:1], 1, 5000),
        (X[:100], 1, 1000),
        (X, permitted_cores(), 10),
    ):
        session = onnx_session(job, model.unpack(params), threads)
        x_jax, x_torch = peers.Jax.array(rows), torch.tensor(rows)
        runs = {
            "catenary": lambda x=rows: model.predict(params, x),
            "ONNX Runtime": lambda x=rows, session=session: session.run(None, {"x": x})[0],
            "JAX": lambda x=x_jax: jax_forward(on_jax, x).block_until_ready(),
            "PyTorch": lambda x=x_torch: peers.forward(peers.Torch, job, on_torch, x),
            "NumPy": lambda x=rows: in_numpy(job, weights, x),
        }
        compare(
            f"predict {len(rows):,} row(s), {shape}", runs, None if len(rows) == 100 else 3, repeats
        )

    rows = X[:10_000]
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
        measure(job)
