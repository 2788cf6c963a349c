"""CSV files as people save them give the clean result, or an error that names the cause."""

import zipfile

import numpy as np
import pandas as pd
import pytest

import statsmodels_agg as sma
import statsmodels_agg.formula as smaf
from statsmodels_agg.io import delimited

FORMULA = "y ~ x + g + C(w)"


@pytest.fixture(params=[1 << 15, 1 << 22], ids=["many blocks", "one block"])
def fit_text(request, tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "_BLOCK_BYTES", request.param)

    def fit(text, formula=FORMULA, encoding="utf-8", **options):
        (tmp_path / "a.csv").write_bytes(text.encode(encoding))
        return smaf.ologit(formula, tmp_path / "a.csv", **options).fit()

    return fit


@pytest.fixture
def frame(survey):
    return survey[["y", "x", "g", "w", "stratum"]]


SAVED = {
    "semicolons": lambda f: f.to_csv(index=False, sep=";"),
    "tabs": lambda f: f.to_csv(index=False, sep="\t"),
    "decimal commas": lambda f: f.to_csv(index=False, sep=";", decimal=","),
    "quoted decimal commas": lambda f: f.to_csv(index=False, decimal=","),
    "BOM and CRLF": lambda f: "\ufeff" + f.to_csv(index=False, lineterminator="\r\n"),
    "CR": lambda f: "Title\r\r" + f.to_csv(index=False, lineterminator="\r"),
    "title": lambda f: "Survey of y, x and others\n\n" + f.to_csv(index=False),
    "padded title": lambda f: "Survey,,,,\r\n,,,,\r\n\r\n" + f.to_csv(index=False, lineterminator="\r\n"),
    "sep line": lambda f: "sep=;\n" + f.to_csv(index=False, sep=";"),
    "blank rows": lambda f: f.to_csv(index=False).replace("a\n", "a\n\n,,,,\n  \n"),
    "spaces": lambda f: f.to_csv(index=False).replace(",", " , "),
    "notes below": lambda f: f.to_csv(index=False) + "\nSource: Office, 2020\n* Provisional,,,,\n",
    "total": lambda f: f.to_csv(index=False) + f"Total,,,{f.w.sum()},\n",
    "line break in the header": lambda f: f.rename(columns={"stratum": "Sampling\nstratum"}).to_csv(index=False),
    "units": lambda f: f.to_csv(index=False).replace("\n", '\nscore,"in\nkg",,persons,\n', 1),
    "separator after each row": lambda f: f.to_csv(index=False).replace("\n", ",\n").replace(",\n", "\n", 1),
    "separator after the header": lambda f: f.to_csv(index=False).replace("\n", ",\n", 1),
    "write.table": lambda f: f.to_csv(sep=" ", na_rep="NA", index_label=False, quoting=2),
    "all quoted": lambda f: f.to_csv(index=False, quoting=1),
    "line break in a note": lambda f: f.assign(stratum='two\nlines, "quoted"').to_csv(index=False),
    **{
        f"missing as {na}": lambda f, na=na: f.to_csv(index=False, na_rep=na)
        for na in ("NA", ".", "#N/A", "NULL", ".a")
    },
}


@pytest.mark.parametrize("form", SAVED)
def test_same_result_as_the_clean_file(frame, fit_text, form, assert_same_fit):
    assert_same_fit(fit_text(SAVED[form](frame)), smaf.ologit(FORMULA, frame).fit())


def test_whole_numbers_that_turn_into_decimals(frame, fit_text, assert_same_fit):
    cells = frame.assign(x=pd.Series([*range(3900), *np.linspace(0.1, 0.9, 100)], dtype=object))
    assert_same_fit(fit_text(cells.to_csv()), smaf.ologit(FORMULA, cells.astype({"x": float})).fit())


@pytest.mark.parametrize(
    ("column", "value"), [("x", "#DIV/0!"), ("x", "1,5"), ("x", "12 kg"), ("y", "Total"), ("g", "West")]
)
def test_one_odd_cell_is_named_with_its_row(frame, fit_text, column, value):
    frame = frame.astype({column: object})
    frame.loc[3900, column] = value
    with pytest.raises(ValueError, match=f"column '{column}'.*'{value}' in row 3900 of"):
        fit_text(frame.to_csv())


@pytest.mark.parametrize("spelling", ["{:.1f}%", "{:.0f} kg", "({:.0f})", "id-{}", "R$ {:.0f}", "CHF {:.0f}"])
def test_dressed_numbers_never_become_a_factor(frame, fit_text, spelling):
    with pytest.raises(ValueError, match="The column 'x'"):
        fit_text(frame.assign(x=(1000 * frame.x).map(spelling.format)).to_csv())


