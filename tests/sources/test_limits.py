"""Input past a stated limit is refused, in a process that has too little memory to find out by trying."""

import gzip
import json
import re
import struct
import tarfile
import zlib

import pytest
from containers import MAGIC, record
from pictures import encode, jpeg, output_of, picture, python

GIB = 1 << 30
CAPPED = """
    import resource, sys, stoker
    from stoker import ops
    from stoker.compat import caffe

    def read(path, recipe=(), **options):
        stoker.Loader(stoker.open(path, **options), recipe, threads=0).peek()

    resource.setrlimit(resource.RLIMIT_DATA, (600 << 20, 600 << 20))
    resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
    try:
        eval(sys.argv[1])
    except stoker.StokerError as error:
        print(error)
"""


def sparse(path, head, size):
    with open(path, "wb") as file:
        file.write(head)
        file.truncate(size)


def huge_jpeg(path):
    content = jpeg(16, 16)
    at = content.index(b"\xff\xc0") + 5
    path.write_bytes(content[:at] + struct.pack(">HH", 65000, 65000) + content[at + 4 :])


def huge_png(path):
    content = encode(picture(4, 4), "PNG")
    header = b"IHDR" + struct.pack(">II", 14000, 14000) + content[24:29]
    path.write_bytes(content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:])


def huge_member(path):
    member = tarfile.TarInfo("a.jpg")
    member.size = 2 * GIB
    sparse(path, member.tobuf(), 2 * GIB + 3 * 512)


def huge_record(path):
    """A part holds less than 512 MiB, so it takes three."""
    part = (1 << 29) - 4
    with open(path, "wb") as file:
        for flag in (1, 2, 3):
            file.write(MAGIC + struct.pack("<I", flag << 29 | part) + record(b"\xff\xd8", 1)[8:] * (flag == 1))
            file.seek(flag * (part + 8))
        file.truncate()


def coco(image=(), annotation=()):
    images = [{"id": 1, "file_name": "ok.jpg", "width": 16, "height": 16, **dict(image)}]
    objects = [{"image_id": 1, "category_id": 1, "bbox": [0, 0, 5, 5], **dict(annotation)}]
    return json.dumps({"images": images, "annotations": objects, "categories": [{"id": 1, "name": "x"}]})


def text(content):
    return lambda path: path.write_bytes(content()) if isinstance(content(), bytes) else path.write_text(content())


# The file's name, what writes it, the call, and what the error must say.
CASES = {
    "a JPEG's pixels": ("x.jpg", huge_jpeg, "stoker.decode('x.jpg')", "x.jpg.*178,956,970"),
    "a PNG's pixels": ("x.png", huge_png, "stoker.decode('x.png')", "x.png.*178,956,970"),
    "an op's pixels": ("l.txt", text(lambda: "ok.jpg"), "read('l.txt', [ops.Resize(20000)])", "178,956,970"),
    "an image file": ("x.jpg", lambda p: sparse(p, jpeg(8, 8), 2 * GIB), "stoker.decode('x.jpg')", "x.jpg.*1 GiB"),
    "a tar member": ("x.tar", huge_member, "read('x.tar')", "x.tar.*1 GiB"),
    "a record": ("x.rec", huge_record, "read('x.rec')", "x.rec.*1 GiB"),
    "a line": ("l.txt", text(lambda: "ok.jpg 1\n" + "a" * 2**21), "read('l.txt')", "l.txt, line 2.*1,048,576"),
    "gzipped idx": (
        "x.gz",
        text(lambda: gzip.compress(struct.pack(">4I", 0x803, 10**7, 100, 100) + bytes(10**6))),
        "read('x.gz')",
        "x.gz.*8 GiB",
    ),
    "a pattern": ("-", text(str), "read('s-{0000000000..9999999999}.tar')", "1,000,000"),
    "JSON's nesting": ("x.json", text(lambda: '{"images": [' + "[" * 10**6), "read('x.json', format='coco')", "x.json"),
    "COCO's pixels": (
        "x.json",
        text(lambda: coco({"width": 10**6, "height": 10**6}, {"segmentation": [[0, 0, 9e5, 0, 9e5, 9e5]]})),
        "read('x.json', masks=True)",
        "1000000|178,956,970",
    ),
    "a polygon's reach": (
        "x.json",
        text(lambda: coco((), {"segmentation": [[0, 0, 1e9, 0, 1e9, 1e9]]})),
        "read('x.json', masks=True)",
        "polygon",
    ),
    "keypoints": (
        "x.json",
        text(lambda: coco((), {"keypoints": [1] * 3 * 5000})),
        "read('x.json')",
        "4,?096",
    ),
    "a prototxt's nesting": ("n.txt", text(lambda: "layer { a {\n" * 10**5), "caffe.Net('n.txt', 0)", "n.txt.*32"),
    "a clip's length": ("v.avi", text(lambda: "RIFF"), "stoker.Clips(stoker.open('.', format='frames'), 10**9)", "100"),
    "threads": ("-", text(str), "stoker.Loader([0], threads=10**6)", "1,?024"),
}


@pytest.mark.parametrize("name", CASES)
def test_it_is_refused(name, tmp_path, monkeypatch):
    file, write, call, message = CASES[name]
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")
    (tmp_path / "ok.jpg").write_bytes(jpeg(16, 16))
    write(tmp_path / file)
    assert re.search(message, output_of(python(CAPPED, call), cwd=tmp_path))
