"""Ops on colour and focus."""

from dataclasses import dataclass
from typing import cast

import numpy as np

from stoker.core.arguments import interval, number, numbers_of, one_of
from stoker.core.draws import Draws, normal
from stoker.core.errors import ConfigError
from stoker.media.canvas import Canvas
from stoker.ops._arguments import Size, Span, positive_interval, settle, size_pair

# The principal components of ImageNet's colours from 0 to 1, each times its eigenvalue (Krizhevsky et al., 2012).
LIGHTING = np.multiply(
    [[-0.5675, 0.7192, 0.4009], [-0.5808, -0.0045, -0.8140], [-0.5836, -0.6948, 0.4203]], [0.2175, 0.0188, 0.0045]
)

_TONE_OF = {"RandomBrightness": "brightness", "RandomContrast": "flat_contrast", "RandomSaturation": "saturation"}
_JITTERS = ("brightness", "contrast", "saturation", "hue")


@dataclass(frozen=True)
class ColorJitter:
    """Changes each of the four by a uniformly random amount, in a random order.

    Each is a range, or one number d for (1 - d, 1 + d); for hue, which is a share of the circle, (-d, d).
    """

    brightness: Span | None = None
    contrast: Span | None = None
    saturation: Span | None = None
    hue: Span | None = None

    def __post_init__(self) -> None:
        for name in _JITTERS:
            value = getattr(self, name)
            neutral, least, most = (0, -0.5, 0.5) if name == "hue" else (1, 0, None)
            if value is not None and len(numbers_of(name, value)) == 1:
                [reach] = numbers_of(name, value, 0, most)
                value = max(neutral - reach, least), neutral + reach
            span = None if value is None else interval(name, value, least, most)
            settle(self, **{name: None if span == (neutral, neutral) else span})

    def _plan(self, canvas: Canvas, draws: Draws) -> None:
        left = list(_JITTERS)
        while left:
            name = left.pop(draws.below(len(left)))
            if span := getattr(self, name):
                canvas.adjust(name, draws.uniform(*span))


@dataclass(frozen=True)
class _Intensity:
    intensity_min: float
    intensity_max: float

    def __post_init__(self) -> None:
        interval("the intensities", (self.intensity_min, self.intensity_max), 0)

    def _plan(self, canvas: Canvas, draws: Draws) -> None:
        canvas.adjust(_TONE_OF[type(self).__name__], draws.uniform(self.intensity_min, self.intensity_max))


@dataclass(frozen=True)
class RandomBrightness(_Intensity):
    """Multiplies the image by a factor drawn between the two."""


@dataclass(frozen=True)
class RandomContrast(_Intensity):
    """Multiplies the distance from the mean of all channels by a factor drawn between the two."""


@dataclass(frozen=True)
class RandomSaturation(_Intensity):
    """Multiplies each pixel's distance from its grey by a factor drawn between the two."""


@dataclass(frozen=True)
class RandomLighting:
    """Adds ImageNet's principal colours, each times a normal draw of deviation `scale`. AlexNet's is 0.1."""

    scale: float = 0.1

    def __post_init__(self) -> None:
        number("scale", self.scale, 0)

    def _plan(self, canvas: Canvas, draws: Draws) -> None:
        canvas.adjust("offset", *(255 * LIGHTING @ [self.scale * normal(draws) for _ in range(3)] + 0.5).tolist())


@dataclass(frozen=True)
class Grayscale:
    """Turns the image grey, in one channel or in three equal ones."""

    num_output_channels: int = 1

    def __post_init__(self) -> None:
        one_of("num_output_channels", self.num_output_channels, (1, 3))

    def _plan(self, canvas: Canvas, draws: Draws) -> None:
        canvas.adjust("gray")
        canvas.channels = self.num_output_channels


@dataclass(frozen=True)
class RandomGrayscale:
    """Turns the image grey with probability `p`, and keeps its number of channels."""

    p: float = 0.1

    def __post_init__(self) -> None:
        settle(self, p=number("p", self.p, 0, 1))

    def _plan(self, canvas: Canvas, draws: Draws) -> None:
        if draws.random() < self.p:
            canvas.adjust("gray")


@dataclass(frozen=True)
class GaussianBlur:
    """Blurs with a deviation uniform in `sigma`. `kernel_size` is odd: one number, or (width, height)."""

    kernel_size: Size
    sigma: Span = (0.1, 2.0)

    def __post_init__(self) -> None:
        sides = size_pair(self.kernel_size, "kernel_size")
        if not all(side % 2 for side in sides):
            raise ConfigError(f"kernel_size must be odd, not {self.kernel_size!r}.")
        ends = numbers_of("sigma", self.sigma)
        settle(self, kernel_size=sides, sigma=positive_interval("sigma", ends * 2 if len(ends) == 1 else ends))

    def _plan(self, canvas: Canvas, draws: Draws) -> None:
        across, down = cast("tuple[int, int]", self.kernel_size)
        canvas.blur(across // 2, down // 2, draws.uniform(*cast("tuple[float, float]", self.sigma)))
