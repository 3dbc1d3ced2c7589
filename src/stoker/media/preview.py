"""Draws a batch as a grid of labelled pictures."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import cycle
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageColor, ImageDraw, ImageFont

from stoker.core.errors import printable
from stoker.plan.boxes import corners_of
from stoker.plan.fields import GEOMETRIC, NO_LABEL

_COLORS = np.array([ImageColor.getrgb(f"hsv({137 * i % 360}, 85%, 100%)") for i in range(24)], np.uint8)
_MOST_STRIPS, _MOST_FRAMES = 32, 16
_LEAST_SIDE, _MOST_SIDE, _CAPTION, _GAP = 96, 256, 18, 4


@dataclass(frozen=True)
class Look:
    """How to turn one view's array back into pictures."""

    layout: str
    bgr: bool
    scale: tuple[float, ...] | None  # a value is pixel * scale + shift; None if nobody knows
    shift: tuple[float, ...] | None
    classes: Sequence[Any] | None


def preview(fields: Mapping[str, Any], valid: Any, looks: Sequence[Look], most: int) -> Image.Image:
    """The first `most` images, with a row's views side by side."""
    views = fields["image"] if isinstance(fields["image"], list) else [fields["image"]]
    if "T" in looks[0].layout:
        return _strips(views[0], fields, valid, looks[0], most)
    rows = min(len(views[0]), max(most // len(views), 1))
    tiles = [
        (
            _annotated(_picture(_on_host(view[row]), look), fields, row, look.classes),
            _caption(fields.get("label"), valid, row, look.classes),
        )
        for row in range(rows)
        for view, look in zip(views, looks, strict=True)
    ]
    return _laid_out(tiles, len(views) * math.ceil(min(math.sqrt(2 * len(tiles)), len(tiles), 8) / len(views)))


def _strips(clips: Any, fields: Mapping[str, Any], valid: Any, look: Look, most: int) -> Image.Image:
    """A clip in each row, under the numbers of its frames. A long clip shows evenly spread frames."""
    clips = _on_host(clips).transpose([look.layout.index(axis) for axis in "NTHWC"])[: min(most, _MOST_STRIPS)]
    times = np.unique(np.linspace(0, clips.shape[1] - 1, _MOST_FRAMES).round().astype(int)).tolist()
    tiles = []
    for row, clip in enumerate(clips):
        numbers = _on_host(fields["frame"][row]) if len(fields.get("frame", [()])[0]) == len(clip) else None
        for time in times:
            name = "" if time else _caption(fields.get("label"), valid, row, look.classes)
            number = "" if numbers is None else f"#{numbers[time]}"
            tiles.append((_picture(clip[time], replace(look, layout="NHWC")), f"{number} {name}".strip()))
    return _laid_out(tiles, len(times), _MOST_SIDE // 2)


def _laid_out(tiles: list[tuple[Image.Image, str]], columns: int, most_side: int = _MOST_SIDE) -> Image.Image:
    longest = max(max(picture.size) for picture, _ in tiles)
    zoom = math.ceil(_LEAST_SIDE / longest) if longest <= most_side else most_side / longest
    width = max(_LEAST_SIDE, *(math.ceil(picture.width * zoom) for picture, _ in tiles))
    height = max(math.ceil(picture.height * zoom) for picture, _ in tiles)
    across, down = width + _GAP, height + _CAPTION + _GAP

    grid = Image.new("RGB", (columns * across + _GAP, math.ceil(len(tiles) / columns) * down + _GAP), "white")
    draw, font = ImageDraw.Draw(grid), ImageFont.load_default(12)
    for i, (picture, caption) in enumerate(tiles):
        left, top = _GAP + i % columns * across, _GAP + i // columns * down
        size = math.ceil(picture.width * zoom), math.ceil(picture.height * zoom)
        grid.paste(picture.resize(size, Image.Resampling.NEAREST if zoom >= 1 else None), (left, top))
        text = printable(caption[:100])
        while draw.textlength(text, font) > width:
            text = text[:-4] + "..."
        draw.text((left, top + height + 2), text, "black", font)
    return grid


def _on_host(value: Any) -> NDArray[Any]:
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        value = value.float() if value.is_floating_point() else value
    return np.asarray(value)


def _picture(image: NDArray[Any], look: Look) -> Image.Image:
    values = (image.transpose(1, 2, 0) if look.layout == "NCHW" else image).astype(np.float32)
    if look.scale and look.shift:
        values = (values - look.shift) / look.scale
    elif image.dtype != np.uint8:
        values = (values - values.min()) * 255 / max(float(np.ptp(values)), 1e-12)
    pixels = np.nan_to_num(values).round().clip(0, 255).astype(np.uint8)
    if pixels.shape[2] < 3:
        return Image.fromarray(pixels[..., 0])
    return Image.fromarray(np.ascontiguousarray(pixels[..., 2::-1] if look.bgr else pixels[..., :3]))


def _annotated(picture: Image.Image, fields: Mapping[str, Any], row: int, classes: Sequence[Any] | None) -> Image.Image:
    """With the row's targets drawn on it, at the size at which it will be shown."""
    own = {name: fields[name][row] for name in (*GEOMETRIC, "classes") if name in fields}
    if own.keys() <= {"classes"}:
        return picture
    zoom, pixels = _MOST_SIDE / max(picture.size), np.array(picture.convert("RGB"))
    if "segmentation" in own:
        labels = _on_host(own["segmentation"])
        tinted = (labels != NO_LABEL) & (labels != 0)
        pixels[tinted] = pixels[tinted] // 2 + _COLORS[labels[tinted] % len(_COLORS)] // 2
    for number, mask in enumerate(own.get("masks", ())):
        if not isinstance(mask, list):
            pixels[_on_host(mask)] = pixels[_on_host(mask)] // 2 + _COLORS[number % len(_COLORS)] // 2
    picture = Image.fromarray(pixels).resize(
        (max(round(picture.width * zoom), 1), max(round(picture.height * zoom), 1))
    )
    pen, font = ImageDraw.Draw(picture), ImageFont.load_default(10)
    for number, color in zip(range(len(own.get("boxes", ()))), cycle(map(tuple, _COLORS.tolist())), strict=False):
        box = (_on_host(own["boxes"][number]) * zoom).tolist()
        outlines = own["masks"][number] if "masks" in own and isinstance(own["masks"][number], list) else []
        if "rotated_boxes" in own:
            outlines = [*outlines, corners_of(_on_host(own["rotated_boxes"]))[number]]
        else:
            pen.rectangle(box, outline=color)
        for outline in outlines:
            pen.polygon((_on_host(outline) * zoom).ravel().tolist(), outline=color)
        if "classes" in own:
            name = printable(_caption(own["classes"], None, number, classes)[:30])
            pen.text((box[0] + 2, box[1]), name, color, font, stroke_width=1, stroke_fill="black")
    for x, y, seen in _on_host(own.get("keypoints", ())).reshape(-1, 3).tolist():
        if seen:
            pen.circle((x * zoom, y * zoom), 2, "white", "black")
    return picture


def _caption(labels: Any, valid: Any, row: int, classes: Sequence[Any] | None) -> str:
    def name(label: int) -> str:
        return str(classes[label] if classes is not None and 0 <= label < len(classes) else label)

    if valid is not None and not valid[row]:
        return "(not valid)"
    if labels is None:
        return ""
    label = _on_host(labels[row])
    if label.ndim == 0:
        return name(int(label)) if label.dtype.kind in "iu" else str(label)
    if classes is not None and label.shape == (len(classes),) and label.dtype.kind == "f":  # mixed classes
        return " + ".join(f"{label[i]:.2f} {name(int(i))}" for i in np.argsort(-label)[:2] if label[i] > 0)
    return " ".join(map(str, label.ravel()[:8]))
