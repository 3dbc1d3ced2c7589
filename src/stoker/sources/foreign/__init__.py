"""Reads the datasets of other libraries in their place."""
