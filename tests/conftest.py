import gc
import os
import tempfile

# Idle threads of BLAS and OpenMP would spin on the cores that the other workers need. These are
# read when the libraries load, and change no result.
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
os.environ.setdefault("OMP_WAIT_POLICY", "passive")

# With all the peers loaded, one full collection takes most of a second.
gc.set_threshold(*gc.get_threshold()[:2], 1000)


def pytest_configure(config):
    """Tests neither read nor fill the user's cache of machine code. The workers share one."""
    if not hasattr(config, "workerinput"):
        folder = tempfile.TemporaryDirectory()
        config.add_cleanup(folder.cleanup)
        os.environ["CATENARY_CACHE"] = folder.name


def pytest_collection_finish():
    gc.freeze()


def pytest_sessionfinish():
    """Collect what the tests left, once. pytest and the interpreter would do so several times."""
    gc.collect()
    gc.freeze()
