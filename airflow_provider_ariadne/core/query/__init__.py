"""Runs a query: bind it to the listed dataset, then probe, plan and execute."""
