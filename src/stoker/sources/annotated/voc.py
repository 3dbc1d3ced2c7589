"""Pascal VOC: an XML file for each image, in Annotations beside JPEGImages, or next to the image itself."""

import contextlib
import re
from typing import Any
from xml.etree import ElementTree

from stoker.core.errors import FormatError, warn
from stoker.sources.annotated.folders import by_stem, files_below, first_children
from stoker.sources.annotated.source import Annotated
from stoker.sources.annotated.table import DIFFICULT, Table
from stoker.sources.names import is_hidden
from stoker.sources.text import at_line, guess_encoding, numbered_lines
from stoker.storage.location import Location

_LARGEST = 16 << 20


def is_voc(place: Location) -> bool:
    names = first_children(place)
    if names.get("Annotations") and names.get("JPEGImages"):
        return True
    beside = [name for name in names if name.lower().endswith(".xml") and not is_hidden(name)]
    return bool(beside) and not any(names.values()) and b"<annotation" in (place / beside[0]).head.replace(b"\0", b"")


def open_voc(
    place: Location,
    *,
    images: Location | None = None,
    split: str | None = None,
    segmentation: Any = None,
    **options: Any,
) -> Annotated:
    """`split` names a list in ImageSets. With segmentation=True, SegmentationClass has the label images."""
    standard = first_children(place).get("Annotations")
    folder, root = place / "Annotations" if standard else place, images or (place / "JPEGImages" if standard else place)
    pictures, files = by_stem(root), {name[:-4]: name for name in files_below(folder, ".xml")}
    labels = place / "SegmentationClass" if segmentation is True else segmentation or None
    stems = (
        list(files)
        if split is None
        else _split(place / f"ImageSets/{'Segmentation' if labels else 'Main'}/{split}.txt", files)
    )
    if split is None and (bare := pictures.keys() - files.keys()):
        warn(f"{root}: {len(bare):,} images have no XML file and are left out, among them {pictures[min(bare)]}.")
    table = Table(place)
    for stem in stems:
        try:
            _add(table, stem, _parsed(folder / files[stem]), pictures)
        except (ValueError, LookupError, ElementTree.ParseError) as error:
            raise FormatError(f"{folder / files[stem]}: {error}.") from None
    for stem in files.keys() - set(stems):  # a split may lack a class, and must number the others alike
        with contextlib.suppress(ValueError, LookupError, ElementTree.ParseError):
            for item in _parsed(folder / files[stem]).findall("object"):
                if kind := (item.findtext("name") or "").strip():
                    table.add_category(kind, kind)
    return Annotated("voc", place, root, table.finish(), segmentation=labels, **options)


def _split(file: Location, known: dict[str, str]) -> list[str]:
    stems = []
    for number, line in numbered_lines(file):
        if (stem := line.strip()) not in known:
            raise at_line(file, number, f"{stem!r:.100} has no XML file.")
        stems.append(stem)
    return stems


def _parsed(file: Location) -> ElementTree.Element:
    if file.size > _LARGEST:
        raise ValueError("it is above the limit of 16 MiB")
    content = bytes(file.read(0, file.size))
    if b"<!ENTITY" in content.replace(b"\0", b""):
        raise ValueError("it declares entities, which no annotation needs")
    declared = re.match(rb"""\s*<\?xml[^>]*encoding=["']([\w-]+)""", content)
    encoding = declared[1].decode() if declared and not declared[1].lower().startswith(b"utf") else guess_encoding(file)
    return ElementTree.fromstring(content.decode(encoding or "utf-8").lstrip("\ufeff \t\r\n"))


def _add(table: Table, stem: str, root: ElementTree.Element, pictures: dict[str, str]) -> None:
    if root.tag != "annotation":
        raise ValueError(f"it is a <{root.tag}>, not an <annotation>")
    # The file's own name comes first: images get renamed with their XML files, and <filename> is left as it was.
    name = pictures.get(stem) or (root.findtext("filename") or stem).strip().replace("\\", "/").rpartition("/")[2]
    height, width = ((root.findtext(f"size/{side}") or "").strip() for side in ("height", "width"))
    table.add_image(stem, name, height, width)
    for number, item in enumerate(root.findall("object"), 1):
        kind, texts = (
            (item.findtext("name") or "").strip(),
            [item.findtext(f"bndbox/{e}") for e in ("xmin", "ymin", "xmax", "ymax")],
        )
        try:
            left, top, right, bottom = (float(text or "") for text in texts)
        except ValueError:
            raise ValueError(f"object {number} has no <bndbox> of four numbers, but {texts}") from None
        if not kind:
            raise ValueError(f"object {number} has no <name>")
        hard = (item.findtext("difficult") or "").strip().lower() in ("1", "true")
        table.add_category(kind, kind)
        # VOC counts pixels from 1, and includes the last.
        table.add_object(stem, number, kind, [left - 1, top - 1, right, bottom], flags=DIFFICULT * hard)
