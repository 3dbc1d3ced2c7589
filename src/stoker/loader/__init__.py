"""The engine: it makes a schedule's steps ahead, in threads, processes or a cluster, and delivers them in order."""
