"""Lists of Detectron2's dataset dicts."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from stoker.core.errors import FormatError, warn
from stoker.sources.annotated.source import Annotated, names_from_zero
from stoker.sources.annotated.table import CROWD, Table
from stoker.storage.location import Location

_XYXY, _XYWH, _XYWHA = 0, 1, 4
_MOST_CLASSES = 1_000_000


def are_dicts(items: object) -> bool:
    return isinstance(items, list | tuple) and bool(items) and isinstance(items[0], Mapping) and "file_name" in items[0]


def open_dicts(
    records: Sequence[Mapping[str, Any]],
    *,
    images: Location | None = None,
    classes: Iterable[str] | None = None,
    **options: Any,
) -> Annotated:
    """Their category ids are labels already, and `classes` names them."""
    table, highest = Table("the dicts"), -1
    for number, record in enumerate(records):
        try:
            more = {"segmentation": os.fspath(record["sem_seg_file_name"])} if "sem_seg_file_name" in record else None
            image_id = record.get("image_id", number)
            table.add_image(image_id, os.fspath(record["file_name"]), record.get("height"), record.get("width"), more)
            for place, item in enumerate(record.get("annotations", ())):
                if not 0 <= (label := int(item["category_id"])) < _MOST_CLASSES:
                    raise ValueError(f"the category_id {label} is no label from 0 on")
                highest = max(highest, label)
                extras = {"mask": item.get("segmentation"), "keypoints": np.ravel(item.get("keypoints", ())).tolist()}
                flags = CROWD * bool(item.get("iscrowd"))
                table.add_object(image_id, item.get("id", place), label, _box(item), flags=flags, **extras)
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            cause = f"it has no {error}" if isinstance(error, KeyError) else error
            raise FormatError(f"dict {number}: {cause}.") from None
    if "proposal_boxes" in records[0]:
        warn("The dicts' proposals are passed over. Give their pickle as proposals=.")
    for label, name in enumerate(
        names_from_zero(classes, options) or range(max(highest + 1, "annotations" in records[0]))
    ):
        table.add_category(label, name)
    return Annotated("dicts", "the dicts", images or Location(os.getcwd()), table.finish(), **options)


def _box(item: Mapping[str, Any]) -> list[float]:
    box, mode = np.ravel(item["bbox"]).tolist(), int(item["bbox_mode"])
    if (mode, len(box)) not in ((_XYXY, 4), (_XYWH, 4), (_XYWHA, 5)):
        raise ValueError(f"the bbox {box} in mode {mode} is none of XYXY_ABS, XYWH_ABS and XYWHA_ABS")
    return [box[0], box[1], box[0] + box[2], box[1] + box[3]] if mode == _XYWH else box
