"""Stand-ins for the input side of retired frameworks. They translate arguments, and the one engine does the work."""
