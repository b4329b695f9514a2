"""Retries work that a concurrent change has invalidated."""

import random
import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def retrying(work: Callable[[], T], on: type[Exception] | tuple[type[Exception], ...], attempts: int) -> T:
    """Call `work` up to `attempts` times while it raises one of the errors in `on`."""
    for failures in range(attempts - 1):
        try:
            return work()
        except on:
            # Jitter separates racing writers. The low cap keeps new writers from starving one that has lost often.
            time.sleep(random.uniform(0, 0.02 * min(failures, 5)))
    return work()
