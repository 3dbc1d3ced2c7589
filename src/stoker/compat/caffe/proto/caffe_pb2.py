"""The messages of Caffe's schema that hold data."""

from stoker.sources.datum import messages as _messages

TRAIN, TEST = 0, 1

Datum = _messages().Datum
BlobShape = _messages().BlobShape
BlobProto = _messages().BlobProto
BlobProtoVector = _messages().BlobProtoVector

__all__ = ["TEST", "TRAIN", "BlobProto", "BlobProtoVector", "BlobShape", "Datum"]
