"""How everything is timed and reported.

Each benchmark module has a `main()`, and runs as `python -m benchmarks NAME [arguments]`.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time

_SETTLE_SECONDS = 0.12  # for the last library's threads to stop spinning


def interleaved(runs, rounds=5, repeats=1):
    """The median seconds per call of each warm function in `runs`, taking turns."""
    times = {name: [] for name in runs}
    for _ in range(rounds):
        for name, run in runs.items():
            time.sleep(_SETTLE_SECONDS)
            start = time.perf_counter()
            for _ in range(repeats):
                run()
            times[name].append((time.perf_counter() - start) / repeats)
    return {name: statistics.median(seconds) for name, seconds in times.items()}


def in_new_process(setup, work, cache=None):
    """Seconds for the statements `work`, and the MB that they add to the peak memory.

    The cache of machine code is the folder `cache`, or else an empty one.
    """
    program = f"""
import re, time
def memory(name):
    return int(re.search(name + r":\\s+(\\d+)", open("/proc/self/status").read())[1]) / 1024
{setup}
open("/proc/self/clear_refs", "w").write("5")
before, start = memory("VmRSS"), time.perf_counter()
{work}
print([time.perf_counter() - start, memory("VmHWM") - before])
"""
    with tempfile.TemporaryDirectory() as empty:
        environment = {**os.environ, "CATENARY_CACHE": cache or empty}
        output = subprocess.check_output([sys.executable, "-c", program], env=environment)
    return json.loads(output.splitlines()[-1])


def duration(seconds):
    for unit, size in (("s", 1), ("ms", 1e-3), ("µs", 1e-6)):
        if seconds >= size or unit == "µs":
            return f"{float(f'{seconds / size:.3g}'):g} {unit}"
    raise AssertionError


def report(job, seconds, target=None, note=""):
    """Print one table row from the seconds of "catenary" and its peers. Returns the ratio."""
    peers = {name: time for name, time in seconds.items() if name != "catenary"}
    ratio = min(peers.values()) / seconds["catenary"]
    others = ", ".join(f"{name} {duration(peers[name])}" for name in sorted(peers, key=peers.get))
    goal = "" if target is None else f"{target:g}x" + (", missed" if ratio < target else "")
    cells = [job, duration(seconds["catenary"]), others, f"{ratio:.2f}x", goal, note]
    print("| " + " | ".join(cells) + " |", flush=True)
    return ratio
