"""Passes over a whole dataset: checks, statistics, timing and conversion."""
