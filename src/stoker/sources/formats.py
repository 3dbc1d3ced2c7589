"""`stoker.open`, and the list of formats that it knows."""

import contextlib
import inspect
import os
import re
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from stoker.core.arguments import one_of
from stoker.core.atomic import UNFINISHED
from stoker.core.errors import ConfigError, FormatError, warn
from stoker.core.stored import made_by
from stoker.sources import arrays, folder, leveldb, lists, lmdb, numbers, parquet, recordio, tar, tar_members
from stoker.sources.annotated import coco, dicts, folders, voc, yolo
from stoker.sources.annotated.source import Annotated
from stoker.sources.container import exists
from stoker.sources.container import is_folder as is_a_folder
from stoker.sources.derived import concat
from stoker.sources.names import has_media_suffix, is_hidden, is_image_file
from stoker.sources.video import folders as video_folders
from stoker.sources.video import lrcn, splits
from stoker.sources.video.videos import Videos
from stoker.storage.location import Location
from stoker.storage.patterns import Finder
from stoker.storage.remote import is_url


class Format(NamedTuple):
    recognises: Callable[[Location], bool]
    opens: Callable[..., Any]  # its keyword arguments are the format's options
    takes_shards: bool = False  # it opens a list of files as one dataset
    shares: Any = None  # a class whose keyword arguments are further options


# The first that recognises a path takes it.
FORMATS = {
    "lmdb": Format(lmdb.is_lmdb, lmdb.open_lmdb),
    "leveldb": Format(leveldb.is_leveldb, leveldb.open_leveldb),
    "voc": Format(voc.is_voc, voc.open_voc, shares=Annotated),
    "yolo": Format(yolo.is_yolo, yolo.open_yolo, shares=Annotated),
    "coco": Format(coco.is_coco, coco.open_coco, shares=Annotated),  # before those that read lines: it has one
    "lrcn": Format(lrcn.is_lrcn, lrcn.open_lrcn, shares=Videos),
    "ucf101": Format(splits.is_ucf101, splits.open_ucf101, shares=Videos),
    "kinetics": Format(splits.is_kinetics, splits.open_kinetics, shares=Videos),
    "videos": Format(video_folders.is_videos, video_folders.open_videos, shares=Videos),
    "folder": Format(lambda place: place.status.is_folder, folder.open_folder),
    "recordio": Format(recordio.is_recordio, recordio.open_recordio),
    "tar": Format(tar_members.is_tar, tar.open_tar, takes_shards=True),
    "parquet": Format(parquet.is_parquet, parquet.open_parquet, takes_shards=True),
    "npy": Format(arrays.is_npy, arrays.open_array),
    "idx": Format(arrays.is_idx, arrays.open_idx),
    "binaryproto": Format(arrays.is_blob, arrays.open_blob),
    "numbers": Format(numbers.is_numbers, numbers.open_numbers),
    "list": Format(lists.is_text, lists.open_list),
    # Arguments choose these, not content.
    "segmentation": Format(lambda _: False, folders.open_label_images, shares=Annotated),
    "dicts": Format(lambda _: False, dicts.open_dicts, shares=Annotated),
    "frames": Format(lambda _: False, video_folders.open_frames, shares=Videos),
}
_ALIASES = {"rec": "recordio", "webdataset": "tar", "mnist": "idx", "lst": "list", "lvis": "coco", "video": "videos"}
# An option that one format lacks shows that another is meant, whose error will then say what is wrong with the file.
_HINTS = {"folder": ("segmentation", "segmentation"), "numbers": ("root", "list"), "list": ("images", "coco")}
_PATH_OPTIONS = ("root", "idx", "labels", "images", "segmentation", "proposals", "frame_labels")
_DATASET_FILE = re.compile(r".*\.(tar|parquet|rec)|.*images.idx\d-ubyte(\.gz)?")
_SHARD_NUMBER = re.compile(r"(\d+)(?:-of-(\d+)(?:-\w+)?)?(?=\.(?:tar|parquet)$)")
_ZIPPED = (b"\x1f\x8b", b"BZh", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"PK\x03\x04")


def open(  # noqa: A001
    path: Any,
    *,
    format: str | None = None,  # noqa: A002
    storage_options: Mapping[str, Any] | None = None,
    retries: int = 5,
    cache: str | os.PathLike[str] | None = None,
    **options: Any,
) -> Any:
    """Opens a dataset where it lies, and returns a `Source`. Nothing is written beside it.

    Args:
        path: A file, a folder or an fsspec URL; a glob, a brace pattern or a list of such; a NumPy array; or a
            list of Detectron2's dicts.
        format: One of folder, list, lmdb, leveldb, recordio, tar, parquet, npy, idx, numbers, binaryproto, coco, voc,
            yolo, videos, ucf101, kinetics, lrcn and frames. By default the content decides, except for frames.
        storage_options: For fsspec, such as an endpoint and keys.
        retries: How often a failed request to a URL is made again.
        cache: A folder to keep what is fetched from URLs in.
        **options: For most formats: `color` ("rgb", "bgr" or "gray"), `orient` (apply EXIF orientations), and
            `classes` (names, in the order of their labels). The manual has each format's own.
    """
    finder = Finder(storage_options, retries, cache)
    arguments = {"format": format, "storage_options": storage_options, "retries": retries, **options}
    arguments["cache"] = cache and _absolute(cache)
    for name in _PATH_OPTIONS:
        if isinstance(options.get(name), str | os.PathLike):
            arguments[name], options[name] = _absolute(options[name]), finder.one(options[name])
    source = _open(path, format, finder, options)
    if are_dicts := dicts.are_dicts(path):
        arguments["images"] = arguments.get("images") or os.getcwd()
    if are_dicts or isinstance(path, np.ndarray):
        return made_by(source, partial(open, path, **arguments))
    return made_by(source, partial(open, _absolute(path), **arguments), reads_files=True)


