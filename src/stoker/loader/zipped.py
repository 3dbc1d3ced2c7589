"""Keeps loaders in step that are resumed inside one `zip`.

If the first was saved at its last batch, `zip` ends without starting the others. An unbroken run would have left their
loops at that point, so they go on to their next epochs too.
"""

import weakref
from collections.abc import Callable, Generator
from typing import Any

_unstarted: weakref.WeakKeyDictionary[Any, Callable[[], None]] = weakref.WeakKeyDictionary()


def resumes(loop: Generator[Any, None, None], leave: Callable[[], None]) -> None:
    """`leave` must do nothing if any loop of that loader has started by then."""
    _unstarted[loop] = leave


def ended_empty() -> None:
    """Only a loop that is then dropped was in a `zip`: one that is held will be asked for its batches."""
    while _unstarted:
        loop, leave = _unstarted.popitem()
        weakref.finalize(loop, leave).atexit = False
