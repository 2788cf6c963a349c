"""One table gives one model, whatever holds it."""

import multiprocessing
import struct
import zipfile

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pyreadstat
import pytest

import statsmodels_agg as sma
import statsmodels_agg.formula as smaf
from statsmodels_agg.design.request import Request
from statsmodels_agg.io import source
from statsmodels_agg.kinds.scan.extract import Extract

CLUSTERED = {"cov_type": "cluster", "cov_kwds": {"groups": "id"}}


def awkward(seed, n=1200):
    """Labels that look like numbers, ids that no float can hold, and gaps in every kind of column."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "x": rng.normal(size=n),
            "k": rng.choice([2.0, 10.0, 33.0], n),
            "code": rng.choice(["1.1", "1.10", "01", "1"], n),
            "g": rng.choice(["None", "Süd", 'a, "b"', "$25,000 to $34,999", "1+1"], n),
            "id": (2**62 + rng.integers(30, size=n))
            if seed % 2
            else [f"{10**19 + int(i)}" for i in rng.integers(30, size=n)],
        }
    )
    frame["y"] = np.digitize(rng.logistic(frame.x), [-1, 1])
    return frame.assign(**{name: frame[name].mask(rng.random(n) < 0.02) for name in ("x", "k", "code", "g")})


def sources(frame, folder):
    table = pa.Table.from_pandas(frame.astype({"k": "Int64"})).replace_schema_metadata()
    coded = table.set_column(3, "g", table["g"].dictionary_encode())
    yield from (frame.convert_dtypes(), table, coded.to_pandas(types_mapper=pd.ArrowDtype), pl.from_arrow(table))
    yield pl.from_arrow(table).with_columns(pl.col("g").cast(pl.Categorical)).lazy()
    yield from (dd.from_pandas(frame, npartitions=3), [frame[:500], coded[500:]])
    # These formats have no long integers.
    texts = frame.astype({"id": str}).fillna({"code": "", "g": ""})
    for name, write in {
        "a.parquet": lambda path: pq.write_table(coded, path, row_group_size=500),
        "a.feather": lambda path: pa.feather.write_feather(coded.combine_chunks(), path),
        "a.csv": frame.to_csv,
        "a.csv.zip": frame.to_csv,
        "b.csv": lambda path: frame.to_csv(path, sep=";", decimal=",", encoding="cp1252"),
        "a.xlsx": texts.to_excel,
        "a.dta": lambda path: texts.to_stata(path, version=118),
        "a.sav": lambda path: pyreadstat.write_sav(texts, str(path)),
        "a.xpt": lambda path: pyreadstat.write_xport(texts, str(path)),
    }.items():
        write(folder / name)
        yield folder / name
    pq.write_to_dataset(table, folder / "hive", partition_cols=["code"])
    yield folder / "hive"


@pytest.mark.parametrize("seed", [0, 1])
def test_one_table_gives_one_fit(seed, tmp_path, either_path, assert_same_fit):
    frame, formula = awkward(seed), "y ~ x + C(k) + C(code) + g"
    exact = smaf.ologit(formula, frame.assign(id=pd.factorize(frame.id)[0])).fit(**CLUSTERED)
    for data in sources(frame, tmp_path):
        assert_same_fit(smaf.ologit(formula, data).fit(**CLUSTERED), exact)


def test_declared_levels_keep_their_order(survey, tmp_path, either_path, assert_same_fit):
    frame = survey[["x"]].assign(
        y=pd.Categorical.from_codes(survey.y, ["none", "some", "more", "all"], ordered=True),
        g=pd.Categorical(survey.g, ["west", "early", "south", "north"]),
        w=survey.w.astype("category"),
    )
    frame.to_parquet(tmp_path / "a.parquet", row_group_size=1000)
    frame.to_feather(tmp_path / "a.feather")
    table, exact = pa.Table.from_pandas(frame), smaf.ologit("y ~ x + g + w", frame).fit()
    parts = [frame[:2000].assign(g=lambda f: f.g.cat.remove_unused_categories()), frame[2000:]]
    for data in (*tmp_path.iterdir(), table, table.to_pandas(types_mapper=pd.ArrowDtype).assign(w=frame.w), parts):
        assert_same_fit(smaf.ologit("y ~ x + g + w", data).fit(), exact)


def test_a_lazy_frame_may_change_its_order_but_not_its_rows(survey, either_path, assert_same_fit):
    frame = survey[["y", "u"]].assign(id=survey.psu)
    lazy = pl.from_pandas(frame).lazy()
    assert_same_fit(*(smaf.ologit("y ~ u", data).fit(**CLUSTERED) for data in (lazy.unique(), frame)))
    drawn = lazy.map_batches(lambda rows: rows.sample(1000), projection_pushdown=False)
    with pytest.raises(sma.UnsupportedError, match="collect"):
        smaf.ologit("y ~ u", drawn).fit(**CLUSTERED)


def test_stata_labels(survey, tmp_path, either_path, assert_same_fit):
    frame = survey[["y", "w"]].assign(age=survey.psu + 60)
    frame.to_stata(
        path := tmp_path / "a.dta",
        value_labels={"age": {99: "refused"}, "w": {0: "no", 1: "yes", 2: "?", 3: "?", 8: "skip", 9: "skip"}},
    )
    assert list(smaf.ologit("y ~ age + w", path).fit().params.index[:4]) == [
        "w[T.yes]",
        "w[T.? (2)]",
        "w[T.? (3)]",
        "age",
    ]
    assert_same_fit(*(smaf.ologit("y ~ w", data).fit() for data in (sma.DataFile(path, value_labels=False), frame)))
    assert_same_fit(*(smaf.ologit("y ~ age", data, freq_weights="w").fit() for data in (path, frame)))


def test_the_missing_values_of_spss(survey, tmp_path, assert_same_fit):
    frame, path = survey[["y", "psu"]], str(tmp_path / "a.sav")
    pyreadstat.write_sav(frame, path, missing_ranges={"psu": [7]}, variable_value_labels={"psu": {7: "refused"}})
    assert_same_fit(*(smaf.ologit("y ~ psu", data).fit() for data in (path, frame.replace({"psu": {7: np.nan}}))))


def test_a_printed_table_in_a_workbook(tmp_path):
    labels = ["Under $25,000", "$25,000 to $34,999", "$35,000 or more"]
    counts = [1200, 300, 500, 700, "(D)", 900]
    rows = [["Table 1. Health by income"], [], ["Income", "Good\nhealth", "n"], ["Total", None, 3603]]
    rows += [[None if i % 2 else labels[i // 2], i % 2, count] for i, count in enumerate(counts)]
    rows += [[], ["(D)", "Withheld to avoid disclosure"], ["Source: the office"]]
    with pd.ExcelWriter(path := tmp_path / "a.xlsx", engine="openpyxl") as book:
        for sheet in ("2020", "2021"):
            pd.DataFrame([dict(enumerate(row)) for row in rows]).to_excel(
                book, sheet_name=sheet, header=False, index=False
            )
            for top in (5, 7, 9):
                book.sheets[sheet].merge_cells(f"A{top}:A{top + 1}")
    formula = 'Q("Good health") ~ income + n'
    with pytest.raises(ValueError, match="'2020', '2021'.*sheet="):
        smaf.ologit(formula, path)

    frame = Extract.open(sma.DataFile(path, sheet="2021"), Request(formula)).load()
    assert frame.income.tolist() == np.repeat(labels, 2).tolist()
    np.testing.assert_array_equal(frame.n.astype(float), [1200, 300, 500, 700, np.nan, 900])


def test_a_delta_table_is_refused(survey, tmp_path):
    (tmp_path / "_delta_log").mkdir()
    survey.to_parquet(tmp_path / "a.parquet")
    for path in (tmp_path, tmp_path / "*.parquet"):
        with pytest.raises(sma.UnsupportedError, match="superseded"):
            smaf.ologit("y ~ x", path)


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_forked_workers_share_a_spooled_file(survey, tmp_path, chunked, monkeypatch):
    monkeypatch.setattr(source, "_SPOOL_MEMORY", 0)
    survey.to_csv(tmp_path / "a.csv")
    model = smaf.ologit("y ~ x", tmp_path / "a.csv")
    llf = model.fit().llf

    def check():
        assert all(model.fit().llf == llf for _ in range(3))

    workers = [multiprocessing.get_context("fork").Process(target=check) for _ in range(3)]
    for step in ("start", "join"):
        for worker in workers:
            getattr(worker, step)()
    assert [worker.exitcode for worker in workers] == [0, 0, 0]


def test_a_saved_fit_keeps_the_instructions_for_its_file(survey, tmp_path, chunked):
    survey.to_csv(tmp_path / "a.csv", na_rep="?")
    fit = smaf.ologit("y ~ x", sma.DataFile(tmp_path / "a.csv", na_values="?")).fit()
    fit.save(tmp_path / "fit")
    pd.testing.assert_frame_equal(sma.load(tmp_path / "fit").predict(), fit.predict())


@pytest.mark.parametrize("ending", ["zsav", "por"])
def test_compressed_and_portable_spss_files(ending, survey, tmp_path, assert_same_fit):
    frame, path = survey[["y", "x", "g"]].rename(columns=str.upper), str(tmp_path / f"a.{ending}")
    if ending == "por":
        pyreadstat.write_por(frame, path)
    else:
        pyreadstat.write_sav(frame, path, compress=True)
    assert_same_fit(smaf.ologit("Y ~ X + G", path).fit(), smaf.ologit("Y ~ X + G", frame).fit())


def test_listed_missing_values_are_never_ignored(survey, tmp_path, assert_same_fit):
    frame = survey[["y", "psu"]]
    frame.to_stata(tmp_path / "a.dta", value_labels={"psu": {7: "refused"}})
    ours = smaf.ologit("y ~ psu", sma.DataFile(tmp_path / "a.dta", na_values=["refused", 8])).fit()
    assert_same_fit(ours, smaf.ologit("y ~ psu", frame.replace({"psu": {7: np.nan, 8: np.nan}})).fit())
    frame.to_parquet(tmp_path / "a.parquet")
    with pytest.raises(sma.UnsupportedError, match="na_values"):
        smaf.ologit("y ~ psu", sma.DataFile(tmp_path / "a.parquet", na_values=[8]))


def test_long_ids_stay_exact_in_polars_and_in_conditions(survey, tmp_path, assert_same_fit):
    frame = survey[["y", "x"]].assign(id=survey.psu)
    frame.assign(id=[10**19 + int(i) for i in frame.id]).to_csv(path := tmp_path / "a.csv", index=False)
    exact = smaf.ologit("y ~ x", frame, subset="id != 3").fit(**CLUSTERED)
    for data in (path, pl.read_csv(path, schema_overrides={"id": pl.Int128})):
        assert_same_fit(smaf.ologit("y ~ x", data, subset=f"id != {10**19 + 3}").fit(**CLUSTERED), exact)


@pytest.fixture
def counts():
    cells = np.random.default_rng(0).integers(600, 1500, (6, 2))
    return pd.DataFrame(cells, columns=["no", "yes"]).assign(sex=["Men"] * 3 + ["Women"] * 3, age=[1, 2, 3] * 2)


@pytest.mark.parametrize("mark", ",.")
@pytest.mark.parametrize("ending", ["csv", "xlsx"])
def test_a_mark_among_whole_counts_stands_before_thousands(counts, tmp_path, mark, ending, assert_same_fit):
    printed = counts.assign(**{name: [f"{n:,}".replace(",", mark) for n in counts[name]] for name in ("no", "yes")})
    (printed.to_csv if ending == "csv" else printed.to_excel)(path := tmp_path / f"a.{ending}")
    assert_same_fit(*(smaf.ologit("counts(no, yes) ~ age", data).fit() for data in (path, counts)))
    with pytest.raises(ValueError, match="thousands"):
        smaf.ologit(
            "counts(no, yes) ~ age", counts.assign(no=counts.no.where(counts.no < 1000, counts.no / 1000), yes=900)
        )


@pytest.mark.parametrize("labels", [["Both sexes"] * 3, ["Everybody"] * 3, ["All young", "All grown", "All old"]])
def test_subtotals_are_found_in_a_column_that_the_formula_lacks(counts, tmp_path, labels, assert_same_fit):
    table = pd.concat([counts, counts.groupby("age", as_index=False).sum().assign(sex=labels)])
    table.to_csv(path := tmp_path / "a.csv", index=False)
    with pytest.raises(ValueError, match="'sex'.*count twice") as error:
        smaf.ologit("counts(no, yes) ~ age", path)
    ours = smaf.ologit("counts(no, yes) ~ age", path, subset=str(error.value).split('"')[1]).fit()
    assert_same_fit(ours, smaf.ologit("counts(no, yes) ~ age", counts).fit())
    with pytest.raises(ValueError, match="count twice"):
        smaf.mnlogit("variable ~ age", table.melt(["sex", "age"]), freq_weights="value")
    with pytest.raises(ValueError, match="'Total' is the sum"):
        smaf.ologit("counts(no, yes, Total) ~ age", counts.assign(Total=counts.no + counts.yes))


def ods_parts(rows):
    def cell(value):
        if isinstance(value, str):
            return f'<table:table-cell office:value-type="string"><text:p>{value}</text:p></table:table-cell>'
        return f'<table:table-cell office:value-type="float" office:value="{value!r}"/>'

    body = "".join(f"<table:table-row>{''.join(map(cell, row))}</table:table-row>" for row in rows)
    return {
        "mimetype": "application/vnd.oasis.opendocument.spreadsheet",
        "META-INF/manifest.xml": "<manifest:manifest/>",
        "content.xml": f'<office:spreadsheet><table:table table:name="a">{body}</table:table></office:spreadsheet>',
    }


def xlsb_parts(rows):
    def record(kind, data=b""):
        return bytes([kind] if kind < 128 else [kind & 127 | 128, kind >> 7]) + bytes([len(data)]) + data

    def text(value):
        return struct.pack("<I", len(value)) + value.encode("utf-16-le")

    sheet = record(148, struct.pack("<4I", 0, len(rows) - 1, 0, len(rows[-1]) - 1)) + record(145)
    for i, row in enumerate(rows):
        sheet += record(0, struct.pack("<I13x", i))
        for j, value in enumerate(row):
            kind, data = (6, text(value)) if isinstance(value, str) else (5, struct.pack("<d", value))
            sheet += record(kind, struct.pack("<I4x", j) + data)
    link = '<Relationships><Relationship Id="r" Type="{}" Target="{}"/></Relationships>'.format
    kinds = "http://schemas.openxmlformats.org/officeDocument/2006/relationships/"
    return {
        "_rels/.rels": link(kinds + "officeDocument", "xl/workbook.bin"),
        "xl/_rels/workbook.bin.rels": link(kinds + "worksheet", "worksheets/a.bin"),
        "xl/workbook.bin": record(156, bytes(8) + text("r") + text("a")) + record(144) + record(157),
        "xl/worksheets/a.bin": sheet + record(146) + record(130),
    }


@pytest.mark.parametrize(("ending", "parts"), [("ods", ods_parts), ("xlsb", xlsb_parts)])
def test_open_document_and_binary_workbooks(ending, parts, survey, tmp_path, assert_same_fit):
    frame = survey[["y", "x", "g"]].dropna()
    with zipfile.ZipFile(path := tmp_path / f"a.{ending}", "w") as archive:
        for name, data in parts([["A survey"], list(frame), *frame.to_numpy().tolist()]).items():
            archive.writestr(name, data)
    assert_same_fit(*(smaf.ologit("y ~ x + g", data).fit() for data in (path, frame)))