def _absolute(path: Any) -> Any:
    """So that a pickle opens the same files from any working folder."""
    if isinstance(path, list | tuple):
        return list(map(_absolute, path))
    return path if is_url(path) else Finder().one(path).path


def _open(path: Any, format: str | None, finder: Finder, options: dict[str, Any]) -> Any:  # noqa: A002
    with naming_faults(path):
        if isinstance(path, np.ndarray):
            return _call("npy", path, options)
        if dicts.are_dicts(path):
            return _call("dicts", path, options)
        places = finder.all(path)
        if unfinished := [place for place in places if UNFINISHED in (place.path + "/")]:
            raise FormatError(f"{unfinished[0]} is what an interrupted conversion left. Delete it.")
        if format not in ("folder", "lmdb", "leveldb", "voc", "yolo", "segmentation", "videos", "frames", "lrcn"):
            places = [file for place in places for file in _files_in(place)]
        name = _recognise(places[0], "segmentation" in options) if format is None else _named(format, places[0])
        if (hint := _HINTS.get(name)) and hint[0] in options and (format is None or name == "folder"):
            name = hint[1]
        if FORMATS[name].takes_shards:
            return _call(name, places, options)
        sources = [_call(name, place, options) for place in places]
        return sources[0] if len(sources) == 1 else concat(*sources)


@contextlib.contextmanager
def naming_faults(path: object) -> Iterator[None]:
    """Makes a `FormatError` of a file that cannot be opened."""
    try:
        yield
    except OSError as error:
        raise FormatError(f"{os.fsdecode(error.filename or str(path))}: {error.strerror or error}.") from error


def options_of(name: str) -> list[str]:
    known = list(inspect.signature(FORMATS[name].opens).parameters)[1:]
    if "options" in known:
        shared = inspect.signature(FORMATS[name].shares).parameters.values()
        known = list(dict.fromkeys([*known[:-1], *(one.name for one in shared if one.kind is one.KEYWORD_ONLY)]))
    return known


def _call(name: str, place: Any, options: dict[str, Any]) -> Any:
    known = options_of(name)
    if unknown := [option for option in options if option not in known]:
        raise ConfigError(f"The format {name} has no option {unknown[0]!r}. Its options are {', '.join(known)}.")
    return FORMATS[name].opens(place, **options)


def _files_in(place: Location) -> list[Location]:
    """A folder that holds no images stands for its shards, or for its one RecordIO or idx file."""
    if not place.status.is_folder:
        return [place]
    names = []
    for name, is_folder in place.each_child():
        if not is_hidden(name) and (is_folder or has_media_suffix(name)):
            return [place]
        if not is_hidden(name) and _DATASET_FILE.fullmatch(name):
            names.append(name)
    # train-00000-of-00008.parquet and test-00000-of-00001.parquet are two datasets.
    kinds = sorted({_SHARD_NUMBER.sub("*", name) for name in names})
    if len(kinds) > 1:
        raise FormatError(f"{place} holds several datasets. Open one of {kinds!r:.300}, or a list of them.")
    _check_none_missing(place, names)
    return [place / name for name in sorted(names)] or [place]


def _check_none_missing(folder: Location, shards: list[str]) -> None:
    found = [match for name in shards if (match := _SHARD_NUMBER.search(name))]
    numbers = {int(match[1]) for match in found}
    if found and found[0][2] and len(numbers) != int(found[0][2]):
        raise FormatError(f"{folder} has {len(numbers)} of {int(found[0][2])} shards. Open a pattern to use a part.")
    if gaps := [number + 1 for number in sorted(numbers)[:-1] if number + 1 not in numbers]:
        warn(f"{folder}: the shards' numbers have a gap at {gaps[0]}.")


def _named(name: str, place: Location) -> str:
    if name == "csv":
        return "numbers" if numbers.is_numbers(place) else "list"
    return one_of("format", _ALIASES.get(name, name), FORMATS)


def _recognise(place: Location, has_label_images: bool) -> str:
    if is_image_file(place.head):
        raise FormatError(f"{place} is one image, not a dataset. Open its folder, or use stoker.decode.")
    if not place.status.is_folder and place.size == 0:
        raise FormatError(f"{place} is empty.")
    if place.name.endswith(".idx") and exists(records := place.parent / f"{place.name[:-4]}.rec"):
        raise FormatError(f"{place} is the index of {records.name}. Open that.")
    for name, candidate in FORMATS.items():
        if candidate.recognises(place):
            if name == "folder" and not has_label_images:
                _check_no_coco_in(place)
            return name
    if place.head.startswith(_ZIPPED):
        raise FormatError(f"{place} is compressed as a whole, so it has no random access. Unpack it first.")
    raise FormatError(
        f"{place}, offset 0: {place.head[:8]!r} starts none of the formats that stoker reads: {', '.join(FORMATS)}."
    )


def _check_no_coco_in(root: Location) -> None:
    """Or its folders would pass for classes."""
    holder = root if root.name == "annotations" else root / "annotations"
    names = sorted(name for name in holder.children() if name.endswith(".json")) if is_a_folder(holder) else []
    if names and coco.is_coco(holder / names[0]):
        raise FormatError(f"{root} is a COCO dataset. Open one of {names!r:.300}, in {holder}.")
