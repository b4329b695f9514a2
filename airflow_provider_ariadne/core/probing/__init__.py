"""The probe step: asks the column indexes and the partition folders which rows can pass a predicate."""
