from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from uuid import UUID

import numpy as np
import pytest

from airflow_provider_ariadne.core import Bloom, Temporal
from airflow_provider_ariadne.core.errors import InvalidArgumentError
from airflow_provider_ariadne.core.jobs.job import CreateJob, Job, SqlJob
from airflow_provider_ariadne.core.schema.parse import parse_schema


def crossed(value):
    return Job.from_json(SqlJob("", [value]).to_json()).parameters[0]


def test_values_keep_their_types():
    values = [2**63 - 1, 0.1, "007", None, True, b"\0\xff", Decimal("1.10"), date(2024, 2, 29), timedelta(days=1)]
    values += [datetime(2024, 1, 1, 2, 3, 4, 5), datetime(2024, 1, 1, tzinfo=UTC), UUID(int=7)]
    assert [repr(value) for value in crossed(values)] == [repr(value) for value in values]


def test_collections_and_paths_become_lists_and_text():
    assert crossed([range(2), {3}, np.array([4]), np.int64(5), Path("/a b")]) == [[0, 1], [3], [4], 5, "/a b"]


def test_a_job_comes_back_equal():
    job = CreateJob("t", schema=parse_schema("a ARRAY<INT>, b DATE"), columns=[Bloom("a", 0.5), Temporal("a", "b")])
    assert Job.from_json(job.to_json()) == job


def test_a_value_that_looks_like_a_tag_calls_nothing():
    with pytest.raises(InvalidArgumentError, match="can't have a field"):
        crossed({"$ariadne": ["jobs.wire:dumps", {"value": 1}]})


def test_anything_else_is_refused():
    with pytest.raises(InvalidArgumentError, match="Can't pass"):
        crossed(object())
