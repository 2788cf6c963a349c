import threading
import time

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from statsmodels_agg._threads import ordered_map, shared_threads, thread_count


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


def test_shared_threads_serve_every_pass_and_then_end():
    def worker(_):
        time.sleep(0.002)
        return threading.current_thread()

    with shared_threads():
        first = set(ordered_map(worker, range(9)))
        with shared_threads(), pytest.raises(ZeroDivisionError):
            list(ordered_map(lambda i: 1 / i, range(9)))
        workers = first | set(ordered_map(worker, range(9)))
    assert len(workers) <= 3
    assert not any(thread.is_alive() for thread in workers)
    assert not workers & set(ordered_map(worker, range(9)))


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
