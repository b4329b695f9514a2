"""Thread pool helpers for parallel reads and requests."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from functools import cache
from typing import Generic, TypeVar

from airflow_provider_ariadne.core.storage.urls import is_local

T = TypeVar("T")
R = TypeVar("R")

CORES = min(os.cpu_count() or 1, 8)
# Each file that is being read holds its buffers, so there are fewer of those than of small requests.
_FILES_IN_FLIGHT = 16
REQUESTS_IN_FLIGHT, _REQUESTS_IN_A_PROCESS = 64, 256


def workers(near: str) -> int:
    """Return the number of threads to use for files in the same store as the URL `near`."""
    return CORES if is_local(near) else _FILES_IN_FLIGHT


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


def one_behind(work: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Map `work` over the items in another thread, while this one makes the next item."""
    with ThreadPoolExecutor(1) as pool:
        running = None
        for item in items:
            if running:
                yield running.result()
            running = pool.submit(work, item)
        if running:
            yield running.result()


class Background(Generic[R]):
    """Work that starts in another thread. If no thread has taken it up, whoever needs its result does it.

    So work may wait for other work in a full pool, and never deadlock.
    """

    def __init__(self, work: Callable[[], R], pool: Executor | None = None) -> None:
        self._work, self._future = work, (pool or _request_pool(os.getpid())).submit(work)

    def result(self) -> R:
        return self._work() if self._future.cancel() else self._future.result()


@cache
def _request_pool(_process: int) -> Executor:
    """Return the threads that wait for requests. Each process has its own, as a fork leaves threads behind."""
    return ThreadPoolExecutor(_REQUESTS_IN_A_PROCESS, "ariadne-request")


def in_parallel(work: Callable[[T], R], items: Iterable[T], threads: int) -> list[R]:
    """Map `work` over the items in threads, which end with the call."""
    todo = list(items)
    if min(threads, len(todo)) < 2:
        return [work(item) for item in todo]
    with ThreadPoolExecutor(threads - 1) as pool:
        return _map_in_pool(work, todo, threads, pool)


def requests_in_parallel(request: Callable[[T], R], items: Iterable[T], near: str) -> list[R]:
    """Map an I/O request over the items: in threads if the URL `near` is remote, and serially if it is local."""
    return [request(item) for item in items] if is_local(near) else _map_in_pool(request, [*items], REQUESTS_IN_FLIGHT)


def _map_in_pool(work: Callable[[T], R], todo: list[T], threads: int, pool: Executor | None = None) -> list[R]:
    """Map with the calling thread and helpers. They share a queue, as a future per item would slow small reads."""
    waiting = enumerate(todo)
    results: dict[int, R] = {}
    errors: list[BaseException] = []

    def drain() -> None:
        try:
            for place, item in waiting:
                results[place] = work(item)
        except BaseException as error:
            errors.append(error)
            # This stops the other threads.
            todo.clear()

    helpers = [Background(drain, pool) for _ in range(min(threads, len(todo)) - 1)]
    drain()
    for each in helpers:
        each.result()
    if errors:
        raise errors[0]
    return [results[place] for place in range(len(results))]
