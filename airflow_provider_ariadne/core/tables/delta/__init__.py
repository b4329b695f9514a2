"""Reads the current snapshot of a Delta table."""
