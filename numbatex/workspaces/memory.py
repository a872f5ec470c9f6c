"""How much of the host's memory a call could take."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

#: For versions 2 and 1 of control groups: the file with the limit, and the name of what is used.
_GROUP_FILES = {"": ("memory.max", "anon"), "memory": ("memory.limit_in_bytes", "total_rss")}


def free_on_host() -> int:
    """A container or a batch job may be allowed far less than the machine has."""
    import psutil

    free: int = psutil.virtual_memory().available
    for limit, statistics, field in _control_groups():
        with suppress(OSError, ValueError, KeyError):  # There is no such group, or no limit.
            used = dict(line.split() for line in statistics.read_text().splitlines())[field]
            free = min(free, int(limit.read_text()) - int(used))
    return max(free, 0)


def _control_groups() -> Iterator[tuple[Path, Path, str]]:
    """Linux's groups that hold this process. Their file caches can be dropped, so do not count."""
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            if controllers in _GROUP_FILES:
                limit, field = _GROUP_FILES[controllers]
                for group in (Path(name), *Path(name).parents):
                    folder = Path(f"/sys/fs/cgroup/{controllers}{group}")
                    yield folder / limit, folder / "memory.stat", field
