"""The engine: it prefetches a schedule's steps on threads, and delivers them in order."""
