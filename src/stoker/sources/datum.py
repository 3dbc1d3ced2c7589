"""Caffe's messages, Datum and BlobProto, in a schema of our own that has the fields used."""

import math
import re
from functools import cache
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker.core.extras import optional

_MOST_BYTE_CHANNELS = 4

# name, number, type. A star repeats it, and a plus repeats it packed.
_SCHEMA = {
    "Datum": "channels 1 int32, height 2 int32, width 3 int32, data 4 bytes, label 5 int32, float_data 6 float*, "
    "encoded 7 bool",
    "BlobShape": "dim 1 int64+",
    "BlobProto": "num 1 int32, channels 2 int32, height 3 int32, width 4 int32, data 5 float+, diff 6 float+, "
    "shape 7 BlobShape, double_data 8 double+, double_diff 9 double+",
    "BlobProtoVector": "blobs 1 BlobProto*",
}

# The fields before the pixels, as every writer orders them, and the pixels' length.
_UP_TO_DATA = re.compile(rb"((?:[\x08\x10\x18][\x80-\xff]{0,9}[\0-\x7f]){0,3})\x22([\x80-\xff]{0,4}[\0-\x7f])")


@cache
def messages() -> Any:
    """The message classes, in a pool of their own so that they cannot clash with a real Caffe's."""
    descriptors, pools, factory, message = (
        optional(f"google.protobuf.{name}", "caffe", "Caffe's data")
        for name in ("descriptor_pb2", "descriptor_pool", "message_factory", "message")
    )
    file = descriptors.FileDescriptorProto(name="caffe.proto", package="caffe")
    for name, fields in _SCHEMA.items():
        described = file.message_type.add(name=name)
        for field_name, number, spelled in map(str.split, fields.split(",")):
            kind = spelled.rstrip("*+")
            field = described.field.add(name=field_name, number=int(number))
            field.label = field.LABEL_OPTIONAL if kind == spelled else field.LABEL_REPEATED
            if kind in _SCHEMA:
                field.type, field.type_name = field.TYPE_MESSAGE, f".caffe.{kind}"
            else:
                field.type = getattr(field, f"TYPE_{kind.upper()}")
            if spelled.endswith("+"):
                field.options.packed = True
    pool = pools.DescriptorPool()
    pool.Add(file)
    classes = {name: factory.GetMessageClass(pool.FindMessageTypeByName(f"caffe.{name}")) for name in _SCHEMA}
    return SimpleNamespace(**classes, DecodeError=message.DecodeError)


def read_datum(value: memoryview) -> tuple[memoryview | NDArray[Any], int]:
    """The image, as an encoded file or an HWC view in RGB order, and the label. Raises `ValueError`."""
    data, rest = None, value
    # The pixels are cut out first, since protobuf would copy them twice with the GIL held.
    if match := _UP_TO_DATA.match(value):
        end = match.end() + sum((byte & 127) << 7 * i for i, byte in enumerate(match[2]))
        if end <= len(value):
            data, rest = value[match.end() : end], memoryview(match[1] + value[end:])
    try:
        datum = messages().Datum.FromString(rest)
    except messages().DecodeError:
        raise ValueError(f"the record is not a Caffe Datum; it starts with {bytes(value[:12])!r}") from None
    if data is None or datum.HasField("data"):
        data = memoryview(datum.data)
    if datum.encoded:
        return data, datum.label
    shape = datum.channels, datum.height, datum.width
    values = np.frombuffer(data, np.uint8) if data else np.array(datum.float_data, np.float32)
    if min(shape) < 1 or math.prod(shape) != values.size:
        raise ValueError(f"the record is no sound Datum: it has the shape {shape} and {values.size:,} values")
    if shape[0] > _MOST_BYTE_CHANNELS:
        values = values.astype(np.float32, copy=False)
    return as_rgb(values.reshape(shape)), datum.label


def as_rgb(planes: NDArray[Any]) -> NDArray[Any]:
    """From Caffe's CHW and BGR."""
    return (planes[::-1] if len(planes) == 3 else planes).transpose(1, 2, 0)


def as_planes(image: NDArray[Any]) -> NDArray[Any]:
    return (image[..., ::-1] if image.shape[2] == 3 else image).transpose(2, 0, 1)


def datum_of(planes: NDArray[Any]) -> Any:
    channels, height, width = planes.shape
    values = {"data": planes.tobytes()} if planes.dtype == np.uint8 else {"float_data": planes.ravel().tolist()}
    return messages().Datum(channels=channels, height=height, width=width, **values)


def blob_values(blob: Any, diff: bool = False) -> NDArray[Any]:
    """In the blob's shape. Raises `ValueError`."""
    single, double = (blob.diff, blob.double_diff) if diff else (blob.data, blob.double_data)
    old = ("num", "channels", "height", "width")
    shape = [getattr(blob, name) for name in old] if any(map(blob.HasField, old)) else list(blob.shape.dim)
    values = np.array(double, np.float64) if double else np.array(single, np.float32)
    if min(shape, default=0) < 0 or math.prod(shape) != values.size:
        raise ValueError(f"the blob has the shape {tuple(shape)} and {values.size:,} values")
    return values.reshape(shape)


def read_blob(content: bytes | memoryview) -> NDArray[np.float32]:
    """The images of a .binaryproto file, as NCHW. Raises `ValueError`."""
    try:
        values = blob_values(messages().BlobProto.FromString(content))
    except messages().DecodeError:
        raise ValueError("it is not a whole BlobProto") from None
    if not 2 <= values.ndim <= 4 or values.size == 0:
        raise ValueError(f"the blob has the shape {values.shape}, which is no image's")
    return values.astype(np.float32).reshape((1, 1, *values.shape)[-4:])


def mean_file_content(image: NDArray[Any]) -> bytes:
    """An HWC, RGB image as compute_image_mean writes it."""
    channels, height, width = (planes := as_planes(image)).shape
    blob = messages().BlobProto(num=1, channels=channels, height=height, width=width, data=planes.ravel().tolist())
    return bytes(blob.SerializeToString())
