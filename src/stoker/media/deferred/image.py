"""The images that the user's code meets. Each turns into one of Pillow's own as soon as anything needs its pixels."""

import sys
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from PIL import Image, JpegImagePlugin

from stoker.media.deferred.libjpeg import decodes_as_we_do
from stoker.media.deferred.pending import Pending, as_image, mode_of, of_jpeg
from stoker.media.deferred.resampling import FILTERS, resize_steps
from stoker.media.seek_cache import SeekCache

_CHANNELS = {"L": 1, "RGB": 3}
_INTEGERS = (int, np.integer)
_LONGEST, _MOST_PIXELS = 1 << 16, 1 << 26  # beyond these, Pillow's own limits and errors apply
_STATE = "_deferral"
_RESIZE = "resize, with a filter, box or reducing_gap that is left to Pillow"

_set_class = vars(object)["__class__"].__set__


@dataclass(slots=True)
class Trail:
    """What became of one file, and of the images that were made from it.

    Attributes:
        is_read: Its pixels were asked for.
        obstacle: What kept it off the fast path.
        later: What Pillow did after the fast path.
        images: Those that were deferred.
    """

    cache: SeekCache | None
    is_read: bool = False
    obstacle: str = ""
    later: str = ""
    images: "list[weakref.ref[Image.Image]]" = field(default_factory=list)
    is_over: bool = False

    def end(self) -> None:
        """Whatever the user has kept becomes Pillow's own."""
        self.is_over = True
        for reference in self.images:
            if (image := reference()) is not None:
                _settle(image, "keeping the image after its sample")
        self.images = []


@dataclass(slots=True)
class _Deferral:
    trail: Trail
    pending: Pending | None  # None for a file that is not loaded yet
    header: Any = None  # what Pillow made of that file, to tell whether `draft` or the user changed it
    accesses: "tuple[weakref.ref[_PixelAccess], ...]" = ()

    def live_accesses(self) -> "list[_PixelAccess]":
        return [access for reference in self.accesses if (access := reference()) is not None]


class DeferredImage(Image.Image):
    """Pillow reaches an image's pixels through `_im` alone, so all that is not overridden here goes through that.

    The class of an instance can change in any call, which is why these methods do not use `super()`.
    """

    @property
    def __class__(self) -> type:
        return JpegImagePlugin.JpegImageFile if type(self) is _DeferredJpeg else Image.Image

    @__class__.setter
    def __class__(self, kind: type) -> None:
        _settle(self, f"{getattr(kind, 'format', None) or kind.__name__} files")
        _set_class(self, kind)

    @property
    def _im(self) -> Any:
        if pending_of(self):
            _settle(self)
        return vars(self)["_im"]

    @_im.setter
    def _im(self, pixels: Any) -> None:
        if (state := vars(self).get(_STATE)) and state.live_accesses():  # which go on showing the old pixels
            _settle(self)
        _release(self)
        vars(self)["_im"] = pixels

    def __reduce_ex__(self, protocol: Any) -> Any:
        _settle(self, "pickling")
        return object.__reduce_ex__(self, protocol)

    @property
    def __array_interface__(self) -> Any:
        if not (pending := _loaded(self)):
            return vars(Image.Image)["__array_interface__"].__get__(self)
        pixels = pending.pixels()
        if state := vars(self).get(_STATE):
            _note(state, "a NumPy array", is_end=True)
        shape = pixels.shape if pending.channels == 3 else pixels.shape[:2]
        return {"version": 3, "data": pixels.tobytes(), "shape": shape, "typestr": "|u1"}

    def load(self) -> Any:
        if not _loaded(self) or not (state := vars(self).get(_STATE)):
            return self.load()
        access = _PixelAccess(self)
        state.accesses = tuple(map(weakref.ref, [*state.live_accesses(), access]))
        return access

    def copy(self) -> Image.Image:
        return _derived(self, pending) if (pending := _loaded(self)) else Image.Image.copy(self)

    def convert(self, mode: Any = None, *more: Any, **named: Any) -> Image.Image:
        is_known = type(mode) is str and mode in _CHANNELS and not more and not named
        if is_known and (pending := _loaded(self)) and "transparency" not in self.info:
            return _derived(self, pending.with_channels(_CHANNELS[mode]))
        return Image.Image.convert(self, mode, *more, **named)

    def crop(self, box: Any = None) -> Image.Image:
        if _are_numbers(box, 4, (*_INTEGERS, float)):
            left, top, right, bottom = (int(round(edge)) for edge in box)  # noqa: RUF046, since NumPy's stay NumPy's
            size = right - left, bottom - top
            if _is_moderate(size) and (pending := _loaded(self)):
                return _derived(self, pending.then((("crop", left, top, *size),), size))
        return Image.Image.crop(self, box)

    def resize(self, size: Any, resample: Any = None, box: Any = None, reducing_gap: Any = None) -> Image.Image:
        name = "bicubic" if resample is None else FILTERS.get(resample) if isinstance(resample, int) else None
        if name and box is None and reducing_gap is None and _are_numbers(size, 2, _INTEGERS):
            new = int(size[0]), int(size[1])
            if _is_moderate(new) and (steps := resize_steps(self.size, new, name)) and (pending := _loaded(self)):
                return _derived(self, pending.then(steps, new))
        return Image.Image.resize(self, size, resample, box, reducing_gap)

    def transpose(self, method: Any) -> Image.Image:
        if isinstance(method, int) and 0 <= method <= 6 and (pending := _loaded(self)):
            return _derived(self, pending.transposed(method))
        return Image.Image.transpose(self, method)


