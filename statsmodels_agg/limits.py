"""The size limits. Each is above real use; a request past one is refused before any large allocation."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

from statsmodels_agg.errors import UnsupportedError

MAX_OUTCOME_LEVELS = 1000
MAX_FACTOR_LEVELS = 2000
MAX_PARAMETERS = 6000
#: The settings in one call of `margins`.
MAX_GRID_POINTS = 10_000
#: The combinations of levels in one interaction, empty ones included.
MAX_INTERACTION_CELLS = 200_000
#: The groups times the levels in a test of fit.
MAX_FIT_CELLS = 1000
#: The effects of crossed factors, beside those of the factor that has the most.
MAX_CROSSED_EFFECTS = 6000
#: The random effects whose joint covariance margins for each row's own groups may need.
MAX_FITTED_EFFECTS = 2000
#: Quadrature points for one effect, and for all of a row's effects together.
MAX_QUADRATURE_POINTS, MAX_QUADRATURE_NODES = 300, 20_000
#: The top of the range of a suppressed cell.
MAX_SUPPRESSED_COUNT = 100

_ASSUMED_MEMORY = 64 << 30
#: An array below this size is not worth the time that it takes to ask for the limits.
_SMALL_ARRAY = 32 << 20
_ROOT = Path("/")
#: By the controller in /proc/self/cgroup: the folder, the file with the limit, and the entry for memory in use.
_CONTROL_GROUPS = {
    "": ("sys/fs/cgroup", "memory.max", "anon"),
    "memory": ("sys/fs/cgroup/memory", "memory.limit_in_bytes", "total_rss"),
}


def check_parameters(count: int) -> None:
    """Refuse a model whose Hessian would be too large to factorise."""
    if count > MAX_PARAMETERS:
        raise UnsupportedError(
            f"The model has {count:,} parameters; the limit is {MAX_PARAMETERS:,}. Use fewer outcome levels, factor "
            "levels or non-parallel terms."
        )


def check_memory(n_bytes: float, what: str, remedy: str) -> None:
    """Refuse an array that would take more than half of the memory that this process may use."""
    if n_bytes < _SMALL_ARRAY:
        return
    available, source = min([(_physical_memory(), "this machine's memory"), *_group_limits(), *_process_limits()])
    if n_bytes > available / 2:
        raise UnsupportedError(
            f"{what} would take {n_bytes / 1e9:,.2f} GB; the limit is half of {source}, "
            f"{max(available, 0) / 2e9:,.2f} GB. {remedy}"
        )


def _physical_memory() -> int:
    return _ASSUMED_MEMORY if sys.platform == "win32" else os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


def _read(path: Path) -> str:
    with suppress(OSError):
        return path.read_text("utf-8")
    return ""


def _entry(text: str, name: str) -> int:
    match = re.search(rf"^{name}:?\s+(\d+)", text, re.MULTILINE)
    return int(match[1]) if match else 0


def _group_limits() -> Iterator[tuple[int, str]]:
    """Yield what is left under each Linux control group that holds this process, as containers and schedulers set."""
    for line in _read(_ROOT / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        for controller in _CONTROL_GROUPS.keys() & controllers.split(","):
            mount, limit_file, used = _CONTROL_GROUPS[controller]
            group = PurePosixPath(path.lstrip("/"))
            for folder in (_ROOT / mount / part for part in (group, *group.parents)):
                if (limit := _read(folder / limit_file).strip()).isdigit():
                    left = int(limit) - _entry(_read(folder / "memory.stat"), used)
                    yield left, "the memory that this container or job has left"


def _process_limits() -> Iterator[tuple[int, str]]:
    """Yield what is left under ``ulimit -v`` and ``ulimit -d``."""
    if sys.platform != "win32":
        import resource

        for kind, used in ((resource.RLIMIT_AS, "VmSize"), (resource.RLIMIT_DATA, "VmData")):
            if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
                left = limit - 1024 * _entry(_read(_ROOT / "proc/self/status"), used)
                yield left, "the memory that this process has left under its ulimit"
