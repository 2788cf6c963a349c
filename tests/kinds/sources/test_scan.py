"""The builders see the whole of a source, however it is sorted or cut up."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import statsmodels_agg as sma
import statsmodels_agg.formula as smaf
from benchmarks.designs import distance
from statsmodels_agg.design.request import Request
from statsmodels_agg.kinds.scan import open_scan
from statsmodels_agg.kinds.scan.first_pass import spread_positions

FORMULA = "y ~ x + u + g"


@pytest.mark.parametrize(
    ("build", "tolerance"),
    [
        (lambda data: sma.histogram(FORMULA, data, bins=6, edges="quantile"), 1e-6),
        (lambda data: sma.marginal_histograms(FORMULA, data, bins=8), 1e-3),
        (lambda data: sma.aggregate(FORMULA, data), 0.1),
    ],
    ids=["histogram", "margins", "cells"],
)
def test_a_sorted_source_gives_the_result_of_the_shuffled_frame(survey, tmp_path, chunked, build, tolerance):
    survey.to_csv(tmp_path / "a.csv")
    expected = smaf.ologit(FORMULA, build(survey.sample(frac=1, random_state=0))).fit()
    generator = (part for _, part in survey.groupby("y"))
    for source in (tmp_path / "a.csv", generator, pl.from_pandas(survey), pa.Table.from_pandas(survey)):
        fit = smaf.ologit(FORMULA, build(source)).fit()
        assert list(fit.params.index) == list(expected.params.index) and fit.nobs == expected.nobs
        assert distance(fit, expected) < tolerance


@pytest.mark.parametrize("subset", [None, "seldom"])
@pytest.mark.parametrize("wrap", [lambda frame: frame, lambda frame: [frame]], ids=["frame", "table"])
def test_the_sample_stands_for_the_whole(survey, chunked, wrap, subset):
    survey = survey.assign(seldom=(survey.u < 2) | (survey.g == "early"))
    scan = open_scan(wrap(survey), Request(FORMULA, subset=subset))
    sample = scan.sample(500)
    assert 400 < len(sample) < 650 and np.array_equal(sample.y, scan.sample(500).y)
    np.testing.assert_allclose(np.bincount(sample.y, sample.weights), scan.header.level_totals, rtol=0.25)
    assert sample.values["g"].counts(sample.weights)[0] == pytest.approx(24, abs=0.1)


def test_chunks_of_a_wide_design_are_short():
    frame = pd.DataFrame({"y": np.arange(40_000) % 3, "g": np.arange(40_000) % 1000})
    sizes = open_scan(frame, Request("y ~ C(g)")).reduce(lambda chunk: [len(chunk)], "")
    assert sum(sizes) == 40_000 and 1000 * max(sizes) <= 1 << 23


def test_a_generator_may_reuse_its_frame(survey):
    def chunks():
        frame = survey[["y", "u"]][:1000].copy()
        for start in range(0, 4000, 1000):
            frame.iloc[:] = survey[["y", "u"]][start : start + 1000].to_numpy()
            yield frame

    assert distance(smaf.ologit("y ~ u", chunks()).fit(), smaf.ologit("y ~ u", survey).fit()) < 1e-8


def test_an_infinite_value_in_a_frame_is_named(survey):
    survey.loc[3000, "u"] = -np.inf
    with pytest.raises(ValueError, match="'u' has an infinite value in row 3000"):
        sma.aggregate(FORMULA, survey)


def test_a_subset_that_the_first_sample_misses(survey, chunked):
    few = ~survey.index.isin(spread_positions(len(survey), 600)) & (survey.index % 40 == 0)
    fit, exact = (smaf.ologit("y ~ np.log(u) + C(k)", data, subset=few).fit() for data in ([survey], survey))
    assert distance(fit, exact) < 1e-6
