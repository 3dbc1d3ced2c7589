"""Writes JPEGs, each beside the RGB bytes that Pillow decodes from it, for the native tests."""

import io
import itertools
import sys
from pathlib import Path

import numpy as np
from PIL import Image

folder = Path(sys.argv[1])
folder.mkdir(parents=True, exist_ok=True)
rng = np.random.default_rng(0)
kinds = itertools.product([(17, 9), (64, 48), (131, 97)], ["4:4:4", "4:2:2", "4:2:0", "grey"], [0, 3])
kinds = [(*kind, False) for kind in kinds]
kinds += [(*kind[:3], True) for kind in kinds[8:]]
for number, (size, sampling, restart, progressive) in enumerate(kinds):
    coarse = Image.fromarray(rng.integers(0, 256, (6, 8, 3), np.uint8)).resize(size, Image.Resampling.BICUBIC)
    pixels = (np.asarray(coarse) + rng.normal(0, 25, (size[1], size[0], 3))).clip(0, 255).astype(np.uint8)
    image = Image.fromarray(pixels).convert("L" if sampling == "grey" else "RGB")
    options = {} if sampling == "grey" else {"subsampling": sampling}
    options["progressive"] = progressive
    content = io.BytesIO()
    quality = int(rng.choice([40, 90, 100]))
    image.save(content, "JPEG", quality=quality, optimize=number % 3 == 0, restart_marker_blocks=restart, **options)
    (folder / f"{number:02}.jpg").write_bytes(content.getvalue())
    (folder / f"{number:02}.rgb").write_bytes(Image.open(content).convert("RGB").tobytes())
