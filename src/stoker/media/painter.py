"""Opens images as canvases, and paints planned canvases into stacks, many to a native call."""

import errno
import os
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker import _native
from stoker._native import File
from stoker.core.errors import BadImageError
from stoker.core.plan import shown_slice
from stoker.core.sample import AS_STORED, Stored
from stoker.media import pillow, png
from stoker.media.arrays import MOST_CHANNELS, as_pixels
from stoker.media.canvas import NEXT_IMAGE, Canvas, Reel, Scaling
from stoker.media.reels import Shot, in_frame
from stoker.media.seek_cache import SeekCache
from stoker.media.stack import Stack, form_of, holds_floats, narrow

# Accounts of time. The native core knows the first two; ops have theirs from FIRST_OP on.
DECODE, STORE, READ, PLAN, COLLATE, TARGETS, FIRST_OP = range(7)

# A canvas, or one of its views, and the row that it goes into.
Place = tuple[Canvas, Stack, int]

_BYTES = np.dtype(np.uint8)
_ENCODED, _BUFFERS = (str, bytes, memoryview), (bytearray, memoryview)
_EXHAUSTED = (errno.EMFILE, errno.ENFILE, errno.ENOMEM)  # the process is at fault, so the file is not called bad
_READ_FAULTS = {
    errno.EFBIG: f"it is above the limit of {_native.MAX_FILE_SIZE >> 30} GiB",
    errno.ESPIPE: "it is not a regular file",
}


@dataclass
class Tally:
    """What some work cost."""

    seconds: defaultdict[int, float] = field(default_factory=lambda: defaultdict(float))
    cache_hits: int = 0
    cache_misses: int = 0
    cache_added: int = 0
    by_pillow: int = 0
    from_afar: bool = False  # something was read over a network

    def add(self, other: "Tally") -> None:
        for account, seconds in other.seconds.items():
            self.seconds[account] += seconds
        self.cache_hits += other.cache_hits
        self.cache_misses += other.cache_misses
        self.cache_added += other.cache_added
        self.by_pillow += other.by_pillow
        self.from_afar |= other.from_afar