def test_declared_labels_may_turn_into_text_late(frame, fit_text, assert_same_fit):
    frame = frame.assign(w=frame.w.astype(str), y=frame.y.map({0: "None", 1: "1", 2: "2", 3: "3+"}))
    frame.loc[3980:, "w"] = "many"
    levels = ["None", "1", "2", "3+"]
    exact = smaf.ologit(FORMULA, frame, levels=levels).fit()
    assert_same_fit(fit_text(frame.to_csv(), levels=levels), exact)


def test_files_that_cannot_be_read_say_why(frame, fit_text):
    text = frame.to_csv(index=False)
    for changed, encoding, message in [
        ("", "utf-8", "It is empty"),
        (text.partition("\n")[2], "utf-8", "no header line"),
        (text.partition("\n")[0] + "\n", "utf-8", "No rows"),
        (text.replace("x", "xx", 1), "utf-8", "Did you mean 'xx'"),
        (text.replace("stratum", "x", 1), "utf-8", "more than one column called 'x'"),
        (text + "1,2.5,3,north,1,a\n", "utf-8", "line 4002 has 6 fields"),
    ]:
        with pytest.raises(ValueError, match=message):
            fit_text(changed, encoding=encoding)


def test_a_header_in_another_case_is_read_unless_that_is_ambiguous(twelve, tmp_path):
    path = tmp_path / "a.csv"
    twelve.rename(columns=str.upper).to_csv(path, index=False)
    fit, exact = (smaf.ologit("y ~ x", data, freq_weights="w").fit() for data in (path, twelve))
    pd.testing.assert_series_equal(fit.params, exact.params)
    own = smaf.ologit("y ~ x", path, eval_env={"x": -twelve.x.to_numpy()}).fit()
    assert own.params["x"] < 0
    twelve.assign(AGE=twelve.x, Age=twelve.b).to_csv(path, index=False)
    with pytest.raises(ValueError, match="'age'"):
        smaf.ologit("y ~ age", path)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-8-sig"])
def test_encodings(frame, fit_text, encoding, assert_same_fit):
    frame = frame.replace({"early": "très tôt, 5 €"})
    assert_same_fit(fit_text(frame.to_csv(), encoding=encoding), smaf.ologit(FORMULA, frame).fit())


@pytest.mark.parametrize("rows", [[100], [100, 900], [100, 101], [3990]])
@pytest.mark.parametrize(("closing", "separator"), [('"b', ","), ('b"', ","), ('b"', ", ")])
def test_a_stray_quote_is_named_with_its_line(frame, fit_text, rows, closing, separator):
    lines = frame.to_csv(index=False).replace(",", separator).splitlines()
    for row, cell in zip(rows, ['"a', closing], strict=False):
        lines[row] = lines[row][:-1] + cell
    with pytest.raises(ValueError, match=f"line {rows[0] + 1} opens a quote"):
        fit_text("\n".join(lines))


@pytest.fixture
def incomes(frame):
    return frame.dropna().assign(income=lambda f: np.random.default_rng(0).integers(50, 300, len(f)) * 10)


@pytest.mark.parametrize(
    ("thousands", "form", "options"),
    [(".", "{:,}", {"sep": ";", "decimal": ","}), (",", "{:,}", {}), (",", "${:,.2f}", {}), (" ", "{:,}", {})],
)
def test_thousands_marks(incomes, fit_text, thousands, form, options, assert_same_fit):
    text = incomes.assign(income=[form.format(x).replace(",", thousands) for x in incomes.income]).to_csv(**options)
    assert_same_fit(fit_text(text, "y ~ x + income"), smaf.ologit("y ~ x + income", incomes).fit())


@pytest.mark.parametrize("separator", ";,\t")
def test_an_ambiguous_mark_must_be_stated(incomes, tmp_path, separator, assert_same_fit):
    path = tmp_path / "a.csv"
    incomes[["y"]].assign(income=[f"{x:,}".replace(",", ".") for x in incomes.income]).to_csv(path, sep=separator)
    with pytest.raises(ValueError, match="'income' .* ambiguous.*decimal="):
        smaf.ologit("y ~ income", path)
    assert_same_fit(*(smaf.ologit("y ~ income", data).fit() for data in (sma.DataFile(path, decimal=","), incomes)))


