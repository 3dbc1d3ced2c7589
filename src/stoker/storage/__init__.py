"""Reads bytes, from local files and from URLs. It knows nothing of formats."""
