"""YOLO's labels: for each image a text file, with a class and shares of the image's size on each line."""

import os
import re
from typing import Any

import numpy as np

from stoker.core.errors import FormatError, warn
from stoker.core.extras import optional
from stoker.sources.annotated.folders import by_stem, files_below, first_children
from stoker.sources.annotated.source import Annotated, names_from_zero
from stoker.sources.annotated.table import Table
from stoker.sources.container import exists
from stoker.sources.files import size_in_header
from stoker.sources.text import at_line, numbered_lines
from stoker.storage.location import Location

_NAME_FILES = ("data.yaml", "dataset.yaml", "classes.txt", "obj.names", "_darknet.labels")
_MOST_CLASSES = 100_000


def is_yolo(place: Location) -> bool:
    if not place.status.is_folder:
        return place.name.endswith((".yaml", ".yml"))
    names = first_children(place)
    if _description_in(place):
        return True
    if names.get("images") and names.get("labels"):
        return bool(files_below(place / "labels", ".txt", 1))
    named = any(exists(place / name) for name in _NAME_FILES[2:]) if not any(names.values()) else False
    return named and any(name.endswith(".txt") and name not in _NAME_FILES for name in names)


def open_yolo(place: Location, *, split: str | None = None, orient: bool = True, **options: Any) -> Annotated:
    """`place` is a data.yaml, a folder with `images` and `labels`, or a folder of images. `split` chooses a part."""
    root, settings, chosen = _images_of((place.status.is_folder and _description_in(place)) or place, split)
    labels = _labels_of(root)
    settings = settings or _settings_near(root, labels)
    pictures, table = by_stem(root), Table(place)
    files = {name[:-4]: name for name in files_below(labels, ".txt") if name.rpartition("/")[2] not in _NAME_FILES}
    if not files.keys() & pictures.keys():
        raise FormatError(f"No image in {root} has a .txt file of its name in {labels}.")
    for stem in sorted(strays := files.keys() - pictures.keys()):
        table.problems.append((stem, files[stem], "the labels have no image"))
    if strays:
        warn(f"{labels}: {len(strays):,} label files have no image, among them {files[min(strays)]}.")
    highest, pictures = (
        -1,
        pictures if chosen is None else {stem: pictures.get(stem, name) for stem, name in chosen.items()},
    )
    for stem, name in pictures.items():
        height, width = size_in_header(root / name, orient)
        table.add_image(stem, name, height, width)
        file = labels / files.get(stem, "")  # with none, the image is background
        for number, line in numbered_lines(file) if stem in files else ():
            try:
                highest = max(highest, _add(table, stem, number, line, (width, height), settings.get("kpt_shape")))
            except ValueError as error:
                raise at_line(file, number, f"{error}.") from None
    names = settings.get("names") or names_from_zero(options.get("classes"), options) or range(highest + 1)
    for category in names.items() if isinstance(names, dict) else enumerate(names):
        table.add_category(*category)
    options.setdefault("keypoint_flip", settings.get("flip_idx"))
    return Annotated("yolo", place, root, table.finish(), orient=orient, **options)


def _add(table: Table, stem: str, number: int, line: str, size: tuple[int, int], keypoint_shape: Any) -> int:
    words = line.split()
    words = (
        [word.replace(",", ".") for word in words]
        if len(words) > 1 and ", " not in line
        else re.split(r"[,;\s]+", line.strip())
    )
    try:
        label, *shares = map(float, words)
    except ValueError:
        raise ValueError(f"{line!r:.100} is not a class's number and then shares of the image") from None
    points, axes = keypoint_shape or (0, 2)
    outline = not points and len(shares) >= 6 and len(shares) % 2 == 0
    if not (label.is_integer() and 0 <= label < _MOST_CLASSES) or not (outline or len(shares) == 4 + points * axes):
        raise ValueError(f"{line!r:.100} is not a class's number and then a box, a polygon, or a box and kpt_shape")
    if outline and len(shares) % 3 == 1 and 2 in shares[6::3]:
        raise ValueError("it looks like a box with keypoints. Open the data.yaml that gives kpt_shape")
    if max(map(abs, shares if outline else shares[:4])) > 2:
        raise ValueError("its numbers must be shares of the image's size, from 0 to 1, and they look like pixels")
    if outline:
        table.add_object(stem, number, label, None, mask=[(np.reshape(shares, (-1, 2)) * size).ravel().tolist()])
        return int(label)
    centre, sides = np.reshape(shares[:4], (2, 2)) * size
    given = np.reshape(shares[4:], (points, axes))
    seen = given[:, 2] if axes == 3 else 2 * (given > 0).any(axis=1)
    keypoints = np.column_stack([given[:, :2] * size, seen]).ravel().tolist()
    table.add_object(stem, number, label, [*(centre - sides / 2), *(centre + sides / 2)], keypoints=keypoints)
    return int(label)


