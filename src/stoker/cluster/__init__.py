"""Calls functions on a Ray cluster's nodes. It knows nothing of what they do."""
