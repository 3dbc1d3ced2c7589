"""Tells image files from what else lies in a dataset."""

import os
import re

# A file with one of these is a sample even if its content is junk, so that it is reported and not passed over.
IMAGE_SUFFIXES = tuple(
    f".{name}"
    for name in (
        "jpg jpeg jpe jfif mpo png apng webp bmp gif tif tiff ppm pgm pbm pnm avif jp2 j2k jxl tga qoi pcx heic heif"
    ).split()
)

# These are not opened at all: what lies beside images, and copies that programs leave behind.
OTHER_SUFFIXES = (
    "~",
    *(
        f".{name}"
        for name in (
            "txt json jsonl xml csv tsv md html yaml yml ini db log py sh ipynb npy npz mat pkl pt pdf zip tar gz "
            "xmp lnk mp4 avi mov bak orig tmp part crdownload"
        ).split()
    ),
)

UNFINISHED = ".stoker-partial/"  # ends the name of the folder that a conversion is made in

_SYSTEM_FOLDERS = ("__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found")
_SIGNATURE = re.compile(
    rb"\xff\xd8\xff|\x89PNG\r\n|GIF8[79]a|II[*+]\0|MM\0[*+]|RIFF....WEBP|BM....\0\0\0\0|....ftypavif", re.DOTALL
)


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name in _SYSTEM_FOLDERS


def has_image_suffix(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def starts_like_image(path: str | os.PathLike[str]) -> bool:
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        return is_image_file(file.read(16))


def is_image_file(content: bytes | memoryview) -> bool:
    return _SIGNATURE.match(content) is not None
