"""torchvision's `ImageFolder`, read from its list of files."""

import os
import sys
from functools import partial
from typing import Any

from stoker.plan.request import Request
from stoker.plan.sample import ImageRef, Sample
from stoker.sources.foreign.form import NativeForm, as_converted, inherits, is_function
from stoker.storage.records import Deferred, Records
from stoker.storage.source import is_thread_safe

_MODULE = "torchvision.datasets.folder"
_PARTS = ("samples", "loader", "transform", "target_transform")
_MAY_BE_DEEP = (".png", ".tif", ".tiff", ".pgm", ".ppm", ".pnm", ".jp2")  # of 16 bits


def folder_form(dataset: Any) -> NativeForm | None:
    """None unless an item is sure to be a listed file in RGB and its label, each through its transform."""
    if not inherits(dataset, _MODULE, "DatasetFolder", "__getitem__", "__len__"):
        return None
    if any(name not in vars(dataset) or hasattr(type(dataset), name) for name in _PARTS):
        return None
    loader, samples = dataset.loader, dataset.samples
    if is_function(loader, _MODULE, "default_loader") and sys.modules["torchvision"].get_image_backend() == "PIL":
        loader = sys.modules[_MODULE].pil_loader
    if not is_function(loader, _MODULE, "pil_loader") or type(samples) not in (list, tuple) or not samples:
        return None
    if not (dataset.transform is None or callable(dataset.transform)) or not _is_pair(samples[0]):
        return None
    return NativeForm(_Files(dataset), dataset.transform)


class _Files:
    def __init__(self, dataset: Any) -> None:
        self._samples, self._relabel = dataset.samples, dataset.target_transform
        self.thread_safe = self._relabel is None or is_thread_safe(dataset)

    def __len__(self) -> int:
        return len(self._samples)

    def locate(self, request: Request) -> Records:
        samples = list(map(self._samples.__getitem__, request.indices.tolist()))
        paths, labels = [os.fsdecode(path) for path, _ in samples], [label for _, label in samples]
        images = [
            path
            if self._relabel is None and not path.lower().endswith(_MAY_BE_DEEP)
            else Deferred(partial(self._sample, path, label), partial(_listed, path, label))
            for path, label in zip(paths, labels, strict=True)
        ]
        return Records(images, {"label": labels}, name=paths.__getitem__)

    def _sample(self, path: str, label: Any) -> Sample:
        image = ImageRef(path, name=path)
        return {
            "image": as_converted(image) if path.lower().endswith(_MAY_BE_DEEP) else image,
            "label": label if self._relabel is None else self._relabel(label),
        }


def _listed(path: str, label: Any) -> Sample:
    return {"image": ImageRef(None, name=path), "label": label}


def _is_pair(sample: Any) -> bool:
    return isinstance(sample, list | tuple) and len(sample) == 2 and isinstance(sample[0], str | os.PathLike)
