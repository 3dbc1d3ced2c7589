"""Datasets as they lie on disk, a file for each format, and sources made of sources."""
