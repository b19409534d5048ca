"""Runs one benchmark in a process that is fair to the peers."""

import argparse
import importlib
import os
import pkgutil
import sys
from pathlib import Path

SUPPORT = {"__main__", "timing", "networks", "peers", "peak"}
names = sorted(
    {module.name for module in pkgutil.iter_modules([str(Path(__file__).parent)])} - SUPPORT
)
parser = argparse.ArgumentParser(prog="python -m benchmarks")
parser.add_argument("--cores", type=int, help="limit every library to this many cores")
parser.add_argument("name", choices=names)
parser.add_argument("arguments", nargs=argparse.REMAINDER)
options = parser.parse_args()

# These pin OpenBLAS to older kernels. They must go before NumPy is imported.
for variable in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
    os.environ.pop(variable, None)
if options.cores:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: options.cores])
    os.environ["OMP_NUM_THREADS"] = str(options.cores)

sys.argv = [f"python -m benchmarks {options.name}", *options.arguments]
importlib.import_module(f"benchmarks.{options.name}").main()
