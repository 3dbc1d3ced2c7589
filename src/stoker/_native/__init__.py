"""The compiled core: kernels, file reads, and the threads that run them. `_core.pyi` describes it."""

from stoker._native._core import *  # noqa: F403
