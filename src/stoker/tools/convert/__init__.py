"""Writes a source in another format."""