class _DeferredJpeg(DeferredImage, JpegImagePlugin.JpegImageFile):
    """One that Pillow has opened, so its attributes, and any errors and warnings about its header, are Pillow's."""


class _PixelAccess:
    """What `load` returns. Most callers drop it."""

    def __init__(self, image: Image.Image) -> None:
        self._image = image
        self.real: Any = None

    def __getitem__(self, place: Any) -> Any:
        return self._real()[place]

    def __setitem__(self, place: Any, color: Any) -> None:
        self._real()[place] = color

    def _real(self) -> Any:
        if self.real is None:
            _settle(self._image, "access to single pixels")
        return self.real


def defer_opened(image: Image.Image, trail: Trail) -> None:
    """Takes over a file that Pillow has just opened, if it is of a kind that we decode."""
    if type(image) is not JpegImagePlugin.JpegImageFile:
        trail.is_read, trail.obstacle = True, f"{image.format} files"
    elif image.mode not in _CHANNELS:
        trail.is_read, trail.obstacle = True, f"JPEG files in {image.mode}"
    elif not decodes_as_we_do():
        trail.is_read, trail.obstacle = True, "a Pillow whose JPEG library gives other pixels than libjpeg-turbo"
    else:
        _defer(image, _DeferredJpeg, _Deferral(trail, None, _header_of(image)))


def deferred(pending: Pending, trail: Trail) -> Image.Image:
    image = Image.Image()
    image._mode, image._size = mode_of(pending.channels), pending.size
    _defer(image, DeferredImage, _Deferral(trail, pending))
    return image


def pending_of(image: Any, loads: bool = False) -> Pending | None:
    """What a deferred image stands for; None for anything else. With `loads` an open file is loaded, if we can."""
    if type(image) not in (DeferredImage, _DeferredJpeg):
        return None
    state = vars(image).get(_STATE)
    return _loaded(image) if loads else state.pending if state else None


def _defer(image: Image.Image, kind: type, state: _Deferral) -> None:
    vars(image)[_STATE] = state
    _set_class(image, kind)
    state.trail.images.append(weakref.ref(image))


def _derived(parent: Image.Image, pending: Pending) -> Image.Image:
    state = vars(parent).get(_STATE)
    image = deferred(pending, state.trail) if state and not state.trail.is_over else as_image(pending)
    copy_info: Callable[[], Any] = getattr(parent, "_copy_info", parent.info.copy)
    image.info = copy_info()
    return image


def _loaded(image: Any) -> Pending | None:
    """Does what Pillow's `load` does, but for decoding. If that cannot be done, the image becomes Pillow's own."""
    state: _Deferral | None = vars(image).get(_STATE)
    if state is None or state.pending:
        return state.pending if state else None
    state.trail.is_read = True
    if _header_of(image) != state.header:
        _settle(image, "draft")
        return None
    try:
        image.fp.seek(0)
        content = image.fp.read()
    except Exception:  # Pillow will meet the same, and has its own way to say so
        _settle(image, "files that were closed or could not be read")
        return None
    state.pending = of_jpeg(content, image.size, _CHANNELS[image.mode], state.trail.cache)
    if not state.pending:
        _settle(image, "JPEG files that are damaged, or of a rare kind")
        return None
    if image._exclusive_fp and image._close_exclusive_fp_after_loading:
        image.fp.close()
    image.fp, image.tile, image.map, image.readonly = None, [], None, 0
    return state.pending


def _settle(image: Image.Image, cause: str = "") -> None:
    """Makes it one of Pillow's own, with its pixels if it has been loaded."""
    if state := vars(image).get(_STATE):
        _note(state, cause or _caller())
        if state.pending:
            vars(image)["_im"] = as_image(state.pending).im
        _release(image)
        for access in state.live_accesses():
            access.real = image.load()


def _release(image: Image.Image) -> None:
    _set_class(image, image.__class__)
    vars(image).pop(_STATE, None)


def _note(state: _Deferral, cause: str, is_end: bool = False) -> None:
    """The fast path counts as taken if it did the first resize, or else at least spared a part of the decoding."""
    trail, steps = state.trail, {step[0] for step in state.pending.steps} if state.pending else set()
    if "resize" not in steps and ("crop" not in steps or cause == _RESIZE):
        trail.obstacle = trail.obstacle or cause
        trail.is_read = trail.is_read or not trail.is_over
    elif not is_end and not trail.is_over:
        trail.later = trail.later or cause


def _caller() -> str:
    """The function of Pillow's that the user's code is in."""
    name, frame = "access to the pixels", sys._getframe()
    while frame.f_back and (module := frame.f_globals.get("__name__", "")).startswith(("PIL.", __name__)):
        name, frame = frame.f_code.co_qualname if module != __name__ else name, frame.f_back
    return _RESIZE if name == "Image.resize" else name


def _header_of(image: Any) -> Any:
    return image.size, image.mode, image.decoderconfig, list(image.tile)


def _are_numbers(values: Any, count: int, kinds: tuple[type, ...]) -> bool:
    return (
        type(values) in (tuple, list)
        and len(values) == count
        and all(isinstance(value, kinds) and -_LONGEST < value < _LONGEST for value in values)  # type: ignore[operator]
    )


def _is_moderate(size: tuple[int, int]) -> bool:
    limit = _MOST_PIXELS if Image.MAX_IMAGE_PIXELS is None else min(Image.MAX_IMAGE_PIXELS, _MOST_PIXELS)
    return size[0] > 0 and size[1] > 0 and size[0] * size[1] <= limit
