"""What `stoker run` sets for the loaders and Arrays of its process. Without it, all stays at these defaults."""

from collections.abc import Callable
from typing import Any

seed = 0  # of a loader that is given none
force_numpy = False
cores = float("inf")  # that a cluster has granted
on_new_loader: Callable[[Any], object] | None = None
