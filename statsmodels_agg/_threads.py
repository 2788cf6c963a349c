"""Threads for kernels that release the GIL.

Work is cut into pieces whose size never depends on the number of threads, and results are combined in order, so the
thread count changes no digit. No pool outlives a call, so forking stays safe.
"""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import cache, reduce
from operator import add
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")

_SETTING = "STATSMODELS_AGG_THREADS"
_PREFIX = "statsmodels_agg"
#: Passes over rows are bound by memory bandwidth well before this many threads.
_DEFAULT_LIMIT = 16


def thread_count(limit: int = _DEFAULT_LIMIT) -> int:
    """Return the user's setting, or else the cores up to `limit`; one inside a worker, so that pools never nest."""
    if threading.current_thread().name.startswith(_PREFIX):
        return 1
    setting = os.environ.get(_SETTING)
    if not setting:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        return min(cores, limit)
    if not setting.isdigit() or int(setting) < 1:
        raise ValueError(f"{_SETTING} must be a positive whole number, not {setting!r}.")
    return int(setting)


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


_blas_lock = threading.RLock()
_blas_limits: list[Any] = []


@contextmanager
def serial_blas() -> Iterator[None]:
    """Hold BLAS to one thread: its own threads, which spin between calls, would fight ours for the cores.

    Uses may overlap and end in any order; the last to end restores the setting.
    """
    with _blas_lock:
        _blas_limits.append(None if _blas_limits else _blas().limit(limits=1))
    try:
        yield
    finally:
        with _blas_lock:
            if (limit := _blas_limits.pop()) is not None:
                limit.restore_original_limits()


class _Shared(threading.local):
    #: By their number of threads; None outside `shared_threads`.
    pools: dict[int, ThreadPoolExecutor] | None = None


_shared = _Shared()


@contextmanager
def _pools() -> Iterator[dict[int, ThreadPoolExecutor]]:
    """Yield the pools that are being shared, or a place for new ones, which end with the block."""
    if _shared.pools is not None:
        yield _shared.pools
        return
    pools: dict[int, ThreadPoolExecutor] = {}
    interrupted = False
    try:
        yield pools
    except KeyboardInterrupt:
        interrupted = True
        raise
    finally:
        for pool in pools.values():
            pool.shutdown(wait=not interrupted, cancel_futures=True)


@contextmanager
def shared_threads() -> Iterator[None]:
    """Let the passes in this block use the same threads, since starting them takes as long as a short pass."""
    outer = _shared.pools
    with _pools() as _shared.pools:
        try:
            yield
        finally:
            _shared.pools = outer


def ordered_map(
    function: Callable[[Item], Result], items: Iterable[Item], *, limit: int = _DEFAULT_LIMIT
) -> Iterator[Result]:
    """Yield `function(item)` in order, with a bounded number of items in flight. `limit` is `thread_count`'s."""
    threads = 1 if isinstance(items, Sequence) and len(items) < 2 else thread_count(limit)
    if threads == 1:
        yield from map(function, items)
        return
    pending: deque[Future[Result]] = deque()
    with _pools() as pools, serial_blas():
        pool = pools.setdefault(threads, ThreadPoolExecutor(threads, _PREFIX))
        try:
            for item in items:
                pending.append(pool.submit(function, item))
                if len(pending) > 2 * threads:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        except (Exception, GeneratorExit):
            wait([future for future in pending if not future.cancel()])
            raise


def ordered_sum(function: Callable[[Item], Result], items: Iterable[Item]) -> Result:
    """Add up `function(item)` over at least one item."""
    return reduce(add, ordered_map(function, items))


def interruptibly(call: Callable[[], Result]) -> Result:
    """Run a long call that releases the GIL in a thread, so that Ctrl-C need not wait for its end."""
    pool = ThreadPoolExecutor(1, _PREFIX)
    try:
        return pool.submit(call).result()
    finally:
        pool.shutdown(wait=False)


def slices(length: int, size: int) -> list[slice]:
    """Cut a range into equal pieces of at most `size`; an empty range gives one empty piece."""
    count = max(1, -(-length // size))
    return [slice(length * i // count, length * (i + 1) // count) for i in range(count)]
