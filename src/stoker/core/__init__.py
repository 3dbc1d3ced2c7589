"""What every other package shares: the batch, errors, argument checks, and the calls of the platform."""
