"""Turns Airflow connections into catalogs, storage credentials and Spark sessions."""
