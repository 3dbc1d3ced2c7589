"""Builds the lists of dicts, and the loaders over them."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from stoker.compat.detectron2 import _random
from stoker.compat.detectron2._catalog import DatasetCatalog, MetadataCatalog
from stoker.compat.detectron2._common import AspectRatioGroupedDataset, DatasetFromList, MapDataset
from stoker.compat.detectron2._config import configurable
from stoker.compat.detectron2._mapper import DatasetMapper, is_all_ours
from stoker.compat.detectron2.detection_utils import check_metadata_consistency, local_path
from stoker.compat.detectron2.samplers import InferenceSampler, RepeatFactorTrainingSampler, TrainingSampler
from stoker.compat.detectron2.structures import BoxMode
from stoker.core.arguments import integer, one_of
from stoker.core.errors import ConfigError, SampleError
from stoker.loader.loader import Loader
from stoker.ops import Map
from stoker.order.shard import find_shard
from stoker.sources.annotated.proposals import read_proposals
from stoker.sources.formats import naming_faults
from stoker.storage.patterns import Finder
from stoker.storage.source import checked_source, is_thread_safe

Records = list[dict[str, Any]]
Mapper = Callable[[Any], Any] | None

_CHUNK = 1024  # of a sampler's stream, which the engine takes for an epoch


def get_detection_dataset_dicts(
    names: str | Sequence[str],
    filter_empty: bool = True,
    min_keypoints: int = 0,
    proposal_files: Sequence[str] | None = None,
    check_consistency: bool = True,
) -> Records:
    """Without the images that have only crowds or nothing, or have fewer than `min_keypoints` labelled in all."""
    names = [names] if isinstance(names, str) else list(names)
    parts = [DatasetCatalog.get(name) for name in names]
    if not names or not all(map(len, parts)):
        raise ConfigError(f"There is no dataset, or one is empty, among {names}.")
    if proposal_files is not None:
        parts = [load_proposals_into_dataset(*pair) for pair in zip(parts, proposal_files, strict=True)]
    records = list(itertools.chain.from_iterable(parts))
    if "annotations" in records[0]:
        if check_consistency and all(hasattr(MetadataCatalog.get(name), "thing_classes") for name in names):
            check_metadata_consistency("thing_classes", names)
        if filter_empty:
            records = [one for one in records if any(not item.get("iscrowd") for item in one["annotations"])]
        if min_keypoints > 0:
            records = [one for one in records if _labelled_keypoints(one) >= min_keypoints]
    if not records:
        raise ConfigError(f"The filters leave no image of {names}.")
    return records


def load_proposals_into_dataset(dataset_dicts: Records, proposal_file: str) -> Records:
    """Adds each image's proposals to its dict, the best first. The pickle may hold only plain data and arrays."""
    with naming_faults(proposal_file):
        ids = [str(record["image_id"]) for record in dataset_dicts]
        found, mode = read_proposals(Finder().one(local_path(proposal_file)), ids)
    for record, (boxes, scores) in zip(dataset_dicts, found, strict=True):
        record.update(proposal_boxes=boxes, proposal_objectness_logits=scores, proposal_bbox_mode=BoxMode(mode))
    return dataset_dicts


def _train_from_config(cfg: Any, mapper: Mapper = None, *, dataset: Any = None, sampler: Any = None) -> dict[str, Any]:
    loading, model = cfg.DATALOADER, cfg.MODEL
    if dataset is None:
        least = model.ROI_KEYPOINT_HEAD.MIN_KEYPOINTS_PER_IMAGE if model.KEYPOINT_ON else 0
        proposals = cfg.DATASETS.PROPOSAL_FILES_TRAIN if model.LOAD_PROPOSALS else None
        dataset = get_detection_dataset_dicts(cfg.DATASETS.TRAIN, loading.FILTER_EMPTY_ANNOTATIONS, least, proposals)
    kinds = ("TrainingSampler", "RepeatFactorTrainingSampler")
    if sampler is None and one_of("DATALOADER.SAMPLER_TRAIN", loading.SAMPLER_TRAIN, kinds) == kinds[1]:
        factors = RepeatFactorTrainingSampler.repeat_factors_from_category_frequency
        sampler = RepeatFactorTrainingSampler(
            factors(dataset, loading.REPEAT_THRESHOLD, getattr(loading, "REPEAT_SQRT", True))
        )
    return {
        "dataset": dataset,
        "sampler": sampler,
        "mapper": mapper or DatasetMapper(cfg, True),
        "total_batch_size": cfg.SOLVER.IMS_PER_BATCH,
        "aspect_ratio_grouping": loading.ASPECT_RATIO_GROUPING,
        "num_workers": loading.NUM_WORKERS,
    }


def _test_from_config(cfg: Any, dataset_name: str | Sequence[str], mapper: Mapper = None) -> dict[str, Any]:
    names, proposals = [dataset_name] if isinstance(dataset_name, str) else dataset_name, None
    if cfg.MODEL.LOAD_PROPOSALS:
        proposals = [cfg.DATASETS.PROPOSAL_FILES_TEST[list(cfg.DATASETS.TEST).index(name)] for name in names]
    return {
        "dataset": get_detection_dataset_dicts(names, filter_empty=False, proposal_files=proposals),
        "mapper": mapper or DatasetMapper(cfg, False),
        "num_workers": cfg.DATALOADER.NUM_WORKERS,
    }


