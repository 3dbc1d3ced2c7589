"""Rotations, shears and other affine warps."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast

from stoker.core.arguments import interval, numbers_of
from stoker.core.draws import Draws
from stoker.core.errors import ConfigError
from stoker.media.canvas import Canvas
from stoker.ops._arguments import Color, Span, around_zero, fill_values, filter_name, positive_interval, settle

Point = tuple[float, float]
Floats = tuple[float, ...]


@dataclass(frozen=True)
class RandomRotation:
    """Turns anticlockwise by an angle in `degrees`. `expand` grows the image to hold all of it."""

    degrees: Span
    interpolation: Any = "nearest"
    expand: bool = False
    center: Sequence[float] | None = None
    fill: Color = 0

    def __post_init__(self) -> None:
        settle(
            self,
            degrees=around_zero("degrees", self.degrees),
            interpolation=filter_name(self.interpolation),
            center=_two("center", self.center),
            fill=fill_values(self.fill),
        )

    def _plan(self, canvas: Canvas, draws: Draws) -> None:
        angle = draws.uniform(*cast("Point", self.degrees))
        rotate(canvas, angle, self.interpolation, self.fill, self.expand, self.center)


@dataclass(frozen=True)
class RandomAffine:
    """Turns clockwise, shifts by up to the shares `translate` of width and height, scales and shears.

    `shear` is in degrees: one number or a range along x, or four numbers for ranges along x and y.
    """

    degrees: Span
    translate: Sequence[float] | None = None
    scale: Sequence[float] | None = None
    shear: Span | None = None
    interpolation: Any = "nearest"
    fill: Color = 0
    center: Sequence[float] | None = None

    def __post_init__(self) -> None:
        shear: Floats | None = None
        if self.shear is not None:
            ends = numbers_of("shear", self.shear)
            shear = (
                interval("shear", ends[:2]) + interval("shear", ends[2:])
                if len(ends) == 4
                else around_zero("shear", ends)
            )
        settle(
            self,
            degrees=around_zero("degrees", self.degrees),
            translate=_two("translate", self.translate, 0, 1),
            scale=None if self.scale is None else positive_interval("scale", self.scale),
            shear=shear,
            interpolation=filter_name(self.interpolation),
            fill=fill_values(self.fill),
            center=_two("center", self.center),
        )

    def _plan(self, canvas: Canvas, draws: Draws) -> None:
        across, down = self.translate or (0, 0)
        shears = (*cast("Floats", self.shear or ()), 0, 0, 0, 0)
        affine(
            canvas,
            self.interpolation,
            self.fill,
            angle=draws.uniform(*cast("Point", self.degrees)),
            shift=(
                round(draws.uniform(-across, across) * canvas.width),
                round(draws.uniform(-down, down) * canvas.height),
            ),
            scale=draws.uniform(*(self.scale or (1, 1))),
            shear=(draws.uniform(*shears[:2]), draws.uniform(*shears[2:4])),
            center=self.center,
        )


def rotate(
    canvas: Canvas,
    angle: float,
    interpolation: str,
    fill: Any,
    expand: bool = False,
    center: Sequence[float] | None = None,
) -> None:
    """As Pillow's `Image.rotate`."""
    angle %= 360
    width, height = canvas.width, canvas.height
    # Rounded, so that a right angle is exact.
    cos, sin = round(math.cos(math.radians(angle)), 15), round(math.sin(math.radians(angle)), 15)
    cx, cy = center or (width / 2, height / 2)
    x, y = -cos * cx + sin * cy + cx, -sin * cx - cos * cy + cy
    if expand:
        corners = [(0, 0), (width, 0), (width, height), (0, height)]
        xs, ys = [cos * u - sin * v + x for u, v in corners], [sin * u + cos * v + y for u, v in corners]
        width, height = math.ceil(max(xs)) - math.floor(min(xs)), math.ceil(max(ys)) - math.floor(min(ys))
        if center is None and angle in (90, 270):
            width, height = canvas.height, canvas.width
        left, top = (canvas.width - width) / 2, (canvas.height - height) / 2
        x, y = cos * left - sin * top + x, sin * left + cos * top + y
    canvas.warp((cos, -sin, x, sin, cos, y), width, height, interpolation, canvas.fill(fill))


def affine(
    canvas: Canvas,
    interpolation: str,
    fill: Any,
    *,
    angle: float = 0,
    shift: Point = (0, 0),
    scale: float = 1,
    shear: Point = (0, 0),
    center: Sequence[float] | None = None,
) -> None:
    """As torchvision's `affine`: shear along x, then along y, turn and scale, all about the centre; then shift."""
    turn, lean_x, lean_y = math.radians(angle), math.radians(shear[0]), math.radians(shear[1])
    # The image of the x axis and of the y axis. Their determinant is 1, which makes the inverse plain.
    xx, xy = math.cos(turn - lean_y) / math.cos(lean_y), math.sin(turn - lean_y) / math.cos(lean_y)
    yx, yy = -xx * math.tan(lean_x) - math.sin(turn), -xy * math.tan(lean_x) + math.cos(turn)
    a, b, d, e = yy / scale, -yx / scale, -xy / scale, xx / scale
    cx, cy = center or (canvas.width / 2, canvas.height / 2)
    u, v = -cx - shift[0], -cy - shift[1]
    matrix = a, b, a * u + b * v + cx, d, e, d * u + e * v + cy
    canvas.warp(matrix, canvas.width, canvas.height, interpolation, canvas.fill(fill))


def _two(name: str, value: Any, least: float | None = None, most: float | None = None) -> Floats | None:
    values = None if value is None else numbers_of(name, value, least, most)
    if values is not None and len(values) != 2:
        raise ConfigError(f"{name} takes two numbers, for x and y, not {value!r}.")
    return values
