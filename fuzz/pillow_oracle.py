"""Answers native/tests/fuzz.cpp: for each file on standard input, the RGB bytes that Pillow decodes, or none."""

import io
import sys
import warnings

from PIL import Image

warnings.simplefilter("ignore")
while size := sys.stdin.buffer.read(8):
    content = sys.stdin.buffer.read(int.from_bytes(size, "little"))
    try:
        pixels = Image.open(io.BytesIO(content)).convert("RGB").tobytes()
    except Exception:
        pixels = b""
    sys.stdout.buffer.write(len(pixels).to_bytes(8, "little") + pixels)
    sys.stdout.buffer.flush()
