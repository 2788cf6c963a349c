"""Tables for a journal: other packages' fits, labelled factors, columns per cut, margins, and files."""

import csv
import re

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from statsmodels.formula.api import ols
from statsmodels.miscmodels.ordinal_model import OrderedModel

import statsmodels_agg as sma
import statsmodels_agg.formula as smaf
from statsmodels_agg.results import office
from statsmodels_agg.results.layout import Table

RIGHT = " ~ selfLR + school + age"
FORMULAS = ["=1+1", "+A1", "-A1", "@SUM(A1)", " =A1", "\t=A1", "#N/A"]


@pytest.fixture(scope="module")
def data():
    frame = sm.datasets.anes96.load_pandas().data
    party = pd.cut(frame.PID, [-1, 1, 4, 6], labels=["D", "I", "R"])
    school = pd.cut(frame.educ, [0, 3, 5, 7], labels=["none", "some", "degree"])
    return frame.assign(party=party, code=party.cat.codes, school=school)


@pytest.fixture(scope="module")
def fit(data):
    return smaf.ologit("party" + RIGHT, data).fit()


@pytest.fixture(scope="module")
def table(data, fit):
    partial = smaf.ologit("party" + RIGHT, data, nonparallel=["selfLR"]).fit()
    fits = {"OLS": smf.ols("PID" + RIGHT, data).fit(), "Ordered": fit, "Partial": partial}
    return sma.summary_table(fits, labels={"school": "Education", "selfLR": "=1+1"}, title="Table 1")


def numbers(results, **options):
    return sma.summary_table(results, proportional_odds=False, **options).to_frame(numbers=True)


def test_statsmodels_fits_share_rows_with_ours(data, fit):
    ordered = OrderedModel.from_formula("party" + RIGHT, data, distr="logit").fit(method="newton", disp=0)
    nominal = smaf.mnlogit("code" + RIGHT, data).fit(), smf.mnlogit("code" + RIGHT, data).fit(disp=0)
    binary = (
        smf.logit("vote" + RIGHT, data).fit(disp=0),
        smf.glm("vote" + RIGHT, data, family=sm.families.Binomial()).fit(),
    )
    for pair in [(fit, ordered), nominal, binary]:
        for options in [{}, {"errors": "z"}, {"odds_ratios": True, "errors": "se"}]:
            frame = numbers(list(pair), statistics=["nobs", "llf", "bic"], **options).drop("Model")
            np.testing.assert_allclose(*frame.to_numpy(dtype=float).T, rtol=2e-3)


def test_a_binary_logit_shares_its_rows_with_other_models(data):
    fits = smaf.ovrlogit("vote" + RIGHT, data).fit(), smf.logit("vote" + RIGHT, data).fit(disp=0)
    frame = numbers(list(fits), errors="none", labels={"age[1]": "Age"})
    assert list(frame) == [("(1)", "1"), ("(2)", "")]
    rows = frame.loc[["Intercept", "selfLR", "Age"]].to_numpy(dtype=float).T
    np.testing.assert_allclose(rows, [fits[1].params[["Intercept", "selfLR", "age"]]] * 2, rtol=1e-6)


def test_a_nominal_fit_goes_level_by_level_beside_columns_for_cuts(data):
    fits = [smaf.ologit("party ~ school", data, nonparallel=True).fit(), smaf.mnlogit("party ~ school", data).fit()]
    index = list(numbers(fits, labels={"school": "S"}, keep="school", errors="none").index)
    assert index[:12] == [row for heading in ("S", "S [I]", "S [R]") for row in (heading, "none", "some", "degree")]


def test_effects_stay_together_beside_their_contrasts_and_notes_use_the_labels(fit):
    gaps = fit.margins("school", at={"age": [30, 60]}).contrast("age")
    table = sma.summary_table([fit.margins("school"), gaps], labels={"school": "S", "age": "Age"}, errors="none")
    assert list(table.to_frame().index[:5]) == ["S", "none", "some", "degree", "S: some, Age: 60 vs 30"]
    assert {"Discrete changes are from S = none.", "(2): Average effects: differences by Age."} <= set(table.notes)


def test_linear_models(data, fit):
    ols = sm.OLS(data.PID.to_numpy(), sm.add_constant(data.age.to_numpy())).fit()
    mixed = smf.mixedlm("PID ~ selfLR", data, groups="income").fit(method="powell")
    frame = numbers([ols, mixed])
    assert frame.loc["x1", "(1)"] == ols.params[1]
    assert frame.loc["R-squared", "(1)"] == ols.rsquared
    assert frame.loc["income Var", "(2)"] == pytest.approx(mixed.cov_re.iloc[0, 0])
    with pytest.raises(sma.UnsupportedError, match="flag for each"):
        sma.summary_table([fit, ols], odds_ratios=True)
    weighted = smaf.ologit("party ~ age", data, sampling_weights="educ").fit()
    assert list(numbers([ols, weighted]).loc["Weights"]) == ["none", "sampling"]


