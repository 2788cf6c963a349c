"""Drawing rows that stand for a whole source, however it is sorted."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from statsmodels_agg._typing import FloatArray, IntArray
from statsmodels_agg.design import Coded
from statsmodels_agg.kinds.scan.chunk import Chunk
from statsmodels_agg.kinds.scan.header import Header

#: A sample with fewer rows than the first number at some level is drawn again, to expect the second at each.
_FEW_ROWS, _ENOUGH_ROWS = 8, 32


def spread_positions(n_rows: int, size: int) -> IntArray:
    """Return one position at random from each of `size` equal stretches, in order."""
    if size >= n_rows:
        return np.arange(n_rows)
    edges = np.arange(size + 1) * n_rows // size
    return edges[:-1] + (np.random.default_rng(0).random(size) * np.diff(edges)).astype(np.intp)


def level_codes(chunk: Chunk) -> dict[str | None, IntArray]:
    """Return the codes of each categorical factor, and under None those of the outcome."""
    return {None: chunk.y, **{code: value.codes for code, value in chunk.values.items() if isinstance(value, Coded)}}


def header_levels(header: Header) -> dict[str | None, tuple[Any, ...]]:
    """Return the levels behind `level_codes`."""
    levels: dict[str | None, tuple[Any, ...]] = {None: header.outcome.observed}
    return levels | {code: factor.levels for code, factor in header.factors.items() if factor.levels}


def has_thin_levels(sample: Chunk, header: Header) -> bool:
    levels = header_levels(header)
    counts = (np.bincount(codes, minlength=len(levels[key])) for key, codes in level_codes(sample).items())
    return any(count.min() < _FEW_ROWS for count in counts)


def resembles(sample: Chunk, counts: Mapping[str | None, FloatArray]) -> bool:
    """Whether each level has the share of the sample that it has of all the rows, to within chance."""
    for key, codes in level_codes(sample).items():
        expected = counts[key] * len(sample) / counts[key].sum()
        if (np.abs(np.bincount(codes, minlength=expected.size) - expected) > 5 * np.sqrt(expected + 1)).any():
            return False
    return True


def draw_by_level(rate: float, counts: Mapping[str | None, FloatArray], chunk: Chunk) -> list[Chunk]:
    """Draw each row with probability `rate`, or more at a rare level, and weight it by the inverse."""
    chance = np.full(len(chunk), rate)
    for key, codes in level_codes(chunk).items():
        np.maximum(chance, (_ENOUGH_ROWS / counts[key])[codes], out=chance)
    drawn = np.flatnonzero(np.random.default_rng(chunk.position).random(len(chunk)) < chance)
    return [chunk.take(drawn).scaled(1 / np.minimum(chance[drawn], 1.0))]