class Painter:
    """For one thread at a time. A bad image gives a `BadImageError` in its place and does not hold up the rest."""

    def __init__(self, cache: SeekCache | None, drafts: bool = False) -> None:
        self.cache, self._drafts = cache, drafts
        self.tally = Tally()

    def open(self, images: Sequence[Stored]) -> list[Canvas | BadImageError]:
        """Reads files and headers. Only what is no JPEG of ours is decoded yet."""
        start = time.perf_counter()
        contents = [_steady(image.content) if type(image.content) in _BUFFERS else image.content for image in images]
        files = iter(_native.open_files([c for c in contents if isinstance(c, _ENCODED)]))
        self.tally.seconds[READ] += time.perf_counter() - start
        canvases: list[Canvas | BadImageError] = []
        for image, content in zip(images, contents, strict=True):
            try:
                if isinstance(content, _ENCODED):
                    canvas = self._open_file(next(files), image)
                else:
                    canvas = content.canvas(self.open) if isinstance(content, Reel) else _open_array(image)
            except BadImageError as error:
                canvases.append(error)
                continue
            canvas.name, canvas.painter = image.name, self
            if image.color and (image.color != "rgb" or canvas.channels == 1):
                _set_color(canvas, image.color)
            canvases.append(canvas)
        return canvases

    def paint(self, samples: Sequence[Sequence[Place]]) -> dict[int, BadImageError]:
        """Takes each sample's places, and returns the faults by the sample's number."""
        jobs: list[tuple[Any, ...]] = []
        owners: list[int] = []
        faults = {}
        for number, places in enumerate(samples):
            source = outputs = None
            for canvas, stack, row in places:
                if stack.target is None:
                    self._paint_floats(canvas, stack, row)
                    continue
                if canvas.frames:
                    if canvas.source is not source and number not in faults:
                        source = canvas.source
                        if fault := self._paint_clip([place for place in places if place[0].source is source]):
                            faults[number] = fault
                    continue
                if outputs is None or canvas.source is not source:
                    source, outputs = canvas.source, list[Any]()
                    jobs.append((source, canvas.orientation, canvas.gray, self._entry(source), outputs))
                    owners.append(number)
                outputs.append((canvas.close(), stack.target, row, canvas.centring))

        faults |= {owners[job]: error for job, error in self._run(jobs).items()}
        for places in samples:
            for canvas, stack, row in places:
                if canvas.patches:
                    stack.patch(row, canvas.patches)
        return faults

    def paint_arrays(self, jobs: list[tuple[NDArray[np.uint8], list[Any], Any, int]], gray: bool) -> None:
        """Each job is an array, its steps, a stack's target and a row."""
        self._render(
            [
                (array if array.ndim == 3 else array[..., None], 1, gray, None, [(steps, target, row, None)])
                for array, steps, target, row in jobs
            ]
        )

    def pixels(self, canvas: Canvas) -> NDArray[Any]:
        stack = Stack(1, form_of(canvas)._replace(bgr=False), "NHWC", "float32" if canvas.floats else "uint8")
        if faults := self.paint([[(canvas, stack, 0)]]):
            raise faults[0]
        return stack.image(0)

    def flatten(self, views: Sequence[Canvas]) -> None:
        """Carries out the steps of one sample's views, and leaves their scaling and patches planned."""
        pending = [(view.scaling, view.patches, view.floats) for view in views]
        for view in views:
            view.scaling, view.patches, view.floats = None, (), False
        places = [(view, Stack(1, form_of(view)._replace(bgr=False), "NCHW", "uint8"), 0) for view in views]
        if faults := self.paint([places]):
            raise faults[0]
        for (view, stack, _), later in zip(places, pending, strict=True):
            view.restart(stack.image(0))
            view.scaling, view.patches, view.floats = later

    def _paint_clip(self, places: list[Place]) -> BadImageError | None:
        """The places share one source."""
        clip, start = places[0][0], time.perf_counter() - sum(self.tally.seconds.values())
        is_reel = isinstance(source := clip.source, Reel)
        takers = [(view, view.close(), stack, row, is_reel and view.field == NEXT_IMAGE) for view, stack, row in places]
        try:
            frames: Any = source
            for shots in frames.shots(self.open) if is_reel else [[Shot([t], one, 1) for t, one in enumerate(frames)]]:
                jobs = []
                for times, picture, orientation, _ in shots:
                    outputs = [
                        (steps, stack.target, stack.place(row, moment - late), view.centring)
                        for view, steps, stack, row, late in takers
                        for moment in times
                        if 0 <= moment - late < view.frames
                    ]
                    jobs.append((picture, orientation, clip.gray, self._entry(picture), outputs))
                for job, error in self._run(jobs).items():
                    return in_frame(shots[job].name, error)
        except BadImageError as error:
            return error
        finally:
            self.tally.seconds[DECODE] += time.perf_counter() - sum(self.tally.seconds.values()) - start
        return None

    def _run(self, jobs: list[tuple[Any, ...]]) -> dict[int, BadImageError]:
        """Returns the faults by the job's number."""
        faults = {}
        for irregular in self._render(jobs):
            file, orientation, gray, _, outputs = jobs[irregular]
            try:
                self._render([(self._whole(file, orientation != 1), 1, gray, None, outputs)])
            except BadImageError as error:
                faults[irregular] = error
        return faults

    def _open_file(self, file: File, image: Stored) -> Canvas:
        if size := file.size:
            orientation = pillow.orientation_of(file.content()) if image.orient and file.may_be_turned else 1
            canvas = Canvas(file, *(size[::-1] if orientation >= 5 else size), 3)
            canvas.orientation = orientation
            return _in_gray(canvas) if image.color == AS_STORED and file.is_gray else canvas
        if file.error in _EXHAUSTED:
            raise OSError(file.error, os.strerror(file.error), image.name)
        if file.error:
            raise BadImageError(
                f"the file cannot be read: {_READ_FAULTS.get(file.error) or os.strerror(file.error)}", "read"
            )
        pixels = self._whole(file, image.orient)
        canvas = Canvas(pixels, pixels.shape[1], pixels.shape[0], 3)
        return _in_gray(canvas) if image.color == AS_STORED and pillow.is_gray(file.content()) else canvas

    def _whole(self, file: File, orient: bool) -> NDArray[np.uint8]:
        start, content = time.perf_counter(), file.content()
        try:
            if (pixels := png.plain_pixels(content, orient)) is not None:
                return pixels
            self.tally.by_pillow += 1
            return pillow.decode(content, orient)
        finally:
            self.tally.seconds[DECODE] += time.perf_counter() - start

    def _entry(self, source: object) -> object:
        if type(source) is not File or not (key := source.key):
            return None
        self.tally.cache_misses += 1  # until the decoder has found the entry good
        return self.cache.find(key) if self.cache else None

    def _render(self, jobs: list[tuple[Any, ...]]) -> list[int]:
        if not jobs:
            return []
        cache, tally = self.cache, self.tally
        irregular, entries, hits, seconds = _native.render(
            jobs, cache is not None and cache.wants_entries, self._drafts
        )
        if cache:
            cache.add(entries)
        tally.cache_added += len(entries)
        tally.cache_hits += hits
        tally.cache_misses -= hits
        for account, spent in enumerate(seconds):
            tally.seconds[account] += spent
        return irregular

    def _paint_floats(self, canvas: Canvas, stack: Stack, row: int) -> None:
        start = time.perf_counter()
        pixels = canvas.source
        assert isinstance(pixels, np.ndarray)
        for _, _, x, y, *_ in canvas.close():
            pixels = pixels[..., shown_slice(y), shown_slice(x), :]
        if canvas.centring:
            (mean, scale, shift), order = canvas.centring, slice(None, None, -1 if canvas.reverses else 1)
            pixels = Scaling(scale[order], shift[order]).apply(pixels - mean.transpose(1, 2, 0)[..., order])
        elif canvas.scaling:
            pixels = canvas.scaling.apply(pixels)
        stack.image(row)[...] = narrow(pixels, stack.dtype)
        self.tally.seconds[STORE] += time.perf_counter() - start


