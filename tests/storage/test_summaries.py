"""Summaries of every kind add, save and load."""

import datetime
import json
import os
import zipfile
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import statsmodels_agg as sma
import statsmodels_agg.formula as smaf
from statsmodels_agg.io.archive import read_archive, write_archive
from tests.storage.fixtures import make

EDGES = {"x": np.linspace(0, 4, 9)}
BUILDERS = {
    "histogram": lambda formula, data, **options: sma.histogram(formula, data, bins=EDGES, **options),
    "margins": lambda formula, data, **options: sma.marginal_histograms(formula, data, bins=EDGES, **options),
    "cells": sma.aggregate,
}
every_kind = pytest.mark.parametrize("build", BUILDERS.values(), ids=list(BUILDERS))


@pytest.fixture
def frame():
    rng, n = np.random.default_rng(2), 3000
    frame = pd.DataFrame({"x": rng.uniform(0.1, 4, n), "g": rng.choice(list("abc"), n), "w": rng.uniform(1, 2, n)})
    return frame.assign(y=np.digitize(rng.logistic(0.5 * frame.x + (frame.g == "b")), [0.5, 2]))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "summary.sma"


def rewrite(path, change, compression=zipfile.ZIP_STORED):
    """Edit a file's document, leaving its checksums valid."""
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    members["summary.json"] = change(members["summary.json"].decode())
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, data in members.items():
            archive.writestr(name, data)


def gap(fit, other):
    assert list(fit.params.index) == list(other.params.index)
    return ((fit.params - other.params) / other.bse).abs().max()


@pytest.mark.parametrize("kind", ["histogram", "marginal_histograms", "moment_cells"])
def test_files_of_version_1_still_give_the_fit_to_their_rows(kind):
    folder = Path(make.__file__).parent / "version1"
    exact = json.loads((folder / "exact.json").read_text())
    fit = smaf.ologit(make.FORMULA, sma.load(folder / f"{kind}.sma")).fit()
    assert fit.nobs == 2400 and list(fit.params.index) == list(exact["params"])
    assert ((fit.params - pd.Series(exact["params"])) / pd.Series(exact["bse"])).abs().max() < 0.5
    pd.testing.assert_frame_equal(fit.predict(make.NEW), pd.DataFrame(exact["new"]), atol=0.01)


@every_kind
def test_a_loaded_summary_gives_the_same_fit(frame, path, build):
    formula = "y ~ x + C(g, Sum)"
    summary = build(formula, frame)
    summary.save(path)
    loaded = sma.load(path)
    assert type(loaded) is type(summary) and repr(loaded) == repr(summary) and "3,000 observations" in repr(loaded)
    fit, again = (smaf.ologit(formula, data).fit() for data in (summary, loaded))
    pd.testing.assert_frame_equal(again.cov_params(), fit.cov_params())
    pd.testing.assert_frame_equal(again.predict(frame), fit.predict(frame))
    first = path.read_bytes()
    loaded.save(path)
    assert path.read_bytes() == first


@pytest.mark.parametrize(
    "right",
    ["standardize(np.log(x))", "bs(x, df=4)", "te(cr(x, df=3), cc(w, df=3), constraints='center')", "pd.cut(x, cuts)"],
)
def test_learnt_transforms_predict_after_loading(frame, path, right):
    cuts = [0, 1, 2.5, 4]  # noqa: F841
    summary = sma.aggregate(f"y ~ {right}", frame)
    summary.save(path)
    fit, again = smaf.ologit(f"y ~ {right}", summary).fit(), smaf.ologit(f"y ~ {right}", sma.load(path)).fit()
    pd.testing.assert_frame_equal(again.predict(frame[:5]), fit.predict(frame[:5]))


def test_the_callers_names_are_checked_on_loading(frame, path):
    formula = "y ~ I(x > limit)"
    sma.aggregate(formula, frame, eval_env={"limit": 2}).save(path)
    with pytest.raises(sma.UnsupportedError, match="built with limit = 2, not 3"):
        smaf.ologit(formula, sma.load(path), eval_env={"limit": 3})
    fit = smaf.ologit(formula, sma.load(path), eval_env={}).fit()
    with pytest.raises(sma.UnsupportedError, match="'limit'"):
        fit.predict(frame)


def test_levels_of_any_common_type_survive(path):
    levels = [
        *(2**70, -0.5, np.inf, "é\n$", True, b"\xff", (1, "a"), Decimal("1.10"), {"$": 1, 2: None}),
        *(pd.Interval(0.5, np.inf), pd.Period("2020Q3"), pd.Timestamp("2020-01-02 03:04", tz="UTC")),
        *(datetime.date(2020, 1, 2), datetime.time(3, 4), pd.Timedelta(days=2)),
    ]
    write_archive(path, {"levels": levels})
    with open(path, "rb") as file:
        assert [(type(x), x) for x in read_archive(file)["levels"]] == [(type(x), x) for x in levels]


