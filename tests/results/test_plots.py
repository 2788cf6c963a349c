"""The plots draw the right numbers."""

import io

import numpy as np
import pandas as pd
import pytest
from statsmodels.datasets import anes96

import statsmodels_agg as sma
import statsmodels_agg.formula as smaf

pyplot = pytest.importorskip("matplotlib.pyplot")
pyplot.switch_backend("Agg")

FORMULA = "party ~ selfLR + age + old"


@pytest.fixture(autouse=True)
def _closed():
    yield
    pyplot.close("all")


@pytest.fixture(scope="module")
def data():
    frame = anes96.load_pandas().data
    return frame.assign(party=pd.cut(frame.PID, [-1, 1, 4, 6], labels=[r"$\bad$", "_b", "c"]), old=frame.age > 60)


@pytest.fixture(scope="module")
def fit(data):
    return smaf.ologit(FORMULA, data).fit()


def test_coefficients(fit):
    (ax,) = fit.plot_coefficients(odds_ratios=True, labels={"age": "Age"}).axes
    ratios = fit.odds_ratios()
    assert [label.get_text() for label in ax.get_yticklabels()] == ["old[T.True]", "selfLR", "Age"]
    np.testing.assert_allclose(ax.lines[0].get_xdata(), ratios["odds_ratio"])
    np.testing.assert_allclose(np.array(ax.collections[0].get_segments())[:, :, 0], ratios[["ci_lower", "ci_upper"]])


def test_probabilities_along_a_number(data, fit):
    figure = fit.plot_probabilities("selfLR", atexog={"old": True})
    figure.savefig(io.BytesIO())
    (ax,) = figure.axes
    grid = np.linspace(1, 7, 50)
    expected = fit.get_prediction({"selfLR": grid, "age": data.age.mean(), "old": True})
    np.testing.assert_allclose(np.transpose([line.get_ydata() for line in ax.lines]), expected.predicted)
    assert ax.collections[0].get_paths()[0].vertices[:, 1].max() == pytest.approx(expected.conf_int()[:, 0].max())
    assert len(ax.get_legend().get_texts()) == 3


def test_average_probabilities_by_category(data):
    res = smaf.mnlogit(FORMULA, data).fit()
    ax = pyplot.subplots()[1]
    assert res.plot_probabilities("old", at="overall", ax=ax) is ax.figure
    expected = [res.predict(data.assign(old=value)).mean() for value in (False, True)]
    np.testing.assert_allclose(np.transpose([line.get_ydata() for line in ax.lines]), expected)


def test_probabilities_stop_where_curves_cross():
    counts = pd.DataFrame({"x": np.repeat([0, 1, 2], 3), "y": [0, 1, 2] * 3, "w": [20, 30, 10, 25, 10, 25, 29, 2, 29]})
    res = smaf.ologit("y ~ x", counts, freq_weights="w", nonparallel=True).fit()
    with pytest.warns(sma.ModelWarning, match="cross"):
        figure = res.plot_probabilities(values=[0, 1, 4])
    assert np.isnan(figure.axes[0].lines[1].get_ydata()).tolist() == [False, False, True]


def test_slopes_by_cut(data, fit):
    figure = fit.plot_slopes_by_cut(["selfLR", "age"])
    figure.savefig(io.BytesIO())
    free = smaf.ologit(FORMULA, data, nonparallel=["selfLR", "age"]).fit()
    for ax, name in zip(figure.axes, ["selfLR", "age"], strict=True):
        assert ax.lines[0].get_ydata()[0] == pytest.approx(fit.params[name])
        np.testing.assert_allclose(ax.lines[1].get_ydata().astype(float), free.slopes.loc[name], atol=1e-7)
    with pytest.raises(sma.UnsupportedError, match="ordered"):
        smaf.mnlogit(FORMULA, data).fit().plot_slopes_by_cut()


def test_an_interaction_has_a_panel_per_level_and_a_band_per_group(fit):
    margins = fit.margins(at={"old": [False, True], "selfLR": [7, 1, 4]})
    figure, frame = margins.plot(labels={"old": "Over 60"}), margins.to_frame().sort_values("selfLR", kind="stable")
    figure.savefig(io.BytesIO())
    for ax, (_, own) in zip(figure.axes, frame.groupby("level", sort=False), strict=True):
        assert len({line.get_color() for line in ax.lines}) == len(ax.collections) == 2
        np.testing.assert_allclose(ax.lines[1].get_xydata(), own.loc[own["old"], ["selfLR", "estimate"]].astype(float))
    assert figure.legends[0].get_title().get_text() == "Over 60"


def test_effects_run_down_the_side(fit):
    effects = fit.margins("*").select(level="c")
    (ax,) = effects.plot(labels={"old": "Over 60"}).axes
    assert [label.get_text() for label in ax.get_yticklabels()] == ["Over 60: True", "selfLR", "age"]
    limits = np.array(ax.collections[0].get_segments())[:, :, 0]
    np.testing.assert_allclose(limits, effects.to_frame()[["conf_low", "conf_high"]])


def test_a_second_call_on_the_same_axes_can_be_told_apart(data, fit):
    left, right = pyplot.subplots(1, 2)[1]
    for old in (False, True):
        fit.plot_probabilities("selfLR", atexog={"old": old}, ax=left)
    assert len({tuple(line.get_color()) for line in left.lines}) == 6
    assert left.get_legend().get_texts()[-1].get_text() == "c, old = True"
    fit.plot_coefficients(ax=right)
    smaf.ologit("party ~ educ + age", data).fit().plot_coefficients(ax=right)
    assert [label.get_text() for label in right.get_yticklabels()] == ["old[T.True]", "selfLR", "age", "educ"]
    assert right.lines[2].get_ydata().round().tolist() == [3, 2]


@pytest.mark.parametrize(("count", "name"), [(4, "Some college or a degree"), (7, "Professional"), (24, "Band")])
def test_the_names_of_levels_do_not_overprint(data, count, name):
    frame = data.assign(g=[f"{name} {k % count}" for k in range(len(data))])
    figure = smaf.ologit("party ~ g", frame).fit().plot_probabilities("g")
    figure.draw_without_rendering()
    labels, ax = figure.axes[0].get_xticklabels(), figure.axes[0]
    pitch = np.diff(ax.transData.transform([[0, 0], [1, 0]])[:, 0])[0]
    if angle := labels[0].get_rotation():
        assert pitch * np.sin(np.radians(angle)) > labels[0].get_fontsize() * figure.dpi / 72
    else:
        assert max(label.get_window_extent().width for label in labels) < pitch
