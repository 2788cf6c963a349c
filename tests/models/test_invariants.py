"""Properties that hold for every family on every kind of data that serves it, on seeded random data."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from statsmodels.discrete.discrete_model import Logit

import statsmodels_agg as sma
import statsmodels_agg.formula as smaf
from benchmarks.designs import distance, simulate
from statsmodels_agg import _kernels
from statsmodels_agg.families.laws import LINKS
from statsmodels_agg.kinds.streamed.term import StreamedRows
from tests import oracle
from tests.kinds.sources.conftest import chunked  # noqa: F401

FAMILIES = ["ologit", "aclogit", "crlogit", "mnlogit", "ovrlogit"]
#: Those that no shift of a covariate changes, and then the rest.
PLAIN = [
    *[(family, {}) for family in FAMILIES],
    *[(family, {"nonparallel": ["x1"]}) for family in oracle.ORDERED],
    *[("ologit", {"cuts": cuts}) for cuts in ("equidistant", "symmetric")],
]
MODELS = [
    *PLAIN,
    *[(family, {"nonparallel": True}) for family in oracle.ORDERED],
    *[("crlogit", {"link": link}) for link in LINKS[1:]],
    *[("ologit", {"link": link, "nonparallel": ["x0"], "scale": "x2"}) for link in LINKS],
]
KINDS = ["rows", "file", "brackets", "uniform brackets", "histogram", "uniform histogram", "margins", "cells"]
CELL_FAMILIES = {"ologit": "cumulative", "mnlogit": "multinomial", "ovrlogit": "ovr"}
REFUSED = [("margins", "mnlogit"), *[(kind, family) for kind in KINDS[-2:] for family in ("aclogit", "crlogit")]]
SERVED = [(kind, family) for kind in KINDS for family in FAMILIES if (kind, family) not in REFUSED]
FIGURES = ["params", "bse", "pvalues", "llf", "llnull", "aic", "bic", "prsquared", "nobs", "df_resid"]

each_model = pytest.mark.parametrize(("family", "options"), MODELS, ids=str)
each_pair = pytest.mark.parametrize(("kind", "family"), SERVED)


def draw(seed, n=600, k=5):
    rng = np.random.default_rng(seed)
    data = simulate(n, 3, k, seed=seed)
    extra = {"w": rng.integers(0, 4, n), "o": rng.normal(0, 0.3, n), "c": rng.integers(40, size=n)}
    frame = data.frame.assign(**extra)
    frame[["x0", "x1", "x2"]] = frame[["x0", "x1", "x2"]].clip(-2, 2)
    return data.formula, frame


@pytest.fixture
def build(tmp_path, chunked):  # noqa: F811
    """Return a function that makes a model of y on x0 and x1 from a kind of data."""

    def model(kind, family, frame, *, formula="y ~ x0 + x1", width=0.5, unit=1.0, origin=0.0, **options):
        """`width` is that of the bins, and x1 is measured in other units once it has been binned."""
        make, within = getattr(smaf, family), {"within": "uniform"} if "uniform" in kind else {}
        low = np.floor(frame.x1 / width) * width if width else frame.x1
        frame = frame.assign(x1=frame.x1 * unit + origin, lo=low * unit + origin, hi=(low + width) * unit + origin)
        if kind == "rows":
            return make(formula, frame, **options)
        if kind == "file":
            frame.to_parquet(path := tmp_path / f"{len(list(tmp_path.iterdir()))}.parquet", row_group_size=400)
            streamed = make(formula, path, **options)
            assert isinstance(streamed.dataset.term, StreamedRows)
            return streamed
        if "brackets" in kind:
            return make(formula.replace("x1", "binned(lo, hi)"), frame, **within, **options)
        if kind == "cells":
            key = CELL_FAMILIES.get(family, "cumulative")
            return make(formula, sma.aggregate(formula, frame, family=key, keep=1000, **options))
        edges = np.arange(-2.25, 2.3, width)
        bins = {name: own for name, own in {"x0": edges, "x1": edges * unit + origin}.items() if name in formula}
        summarise = sma.marginal_histograms if "margins" in kind else sma.histogram
        return make(formula, summarise(formula, frame, bins=bins, **options), **within)

    return model


@pytest.mark.usefixtures("cpu_variant")
@each_model
def test_derivatives_match_the_oracle(family, options):
    formula, frame = draw(1, n=60)
    frame["x1"] += 30 * ("nonparallel" not in options and family in ("ologit", "mnlogit", "ovrlogit"))
    frame["w"] += 1
    model = getattr(smaf, family)(formula, frame, freq_weights="w", offset="o", **options)
    params = pd.Series(np.random.default_rng(2).normal(0, 0.03, model.nparams), model.exog_names)
    cuts = params.index.str.startswith("cut")
    params[cuts] += 0.7 * np.arange(cuts.sum()) - 1
    settings = {key: value for key, value in options.items() if key in ("link", "cuts")}
    settings |= {"scale": ["x2"]} if "scale" in options else {}
    columns = frame.to_records()

    def by_row(point):
        named = dict(zip(params.index, point, strict=True))
        return columns.w * oracle.row_loglikes(family, named, columns, ["x0", "x1", "x2"], 5, columns.o, **settings)

    point = params.to_numpy()
    scores = oracle.derivative(by_row, point, 1e-5)
    assert_allclose(model.loglikeobs(params), by_row(point), rtol=1e-10)
    assert_allclose(model.loglike(params), by_row(point).sum(), rtol=1e-11)
    assert_allclose(model.score_obs(params), scores, atol=1e-6)
    assert_allclose(model.score(params), scores.sum(axis=0), atol=1e-5)
    assert_allclose(model.hessian(params), oracle.derivative(model.score, point, 1e-5), rtol=1e-6, atol=1e-5)


@each_pair
def test_derivatives_are_those_of_the_objective(build, kind, family):
    model = build(kind, family, draw(1, n=1500, k=3)[1])
    point = np.asarray(model.fit().params) + 0.02
    size = np.abs(hessian := model.hessian(point)).max()
    assert_allclose(model.score(point), oracle.derivative(model.loglike, point), atol=1e-7 * size)
    assert_allclose(hessian, oracle.derivative(model.score, point), atol=1e-6 * size)


@pytest.mark.parametrize(("kind", "family"), REFUSED)
def test_other_pairs_are_refused(build, kind, family):
    with pytest.raises(sma.UnsupportedError):
        build(kind, family, draw(1, n=1500)[1])


@each_model
@pytest.mark.parametrize("cov_type", [None, "HC0", "HC1", "cluster", "survey"])
def test_weights_equal_repeated_rows_under_every_covariance(family, options, cov_type):
    formula, frame = draw(3)
    formula, make = formula.replace("x2", "standardize(x2)"), getattr(smaf, family)
    settings = {"cov_type": cov_type, "cov_kwds": {"groups": "c"} if cov_type == "cluster" else None}
    weighted = make(formula, frame, freq_weights="w", offset="o", **options).fit(**settings)
    repeated = make(formula, frame.loc[frame.index.repeat(frame.w)], offset="o", **options).fit(**settings)
    for figure in [*FIGURES, "bsejac"]:
        assert_allclose(getattr(weighted, figure), getattr(repeated, figure), rtol=1e-6, atol=1e-9, err_msg=figure)


@each_pair
def test_weights_equal_repeated_rows_and_zero_weights_change_nothing(build, kind, family):
    frame = draw(3, n=1500, k=3)[1]
    weighted = build(kind, family, frame, freq_weights="w").fit()
    repeated = build(kind, family, frame.loc[frame.index.repeat(frame.w)].reset_index(drop=True)).fit()
    if kind == "cells":
        assert distance(weighted, repeated) < 0.1
        assert_allclose(weighted.bse, repeated.bse, rtol=0.01)
    elif kind == "margins":
        # Their errors come from a few hundred random replicates, which differ between the two.
        assert distance(weighted, repeated) < 1e-6
        assert_allclose(weighted.bse, repeated.bse, rtol=0.15)
    for figure in FIGURES * (kind not in ("cells", "margins")):
        assert_allclose(getattr(weighted, figure), getattr(repeated, figure), 1e-6, 1e-9, err_msg=figure)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("kind", ["file", "brackets", "uniform brackets"])
def test_files_and_brackets_of_no_width_equal_rows(build, kind, family):
    frame = draw(2, n=1500)[1]
    ours, rows = (build(data, family, frame, width=0, offset="o").fit() for data in (kind, "rows"))
    for figure in FIGURES:
        assert_allclose(getattr(ours, figure), getattr(rows, figure), rtol=1e-6, atol=1e-9, err_msg=figure)


@pytest.mark.parametrize("family", ["aclogit", "crlogit"])
def test_uniform_brackets_average_the_oracles_probabilities(build, family):
    frame = draw(2, n=200)[1]
    model = build("uniform brackets", family, frame, width=2.0, offset="o")
    params = model.fit().params
    named, low = params.rename({"binned(lo, hi)": "x1"}), np.floor(frame.x1 / 2) * 2
    points, weights = np.polynomial.legendre.leggauss(30)
    by_node = [
        oracle.row_loglikes(family, named, frame.assign(x1=low + 1 + u), ["x0", "x1"], 5, frame.o) for u in points
    ]
    assert_allclose(model.loglikeobs(params), np.log(weights / 2 @ np.exp(by_node)), atol=1e-7)


@pytest.mark.parametrize("family", ["ologit", "ovrlogit"])
def test_one_full_margin_equals_the_joint_fit(build, family):
    frame = draw(5, n=3000, k=3)[1]
    margin, joint = (
        build(kind, family, frame, formula="y ~ x1").fit() for kind in ("uniform margins", "uniform histogram")
    )
    assert distance(margin, joint) < 1e-4


@pytest.mark.parametrize("family", CELL_FAMILIES)
def test_moment_cells_keep_the_accuracy_that_they_promise(family):
    data = simulate(150_000, 3, 4, ordered=family == "ologit", shape="skew", seed=6)
    cells = sma.aggregate(data.formula, data.frame, family=CELL_FAMILIES[family])
    ours, rows = (getattr(smaf, family)(data.formula, source).fit() for source in (cells, data.frame))
    assert not ours.model.dataset.term.is_rows
    assert distance(ours, rows) <= max(ours.diagnostics["distance"], 1e-4) <= 0.1
    assert_allclose(ours.bse, rows.bse, rtol=0.01)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("seed", range(2))
def test_two_levels_equal_logit(family, seed):
    formula, frame = draw(seed, k=2)
    ours = getattr(smaf, family)(formula, frame, offset="o").fit()
    theirs = Logit(frame.y, frame[["x0", "x1", "x2"]].assign(const=1.0), offset=frame.o).fit(disp=False)
    order, signs = ([0, 1, 2, 3], [1, 1, 1, -1]) if family in oracle.ORDERED else ([1, 2, 3, 0], 1)
    assert_allclose(ours.params.iloc[order] * signs, theirs.params, rtol=1e-8)
    assert_allclose(ours.bse.iloc[order], theirs.bse, rtol=1e-6)
    assert_allclose([ours.llf, ours.aic, ours.bic], [theirs.llf, theirs.aic, theirs.bic], rtol=1e-10)


@pytest.mark.parametrize(("kind", "family"), [pair for pair in SERVED if pair[1] != "ovrlogit"])
def test_with_two_levels_the_families_agree(build, kind, family):
    frame = draw(7, n=1500, k=2)[1]
    ours, binary = (build(kind, name, frame).fit() for name in (family, "ovrlogit"))
    assert_allclose(ours.slopes.iloc[-2:], binary.slopes.iloc[-2:], rtol=0.003 if kind == "cells" else 1e-6)


@pytest.mark.parametrize(("family", "options"), PLAIN, ids=str)
@pytest.mark.parametrize(("factor", "shift"), [(1e9, 0), (1e-9, 0), (1, 1e6), (-3e4, 2e9), (1e100, 0)])
def test_extreme_units_change_only_a_covariates_own_parameters_and_the_constants(family, options, factor, shift):
    formula, frame = draw(4)
    plain = getattr(smaf, family)(formula, frame, **options).fit()
    moved = getattr(smaf, family)(formula, frame.assign(x1=frame.x1 * factor + shift), **options).fit()
    slopes = plain.params.index.str.startswith("x")
    back = np.where(plain.params.index.str.startswith("x1"), factor, 1.0)
    assert_allclose((moved.params * back)[slopes], plain.params[slopes], rtol=1e-7)
    assert_allclose((moved.bse * np.abs(back))[slopes], plain.bse[slopes], rtol=1e-6)
    assert_allclose(moved.predict(), plain.predict(), atol=1e-8)
    tested = "x0" if "x0" in plain.params else np.eye(len(back))[slopes]
    assert_allclose(moved.wald_test(tested).statistic, plain.wald_test(tested).statistic, rtol=1e-6)


@each_pair
def test_units_change_only_a_covariates_own_parameters_and_the_constants(build, kind, family):
    frame = draw(4, n=1500, k=3)[1]
    plain, moved = build(kind, family, frame).fit(), build(kind, family, frame, unit=1024.0, origin=2.0**20).fit()
    assert_allclose(
        moved.slopes.iloc[-2:] * np.array([[1], [1024]]),
        plain.slopes.iloc[-2:],
        rtol=0.003 if kind == "cells" else 1e-5,
    )


@each_pair
def test_cpu_variant_changes_nothing_beyond_rounding(build, kind, family, monkeypatch):
    frame, fits = draw(8, n=1500, k=3)[1], []
    for variant in _kernels.AVAILABLE:
        monkeypatch.setattr(_kernels, "VARIANT", variant)
        fits.append(build(kind, family, frame).fit())
        assert distance(fits[-1], fits[0]) < 1e-7
        assert_allclose(fits[-1].bse, fits[0].bse, rtol=1e-6)


@each_pair
def test_thread_count_changes_no_digit(build, kind, family, monkeypatch):
    frame, fits = draw(5, n=200_000 if kind == "rows" else 6000, k=3)[1], []
    for threads in ("1", "3"):
        monkeypatch.setenv("STATSMODELS_AGG_THREADS", threads)
        fits.append(build(kind, family, frame).fit())
    assert_array_equal(fits[0].params, fits[1].params)
    assert_array_equal(fits[0].bse, fits[1].bse)
