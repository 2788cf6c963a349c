"""Dask frames, on a real cluster of separate processes."""

import os
import signal

import dask.dataframe as dd
import numpy as np
import pytest
from distributed import Client, LocalCluster

import statsmodels_agg as sma
import statsmodels_agg.formula as smaf
from benchmarks.designs import distance
from statsmodels_agg.design.request import Request
from statsmodels_agg.kinds.scan import open_scan

CLUSTERED = {"cov_type": "cluster", "cov_kwds": {"groups": "psu"}}


def test_without_a_cluster(survey, assert_same_fit):
    frame = dd.from_pandas(survey, npartitions=20)
    fits = (smaf.mnlogit("y ~ x + g", data[data.y > 0]).fit() for data in (frame, survey))
    assert_same_fit(*fits)
    with pytest.raises(sma.UnsupportedError, match="given by name"):
        smaf.ologit("y ~ x", frame, freq_weights=survey.w)


class TestCluster:
    @pytest.fixture(scope="class")
    @staticmethod
    def client():
        settings = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
        with LocalCluster(processes=True, **settings) as cluster, Client(cluster) as client:
            yield client

    def test_rows_are_reduced_on_the_workers(self, client, survey):
        scan = open_scan(dd.from_pandas(survey, npartitions=8), Request("y ~ x"))
        reports = scan.reduce(lambda chunk: [(os.getpid(), len(chunk))], "")
        assert {pid for pid, _ in reports} <= set(client.run(os.getpid).values())
        assert sum(size for _, size in reports) == 3998

    def test_fit_with_a_local_function(self, client, survey, assert_same_fit):
        names = {"root": lambda values: np.sqrt(values)}
        fits = (
            smaf.ologit("y ~ center(x) + root(u) + g", data, eval_env=names).fit(**CLUSTERED)
            for data in (dd.from_pandas(survey, npartitions=5), survey)
        )
        assert_same_fit(*fits)

    @pytest.mark.parametrize("build", [sma.aggregate, sma.histogram, sma.marginal_histograms])
    def test_builders(self, client, survey, build):
        formula, options = "y ~ x + np.log(u)", {} if build is sma.aggregate else {"bins": 8}
        summaries = [build(formula, data, **options) for data in (dd.from_pandas(survey, npartitions=3), survey)]
        assert distance(*(smaf.ologit(formula, summary).fit() for summary in summaries)) < 0.05

    def test_a_worker_killed_in_mid_pass(self, client, survey, tmp_path, assert_same_fit):
        armed, here = tmp_path / "armed", os.getpid()

        def fatal(partition):
            if os.getpid() != here and 2000 in partition.index and armed.exists():
                armed.unlink()
                os.kill(os.getpid(), getattr(signal, "SIGKILL", signal.SIGTERM))
            return partition

        model = smaf.ologit("y ~ x + g", dd.from_pandas(survey, npartitions=18).map_partitions(fatal))
        before = set(client.run(os.getpid).values())
        armed.touch()
        assert_same_fit(model.fit(**CLUSTERED), smaf.ologit("y ~ x + g", survey).fit(**CLUSTERED))
        assert not armed.exists() and before - set(client.run(os.getpid).values())
