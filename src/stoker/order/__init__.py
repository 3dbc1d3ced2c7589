"""Which sample each position of each epoch holds, and which rank makes it."""
