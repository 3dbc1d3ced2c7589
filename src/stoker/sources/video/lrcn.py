"""LRCN's dataset layout: lists of videos, and for each video a list of its frames, with their labels."""

import os
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from stoker.core.errors import ConfigError, FormatError, printable
from stoker.sources.container import exists, is_folder
from stoker.sources.files import Files, grouped_names
from stoker.sources.list_labels import Labels, is_number
from stoker.sources.lists import is_text, listed_files
from stoker.sources.text import as_file_name, at_line, guess_encoding, numbered_lines
from stoker.sources.video.frame_lists import FrameLists, Places
from stoker.sources.video.readers import frame_names
from stoker.sources.video.videos import Videos
from stoker.storage.location import Location

_ALL_VIDEOS, _ALL_FRAMES = "video_list.txt", "all.txt"


def is_lrcn(path: Location) -> bool:
    root = _root_of(path)
    return root is not None and is_folder(root / "frames")


def open_lrcn(path: Location, *, split: str | None = None, root: Location | None = None, **options: Any) -> Videos:
    """`path` is the dataset's folder, with a `split` or for all videos; or it is one of the lists of videos."""
    if split is not None and not path.status.is_folder:
        raise ConfigError(printable(f"{path} is one list, so it has no split {split!r}."))
    root = root or _root_of(path) or (path if path.status.is_folder else path.parent)
    if path.status.is_folder:
        path = path / (_ALL_VIDEOS if split is None else f"{split}/{split}.txt")
    frames, names, labels = _Frames(root), [], Labels(path, None, False, False)
    for number, line in numbered_lines(path, guess_encoding(path) or "utf-8"):
        # A name may hold blanks and be a number itself, so the dataset must say where it ends.
        line = line.strip().replace("\\", "/")
        ends = [match.start() for match in re.finditer(r"\s+|$", line[:4096])]
        end = next((end for end in reversed(ends) if frames.add(as_file_name(line[:end]))), None)
        if end is None and line.startswith("#"):
            continue
        if end is None:
            raise at_line(
                path, number, f"{line!r:.200} names no video: {root / 'frames'} has no list or folder for it."
            )
        if not all(map(is_number, cells := line[end:].split())) and len(cells) > 1:
            raise at_line(path, number, f"it is unclear what the label {line[end:].strip()!r:.100} is.")
        labels.add(number, cells)
        names.append(as_file_name(line[:end]))
    if not names:
        raise FormatError(f"{path} lists no videos.")
    files = Files("list", root / "frames", grouped_names(names), *labels.finish(), "rgb", False)
    return Videos("lrcn", files, frames, **options)


class _Frames:
    """A video's own list gives its frames' order. Labels are that list's, or else those of all.txt."""

    def __init__(self, root: Location) -> None:
        self._root = root
        self._videos: dict[str, tuple[Sequence[Location], Any]] = {}
        self._all: Files | None = None
        self._rows: dict[str, int] = {}
        self._by_folder: FrameLists | None = None

    def __call__(self, name: str) -> tuple[Sequence[Location], Any]:
        return self._videos[name]

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_rows": {}}

    def add(self, name: str) -> bool:
        """Whether there is such a video."""
        if name not in self._videos and (found := self._from_list(name) or self._from_folder(name)):
            self._videos[name] = found
        return name in self._videos

    def _from_list(self, name: str) -> tuple[Sequence[Location], Any] | None:
        if not exists(path := self._root / f"frames/{name}.txt"):
            return None
        files = listed_files(path, self._root, None, None, None, None, "image", warns=False)
        for folder in ("frames", f"frames/{name}.h5", f"frames/{name}"):
            if not exists(files._location(0)) and exists(self._root / folder / files.key(0)):
                files = listed_files(path, self._root / folder, None, None, None, None, "image")
        if files.classes is not None:
            raise FormatError(f"{path}: a frame's labels must be numbers, not {files.classes[0]!r:.100}.")
        places = Places(files, range(len(files)))
        return places, self._labels_in_all(path, places) if files.labels is None else files.labels

    def _from_folder(self, name: str) -> tuple[Sequence[Location], Any] | None:
        for folder in (f"frames/{name}.h5", f"frames/{name}"):
            if is_folder(self._root / folder):
                if (everything := self._everything()) is not None:
                    self._by_folder = self._by_folder or FrameLists(self._root / _ALL_FRAMES, everything)
                    if folder in self._by_folder:
                        return self._by_folder(folder)
                return [self._root / folder / frame for frame in frame_names(self._root / folder, None)], None
        return None

    def _everything(self) -> Files | None:
        if self._all is None and exists(path := self._root / _ALL_FRAMES):
            self._all = listed_files(path, self._root, None, None, None, None, "image")
        return self._all

    def _labels_in_all(self, path: Location, places: Sequence[Location]) -> Any:
        everything = self._everything()
        if everything is None or everything.labels is None:
            return None
        self._rows = self._rows or {os.path.normpath(everything.path(i)): i for i in range(len(everything))}
        rows = [self._rows.get(os.path.normpath(str(place)), -1) for place in places]
        if -1 in rows:
            raise FormatError(f"{path} has the frame {places[rows.index(-1)]}, and {_ALL_FRAMES} does not.")
        return everything.labels[np.array(rows)]


def _lists_videos_of(path: Location, root: Location) -> bool:
    if not exists(root / _ALL_VIDEOS) or not is_text(path):
        return False
    words = next((line.split() for _, line in numbered_lines(path, guess_encoding(path) or "utf-8")), [])
    return bool(words) and len(words[0]) < 200 and exists(root / f"frames/{as_file_name(words[0])}.txt")


def _root_of(path: Location) -> Location | None:
    path = path if path.is_remote else Location(os.path.abspath(path.path))
    lists = {_ALL_VIDEOS: path.parent, f"{path.parent.name}.txt": path.parent.parent}
    root = path if path.status.is_folder else lists.get(path.name)
    if root is None and path.name.endswith(".txt") and path.name != _ALL_FRAMES:  # a list of the user's own
        return next((folder for folder in lists.values() if _lists_videos_of(path, folder)), None)
    return root if root and exists(root / _ALL_VIDEOS) else None
