"""Serializable jobs and results, so that the same code runs in an Airflow task and under spark-submit."""
