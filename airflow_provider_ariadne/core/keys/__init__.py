"""Turns the keys that users give, as values, files or DataFrames, into keys of their columns' types."""
