"""Parses Spark SQL into tokens and a syntax tree, keeping each part's position in the text."""
