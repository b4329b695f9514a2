"""Included columns: whole rows stored in key order, so that a query needs no data file."""
