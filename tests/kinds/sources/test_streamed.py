"""A fit from any source equals the fit on the same rows in memory."""

import os
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pytest

import statsmodels_agg as sma
import statsmodels_agg.formula as smaf
from statsmodels_agg.kinds.streamed.dataset import StreamedDataset

FORMULA = "y ~ x + np.log(u) + g + C(k)"


def parts(frame):
    return [frame.iloc[start : start + 1300] for start in range(0, len(frame), 1300)]


def written(frame, folder, form):
    if form == "glob":
        for number, part in enumerate(parts(frame)):
            part.to_parquet(folder / f"{number}.parquet", row_group_size=300)
        return str(folder / "*.parquet")
    if form == "paths":
        for number, part in enumerate(parts(frame)):
            part[part.columns[:: (-1) ** number]].to_csv(folder / f"it's [{number}].csv", index=False)
        return sorted(folder.iterdir())
    if form == "partitioned":
        frame.to_parquet(folder / "root", partition_cols=["y"])
        return folder / "root"
    if form == "dataset":
        return ds.dataset(written(frame, folder, "a.parquet"))
    if form == "a.dta":
        frame.to_stata(folder / form, write_index=False)
        return folder / form
    if form.startswith("a."):
        (frame.to_parquet if form == "a.parquet" else frame.to_csv)(folder / form)
        return folder / form
    return {
        "lazy": lambda: pl.from_pandas(frame).lazy(),
        "list": lambda: parts(frame),
        "generator": lambda: (part for part in parts(frame)),
        "batches": lambda: pa.Table.from_pandas(frame).to_reader(700),
    }[form]()


@pytest.fixture
def path(survey, tmp_path):
    survey.to_parquet(tmp_path / "survey.parquet", row_group_size=1500)
    return tmp_path / "survey.parquet"


@pytest.mark.parametrize(
    "form",
    [
        *("a.parquet", "a.csv", "a.CSV.gz", "a.csv.bz2", "a.dta", "glob", "paths", "partitioned"),
        *("dataset", "lazy", "list", "generator", "batches"),
    ],
)
def test_every_source_gives_the_fit_in_memory(survey, tmp_path, form, either_path, assert_same_fit):
    options = {} if form in ("generator", "batches") else {"cov_type": "cluster", "cov_kwds": {"groups": "psu"}}
    fit = smaf.ologit(FORMULA, written(survey, tmp_path, form)).fit(**options)
    assert_same_fit(fit, smaf.ologit(FORMULA, survey).fit(**options))


@pytest.mark.parametrize("model", [smaf.ologit, smaf.mnlogit, smaf.ovrlogit])
@pytest.mark.parametrize(
    ("options", "cov_type", "cov_kwds"),
    [
        ({"subset": "keep", "offset": "off"}, None, None),
        ({"freq_weights": "w"}, "HC1", None),
        ({"freq_weights": "w"}, "cluster", {"groups": "psu"}),
        ({"sampling_weights": "sw"}, None, None),
        ({"sampling_weights": "sw", "freq_weights": "w"}, "survey", {"strata": "stratum"}),
        ({"sampling_weights": "sw"}, "survey", {"strata": "stratum", "groups": "psu"}),
    ],
)
def test_weights_and_covariances(survey, path, chunked, model, options, cov_type, cov_kwds, assert_same_fit):
    fit, exact = (
        model("y ~ x + C(k)", data, **options).fit(cov_type=cov_type, cov_kwds=cov_kwds) for data in (path, survey)
    )
    assert isinstance(fit.model.dataset, StreamedDataset)
    assert_same_fit(fit, exact)
    np.testing.assert_allclose(fit.pvalues, exact.pvalues, atol=1e-5)


def test_full_length_arrays(survey, path, either_path, assert_same_fit):
    outside = survey.u.to_numpy() ** 2  # noqa: F841
    options = {"freq_weights": survey.w, "subset": survey.keep.to_numpy(), "offset": survey.off.tolist()}
    fits = []
    for data in (path, survey):
        model = smaf.ologit("y ~ x + outside", data, **options)
        fits.append(model.fit(cov_type="cluster", cov_kwds={"groups": survey.psu}))
    assert_same_fit(*fits)
    with pytest.raises(ValueError, match="no index to align"):
        smaf.ologit("y ~ x", path, freq_weights=survey.w[::-1])


