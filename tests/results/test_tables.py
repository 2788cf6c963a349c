"""Summaries and side-by-side tables: what they say, and that users' text stays text in each format."""

import csv
import io
import os
import pickle
import shutil
import subprocess
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from statsmodels.datasets import anes96
from statsmodels.iolib import summary, summary2
from statsmodels.tools.sm_exceptions import ConvergenceWarning

import statsmodels_agg as sma
import statsmodels_agg.formula as smaf
from statsmodels_agg.results.layout import Table
from statsmodels_agg.results.markup import number

LEVELS = ["<5%", "R&D", "$10 to $20"]
AWKWARD = ["<b>x</b>", "[1] #2 {a}", "*a|b*", r"\input{x}", "a--b", '"q"', "&amp;", "(x>1)", "~a^b"]


@pytest.fixture(scope="module")
def data():
    frame = anes96.load_pandas().data
    return frame.assign(
        party=pd.cut(frame.PID, [-1, 1, 4, 6], labels=LEVELS),
        school=pd.cut(frame.educ, [0, 3, 5, 7], labels=["none", "some", "degree"]),
    )


@pytest.fixture(scope="module")
def fit(data):
    return smaf.ologit("party ~ selfLR + school + age", data).fit()


@pytest.fixture
def typeset(tmp_path):
    """Return a function that compiles LaTeX and reads the page back."""
    if not (shutil.which("pdflatex") and shutil.which("pdftotext")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs pdflatex and pdftotext")

    def run(body):
        source = rf"\documentclass{{article}}\usepackage{{booktabs,longtable}}\begin{{document}}{body}\end{{document}}"
        (tmp_path / "table.tex").write_text(source, "utf-8")
        command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "table.tex"]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
        assert done.returncode == 0, done.stdout[-2000:]
        text = subprocess.check_output(["pdftotext", "-layout", "table.pdf", "-"], cwd=tmp_path).decode()
        return " ".join(text.split())

    return run


def html_texts(markup):
    texts, parser = [], HTMLParser()
    parser.handle_data = texts.append
    parser.feed(markup)
    return [text for text in texts if text.strip()]


def rows(table):
    return {row[0]: row[1:] for row in table.data if row[0]}


def header(report):
    return {row[j].rstrip(":"): row[j + 1] for row in report.tables[0].data for j in (0, 2) if row[j]}


@pytest.mark.parametrize(
    ("value", "text"),
    [(0.40792, "0.4079"), (0.000123, "0.00012"), (4.079e-10, "4.079e-10"), (-2e9, "-2.000e+09"), (np.nan, "")],
)
def test_figures_are_readable_at_any_scale(value, text):
    assert number(value) == text


def test_summary_names_the_fit(twelve):
    frame = twelve.rename(columns={"x": "x" * 90})
    frame.iloc[0, 0] = np.nan
    res = smaf.ologit(f"y ~ {'x' * 90}", frame, link="probit", freq_weights="w").fit(cov_type="HC1")
    before = res.summary().as_text()
    res.remove_data()
    report = pickle.loads(pickle.dumps(res)).summary()
    assert isinstance(report, summary.Summary)
    assert report.as_text() == before
    expected = {"Link": "probit", "Likelihood": "exact", "Weights": "frequency", "Covariance Type": "HC1"}
    expected |= {"No. Observations": "19", "Rows dropped (missing)": "1", "Converged": "True", "AIC": f"{res.aic:.3f}"}
    assert expected.items() <= header(report).items()
    figures = np.array(rows(report.tables[1])["x" * 90], dtype=float)
    expected = [res.params, res.bse, res.tvalues, res.pvalues, res.conf_int()[0], res.conf_int()[1]]
    np.testing.assert_allclose(figures, [series.iloc[0] for series in expected], atol=6e-4)


def test_summary_withholds_what_is_not_valid(data):
    res = smaf.ovrlogit("party ~ age", data).fit()
    assert not {"AIC", "BIC", "LLR p-value", "Log-Likelihood"} & header(res.summary()).keys()
    assert float(header(res.summary())["Wald p-value"]) == pytest.approx(res.wald_test_terms().pvalues[1], abs=1e-4)
    assert "nan" not in res.summary().as_text()
    with pytest.warns(ConvergenceWarning):
        stopped = smaf.ologit("party ~ selfLR", data).fit(maxiter=1)
    assert header(stopped.summary())["Converged"] == "False"
    assert "did not converge" in " ".join(sma.summary_table([stopped]).notes)


def test_summary2_holds_numbers_and_takes_additions(fit):
    report = fit.summary2(alpha=0.1, float_format="%.2f", title="Mine", yname="Party")
    assert isinstance(report, summary2.Summary)
    np.testing.assert_allclose(report.tables[1][["[0.05", "0.95]"]], fit.conf_int(0.1))
    report.add_dict({"a": 1.0, "b": 2.0})
    report.add_text("<mine>")
    assert {"Mine", "Party", f"{fit.params['selfLR']:.2f}", "<mine>"} <= set(html_texts(report.as_html()))
    with pytest.raises(ValueError, match="xname needs"):
        fit.summary2(xname=["a"])


