"""Video files to frames, by way of PyAV: exactly those of a sequential decode."""