@pytest.mark.parametrize(
    "right", ["center(x) * standardize(u)", "bs(x, df=4) + cr(u, df=3, constraints='center')", "I(center(x) > 0)"]
)
def test_transforms_learn_from_all_rows(survey, tmp_path, chunked, right, assert_same_fit):
    survey = survey.sort_values("x")
    survey.to_parquet(tmp_path / "a.parquet")
    fit, exact = (
        smaf.ologit(f"y ~ {right}", data, freq_weights="w").fit() for data in (tmp_path / "a.parquet", survey)
    )
    assert_same_fit(fit, exact)


@pytest.mark.parametrize(
    "formula",
    ["y ~ I(u - u.mean())", "y ~ pd.qcut(u, 3)", "y ~ u.shift()", "y ~ x.fillna(x.mean())", "I(u > u.mean()) ~ x"],
)
def test_an_expression_of_other_rows_is_refused(path, chunked, formula):
    with pytest.raises(sma.UnsupportedError, match="depends on other rows"):
        smaf.ologit(formula, path)


def test_what_follows_a_fit(survey, path, chunked):
    fit, exact = (smaf.ologit("y ~ x + C(k)", data, scale="u").fit() for data in (path, survey))
    pd.testing.assert_frame_equal(fit.predict(), exact.predict(), atol=1e-8, check_index_type=False)
    np.testing.assert_allclose(fit.model.score_obs(exact.params), exact.model.score_obs(exact.params), atol=1e-10)
    np.testing.assert_allclose(fit.model.loglikeobs(exact.params), exact.model.loglikeobs(exact.params))
    np.testing.assert_allclose(fit.get_margeff().margeff, exact.get_margeff().margeff, atol=1e-8)
    fit, exact = (smaf.ologit("y ~ x + u", data).fit() for data in (path, survey))
    for method in ("lr", "wald", "score", "brant"):
        expected = exact.test_proportional_odds(method).statistic
        assert fit.test_proportional_odds(method).statistic == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("options", [{}, {"cov_type": "cluster", "cov_kwds": {"groups": "psu"}}])
def test_bootstrap_spread_is_the_standard_error(survey, path, chunked, options):
    fit = smaf.ologit("y ~ u", path, freq_weights="w").fit(**options)
    np.testing.assert_allclose(fit.bootstrap(nrep=40, seed=1)[1], fit.bse, rtol=0.35)


def test_thread_count_changes_nothing(path, chunked, monkeypatch):
    fits = []
    for threads in ("1", "3"):
        monkeypatch.setenv("STATSMODELS_AGG_THREADS", threads)
        fits.append(smaf.ologit(FORMULA, path).fit(cov_type="HC0"))
    assert fits[0].params.equals(fits[1].params) and fits[0].bse.equals(fits[1].bse)


def test_brackets_are_loaded(survey, tmp_path, chunked, assert_same_fit):
    survey = survey.assign(lo=np.floor(survey.u), hi=np.floor(survey.u) + 1)
    survey.to_csv(tmp_path / "a.csv")
    fits = (smaf.ologit("y ~ binned(lo, hi)", data, within="uniform").fit() for data in (tmp_path / "a.csv", survey))
    assert_same_fit(*fits)


@pytest.mark.parametrize("form", ["a.parquet", "a.dta"])
def test_categories_keep_their_order(survey, tmp_path, form, either_path):
    labels = ["none", "some", "2", "marked"]
    frame = survey[["x"]].assign(y=pd.Categorical.from_codes(survey.y, labels, ordered=True))
    if form == "a.dta":
        survey[["x", "y"]].to_stata(tmp_path / form, value_labels={"y": {0: "none", 1: "some", 2: "2", 3: "marked"}})
    else:
        frame.to_parquet(tmp_path / form, row_group_size=500)
    fit = smaf.ologit("y ~ x", tmp_path / form).fit()
    assert list(fit.params.index) == ["x", "cut[none|some]", "cut[some|2]", "cut[2|marked]"]
    np.testing.assert_allclose(fit.params, smaf.ologit("y ~ x", survey).fit().params, atol=1e-8)


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [("u", np.inf, "'u' has an infinite value"), ("sw", -1.0, "'sw'.* a negative value")],
)
def test_errors_name_the_file_and_its_row(survey, tmp_path, either_path, column, value, message):
    survey.loc[2 * 1300 + 1111, column] = value
    with pytest.raises(ValueError, match=message + r" in row 1111 of '.*2\.parquet'"):
        smaf.ologit("y ~ x + u", written(survey, tmp_path, "glob"), sampling_weights="sw")


