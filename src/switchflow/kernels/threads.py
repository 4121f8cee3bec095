"""A thread pool for kernels.

Numba's own `parallel=True` is unsafe under fork or under several Python threads, so kernels are
serial, release the GIL, and share their rows out here.
"""

import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

_worker = threading.local()


def thread_count() -> int:
    """`OMP_NUM_THREADS` where it is set, else every core that the process may use."""
    asked = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    if asked.isdecimal() and int(asked) > 0:
        return int(asked)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def _pool(threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads, "switchflow", lambda: setattr(_worker, "in_pool", True))


if hasattr(os, "register_at_fork"):
    # A forked child has the pool but not its threads, and would wait for them forever.
    os.register_at_fork(after_in_child=_pool.cache_clear)


def in_threads(work: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """`work` on each item, on all threads. A call from inside `work` runs in place."""
    if len(items) < 2 or getattr(_worker, "in_pool", False) or (threads := thread_count()) == 1:
        return [work(item) for item in items]
    jobs = [_pool(threads).submit(work, item) for item in items]
    try:
        return [job.result() for job in jobs]
    finally:
        wait([job for job in jobs if not job.cancel()])


def for_each_chunk(work: Callable[[int, int], object], rows: int, chunk: int) -> None:
    """Call `work(start, stop)` on chunks of `rows`, which do not depend on the threads."""
    in_threads(lambda start: work(start, min(start + chunk, rows)), range(0, rows, chunk))
