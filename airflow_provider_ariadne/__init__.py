"""Airflow provider that indexes which lake file holds which key."""

__version__ = "0.2.1"
