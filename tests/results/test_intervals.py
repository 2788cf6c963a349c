"""Intervals for predictions and odds ratios."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from statsmodels.datasets import anes96
from statsmodels.tools.numdiff import approx_fprime

import statsmodels_agg as sma
import statsmodels_agg.formula as smaf

FORMULA = "y ~ selfLR + I(age / 10 + 20) + C(vote)"


@pytest.fixture(scope="module")
def data():
    frame = anes96.load_pandas().data
    return frame.assign(y=np.digitize(frame.PID, [2, 4, 5]), o=frame.educ / 10, w=frame.TVnews + 1)


@pytest.mark.parametrize(
    ("build", "options", "which"),
    [
        *((smaf.ologit, {"nonparallel": ["C(vote)"], "scale": "vote"}, w) for w in ("prob", "cumprob", "linear")),
        (smaf.ologit, {"link": "cloglog"}, "prob"),
        *((smaf.mnlogit, {}, w) for w in ("prob", "linear")),
        *((smaf.ovrlogit, {}, w) for w in ("prob", "binary")),
    ],
)
def test_errors_equal_the_numerical_delta_method(data, build, options, which):
    res = build(FORMULA, data, offset="o", **options).fit()
    new = data.iloc[:5]
    jacobian = approx_fprime(
        res.params.to_numpy(), lambda p: res.model.predict(p, new, which=which).ravel(), 1e-6, centered=True
    )

    def errors(jacobian):
        return np.sqrt(np.diag(jacobian @ res.cov_params().to_numpy() @ jacobian.T))

    rows = res.get_prediction(new, which=which)
    pd.testing.assert_frame_equal(rows.predicted, res.predict(new, which=which))
    np.testing.assert_allclose(rows.summary_frame()["se"], errors(jacobian), rtol=1e-5, atol=1e-9)
    mean = res.get_prediction(new, which=which, average=True, agg_weights="w")
    np.testing.assert_allclose(mean.predicted.iloc[0], np.average(rows.predicted, 0, new.w))
    mean_jacobian = np.average(jacobian.reshape(5, -1, len(res.params)), 0, new.w)
    np.testing.assert_allclose(mean.se.iloc[0], errors(mean_jacobian), rtol=1e-5, atol=1e-9)


@pytest.mark.parametrize("build", [smaf.ologit, smaf.mnlogit, smaf.ovrlogit])
def test_two_levels_equal_statsmodels_logit(data, build):
    theirs = smf.logit("vote ~ selfLR + age", data).fit(disp=0, tol=1e-12).get_prediction().summary_frame(0.1)
    ours = build("vote ~ selfLR + age", data).fit().get_prediction()
    np.testing.assert_allclose(ours.summary_frame(0.1).xs(1, level="level"), theirs, rtol=1e-6)
    np.testing.assert_allclose(ours.conf_int(0.1)[:, 1], theirs[["ci_lower", "ci_upper"]], rtol=1e-6)


@pytest.mark.parametrize("build", [smaf.ologit, smaf.mnlogit, smaf.ovrlogit])
def test_intervals_stay_inside_and_stay_wide_in_the_tails(twelve, build):
    prediction = build("y ~ x", twelve).fit().get_prediction({"x": [-1e5, -200, 0, 6, 200, 1e5]})
    low, high = prediction.bounds()
    assert ((low >= 0) & (low <= prediction.predicted) & (prediction.predicted <= high) & (high <= 1)).all(axis=None)
    assert low.loc[4, 2] < 1 - 1e-3


def test_missing_rows_and_empty_levels(twelve):
    with pytest.warns(sma.ModelWarning, match="no rows"):
        res = smaf.ologit("y ~ x", twelve, levels=[-1, 0, 0.5, 1, 2]).fit()
    plain = smaf.ologit("y ~ x", twelve).fit()
    res.remove_data()
    new = pd.DataFrame({"x": [2.0, np.nan]}, index=["a", "a"])
    assert res.get_prediction(new).summary_frame().iloc[5:].isna().all(axis=None)
    first, second, third = plain.get_prediction(new).se.iloc[0]
    np.testing.assert_allclose(res.get_prediction(new).se.iloc[0], [0, first, 0, second, third])
    np.testing.assert_allclose(res.get_prediction(new, which="cumprob").se.iloc[0], [0, first, first, third, 0])
    with pytest.raises(ValueError, match="'x' is missing"):
        res.get_prediction(new, average=True)


def test_mean_prediction_of_a_multinomial_is_the_weighted_shares(data):
    mean = smaf.mnlogit(FORMULA, data, freq_weights="w").fit().get_prediction(average=True).predicted.iloc[0]
    np.testing.assert_allclose(mean, data.groupby("y").w.sum() / data.w.sum())


def test_odds_ratios(data):
    res = smaf.mnlogit(FORMULA, data).fit()
    ratios = res.odds_ratios(0.1)
    assert list(ratios.index) == [name for name in res.params.index if "Intercept" not in name]
    expected = np.exp(pd.concat([res.params, res.conf_int(0.1)], axis=1).loc[ratios.index])
    np.testing.assert_allclose(ratios.iloc[:, :3], expected)
    ordered = smaf.ologit("y ~ age", data).fit()
    np.testing.assert_allclose(
        ordered.odds_ratios(method="profile").iloc[:, 1:3], np.exp(ordered.conf_int(method="profile").iloc[:1])
    )
    with pytest.raises(sma.UnsupportedError, match="only under the logit link"):
        smaf.ologit(FORMULA, data, link="probit").fit().odds_ratios()
    with pytest.warns(sma.ModelWarning, match="scale"):
        assert list(smaf.ologit("y ~ selfLR", data, scale="vote").fit().odds_ratios().index) == ["selfLR"]
