"""Survey designs and clusters, against R and against the textbook formulas written out in pandas."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import statsmodels_agg as sma
import statsmodels_agg.formula as smaf
from statsmodels_agg.inference.covariance import CovarianceSpec
from statsmodels_agg.inference.resampling import bootstrap_multipliers
from tests.shared import calls, check_call

DESIGN = {"groups": "psu", "strata": "stratum"}


@pytest.fixture(scope="module")
def frame():
    """Eight strata of four units. `part` leaves some units and all of stratum 7 empty."""
    rng, n = np.random.default_rng(3), 960
    unit = np.arange(n) % 32
    frame = pd.DataFrame({"stratum": unit // 4, "psu": unit % 4, "unit": unit, "wave": rng.integers(12, size=n)})
    frame["x"], frame["z"] = rng.normal(size=n) + rng.normal(size=32)[unit], rng.normal(size=n)
    frame["y"] = np.digitize(rng.logistic(0.6 * frame.x + rng.normal(0, 0.7, 32)[unit]), [-0.7, 0.7])
    frame["w"], frame["count"] = rng.uniform(1, 3, n), rng.integers(3, size=n)
    frame["part"] = (unit % 3 > 0) & (unit < 28) & (unit != 1) & (rng.random(n) < 0.8)
    return frame.assign(population=6.0 + frame.stratum)


def influences(res, frame, used):
    """Return each row's weighted influence on the estimates, which is zero outside `used`."""
    rows = res.model.score_obs(res.params) @ np.linalg.inv(res.model.hessian(res.params))
    return pd.DataFrame(rows, frame.index[used]).reindex(frame.index, fill_value=0.0)


@pytest.mark.parametrize(
    "case",
    [c for c in calls("survey") if "imputation" not in c.values[0]],
)
def test_r(case):
    res, extras = check_call(case), case["extras"]
    assert res.df_resid_inference == (extras["df"] if "df" in extras else min(extras["clusters"].values()) - 1)


@pytest.mark.parametrize("build", [smaf.ologit, smaf.mnlogit, smaf.ovrlogit])
@pytest.mark.parametrize("options", [{}, {"strata": "stratum"}, DESIGN, DESIGN | {"fpc": "population"}])
def test_rows_left_out_stay_in_the_design(frame, build, options):
    ways = [
        build("y ~ x", frame, sampling_weights="w", subset="part"),
        build("y ~ x", frame, sampling_weights=frame.w * frame.part),
        build("y ~ x", frame.assign(x=frame.x.where(frame.part)), sampling_weights="w"),
    ]
    fits = [model.fit(cov_kwds=options) for model in ways]
    strata = frame.stratum if "strata" in options else 0 * frame.stratum
    totals = influences(fits[0], frame, frame.part).groupby([strata, frame.psu if "groups" in options else frame.index])
    expected = sum(
        len(units) * units.cov() * (1 - len(units) / (6 + h) if "fpc" in options else 1)
        for h, units in totals.sum().groupby(level=0)
    )
    for res in fits:
        assert_allclose(res.cov_params(), expected, rtol=1e-5, atol=1e-9)


def test_clusters_count_only_the_rows_in_use(frame):
    options = {"cov_type": "cluster", "cov_kwds": {"groups": "unit"}}
    fits = [smaf.ologit("y ~ x", frame, subset="part"), smaf.ologit("y ~ x", frame[frame.part])]
    assert_allclose(*(model.fit(**options).bse for model in fits), rtol=1e-10)


@pytest.mark.parametrize("options", [{"strata": "stratum"}, DESIGN])
def test_frequencies_are_repeated_rows(frame, options):
    frame = frame.assign(count=frame["count"].mask(frame.unit == 3, 0))
    repeated = frame.loc[frame.index.repeat(frame["count"])].reset_index()
    ours = smaf.ologit("y ~ x", frame, sampling_weights="w", freq_weights="count", subset="part").fit(cov_kwds=options)
    theirs = smaf.ologit("y ~ x", repeated, sampling_weights="w", subset="part").fit(cov_kwds=options)
    assert_allclose(ours.bse, theirs.bse, rtol=1e-7)
    assert ours.df_resid_inference == theirs.df_resid_inference


def test_labels_are_needed_for_the_whole_design(frame):
    model = smaf.ologit("y ~ x", frame, sampling_weights="w", subset="part")
    with pytest.raises(ValueError, match="only for the .* rows in use"):
        model.fit(cov_kwds={"groups": frame.unit[frame.part].to_numpy()})
    unknown = model.fit(cov_kwds={"groups": frame.unit.mask(frame.unit == 0)})
    without = smaf.ologit("y ~ x", frame[frame.unit > 0], sampling_weights="w", subset="part")
    assert_allclose(unknown.bse, without.fit(cov_kwds={"groups": "unit"}).bse, rtol=1e-10)


def test_fpc_is_a_population_or_a_fraction(frame):
    model = smaf.ologit("y ~ x", frame, sampling_weights="w")
    assert_allclose(*(model.fit(cov_kwds=DESIGN | {"fpc": f}).bse for f in ("population", 4 / frame.population)))
    for fpc, message in (
        (frame.population + frame.psu, "several values in stratum 0"),
        (frame.stratum + 2, "less than"),
    ):
        with pytest.raises(ValueError, match=message):
            model.fit(cov_kwds=DESIGN | {"fpc": fpc})
    with pytest.raises(sma.UnsupportedError, match="No stratum is left"):
        model.fit(cov_kwds=DESIGN | {"fpc": np.full(len(frame), 4)})


