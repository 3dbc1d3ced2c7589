"""For each target, a function that fills a folder, and returns the files to mutate and a way to read them."""

import gzip
import io
import json
import os
import struct
import sys
import tarfile
import time
from functools import partial
from pathlib import Path

import lmdb
import numpy as np
import plyvel
from PIL import Image

import stoker
from stoker.compat import caffe
from stoker.sources.annotated.source import problems_of
from stoker.workflow import _config
from stoker.workflow._schema import Schema
from stoker.workflow.request import load_workflow

TESTS = Path(__file__).parents[1] / "tests"
sys.path.append(str(TESTS))

import containers  # noqa: E402
from pictures import encode, jpeg, picture, pillows  # noqa: E402
from videos import write_video  # noqa: E402

PAIRS = [(encode(picture(3, 2, label), "PNG"), label) for label in range(3)]


def read_all(path, recipe=(), **options):
    source = stoker.open(path, **options)
    problems_of(source)
    if getattr(source, "_holds_videos", False):
        source = stoker.Clips(source, 1)
    if len(source):
        with stoker.Loader(
            source, recipe, batch_size=4, threads=0, on_error="mask", max_errors=4, collate=list
        ) as data:
            data.peek(), data.state_dict()


def written(folder, texts):
    for name, text in texts.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return [folder / name for name in texts]


def each_alone(files, **options):
    """Reads whichever file was written last."""

    def read():
        read_all(changed[0] if (changed := [f for f in files if f.read_bytes() != first[f]]) else files[0], **options)

    first = {file: file.read_bytes() for file in files}
    return files, read


def leveldb(folder):
    with plyvel.DB(str(folder), create_if_missing=True, block_size=200) as database:
        for number, pair in enumerate(PAIRS * 2):
            database.put(b"%08d" % number, containers.datum(*pair))
            if number == 3:
                database.compact_range()
        database.delete(b"%08d" % 1)
    files = [file for file in sorted(folder.iterdir()) if not file.name.startswith("LO")]
    return files, partial(read_all, folder)


def lmdb_file(folder):
    with lmdb.open(str(folder)) as database, database.begin(write=True) as transaction:
        transaction.put(b"a", containers.datum(*PAIRS[0]))
        transaction.put(b"b", b"\x08\x01\x10\x01\x18\x02\x22\x02ab\x28\x01")
        transaction.put(b"c", containers.datum(PAIRS[0][0] + bytes(3000), 1))
    return [folder / "data.mdb"], partial(read_all, folder)


def recordio(folder):
    """The second file is laid out as InsightFace's are."""
    plain = containers.write_recordio(folder / "a.rec", [*PAIRS, (PAIRS[0][0], 2)])
    faces = containers.write_recordio(folder / "b.rec", [(b"", [3, 4]), *PAIRS[:2], (b"", [1, 3])])
    (bare := folder / "c.rec").write_bytes(plain.read_bytes())
    files = [plain, plain.with_suffix(".idx"), faces, faces.with_suffix(".idx"), bare]
    first = {file: file.read_bytes() for file in files}
    return files, lambda: read_all(next((f for f in files if f.read_bytes() != first[f]), plain).with_suffix(".rec"))


def tar(folder):
    members = [("a.png", PAIRS[0][0]), ("a.cls", b"1"), ("a.json", b'{"x": 1}'), ("é" * 60 + ".png", PAIRS[1][0])]
    members.append(("é" * 60 + ".cls", b"2"))
    files = [folder / f"{kind}.tar" for kind in (tarfile.GNU_FORMAT, tarfile.PAX_FORMAT)]
    for file in files:
        containers.write_members(file, members, format=int(file.stem))
        file.write_bytes(file.read_bytes().rstrip(b"\0") + bytes(1600))
    return each_alone(files)


def idx(folder):
    images, array = struct.pack(">4I", 0x803, 2, 3, 3) + bytes(18), io.BytesIO()
    np.save(array, np.zeros((2, 3, 3), np.uint8))
    files = {"a-images-idx3-ubyte": images, "b-images-idx3-ubyte.gz": gzip.compress(images), "c.npy": array.getvalue()}
    return each_alone(written(folder, files | {"d-labels-idx1-ubyte": struct.pack(">2I", 0x801, 2) + b"\1\2"}))


def lists(folder):
    written(folder, {"a.png": PAIRS[0][0], "b c.png": PAIRS[1][0]})
    texts = {
        "plain.txt": "a.png 1\nb c.png 2\n",
        "table.csv": '\ufeffTitle\r\nfile;label\r\n"a.png";1,5\r\nb c.png;2,25\r\n',
        "names.csv": "image,class\na.png,cat\nb c.png,dog\n".encode("utf-16"),
        "mx.lst": "0\t1.000000\t2\ta.png\n1\t0.000000\t3\tb c.png\n",
        "numbers.csv": "label,x,y\n1,2.5,3\n0,1e3,-4\n",
        "spaced.txt": "1 2 3\n4 5 6\n",
    }
    return each_alone(written(folder, texts))


