"""Slicing again while the source is at hand, and refusals once it is not."""

import gc
import pickle

import numpy as np
import pytest

import statsmodels_agg as sma
import statsmodels_agg.formula as smaf
from benchmarks.cells_accuracy import MODELS, detached
from benchmarks.designs import distance, simulate

FULL, HALF = "y ~ x0 + x1 + x2 + x3 + x4 + x5", "y ~ x0 + x1 + x2"


@pytest.fixture
def frame():
    return simulate(100_000, 6, 3, shape="lognormal").frame


@pytest.mark.parametrize("family", MODELS)
@pytest.mark.parametrize("formula", [HALF, f"{FULL} + x0:x1"])
def test_a_distant_model_needs_the_source(frame, family, formula):
    summary = sma.aggregate(FULL, frame, family=family)
    fit = MODELS[family](formula, summary).fit()
    assert distance(fit, MODELS[family](formula, frame).fit()) < 0.1
    assert 0 < fit.diagnostics["distance"] < 0.1
    with pytest.raises(sma.UnsupportedError, match=r"not at hand\. Aggregate again with this formula"):
        MODELS[family](formula, detached(summary)).fit()


def test_another_family_needs_the_source(frame):
    summary = sma.aggregate(FULL, frame, family="multinomial")
    fit = smaf.ovrlogit(FULL, summary).fit()
    assert distance(fit, smaf.ovrlogit(FULL, frame).fit()) < 0.1
    assert "sliced again" in str(fit.summary())
    with pytest.raises(sma.UnsupportedError, match="family='ovr'"):
        smaf.ovrlogit(FULL, detached(summary)).fit()


@pytest.mark.parametrize("family", MODELS)
def test_one_pass_prepares_several_formulas(frame, family):
    formulas = [HALF, "y ~ x3 + x4:x5", FULL]
    summary = sma.aggregate(formulas, iter([frame[:30_000], frame[30_000:]]), family=family)
    for formula in formulas:
        assert distance(MODELS[family](formula, summary).fit(), MODELS[family](formula, frame).fit()) < 0.1


@pytest.mark.parametrize("change", ["value", "permutation", "outcome", "column"])
def test_a_later_change_to_the_frame_never_reaches_a_fit(frame, change):
    summary, exact = sma.aggregate(FULL, frame), smaf.ologit(HALF, frame).fit()
    if change == "value":
        frame.loc[5, "x0"] += 1
    elif change == "permutation":
        frame["x1"] = frame.x1.to_numpy()[::-1].copy()
    elif change == "outcome":
        frame.loc[:9, "y"] = 7
    else:
        del frame["x4"]
    assert smaf.ologit(FULL, summary).fit().nobs == 100_000
    try:
        assert distance(smaf.ologit(HALF, summary).fit(), exact) < 0.1
    except sma.UnsupportedError as error:  # before pandas 3, a change in place shows through shared columns
        assert "has changed" in str(error) or "can no longer be read" in str(error)


def test_a_file_is_read_again_unless_it_has_changed(frame, tmp_path):
    path = tmp_path / "rows.parquet"
    frame.sort_values("y").to_parquet(path)
    summary = sma.aggregate(FULL, path)
    assert distance(smaf.ologit(HALF, summary).fit(), smaf.ologit(HALF, frame).fit()) < 0.1
    frame[1:].to_parquet(path)
    with pytest.raises(sma.UnsupportedError, match="source has changed"):
        smaf.ologit(HALF, summary).fit()
    path.unlink()
    with pytest.raises(sma.UnsupportedError, match="can no longer be read"):
        smaf.ologit(HALF, summary).fit()


def test_the_summary_does_not_pickle_the_source(frame):
    summary = sma.aggregate(FULL, frame)
    fit = smaf.ologit(FULL, summary).fit()
    assert len(pickle.dumps(summary)) < 400_000
    restored = pickle.loads(pickle.dumps(fit))
    assert restored.test_proportional_odds("lr").statistic == pytest.approx(fit.test_proportional_odds("lr").statistic)


def test_a_temporary_frame_serves_as_one_that_is_still_held(frame):
    summaries = sma.aggregate(FULL, frame), sma.aggregate(FULL, frame.assign(unused=0.0).dropna().copy())
    gc.collect()
    held, temporary = (smaf.ologit(HALF, summary).fit() for summary in summaries)
    assert held.params.equals(temporary.params)


def test_a_large_sum_lets_go_of_its_frames(frame, monkeypatch):
    pieces = [sma.aggregate(FULL, frame[i::2]) for i in range(2)]
    assert sum(pieces).at_hand
    monkeypatch.setattr("statsmodels_agg.kinds.cells.reslicing._POOLED_BYTES", 1_000_000)
    assert not sum(pieces).at_hand


@pytest.mark.parametrize("family", MODELS)
def test_separation_and_collinearity_are_named(frame, family):
    frame = frame.assign(s=1.0 * ((frame.y == 0) & (frame.index % 5 == 0)), twice=2 * frame.x0)
    with pytest.raises(sma.SeparationError, match="'s"):
        MODELS[family](f"{HALF} + s", detached(sma.aggregate(f"{HALF} + s", frame, family=family))).fit()
    with pytest.raises(sma.CollinearityError, match="'x0', 'twice'"):
        MODELS[family](f"{HALF} + twice", detached(sma.aggregate(f"{HALF} + twice", frame, family=family))).fit()


def test_what_cells_do_not_hold_is_refused(frame):
    model = smaf.ologit(FULL, sma.aggregate(FULL, frame))
    with pytest.raises(sma.UnsupportedError, match="fit the rows"):
        model.fit(cov_type="cluster", cov_kwds={"groups": np.arange(len(frame)) % 50})
    with pytest.raises(sma.UnsupportedError, match="Fit the rows"):
        model.fit().bootstrap(nrep=3)
    with pytest.raises(sma.UnsupportedError, match="when the summary is built"):
        smaf.ologit(FULL, model.dataset.summary, freq_weights="x0")


@pytest.mark.parametrize("family", ["cumulative", "multinomial"])
def test_a_likelihood_ratio_across_two_slicings(family):
    frame = simulate(400_000, 6, 3, ordered=family == "cumulative", shape="lognormal").frame
    summary = sma.aggregate(FULL, frame, family=family, keep=1000)
    ours, theirs = (
        MODELS[family](f"{FULL} + x0:x1", data).fit().compare_lr_test(MODELS[family](FULL, data).fit())[0]
        for data in (summary, frame)
    )
    assert ours == pytest.approx(theirs, abs=0.1)
