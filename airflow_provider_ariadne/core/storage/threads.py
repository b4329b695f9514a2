"""Thread pool helpers for parallel reads and requests."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from airflow_provider_ariadne.core.storage.urls import is_local

T = TypeVar("T")
R = TypeVar("R")

CORES = min(os.cpu_count() or 1, 8)
_REQUESTS_IN_FLIGHT = 16


def workers(near: str) -> int:
    """Return the number of threads to use for files in the same store as the URL `near`."""
    return CORES if is_local(near) else _REQUESTS_IN_FLIGHT


def streamed(work: Callable[[T], R], items: Sequence[T], threads: int) -> Iterator[R]:
    """Map `work` over the items in threads, yielding results in order with a bounded read-ahead."""
    if len(items) < 2 or threads < 2:
        yield from map(work, items)
        return
    pool = ThreadPoolExecutor(threads)
    try:
        started: deque[Future[R]] = deque()
        for item in items:
            started.append(pool.submit(work, item))
            if len(started) > 2 * threads:
                yield started.popleft().result()
        while started:
            yield started.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def in_parallel(work: Callable[[T], R], items: Iterable[T], threads: int) -> list[R]:
    """Map `work` over the items in threads. They share a queue, as a future per item would slow small reads."""
    todo = list(items)
    waiting = enumerate(todo)
    results: dict[int, R] = {}

    def drain() -> None:
        try:
            for place, item in waiting:
                results[place] = work(item)
        finally:
            # After an error, this stops the other threads.
            todo.clear()

    helpers = min(threads, len(todo)) - 1
    with ThreadPoolExecutor(max(helpers, 1)) as pool:
        started = [pool.submit(drain) for _ in range(helpers)]
        drain()
    for each in started:
        each.result()
    return [results[place] for place in range(len(results))]


def requests_in_parallel(request: Callable[[T], R], items: Iterable[T], near: str) -> list[R]:
    """Map an I/O request over the items: in threads if the URL `near` is remote, and serially if it is local."""
    return [request(item) for item in items] if is_local(near) else in_parallel(request, items, _REQUESTS_IN_FLIGHT)
