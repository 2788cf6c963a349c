"""Leaving columns unread while a Parquet file is learnt never changes the result."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from statsmodels_agg.design.request import Request
from statsmodels_agg.io import table
from statsmodels_agg.kinds.scan import build_from, open_scan

REQUEST = Request("y ~ x + u * g + sw + off + center(psu)", freq_weights="w")


@pytest.fixture
def rows(survey, chunked, monkeypatch):
    monkeypatch.setattr(table, "_FRAME_ROWS", 400)
    return survey.dropna(subset="x").sample(frac=1, random_state=0, ignore_index=True)


def build(rows, path):
    """Return the columns left unread by each scan that a builder is given, checking the last one against the frame."""
    # Arrays keep NaN as a value, which a file's statistics do not count.
    columns = {name: column if name in ("g", "stratum") else column.to_numpy() for name, column in rows.items()}
    pq.write_table(pa.table(columns), path, row_group_size=400)
    unread = []

    def count(scan):
        unread.append(scan.coder.unread)
        return scan.header, scan.reduce(lambda chunk: chunk.weights.sum(), "")

    header, weight = build_from(path, REQUEST, count)
    expected = open_scan(rows, REQUEST).header
    assert weight == header.nobs == expected.nobs and header.n_dropped == expected.n_dropped
    assert np.array_equal(header.level_totals, expected.level_totals)
    assert (
        header.schema(Request(REQUEST.formula)).design.columns
        == expected.schema(Request(REQUEST.formula)).design.columns
    )
    assert not header.absent_levels(header + expected)
    return unread


def test_plain_columns_of_a_shuffled_file_are_left_unread(rows, tmp_path):
    assert build(rows, tmp_path / "a.parquet") == [{"x", "u", "sw", "off"}]


@pytest.mark.parametrize("column", ["y", "x", "g"])
def test_a_sorted_file_is_read_in_full(rows, tmp_path, column):
    assert build(rows.sort_values(column), tmp_path / "a.parquet") == [set()]


@pytest.mark.parametrize("row", range(5, 4000, 800))
def test_a_nan_that_the_statistics_hide_is_counted(rows, tmp_path, row):
    rows.loc[row, ["u", "w"]] = np.nan, 1
    assert build(rows, tmp_path / "a.parquet")[-1] == set()
