"""`stoker preview`."""

import contextlib
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from cyclopts import Parameter, validators
from PIL import Image

import stoker
from stoker.cli.options import PLAIN, USUAL_CLIPS, Count, Cutting, Data, Opening, RecipeName, recipe_named
from stoker.core.batch import preview_of
from stoker.core.errors import ConfigError, printable
from stoker.sources.annotated import source as annotated
from stoker.storage.metadata import holds_videos


def preview(
    data: Data,
    /,
    *,
    output: Annotated[Path, Parameter(alias="-o")] = Path("preview.png"),
    recipe: RecipeName = "train",
    size: Count = 224,
    count: Annotated[int | None, Parameter(validator=validators.Number(gte=1, lte=512))] = None,
    seed: int = 0,
    opening: Opening = PLAIN,
    cutting: Cutting = USUAL_CLIPS,
) -> None:
    """Save a labelled contact sheet of augmented samples, with their boxes, masks and keypoints; of clips, as strips.

    Args:
        output: The picture to write.
        size: The side of the crop.
        count: How many samples to show: by default 32 images, or 8 clips.
        seed: Decides the samples and their augmentation.
    """
    if output.suffix.lower() not in Image.registered_extensions():
        raise ConfigError(f"{output} must end in an image's suffix, such as .png or .jpg.")
    source = opening.open(data)
    count = min(count or 8, 32) if holds_videos(source) else count or 32
    source = cutting.of(source)
    annotated.include_masks(source)
    ops = recipe_named(recipe, size, source)
    ops = [stoker.ops.Map(_made_showable), *ops] if _is_unusual(source) else ops
    with stoker.Loader(source, ops, batch_size=count, shuffle=True, seed=seed, shard=(0, 1), on_error="mask") as loader:
        batch = next(iter(loader))
    picture = preview_of(batch, count)
    assert picture is not None
    picture.save(output)
    print(printable(f"Saved {len(batch.index)} samples to {output}"))


def _is_unusual(source: Any) -> bool:
    with contextlib.suppress(stoker.StokerError, OSError):
        sample = {} if isinstance(source, stoker.Clips | annotated.Annotated) else source[0]
        return np.ndim(sample.get("label", 0)) > 0 or getattr(sample.get("image"), "dtype", np.uint8) != np.uint8
    return False


def _made_showable(sample: dict[str, Any], _: object) -> dict[str, Any]:
    """Floats are stretched over 8 bits, and several labels, whose number may vary, become text."""
    if (image := sample["image"]).dtype != np.uint8:
        image = np.nan_to_num(image[..., : 3 if image.shape[2] >= 3 else 1])
        sample["image"] = np.interp(image, (image.min(), image.max()), (0, 255)).round().astype(np.uint8)
    if np.ndim(sample.get("label", 0)):
        sample["label"] = " ".join(f"{value:g}" for value in np.ravel(sample["label"])[:8])
    return sample
