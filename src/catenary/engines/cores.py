"""How many cores this process may use, and how many threads a job gains from."""

from __future__ import annotations

import contextlib
import functools
import math
import os
from pathlib import Path
from typing import NamedTuple

from catenary.engines.work import Work

MAX_THREADS = 256
FEWEST_SHARED_ROWS = 8  # fewer are not worth a thread's own copy of the sums
_WAKE_SECONDS = 60e-6  # to start a sleeping thread on a call
_MEET_SECONDS = 1e-6  # for threads to meet twice in a step
# To move one value there and back between cores, which may share no cache. Parameters that
# fit no core's own cache come from afar anyway.
_SHARE_SECONDS, _SHARE_SECONDS_UNCACHED, _CACHED_PARAMETERS = 0.5e-9, 0.35e-9, 2**19
_UPDATE_SECONDS = 0.2e-9  # to update one parameter
_MOST_SHARDED_ROWS, _MOST_SHARDED_ENTRIES = 128, 2**23  # the whole batch is one tile

# Where a control group's quota is: the mount, the controller and the files.
_VERSION_1_FILES = ("cpu.cfs_quota_us", "cpu.cfs_period_us")
_QUOTA_FILES = (
    ("", "", ("cpu.max",)),
    ("cpu", "cpu", _VERSION_1_FILES),
    ("cpu,cpuacct", "cpu", _VERSION_1_FILES),
)


@functools.cache
def quota(
    root: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")
) -> float:
    """The cores' worth of time that this process's control groups, and all above them, allow."""
    groups = {"": "/", "cpu": "/"}  # by controller; version 2 names none
    with contextlib.suppress(OSError, ValueError):
        for line in membership.read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            groups |= dict.fromkeys(controllers.split(","), group)
    quotas = [math.inf]
    for mount, controller, names in _QUOTA_FILES:
        for folder in _group_and_ancestors(root / mount, groups[controller]):
            with contextlib.suppress(OSError, ValueError):  # "max" and -1 mean no limit
                allowed, period = (int(x) for y in names for x in (folder / y).read_text().split())
                quotas.append(allowed / period if allowed > 0 else math.inf)
    return min(quotas)


def _group_and_ancestors(mount: Path, group: str) -> list[Path]:
    """A container may have its own group mounted as the top, and so lack the start of the path."""
    names = group.strip("/").split("/")
    while names and not os.path.isdir(mount.joinpath(*names)):
        del names[0]
    return [mount.joinpath(*names[:depth]) for depth in range(len(names) + 1)]


def permitted_cores() -> int:
    """The least of the affinity mask, the container's quota and `OMP_NUM_THREADS`."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    asked = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    limit = int(asked) if asked.isdecimal() and int(asked) else math.inf
    return max(1, int(min(cores or 1, quota(), limit, MAX_THREADS)))


def threads_for_rows(work: Work, rows: int, limit: int | None) -> int:
    """For one pass over `rows`. Waking t threads takes t turns, so the best t is a square root."""
    useful = int(math.sqrt(rows * work.native_seconds / (_WAKE_SECONDS + work.sums * 1e-9)))
    return min(useful, limit or permitted_cores()) if useful > 1 else 1


class Team(NamedTuple):
    """The threads of a training step share out its rows, or else own shards of the parameters."""

    threads: int
    sharded: bool = False


@functools.lru_cache(maxsize=128)
def team_for_steps(work: Work, batch: int, limit: int) -> Team:
    """For training steps of `batch` rows, between which the threads stay awake."""
    counts = range(1, limit + 1)
    seconds = {Team(n): _seconds_by_rows(work, batch, n) for n in counts}
    if (
        work.matrices
        and (batch <= _MOST_SHARDED_ROWS or work.skipped)
        and batch * work.entries <= _MOST_SHARDED_ENTRIES
    ):
        seconds |= {Team(n, True): _seconds_by_shards(work, batch, n) for n in counts[1:]}
    return min(seconds, key=seconds.__getitem__)


def _crowding(threads: int) -> float:
    return 1 + 0.1 * math.log2(threads)


def _seconds_by_rows(work: Work, batch: int, threads: int) -> float:
    moving = _SHARE_SECONDS if work.sums <= _CACHED_PARAMETERS else _SHARE_SECONDS_UNCACHED
    rows = batch * work.native_seconds / min(threads, -(-batch // FEWEST_SHARED_ROWS))
    sharing = _MEET_SECONDS * math.log2(threads) + work.sums * moving * (threads > 1)
    return (rows + work.sums * _UPDATE_SECONDS / threads) * _crowding(threads) + sharing


def _seconds_by_shards(work: Work, batch: int, threads: int) -> float:
    owned = sum(map(math.prod, work.matrices))
    products = work.product_seconds * owned / work.sums
    spread = batch * products + owned * _UPDATE_SECONDS
    passed = sum(map(sum, work.matrices)) - work.skipped
    values = batch * passed * threads / 2  # each part adds a partial sum
    meetings = (2 * len(work.matrices) + 1) * _MEET_SECONDS * math.log2(threads)
    alone = _seconds_by_rows(work, batch, 1) - spread
    return alone + spread / threads * _crowding(threads) + values * _SHARE_SECONDS + meetings
