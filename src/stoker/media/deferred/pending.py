"""The pixels that a deferred image stands for: a source that is known to be sound, and the steps from it."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from stoker._native import File, Target
from stoker.media.deferred.resampling import Size, Step
from stoker.media.renderer import Renderer
from stoker.media.seek_cache import SeekCache
from stoker.plan.sample import AS_STORED, Fields, ImageRef
from stoker.plan.table import Plan, Table

_MOST_STEPS = 12  # a longer chain is carried out, so that one that grows in a loop is not redone each time
_MOST_DECODES = 3  # of a file's regions; for more, it is decoded once and for all

# Pillow's quarter turns as EXIF orientations, and whether each then mirrors the rows and the columns of a transpose.
_TURNS = {2: (8, -1, 1), 4: (6, 1, -1), 5: (5, 1, 1), 6: (7, -1, -1)}
_UPRIGHT: dict[int, Any] = {2: 0, 3: 3, 4: 1} | {turn[0]: method for method, turn in _TURNS.items()}
_FLIPS = {0: (("flip", False),), 1: (("flip", True),), 3: (("flip", False), ("flip", True))}


@dataclass(slots=True)
class Origin:
    """What the images that were made from one file share."""

    source: Any  # a `File`, or an HWC array
    size: Size
    channels: int
    cache: SeekCache | None
    plan: Plan | None = None  # what a loader's ops have planned for the source so far
    decodes: int = 0


class Pending(NamedTuple):
    origin: Origin
    steps: tuple[Step, ...]
    size: Size
    channels: int
    is_gray: bool  # whatever its channels

    def then(self, steps: tuple[Step, ...], size: Size) -> "Pending":
        start = self if len(self.steps) < _MOST_STEPS else self.carried_out()
        return Pending(start.origin, start.steps + steps, size, start.channels, start.is_gray)

    def with_channels(self, channels: int) -> "Pending":
        if channels == 1 and not self.is_gray:
            return self.then((("adjust", "gray"),), self.size)._replace(channels=1, is_gray=True)
        return self._replace(channels=channels)

    def transposed(self, method: int) -> "Pending":
        if method in _FLIPS:
            return self.then(_FLIPS[method], self.size)
        (orientation, down, across), origin = _TURNS[method], self.origin
        if (file := self.whole_file()) and file.orientation <= 1:
            [turned] = Renderer().read([bytes(file)])  # other images may show the file as it is
            turned.orientation = orientation
            size = self.size[1], self.size[0]
            return self._replace(origin=Origin(turned, size, origin.channels, origin.cache), size=size)
        return of_array(self._own_pixels().swapaxes(0, 1)[::down, ::across]).with_channels(self.channels)

    def whole_file(self) -> File | None:
        """The file, if nothing has been done to it."""
        source = self.origin.source
        return source if type(source) is File and not self.steps and self.origin.plan is None else None

    def carried_out(self) -> "Pending":
        return of_array(self._own_pixels()).with_channels(self.channels)

    def pixels(self) -> NDArray[np.uint8]:
        """A new HWC array."""
        out = np.empty((self.size[1], self.size[0], self.channels), np.uint8)
        self.render(out, True)
        return out

    def render(self, out: NDArray[np.uint8], interleaved: bool) -> None:
        """Into a contiguous array, HWC or CHW."""
        origin = self.origin
        origin.decodes += 1
        if origin.decodes == _MOST_DECODES + 1 and (type(origin.source) is File or origin.plan):
            whole = np.empty((origin.size[1], origin.size[0], origin.channels), np.uint8)
            _render(origin, (), Target(whole, *origin.size, origin.channels, True, 0, False, 1))
            origin.source, origin.plan = whole, None
        _render(origin, self.steps, Target(out, *self.size, self.channels, interleaved, 0, False, 1))

    def _own_pixels(self) -> NDArray[np.uint8]:
        return self._replace(channels=1 if self.is_gray else 3).pixels()


def of_array(pixels: NDArray[np.uint8]) -> Pending:
    height, width, channels = pixels.shape
    return _whole(Origin(pixels, (width, height), channels, None))


def of_jpeg(content: bytes, size: Size, channels: int, cache: SeekCache | None) -> Pending | None:
    """None if our decoder cannot vouch for the file.

    Pillow reports damage when it loads an image, and users catch it there. So that much is never put off.
    """
    renderer = Renderer(cache)
    [file] = renderer.read([content])
    if not file.is_jpeg:
        return None
    if _can_seek(file, cache):
        return _whole(Origin(file, size, channels, cache)) if _is_sound(file, renderer) else None
    pixels = np.empty((channels, size[1], size[0]), np.uint8)
    target = Target(pixels, *size, channels, False, 0, False, 1)
    return of_array(pixels.transpose(1, 2, 0)) if _natively(_fresh_plan(file, renderer), target, renderer) else None


def of_plan(plan: Plan, cache: SeekCache | None) -> Pending | None:
    """Goes on from a row of 8-bit RGB. None if there is nothing to gain, or the file may be bad."""
    file = plan.source
    if type(file) is not File or not _can_seek(file, cache) or not _is_sound(file, _renderer_for(plan, cache)):
        return None
    return _whole(Origin(file, (plan.width, plan.height), 3, cache, Plan(plan.table.fork(), plan.rows)))


def _whole(origin: Origin) -> Pending:
    return Pending(origin, (), origin.size, origin.channels, origin.channels == 1)


def _renderer_for(plan: Plan | None, cache: SeekCache | None) -> Renderer:
    """What a loader's ops have planned is charged to them, and not to the user's code that asks for the pixels."""
    renderer = Renderer(cache)
    if plan is not None:
        renderer.timings = plan.table.renderer.timings
    return renderer


def _can_seek(file: File, cache: SeekCache | None) -> bool:
    return cache is not None and file.key != 0 and (cache.wants_entries or cache.has(file.key))


def _is_sound(file: File, renderer: Renderer) -> bool:
    """Without an entry, rendering one pixel walks the whole file, and leaves an entry for the pixels that matter."""
    if renderer.cache and renderer.cache.has(file.key):
        return True
    plan = _fresh_plan(file, renderer)
    plan.crop(0, 0, 1, 1)
    return _natively(plan, Target(np.empty(3, np.uint8), 1, 1, 3, True, 0, False, 1), renderer)


def _fresh_plan(source: Any, renderer: Renderer) -> Plan:
    return Plan(Table([source], Fields({}, 1), renderer), 0)


def _natively(plan: Plan, target: Target, renderer: Renderer, source: Any = None) -> bool:
    job = plan.table.native, list[Any](), target, 1, 0, plan.rows, 0
    return not renderer.natively([plan.source if source is None else source], [job])


def _render(origin: Origin, steps: tuple[Step, ...], target: Target) -> None:
    renderer, source, start = _renderer_for(origin.plan, origin.cache), origin.source, origin.plan
    plan = Plan(start.table.fork(), start.rows) if start else _fresh_plan(source, renderer)
    for name, *arguments in steps:
        getattr(plan, name)(*arguments)
    if not _natively(plan, target, renderer):  # the region has values beyond the range of our inverse DCT
        _natively(plan, target, renderer, _by_pillow(source))


def _by_pillow(file: File) -> NDArray[np.uint8]:
    """Of a file that is sound. Its header has been through Pillow once, so this leaves out all but the decoder."""
    stored = Renderer().plan(ImageRef(bytes(file), AS_STORED))
    mode = mode_of(stored.channels)
    image = Image.frombytes(mode, (stored.width, stored.height), bytes(file), "jpeg", mode, "")
    return np.atleast_3d(np.asarray(image.transpose(_UPRIGHT[file.orientation]) if file.orientation > 1 else image))


def mode_of(channels: int) -> str:
    return "L" if channels == 1 else "RGB"


def as_image(pending: Pending) -> Image.Image:
    return Image.frombytes(mode_of(pending.channels), pending.size, pending.pixels().data)
