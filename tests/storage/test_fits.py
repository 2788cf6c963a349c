"""Saving fits: every kind comes back whole, by every reader, and by default no code from the file runs."""

import copy
import enum
import io
import json
import lzma
import os
import pickle
import re
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import patsy
import pytest
from numpy.testing import assert_allclose
from statsmodels.iolib import smpickle

import statsmodels_agg as sma
import statsmodels_agg.formula as smaf
from statsmodels_agg.design.trust import is_harmless
from statsmodels_agg.io import saved
from tests.storage.fixtures.make_fits import cases, figures, rows, write_rows

pytestmark = pytest.mark.filterwarnings("ignore::statsmodels_agg.ModelWarning")

CASES, ROWS = cases(), rows()
CALLS = []


def file_of(results, **options):
    file = io.BytesIO()
    results.save(file, **options)
    return io.BytesIO(file.getvalue())


def assert_same(found, expected, keys=None):
    assert found.keys() >= expected.keys()
    for key in keys or expected:
        if key in ("names", "summary"):
            assert found[key] == expected[key]
        else:
            assert_allclose(found[key], expected[key], rtol=1e-6, atol=1e-8, err_msg=key)


@pytest.mark.parametrize("name", [name for name in CASES if name != "bayes"])
def test_every_kind_comes_back_whole(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_rows()
    original = CASES[name]()
    pickled = pickle.dumps(original)
    assert set(re.findall(rb"statsmodels_agg[.\w]*", pickled)) == {b"statsmodels_agg"}
    assert b'"pickle"' not in pickled
    loaded = pickle.loads(pickled) if name in ("model", "summary") else sma.load(file_of(original))
    assert type(loaded) is type(original) is type(copy.deepcopy(loaded)) is type(copy.deepcopy(original))
    assert_same(figures(name, loaded), figures(name, original))


@pytest.mark.parametrize(
    "path", sorted((Path(__file__).parent / "fixtures" / "fits1").glob("*.pickle.xz")), ids=lambda path: path.name
)
def test_files_of_version_1_still_open(path):
    name = path.name.partition(".")[0]
    expected = json.loads(lzma.decompress((path.parent / "expected.json.xz").read_bytes()))[name]
    found = figures(name, sma.load(io.BytesIO(lzma.decompress(path.read_bytes()))))
    assert_same(found, expected, expected.keys() & {"names", "params", "covariance", "llf", "predicted", "fitted"})


def test_every_reader_opens_it(tmp_path):
    fit, path = CASES["transforms"](), tmp_path / "fit.sma"
    fit.use_t, fit.label = True, "first try"
    fit.save(path)
    copies = [read(path) for read in (sma.load, sma.load_pickle, smpickle.load_pickle, type(fit).load, pd.read_pickle)]
    for twin in (*copies, copy.copy(fit), copy.deepcopy(fit), pickle.loads(pickle.dumps(fit))):
        assert (str(twin.summary()), twin.label) == (str(fit.summary()), "first try")
        pd.testing.assert_frame_equal(twin.predict(ROWS), fit.predict())
    copy.copy(fit).remove_data()
    assert len(fit.predict()) == fit.nobs


def test_joblib(tmp_path):
    joblib = pytest.importorskip("joblib")
    fit = CASES["ologit"]()
    joblib.dump({"fit": fit, "model": fit.model, "array": np.ones(3)}, tmp_path / "fits")
    for read in (joblib.load, sma.load_pickle):
        found = read(tmp_path / "fits")
        assert_allclose(found["model"].fit().params, found["fit"].params)


def test_a_failed_save_leaves_the_earlier_file(tmp_path, monkeypatch):
    def full(_):
        raise OSError("No space left on device")

    path = tmp_path / "fit"
    CASES["ologit"]().save(path)
    before = path.read_bytes()
    monkeypatch.setattr(os, "fsync", full)
    for fit in (CASES["mnlogit"](), CASES["lasso"]()):
        with pytest.raises(OSError, match="No space"):
            fit.save(path)
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (before, [path])


@pytest.mark.parametrize("formula", ["y ~ x + bs(z, df=4)", "y ~ binned(band) + bs(z, df=4)"])
def test_only_what_the_model_used_is_saved(formula):
    frame = rows(500).assign(other="private")
    names = {"df": frame, "z": "private", "unused": "private"}
    fit = smaf.ologit(formula, frame, subset="year > 2000", eval_env=names).fit(
        cov_type="cluster", cov_kwds={"groups": frame["site"]}
    )
    assert b"private" not in file_of(fit).getvalue()
    assert_allclose(sma.load(file_of(fit)).get_margeff().margeff_se, fit.get_margeff().margeff_se, rtol=1e-6)
    assert frame["z"].to_numpy()[frame["year"] > 2000][:4].tobytes() not in file_of(fit, remove_data=True).getvalue()


def own(x):
    CALLS.append(x)
    return np.sqrt(x)


class Shift:
    def memorize_chunk(self, x):
        self.least = x.min()

    def memorize_finish(self):
        pass

    def transform(self, x):
        return x - self.least


@pytest.mark.parametrize("term", ["own(x)", "shift(x)", "x.apply(np.sqrt)", "special.expit(x)"])
def test_the_users_code_runs_only_on_request(term):
    from scipy import special

    names = {"own": own, "shift": patsy.stateful_transform(Shift), "special": special, "np": np}
    fit = smaf.ologit(f"y ~ {term} + g", ROWS, eval_env=names).fit()
    file, statistic = file_of(fit).getvalue(), fit.test_proportional_odds("score").statistic
    CALLS.clear()
    loaded = sma.load(io.BytesIO(file))
    for wary in (loaded, copy.deepcopy(loaded), pickle.loads(pickle.dumps(loaded))):
        assert str(wary.summary()) == str(fit.summary())
        assert wary.test_proportional_odds("score").statistic == pytest.approx(statistic)
        with pytest.raises(sma.UnsupportedError, match="allow_pickle=True"):
            wary.predict(ROWS)
    assert not CALLS
    for source in (io.BytesIO(file), file_of(loaded)):
        assert_allclose(sma.load(source, allow_pickle=True).predict(ROWS), fit.predict())


def test_a_function_that_cannot_be_pickled_stops_only_new_predictions():
    fit = smaf.ologit("y ~ f(x)", ROWS, eval_env={"f": lambda x: x**2}).fit()
    with pytest.warns(sma.ModelWarning, match="cannot be pickled"):
        loaded = sma.load_pickle(file_of(fit))
    assert_allclose(loaded.predict(), fit.predict())
    with pytest.raises(sma.UnsupportedError, match="'f' could not be pickled"):
        loaded.predict(ROWS)


def rewritten(file, change):
    """Return a saved fit with its document edited."""
    archive = io.BytesIO()
    with zipfile.ZipFile(file) as old, zipfile.ZipFile(archive, "w") as new:
        for name in old.namelist():
            new.writestr(name, change(old.read(name).decode()) if name == "fit.json" else old.read(name))
    return io.BytesIO(saved.OPENING + archive.tell().to_bytes(8, "little") + archive.getvalue() + saved.CLOSING)


def test_the_call_that_rebuilds_the_data_is_checked_too(capsys):
    fit = smaf.ologit("y ~ binned(band) + z", rows(500), subset="year > 2000").fit()
    loaded = sma.load(rewritten(file_of(fit), lambda text: text.replace("year > 2000", "year > len([print(1)])")))
    with pytest.raises(ValueError, match="allow_pickle=True"):
        loaded.get_margeff()
    assert not capsys.readouterr().out


@pytest.mark.parametrize(
    ("code", "harmless"),
    [
        *((code, True) for code in ("np.log(x + k)", "log(x)", "C(x, Treatment(2))", "Q('x')", "x.isin([1, 2])")),
        *((code, False) for code in ("x.__class__", "np.load('a')", "x.to_csv('a')", "open('a')", "C(x, print)")),
        *((code, False) for code in ("Q('__builtins__')", "x.map(Q)", "x.map(lambda v: v)", "np.log.at", "x(1)")),
    ],
)
def test_which_expressions_are_harmless(code, harmless):
    assert is_harmless(code, {"np": np, "log": np.log, "k": 2}, ["x"]) == harmless


def test_the_papers_constructor_does_not_run_a_loaded_summarys_formula(tmp_path):
    sma.histogram("y ~ x + own(w)", rows(2400), bins=8, eval_env={"own": own}).save(tmp_path / "summary")
    CALLS.clear()
    with pytest.raises(sma.UnsupportedError, match="comes from a file"):
        sma.SymbolicOvR(sma.load(tmp_path / "summary")).fit().predict(ROWS)
    assert not CALLS


def test_damage_and_newer_versions_are_named():
    file = file_of(CASES["ologit"]())
    with pytest.raises(ValueError, match="damaged"):
        sma.load(io.BytesIO(file.getvalue()[:-50]))
    with pytest.raises(sma.UnsupportedError, match="newer version"):
        sma.load(rewritten(file, lambda text: text.replace('"version": 1', '"version": 99')))


def test_a_changed_file_stops_only_what_needs_its_rows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_rows()
    fit = CASES["streamed"]()
    file, expected = file_of(fit), fit.predict(ROWS, offset=0)
    os.utime("rows.csv")
    loaded = sma.load(file)
    assert_allclose(loaded.predict(ROWS, offset=0), expected)
    with pytest.raises(sma.UnsupportedError, match="has changed"):
        loaded.get_margeff()


class Region(enum.Enum):
    NORTH, SOUTH = "n", "s"


COLUMNS = {
    "Int64": lambda k: pd.array(np.where(np.arange(k.size) % 9, k, None), "Int64"),
    "boolean": lambda k: pd.array(k > 0, "boolean"),
    "arrow": lambda k: pd.Series(k).astype("int64[pyarrow]").array,
    "arrow text": lambda k: pd.Series(k.astype(str)).astype("string[pyarrow]").array,
    "string": lambda k: pd.array(np.array(["a", None, "c"])[k], "string"),
    "object": lambda k: np.array([1, "b", (2, 3)], object)[k],
    "dates": lambda k: pd.to_datetime(k, unit="D"),
    "zoned": lambda k: pd.to_datetime(k, unit="D", utc=True).tz_convert("Europe/Paris"),
    "periods": lambda k: pd.to_datetime(k, unit="D").to_period("D"),
    "intervals": lambda k: pd.arrays.IntervalArray.from_arrays(k, k + 1),
    "float16": lambda k: k.astype(np.float16),
    "enum": lambda k: pd.Categorical.from_codes(k % 2, list(Region)),
}


@pytest.mark.parametrize("kind", COLUMNS)
def test_columns_of_every_type(kind):
    pytest.importorskip("pyarrow")
    frame = ROWS.assign(v=COLUMNS[kind](ROWS["site"].to_numpy() % 3)).set_index(["g", "year"])
    fit = smaf.ologit("y ~ x + C(v)", frame).fit()
    loaded = sma.load(file_of(fit), allow_pickle=kind == "enum")
    pd.testing.assert_frame_equal(loaded.predict(), fit.predict())
    pd.testing.assert_frame_equal(loaded.predict(frame), fit.predict(frame))


def test_printed_brackets_keep_their_reading():
    frame = rows(500)
    labels = ["under 10", "10-14", "15-19", "20-24", "25-34", "35+"]
    frame["printed"] = pd.cut(10 * frame["x"], [0, 10, 15, 20, 25, 35, 200], labels=labels, right=False).astype(str)
    fit = smaf.ologit("y ~ binned(printed) + z", frame).fit()
    loaded, few = sma.load(file_of(fit)), frame[frame["printed"] == "15-19"]
    assert_allclose(loaded.predict(few), fit.predict().loc[few.index])
    assert_allclose(loaded.get_margeff().margeff_se, fit.get_margeff().margeff_se, rtol=1e-6)
