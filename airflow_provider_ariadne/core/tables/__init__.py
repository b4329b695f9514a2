"""Reads the current snapshot of a Delta or Iceberg table from its log, with no JVM."""
