"""The arguments that several commands share."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Parameter, validators

import stoker
from stoker import ops

Data = Annotated[Path, Parameter(help="A folder of images or of class folders, or a list or CSV file.")]
Count = Annotated[int, Parameter(validator=validators.Number(gte=1))]
Threads = Annotated[Count | None, Parameter(help="By default, the cores that this process may use.")]
Json = Annotated[bool, Parameter(name="--json", help="Print JSON.")]
RecipeName = Annotated[
    Literal["train", "eval", "full"],
    Parameter(
        help="train: random resized crop and flip. eval: resize and centre crop. full: train, RandAugment, erasing."
    ),
]


@Parameter(name="*", group="Opening the data")
@dataclass(frozen=True)
class Opening:
    format: str | None = None
    """folder or list. By default the content decides."""
    root: Path | None = None
    """Where a list's relative paths start. By default, the list's folder."""
    classes: list[str] | None = None
    """A class's name; repeat it for each, in the order of their labels."""
    label: list[str] | None = None
    """The column that holds the label; repeat it for several."""
    image: str | None = None
    """The column that holds the image."""
    encoding: str | None = None
    """That of a list, if it is neither UTF-8 nor UTF-16."""
    color: Literal["rgb", "bgr", "gray"] | None = None
    """The channels to give."""
    orient: bool = False
    """Apply EXIF orientations."""

    def open(self, data: Path) -> Any:
        return stoker.open(data, **{name: value for name, value in asdict(self).items() if value})


PLAIN = Opening()


def recipe_named(name: str, size: int) -> list[Any]:
    normalize = ops.Normalize(0.45, 0.225)
    if name == "eval":
        return [ops.Resize(round(size * 256 / 224)), ops.CenterCrop(size), normalize]
    crop = [ops.RandomResizedCrop(size), ops.RandomHorizontalFlip()]
    return [*crop, ops.RandAugment(), normalize, ops.RandomErasing(0.25)] if name == "full" else [*crop, normalize]


def at_most(source: Any, samples: int | None) -> Any:
    return stoker.subset(source, samples) if samples and samples < len(source) else source
