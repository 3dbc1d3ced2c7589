"""Hands arrays to torch and JAX, and to a GPU. A framework is imported only when it is asked for."""
