"""Stand-ins for the input side of other frameworks. They translate arguments, and the one engine does the work."""
