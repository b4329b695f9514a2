from tests.support_airflow import connect, indexes, no_spark, orders  # noqa: F401
