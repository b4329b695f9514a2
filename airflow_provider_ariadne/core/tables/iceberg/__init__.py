"""Reads the current snapshot of an Iceberg table, through pyiceberg."""
