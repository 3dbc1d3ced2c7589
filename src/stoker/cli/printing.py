"""Output for terminals. Results go to standard output and progress to standard error; names from data stay text."""

import contextlib
import json
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from stoker.core.errors import SampleError, printable


@contextlib.contextmanager
def progress_bar(what: str, total: int) -> Iterator[Callable[[int], None]]:
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=Console(stderr=True), refresh_per_second=4) as progress:
        task = progress.add_task(what, total=total)
        yield lambda count: progress.advance(task, count)


def show_rows(rows: Sequence[tuple[str, object]]) -> None:
    width = max(len(name) for name, _ in rows)
    for name, value in rows:
        print(printable(f"{name:<{width}}  {value}"))


def show_json(value: Any) -> None:
    print(json.dumps(value, indent=2))


def show_errors(errors: Sequence[SampleError]) -> None:
    for error in errors:
        print(f"bad: {error}")


def some_of(items: Sequence[object], most: int = 10) -> str:
    return ", ".join(map(str, items[:most])) + (f", and {len(items) - most:,} more" if len(items) > most else "")


def byte_size(count: float) -> str:
    for unit in ("bytes", "kB", "MB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:,.1f} GB"
