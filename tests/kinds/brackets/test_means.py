"""Published means."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import statsmodels_agg.formula as smaf
from statsmodels_agg.errors import UnsupportedError
from tests.kinds.brackets.test_inputs import cut


@pytest.fixture(scope="module")
def frame():
    frame = cut([0, 22, 27, 35, 50, np.inf], 20_000)
    frame["year"] = frame.index % 2
    return frame.assign(m=frame.groupby("lo")["x0"].transform("mean"))


def implied(fit, frame):
    """Return the value of the covariate that each row's linear prediction implies."""
    index = fit.predict(frame, which="linear").iloc[:, 0]
    return (index - fit.params["x1"] * frame["x1"]) / fit.params.iloc[0]


def test_means_are_kept_and_narrow_the_interval(frame):
    known, unknown, exact = (
        smaf.ologit(f"y ~ {term} + x1", frame).fit() for term in ("binned(lo, hi, mean=m)", "binned(lo, hi)", "x0")
    )
    assert_allclose(implied(known, frame).groupby(frame["lo"]).transform("mean"), frame["m"], rtol=0.05)
    assert exact.bse.iloc[0] < known.bse.iloc[0] < 0.6 * unknown.bse.iloc[0]
    assert abs(known.params.iloc[0] - exact.params.iloc[0]) < 2 * known.bse.iloc[0]
    assert "published means" in known.notes[0]
    assert_allclose(known.predict(frame.assign(m=np.nan)), known.predict(), atol=1e-10)


def test_the_top_mean_alone_helps_and_none_changes_nothing(frame):
    top, none = (frame.assign(m=frame["m"].where(frame["lo"] > least)) for least in (40, 60))
    fits = [smaf.ologit("y ~ binned(lo, hi, mean=m) + x1", data).fit() for data in (frame, top, none)]
    assert fits[0].bse.iloc[0] < fits[1].bse.iloc[0] < fits[2].bse.iloc[0]
    assert_allclose(fits[2].params, smaf.ologit("y ~ binned(lo, hi) + x1", frame).fit().params)


def test_means_may_differ_between_years(frame):
    frame = frame.assign(m=frame["m"] + (frame["lo"] == 27) * (4 * frame["year"] - 2))
    middle = frame[frame["lo"] == 27]
    values = implied(smaf.ologit("y ~ binned(lo, hi, mean=m) + x1", frame).fit(), middle)
    assert_allclose(values.groupby(middle["year"]).transform("mean"), middle["m"], atol=0.1)


def test_with_log_the_means_stay_in_their_own_units(frame):
    noise = np.random.default_rng(0).logistic(size=len(frame))
    frame = frame.assign(y=np.digitize(2 * np.log(frame["x0"]) + noise, [6, 7.5]))
    known, unknown = (smaf.ologit(f"y ~ binned(lo, hi, {m}log=True) + x1", frame).fit() for m in ("mean=m, ", ""))
    assert abs(known.params.iloc[0] - 2) < 2 * known.bse.iloc[0] < 1.5 * unknown.bse.iloc[0]
    logs = np.log(frame["x0"]).groupby(frame["lo"]).mean()
    assert_allclose(implied(known, frame).groupby(frame["lo"]).mean(), logs, atol=0.06)


def test_frequency_weights_equal_repeated_rows(frame):
    frame = frame[:900].assign(w=np.arange(900) % 3)
    weighted = smaf.ologit("y ~ binned(lo, hi, mean=m) + x1", frame, freq_weights="w").fit()
    repeated = smaf.ologit("y ~ binned(lo, hi, mean=m) + x1", frame.loc[frame.index.repeat(frame["w"])]).fit()
    assert_allclose([weighted.params, weighted.bse], [repeated.params, repeated.bse], rtol=1e-6)


def test_faults(frame):
    with pytest.raises(ValueError, match="cannot be that of the bracket"):
        smaf.ologit("y ~ binned(lo, hi, mean=1000 * m)", frame)
    with pytest.raises(ValueError, match="needs a column"):
        smaf.ologit("y ~ binned(lo, hi, mean=80)", frame)
    with pytest.raises(UnsupportedError, match="uniform density would ignore"):
        smaf.ologit("y ~ binned(lo, hi, mean=m)", frame, within="uniform")
