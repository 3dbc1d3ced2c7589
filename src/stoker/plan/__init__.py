"""What is to be done to a batch, worked out without I/O: requests, draws, the table of plans, and targets."""
