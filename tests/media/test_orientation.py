"""The native reading of EXIF orientation, against Pillow's, on sound and damaged metadata."""

import random

import numpy as np
import pytest
from pictures import jpeg
from PIL import Image

from stoker.media import pillow
from stoker.media.renderer import Renderer

XMP = b'<x:xmpmeta><rdf:Description tiff:Orientation="6"/></x:xmpmeta>'


def exif_of(tag, endian):
    exif = Image.Exif()
    exif.endian = endian
    exif.update({0x010F: "A camera's maker", 0x011A: 72.0, 0x0131: "Its software", **({0x0112: tag} if tag else {})})
    return exif.tobytes()


def stated(content):
    [file] = Renderer().read([content])
    return file.stated_orientation


@pytest.mark.parametrize("endian", "<>")
@pytest.mark.parametrize("tag", [None, *range(1, 10)])
def test_a_cameras_orientation_needs_no_pillow(tag, endian):
    content = jpeg(16, 8, exif=exif_of(tag, endian))
    assert stated(content) == pillow.orientation_of(content) == (tag if tag in range(9) else 1)
    both = jpeg(16, 8, exif=exif_of(tag, endian), xmp=XMP)
    assert stated(both) == (pillow.orientation_of(both) if tag else 0)


@pytest.mark.filterwarnings("ignore")
def test_damaged_metadata_is_read_as_pillow_reads_it_or_left_to_pillow():
    rng, found = random.Random(0), []
    for _ in range(1500):
        exif = bytearray(exif_of(rng.randint(1, 8), rng.choice("<>")))
        for _ in range(rng.randint(1, 3)):
            exif[rng.randrange(len(exif))] = rng.choice([0, 1, 3, 0x12, 255, rng.randrange(256)])
        content = jpeg(16, 8, exif=bytes(exif[: rng.choice([None, None, rng.randrange(8, len(exif))])]))
        found.append(stated(content))
        assert found[-1] in (0, pillow.orientation_of(content)), bytes(exif)
    assert 0.1 < np.mean(np.array(found) == 0) < 0.9
