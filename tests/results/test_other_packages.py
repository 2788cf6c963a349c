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


@pytest.fixture
def offer():
    pytest.importorskip("marginaleffects")
    return sma.marginaleffects_model


def as_frame(theirs, *order):
    return pd.DataFrame(theirs.to_dict(as_series=False)).sort_values([*order, "group"])


@pytest.mark.parametrize("build", BUILDERS)
def test_marginaleffects_agrees(data, build, offer):
    from marginaleffects import avg_predictions, avg_slopes

    res = build(FORMULA, data).fit()
    theirs, ours = as_frame(avg_slopes(offer(res)), "term"), res.margins(["age", "school", "selfLR"])
    np.testing.assert_allclose(theirs["estimate"], ours.estimate, rtol=1e-4, atol=1e-8)
    np.testing.assert_allclose(theirs["std_error"], ours.std_err, rtol=1e-2, atol=1e-5)
    np.testing.assert_allclose(as_frame(avg_predictions(offer(res)))["estimate"], res.margins().estimate)


def test_marginaleffects_keeps_splines_and_is_held_to_the_weights(data, offer):
    from marginaleffects import avg_comparisons, avg_predictions, predictions

    data = data.assign(w=1 + data.TVnews**2, shift=data.income / 20)
    formula = "y ~ school + standardize(selfLR) + bs(age, 4)"
    res = smaf.ologit(formula, data, sampling_weights="w", offset="shift", scale="selfLR").fit()
    old = data.loc[data.age > 60, ["selfLR", "age", "school", "shift"]].astype({"school": "category"})
    theirs = as_frame(predictions(offer(res), newdata=old), "rowid")
    np.testing.assert_allclose(theirs["estimate"], res.predict(old).to_numpy().ravel())
    pairs = [
        (avg_predictions(offer(res), wts="w"), res.margins()),
        (avg_comparisons(offer(res), variables="school", wts="w"), res.margins("school")),
    ]
    for theirs, ours in pairs:
        np.testing.assert_allclose(as_frame(theirs)["estimate"], ours.estimate)
        np.testing.assert_allclose(as_frame(theirs)["std_error"], ours.std_err, rtol=1e-3)
    for call in (avg_predictions, lambda model: predictions(model, by="school")):
        with pytest.raises(sma.UnsupportedError, match="wts='w'"):
            call(offer(res))
    with pytest.raises(sma.UnsupportedError, match="wts='w'"):
        avg_comparisons(offer(smaf.ologit(FORMULA, data, freq_weights="w").fit()))


def test_marginaleffects_reads_the_results_themselves(data):
    """Its own reading of a model fails under Polars 2 on any covariate but integers."""
    effects = pytest.importorskip("marginaleffects")
    data = data[["y", "selfLR", "age", "educ"]].astype(int)
    res = smaf.ologit("y ~ selfLR + bs(age, 4)", data, sampling_weights="educ").fit()
    old = data[data.age > 60]
    theirs = as_frame(effects.predictions(res, newdata=old), "rowid")
    np.testing.assert_allclose(theirs["estimate"], res.predict(old).to_numpy().ravel())
    theirs, ours = as_frame(effects.avg_slopes(res, variables="selfLR", wts="educ")), res.margins("selfLR")
    np.testing.assert_allclose(theirs["estimate"], ours.estimate, rtol=1e-4)
    with pytest.raises(sma.UnsupportedError, match="wts='educ'"):
        effects.avg_predictions(res)


def test_the_adapter_takes_floats_and_names_the_levels(data):
    effects = pytest.importorskip("marginaleffects")
    res = smaf.ologit("z ~ x + C(educ)", data.assign(z=data.income // 2 + 1, x=data.age / 10)).fit()
    theirs, ours = as_frame(effects.avg_slopes(sma.marginaleffects_model(res), variables="x")), res.margins("x")
    theirs = theirs.set_index("group").loc[ours.index["level"].astype(int).astype(str)]
    np.testing.assert_allclose(theirs["estimate"], ours.estimate, rtol=1e-4)
    np.testing.assert_allclose(theirs["std_error"], ours.std_err, rtol=5e-2)
    with pytest.raises(sma.UnsupportedError, match="random"):
        sma.marginaleffects_model(smaf.ologit("y ~ age + (1 | educ)", data).fit())


def test_naming_one_index_names_no_other(fits):
    fits[0].params.index.name = "term"
    assert fits[0].bse.index.name is None
    assert list(fits[0].cov_params().columns) == list(fits[0].conf_int().index) == list(fits[0].family.names)
