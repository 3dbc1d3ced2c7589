"""Looks into whole videos, for the command line."""

from typing import NamedTuple

import numpy as np

from stoker.core.errors import BadImageError, ConfigError, SampleError, StorageError, sample_error
from stoker.core.sample import Source, locator
from stoker.media.painter import Painter
from stoker.media.video.scan import scan
from stoker.sources.video.clips import frame_labels_in, video_in
from stoker.sources.video.footage import FileFootage, footage_of


class Facts(NamedTuple):
    frames: int
    width: int
    height: int
    codec: str | None
    rate: float | None


def inspect_videos(source: Source, decodes_all: bool, indices: range, painter: Painter) -> list[Facts | SampleError]:
    return [_inspect(source, index, decodes_all, painter) for index in indices]


def _inspect(source: Source, index: int, decodes_all: bool, painter: Painter) -> Facts | SampleError:
    name = None
    try:
        video, fields = video_in(locator(source), index)
        name, footage = video.name, footage_of(video, painter.cache)
        if not len(footage):
            raise BadImageError("the video has no frames", "read")
        frame_labels_in(fields, len(footage))
        is_file = isinstance(footage, FileFootage)
        [canvas] = painter.open([footage.frames(list(range(len(footage) if decodes_all and not is_file else 1)))])
        if isinstance(canvas, BadImageError):
            raise canvas
        facts = Facts(len(footage), canvas.width, canvas.height, None, None)
        canvas.crop(0, 0, 1, 1)
        canvas.pixels()
        if not isinstance(footage, FileFootage):
            return facts
        if decodes_all and not len(footage.table.checks):
            decoded = scan(footage.file, video.strict, decodes_all=True)
            if decoded.stream.count != len(footage):
                raise BadImageError(f"its packets foretell {len(footage)} frames, and {decoded.stream.count} decode")
            if not np.array_equal(decoded.packets, footage.table.packets):
                raise BadImageError("its timestamps are not in the frames' order")
        return facts._replace(codec=footage.table.stream.codec, rate=footage.table.stream.rate or None)
    except (ConfigError, MemoryError, StorageError):
        raise
    except Exception as error:
        return sample_error(index, name, getattr(error, "op", "read"), error)._without_frames()
