"""Operators. Each turns its arguments into one job, and returns a small result for XCom."""
