from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from uuid import UUID

import msgspec
import numpy as np
import pendulum
import pytest

from airflow_provider_ariadne.core import Bloom, Temporal
from airflow_provider_ariadne.core.errors import InvalidArgumentError
from airflow_provider_ariadne.core.jobs import runner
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
    job = CreateJob(
        "t",
        schema=parse_schema("a ARRAY<INT>, b DATE"),
        columns=[Bloom("a", 0.5), Temporal("a", "b")],
        sources=[],
        exclude=[],
    )
    assert Job.from_json(job.to_json()) == job


def test_what_json_lacks_comes_through():
    assert repr(crossed([float("nan"), "\udc80", pendulum.date(2024, 2, 29)])) == repr(
        [float("nan"), "\udc80", date(2024, 2, 29)]
    )


def test_an_argument_of_the_wrong_type_is_named():
    with pytest.raises(InvalidArgumentError, match=r"Expected `str`, got `int`.*sources\[0\]"):
        Job.from_json(CreateJob("t", sources=[7]).to_json())


def test_every_jobs_result_can_be_decoded_from_a_driver():
    for job in runner._HANDLERS:
        assert isinstance(msgspec.inspect.type_info(job.result_type()), msgspec.inspect.DataclassType)


def test_a_value_that_looks_like_a_tag_calls_nothing():
    with pytest.raises(InvalidArgumentError, match="can't have a field"):
        crossed({"$ariadne": ["jobs.wire:dumps", {"value": 1}]})


def test_anything_else_is_refused():
    with pytest.raises(InvalidArgumentError, match="Can't pass"):
        crossed(object())
