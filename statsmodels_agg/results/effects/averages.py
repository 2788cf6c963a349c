"""Weighted means and medians of named columns that arrive in parts."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from statsmodels_agg._typing import FloatArray

#: Each part is (name, values, weights).
Parts = Iterable[tuple[str, FloatArray, FloatArray]]

_DIGIT_BITS = 16
_SIGN = np.uint64(1 << 63)


def means(parts: Parts) -> dict[str, Any]:
    sums: dict[str, Any] = {}
    for name, values, weights in parts:
        sums[name] = sums.get(name, 0.0) + np.array([(values * weights).sum(), weights.sum()])
    return {name: total / weight for name, (total, weight) in sums.items()}


def medians(parts: Callable[[], Parts]) -> dict[str, Any]:
    """Return exact weighted medians without holding the values, by finding their bits sixteen at a time.

    The lower and the upper median are found side by side, and then averaged.
    """
    prefixes: dict[tuple[str, int], int] = {}
    wanted: dict[tuple[str, int], float] = {}
    for shift in range(64 - _DIGIT_BITS, -1, -_DIGIT_BITS):
        counts: dict[tuple[str, int], Any] = {}
        for name, values, weights in parts():
            bits = np.ascontiguousarray(values, dtype=float).view(np.uint64)
            # Flipping bits like this puts the integers in the order of the numbers.
            leading = np.where(bits & _SIGN, ~bits, bits | _SIGN) >> np.uint64(shift)
            for key in ((name, -1), (name, 1)):
                inside = leading >> np.uint64(_DIGIT_BITS) == np.uint64(prefixes.get(key, 0))
                digits = leading[inside].astype(np.uint16)
                counts[key] = counts.get(key, 0.0) + np.bincount(digits, weights[inside], 1 << _DIGIT_BITS)
        for key, count in counts.items():
            below = count.cumsum()
            wanted.setdefault(key, below[-1] / 2 * (1 + key[1] * 1e-12))
            digit = int(np.searchsorted(below, min(wanted[key], below[-1])))
            wanted[key] -= below[digit] - count[digit]
            prefixes[key] = prefixes.get(key, 0) << _DIGIT_BITS | digit
    keys = np.array(list(prefixes.values()), dtype=np.uint64)
    numbers = np.where(keys & _SIGN, keys ^ _SIGN, ~keys).view(float).reshape(-1, 2).mean(axis=1)
    return dict(zip([name for name, _ in prefixes][::2], numbers, strict=True))
