"""Packages written for statsmodels' results work on ours."""

import numpy as np
import pandas as pd
import pytest
from statsmodels.datasets import anes96
from statsmodels.iolib.summary2 import summary_col

import statsmodels_agg as sma
import statsmodels_agg.formula as smaf

FORMULA = "y ~ selfLR + age * school"
BUILDERS = [smaf.ologit, smaf.mnlogit, smaf.ovrlogit]


@pytest.fixture(scope="module")
def data():
    frame = anes96.load_pandas().data
    return frame.assign(y=np.digitize(frame.PID, [2, 5]), school=np.where(frame.educ > 4, "more", "less"))


@pytest.fixture(scope="module")
def fits(data):
    return [
        *(build(FORMULA, data).fit() for build in BUILDERS),
        smaf.ologit(FORMULA, data, nonparallel=["selfLR"]).fit(cov_type="cluster", cov_kwds={"groups": "income"}),
        sma.CumulativeLogit(data.y.to_numpy(), data[["selfLR", "age"]].to_numpy()).fit(),
        smaf.ologit("y ~ selfLR + age", sma.histogram("y ~ selfLR + age", data, bins=10)).fit(),
    ]


def assert_shows_every_figure(text, fits):
    for res in fits:
        assert all(f"{value:.3f}" in text for value in (*res.params, *res.bse))


def test_summary_col(fits):
    table = summary_col(fits, stars=True, float_format="%.3f", info_dict={"N": lambda res: str(res.nobs)})
    assert_shows_every_figure(table.as_text(), fits)
    assert table.tables[0].loc["selfLR"].iloc[0] == f"{fits[0].params['selfLR']:.3f}***"


def test_stargazer(fits):
    table = pytest.importorskip("stargazer.stargazer").Stargazer(fits)
    for text in (table.render_html(), table.render_latex()):
        assert_shows_every_figure(text, fits)
        assert "944" in text


def test_maketables(fits):
    table = pytest.importorskip("maketables").ETable(fits, coef_fmt="b:.3f \n (se:.3f)")
    assert_shows_every_figure(table.make(type="tex"), fits)


@pytest.mark.parametrize("build", BUILDERS)
def test_marginaleffects_agrees(data, build):
    marginaleffects = pytest.importorskip("marginaleffects")
    res = build(FORMULA, data).fit()
    theirs = pd.DataFrame(marginaleffects.avg_slopes(res).to_dict(as_series=False))
    ours = res.get_margeff()
    for term, row in zip(
        ("selfLR", "age", "school"), map(ours.names.index, ("selfLR", "age", "school[T.more]")), strict=True
    ):
        found = theirs[theirs["term"] == term].sort_values("group")
        np.testing.assert_allclose(found["estimate"], ours.margeff[row], rtol=1e-4, atol=1e-8)
        np.testing.assert_allclose(found["std_error"], ours.margeff_se[row], rtol=1e-2, atol=1e-5)
    means = marginaleffects.avg_predictions(res).sort("group")
    np.testing.assert_allclose(means["estimate"], res.get_prediction(average=True).predicted.iloc[0])


def test_naming_one_index_names_no_other(fits):
    fits[0].params.index.name = "term"
    assert fits[0].bse.index.name is None
    assert list(fits[0].cov_params().columns) == list(fits[0].conf_int().index) == list(fits[0].family.names)
