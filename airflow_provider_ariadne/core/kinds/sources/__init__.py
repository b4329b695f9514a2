"""The kinds whose keys are not simply the values of a stored column."""
