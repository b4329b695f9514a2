"""Groups a stream of items into batches of bounded size."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")


def batched(
    items: Iterable[T],
    bytes_of: Callable[[T], int],
    most_bytes: int,
    count_of: Callable[[T], int] = lambda _: 1,
    most_count: float = math.inf,
) -> Iterator[list[T]]:
    """Yield lists of consecutive items. Each ends with the item that takes it to either limit."""
    batch, size, count = [], 0, 0
    for item in items:
        batch.append(item)
        size, count = size + bytes_of(item), count + count_of(item)
        if size >= most_bytes or count >= most_count:
            yield batch
            batch, size, count = [], 0, 0
    if batch:
        yield batch
