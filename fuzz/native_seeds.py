"""Writes small first inputs for the native fuzzers: native_seeds.py FOLDER gets the folders jpeg and entries."""

import io
import itertools
import struct
import sys
from pathlib import Path

import numpy as np
from PIL import Image

rng = np.random.default_rng(0)
for folder in ("jpeg", "entries"):
    Path(sys.argv[1], folder).mkdir(parents=True, exist_ok=True)
kinds = itertools.product([False, True], [(9, 17), (50, 35), (88, 72)], [0, 1, 2, None], [0, 3])
for number, (progressive, size, sampling, restart) in enumerate(kinds):
    grain = 80 if size[0] > 50 else 4  # so that some blocks use all their coefficients
    image, saved = Image.fromarray(rng.integers(0, 256, (grain, grain, 3), np.uint8)).resize(size), io.BytesIO()
    exif = Image.Exif()
    exif[0x0112] = 6
    options = {"subsampling": sampling or 0, "restart_marker_blocks": restart, "optimize": number % 3 > 0}
    options |= {"exif": exif, "icc_profile": b"profile", "comment": "x", "dpi": (72, 72)} if number % 4 == 1 else {}
    image.convert("L" if sampling is None else "RGB").save(
        saved, "JPEG", quality=30 + number % 16 * 4, progressive=progressive, **options
    )
    content = saved.getvalue()
    Path(sys.argv[1], "jpeg", f"seed{number}").write_bytes(content)
    entry = struct.pack("<8x5i4B", 2, 100, 0, 0, 0, 0, 0, 0, 0)
    Path(sys.argv[1], "entries", f"seed{number}").write_bytes(struct.pack("<H", len(content)) + content + entry)