def _description_in(folder: Location) -> Location | None:
    """Roboflow's and CVAT's exports, whose images lie further down."""
    names = first_children(folder)
    if names.get("images") or not any(names.values()):
        return None
    if "obj.names" in names and names.get("obj_train_data"):
        return folder
    return (
        folder / "data.yaml"
        if "data.yaml" in names
        and b"names" in (folder / "data.yaml").head
        and any(is_folder and first_children(folder / name).get("labels") for name, is_folder in names.items())
        else None
    )


def _listed_images(file: Location) -> tuple[Location, dict[str, str]]:
    """The folder of the images in a list, and their names by stem."""
    lines = [line.strip().replace("\\", "/") for _, line in numbered_lines(file)]
    if not lines:
        raise FormatError(f"{file} lists no images.")
    # CVAT writes data/images/... for files in images/... beside the list.
    lines = lines if exists(file.parent / lines[0]) else [line.removeprefix("data/") for line in lines]
    folder = os.path.commonpath([os.path.dirname(os.path.normpath(line)) or "." for line in lines])
    names = [os.path.relpath(line, folder or ".") for line in lines]
    return file.parent / folder, {os.path.splitext(name)[0]: name for name in names}


def _images_of(place: Location, split: str | None) -> tuple[Location, dict[str, Any], dict[str, str] | None]:
    """The folder, the settings, and the images that a list chooses."""
    if place.status.is_folder:
        if first_children(place).get(own := f"obj_{split or 'train'}_data"):
            return place / own, {}, None
        root = place / "images" if place.children().get("images") else place
        parts = sorted(
            {name.lower() for name, is_folder in root.children().items() if is_folder}
            & {"train", "val", "valid", "test"}
        )
        if split is None and len(parts) > 1:
            raise FormatError(f"{root} holds the splits {parts}. Give split=.")
        return root / split if split else root, {}, None
    settings = _read_yaml(place)
    if not isinstance(folder := settings.get(split or "train"), str):
        splits = [key for key, value in settings.items() if isinstance(value, str) and key not in ("path", "nc")]
        raise FormatError(f"{place} names no single folder for {split or 'train'}. Give split=, one of {splits}.")
    bases = [place.parent / str(settings.get("path") or "."), place.parent]
    # Roboflow writes ../train/images for a folder that lies beside the file.
    for root in (*(base / folder for base in bases), place.parent / folder.removeprefix("../")):
        if folder.endswith(".txt") and exists(root):
            images, chosen = _listed_images(root)
            return images, settings, chosen
        if root.is_remote or os.path.isdir(root.path):
            return root, settings, None
    raise FormatError(f"{place}: {bases[0] / folder} is not a folder.")


def _labels_of(images: Location) -> Location:
    """The last `images` in the path becomes `labels`. Without one, the labels lie with the images."""
    before, found, after = f"{images.path}/".rpartition("/images/")
    labels = images / f"{before}/labels/{after}".rstrip("/")
    return labels if found and (labels.is_remote or os.path.isdir(labels.path)) else images


def _settings_near(images: Location, labels: Location) -> dict[str, Any]:
    folders = [labels, images, labels.parent] + ([images.parent, images.parent.parent] if labels is not images else [])
    for file in filter(exists, (folder / name for folder in folders for name in _NAME_FILES)):
        if file.name.endswith(".yaml"):
            return _read_yaml(file)
        lines = dict(numbered_lines(file))
        if gaps := [number for number in range(1, max(lines, default=0)) if number not in lines]:
            raise at_line(file, gaps[0], "it is blank, so it is unclear which numbers the later classes have.")
        return {"names": [line.strip() for line in lines.values()]}
    return {}


def _read_yaml(file: Location) -> dict[str, Any]:
    yaml = optional("yaml", "detection", "YOLO's data.yaml")
    try:
        # Every value as text: a class may be called no, or 010.
        settings = yaml.load(bytes(file.read(0, min(file.size, 16 << 20))), yaml.BaseLoader)
        names = settings.get("names", [])
        if not all(
            isinstance(name, str) for name in (names.values() if isinstance(names, dict) else names)
        ) or isinstance(names, str):
            raise ValueError("names must be a list, or a mapping from numbers")
        numbers = {key: list(map(int, settings[key])) for key in ("kpt_shape", "flip_idx") if key in settings}
        return {
            **settings,
            **numbers,
            "names": {int(k): v for k, v in names.items()} if isinstance(names, dict) else names,
        }
    except (yaml.YAMLError, ValueError, TypeError, AttributeError, RecursionError) as error:
        raise FormatError(f"{file} is not a YOLO dataset's description: {' '.join(str(error).split())}.") from None