@every_kind
def test_nothing_in_a_file_is_run(frame, path, tmp_path, build):
    build("y ~ x + C(g)", frame).save(path)
    code = f"open({(tmp_path / 'ran').as_posix()!r}, 'w')"
    rewrite(path, lambda text: text.replace("C(g)", code))
    loaded = sma.load(path)
    assert code in repr(loaded + loaded) and len(loaded.to_frame())
    with pytest.raises(sma.UnsupportedError, match="does not hold"):
        smaf.ologit("y ~ x + C(g)", loaded)
    assert not (tmp_path / "ran").exists()


def test_any_damage_is_reported_or_harmless(frame, path):
    sma.histogram("y ~ x", frame, bins=3).save(path)
    sound, expected = path.read_bytes(), sma.load(path).to_frame()
    for position in range(0, len(sound), 7):
        path.write_bytes(sound[:position])
        with pytest.raises(ValueError, match="is damaged"):
            sma.load(path)
        path.write_bytes(sound[:position] + bytes([sound[position] ^ 0x41]) + sound[position + 1 :])
        try:
            assert sma.load(path).to_frame().equals(expected)
        except ValueError as error:
            assert "is damaged" in str(error)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 1', '"version": 2', "newer version"),
        ('"<f8"', '"|O"', "damaged.*type"),
        ('"<f8", [', '"<f8", [1000000000000, ', "damaged"),
        ('"kind": "histogram"', '"kind": "os.system"', "damaged.*kind"),
        ('"nobs": 3000', '"nobs": -3000', "damaged.*totals"),
    ],
)
def test_edited_files_are_refused(frame, path, old, new, message):
    sma.histogram("y ~ x", frame, bins=3).save(path)
    rewrite(path, lambda text: text.replace(old, new))
    with pytest.raises(ValueError, match=message):
        sma.load(path)


def test_a_compressed_file_is_not_unpacked(frame, path):
    sma.histogram("y ~ x", frame, bins=3).save(path)
    rewrite(path, lambda text: text + " " * 10**6, zipfile.ZIP_DEFLATED)
    with pytest.raises(ValueError, match="compressed"):
        sma.load(path)


def test_a_failed_save_keeps_the_earlier_file(frame, path, monkeypatch):
    def disk_full(_):
        raise OSError("No space left on device")

    path.write_bytes(b"earlier")
    monkeypatch.setattr(os, "fsync", disk_full)
    with pytest.raises(OSError, match="No space"):
        sma.histogram("y ~ x", frame, bins=3).save(path)
    assert path.read_bytes() == b"earlier" and list(path.parent.iterdir()) == [path]


@every_kind
def test_parts_add_up_to_the_whole(frame, path, build):
    formula = "y ~ x + g"
    build(formula, frame[:1000]).save(path)
    added = sum([sma.load(path), build(formula, frame[1000:2000]), build(formula, frame[2000:])])
    fit, whole = (smaf.ologit(formula, data).fit() for data in (added, build(formula, frame)))
    assert fit.nobs == 3000 and gap(fit, whole) < 0.05


@every_kind
@pytest.mark.parametrize("column", ["y", "g"])
def test_parts_with_other_levels_add_rightly_or_are_refused(frame, build, column):
    formula, frame = "y ~ x + g", frame.sort_values(column)
    try:
        added = build(formula, frame[1500:]) + build(formula, frame[:1500])
    except sma.UnsupportedError as error:
        assert f"no rows where '{column}' is" in str(error)
    else:
        assert gap(smaf.ologit(formula, added).fit(), smaf.ologit(formula, build(formula, frame)).fit()) < 0.1


def test_incompatible_summaries_are_refused(frame):
    a, b = frame[:1500], frame[1500:]
    named = frame.assign(y=frame.y.map(dict(enumerate("pqr"))))
    for left, right, message in [
        (sma.aggregate("y ~ x", a), sma.aggregate("y ~ x + g", b), "their formulas"),
        (sma.aggregate("y ~ x", a), sma.histogram("y ~ x", b, bins=3), "one is a MomentCells"),
        (sma.aggregate("y ~ x", a), sma.aggregate("y ~ x", b, sampling_weights="w"), "sampling weights"),
        (sma.aggregate("y ~ x", a), sma.aggregate("y ~ x", b, offset="w"), "offsets"),
        (sma.aggregate("y ~ x", a), sma.aggregate("y ~ x", b.assign(x=b.g)), "another type"),
        (*(sma.aggregate("y ~ center(x)", part) for part in (a, b)), "does not mean the same"),
        (*(sma.aggregate("y ~ I(x > k)", a, eval_env={"k": k}) for k in (1, 2)), "does not mean the same"),
        (*(sma.aggregate("y ~ x", named, levels=list(order)) for order in ("pqr", "rqp")), "the levels of 'y'"),
    ]:
        with pytest.raises(sma.UnsupportedError, match=message):
            left + right
    with pytest.raises(TypeError):
        sma.aggregate("y ~ x", a) + 1
