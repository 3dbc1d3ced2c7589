"""The engine: it makes the steps of a schedule ahead, in threads, processes or a cluster, and delivers them in order."""
