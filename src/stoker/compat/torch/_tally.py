"""Counts which way the images went, and puts that into words."""

from collections import Counter
from dataclasses import dataclass, field

from stoker.media.deferred.image import Trail


@dataclass
class Tally:
    """Of one batch, or of all so far.

    Attributes:
        images: By what kept them off the fast path; "" for nothing.
        later: Of those that took it, by what Pillow did first after it.
        fused: Tensors that were made by table.
        in_place: Those of them that were written where they lie in the batch.
    """

    images: Counter[str] = field(default_factory=Counter)
    later: Counter[str] = field(default_factory=Counter)
    fused: int = 0
    in_place: int = 0

    def count(self, trails: list[Trail]) -> None:
        self.images.update(trail.obstacle for trail in trails if trail.is_read)
        self.later.update(trail.later for trail in trails if trail.later and not trail.obstacle)

    def add(self, other: "Tally") -> None:
        self.images.update(other.images)
        self.later.update(other.later)
        self.fused += other.fused
        self.in_place += other.in_place

    def __str__(self) -> str:
        total, fast = self.images.total(), self.images[""]
        if total:
            lines = [f"{fast:,} of {total:,} images ({100 * fast // total}%) took the fast path."]
        else:
            lines = ["No file has been read with Pillow in this loader's calls so far."]
        for heading, counts in (("The others were stopped by:", self.images), ("After it, Pillow ran:", self.later)):
            if rows := [f"{count:>10,}  {cause}" for cause, count in counts.most_common() if cause]:
                lines += [heading, *rows]
        if self.fused:
            lines.append(
                f"{self.fused:,} tensors were made in one pass, {self.in_place:,} of them straight in the batch."
            )
        elif total:
            lines.append("No conversion was fused. That takes ToTensor, or PILToTensor or ToImage in a Compose.")
        return "\n".join(lines)


def tally_of(loader: object, first: Tally | None = None) -> Tally:
    """`first` becomes its tally if it has none yet. It is not set as an attribute, which Lightning would replay."""
    tally: Tally = vars(loader).setdefault("_stoker_tally", first or Tally())
    return tally
