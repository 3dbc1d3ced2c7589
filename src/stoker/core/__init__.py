"""The values that every other package shares: samples, plans, geometry, batches, draws and errors."""