def test_fits_side_by_side(data, fit):
    partial = smaf.ologit("party ~ selfLR + age", data, nonparallel=["selfLR"]).fit(cov_type="HC0")
    table = sma.summary_table(
        {"A": fit, "B": partial},
        labels={"selfLR": "Left-right", "R&D": "mid"},
        extra_rows={"Mine": ["no", "yes"]},
        wide=False,
    )
    cells, test = rows(table), fit.test_proportional_odds("score")
    assert table.data[0] == ["", "A", "B"]
    assert list(cells)[2:6] == ["Left-right", "Left-right [<5%|mid]", "Left-right [mid|$10 to $20]", "age"]
    assert cells["Left-right"] == [f"{fit.params['selfLR']:.3f}***", ""]
    assert table.data[6] == ["", f"({fit.bse['selfLR']:.3f})", ""]
    assert cells["Covariance"] == ["nonrobust", "HC0"]
    assert cells["Mine"] == ["no", "yes"]
    assert cells["BIC"] == [f"{fit.bic:.2f}", f"{partial.bic:.2f}"]
    assert cells["Proportional odds, score chi2 (df)"][0] == f"{test.statistic:.2f} (4)"


def test_odds_ratios_and_effects_side_by_side(fit):
    effects, ratios = fit.get_margeff(), fit.odds_ratios()
    table = sma.summary_table([fit, ratios, effects], odds_ratios=[True, False, False], keep=["selfLR", "school"])
    assert table.data[2] == ["", "", "", *LEVELS]
    value, low, high, _ = ratios.loc["selfLR"]
    assert table.data[3][:3] == ["selfLR", f"{value:.3f}***", f"{value:.3f}***"]
    assert table.data[4][1:3] == [f"[{low:.3f}, {high:.3f}]"] * 2
    shown = [float(cell.rstrip("*")) for cell in table.data[3][3:]]
    np.testing.assert_allclose(shown, effects.to_frame().loc["selfLR"], atol=5e-4)
    assert "age" not in rows(table)


def test_nominal_and_penalised_fits(data):
    model = smaf.mnlogit("party ~ selfLR + age", data)
    res, lasso = model.fit(), model.fit_regularized(alpha=0.05)
    assert rows(sma.summary_table(res, stars=False))["selfLR[R&D]"] == [f"{res.params['selfLR[R&D]']:.3f}"]
    wide = sma.summary_table([res, lasso], wide=True, drop="intercept")
    assert wide.data[1] == ["", *LEVELS[1:], *LEVELS]
    assert rows(wide)["selfLR"][2] == f"{lasso.params['selfLR[<5%]']:.3f}"
    assert wide.data[3][3:] == [""] * 3
    assert rows(wide)["Base level"] == ["<5%", "", "none", "", ""]


def test_a_refused_test_is_explained(data):
    res = smaf.ologit("party ~ age", data).fit(cov_type="cluster", cov_kwds={"groups": "income"})
    assert any("No LR test" in note for note in sma.summary_table(res, proportional_odds="lr").notes)
    res.remove_data()
    assert "No score test of proportional odds" in sma.summary_table(res).as_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"names": ["a", "b"]}, "names needs"),
        ({"keep": ["agee"]}, "Did you mean 'age'"),
        ({"statistics": ["r2"]}, "statistics must be"),
        ({"stars": [5]}, "stars must be"),
        ({"digits": -1}, "digits must be"),
        ({"proportional_odds": "omnibus"}, "proportional_odds must be"),
    ],
)
def test_bad_options(fit, options, message):
    with pytest.raises(ValueError, match=message):
        sma.summary_table([fit], **options)


def test_levels_read_the_same_in_latex_and_html(fit, typeset):
    table = sma.summary_table([fit, fit.get_margeff()], keep=["selfLR", "cut"], title="R&D <5%", statistics=["nobs"])
    page, texts = typeset(table.as_latex("tab:main_fit")), html_texts(table.as_html())
    for text in ("cut[<5%|R&D]", "R&D <5%", "<5%", "R&D", "$10 to $20"):
        assert text in page
        assert text in texts
    assert f"{fit.params['selfLR']:.3f}" in page


def test_summaries_compile(fit, typeset):
    reports = [fit.summary(yname="50% #1"), fit.summary2(title="A & B"), fit.get_margeff().summary()]
    page = typeset("\n\n".join([*(report.as_latex() for report in reports), reports[1].as_latex("tab:a")]))
    assert page.count("cut[<5%|R&D]") == 3
    assert all(text in page for text in ("50% #1", "Table 1: A & B", "age[<5%]"))


@pytest.mark.parametrize("longtable", [False, True])
def test_any_text_stays_text(typeset, longtable):
    table = Table([[text, text] for text in AWKWARD], header=[["a_b", "≤β"]], title=AWKWARD[3], notes=AWKWARD)
    page = typeset(table.as_latex(longtable=longtable))
    # Without the T1 encoding, a tilde and a caret are read back as accents.
    assert all(page.count(text) >= 3 for text in AWKWARD[:-1])
    assert "≤β" in page
    assert all(html_texts(table.as_html()).count(text) >= 3 for text in AWKWARD)
    assert list(csv.reader(io.StringIO(table.as_csv())))[1 : len(AWKWARD) + 1] == table.data[1:]


def test_markdown_keeps_text():
    markdown_it = pytest.importorskip("markdown_it")
    texts = [*AWKWARD, "_a_ b_c", "[a](b)", "`c`", "# d", "- e"]
    table = Table([[text, "a\nb"] for text in texts], header=[["", "x"]], notes=texts)
    rendered = html_texts(markdown_it.MarkdownIt().enable("table").render(table.as_markdown()))
    assert all(rendered.count(text) == 2 for text in texts)
    assert rendered.count("a b") == len(texts)