@configurable(_train_from_config)
def build_detection_train_loader(
    dataset: Any,
    *,
    mapper: Mapper,
    sampler: Iterable[int] | None = None,
    total_batch_size: int,
    aspect_ratio_grouping: bool = True,
    num_workers: int = 0,
    collate_fn: Callable[[list[Any]], Any] | None = None,
    executor: str | None = None,
) -> Iterable[Any]:
    """Lists of mapped dicts, this rank's share of `total_batch_size` in each. It also takes `(cfg, mapper=None)`."""
    size, rest = divmod(integer("total_batch_size", total_batch_size, 1), world := find_shard().world)
    if rest:
        raise ConfigError(f"total_batch_size is {total_batch_size}, which {world} ranks cannot share equally.")
    items = _Items(
        dataset, mapper, TrainingSampler(len(dataset)) if sampler is None else sampler, size, num_workers, executor
    )
    return _Batches(items, size, "aspect" if aspect_ratio_grouping else "whole", collate_fn)


@configurable(_test_from_config)
def build_detection_test_loader(
    dataset: Any,
    *,
    mapper: Mapper,
    sampler: Iterable[int] | None = None,
    batch_size: int = 1,
    num_workers: int = 0,
    collate_fn: Callable[[list[Any]], Any] | None = None,
    executor: str | None = None,
) -> Iterable[Any]:
    """This rank's share of the dataset, once. It also takes `(cfg, dataset_name, mapper=None)`."""
    items = _Items(
        dataset,
        mapper,
        InferenceSampler(len(dataset)) if sampler is None else sampler,
        batch_size,
        num_workers,
        executor,
    )
    return _Batches(items, integer("batch_size", batch_size, 1), "all", collate_fn)


class _Items:
    """The mapped items in a sampler's order, made ahead by a loader."""

    def __init__(
        self, dataset: Any, mapper: Mapper, sampler: Any, size: int, workers: int, executor: str | None
    ) -> None:
        dataset = DatasetFromList(dataset, copy=False) if isinstance(dataset, list) else checked_source(dataset)
        self.dataset, self.sampler = MapDataset(dataset, mapper) if mapper else dataset, sampler
        self._options = {"batch_size": size, "threads": integer("num_workers", workers, 0), "executor": executor}

    def __iter__(self) -> Iterator[Any]:
        # One draw from the global generator decides every augmentation, so seed_all_rng makes a run repeatable.
        seed, chunks = int(np.random.randint(2**31)) * 2**20 + find_shard().rank, _Chunks(self.sampler)  # noqa: NPY002
        options: dict[str, Any] = {**self._options, "shuffle": chunks, "seed": seed, "shard": (0, 1), "collate": list}
        if options["executor"] is None and _threads_may_share(self.dataset):  # the loader takes any Map for the user's
            options["executor"] = "threads"
        with Loader(_Indices(len(self.dataset)), [Map(partial(_fetch, self.dataset))], **options) as loader:
            try:
                while len(loader):
                    for batch in loader:
                        yield from (sample["item"][0] for sample in batch)
            except SampleError as error:
                raise error.cause from None  # the mapper's own, which callers may be catching


class _Batches:
    def __init__(self, items: _Items, batch_size: int, which: str, collate: Callable[[list[Any]], Any] | None) -> None:
        self._items, self._which, self._collate = items, which, collate
        self.dataset, self.sampler, self.batch_size = items.dataset, items.sampler, batch_size

    def __iter__(self) -> Iterator[Any]:
        if self._which == "aspect":
            batches: Iterable[list[Any]] = AspectRatioGroupedDataset(self._items, self.batch_size)
        else:
            stream = iter(self._items)
            lists = iter(lambda: list(itertools.islice(stream, self.batch_size)), [])
            batches = (batch for batch in lists if self._which == "all" or len(batch) == self.batch_size)
        return map(self._collate, batches) if self._collate else iter(batches)

    def __len__(self) -> int:
        if self._which != "all":
            raise TypeError("A train loader has no length.")
        return (len(self.sampler) + self.batch_size - 1) // self.batch_size

    def __bool__(self) -> bool:
        return True


class _Chunks:
    """Any iterable of indices as a `Sampler`. It works since the loader asks for each epoch first in order."""

    def __init__(self, indices: Iterable[int]) -> None:
        self._stream, self._held = iter(indices), dict[int, list[int]]()

    def order(self, source: Any, seed: int, epoch: int) -> list[int]:
        if epoch not in self._held:
            self._held[epoch] = [int(index) for index in itertools.islice(self._stream, _CHUNK)]
            self._held.pop(epoch - 8, None)
        return self._held[epoch]


class _Indices:
    def __init__(self, count: int) -> None:
        self._count = count

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: int) -> dict[str, int]:
        return {"index": index}


def _threads_may_share(dataset: Any) -> bool:
    if type(dataset) is MapDataset:
        return is_all_ours(dataset._map_func) and _threads_may_share(dataset._dataset)
    if type(dataset) is DatasetFromList:
        return dataset._list is None or is_thread_safe(dataset._list)
    return is_thread_safe(dataset)


def _fetch(dataset: Any, sample: dict[str, Any], rng: np.random.Generator) -> dict[str, Any]:
    """In a tuple, so that the loader leaves the item as it is."""
    with _random.seeded(rng.bit_generator.random_raw()):
        return {"item": (dataset[sample["index"]],)}


def _labelled_keypoints(record: dict[str, Any]) -> int:
    return sum(int((np.ravel(one.get("keypoints", ()))[2::3] > 0).sum()) for one in record["annotations"])
