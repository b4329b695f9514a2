"""A query's predicates and keys as one typed tree, and the visitors that read it."""
