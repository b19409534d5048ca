"""Fuzzes `load` under a memory cap: `python tests/fuzz_files.py FIRST COUNT [NATIVE [KIND...]]`.

NATIVE is the share of cases that also run natively, and each KIND names a file to change.

Each case changes a saved file's content and gives it a valid checksum. `load` must refuse it with
`ModelFileError`, or return a fit that can be used, with the same numbers on both engines.
"""

import collections
import contextlib
import copy
import faulthandler
import json
import random
import signal
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
from saved_files import JOBS, LOOPED_JOBS, X, fitted, many_fits, opened, places

import catenary as ct
from catenary.graph.primitives import PRIMITIVES
from catenary.storage import container
from catenary.storage.schema import schema

MEMORY_CAP = 3 * 2**30
CPU_SECONDS_PER_CASE = 20  # only a hang comes near

NUMBERS = [-1, 0, 1, 2, 3, 6, 17, 2**16, 2**24, 2**28, 2**31, 2**63, 10**30, 0.5, -2.5, 1e308]
ODDITIES = [None, True, False, "", "x", [], {}, [[]], {"float": "nan"}, {"tuple": []}]


def change_content(content, rng):
    spots = list(places(content))
    parent, key = rng.choice(spots)
    old = parent[key]
    # A part from a like place often has the right type, and so gets further into the checks.
    alike = [p[k] for p, k in spots if type(p[k]) is type(old) and type(k) is type(key)]
    way = rng.randrange(10)
    if way == 0:
        parent[key] = copy.deepcopy(rng.choice(ODDITIES + NUMBERS))
    elif way == 1:
        del parent[key]
    elif way == 2 and isinstance(parent, list):
        parent.insert(key, copy.deepcopy(old))
    elif way == 2:
        parent[rng.choice(sorted(schema()))] = parent.pop(key)
    elif way < 5:
        parent[key] = copy.deepcopy(rng.choice(alike))
    elif isinstance(old, bool):
        parent[key] = not old
    elif isinstance(old, int | float):
        parent[key] = rng.choice([old + 1, old - 1, rng.choice(NUMBERS)])
    elif isinstance(old, str):
        parent[key] = rng.choice([*PRIMITIVES] if old in PRIMITIVES else alike)
    elif isinstance(old, list):
        rng.shuffle(old)
    else:
        change_content(content, rng)


def change_array(arrays, rng):
    k = rng.randrange(len(arrays))
    old = arrays[k]
    poked = old.astype(float)
    poked.flat[: rng.randrange(3)] = rng.choice([np.nan, np.inf, -1, 0, 1e-300, 1e9, 1e300])
    dtype = rng.choice([np.float16, np.float32, np.float64, np.int64, np.uint8, bool])
    choices = [old.ravel()[1:], np.append(old, old), old[None], old.T, np.zeros(()), poked, poked]
    arrays[k] = rng.choice([*choices, old.astype(dtype), rng.choice(arrays)])


def use(fit, rows, y, engines):
    """Any refusal from here on must be one of the library's own."""
    repr(fit), fit.values, fit.model.summary(), fit.model._repr_svg_(), fit.summary()
    rows = np.resize(rows, (len(rows), fit.model.input_size.dim))
    with contextlib.suppress(ct.DataError, ct.IntegrationError):
        results = [fit.model.predict(fit.params.astype(float), rows, engine=e) for e in engines]
        assert results[0].shape == (len(rows), fit.model.output_size.dim)
        if np.abs(fit.params).max() < 1e3 and np.abs(results[0]).max(initial=0) < 1e6:
            np.testing.assert_allclose(results[-1], results[0], rtol=1e-6, atol=1e-6)
        fit.jacobian(rows[:2], "all", engine="numpy")
    for action in (fit.interval, fit.classify):
        with refusals():
            action(rows)
    with refusals():
        fit.resume(rows, y, 1, engine=engines[-1])


def use_many(fits, engines):
    repr(fits), fits.summary(), fits.values, fits.errors, fits.status, fits.cost, fits.interval()
    rows = np.resize(X, (5, fits.model.input_size.dim))
    with refusals():
        fits.predict(rows, engine=engines[-1])
    for key in fits:
        with refusals():
            fits[key].summary(), fits[key].interval(rows)


@contextlib.contextmanager
def refusals():
    """NumPy's own `ValueError` for arrays that do not fit is no refusal."""
    try:
        yield
    except (ValueError, ct.DivergenceError, ct.IntegrationError) as error:
        if not str(error).endswith("."):
            raise


def case(seed, documents, path, native_share):
    rng = random.Random(seed)
    name = rng.choice(sorted(documents))
    content, arrays = copy.deepcopy(documents[name])
    for _ in range(rng.choice([1, 1, 1, 2, 4])):
        change_array(arrays, rng) if rng.random() < 0.2 else change_content(content, rng)
        if not content:
            break
    path.write_bytes(container.pack(container.Document(content, arrays)))
    try:
        fit = ct.load(path)
    except ct.ModelFileError:
        return "refused"
    native = rng.random() < native_share
    engines = ["numpy", "native"] if native else ["numpy"]
    use_many(fit, engines) if name == "many" else use(fit, *fitted(name)[1:], engines)
    return "used natively" if native else "used"


def set_limits():
    if sys.platform == "linux":
        import resource

        resource.setrlimit(resource.RLIMIT_AS, (MEMORY_CAP, MEMORY_CAP))
        signal.signal(signal.SIGPROF, give_up)
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS_PER_CASE)


def give_up(*_):
    raise RuntimeError("The case takes too long.")


def main(first, count, native_share=1.0, *kinds):
    faulthandler.enable()
    warnings.simplefilter("ignore")
    outcomes, failures = collections.Counter(), {}
    with tempfile.TemporaryDirectory() as folder:
        path, documents = Path(folder, "fit.safetensors"), {}
        for name in kinds or [*JOBS, *LOOPED_JOBS, "many"]:
            (many_fits() if name == "many" else fitted(name)[0]).save(path)
            documents[name] = opened(path)[:2]
        for seed in range(int(first), int(first) + int(count)):
            set_limits()
            try:
                outcomes[case(seed, documents, path, float(native_share))] += 1
            except Exception as error:
                failures[seed] = repr(error)[:200]
    print(json.dumps({"outcomes": outcomes, "failures": failures}, indent=1))


if __name__ == "__main__":
    main(*sys.argv[1:])
