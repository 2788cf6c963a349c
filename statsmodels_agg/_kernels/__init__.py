"""The compiled kernels. Each is built once per CPU variant, and the best that this machine runs is chosen at import."""

import importlib
import importlib.util
import os
from functools import cache
from types import ModuleType

from statsmodels_agg._kernels.baseline.cpu import vector_level

_SETTING = "STATSMODELS_AGG_CPU"

#: The variants that were built and that this machine can run, slowest first.
AVAILABLE = tuple(
    variant
    for variant in ("baseline", "avx2", "avx512")[: vector_level() + 1]
    if importlib.util.find_spec(f"{__name__}.{variant}.rows")
)

VARIANT = os.environ.get(_SETTING) or AVAILABLE[-1]
if VARIANT not in AVAILABLE:
    raise ImportError(f"{_SETTING}={VARIANT} cannot run here; the choices are {', '.join(AVAILABLE)}.")


def load(name: str) -> ModuleType:
    """Return a kernel module, such as "rows", in the chosen variant."""
    return _load(VARIANT, name)


@cache
def _load(variant: str, name: str) -> ModuleType:
    return importlib.import_module(f"{__name__}.{variant}.{name}")
