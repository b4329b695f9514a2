"""Index kinds that differ from an exact index in what they store: hashes, bounds, or keys with times."""
