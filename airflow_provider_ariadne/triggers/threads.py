"""Runs blocking calls off the triggerer's event loop."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from asgiref.sync import sync_to_async

T = TypeVar("T")

# A separate pool, so that a hanging store can't use up the threads of other providers' triggers.
_THREADS = ThreadPoolExecutor(32, "ariadne-trigger")


async def in_thread(work: Callable[..., T], *arguments: object) -> T:
    """Run a function in a thread, like `asyncio.to_thread`, but let it call Airflow's SDK.

    Before Airflow 3.2.2, all triggers share one socket to the supervisor, and the triggerer dies if a reply is read out
    of order. asgiref runs the SDK's requests on the triggerer's loop, and the shield lets a cancelled call finish.
    """
    return await asyncio.shield(sync_to_async(work, thread_sensitive=False, executor=_THREADS)(*arguments))
