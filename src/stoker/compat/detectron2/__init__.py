"""Stands in for `detectron2.data`. Where Detectron2 is installed, its catalogs and its structures are used."""

from stoker.compat.detectron2 import datasets, detection_utils, samplers, structures, transforms
from stoker.compat.detectron2._build import (
    build_detection_test_loader,
    build_detection_train_loader,
    get_detection_dataset_dicts,
    load_proposals_into_dataset,
)
from stoker.compat.detectron2._catalog import DatasetCatalog, MetadataCatalog
from stoker.compat.detectron2._common import AspectRatioGroupedDataset, DatasetFromList, MapDataset
from stoker.compat.detectron2._mapper import DatasetMapper
from stoker.compat.detectron2.datasets import load_coco_json, register_coco_instances
from stoker.compat.detectron2.samplers import InferenceSampler, RepeatFactorTrainingSampler, TrainingSampler

__all__ = [
    "AspectRatioGroupedDataset",
    "DatasetCatalog",
    "DatasetFromList",
    "DatasetMapper",
    "InferenceSampler",
    "MapDataset",
    "MetadataCatalog",
    "RepeatFactorTrainingSampler",
    "TrainingSampler",
    "build_detection_test_loader",
    "build_detection_train_loader",
    "datasets",
    "detection_utils",
    "get_detection_dataset_dicts",
    "load_coco_json",
    "load_proposals_into_dataset",
    "register_coco_instances",
    "samplers",
    "structures",
    "transforms",
]