def test_a_zip_of_several_files(frame, tmp_path, assert_same_fit):
    with zipfile.ZipFile(path := tmp_path / "a.zip", "w") as archive:
        archive.writestr("old.csv", frame[::2].to_csv())
        archive.writestr("new.csv", frame.to_csv())
    with pytest.raises(ValueError, match="'old.csv', 'new.csv'.*sheet="):
        smaf.ologit(FORMULA, path)
    assert_same_fit(*(smaf.ologit(FORMULA, data).fit() for data in (sma.DataFile(path, sheet="new.csv"), frame)))


def test_a_cluster_named_only_in_fit_may_differ_in_case(frame, tmp_path, assert_same_fit):
    frame.rename(columns=str.upper).to_csv(tmp_path / "a.csv", index=False)
    options = {"cov_type": "cluster", "cov_kwds": {"groups": "stratum"}}
    ours = smaf.ologit(FORMULA, tmp_path / "a.csv").fit(**options)
    assert_same_fit(ours, smaf.ologit(FORMULA, frame).fit(**options))
    ours.save(tmp_path / "a.sma")
    assert_same_fit(sma.load(tmp_path / "a.sma").model.fit(**options), ours)


LABELS = {
    "cp1250": ["muž|žena|Středočeský|Plzeň", "Łódź|Opole", "Białystok|Opole", "Śląsk|Opole", "férfi|nő|Győr"],
    "cp1254": ["Kadın|Erkek", "İzmir|Eskişehir|Ankara"],  # noqa: RUF001
    "cp1251": ["мужской|женский"],
    "cp1253": ["Άνδρας|Γυναίκα"],
    "cp932": ["男性|女性|東京都"],
    "gbk": ["男|女|农村"],
    "mac_roman": ["männlich|Köln|Süd|Thüringen"],
    "cp1252": ["Sì|No", "Tromsø|Oslo", "Très bien|Sèvres", "Under £5,000|£5,000 or more", "Suðurland|Reykjavík"],
    "utf-16-le": ["north|south"],
}


@pytest.mark.parametrize(("encoding", "labels"), [(name, one) for name, some in LABELS.items() for one in some])
def test_labels_keep_their_letters_in_any_code_page(frame, fit_text, encoding, labels):
    frame = frame.assign(g=np.resize(labels.split("|"), len(frame)))
    names = fit_text(frame.to_csv(sep=";"), "y ~ g", encoding).slopes.index
    assert list(names) == [f"g[T.{label}]" for label in sorted(labels.split("|"))[1:]]


@pytest.mark.parametrize(
    ("labels", "encoding"),
    [(["Süd".encode("cp850"), "Cataluña Sí Très".encode("cp850")], "cp850"), (["Süd".encode(), b"K\xf6ln"], "utf-8")],
)
def test_letters_in_doubt_are_refused_only_where_they_are_used(frame, fit_text, labels, encoding):
    text = frame.assign(g=np.resize([label.decode("latin-1") for label in labels], len(frame))).to_csv()
    with pytest.raises(ValueError, match=f"column 'g'.* in '{encoding}'.*encoding="):
        fit_text(text, encoding="latin-1")
    assert fit_text(text, "y ~ x", "latin-1").llf == pytest.approx(smaf.ologit("y ~ x", frame).fit().llf)


def test_western_signs_beside_letters_are_read(frame, fit_text):
    labels = ["\u00a3k", "m\u00b3 a day", "m\u00b3/h", "1\u00bex", "Z\u00fcrich\u00b9"]
    assert len(fit_text(frame.assign(g=np.resize(labels, len(frame))).to_csv(), "y ~ g", "cp1252").slopes) == 4


def test_a_listed_missing_value_matches_however_the_number_is_written(frame, tmp_path, assert_same_fit):
    frame.fillna({"x": -99}).to_csv(path := tmp_path / "a.csv")
    assert_same_fit(*(smaf.ologit(FORMULA, data).fit() for data in (sma.DataFile(path, na_values=[-99]), frame)))


def test_labels_that_would_merge_are_refused(frame, fit_text):
    text = frame.assign(y=frame.y.map({0: "1.1", 1: "1.10", 2: "1.2", 3: "2"}), g="1.23457E+19").to_csv()
    with pytest.raises(ValueError, match=r"'1\.10'.*C\(y\)"):
        fit_text(text, "y ~ x")
    assert len(fit_text(text, "C(y) ~ x", levels=["1.1", "1.10", "1.2", "2"]).params) == 4
    with pytest.raises(ValueError, match="'g'.*rounded"):
        fit_text(text, "w ~ C(g)")
