"""Draws the examples' dataset: JPEG pictures of four shapes, in a folder for each."""

import numpy as np
from PIL import Image, ImageDraw

SHAPES = ("cross", "disc", "ring", "triangle")


def write_shapes(folder, count, size, seed=0):
    rng = np.random.default_rng(seed)
    grain = rng.integers(-12, 13, (size[1], size[0], 3))
    for i in range(count):
        shape = SHAPES[i % len(SHAPES)]
        image = Image.fromarray(rng.integers(0, 120, (3, 4, 3), np.uint8)).resize(size)
        x, y = rng.uniform(0.4, 0.6, 2) * size
        _draw(ImageDraw.Draw(image), shape, x, y, rng.uniform(0.2, 0.33) * min(size), tuple(rng.integers(140, 256, 3)))
        (folder / shape).mkdir(parents=True, exist_ok=True)
        pixels = (np.asarray(image) + grain).clip(0, 255).astype(np.uint8)
        Image.fromarray(pixels).save(folder / shape / f"{i}.jpg", quality=92)
    return folder


def _draw(pen, shape, x, y, radius, color):
    box = x - radius, y - radius, x + radius, y + radius
    if shape == "cross":
        for ends in ((x - radius, y, x + radius, y), (x, y - radius, x, y + radius)):
            pen.line(ends, color, round(radius / 2))
    elif shape == "disc":
        pen.ellipse(box, color)
    elif shape == "ring":
        pen.ellipse(box, outline=color, width=round(radius / 3))
    else:
        pen.regular_polygon((x, y, radius * 1.2), 3, fill=color)
