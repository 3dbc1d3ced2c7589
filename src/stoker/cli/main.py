"""Dispatches to a subcommand, and turns its errors into a line of text and an exit status."""

import os
import sys
import threading
import traceback
import warnings
from typing import Any

from cyclopts import App, CycloptsError, Parameter

from stoker import __version__
from stoker.cli import bench, cache, check, convert, index, info, mean, preview, run
from stoker.core.errors import StokerError, printable
from stoker.workflow import Workflow

app = App(
    name="stoker",
    help="Inspect, check, convert and time datasets, and run workflows.",
    version=__version__,
    default_parameter=Parameter(negative=()),
    result_action="return_value",
)
for command in (
    info.info,
    preview.preview,
    check.check,
    mean.mean,
    bench.bench,
    convert.convert,
    index.index,
    cache.cache,
):
    app.command(command)
app.command(run.app)


def main() -> None:
    """Exits with 1 for a fault in the data or the arguments' values, and 2 for wrong usage."""
    warnings.showwarning = _show_warning
    if any(word.startswith("--cluster") for word in sys.argv):
        sys.stdout = _WithoutRay(sys.stdout)
    try:
        status = app(exit_on_error=False)
        sys.stdout.flush()
    except CycloptsError:
        status = 2
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the flush at exit fails again
        status = 141
    except (StokerError, OSError) as error:
        if _is_from_users_code(error):
            traceback.print_exc()
        print("error:", "\n".join(map(printable, str(error).splitlines())), file=sys.stderr)
        status = 1
    except KeyboardInterrupt:
        status = 130
    sys.exit(status if isinstance(status, int) else 0)


class _WithoutRay:
    """Ray's threads print their news to standard output, which is for results."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(sys.stderr if threading.current_thread().name.startswith("ray_") else self._stream, name)


def _is_from_users_code(error: BaseException) -> bool:
    """Whether it came up through a workflow's own file, whose line the user will want to see."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    return any(
        isinstance(frame.f_locals.get("self"), Workflow) and "stoker." not in frame.f_globals["__name__"]
        for frame in frames
    )


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    print("warning:", printable(str(message)), file=sys.stderr)
