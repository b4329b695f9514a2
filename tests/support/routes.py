"""Makes the planner take a route whenever that can answer, whatever it costs."""

from contextlib import contextmanager

from airflow_provider_ariadne.core.query.executor import preferred_route


@contextmanager
def preferring(route):
    token = preferred_route.set(route)
    try:
        yield
    finally:
        preferred_route.reset(token)