def test_a_unit_drawn_with_certainty_is_not_lonely(frame):
    alone = frame.unit == 0
    frame = frame.assign(stratum=frame.stratum.mask(alone, 9), population=np.where(alone, 1, np.inf))
    model = smaf.ologit("y ~ x", frame, sampling_weights="w")
    with pytest.raises(sma.UnsupportedError, match="Stratum 9 has a single.*lonely"):
        model.fit(cov_kwds=DESIGN)
    assert_allclose(*(model.fit(cov_kwds=DESIGN | own).bse for own in ({"fpc": "population"}, {"lonely": "certainty"})))
    smaf.ologit("y ~ x", frame, sampling_weights="w", subset=~alone).fit(cov_kwds=DESIGN)


@pytest.mark.parametrize(
    "options", [{"strata": "stratum"}, DESIGN | {"fpc": "population"}, DESIGN | {"lonely": "adjust"}]
)
def test_the_bootstrap_has_the_variance_of_the_design(frame, options):
    frame = frame.assign(stratum=frame.stratum.mask(frame.unit < 3 * ("lonely" in options), 10 + frame.unit))
    dataset = smaf.ologit("y ~ x", frame, sampling_weights="w", subset="part").dataset
    spec, rng, x = CovarianceSpec.parse("survey", options), np.random.default_rng(0), frame.x[frame.part].to_numpy()
    design, x = dataset.sampling(spec), x - np.average(x, weights=dataset.term.unit_weights)
    totals = [bootstrap_multipliers(rng, design) * design.weights @ x for _ in range(2000)]
    assert_allclose(np.var(totals), design.variance(x).matrix, rtol=0.1)


@pytest.mark.parametrize("second", ["wave", "row"])
def test_two_way_clusters(frame, second):
    frame = frame.assign(row=frame.index // 32)
    model = smaf.ologit("y ~ x", frame)
    ways = (frame.unit, frame[second], frame.unit * 100 + frame[second])
    a, b, both = (model.fit(cov_type="cluster", cov_kwds={"groups": groups}).cov_params() for groups in ways)
    for groups in (["unit", second], frame[["unit", second]], frame[["unit", second]].to_numpy(), ways[:2]):
        res = model.fit(cov_type="cluster", cov_kwds={"groups": groups})
        assert_allclose(res.cov_params(), a + b - both, rtol=1e-7)
    assert res.df_resid_inference == frame[second].nunique() - 1
    with pytest.raises(sma.UnsupportedError, match="one kind"):
        res.bootstrap()


def test_the_two_way_repair_is_positive_and_ignores_units(frame):
    options = {"cov_type": "cluster", "cov_kwds": {"groups": ["unit", "wave"]}}
    fits = [smaf.ologit("y ~ x + C(wave)", frame.assign(x=x)).fit(**options) for x in (frame.x, 1e6 * frame.x + 5)]
    assert "repaired" in fits[0].cov_kwds["description"]
    assert np.linalg.eigvalsh(fits[0].cov_params()).min() > 0
    slopes = [name for name in fits[0].params.index if not name.startswith("cut")]
    assert_allclose(*(res.tvalues[slopes] for res in fits), rtol=1e-5)


def test_scores_by_group(frame):
    dataset, codes = smaf.ologit("y ~ x", frame).dataset, frame.unit.to_numpy()
    scores = pd.DataFrame(np.random.default_rng(0).normal(size=(32, 2)))
    design = dataset.sampling(CovarianceSpec("cluster", "stratum")).by_group(codes, "unit")
    meat = design.variance(scores.to_numpy())
    assert_allclose(meat.matrix, 8 * scores.groupby(scores.index // 4).sum().cov())
    assert meat.df == 7
    robust = dataset.sampling(CovarianceSpec("HC0")).by_group(codes, "unit")
    assert_allclose(robust.variance(scores.to_numpy()).matrix, scores.T @ scores)
    with pytest.raises(sma.UnsupportedError, match="within one cluster"):
        dataset.sampling(CovarianceSpec("cluster", "wave")).by_group(codes, "unit")


@pytest.mark.parametrize("options", [{"sampling_weights": "w"}, {"sampling_weights": "w", "freq_weights": "count"}])
def test_averages_over_given_rows_keep_the_weights(frame, options):
    res = smaf.ologit("y ~ x + z", frame, **options).fit()
    assert_allclose(res.get_prediction(frame, average=True).predicted, res.get_prediction(average=True).predicted)
    for at in ("overall", "mean"):
        assert_allclose(res.get_margeff(at, atexog=frame).margeff, res.get_margeff(at).margeff)
    bare = frame[["x", "z"]]
    for call in (lambda: res.get_prediction(bare, average=True), lambda: res.get_margeff(atexog=bare)):
        with pytest.raises(ValueError, match="lack .*'w'.*agg_weights"):
            call()
    assert_allclose(res.get_prediction(bare, average=True, agg_weights=1).predicted.iloc[0], res.predict(bare).mean())
    weights = frame[list(options.values())].prod(axis=1)
    assert_allclose(res.get_margeff(atexog=bare, agg_weights=weights).margeff, res.get_margeff().margeff)
    assert res.get_margeff(atexog={"x": 0, "z": 0}).margeff.shape == (2, 3)


def test_a_series_names_its_column_only_if_it_is_that_column(frame):
    own, derived = (smaf.ologit("y ~ x", frame, sampling_weights=w).fit() for w in (frame.w, frame.w**2))
    assert_allclose(own.get_margeff(atexog=frame).margeff, own.get_margeff().margeff)
    with pytest.raises(ValueError, match="no named column"):
        derived.get_margeff(atexog=frame)
