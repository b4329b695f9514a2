"""Makes the planner take a route whenever that can answer, whatever it costs."""

import io
from contextlib import contextmanager, redirect_stdout

from airflow_provider_ariadne.core.keys import frames
from airflow_provider_ariadne.core.query import covered
from airflow_provider_ariadne.core.query.executor import preferred_route


@contextmanager
def preferring(route):
    token = preferred_route.set(route)
    try:
        yield
    finally:
        preferred_route.reset(token)


def look_up_on_executors(monkeypatch):
    """Makes executors look up a DataFrame's keys, however small it and the dataset are."""
    monkeypatch.setattr(covered, "LEAST_BYTES_FOR_EXECUTORS", 0)
    monkeypatch.setattr(frames.FrameKeys, "are_surely_few", lambda *_: False)


def has_join(frame):
    with redirect_stdout(io.StringIO()) as plan:
        frame.explain()
    return "Join" in plan.getvalue()
