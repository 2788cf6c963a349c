"""The size limits. Each is above real use; a request past one is refused before any large allocation."""

import os

from statsmodels_agg.errors import UnsupportedError

MAX_OUTCOME_LEVELS = 1000
MAX_FACTOR_LEVELS = 2000
MAX_PARAMETERS = 6000

_ASSUMED_MEMORY = 64 << 30


def check_parameters(count: int) -> None:
    """Refuse a model whose Hessian would be too large to factorise."""
    if count > MAX_PARAMETERS:
        raise UnsupportedError(
            f"The model has {count:,} parameters; the limit is {MAX_PARAMETERS:,}. Use fewer outcome levels, factor "
            "levels or non-parallel terms."
        )


def check_memory(n_bytes: float, what: str, remedy: str) -> None:
    """Refuse an array that would take more than half of this machine's memory."""
    total = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if hasattr(os, "sysconf") else _ASSUMED_MEMORY
    if n_bytes > total / 2:
        raise UnsupportedError(
            f"{what} would take {n_bytes / 1e9:,.1f} GB; the limit is half of this machine's memory, "
            f"{total / 2e9:,.1f} GB. {remedy}"
        )
