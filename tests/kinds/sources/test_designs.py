"""Every source resolves a sampling design as a frame in memory does."""

import dask.dataframe as dd
import numpy as np
import pytest

import statsmodels_agg.formula as smaf

DESIGN = {"groups": "psu", "strata": "stratum"}


@pytest.fixture
def sample(survey):
    """The subpopulation empties units, a stratum and the first chunks, and stratum "f" has one unit."""
    survey.loc[(survey.psu == 1) & (survey.stratum == "a"), "stratum"] = "f"
    keep = survey.keep & (survey.psu % 3 > 0) & (survey.stratum != "e") & (survey.index >= 1000) | (survey.index == 3)
    survey = survey.assign(**{f"r{i}": survey.sw * (survey.psu % 8 != i) * 8 / 7 for i in range(8)})
    return survey.assign(keep=keep, fraction=survey.stratum.map(ord) / 200, wave=survey.index % 11)


@pytest.mark.parametrize(
    ("options", "cov_type", "cov_kwds"),
    [
        ({}, "survey", {}),
        ({"freq_weights": "w"}, "survey", {"strata": "stratum", "fpc": "fraction"}),
        ({"freq_weights": "w"}, "survey", DESIGN | {"lonely": "adjust", "fpc": "fraction"}),
        ({}, "cluster", {"groups": ["psu", "wave"]}),
        ({"freq_weights": "w"}, "replicate", {"weights": "r?", "method": "jk1"}),
    ],
)
def test_subpopulations(sample, tmp_path, either_path, options, cov_type, cov_kwds):
    sample.to_csv(tmp_path / "a.csv")
    expected, *fits = (
        smaf.ologit("y ~ x", data, sampling_weights="sw", subset="keep", **options).fit(
            cov_type=cov_type, cov_kwds=cov_kwds
        )
        for data in (sample, tmp_path / "a.csv", dd.from_pandas(sample, npartitions=4))
    )
    for fit in fits:
        np.testing.assert_allclose(fit.bse, expected.bse, rtol=1e-6)
        assert (fit.df_resid_inference, fit.cov_kwds) == (expected.df_resid_inference, expected.cov_kwds)
        assert fit.facts.weight_columns == (*options.values(), "sw")
