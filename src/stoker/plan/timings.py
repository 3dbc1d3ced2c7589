"""What some work cost."""

from collections import defaultdict
from collections.abc import Callable
from time import perf_counter
from typing import Any, TypeVar

T = TypeVar("T")

# Accounts of time. The native core knows the first two; ops have theirs from FIRST_OP on.
DECODE, STORE, READ, PLAN, COLLATE, TARGETS, FIRST_OP = range(7)


class Timings:
    """For one thread at a time."""

    cache_hits = cache_misses = cache_added = by_pillow = 0
    _total = 0.0

    def __init__(self) -> None:
        self.seconds = defaultdict[int, float](float)

    def timed(self, account: int, function: Callable[..., T], *arguments: Any) -> T:
        """Charges a call's time, less what is charged to other accounts within it."""
        start = perf_counter() - self._total
        try:
            return function(*arguments)
        finally:
            spent = max(perf_counter() - self._total - start, 0.0)
            self.seconds[account] += spent
            self._total += spent

    def charge(self, seconds: list[float]) -> None:
        """By account."""
        own = self.seconds
        for account, spent in enumerate(seconds):
            if spent:
                own[account] += spent
        self._total += sum(seconds)

    def add(self, other: "Timings") -> None:
        own = self.seconds
        for account, spent in other.seconds.items():
            own[account] += spent
        self.cache_hits += other.cache_hits
        self.cache_misses += other.cache_misses
        self.cache_added += other.cache_added
        self.by_pillow += other.by_pillow
