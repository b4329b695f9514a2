"""Estimates from a sample what an index would cost and save, before it is built."""
