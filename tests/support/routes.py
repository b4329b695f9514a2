"""Makes the planner take a route whenever that can answer, whatever it costs."""

import io
from contextlib import contextmanager, redirect_stdout

from airflow_provider_ariadne.core.query.executor import preferred_route


@contextmanager
def preferring(route):
    token = preferred_route.set(route)
    try:
        yield
    finally:
        preferred_route.reset(token)


def has_join(frame):
    with redirect_stdout(io.StringIO()) as plan:
        frame.explain()
    return "Join" in plan.getvalue()
