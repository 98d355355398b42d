"""How many CPUs this process may really use."""

import math
import os
from collections.abc import Iterator
from pathlib import Path


def available_cpus(root: Path = Path("/")) -> int:
    """The CPUs that the process is allowed on, capped by its container's quota."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(1, math.floor(min([allowed or 1, *_quotas(root)])))


def default_threads() -> int:
    """One thread for each available physical core: matrix products gain nothing from more."""
    if not hasattr(os, "sched_getaffinity"):
        return available_cpus()
    topology = "/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list"
    cores = {_read(Path(topology.format(cpu))) or cpu for cpu in os.sched_getaffinity(0)}
    return min(len(cores), available_cpus())


def _quotas(root: Path) -> Iterator[float]:
    """The quota of the process's control group and of each one above it, in CPUs."""
    mount = root / "sys/fs/cgroup"
    groups = {line.split(":", 2)[-1] for line in _read(root / "proc/self/cgroup").splitlines()}
    for group in map(Path, {"/", *groups}):
        for level in (group, *group.parents):
            unified, legacy = (base.joinpath(*level.parts[1:]) for base in (mount, mount / "cpu"))
            old = f"{_read(legacy / 'cpu.cfs_quota_us')} {_read(legacy / 'cpu.cfs_period_us')}"
            for text in (_read(unified / "cpu.max"), old):
                quota, _, period = text.partition(" ")
                if quota.isdigit() and period.isdigit():
                    yield int(quota) / int(period)


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""
