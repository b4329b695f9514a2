"""Reads the newest snapshot of an Iceberg table, through pyiceberg."""
