"""Which frames of a video make its clips."""

from dataclasses import dataclass

from stoker.core.errors import BadImageError
from stoker.plan.draws import Stream

SAMPLINGS = ("random", "even", "windows", "segments", "even_segments", "consecutive")
SHORT_RULES = ("error", "repeat", "loop", "drop")


@dataclass(frozen=True)
class Sampling:
    """What a seed gives here must never change: stored runs depend on it."""

    kind: str
    length: int  # of a clip, with its next frame if it has one
    stride: int
    count: int
    step: int  # from the start of a window to that of the next
    short: str

    @property
    def span(self) -> int:
        """The frames that a video needs."""
        return self.length if "segments" in self.kind else (self.length - 1) * self.stride + 1

    @property
    def needs_lengths(self) -> bool:
        return self.kind in ("windows", "consecutive") or self.short == "drop"

    def clips_in(self, frames: int) -> int:
        if frames < self.span and self.short == "drop":
            return 0
        return max(frames - self.span, 0) // self.step + 1 if self.kind in ("windows", "consecutive") else self.count

    def numbers(self, frames: int, clip: int, draws: Stream) -> list[int]:
        """Those of a video's clip. For consecutive clips, `draws` are the same for all of an epoch's."""
        if frames == 0 or (frames < self.span and self.short in ("error", "drop")):
            raise BadImageError(
                f"the video has {frames} frames, and a clip spans {self.span}"
                + ('. Give short="repeat", "loop" or "drop"' if frames else ""),
                "read",
            )
        if "segments" in self.kind and frames >= self.span:
            return [self._in_segment(frames, segment, clip, draws) for segment in range(self.length)]
        start, stride = (
            self._start(max(frames - self.span, 0), clip, draws),
            1 if "segments" in self.kind else self.stride,
        )
        numbers = range(start, start + self.span, stride)
        return [number % frames if self.short == "loop" else min(number, frames - 1) for number in numbers]

    def _start(self, last: int, clip: int, draws: Stream) -> int:
        if self.kind == "random":
            return draws.below(last + 1)
        if self.kind == "even":
            return last // 2 if self.count == 1 else (2 * last * clip + self.count - 1) // (2 * (self.count - 1))
        if self.kind == "consecutive":
            return draws.below(last % self.step + 1) + clip * self.step
        return clip * self.step if self.kind == "windows" else 0

    def _in_segment(self, frames: int, segment: int, clip: int, draws: Stream) -> int:
        first, end = (frames * edge // self.length for edge in (segment, segment + 1))
        size = end - first
        return first + (draws.below(size) if self.kind == "segments" else size * (2 * clip + 1) // (2 * self.count))
