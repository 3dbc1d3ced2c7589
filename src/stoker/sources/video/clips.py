"""`stoker.Clips`: a source of clips, cut from a source of videos."""

import contextlib
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker.core.arguments import integer, one_of
from stoker.core.cores import default_threads
from stoker.core.draws import Draws, key_of
from stoker.core.errors import BadImageError, ConfigError, StorageError, sample_error, warn
from stoker.core.sample import Sample, Source, Stored, Uncut, checked_source, locator
from stoker.core.survey import classes_of, digest, fingerprint_of, key_of_sample, labels_of
from stoker.media.arrays import to_numpy
from stoker.media.canvas import BOTH_IMAGES, CLIP_FIELD
from stoker.media.painter import Painter
from stoker.media.seek_cache import SeekCache, seek_cache
from stoker.sources.files import place_in
from stoker.sources.video.footage import Video, footage_of
from stoker.sources.video.sampling import SAMPLINGS, SHORT_RULES, Sampling
from stoker.storage.pending import fetch_one

MOST_LENGTH = 100_000
_CLIP = key_of("clip")


class Clips:
    """Cuts clips from videos. A batch has "image", "frame" (each frame's number in its video), "video" (that video's
    place in `source`), and the videos' other fields, with "frame_label" cut to the clip.

    Args:
        source: From `stoker.open`; or any source of `(video, label)` tuples or of dicts with a "video". That is a path
            to a file or to a folder of frames, a file's bytes, a list of frames, a THWC array or a TCHW tensor.
        length: The frames in a clip.
        stride: 2 takes every second frame.
        sampling: "random" starts; "even"ly spread ones; all "windows"; a random frame from each of `length`
            "segments"; "even_segments", with fixed frames; or "consecutive" clips, which keep their row from step to
            step and come with a "reset" flag.
        count: How many clips each video gives, unless they are windows or consecutive.
        step: From one window's start to the next. By default they adjoin.
        short: For a video that is too short: an "error", "repeat" its last frame, "loop" it, or "drop" it.
        next_frame: Adds each frame's successor: "next_image", and "next_label" if frames have labels. With "label",
            only the latter.
    """

    def __init__(
        self,
        source: Source,
        length: int,
        stride: int = 1,
        *,
        sampling: str = "random",
        count: int = 1,
        step: int | None = None,
        short: str = "error",
        next_frame: bool | str = False,
    ) -> None:
        self.videos, self._locate_video = checked_source(source), locator(source)
        self.classes, self.format = classes_of(source), "clips"
        self._next = one_of("next_frame", next_frame, (False, True, "label"))
        length, stride = integer("length", length, 1, MOST_LENGTH), integer("stride", stride, 1)
        self._sampling = Sampling(
            one_of("sampling", sampling, SAMPLINGS),
            length + bool(next_frame),
            stride,
            integer("count", count, 1),
            length * stride if step is None else integer("step", step, 1),
            one_of("short", short, SHORT_RULES),
        )
        for name, is_given, has_effect in (
            ("step", step is not None, sampling == "windows"),
            ("count", count != 1, sampling not in ("windows", "consecutive")),
            ("stride", stride != 1, "segments" not in sampling),
            ("next_frame", next_frame, "segments" not in sampling),
        ):
            if is_given and not has_effect:
                raise ConfigError(f"{name}= does not go with sampling={sampling!r}.")
        counts = self._counted() if self._sampling.needs_lengths else np.full(len(source), count)
        self._starts: NDArray[np.int64] = np.concatenate([[0], np.cumsum(counts)]).astype(np.int64)
        self._run_starts = self._starts if sampling == "consecutive" else None

    def __len__(self) -> int:
        return int(self._starts[-1])

    def __getitem__(self, index: int) -> Sample:
        """A clip with its "image" as a THWC array. Its draws are the same each time, which a loader's are not."""
        index, painter = place_in(self, index), Painter(seek_cache())
        uncut = self._locate(index)
        try:
            sample = uncut.cut(_Row(index), painter.cache)
            [canvas] = painter.open([sample["image"]])
            if isinstance(canvas, BadImageError):
                raise canvas
            pixels = canvas.pixels()[..., :: -1 if canvas.reverses else 1]
        except (BadImageError, OSError) as error:
            raise sample_error(index, uncut.name, getattr(error, "op", "read"), error) from error
        if sample.pop(CLIP_FIELD, None):
            return sample | {"image": pixels[:-1].copy(), "next_image": pixels[1:].copy()}
        return sample | {"image": np.ascontiguousarray(pixels)}

    def key(self, index: int) -> str:
        """The name of a clip's video."""
        return key_of_sample(self.videos, self._find(place_in(self, index))[0])

    @cached_property
    def labels(self) -> NDArray[Any] | None:
        labels = labels_of(self.videos)
        return None if labels is None else labels.repeat(np.diff(self._starts), axis=0)

    @cached_property
    def fingerprint(self) -> str:
        kind = self._sampling.kind
        return digest(f"{fingerprint_of(self.videos)} {kind}".encode(), self._starts.astype("<i8").tobytes())

    def __repr__(self) -> str:
        return f"<{len(self):,} {self._sampling.kind} clips of {len(self.videos):,} videos>"

    def _find(self, index: int) -> tuple[int, int]:
        video = int(self._starts.searchsorted(index, "right")) - 1
        return video, index - self._starts.item(video)

    def _locate(self, index: int) -> Uncut:
        number, clip = self._find(index)
        video, fields = video_in(self._locate_video, number)
        sample = Uncut(fields, video=number)
        sample.name, sample.cut = video.name, partial(self._cut, video, dict(sample), clip)
        return sample

    def _cut(self, video: Video, sample: Sample, clip: int, row: Any, cache: SeekCache | None) -> Sample:
        footage = footage_of(video, cache)
        numbers = self._numbers(len(footage), sample["video"], clip, row)
        own = numbers[:-1] if self._next else numbers
        sample = sample | {"image": footage.frames(numbers if self._next is True else own), "frame": np.array(own)}
        if (labels := frame_labels_in(sample, len(footage))) is not None:
            sample["frame_label"] = labels[own]
            if self._next:
                sample["next_label"] = labels[numbers[1:]]
        elif self._next == "label":
            raise ConfigError('next_frame="label" needs videos with a label for each frame.')
        if self._next is True:
            sample[CLIP_FIELD] = BOTH_IMAGES
        if self._run_starts is not None:
            sample["reset"] = np.bool_(clip == 0 or not row.follows)
        return sample

    def _numbers(self, frames: int, video: int, clip: int, row: Any) -> list[int]:
        key = row.key if self._run_starts is None else key_of("video", row.seed, video, row.epoch)
        return self._sampling.numbers(frames, clip, Draws(key, _CLIP))

    def _counted(self) -> NDArray[np.int64]:
        """Looks into every video. A bad one stands for as many clips as the shortest good one, so `on_error` has it."""
        cache, sampling = seek_cache(), self._sampling

        def count(number: int) -> int:
            try:
                frames = len(footage_of(video_in(self._locate_video, number)[0], cache))
            except (ConfigError, MemoryError, StorageError):
                raise
            except Exception:
                frames = sampling.span
            return sampling.clips_in(frames)

        counts, pool = list[int](), ThreadPoolExecutor(default_threads())
        with contextlib.ExitStack() as stack:
            stack.callback(pool.shutdown, cancel_futures=True)
            for start in range(0, len(self.videos), 1024):
                counts += pool.map(count, range(len(self.videos))[start : start + 1024])
        if cache:
            cache.flush()
        if dropped := counts.count(0):
            first = key_of_sample(self.videos, counts.index(0))
            warn(f"{dropped:,} of {len(counts):,} videos are dropped as too short, among them {first}.")
        return np.array(counts, np.int64)


class _Row:
    """Stands in for a loader's row."""

    epoch, seed, follows = 0, 0, True

    def __init__(self, key: int) -> None:
        self.key = key


def frame_labels_in(fields: Sample, frames: int) -> NDArray[Any] | None:
    if (given := fields.get("frame_label")) is None:
        return None
    labels = to_numpy(given() if callable(given) else given)
    if labels.shape[:1] != (frames,):
        raise BadImageError(f"the video has {frames} frames, and their labels have the shape {labels.shape}", "read")
    return labels.astype(np.int64, copy=False) if labels.dtype.kind in "iu" else labels


def video_in(locate: Any, number: int) -> tuple[Video, Sample]:
    """A source's video, and its other fields."""
    fields = fetch_one(locate, number)
    content = fields.pop("video" if "video" in fields else "image", None)
    if content is None:
        raise ConfigError(f'Clips needs samples with a "video", and sample {number} has {list(fields)}.')
    content = content.content if isinstance(content, Stored) else content
    return content if isinstance(content, Video) else Video(content), fields
