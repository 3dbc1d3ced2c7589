"""`stoker bench`."""

from stoker.cli.options import (
    PLAIN,
    USUAL_CLIPS,
    Count,
    Cutting,
    Data,
    Json,
    Opening,
    RecipeName,
    Threads,
    at_most,
    recipe_named,
)
from stoker.cli.printing import progress_bar, show_json, show_rows
from stoker.storage.metadata import holds_videos
from stoker.tools.timing import time_epochs

_ENOUGH_IMAGES = 4000


def bench(
    data: Data,
    /,
    *,
    recipe: RecipeName = "train",
    size: Count | None = None,
    batch_size: Count | None = None,
    threads: Threads = None,
    samples: Count | None = None,
    epochs: Count | None = None,
    as_json: Json = False,
    opening: Opening = PLAIN,
    cutting: Cutting = USUAL_CLIPS,
) -> None:
    """Time the loader on a dataset, with no model, and show where the time goes.

    The first epoch starts from an empty seek cache of its own, and includes the writes to it.

    Args:
        size: The side of the crop, 224 by default; with boxes the short side, 800 by default.
        batch_size: By default 64 images, or 8 clips.
        samples: Use at most this many, chosen at random: by default 10,000 images, or videos for as many frames.
        epochs: How many to time after the first. By default, enough for 4,000 images or frames.
    """
    whole = opening.open(data)
    unit, frames = ("clip", cutting.length) if holds_videos(whole) else ("image", 1)
    batch_size = batch_size or (8 if holds_videos(whole) else 64)
    source = cutting.of(at_most(whole, samples if samples else 10_000 // frames), least=batch_size)
    later = epochs or min(-(-_ENOUGH_IMAGES // frames // len(source)), 50)
    with progress_bar("Loading", (1 + later) * len(source)) as advance:
        options = {"batch_size": batch_size, "threads": threads, "on_error": "replace"}
        spans = time_epochs(source, recipe_named(recipe, size, whole), later, advance, **options)
    if as_json:
        show_json(
            {
                "recipe": recipe,
                "unit": unit,
                "samples": len(source),
                "size": size or (800 if hasattr(whole, "category_ids") else 224),
                "batch_size": batch_size,
                **spans,
            }
        )
        return
    show_rows(
        [
            (
                name.replace("_", " "),
                f"{span['images_per_s']:9,.0f} {unit}s/s {span['cpu_ms_per_image']:8.3f} CPU ms per {unit}",
            )
            for name, span in spans.items()
        ]
    )
    print(f"\nLater epochs: {spans['later_epochs']['stats']}")
