"""Lets other engines query an index: Polars, and DuckDB through it."""
