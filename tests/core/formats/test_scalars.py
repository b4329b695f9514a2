"""Scalar types keep the JSON form that indexes have stored."""

import pytest

from airflow_provider_ariadne.core.schema.model import kind, type_from_json, type_to_json
from airflow_provider_ariadne.core.schema.scalars import (
    DATES_AND_TIMES,
    LOCAL_TIMESTAMP,
    SMALL_LONG,
    AllNull,
    DecimalType,
    Parameterized,
)

STORED = {
    "long": "long",
    "interval day to second": "interval day to second",
    "decimal(10,2)": DecimalType(10, 2),
    "long(53)": SMALL_LONG,
    "timestamp(local)": LOCAL_TIMESTAMP,
    "timestamp_ntz(date)": DATES_AND_TIMES,
    "void(string)": AllNull("string"),
    "void(long(53))": AllNull(SMALL_LONG),
    "void(decimal(5,0))": AllNull(DecimalType(5)),
    "time(6)": Parameterized("time", "6"),
    "geography(OGC:CRS84, SPHERICAL)": Parameterized("geography", "OGC:CRS84, SPHERICAL"),
}


@pytest.mark.parametrize(("stored", "type_"), STORED.items())
def test_the_stored_form_round_trips(stored, type_):
    assert (type_from_json(stored), type_to_json(type_), kind(type_)) == (type_, stored, stored.partition("(")[0])