def splits(folder):
    write_video(folder / "A/v.avi", 2), write_video(folder / "id.mp4", 2)
    written(folder, {"frames/1.h5/1.png": PAIRS[0][0], "classInd.txt": "1 A\n"})
    written(folder, {"frames/1.txt": "./frames/1.h5/1.png 1.5\n"})
    kinetics = "label,youtube_id,time_start,time_end\nrun,id,0,10\n"
    return each_alone(written(folder, {"trainlist01.txt": "A/v.avi 1\n", "k.csv": kinetics, "video_list.txt": "1 2\n"}))


def coco(folder):
    Image.new("RGB", (8, 6)).save(folder / "a.png")
    shapes = [[[0, 0, 5, 0, 5, 5]], {"size": [6, 8], "counts": [4, 9, 35]}, {"size": [6, 8], "counts": "49S1"}]
    common = {"image_id": 1, "category_id": 1, "bbox": [0, 0, 5, 5], "keypoints": [1, 1, 2], "area": 9, "iscrowd": 0}
    content = {
        "images": [{"id": 1, "file_name": "a.png", "width": 8, "height": 6}],
        "annotations": [common | {"id": number, "segmentation": shape} for number, shape in enumerate(shapes)],
        "categories": [{"id": 1, "name": "x", "keypoints": ["nose"]}],
    }
    return each_alone(written(folder, {"a.json": json.dumps(content)}), images=folder, masks=True, format="coco")


def voc(folder):
    box = "<bndbox><xmin>1</xmin><ymin>1</ymin><xmax>3</xmax><ymax>2</ymax></bndbox>"
    text = "<annotation><filename>a.jpg</filename><size><width>8</width><height>8</height></size>"
    text += f"<object><name>cat</name><difficult>0</difficult>{box}</object></annotation>"
    return written(folder, {"Annotations/a.xml": text, "JPEGImages/a.jpg": jpeg(8, 8)})[:1], partial(read_all, folder)


def yolo(folder):
    texts = {"labels/a.txt": "0 0.5 0.5 0.2 0.2\n", "data.yaml": "train: images\nnames: {0: cat}\n"}
    return written(folder, texts | {"images/a.jpg": jpeg(8, 8)})[:2], partial(read_all, folder / "data.yaml")


def prototxt(folder):
    containers.write_lmdb(folder / "db", PAIRS)
    os.chdir(folder)
    layer = 'layer { name: "d" type: "Data" top: "data" top: "label" include { phase: TRAIN } # why\n'
    layer += (
        'data_param { source: "db" backend: LMDB batch_size: 2 } transform_param { crop_size: 2 mean_value: [1] } }'
    )
    [file] = written(folder, {"net.prototxt": layer})
    return [file], lambda: caffe.Net(str(file), caffe.TRAIN)


def config(folder):
    schema = Schema(load_workflow(str(TESTS / "jobs/walk.py")).Config)
    files = written(
        folder,
        {
            "c.yaml": "<<: &a {x: 1e-3}\ntags: [a, 'b']\ninner:\n  sides: [1, 2]\nextra: {k: 1}\nmood: wild\n",
            "c.toml": 'x = 1.5\ntags = ["a"]\n[inner]\nrate = 2\n',
            "c.json": '{"limit": null, "place": "a", "inner": {"rate": 2}}',
        },
    )
    return files, lambda: [_config.as_yaml(_config.resolve(schema, {}, file, ())) for file in files]


def png(folder):
    """A picture that is not Pillow's is a finding too."""
    files = written(folder, {mode: encode(picture(5, 4).convert(mode), "PNG") for mode in ("L", "RGB", "RGBA")})

    def read():
        for file in files:
            pixels = stoker.decode(file)
            assert file.read_bytes()[24] == 16 or np.array_equal(pixels, pillows(file.read_bytes()))

    return files, read


def seek_files(folder):
    """The cache's own files. Here a wrong pixel is a finding too."""
    content, recipe = jpeg(160, 120, quality=95), [stoker.ops.CenterCrop(20)]

    def pixels():
        with stoker.Loader([{"image": content}], recipe, threads=0) as loader:
            return loader.peek()["image"].tobytes()

    def read():
        for file in set(folder.glob("seek/*")) - set(files):
            file.unlink()
        if pixels() != expected:
            os.abort()

    os.environ["STOKER_CACHE"] = str(folder)
    expected = pixels()
    time.sleep(0.1)
    files = sorted(folder.glob("seek/*"))
    return files, read


TARGETS = {
    function.__name__: function
    for function in (
        leveldb,
        recordio,
        idx,
        lists,
        lmdb_file,
        tar,
        coco,
        voc,
        yolo,
        splits,
        prototxt,
        config,
        png,
        seek_files,
    )
}
