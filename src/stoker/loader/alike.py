"""A short cut for arrays of one shape, such as CIFAR's, where making a plan costs more than carrying it out.

Under crops and flips a plan depends only on a few whole-number draws. So the ops plan once for each outcome of those.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from stoker import _native
from stoker.core.batch import Trail
from stoker.core.errors import BadImageError
from stoker.core.sample import Sample, Stored
from stoker.core.targets import GEOMETRIC
from stoker.media.canvas import Canvas
from stoker.media.painter import Painter
from stoker.ops import CenterCrop, Normalize, Pad, RandomCrop, RandomHorizontalFlip, RandomVerticalFlip, Resize
from stoker.ops._recipe import Recipe
from stoker.order.schedule import Row

_KINDS = (CenterCrop, Normalize, Pad, RandomCrop, RandomHorizontalFlip, RandomVerticalFlip, Resize)
_MOST_OUTCOMES, _MOST_SHAPES, _FEWEST_ROWS = 4096, 8, 4
_BYTES = np.dtype(np.uint8)


class Alike(NamedTuple):
    """Rows that are planned, with no canvas but the first's."""

    first: Canvas
    images: list[Stored]
    fields: list[Sample]
    plans: list[tuple[list[Any], list[Trail]]]  # the steps, and the trails, which rows share and nothing changes


class _Known(NamedTuple):
    choices: list[tuple[int, int, float]]  # as `_native.outcomes` takes them
    plans: dict[int, tuple[list[Any], list[Trail]]]


class Plans:
    def __init__(self, recipe: Recipe) -> None:
        self._recipe = recipe
        self._fits = all(type(node.op) in _KINDS and not node.why_unfused for node in recipe.per_sample)
        self._known: dict[tuple[Any, ...], _Known | None] = {}

    def of(self, rows: Sequence[Row], samples: list[Any], painter: Painter) -> Alike | None:
        """None if the rows must go the general way, and then `samples` is as it was."""
        if not self._fits or len(rows) < _FEWEST_ROWS or not (kind := _common_kind(samples)):
            return None
        model = samples[0]["image"]
        if kind not in self._known and len(self._known) < _MOST_SHAPES:
            self._known[kind] = self._study(model, painter)
        if not (known := self._known.get(kind)):
            return None
        outcomes = _native.outcomes([row.key for row in rows], known.choices)
        for outcome, row in zip(outcomes, rows, strict=True):
            if outcome not in known.plans:
                canvas = self._planned(model, row.key, painter)
                known.plans[outcome] = canvas.close(), [canvas.full_trail()]
        images = [sample.pop("image") for sample in samples]
        return Alike(self._planned(model, rows[0].key, painter), images, samples, [known.plans[o] for o in outcomes])

    def _planned(self, image: Stored, key: int, painter: Painter) -> Canvas:
        canvas = _opened(image, painter)
        self._recipe.plan(canvas, key, painter.tally)
        return canvas

    def _study(self, image: Stored, painter: Painter) -> _Known | None:
        """Finds what the ops draw. None if they fail, go on after Normalize, or have too many outcomes."""
        choices: list[tuple[int, int, float]] = []
        count = 1
        try:
            canvas = _opened(image, painter)
            source: Any = canvas.source
            for node in self._recipe.per_sample:
                if canvas.floats and not isinstance(node.op, RandomHorizontalFlip | RandomVerticalFlip):
                    return None
                node.op._plan(canvas, noted := _Noting())
                choices += [(node.key, among, getattr(node.op, "p", 0.0)) for among in noted.counts]
                count *= int(np.prod([among or 2 for among in noted.counts]))
        except Exception:
            return None  # the general way reports it
        is_as_given = source.shape == np.atleast_3d(image.content).shape  # and not taken for CHW
        return _Known(choices, {}) if is_as_given and count <= _MOST_OUTCOMES else None


class _Noting:
    """Stands in for `Draws`. A coin has the count 0."""

    def __init__(self) -> None:
        self.counts: list[int] = []

    def below(self, count: int) -> int:
        self.counts.append(count)
        return 0

    def random(self) -> float:
        self.counts.append(0)
        return 0.0


def _opened(image: Stored, painter: Painter) -> Canvas:
    [canvas] = painter.open([image])
    if isinstance(canvas, BadImageError):
        raise canvas
    canvas.fields = {}
    return canvas


def _common_kind(samples: list[Any]) -> tuple[Any, ...] | None:
    """All that a plan depends on, if that is the same for all."""
    kinds = set()
    for sample in samples:
        if type(sample) is not dict or not (image := sample.get("image")) or type(image.content) is not np.ndarray:
            return None
        if image.content.dtype is not _BYTES or not GEOMETRIC.isdisjoint(sample):
            return None
        kinds.add((image.content.shape, image.color, image.channels_last))
    kind = kinds.pop()
    return None if kinds or len(kind[0]) > 3 else kind  # four axes make a clip