def test_bad_sources_are_refused(survey, path, tmp_path, either_path):
    (tmp_path / "cut.parquet").write_bytes(path.read_bytes()[:-100])
    (tmp_path / "a.rds").touch()
    for data, error, message in [
        (tmp_path / "*.dta", FileNotFoundError, "No data file matches"),
        ("s3://bucket/a.parquet", sma.UnsupportedError, "Only local files"),
        (tmp_path / "a.rds", sma.UnsupportedError, "format of .*a.rds"),
        (tmp_path / "cut.parquet", ValueError, "cut.parquet' cannot be read as Parquet"),
        ([survey, survey.drop(columns="x")], ValueError, "Frame 1 of the data has no column called 'x'"),
        ([survey, survey.astype({"x": str})], ValueError, "'x' is numeric in some parts"),
        ([survey.assign(x=np.nan)], sma.EstimationError, "No rows are left"),
        ([survey.assign(x=survey.u.astype(str))], ValueError, "looks numeric"),
        ([survey.assign(x="id" + survey.u.astype(str))], sma.UnsupportedError, "would be a factor"),
        ([survey.assign(y=survey.u)], sma.UnsupportedError, "distinct values"),
        (iter([]), sma.EstimationError, "read only once"),
        (3, TypeError, "not int"),
    ]:
        with pytest.raises(error, match=message):
            smaf.ologit("y ~ x", data)
    with pytest.raises(ValueError, match="Did you mean 'x'"):
        smaf.ologit("y ~ X", path)
    with pytest.raises(ValueError, match="has a missing value in row 1500"):
        smaf.ologit("y ~ x", path).fit(cov_type="cluster", cov_kwds={"groups": "g"})
    with pytest.raises(sma.UnsupportedError, match="'psu' was not kept"):
        smaf.ologit("y ~ x", iter([survey])).fit(cov_type="cluster", cov_kwds={"groups": "psu"})


def test_a_file_that_changes_is_refused(survey, path, chunked):
    model = smaf.ologit("y ~ x", path)
    survey[::-1].to_parquet(path)
    with pytest.raises(sma.UnsupportedError, match="has changed"):
        model.fit()


@pytest.mark.parametrize("form", ["a.parquet", "a.csv", "generator"])
def test_a_saved_fit_predicts_without_its_source(survey, tmp_path, form, chunked):
    source = written(survey, tmp_path, form)
    fit = smaf.ologit(FORMULA, source).fit()
    saved = pickle.dumps(fit)
    if form != "generator":
        assert len(pickle.loads(saved).predict()) == fit.nobs
        os.remove(source)
    pd.testing.assert_frame_equal(pickle.loads(saved).predict(survey), fit.predict(survey))


def test_thin_levels_are_calibrated_from_a_file(survey, tmp_path, chunked):
    thin = survey.assign(y=2 * survey.y + ((survey.y == 1) & (survey.index % 100 == 0)))
    thin.to_csv(path := tmp_path / "thin.csv", index=False)
    for options, tolerance in (({}, 1e-5), ({"cov_type": "cluster", "cov_kwds": {"groups": "psu"}}, 0.1)):
        fits = (smaf.ologit("y ~ x + u", data).fit(**options) for data in (path, thin))
        ours, exact = (fit.test_proportional_odds("score") for fit in fits)
        assert ours.reference == exact.reference != "chi2"
        assert ours.pvalue == pytest.approx(exact.pvalue, abs=tolerance)