def test_a_factors_label_reaches_its_levels(data, table):
    cells = table.to_frame()
    assert list(cells.index[2:7]) == ["Education", "none", "some", "", "degree"]
    assert set(cells.loc["none"]) == {"ref."}
    res = smaf.ologit("code ~ C(educ, Treatment(7)) + school:age", data.query("educ > 2")).fit()
    labels = {"educ": "Schooling", "educ[7]": "PhD", 3: "High school", "school": "Band", "some": "Some", "age": "Age"}
    index = list(numbers(res, labels=labels, errors="none").index)
    assert index[:4] == ["Schooling", "PhD", "High school", "4"]
    assert "Band: Some \N{MULTIPLICATION SIGN} Age" in index
    # A bare key that is one of the outcome's levels does not rename a factor's.
    index = list(
        numbers(smaf.ologit("PID ~ C(educ)", data).fit(), labels={"educ": "E", 2: "weak"}, errors="none").index
    )
    assert index[:3] == ["E", "1", "2"]
    assert "cut[1|weak]" in index


def test_bands_from_cut_are_levels(data):
    banded = data.assign(band=pd.cut(data.age, [0, 30, 60, 99]))
    fits = [smaf.ologit("party ~ band", banded).fit(), smf.ols("PID ~ band", banded).fit()]
    frame = numbers(fits, labels={"band": "Age", "(60, 99]": "old"}, keep="band", errors="none")
    assert list(frame.index[:4]) == ["Age", "(0, 30]", "(30, 60]", "old"]
    assert list(frame.loc["(0, 30]"]) == ["ref.", "ref."]


def test_statsmodels_marginal_effects(data):
    theirs, ours = smf.mnlogit("code ~ selfLR + age", data).fit(disp=0), smaf.mnlogit("code ~ selfLR + age", data).fit()
    frame = numbers([theirs.get_margeff(), ours.get_margeff()]).iloc[:4]
    pd.testing.assert_frame_equal(frame["(1)"].astype(float), frame["(2)"].astype(float), rtol=1e-4)


def test_a_label_that_matches_nothing(fit):
    with pytest.raises(ValueError, match="'agee'.*Did you mean 'age'"):
        sma.summary_table(fit, labels={"agee": "Age"})
    frame = numbers(fit, labels={"age": "Age", "Observations": "N", "party": "Party", "AIC": "A"}, drop="age")
    assert frame.loc["N"].item() == 944


def test_a_column_for_each_cut(data):
    res = smaf.ologit("party ~ selfLR + age", data, nonparallel=["selfLR"]).fit()
    frame = numbers(res)["(1)"]
    assert list(frame) == ["D|I", "I|R"]
    np.testing.assert_array_equal(frame.loc[["selfLR", "age"]].astype(float), res.slopes)
    np.testing.assert_array_equal(frame.loc["cut"].astype(float), res.cuts["estimate"])


def test_statistics_in_place_of_errors(fit):
    shown = {form: sma.summary_table(fit, errors=form, keep=["age", "selfLR"]) for form in "tp"}
    assert shown["t"].data[2][1] == f"({fit.tvalues['age']:.2f})"
    assert [shown["p"].data[i][1] for i in (2, 4)] == [f"({fit.pvalues['age']:.3f})", "(<0.001)"]
    assert shown["p"].notes[0].startswith("p-values in parentheses.")


def test_decimals_line_up(table):
    lines = [line[16:] for line in table.as_text().splitlines()[5:22]]
    assert len({found.start() for line in lines for found in re.finditer(r"(?<=\d)\.(?=\d)", line)}) == 4


def test_a_note_where_the_rows_differ(data, fit):
    def note(*fits):
        return [text for text in sma.summary_table(list(fits)).notes if "different rows" in text]

    assert not note(fit, smf.ols("PID ~ age", data[::-1]).fit())
    assert "944 in (1); 939 in (2)" in note(fit, smf.ols("PID ~ age", data[5:]).fit())[0]
    assert note(*(smaf.ologit("party ~ age", rows).fit() for rows in (data[:500], data[-500:])))


def test_a_slow_test_is_left_out_with_a_note(data):
    wide = pd.DataFrame(np.random.default_rng(0).normal(size=(3000, 150))).add_prefix("x")
    res = sma.CumulativeLogit(np.arange(3000) % 25, wide).fit()
    assert "would take long" in " ".join(sma.summary_table(res).notes)


def test_group_effects(data):
    fits = [smaf.ologit(f"party ~ selfLR {part}", data).fit() for part in ("", "+ (1 | income)", "| income")]
    frame = sma.summary_table(fits, proportional_odds=False).to_frame()
    assert list(frame.loc["sd[Intercept|income]"]) == ["", f"{fits[1].params.iloc[-1]:.3f}", ""]
    assert list(frame.loc["Groups (income)"]) == ["", "24", "24"]
    assert list(frame.loc["Fixed effects (income)"]) == ["No", "No", "Yes"]


def test_dummies_are_fixed_effects_too(data):
    parts = ("| income", "+ C(income)", "| C(income)", "+ income", "+ C(income):age")
    fits = [smaf.ologit(f"party ~ selfLR {part}", data).fit() for part in parts]
    others = [fits[1].margins("selfLR"), ols("selfLR ~ C(income)", data).fit()]
    rows = [sma.summary_table([fits[0], other], proportional_odds=False).to_frame() for other in (*fits[1:], *others)]
    assert [row.loc["Fixed effects (income)"].iloc[1] for row in rows] == ["Yes", "Yes", "No", "No", "Yes", "Yes"]


