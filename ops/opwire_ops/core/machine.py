"""The CPUs, memory and open files that this process may use. A container has fewer than its machine."""

import math
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

from opwire_ops.core.errors import InvalidArgument


def usable_cpus(root: Path = Path("/")) -> int:
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quotas = [*_limits(root, "", "cpu.max"), *_limits(root, "cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")]
    return min([cpus, *(math.ceil(quota / period) for quota, period in quotas)])


def usable_memory(root: Path = Path("/")) -> int:
    if not hasattr(os, "sysconf"):
        return sys.maxsize  # Windows does not overcommit, so it refuses an allocation that is too large by itself
    limits = [*_limits(root, "", "memory.max"), *_limits(root, "memory", "memory.limit_in_bytes")]
    return min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *(limit for (limit,) in limits)])


def require_file_locks(feature: str) -> None:
    """Refuse a feature that opens a store, on a system that lacks the store's locks."""
    try:
        import fcntl  # noqa: F401
    except ImportError:
        raise InvalidArgument(
            f"{feature} needs POSIX file locks (fcntl), which Windows lacks; run the server in WSL or a container"
        ) from None


def allow_many_open_files() -> None:
    """The usual soft limit of 1024 is fewer than a store's maps and a server's connections need."""
    import resource  # not on Windows, where the SDK still runs

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(
            resource.RLIMIT_NOFILE, (max(soft, 10_240) if hard == resource.RLIM_INFINITY else hard, hard)
        )


def _limits(root: Path, controller: str, *files: str) -> Iterator[list[int]]:
    """The numbers in `files`, for each cgroup at or above ours that sets them. Version 2 has no controller."""
    membership = root / "proc/self/cgroup"
    for line in membership.read_text().splitlines() if membership.exists() else []:
        _, controllers, path = line.split(":", 2)
        if controller in controllers.split(","):
            group = PurePosixPath(path.lstrip("/"))
            for ancestor in (group, *group.parents):
                folder = root / "sys/fs/cgroup" / controller / ancestor
                with suppress(OSError, ValueError):  # no such file, or "max"
                    numbers = [int(word) for name in files for word in (folder / name).read_text().split()]
                    if numbers[0] > 0:
                        yield numbers
