"""The ways of writing brackets, and those that are refused."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import statsmodels_agg.formula as smaf
from benchmarks.designs import simulate
from statsmodels_agg.errors import CollinearityError, UnsupportedError

FORMULA = "y ~ binned(lo, hi) + x1"


def cut(edges, n=600):
    frame = simulate(n, 2, 3, shape="lognormal").frame
    frame["x0"] = 35 + 18 * frame["x0"]
    position, edges = np.searchsorted(edges, frame["x0"], "right"), np.array(edges, dtype=float)
    return frame.assign(lo=edges[position - 1], hi=edges[position])


@pytest.fixture
def frame():
    return cut([0, 20, 25, 35, 50, np.inf])


def params(formula, frame, **options):
    return smaf.ologit(formula, frame, **options).fit().params.to_numpy()


def test_every_spelling_gives_one_fit(frame):
    expected = params(FORMULA, frame)
    bands = pd.cut(frame["x0"], [0, 20, 25, 35, 50, np.inf], right=False)
    for column in (bands, bands.astype(object), pd.arrays.IntervalArray.from_arrays(frame["lo"], frame["hi"])):
        assert_allclose(params("y ~ binned(band) + x1", frame.assign(band=column)), expected)
    blank = frame["hi"].replace(np.inf, np.nan)
    for hi in (blank, blank.astype("Int64"), blank.astype(object).where(blank.notna(), None), blank.astype("category")):
        assert_allclose(params(FORMULA, frame.assign(hi=hi)), expected)


def test_an_open_bottom_mirrors_an_open_top(frame):
    mirrored = frame.assign(lo=-frame["hi"].replace(np.inf, np.nan), hi=-frame["lo"])
    assert_allclose(params(FORMULA, mirrored) * [-1, 1, 1, 1], params(FORMULA, frame), rtol=1e-6)


def test_a_row_with_neither_limit_is_dropped(frame):
    frame.loc[3, ["lo", "hi"]] = np.nan
    fit = smaf.ologit(FORMULA, frame).fit()
    assert (fit.nobs, fit.model.facts.n_dropped) == (599, 1)
    assert_allclose(fit.params, params(FORMULA, frame.drop(3)))


def test_whole_number_labels_leave_no_gap(frame):
    touching = frame.assign(lo=frame["lo"] - 0.5, hi=frame["hi"] - 0.5)
    assert_allclose(params(FORMULA, frame.assign(hi=frame["hi"] - 1))[:2], params(FORMULA, touching)[:2], rtol=0.03)


def test_three_brackets_with_an_open_top_state_their_tail():
    frame = cut([0, 25, 50, np.inf], 5000)
    fit = smaf.ologit(FORMULA, frame).fit()
    assert_allclose(fit.params[:2], params("y ~ x0 + x1", frame)[:2], rtol=0.15)
    assert "top bracket's mean is estimated" in " ".join(fit.summary().as_text().split())


def test_two_brackets_need_closed_ends():
    with pytest.raises(UnsupportedError, match="Replace each open end"):
        smaf.ologit(FORMULA, cut([0, 30, np.inf]))
    fit = smaf.ologit(FORMULA, cut([0, 30, 400])).fit()
    assert fit.bse.iloc[0] > 0.25 * abs(fit.params.iloc[0])


def test_an_open_bracket_has_no_uniform_law(frame):
    with pytest.raises(UnsupportedError, match=r"'binned\(lo, hi\)' has an open bracket"):
        smaf.ologit(FORMULA, frame, within="uniform")


@pytest.mark.parametrize("model", [smaf.ologit, smaf.mnlogit, smaf.ovrlogit])
def test_reversed_limits_name_the_columns_and_the_row(frame, model):
    fit = model(FORMULA, frame).fit()
    frame.index += 100
    frame.loc[107, ["lo", "hi"]] = 30, 20
    message = r"'binned\(lo, hi\)' has a lower limit above its upper limit in row 107"
    with pytest.raises(ValueError, match=message):
        model(FORMULA, frame)
    with pytest.raises(ValueError, match=message):
        fit.predict(frame)


def test_other_faults(frame):
    with pytest.raises(ValueError, match="infinite value in row 0"):
        smaf.ologit(FORMULA, frame.assign(lo=np.inf, hi=np.inf))
    with pytest.raises(ValueError, match="'x1' has an infinite value"):
        smaf.ologit(FORMULA, frame.assign(x1=np.inf))
    with pytest.raises(ValueError, match="printed labels"):
        smaf.ologit("y ~ binned(band)", frame.assign(band=frame["lo"].astype(str)))
    with pytest.raises(ValueError, match="printed labels or pandas intervals"):
        smaf.ologit("y ~ binned(lo)", frame)
    with pytest.raises(ValueError, match="limits must be numbers"):
        smaf.ologit(FORMULA, frame.assign(hi="top"))
    with pytest.raises(CollinearityError, match="same in every row"):
        smaf.ologit(FORMULA, frame.assign(lo=0, hi=5))
    with pytest.raises(CollinearityError, match="twice"):
        smaf.ologit(FORMULA + " + twice", frame.assign(twice=2 * frame["x1"])).fit()
    with pytest.raises(UnsupportedError, match="scale= cannot hold"):
        smaf.ologit(FORMULA, frame, scale="binned(lo, hi)")


def test_the_logarithm_of_a_zero_limit_is_an_open_bottom(frame):
    logs = frame.assign(lo=np.log(frame["lo"].replace(0, np.nan)), hi=np.log(frame["hi"]))
    assert_allclose(params("y ~ binned(np.log(lo), np.log(hi)) + x1", frame), params(FORMULA, logs))


@pytest.mark.parametrize("term", ["C(binned(lo, hi))", "center(binned(lo, hi))", "bs(binned(lo, hi), df=4)"])
def test_no_transform_takes_a_bracket(frame, term):
    with pytest.raises(ValueError, match="cannot stand inside"):
        smaf.ologit(f"y ~ {term}", frame)


def test_the_limits_are_not_transformed_apart(frame):
    with pytest.raises(ValueError, match="two limits differently"):
        smaf.ologit("y ~ binned(center(lo), center(hi))", frame.replace(np.inf, 500))


@pytest.mark.parametrize("within", ["smooth", "uniform"])
@pytest.mark.parametrize("again", ["binned(2 * lo, 2 * hi)", "binned(lo**2, hi**2)", "binned(-hi, -lo)", "C(lo)"])
def test_the_same_brackets_cannot_enter_twice(frame, again, within):
    with pytest.raises(CollinearityError, match="binned"):
        smaf.ologit(f"{FORMULA} + {again}", frame.replace(np.inf, 500), within=within)


def test_one_new_row_may_have_an_open_top_or_an_interval(frame):
    fit = smaf.ologit(FORMULA, frame).fit()
    expected = fit.predict({"lo": [50], "hi": [np.inf], "x1": [0]})
    assert_allclose(fit.predict({"lo": 50, "hi": None, "x1": 0}), expected)
    bands = frame.assign(band=pd.arrays.IntervalArray.from_arrays(frame["lo"], frame["hi"]))
    fit = smaf.ologit("y ~ binned(band) + x1", bands).fit()
    assert_allclose(fit.predict({"band": pd.Interval(50, np.inf), "x1": 0}), expected)


@pytest.fixture
def labelled(frame):
    names = {0: "0 to 19", 20: "20-24", 25: "25 - 34 years", 35: "35-49", 50: "50 or more"}
    return frame.assign(label=frame["lo"].map(names))


def test_labels_give_the_fit_of_their_limits_and_are_explained(labelled, tmp_path):
    fit = smaf.ologit("y ~ binned(label) + x1", labelled).fit()
    assert_allclose(fit.params, params(FORMULA, labelled))
    text = " ".join(fit.summary().as_text().split())
    assert '"25 - 34 years" as 25 up to 35' in text
    assert "symbolic" not in text
    labelled.to_csv(tmp_path / "rows.csv")
    assert_allclose(params("y ~ binned(label) + x1", tmp_path / "rows.csv"), fit.params)


@pytest.mark.parametrize("term", ["binned(label)", "binned(label, log=True)", "binned(label, missing=['Refused'])"])
def test_a_new_label_is_read_as_the_fitted_ones_were(labelled, term):
    fit = pickle.loads(pickle.dumps(smaf.ologit(f"y ~ {term}", labelled).fit()))
    for label, interval in [("20-24", pd.Interval(20, 25)), ("60-69", pd.Interval(60, 70)), ("31", 31)]:
        assert_allclose(fit.predict({"label": [label]}), fit.predict({"label": [interval]}))


def test_log_is_the_logarithm_of_the_limits(labelled):
    expected = params("y ~ binned(np.log(lo), np.log(hi)) + x1", labelled)
    for term in ("binned(lo, hi, log=True)", "binned(label, log=True)"):
        assert_allclose(params(f"y ~ {term} + x1", labelled), expected)
