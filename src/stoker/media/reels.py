"""A clip whose frames are still to be decoded. They are painted as they come, so a thread holds few at a time."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from stoker.core.errors import BadImageError, FormatError
from stoker.core.sample import Stored
from stoker.media.canvas import Canvas, Reel
from stoker.media.video.color import paintable
from stoker.media.video.container import VideoFile
from stoker.media.video.decoding import frames_of
from stoker.media.video.table import FrameTable

Open = Callable[[Sequence[Stored]], list[Canvas | BadImageError]]

_AT_ONCE = 16  # image files
_PIXELS_AT_ONCE = 300_000  # of video frames, which should still be in the CPU's cache when they are painted


class Shot(NamedTuple):
    """One picture, and the places in the clip that show it."""

    times: list[int]
    source: Any
    orientation: int
    name: str | None = None


@dataclass(eq=False)
class VideoReel(Reel):
    file: VideoFile
    table: FrameTable
    strict: bool
    orient: bool
    numbers: list[int]

    def canvas(self, open_images: Open) -> Canvas:
        stream = self.table.stream
        size = (stream.height, stream.width) if self._orientation >= 5 else (stream.width, stream.height)
        return self._on(Canvas(self, *size, 3), len(self.numbers))

    def shots(self, open_images: Open) -> Iterator[list[Shot]]:
        times, stream, shots = _times(self.numbers), self.table.stream, []
        try:
            for number, frame in frames_of(self.file, self.table, self.strict, sorted(times)):
                source = paintable(frame, stream)
                if isinstance(source, np.ndarray):
                    source = _upright(source, self._orientation)
                shots.append(Shot(times[number], source, self._orientation))
                if len(shots) * stream.width * stream.height >= _PIXELS_AT_ONCE:
                    yield shots
                    shots = []
            yield shots
        except (OSError, FormatError) as error:
            raise BadImageError(f"the file cannot be read: {error}", "read") from None

    @property
    def _orientation(self) -> int:
        return self.table.stream.orientation if self.orient else 1


@dataclass(eq=False)
class ImageReel(Reel):
    images: dict[int, Stored]  # by their numbers in the video
    numbers: list[int]

    def canvas(self, open_images: Open) -> Canvas:
        [self._first] = self._opened(open_images, self.numbers[:1])
        return self._on(Canvas(self, self._first.width, self._first.height, self._first.channels), len(self.numbers))

    def shots(self, open_images: Open) -> Iterator[list[Shot]]:
        times, first = _times(self.numbers), self._first
        numbers = list(times)
        for at in range(0, len(numbers), _AT_ONCE):
            chosen = numbers[at : at + _AT_ONCE]
            frames = self._opened(open_images, chosen) if at else [first, *self._opened(open_images, chosen[1:])]
            for frame in frames:
                if (frame.width, frame.height, frame.channels) != (first.width, first.height, first.channels):
                    raise BadImageError(
                        f"the frame {frame.name} is {frame.width}x{frame.height} with {frame.channels} channels, and "
                        f"{first.name} is {first.width}x{first.height} with {first.channels}"
                    )
            yield [Shot(times[n], f.source, f.orientation, f.name) for n, f in zip(chosen, frames, strict=True)]

    def _opened(self, open_images: Open, numbers: list[int]) -> list[Canvas]:
        frames = []
        for number, frame in zip(numbers, open_images([self.images[n] for n in numbers]), strict=True):
            if isinstance(frame, BadImageError):
                raise in_frame(self.images[number].name, frame)
            if frame.floats:
                raise BadImageError(f"the frame {frame.name} is in floats. Give such a video as one THWC array", "read")
            frames.append(frame)
        return frames


def in_frame(name: str | None, error: BadImageError) -> BadImageError:
    return BadImageError(f"the frame {name}: {error}", error.op)


def _times(numbers: list[int]) -> dict[int, list[int]]:
    times = defaultdict(list)
    for time, number in enumerate(numbers):
        times[number].append(time)
    return times


def _upright(pixels: Any, orientation: int) -> Any:
    pixels = pixels[:: -1 if orientation in (3, 4, 6, 7) else 1, :: -1 if orientation in (2, 3, 7, 8) else 1]
    return pixels.swapaxes(0, 1) if orientation >= 5 else pixels
