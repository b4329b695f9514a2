"""The kinds that store something other than each key with its addresses."""
