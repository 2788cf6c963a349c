import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from statsmodels_agg._threads import ordered_map, thread_count


def blas_threads():
    return max(library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas")


@pytest.fixture(autouse=True)
def three_threads(monkeypatch):
    monkeypatch.setenv("STATSMODELS_AGG_THREADS", "3")


def test_results_keep_their_order_and_pools_do_not_nest():
    assert list(ordered_map(lambda i: (i, thread_count()), range(20))) == [(i, 1) for i in range(20)]


def test_an_error_stops_the_remaining_work():
    started = []
    with pytest.raises(ZeroDivisionError):
        list(ordered_map(lambda i: started.append(i) or 1 / i, range(1000)))
    assert len(started) < 10


def test_blas_is_restored_when_pools_end_out_of_order():
    with threadpool_limits(2, "blas"):
        before = blas_threads()
        first, second = (ordered_map(abs, range(9)) for _ in range(2))
        next(first), next(second)
        first.close()
        second.close()
        assert blas_threads() == before


@pytest.mark.parametrize("setting", ["0", "-1", "many"])
def test_a_bad_setting_is_named(setting, monkeypatch):
    monkeypatch.setenv("STATSMODELS_AGG_THREADS", setting)
    with pytest.raises(ValueError, match="STATSMODELS_AGG_THREADS"):
        thread_count()
