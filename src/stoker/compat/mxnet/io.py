"""Stands in for `mx.io`."""

from stoker.compat.mxnet._array_iter import NDArrayIter
from stoker.compat.mxnet._iterators import DataBatch, DataDesc, DataIter, MXDataIter
from stoker.compat.mxnet._records import ImageDetRecordIter, ImageRecordIter, ImageRecordIter_v1, ImageRecordUInt8Iter
from stoker.compat.mxnet._tables import CSVIter, MNISTIter

__all__ = [
    "CSVIter",
    "DataBatch",
    "DataDesc",
    "DataIter",
    "ImageDetRecordIter",
    "ImageRecordIter",
    "ImageRecordIter_v1",
    "ImageRecordUInt8Iter",
    "MNISTIter",
    "MXDataIter",
    "NDArrayIter",
]
