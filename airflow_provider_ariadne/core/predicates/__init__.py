"""Binds Spark SQL text to the expression tree."""
