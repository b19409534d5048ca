import gc
import os
import tempfile
from importlib import metadata

import pytest

# Idle threads of BLAS and OpenMP would spin on the cores that the other workers need. These are
# read when the libraries load, and change no result.
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
os.environ.setdefault("OMP_WAIT_POLICY", "passive")

# JAX runs each small program once, so its time goes into compiling. It aborts on a flag that it
# does not know, and this one is not in every release.
os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")
if any(x.version.startswith("0.10.") for x in metadata.distributions(name="jaxlib")):
    os.environ.setdefault("XLA_FLAGS", "--xla_cpu_use_fusion_emitters=false")

# Tracing makes many small objects, and few of them are garbage.
gc.set_threshold(20_000, 10, 1000)


def pytest_configure(config):
    """Tests neither read nor fill the user's cache of machine code. The workers share one."""
    if not hasattr(config, "workerinput"):
        folder = tempfile.TemporaryDirectory()
        config.add_cleanup(folder.cleanup)
        os.environ["CATENARY_CACHE"] = folder.name


def pytest_collection_finish():
    gc.freeze()


@pytest.fixture(scope="module", autouse=True)
def collected():
    """Look at each object once. With the peers loaded, a full collection takes about a second."""
    yield
    gc.collect()
    gc.freeze()