def test_margins_as_entries(fit):
    margins = fit.margins(at={"age": [30, 60]})
    table = sma.summary_table(margins, labels={"age": "Age", "D": "Democrat"})
    assert table.data[1] == ["", "Democrat", "I", "R"]
    assert "*" not in table.as_text()
    frame = numbers([margins, margins.contrast("age")], errors="none")
    np.testing.assert_array_equal(frame.loc["age = 60"].iloc[:3].astype(float), margins.estimate[3:])
    np.testing.assert_array_equal(frame.loc["age: 60 vs 30"].iloc[3:].astype(float), margins.contrast("age").estimate)


def test_word(table, tmp_path):
    docx = pytest.importorskip("docx")
    table.save(tmp_path / "t.docx")
    document = docx.Document(tmp_path / "t.docx")
    assert [paragraph.text for paragraph in document.paragraphs] == ["Table 1", *table.notes]
    found = [[cell.text for cell in row.cells] for row in document.tables[0].rows]
    assert [row[:4] for row in found] == [row[:4] for row in table.data]
    assert "DECIMAL" in str(document.tables[0].cell(2, 1).paragraphs[0].paragraph_format.tab_stops[0].alignment)
    Table([["a long label that may be wrapped " * 2, *["-0.0023***"] * 6]]).save(tmp_path / "t.docx")
    page = docx.Document(tmp_path / "t.docx").sections[0]
    assert page.page_width < page.page_height
    with pytest.raises(sma.UnsupportedError, match="63 columns"):
        Table([["a"] * 64]).save(tmp_path / "wide.docx")


def test_a_workbook_holds_numbers_and_no_formula(fit, table, tmp_path):
    openpyxl = pytest.importorskip("openpyxl")
    table.save(tmp_path / "t.xlsx")
    rows = list(openpyxl.load_workbook(tmp_path / "t.xlsx").active.iter_rows())
    place = next(i for i, row in enumerate(rows) if row[0].value == "=1+1")
    estimate, error = rows[place][2], rows[place + 1][2]
    assert (estimate.value, error.value) == pytest.approx((fit.params["selfLR"], fit.bse["selfLR"]), rel=1e-12)
    assert [cell.number_format.split(";")[0] for cell in (estimate, error)] == ['0.000"***"', '"("0.000")"']
    Table([FORMULAS], header=[FORMULAS], title="=A1", notes=FORMULAS).save(tmp_path / "t.xlsx")
    cells = [
        cell for row in openpyxl.load_workbook(tmp_path / "t.xlsx").active.iter_rows() for cell in row if cell.value
    ]
    assert [cell.data_type for cell in cells] == ["s"] * (1 + 3 * len(FORMULAS))


def test_csv_holds_no_formula(data):
    res = sma.CumulativeLogit(data.party, data[["ClinLR"]].set_axis(["=1+1"], axis=1)).fit()
    for shown in (res.summary(), res.summary2(), sma.summary_table(res, stars=False)):
        row = next(row for row in csv.reader(shown.as_csv().splitlines()) if "1+1" in row[0])
        assert (row[0], float(row[1])) == ("'=1+1", pytest.approx(res.params.iloc[0], abs=1e-3))
    assert res.params.iloc[0] < 0
    row = next(csv.reader([Table([[*FORMULAS[:-1], "-1"]]).as_csv()]))
    assert [text[0] for text in row] == ["'"] * 6 + ["-"]


@pytest.mark.parametrize("suffix", [".tex", ".html", ".md", ".csv", ".txt"])
def test_everything_is_saved_as_text(fit, table, tmp_path, suffix):
    tests = fit.test_proportional_odds("score")
    for shown in (table, fit.summary(), fit.summary2(), tests, fit.margins("age"), fit.get_margeff()):
        shown.save(path := tmp_path / f"t{suffix}")
        assert "age" in path.read_text("utf-8")
        assert len(shown.to_frame())
    assert tests.to_frame().iloc[0, -1] == tests.pvalue


def test_a_path_is_written_or_refused(table, tmp_path, monkeypatch):
    assert not hasattr(table, "to_latex")
    with pytest.raises(ValueError, match="call save"):
        table.as_latex("t.tex")
    with pytest.raises(ValueError, match="extension"):
        table.save(tmp_path / "t.pdf")
    table.save(tmp_path / "t.tex", label="tab:one")
    assert (tmp_path / "t.tex").read_text() == table.as_latex("tab:one") + "\n"

    def full_disk(tables, notes, file):
        file.write(b"half")
        raise OSError("No space left")

    monkeypatch.setattr(office, "write_word", full_disk)
    (tmp_path / "t.docx").write_text("earlier")
    with pytest.raises(OSError, match="No space"):
        table.save(tmp_path / "t.docx")
    assert (tmp_path / "t.docx").read_text() == "earlier"
    assert len(list(tmp_path.iterdir())) == 2