def _open_array(image: Stored) -> Canvas:
    if (
        image.channels_last
        and image.content.dtype is _BYTES
        and len(shape := image.content.shape) == 3
        and 0 < shape[2] <= MOST_CHANNELS
    ):
        return Canvas(image.content, shape[1], shape[0], shape[2])
    pixels = as_pixels(image.content, channels_last=image.channels_last)
    if pixels is None:
        shape = getattr(image.content, "shape", None)
        what = type(image.content).__name__ + (f" of shape {tuple(shape)}" if shape is not None else "")
        raise BadImageError(
            f"the image is a {what}, not a path, bytes, a PIL image, an HWC array or a CHW tensor", "read"
        )
    canvas = Canvas(pixels, pixels.shape[-2], pixels.shape[-3], pixels.shape[-1])
    canvas.floats, canvas.frames = pixels.dtype != np.uint8, len(pixels) if pixels.ndim == 4 else 0
    return canvas


def _set_color(canvas: Canvas, color: str) -> None:
    canvas.bgr = color in ("bgr", AS_STORED)
    if color == AS_STORED or holds_floats(canvas):
        return
    if color == "gray" and canvas.channels == 3:
        _in_gray(canvas)
    elif color != "gray" and canvas.channels == 1:
        canvas.channels = 3  # the store repeats the one plane


def _in_gray(canvas: Canvas) -> Canvas:
    canvas.gray, canvas.channels = True, 1
    return canvas


def _steady(content: bytearray | memoryview) -> bytes | memoryview:
    """A copy, unless it can be decoded where it lies."""
    if isinstance(content, memoryview) and type(content.obj) in (File, bytes) and content.c_contiguous:
        return content
    return bytes(content)
