"""`stoker.open`, and the list of formats that it knows."""

import inspect
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from stoker.core.arguments import one_of
from stoker.core.errors import ConfigError, FormatError, printable
from stoker.sources import folder, lists
from stoker.sources.names import starts_like_image


class Format(NamedTuple):
    recognises: Callable[[Path], bool]
    opens: Callable[..., Any]  # its keyword arguments are the format's options


# The first that recognises a path takes it.
FORMATS = {
    "folder": Format(Path.is_dir, folder.open_folder),
    "list": Format(lists.is_text, lists.open_list),
}
_ALIASES = {"csv": "list"}


def open(path: str | os.PathLike[str], *, format: str | None = None, **options: Any) -> Any:  # noqa: A001, A002
    """Opens a dataset where it lies, and returns a `Source`. Nothing is written beside it.

    Args:
        path: A folder of class folders, a flat folder of images, or a list or CSV file.
        format: "folder" or "list". By default the content decides.
        **options: For every format: `color` ("rgb", "bgr" or "gray"), `orient` (apply EXIF orientations), and
            `classes` (names, in the order of their labels). For lists also `root`, `label` and `encoding`.
    """
    if not isinstance(path, str | os.PathLike):
        raise ConfigError(
            f"stoker.open takes a path, not {type(path).__name__}. A list of samples can go straight to Loader."
        )
    place = Path(os.path.expanduser(path)).absolute()
    try:
        os.stat(place)
        name = _recognise(place) if format is None else one_of("format", _ALIASES.get(format, format), FORMATS)
        opens = FORMATS[name].opens
        known = list(inspect.signature(opens).parameters)[1:]
        if unknown := [option for option in options if option not in known]:
            raise ConfigError(f"A {name} has no option {unknown[0]!r}. Its options are {', '.join(known)}.")
        return opens(place, **options)
    except OSError as error:
        raise FormatError(printable(f"{os.fsdecode(error.filename or place)}: {error.strerror}.")) from error


def _recognise(path: Path) -> str:
    if starts_like_image(path):
        raise FormatError(printable(f"{path} is one image, not a dataset. Open its folder, or use stoker.decode."))
    for name, candidate in FORMATS.items():
        if candidate.recognises(path):
            return name
    raise FormatError(printable(f"{path} is in none of the formats that stoker reads: {', '.join(FORMATS)}."))
